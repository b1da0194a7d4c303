"""Segmentation masks: PNGs of at least 8 bits, whose values are the input's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardwright.formats.images import decoding, png
from shardwright.formats.images.headers import BadImage, Size, png_size
from shardwright.formats.images.lossless import Pixels, read_pixels
from shardwright.formats.images.mask_layouts import with_palette
from shardwright.formats.sample import Reason

_MODES = {"rgb": "RGB", "rgba": "RGBA"}


def stored_mask(data: bytes, orientation: int, size: Size, *, has_tag: bool) -> bytes:
    """The mask turned and then brought to that size; the very bytes where they will do. Raises BadImage."""
    header = None
    if data.startswith(png.START):
        with decoding.as_bad_image(data):
            png_size(data, len(data))
            png.check_structure(data)
        data, header = with_palette(data), png.header_of(data)
    pixels = read_pixels(data)
    if pixels.loss or pixels.low_bytes:
        raise BadImage(Reason.UNCONVERTIBLE, f"a mask would keep {pixels.loss or 'only 8 bits of each colour'}")
    if header and header.bits >= 8 and not has_tag and orientation == 1 and pixels.image.size == size:
        return data
    image = pixels.image
    if image.mode == "1":
        image = Image.fromarray(np.asarray(image).astype(np.uint8))
        image.putpalette([0, 0, 0, 255, 255, 255])
    elif header and header.bits < 8 and image.mode == "L":
        # Pillow spreads 2 and 4 bits over the range of 8.
        image = Image.fromarray(np.asarray(image) // (255 // (2**header.bits - 1)))
    return Pixels(image).turned(orientation).sampled(size).as_png()


def widened(data: bytes, layout: str) -> bytes:
    """A stored mask in the layout of a dataset that has deeper or more colourful ones."""
    image = read_pixels(data).image
    wide = Image.fromarray(np.asarray(image, np.uint16)) if layout == "grey16" else image.convert(_MODES[layout])
    wide.info = {}
    return Pixels(wide).as_png()


def mask_values(data: bytes, size: Size) -> NDArray[Any]:
    """A stored mask's ids or colours, at that size. Raises BadImage."""
    with decoding.as_bad_image(data):
        list(png.chunks_of(data))  # Tar has no checksum of its own.
    return np.array(read_pixels(data).sampled(size).image)
