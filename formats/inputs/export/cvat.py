"""CVAT for images 1.1: annotations.xml."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

from shardwright.formats.inputs.annotations.boxes import stated_size
from shardwright.formats.inputs.base import InputFile, ReadOptions
from shardwright.formats.inputs.export.entry import Declared, Entry, Item, or_rejected
from shardwright.formats.inputs.export.shapes import (
    BOX,
    Shape,
    around,
    ellipse,
    mark,
    numbers,
    points_of,
    polygon,
    rotated,
)
from shardwright.formats.split_names import split_of_folder
from shardwright.storage import store_for
from shardwright.storage.errors import DataError

NAME = "CVAT"
TAGS = "tags"
_ROOT = re.compile(rb"<annotations[\s>].*?<(?:version>|meta>|image\s|track\s)", re.DOTALL)
_CORNERS = ("xtl", "ytl", "xbr", "ybr")
_CUBOID = [(f"x{corner}{face}", f"y{corner}{face}") for face in "12" for corner in ("tl", "bl", "tr", "br")]
_MASK_PLACE = ("left", "top", "width", "height")
_PLACED = {"label", "points", "rotation", "rle", "cx", "cy", "rx", "ry", *_CORNERS, *_MASK_PLACE}.union(*_CUBOID)
_WHOLE_NUMBERS = ("occluded", "outside", "z_order", "group_id")

#: How the project asks for an attribute (checkbox, number, text), by its label and its name.
_InputTypes = Mapping[tuple[str | None, str | None], str | None]


def claims(file: InputFile, head: bytes) -> bool:
    return _ROOT.search(head, 0, 1024) is not None


def read(file: InputFile, options: ReadOptions) -> Iterator[Item]:
    input_types: _InputTypes = {}
    for element in _top_elements(file):
        if element.tag == "meta":
            labels = element.findall(".//labels/label")
            input_types = {
                (label.findtext("name"), attribute.findtext("name")): attribute.findtext("input_type")
                for label in labels
                for attribute in label.iterfind("attributes/attribute")
            }
            yield _declared(labels)
        elif element.tag == "image":
            yield _entry(element, input_types)
        elif element.tag == "track":
            raise DataError(
                f'{file.url} was exported as "CVAT for video", which names no image files.\n'
                'Export the task as "CVAT for images 1.1", with its images.'
            )


def _top_elements(file: InputFile) -> Iterator[Element]:
    """The root's children, each forgotten once it is used."""
    depth = 0
    with store_for(file.url).open(file.url) as stream:
        try:
            for event, element in iterparse(stream, ("start", "end")):
                depth += 1 if event == "start" else -1
                if event == "end" and depth == 1:
                    yield element
                    element.clear()
        except ParseError as error:
            raise DataError(f"{file.url} is not valid XML: {error}. Correct the file or export it again.") from None


def _declared(labels: list[Element]) -> Declared:
    """A label with a parent is a point of a skeleton."""
    types = {
        label.findtext("name", ""): label.findtext("type", "any") for label in labels if not label.findtext("parent")
    }
    without_area = ("tag", "points", "polyline", "skeleton")
    return Declared(
        {name for name, kind in types.items() if kind not in without_area},
        {name for name, kind in types.items() if kind in ("tag", "any")},
    )


def _entry(image: Element, input_types: _InputTypes) -> Entry:
    subset = image.get("subset", "")
    entry = Entry(f"image {image.get('id')}", image.get("name", ""), subset, subset if split_of_folder(subset) else "")
    entry.size = stated_size(image.get("width"), image.get("height"))
    entry.fields = {"subset": subset} if subset not in ("", "default") and not entry.split else {}
    for element in image:
        with or_rejected(entry, f"its <{element.tag}>"):
            if element.tag != "tag":
                entry.shapes.append(_shape(element, input_types))
                continue
            entry.answers.setdefault(TAGS, []).append(element.attrib["label"])
            for name, value in _attributes(element, input_types).items():
                entry.answers.setdefault(name, []).append(value)
    return entry


def _shape(element: Element, input_types: _InputTypes) -> Shape:
    shape = _outline(element, input_types)
    own = {name: value for name, value in element.items() if name not in _PLACED}
    shape.attributes = {name: int(value) if name in _WHOLE_NUMBERS else value for name, value in own.items()}
    for name, value in _attributes(element, input_types).items():
        shape.attributes[f"attribute_{name}" if name in own else name] = value
    return shape


def _outline(element: Element, input_types: _InputTypes) -> Shape:
    values, kind = element.attrib, element.tag
    label, rotation = values["label"], float(values.get("rotation", 0))
    if kind == BOX:
        left, top, right, bottom = numbers(values, *_CORNERS)
        if not rotation:
            return Shape(BOX, label, (left, top, right, bottom))
        points = rotated((left, top, right, bottom), rotation)
        return Shape("rotated-box", label, around(points), {"points": points, "rotation": rotation})
    if kind == "ellipse":
        x, y, a, b = numbers(values, "cx", "cy", "rx", "ry")
        return ellipse(label, (x, y), (a, b), rotation)
    if kind == "mask":
        left, top, width, height = numbers(values, *_MASK_PLACE)
        runs = list(map(int, values["rle"].split(",")))
        geometry = {"rle": {"left": left, "top": top, "width": width, "height": height, "runs": runs}}
        return Shape(kind, label, (left, top, left + width, top + height), geometry)
    if kind == "cuboid":
        return polygon(label, points_of(numbers(values, *names) for names in _CUBOID), kind)
    if kind == "skeleton":
        joints = [_shape(joint, input_types) for joint in element.iterfind("points")]
        described = [{"label": joint.label, **joint.geometry, **joint.attributes} for joint in joints]
        return Shape(kind, label, None, {"joints": described})
    points = points_of(pair.split(",") for pair in values["points"].split(";"))
    return polygon(label, points) if kind == "polygon" else mark(label, points, kind)


def _attributes(element: Element, input_types: _InputTypes) -> dict[str, Any]:
    texts = {attribute.attrib["name"]: attribute.text or "" for attribute in element.iterfind("attribute")}
    return {name: _typed(text, input_types.get((element.get("label"), name))) for name, text in texts.items()}


def _typed(text: str, input_type: str | None) -> Any:
    if input_type == "checkbox":
        return text.lower() == "true"
    if input_type == "number" and re.fullmatch(r"-?\d{1,15}(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    return text
