"""The VGG Image Annotator, versions 1 and 2: annotations exported as JSON or CSV, and saved projects."""

import math
from collections.abc import Iterator
from typing import Any

from shardwright.formats.inputs.base import InputFile, ReadOptions
from shardwright.formats.inputs.export.entry import Entry, Item, or_rejected
from shardwright.formats.inputs.export.records import csv_rows, has_columns, has_keys, is_csv, start_of
from shardwright.formats.inputs.export.shapes import BOX, Shape, ellipse, mark, numbers, points_of, polygon
from shardwright.formats.json.stream import open_json
from shardwright.storage.errors import DataError

NAME = "VGG Image Annotator"
_PROJECT_IMAGES = "_via_img_metadata"


def claims(file: InputFile, head: bytes) -> bool:
    if is_csv(file):
        return has_columns(head, "region_shape_attributes", "region_attributes")
    text = start_of(head, b"{")
    return (
        has_keys(text, "_via_settings")
        or has_keys(text, "filename", "regions", "shape_attributes")
        or has_keys(text, "filename", "regions", "file_attributes")
        or has_keys(text, "project", "vid_list")
    )


def read(file: InputFile, options: ReadOptions) -> Iterator[Item]:
    if is_csv(file):
        yield from (_entry(*image) for image in _images_in_csv(file).items())
        return
    with open_json(file.url) as stream:
        for key in stream.keys():  # noqa: SIM118
            if key == "project":
                raise DataError(f"{file.url} is from version 3 of the {NAME}, which is not read. Convert it to COCO.")
            if key == _PROJECT_IMAGES:
                yield from (_entry(*image) for elements in stream.elements() for image in elements.items())
            elif not key.startswith("_via_"):
                yield _entry(key, dict(member for elements in stream.elements(b"{") for member in elements.items()))
        stream.finish()


def _images_in_csv(file: InputFile) -> dict[str, dict[str, Any]]:
    """As the JSON has them, from a row for each region. Version 1 starts its header with #."""
    images: dict[str, dict[str, Any]] = {}
    for _, row in csv_rows(file):
        name = str(row.get("filename") or row.get("#filename") or "")
        image = images.setdefault(
            name, {"filename": name, "file_attributes": row.get("file_attributes"), "regions": []}
        )
        if shape := row.get("region_shape_attributes"):
            image["regions"].append({"shape_attributes": shape, "region_attributes": row.get("region_attributes")})
    return images


def _entry(key: str, image: Any) -> Entry:
    entry = Entry(f"entry {key}")
    with or_rejected(entry, "the entry"):
        entry.path, entry.embedded = str(image["filename"]), image.get("base64_img_data") or None
        for name, value in (image.get("file_attributes") or {}).items():
            entry.answers[name] = _ticked(value) if isinstance(value, dict) else [] if value == "" else [value]
        regions = image.get("regions") or []
        for region in regions.values() if isinstance(regions, dict) else filter(None, regions):
            with or_rejected(entry, "a region"):
                shape, attributes = _outline(region["shape_attributes"]), region.get("region_attributes") or {}
                shape.attributes = {name: _ticked(value) for name, value in attributes.items()}
                entry.shapes.append(shape)
    return entry


def _ticked(value: Any) -> Any:
    """Check boxes are saved as {"cat": true}."""
    return [name for name, is_set in value.items() if is_set] if isinstance(value, dict) else value


def _outline(values: dict[str, Any]) -> Shape:
    """A region has no class of its own; one of its attributes gives it."""
    kind = values["name"]
    if kind == "rect":
        x, y, width, height = numbers(values, "x", "y", "width", "height")
        return Shape(BOX, None, (x, y, x + width, y + height))
    if kind in ("polygon", "polyline"):
        points = points_of(zip(values["all_points_x"], values["all_points_y"], strict=True))
        return polygon(None, points) if kind == "polygon" else mark(None, points, kind)
    x, y = numbers(values, "cx", "cy")
    if kind == "point":
        return mark(None, [(x, y)], kind)
    a, b = numbers(values, *(("r", "r") if kind == "circle" else ("rx", "ry")))
    return ellipse(None, (x, y), (a, b), math.degrees(float(values.get("theta", 0))))
