import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from shardwright.formats.images import decoding, resampling
from shardwright.formats.images.check import BadImage
from shardwright.formats.sample import Reason
from tests.pictures import encoded, jpeg, picture, png

BOX = [0.125, 0.25, 0.5, 0.625]


def marked():
    """Black, with BOX in white."""
    image = Image.new("RGB", (128, 64))
    image.paste("white", (16, 16, 64, 40))
    return image


def turned(image, orientation, image_format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, image_format, exif=exif, **({} if image_format == "TIFF" else {"quality": 95}))


def white_box(image):
    left, top, right, bottom = image.convert("L").point(lambda value: 255 * (value > 127)).getbbox()
    return [left / image.width, top / image.height, right / image.width, bottom / image.height]


def pixels(data, **options):
    return np.asarray(decoding.decode(data, **options).image).astype(int)


def reason_of(function, data):
    with pytest.raises(BadImage) as caught:
        function(data)
    return caught.value.reason


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow_and_boxes_follow(orientation, image_format):
    data = turned(marked(), orientation, image_format)
    result = decoding.decode(data)
    assert np.array_equal(result.image, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert (result.stored_size, result.orientation, decoding.stored_size(data)) == ((128, 64), orientation, (128, 64))
    assert decoding.upright_boxes(BOX * 2, 2.0, result) == pytest.approx(white_box(result.image) * 2)
    small = decoding.decode(data, 32)
    assert small.image.size == ((32, 64) if orientation > 4 else (64, 32))
    assert decoding.upright_boxes(BOX, None, small) == pytest.approx(white_box(small.image))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_the_upright_picture_stay(orientation):
    result = decoding.decode(turned(marked(), orientation))
    assert decoding.upright_boxes(BOX, 0.5, result) == BOX
    assert decoding.upright_boxes([], 2.0, result) == []


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0MM\0*\0\0\0\x08\0\x09\x01\x12", b"Exif\0\0"])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_does_not_lose_the_picture(exif, image_format):
    result = decoding.decode(encoded(marked(), image_format, exif=exif))
    assert (result.image.size, result.orientation) == ((128, 64), 1)


@pytest.mark.parametrize("orientation", [0, 9])
def test_an_unknown_orientation_is_upright(orientation):
    assert white_box(decoding.decode(turned(marked(), orientation)).image) == BOX


@pytest.mark.parametrize("image_format", ["jpeg", "png", "webp"])
def test_encoding_leaves_no_orientation_behind(image_format):
    data = decoding.encode(decoding.decode(turned(marked(), 6)).image, image_format)
    again = Image.open(io.BytesIO(data))
    assert (again.format.lower(), again.size, dict(again.getexif())) == (image_format, (64, 128), {})


def test_quality_has_an_effect_and_oversize_is_refused():
    assert len(decoding.encode(picture(1), "jpeg", 20)) < len(decoding.encode(picture(1), "jpeg"))
    assert reason_of(lambda image: decoding.encode(image, "webp"), Image.new("L", (20_000, 1))) == Reason.TOO_LARGE


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk(image_format):
    red = Image.new("CMYK", (32, 32), (0, 255, 255, 0))
    assert np.abs(pixels(encoded(red, image_format), shorter_side=16) - (255, 0, 0)).max() <= 2


@pytest.mark.parametrize("image_format", ["PNG", "GIF"])
def test_palette_with_and_without_a_transparent_entry(image_format):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([200, 0, 0, 0, 0, 200])
    assert pixels(encoded(image, image_format)).tolist() == [[[200, 0, 0], [0, 0, 200]]]
    assert pixels(encoded(image, image_format, transparency=1)).tolist() == [[[200, 0, 0], [255, 255, 255]]]


def test_a_palette_picture_is_resized_by_colour_not_by_index():
    stripes = Image.frombytes("P", (64, 64), b"\0\2" * 2048)
    stripes.putpalette([0, 0, 0, 255, 0, 0, 200, 200, 200])
    assert np.abs(pixels(encoded(stripes, "PNG"), shorter_side=8)[2:-2, 2:-2] - 100).max() <= 2


def test_alpha_is_laid_over_white():
    colour = Image.frombytes("RGBA", (3, 1), bytes([0, 0, 0, 0, 0, 0, 0, 128, 9, 8, 7, 255]))
    assert pixels(encoded(colour, "PNG")).tolist() == [[[255] * 3, [127] * 3, [9, 8, 7]]]
    grey = Image.frombytes("LA", (2, 1), bytes([0, 0, 50, 255]))
    assert pixels(encoded(grey, "PNG")).tolist() == [[[255] * 3, [50] * 3]]


def test_a_transparent_colour_becomes_white():
    colour = Image.frombytes("RGB", (2, 1), bytes([1, 2, 3, 4, 5, 6]))
    assert pixels(encoded(colour, "PNG", transparency=(1, 2, 3))).tolist() == [[[255] * 3, [4, 5, 6]]]
    deep = Image.fromarray(np.array([[257, 514, 65535]], np.uint16))
    assert pixels(encoded(deep, "PNG", transparency=257)).tolist() == [[255, 2, 255]]


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_sixteen_bit_grey_is_scaled_by_the_depth_that_it_uses(image_format, bits):
    ramp = Image.fromarray(np.linspace(0, 2**bits - 1, 256).round().astype(np.uint16).reshape(16, 16))
    assert pixels(encoded(ramp, image_format)).ravel().tolist() == list(range(256))


def png_of(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_sixteen_bit_colour():
    data = png_of(1, 1, 16, 2, b"\0" + struct.pack(">3H", 0x1010, 0x8080, 0xFFFF))
    assert pixels(data).tolist() == [[[0x10, 0x80, 0xFF]]]


def test_grey_stays_grey_until_rgb_is_asked_for():
    for mode in ("1", "L"):
        image = decoding.decode(encoded(Image.new(mode, (4, 4), 255), "PNG")).image
        assert image.mode == "L"
        assert decoding.as_rgb(image).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("size", "side", "expected"),
    [((24, 16), 16, (24, 16)), ((24, 16), 500, (24, 16)), ((24, 16), 8, (12, 8)), ((33, 900), 1, (1, 27))],
)
def test_the_shorter_side_is_reduced_and_never_enlarged(size, side, expected):
    assert [decoding.decode(make(1, size), side).image.size for make in (jpeg, png)] == [expected] * 2


@pytest.mark.parametrize("by_pillow", [False, True])
@pytest.mark.parametrize("side", [400, 256, 100, 37])
def test_reduced_decoding_matches_a_full_size_decode(side, by_pillow, monkeypatch):
    if by_pillow:
        monkeypatch.setattr(resampling, "_HAS_RESIZER", False)
    data = encoded(picture(3, (20, 15)).resize((1003, 757), Image.Resampling.BICUBIC), "JPEG", quality=95)
    small = decoding.decode(data, side).image
    reference = Image.open(io.BytesIO(data)).resize(small.size, Image.Resampling.LANCZOS)
    difference = np.abs(np.asarray(small).astype(int) - np.asarray(reference))
    assert min(small.size) == side
    assert difference.mean() < (1 if side >= 100 else 3)


@pytest.mark.parametrize("function", [decoding.decode, decoding.decoded_format, decoding.stored_size])
def test_the_pixel_limit_is_told_from_the_header(function):
    for side in (16_000, 60_000):
        assert reason_of(function, png_of(side, side, 8, 0, b"\0")) == Reason.TOO_LARGE


def test_a_large_image_within_the_limit_is_opened():
    assert decoding.stored_size(png_of(15_000, 15_000, 8, 0, b"\0")) == (15_000, 15_000)


def test_formats_that_run_outside_programs_are_not_opened():
    assert reason_of(decoding.decode, encoded(picture(1), "EPS")) == Reason.NOT_AN_IMAGE


@pytest.mark.parametrize("function", [decoding.decode, decoding.decoded_format])
@pytest.mark.parametrize("make", [jpeg, png])
def test_cut_off_with_or_without_padding(function, make):
    data = make(1, (64, 64))
    for cut in (20, len(data) // 2, len(data) - 14):
        assert reason_of(function, data[:cut]) == Reason.CUT_OFF
        assert reason_of(function, data[:cut] + bytes(20_000)) in (Reason.CUT_OFF, Reason.UNDECODABLE)
