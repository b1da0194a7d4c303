"""The ways to write a box as four numbers, and which of them a table's numbers allow."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from shardwright.formats.inputs.labels import plain_name

Corners = tuple[float, float, float, float]


class BoxFormat(NamedTuple):
    meaning: str
    corners: Callable[[float, float, float, float], Corners]


BOX_FORMATS = {
    "xyxy": BoxFormat("left, top, right, bottom", lambda x1, y1, x2, y2: (x1, y1, x2, y2)),
    "xywh": BoxFormat("left, top, width, height", lambda x, y, w, h: (x, y, x + w, y + h)),
    "cxcywh": BoxFormat(
        "centre x, centre y, width, height", lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    ),
    "yxyx": BoxFormat("top, left, bottom, right", lambda y1, x1, y2, x2: (x1, y1, x2, y2)),
}

_LEFT = "xmin|minx|x1|x0|left|xleft|xtl|tlx|xstart|startx|topx|topleftx|upperleft(corner)?x"
_RIGHT = "xmax|maxx|x2|right|xright|xbr|brx|xend|endx|bottomx|bottomrightx|lowerright(corner)?x"
_TOP = "ymin|miny|y1|y0|top|ytop|ytl|tly|ystart|starty|topy|toplefty|upperleft(corner)?y"
_BOTTOM = "ymax|maxy|y2|bottom|ybottom|ybr|bry|yend|endy|bottomy|bottomrighty|lowerright(corner)?y"
_CENTRE = "c{0}|{0}c|{0}cent(er|re)|cent(er|re){0}|{0}mid|mid{0}"
#: The names of four columns, and the formats that they may stand for. The first row that a table has is taken.
_NAMED_BOXES = (
    (("x0", "y0", "x1", "y1"), ("xyxy",)),
    ((_LEFT, _TOP, _RIGHT, _BOTTOM), ("xyxy",)),
    ((_CENTRE.format("x"), _CENTRE.format("y"), "w|width", "h|height"), ("cxcywh",)),
    ((_LEFT, _TOP, "w|width", "h|height"), ("xywh",)),
    (("x", "y", "w|width", "h|height"), ("xywh", "cxcywh")),
    (("x", "y", _RIGHT, _BOTTOM), ("xyxy",)),
    (("bx", "by", "bw", "bh"), ("xywh", "cxcywh")),
    (("colmin|mincol", "rowmin|minrow", "colmax|maxcol", "rowmax|maxrow"), ("xyxy",)),
    (("l", "t", "r", "b"), ("xyxy",)),
    *((tuple(f"b?box{first + at}" for at in range(4)), tuple(BOX_FORMATS)) for first in (0, 1)),
)
_PREFIX = r"(bbox|box|box2d|bb|boundingbox|bndbox|roi|rect|object|obj)?"
_SUFFIX = r"(px|norm|normali[sz]ed|rel)?"
# A box may overhang its image by this share of the side and still fit a format.
_SLACK = 0.01


def named_box(columns: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The four columns whose names make a box, and the formats that those names allow."""
    # A box's w comes before the image's width, and so does its bbox_width.
    ordered = sorted(columns, key=lambda name: plain_name(name) in ("width", "height"))
    joined = {name: plain_name(name).replace("_", "") for name in ordered}
    if {"x3", "y3"} <= set(joined.values()):  # The corners of a polygon, or key points.
        return None
    for patterns, formats in _NAMED_BOXES:
        sides = (re.compile(f"{_PREFIX}({pattern}){_SUFFIX}") for pattern in patterns)
        found = tuple(next((name for name in ordered if side.fullmatch(joined[name])), "") for side in sides)
        if all(found):
            return found, formats
    return None


def misfits(box_format: str, boxes: Sequence[tuple[Sequence[float], tuple[float, float]]]) -> int:
    """How many of these boxes, each with its image's size, get a negative size or leave the image in this format."""
    count = 0
    for numbers, (width, height) in boxes:
        left, top, right, bottom = BOX_FORMATS[box_format].corners(*numbers)
        across = -_SLACK * width - 1e-9 <= left <= right <= (1 + _SLACK) * width
        count += not (across and -_SLACK * height - 1e-9 <= top <= bottom <= (1 + _SLACK) * height)
    return count


def fitting_formats(
    formats: Sequence[str], boxes: Sequence[tuple[Sequence[float], tuple[float, float]]], *, in_pixels: bool
) -> list[str]:
    """The formats that fit the boxes. Every real table has a few bad boxes, so formats are compared."""
    counts = {name: misfits(name, boxes) for name in formats}
    best = min(counts.values())
    if 3 * best > len(boxes):
        return []
    fitting = [name for name, n in counts.items() if n == best or (n <= 2 * best + 1 and 10 * n < len(boxes))]
    # These two are rare, so they are taken only where the usual form of the same numbers does not fit.
    rare = {"yxyx": "xyxy"} | ({"cxcywh": "xywh"} if in_pixels else {})
    return [name for name in fitting if rare.get(name) not in fitting]
