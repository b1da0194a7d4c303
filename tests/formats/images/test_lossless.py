"""What a TFRecord build makes of images that TensorFlow does not read."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from shardwright.formats.images import decoding, png
from tests.checking import Rows, opened
from tests.pictures import encoded, photo, picture

DEEP = np.random.default_rng(0).integers(0, 1 << 16, (16, 24, 4), np.uint16)
RAMP = np.linspace(0, 4095, 384).astype(np.uint16).reshape(16, 24)


@pytest.fixture
def convert(tmp_path):
    return lambda data, *boxes, **options: Rows(tmp_path).add(data, *boxes).check(formats=("tfrecord",), **options)[0]


def in_tensorflow(row, dtype="uint16"):
    import tensorflow as tf

    return tf.io.decode_png(row["data"], dtype=dtype).numpy()


def deep_tiff(pixels, order, is_packed):
    """Pillow cannot write 16-bit colours."""
    height, width, channels = pixels.shape
    body = pixels.astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if is_packed else body
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 8, 277: channels, 279: len(body)}
    tags |= {338: 2} if channels == 4 else {}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    head = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("values", "image_format"),
    [*((RAMP.astype(kind), "TIFF") for kind in ("<u2", ">u2", "i4", "f4")), (RAMP, "PPM"), (RAMP, "JPEG2000")],
)
def test_deep_grey_keeps_its_values(convert, values, image_format):
    row = convert(encoded(Image.fromarray(values), image_format))
    assert np.array_equal(in_tensorflow(row)[..., 0], RAMP)
    assert row["remarks"] == [f"converted: {image_format.lower()} to png, without loss"]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("channels", [3, 4])
def test_deep_colours_keep_their_values(convert, channels, order, is_packed):
    pixels = DEEP[..., :channels]
    assert np.array_equal(in_tensorflow(convert(deep_tiff(pixels, order, is_packed))), pixels)


SCAN = np.kron([[0, 2048, 4095]], np.ones((32, 16))).astype(np.uint16)
OPAQUE = np.full_like(SCAN, 0xFFFF)
SCANS = {
    "grey png": encoded(Image.fromarray(SCAN), "PNG"),
    "grey tiff": encoded(Image.fromarray(SCAN), "TIFF"),
    "grey and alpha": png.encode_deep(np.dstack([SCAN, OPAQUE]), None),
    "colour png": png.encode_deep(np.dstack([SCAN] * 3), None),
    "colour tiff": deep_tiff(np.dstack([SCAN] * 3), "<", False),
}


@pytest.mark.parametrize("options", [{}, {"resize": 16}, {"image_format": "jpeg"}, {"image_format": "png"}], ids=str)
@pytest.mark.parametrize("name", SCANS)
def test_a_twelve_bit_scan_reaches_the_loader_in_its_full_range(convert, name, options):
    image = decoding.decode_rgb(convert(SCANS[name], **options)["data"]).image
    middles = np.asarray(image)[0, image.width // 6 :: image.width // 3]
    np.testing.assert_allclose(middles, [[0] * 3, [128] * 3, [255] * 3], atol=2)


def test_a_deep_png_that_needs_no_resizing_keeps_its_bytes(convert):
    assert convert(SCANS["colour png"], resize=100)["data"] == SCANS["colour png"]


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_deep_png_is_turned_with_all_its_bits(convert, channels):
    header, *rest = png.chunks_of(png.encode_deep(DEEP[..., :channels], None))
    (tag,) = (chunk for chunk in png.chunks_of(photo(picture(1), 3, "PNG")) if chunk[0] == b"eXIf")
    turned = in_tensorflow(convert(png.from_chunks([header, tag, *rest]), []))
    assert np.array_equal(turned, DEEP[::-1, ::-1, [0, 0, 0, 1] if channels == 2 else slice(channels)])


@pytest.mark.parametrize(
    ("mode", "image_format", "options"),
    [
        ("RGBA", "WEBP", {"lossless": True, "exact": True}),
        ("RGBA", "TIFF", {"icc_profile": b"profile"}),
        ("LA", "TIFF", {}),
        ("1", "BMP", {}),
        ("P", "GIF", {"transparency": 2}),
        ("P", "BMP", {}),
    ],
)
def test_alpha_palette_and_profile_are_kept(convert, mode, image_format, options):
    image = Image.fromarray((DEEP >> 8).astype(np.uint8)) if "A" in mode else picture(1)
    data = encoded(image.convert(mode), image_format, **options)
    source, stored = opened(data), convert(data)["image"]
    assert (stored.format, stored.mode, stored.tobytes()) == ("PNG", mode, source.tobytes())
    assert stored.convert("RGBA").tobytes() == source.convert("RGBA").tobytes()
    assert stored.info.get("icc_profile") == options.get("icc_profile")


def test_a_resize_keeps_deep_grey_deep(convert):
    row = convert(encoded(Image.fromarray(RAMP), "TIFF"), resize=8)
    assert (row["image"].size, row["kinds"]) == ((12, 8), ["converted"])
    assert np.abs(in_tensorflow(row)[..., 0] - RAMP.reshape(8, 2, 12, 2).mean(axis=(1, 3))).max() < 50


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encoded(Image.fromarray((RAMP / 4095).astype("f4")), "TIFF"), "floating-point values from 0 to 1"),
        (encoded(Image.fromarray(RAMP.astype("i4") - 1024), "TIFF"), "values from -1024 to 3071"),
        (encoded(picture(1), "TIFF", save_all=True, append_images=[picture(2)]), "2 pages"),
        (b"P6 24 16 65535\n" + DEEP[..., :3].tobytes(), "more than 8 bits"),
    ],
    ids=["float", "negative", "pages", "ppm"],
)
def test_what_png_cannot_hold_is_rejected_unless_loss_is_asked_for(convert, data, cause):
    row = convert(data)
    assert (row["reason"], cause in row["detail"]) == ("unconvertible", True)
    assert convert(data, image_format="png")["image"].size == (24, 16)


def test_an_animation_and_cmyk_say_what_they_lose(convert):
    animation = encoded(picture(1), "GIF", save_all=True, append_images=[picture(2)])
    assert convert(animation)["remarks"] == ["converted: gif to png, with only its first frame"]
    assert "CMYK colours as RGB" in convert(encoded(picture(1).convert("CMYK"), "TIFF"))["remarks"][0]
