"""Samples as the report and `inspect` show them: a few words and a small picture."""

from dataclasses import dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

import numpy as np

from shardwright.formats.images import decoding
from shardwright.formats.images.geometry import turned_boxes
from shardwright.formats.images.headers import Header
from shardwright.pipelines.terminal import printable
from shardwright.storage.paths import redact

if TYPE_CHECKING:
    from PIL.Image import Image

#: Tell classes apart on light and on dark.
COLOURS = ("#3b7dd8", "#e8833a", "#2f9e77", "#c2549b", "#c9a613", "#7b66d2", "#d6504a", "#3fb0c9", "#8a6d4b", "#7f8c99")
_MOST_BOXES, _MOST_NAMED_BOXES = 60, 8
_LONGEST_URL = 4000


@dataclass(kw_only=True)
class Preview:
    identity: str
    split: str | None
    labels: list[str]
    captions: list[str]
    #: xmin, ymin, xmax, ymax of each box as fractions, and each box's class.
    boxes: list[float]
    box_labels: list[str]
    box_aspect: float | None
    #: Set for a row that has not been checked, whose box_aspect is that of its stated size.
    boxes_in_pixels: bool | None = None
    fields: dict[str, Any] = field(default_factory=dict)


class Box(NamedTuple):
    label: str
    left: float
    top: float
    right: float
    bottom: float
    #: Among many boxes, their names would hide the picture.
    is_named: bool

    @property
    def colour(self) -> str:
        return COLOURS[crc32(self.label.encode()) % len(COLOURS)]


class Thumbnail(NamedTuple):
    image: "Image"
    #: Relative to the upright picture.
    boxes: list[Box]


def thumbnail(preview: Preview, data: bytes, side: int) -> Thumbnail:
    """The picture upright, with its longer side at most the given one. Raises BadImage."""
    size = decoding.stored_size(data)
    picture = decoding.decode(data, max(side * min(size) // max(size), 1))
    if max(size := picture.image.size) > side:  # A strip may still be too long when one pixel high.
        picture = picture._replace(image=picture.image.resize((min(size[0], side), min(size[1], side))))
    edges = iter(
        decoding.upright_boxes(preview.boxes[: 4 * _MOST_BOXES], preview.box_aspect, picture)
        if preview.boxes_in_pixels is None
        else _unchecked_boxes(preview, Header(picture.stored_size, picture.orientation))
    )
    are_named = repeat(len(preview.box_labels) <= _MOST_NAMED_BOXES)
    return Thumbnail(picture.image, list(map(Box, preview.box_labels, edges, edges, edges, edges, are_named)))


def _unchecked_boxes(preview: Preview, header: Header) -> list[float]:
    """Guesses the boxes' frame from this image alone. A build decides from the whole annotation file."""
    aspect = preview.box_aspect
    is_stored = aspect is not None and (aspect - 1) * (header.upright[0] - header.upright[1]) < 0
    units = header.upright if preview.boxes_in_pixels else (1, 1)
    edges = np.nan_to_num(np.reshape(preview.boxes[: 4 * _MOST_BOXES], (-1, 2)) / units).clip(0, 1)
    return turned_boxes(edges.ravel().tolist(), header.orientation if is_stored else 1)


def excerpt(text: object, length: int = 120) -> str:
    """Text from data as one short line, without credentials or control characters."""
    line = " ".join(redact(str(text)[:_LONGEST_URL]).split())
    return printable(line if len(line) <= length else line[: length - 1] + "…")
