"""Decoding and re-encoding with Pillow. Builds and the loader treat colour and orientation by this one code."""

import io
import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from shardwright.formats.images import depth, plain_jpeg
from shardwright.formats.images.geometry import turned_boxes
from shardwright.formats.images.headers import SIDEWAYS, BadImage, Header, jpeg_scan_start
from shardwright.formats.images.resampling import shrunk
from shardwright.formats.images.signature import LEAST_DECODED_SIDE, signature_of, thumbnail_of
from shardwright.formats.limits import MAX_IMAGE_PIXELS
from shardwright.formats.sample import Reason

# Named one by one because other Pillow plug-ins, such as EPS, run outside programs on the data.
_READABLE = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
#: The other turns undo themselves.
UNDONE_BY = {6: 8, 8: 6}
_WHITE = (255, 255, 255)
DEFAULT_QUALITY = 90

# Pillow refuses at twice this figure; raise it so that our own limit is the one that speaks.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS)


class Picture(NamedTuple):
    #: Upright, in mode RGB or L, or I;16 where that was asked for.
    image: Image.Image
    #: The format, size and EXIF orientation of the bytes it came from.
    format: str
    stored_size: tuple[int, int]
    orientation: int


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Open an image, turning whatever goes wrong with it inside the block into BadImage."""
    with as_bad_image(data), warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(data), formats=_READABLE)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        yield image


@contextmanager
def as_bad_image(data: bytes) -> Iterator[None]:
    """Whatever goes wrong inside the block is put down to this image."""
    try:
        yield
    except Image.DecompressionBombError:
        raise BadImage(Reason.TOO_LARGE, f"it has more than the limit of {MAX_IMAGE_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if data.startswith((b"\xff\xd8\xff", b"\x89PNG")):
            raise BadImage(Reason.CUT_OFF, "its header is cut off or damaged") from None
        raise BadImage(Reason.NOT_AN_IMAGE, f"it starts with {data[:24]!r}") from None
    except (MemoryError, BadImage):
        raise
    except Exception as error:  # Pillow's decoders raise many types for damaged data.
        reason = Reason.CUT_OFF if "truncated" in str(error).lower() else Reason.UNDECODABLE
        raise BadImage(reason, str(error)) from None


def format_name(image: Image.Image) -> str:
    return "jpeg" if image.format == "MPO" else str(image.format).lower()


def decoded_format(data: bytes) -> str:
    """Prove that the image decodes, and tell its format. Raises BadImage."""
    if plain_jpeg.is_sound(data):
        return "jpeg"
    with opened(data) as image:
        # A JPEG at one eighth of its size still has all of its data read.
        image.draft(None, (1, 1))
        load(image, data)
        return format_name(image)


def load(image: Image.Image, data: bytes) -> None:
    """Decoders take the zeros that pad an interrupted download for pixels, so the end marker is looked for too."""
    image.load()
    kind = format_name(image)
    if (kind == "png" and data.rfind(b"IEND") < 0) or (
        kind == "jpeg" and data.rfind(b"\xff\xd9", jpeg_scan_start(data)) < 0
    ):
        raise OSError("the file is truncated before its end marker")


def stored_size(data: bytes) -> tuple[int, int]:
    """Width and height from the header alone. Raises BadImage."""
    with opened(data) as image:
        return _stored_size(image)


def header_of(data: bytes) -> Header:
    """A JPEG need only reach to the start of its scan. Raises BadImage."""
    with opened(data) as image:
        return Header(_stored_size(image), orientation_of(image))


def _stored_size(image: Image.Image) -> tuple[int, int]:
    """Pillow gives the size of a TIFF as it will be when upright."""
    return image.size[::-1] if image.format == "TIFF" and orientation_of(image) in SIDEWAYS else image.size


def orientation_of(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Damaged metadata does not spoil the picture.
        return 1
    return int(orientation) if orientation in TURNS else 1


def decode(
    data: bytes, shorter_side: int | None = None, *, keep_depth: bool = False, is_turned: bool = True
) -> Picture:
    """The picture as a viewer shows it, made smaller if its shorter side exceeds the given one. Raises BadImage.

    keep_depth: 16-bit grey stays so. Without is_turned the pixels stand as they are stored.
    """
    with opened(data) as image:
        size, image_format = _stored_size(image), format_name(image)
        target = reduced(image.size, shorter_side)
        drafted = image.draft(None, target) if target != image.size else None
        # Pillow turns a TIFF by itself while it loads it.
        turned = orientation_of(image) if image_format == "tiff" else None
        load(image, data)
        orientation = turned or orientation_of(image)
        # A PNG that needs no change has to stay as it was read, so that it keeps its bytes.
        stays = keep_depth and (image_format, image.mode, image.size, orientation) == ("png", "RGB", target, 1)
        low_bytes = not stays and depth.has_deep_colours(image, data) and depth.low_bytes(data)
        plain = plain_colours(depth.eight_bit_colours(image, low_bytes) if low_bytes else image, keep_depth)
        if plain.size != target:
            # A reduced JPEG is rounded up to whole pixels, which the picture does not quite fill.
            plain = shrunk(plain, drafted[1][2:] if drafted else plain.size, target)
        if orientation in TURNS and is_turned != bool(turned):
            plain = plain.transpose(TURNS[orientation if is_turned else UNDONE_BY.get(orientation, orientation)])
        return Picture(plain, image_format, size, orientation)


def decode_rgb(data: bytes, shorter_side: int | None = None) -> Picture:
    """What decode gives, but always RGB."""
    if image := plain_jpeg.decoded(data, shorter_side):
        return Picture(image, "jpeg", image.size, 1)
    picture = decode(data, shorter_side)
    return picture._replace(image=as_rgb(picture.image))


def signature(
    image: Image.Image, pixels: int, orientation: int = 1, extent: tuple[float, float] | None = None
) -> bytes:
    """Of a picture that is decoded already, perhaps at fewer pixels than it has. orientation: what it still needs."""
    grey, (width, height) = plain_colours(image, keep_depth=False).convert("L"), extent or image.size
    across, down = (max(side // (2 * LEAST_DECODED_SIDE), 1) for side in grey.size)
    thumbnail = thumbnail_of(np.asarray(grey.reduce((across, down))), (width / across, height / down))
    if orientation in TURNS:
        thumbnail = np.asarray(Image.fromarray(thumbnail).transpose(TURNS[orientation]))
    return signature_of(thumbnail, pixels)


def decoded_signature(data: bytes) -> bytes:
    """Raises BadImage."""
    if found := plain_jpeg.signature(data):
        return found
    picture = decode(data, 2 * LEAST_DECODED_SIDE)
    return signature(picture.image, math.prod(picture.stored_size))


def as_rgb(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")


def encode(image: Image.Image, image_format: str, quality: int | None = None) -> bytes:
    """Bytes with no metadata, so that no reader turns the picture a second time."""
    out = io.BytesIO()
    try:
        without_metadata(image).save(out, image_format.upper(), quality=quality or DEFAULT_QUALITY)
    except (OSError, ValueError) as error:
        raise BadImage(Reason.TOO_LARGE, f"{image.width}x{image.height} does not fit {image_format}: {error}") from None
    return out.getvalue()


def without_metadata(image: Image.Image) -> Image.Image:
    """One that is still as it was read is copied first, as Pillow's WebP reader keeps its state in info."""
    image = image.copy() if image.format else image
    image.info = {}
    return image


def upright_boxes(boxes: list[float], box_aspect: float | None, picture: Picture) -> list[float]:
    """A build's boxes, moved along with the turn that made the picture upright.

    Only builds of 0.2.0 have boxes on images with a turn. They refer to the pixels as stored, unless the size that
    their annotation gave fits only the upright picture.
    """
    width, height = picture.stored_size
    if picture.orientation in SIDEWAYS and box_aspect and (box_aspect - 1) * (width - height) < 0:
        return boxes
    return turned_boxes(boxes, picture.orientation)


def reduced(size: tuple[int, int], shorter_side: int | None) -> tuple[int, int]:
    if shorter_side is None or min(size) <= shorter_side:
        return size
    scale = shorter_side / min(size)
    return round(size[0] * scale), round(size[1] * scale)


def plain_colours(image: Image.Image, keep_depth: bool) -> Image.Image:
    """Grey or RGB, with anything transparent laid over white. It has 8 bits, but for 16-bit grey with keep_depth."""
    if keep_depth and image.mode.startswith("I;16") and "transparency" not in image.info:
        return image if image.mode == "I;16" else Image.fromarray(np.asarray(image).astype(np.uint16))
    if image.mode.startswith(("I", "F")):
        return depth.eight_bit_grey(image)
    if image.has_transparency_data:
        colours = image.convert("RGBA")
        flat = Image.new("RGB", image.size, _WHITE)
        flat.paste(colours, mask=colours)
        return flat
    if image.mode in ("RGB", "L"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")
