"""Create ML's object detection JSON, as Apple's tools, labelImg and Roboflow write it."""

from collections.abc import Iterator
from typing import Any

from shardwright.formats.inputs.base import InputFile, ReadOptions
from shardwright.formats.inputs.export.entry import Entry, Item, or_rejected
from shardwright.formats.inputs.export.records import has_keys, start_of
from shardwright.formats.inputs.export.shapes import BOX, Shape, numbers
from shardwright.formats.inputs.reading.files import json_elements

NAME = "Create ML"
_IMAGE_KEYS, _OBJECT_KEYS = ("image", "imagefilename", "imageFilename"), ("annotations", "annotation")


def claims(file: InputFile, head: bytes) -> bool:
    text = start_of(head, b"[")
    if not all(any(has_keys(text, key) for key in keys) for keys in (_IMAGE_KEYS, _OBJECT_KEYS)):
        return False
    # labelImg writes "verified", also for an image without objects.
    return has_keys(text, "label", "coordinates", "width") or has_keys(text, "verified") or "createml" in file.name


def read(file: InputFile, options: ReadOptions) -> Iterator[Item]:
    for place, image in json_elements(file.url):
        entry = Entry(place)
        with or_rejected(entry, "the entry"):
            entry.path = next((image[key] for key in _IMAGE_KEYS if isinstance(image.get(key), str)), "")
            entry.fields = {key: value for key, value in image.items() if key not in _IMAGE_KEYS + _OBJECT_KEYS}
            for each in image.get("annotations") or image.get("annotation") or ():
                with or_rejected(entry, "an annotation"):
                    entry.shapes.append(_shape(each))
        yield entry


def _shape(annotation: dict[str, Any]) -> Shape:
    """x and y are the centre."""
    x, y, width, height = numbers(annotation["coordinates"], "x", "y", "width", "height")
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    others = {name: value for name, value in annotation.items() if name not in ("label", "coordinates")}
    return Shape(BOX, annotation["label"], corners, {}, others)
