"""Turning and converting images with their values, depth, transparency, palette and colour profile."""

import io
import re
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence, JpegImagePlugin

from shardwright.formats.images import decoding, depth, png
from shardwright.formats.images.headers import METADATA, SIDEWAYS, BadImage, Size, jpeg_segments
from shardwright.formats.sample import Reason

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_FULL_PALETTE = 3 * 256
_KEPT_INFO = ("transparency", "icc_profile")
# Where these formats give their depth: the bytes before it, and the most that stands for 8 bits.
_DEPTH_MARKS = {"jpeg2000": (rb"\xff\x4f\xff\x51.{38}(.)", 7), "avif": (rb"pixi.{5}(.)", 8)}
_NO_SUBSAMPLING, _HALF_ACROSS = 0, 1
_NEW_SUBFILE_TYPE, _IS_OVERVIEW_OR_MASK = 254, 0b101


class Pixels(NamedTuple):
    """An image in a mode that PNG has."""

    image: Image.Image
    #: Pillow holds colours in 8 bits, so the low bytes of 16-bit colours are an image of their own.
    low_bytes: Image.Image | None = None
    #: What PNG could not take over, as a phrase.
    loss: str = ""

    def turned(self, orientation: int) -> "Pixels":
        if orientation not in decoding.TURNS:
            return self
        turn = decoding.TURNS[orientation]
        return Pixels(self.image.transpose(turn), self.low_bytes and self.low_bytes.transpose(turn), self.loss)

    def sampled(self, size: Size) -> "Pixels":
        """Resized by nearest neighbour, which makes up no value."""
        image, low = (part and part.resize(size, Image.Resampling.NEAREST) for part in (self.image, self.low_bytes))
        assert image
        return Pixels(image, low, self.loss)

    def plain(self) -> Image.Image:
        """As 8-bit RGB, or 8-bit or 16-bit grey."""
        image = depth.eight_bit_colours(self.image, self.low_bytes) if self.low_bytes else self.image
        return decoding.plain_colours(image, keep_depth=True)

    def as_png(self) -> bytes:
        info = {name: self.image.info[name] for name in _KEPT_INFO if name in self.image.info}
        if self.low_bytes:
            deep = np.asarray(self.image).astype(np.uint16) << 8 | np.asarray(self.low_bytes)
            return png.encode_deep(deep, info.get("icc_profile"))
        if self.image.mode == "P" and len(palette := self.image.getpalette() or []) < _FULL_PALETTE:
            # A short palette would be packed into fewer bits, and cut off the values that it has no colour for.
            self.image.putpalette(palette + [0] * (_FULL_PALETTE - len(palette)))
        return _saved(self.image, "PNG", **info)


def read_pixels(data: bytes) -> Pixels:
    """The pixels as stored. Raises BadImage."""
    with decoding.opened(data) as image:
        loss = _further_frames(image)
        # Pillow turns a TIFF by itself while it loads it.
        turned = decoding.orientation_of(image) if image.format == "TIFF" else 1
        low_bytes = _low_bytes(image, data)
        decoding.load(image, data)
        if image.mode.startswith(("I", "F")):
            plain = _sixteen_bit_grey(image)
        elif image.mode in _PNG_MODES:
            plain = image
        else:
            plain = image.convert("RGBA" if image.has_transparency_data else "RGB")
            if image.mode in ("CMYK", "LAB"):
                loss = f"its {image.mode} colours as RGB"
                plain.info.pop("icc_profile", None)
        return Pixels(plain, low_bytes, loss).turned(decoding.UNDONE_BY.get(turned, turned))


def _further_frames(image: Any) -> str:
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return ""
    if image.format != "TIFF":
        return "only its first frame"
    kinds = [page.getexif().get(_NEW_SUBFILE_TYPE, 0) for page in ImageSequence.Iterator(image)]
    if (pages := sum(not kind & _IS_OVERVIEW_OR_MASK for kind in kinds)) > 1:
        raise _unconvertible(f"{pages} pages")
    image.seek(0)
    return ""


def _sixteen_bit_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if not np.array_equal(whole := values.astype(np.uint16), values):
        raise _unconvertible(
            f"{'floating-point ' * (image.mode == 'F')}values from {values.min():g} to {values.max():g}"
        )
    grey = Image.fromarray(whole)
    grey.info = image.info
    return grey


def _low_bytes(image: Any, data: bytes) -> Image.Image | None:
    if image.mode not in ("RGB", "RGBA", "CMYK"):
        return None
    kind = decoding.format_name(image)
    if kind in _DEPTH_MARKS:
        pattern, most = _DEPTH_MARKS[kind]
        if (found := re.search(pattern, data, re.DOTALL)) and found[1][0] > most:
            raise _unconvertible("colours of more than 8 bits")
    if kind == "ppm" and image.tile[0].codec_name != "raw" and image.tile[0].args[-1] > 255:
        raise _unconvertible("colours of more than 8 bits")
    if not depth.has_deep_colours(image, data):
        return None
    if (low := depth.low_bytes(data)) is None:
        raise _unconvertible("16-bit colours in planes or as CMYK")
    return low


def _unconvertible(what: str) -> BadImage:
    return BadImage(Reason.UNCONVERTIBLE, f"it has {what}, and cannot be made a PNG without loss")


def turned_jpeg(data: bytes, orientation: int) -> bytes:
    """Turned as that orientation says, and without the tag. Raises BadImage.

    Its own quantisation tables, turned along, round most coefficients back to what they were.
    """
    if orientation not in decoding.TURNS and (plain := _without_metadata(data)):
        return plain
    with decoding.opened(data) as image:
        assert isinstance(image, JpegImagePlugin.JpegImageFile)
        tables = [np.reshape(image.quantization[layer[3]], (8, 8)) for layer in image.layer]
        sampling = max(JpegImagePlugin.get_sampling(image), _NO_SUBSAMPLING)
        if orientation in SIDEWAYS:
            tables = [table.T for table in tables]
            sampling = _NO_SUBSAMPLING if sampling == _HALF_ACROSS else sampling
        if image.info.get("adobe_transform") != 0 and [layer[0] for layer in image.layer] == [1, 2, 3]:
            image.draft("YCbCr", None)  # Saves rounding to RGB and back.
        decoding.load(image, data)
        return _saved(
            Pixels(image).turned(orientation).image,
            "JPEG",
            qtables=[table.ravel().tolist() for table in tables],
            subsampling=sampling,
            icc_profile=image.info.get("icc_profile"),
        )


def _without_metadata(data: bytes) -> bytes | None:
    """None if stray bytes hide some of the segments."""
    segments = list(jpeg_segments(data))
    if not segments or not data.startswith(b"\xff\xda", segments[-1][1]):
        return None
    kept = [data[start:stop] for (marker, start, _), (_, stop, _) in pairwise(segments) if marker != METADATA]
    return b"".join([data[:2], *kept, data[segments[-1][1] :]])


def _saved(image: Image.Image, image_format: str, **options: Any) -> bytes:
    out = io.BytesIO()
    decoding.without_metadata(image).save(out, image_format, **options)
    return out.getvalue()
