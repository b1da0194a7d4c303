"""LabelMe, and tools that follow it such as AnyLabeling: a JSON file for each image."""

import math
from collections.abc import Iterator
from typing import Any

from shardwright.formats.inputs.annotations.boxes import stated_size
from shardwright.formats.inputs.base import InputFile, ReadOptions
from shardwright.formats.inputs.export.entry import Declared, Entry, Item, or_rejected
from shardwright.formats.inputs.export.records import has_keys, start_of
from shardwright.formats.inputs.export.shapes import BOX, Shape, around, ellipse, mark, points_of, polygon
from shardwright.formats.json.values import parse_json
from shardwright.formats.sample import Reason
from shardwright.storage import store_for

NAME = "LabelMe"
FLAGS, _IGNORE = "flags", "__ignore__"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
# The last three say only how the tool showed the file.
_PLACED = {"shapes", FLAGS, "imagePath", "imageData", "imageWidth", "imageHeight", "version", "lineColor", "fillColor"}
_PLACED_OF_SHAPE = {"label", "points", "shape_type", FLAGS, "mask", "line_color", "fill_color"}


def claims(file: InputFile, head: bytes) -> bool:
    text = start_of(head, b"{")
    # Long outlines, or the image itself, may fill the head.
    return has_keys(text, "shapes", "imagePath") or (
        len(head) < file.size and (has_keys(text, "shapes", "label", "points") or has_keys(text, "imageData"))
    )


def read(file: InputFile, options: ReadOptions) -> Iterator[Item]:
    content = parse_json(store_for(file.url).read(file.url), file.url, "read as JSON")
    entry = Entry("the whole file")
    with or_rejected(entry, "the file"):
        entry.path = str(content["imagePath"]).replace("\\", "/")
        entry.embedded = content.get("imageData") if isinstance(content.get("imageData"), str) else None
        entry.size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        entry.fields = {name: value for name, value in content.items() if name not in _PLACED}
        flags = dict(content.get(FLAGS) or {})
        if flags.pop(_IGNORE, False):
            entry.reject = Reason.NOT_SELECTED, f"it is flagged {_IGNORE}"
        if flags:
            entry.answers[FLAGS] = [name for name, is_set in flags.items() if is_set]
            yield Declared(set(), set(flags))
        for each in content["shapes"]:
            with or_rejected(entry, "a shape"):
                shape = _outline(each)
                others = {name: value for name, value in each.items() if name not in _PLACED_OF_SHAPE}
                shape.attributes = {**(each.get(FLAGS) or {}), **others}
                entry.shapes.append(shape)
    yield entry


def _outline(shape: dict[str, Any]) -> Shape:
    label, kind, points = shape["label"], shape.get("shape_type") or "polygon", points_of(shape["points"])
    if kind == "rectangle":  # From the corner where the drag began.
        return Shape(BOX, label, around(points))
    if kind == "circle":
        radius = math.dist(points[0], points[1])
        return ellipse(label, points[0], (radius, radius))
    if kind == "mask":
        return Shape(kind, label, around(points), {"points": points, "mask_png": shape["mask"]})
    return mark(label, points, kind) if kind in _WITHOUT_AREA else polygon(label, points, kind)
