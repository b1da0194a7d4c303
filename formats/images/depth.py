"""Images with more than 8 bits a value."""

import io
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from shardwright.formats.images import png

# Scanners and cameras store these depths in 16-bit files, and seldom say so.
_DEPTHS = (8, 10, 12, 14, 16)
# By the raw mode from which Pillow takes each value's high byte, the one from which it takes the low byte.
_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}


def full_scale(highest: float) -> float:
    """The value that stands for white: the top of the smallest usual depth that holds the image."""
    return next((top for bits in _DEPTHS if highest <= (top := (1 << bits) - 1)), highest)


def eight_bit_grey(image: Image.Image) -> Image.Image:
    """Of mode I, I;16 or F. Pillow's own conversion clips at 255, which turns nearly all of a scan white."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    highest = float(values.max())
    white = max(highest, 1.0) if image.mode == "F" else full_scale(highest)
    grey = np.rint(values.clip(0) * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def eight_bit_colours(high: Image.Image, low: Image.Image) -> Image.Image:
    """From the high and low bytes of 16-bit RGB or RGBA."""
    values = np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)
    if (white := full_scale(values[..., :3].max())) == 0xFFFF:
        return high
    white_by_channel = np.array([white] * 3 + [full_scale(values.max())], np.float32)[: values.shape[2]]
    return Image.fromarray(np.rint(values * (255 / white_by_channel)).astype(np.uint8))


def has_deep_colours(image: Any, data: bytes) -> bool:
    """Whether it is a PNG or TIFF with 16-bit colours, of which Pillow gives only the high bytes."""
    if image.mode not in ("RGB", "RGBA", "CMYK"):
        return False
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(ExifTags.Base.BitsPerSample, [1])) == 16)
    return image.format == "PNG" and png.header_of(data).bits == 16


def low_bytes(data: bytes) -> Image.Image | None:
    """Of an image with deep colours. None if they are CMYK, or lie in separate planes."""
    low: Any = Image.open(io.BytesIO(data), formats=("PNG", "TIFF"))
    if low.mode == "CMYK" or (low.format == "TIFF" and low.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2):
        return None
    if low.format == "PNG" and png.header_of(data).colour == png.GREY_ALPHA:
        low.tile = [tile._replace(args="RGBA") for tile in low.tile]
        _, grey, _, alpha = low.split()
        return Image.merge("RGBA", (grey, grey, grey, alpha))
    low.tile = [tile._replace(args=_other_byte(tile.args)) for tile in low.tile]
    loaded: Image.Image = low.copy()
    return loaded


def _other_byte(mode: Any) -> Any:
    return mode[:-4] + _OTHER_BYTE[mode[-4:]] if isinstance(mode, str) else (_other_byte(mode[0]), *mode[1:])
