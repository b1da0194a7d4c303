"""Whether a picture looks like a mask."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.formats.spread import spread
from shardwright.storage import store_for

LOOKED_AT = 3
_MOST_COLOURS, _FLAT_SHARE, _THIN_SHARE, _LARGEST_PIXELS = 32, 0.75, 0.05, 50_000_000
# What JPEG's noise stays below, and the widest stroke of a pen.
_NOISE, _STROKE = 16, 8


class Look(NamedTuple):
    #: Height, width and channels.
    values: NDArray[np.generic]
    has_few_colours: bool
    #: Whether each pixel equals the one to its left.
    same: NDArray[np.bool_]

    @property
    def busy_share(self) -> float:
        return float(1 - self.same.sum() / (self.values.shape[0] * self.values.shape[1]))

    @property
    def is_flat(self) -> bool:
        return self.busy_share <= 1 - _FLAT_SHARE

    @property
    def colours(self) -> NDArray[np.float32]:
        """Without alpha, and with 255 for white."""
        colours = self.values[:, :, : 1 if self.values.shape[2] < 3 else 3].astype(np.float32)
        return colours * 255 if self.values.dtype == bool else colours

    @property
    def is_drawing(self) -> bool:
        """Thin strokes on white paper."""
        ink = np.asarray((self.colours < 255 - _NOISE).any(axis=2))
        inside = ink[_STROKE:, _STROKE:] & ink[:-_STROKE, _STROKE:] & ink[_STROKE:, :-_STROKE]
        return bool(ink.mean() < 0.5 and 4 * inside.sum() < ink.sum())

    def fits(self, image: "Look") -> bool:
        """An augmented copy is about as busy as its original. Sizes are sorted because EXIF may turn the image."""
        is_as_large = sorted(self.values.shape[:2]) == sorted(image.values.shape[:2])
        is_plainer = not image.has_few_colours and 2 * self.busy_share < image.busy_share
        return is_as_large and is_plainer

    def is_made_from(self, image: "Look") -> bool:
        """Cut-out, posterized and pixelated copies are flat too, but keep the image's colours."""
        own, other = (look.colours[:, 1:] for look in (self, image))
        levels = own.mean(axis=2)
        shapes = np.abs(levels - np.median(levels)) > _NOISE
        is_flat = self.has_few_colours or 2 * self.same[shapes].sum() >= shapes.sum()
        # The mask of a crack is all blurred edges.
        if not is_flat and self.busy_share > _THIN_SHARE:
            return True
        # A white mask is as bright as a bright cell.
        if own.shape[:2] != other.shape[:2] or not shapes.any() or np.median(levels[shapes]) > 255 - _NOISE:
            return False
        change = np.abs(own - other).max(axis=2)
        if is_flat:
            return bool(max(np.median(change[shapes]), np.median(change)) < 2 * _NOISE)
        return bool(np.median(change[shapes]) < _NOISE / 4)


def look_at(url: str) -> Look | None:
    from PIL import Image  # Every build loads this module, and few have masks.

    with (
        suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError),
        Image.open(io.BytesIO(store_for(url).read(url))) as image,
    ):
        if image.width * image.height <= _LARGEST_PIXELS:
            values = np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "P" else image))
            has_few_colours = image.mode != "I;16" and bool(image.getcolors(_MOST_COLOURS))
            return Look(values, has_few_colours, np.asarray((values[:, 1:] == values[:, :-1]).all(axis=2)))
    return None


def look_like_masks(folder: str, names: Sequence[str]) -> bool:
    return are_masks([f"{folder}/{name}" for name in spread(names, LOOKED_AT)])


def are_masks(urls: Sequence[str]) -> bool:
    """A mask has few colours or, if a lossy format or a resize has blurred its edges, is mostly flat."""
    return all(look and (look.has_few_colours or look.is_flat) for look in map(look_at, urls))
