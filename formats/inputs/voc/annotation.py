"""One Pascal VOC file."""

import math
import re
from functools import lru_cache
from html import unescape
from itertools import chain
from typing import Any
from xml.etree.ElementTree import Element

from shardwright.formats.inputs.annotations.boxes import set_boxes, stated_size
from shardwright.formats.inputs.labels import BadLabel, is_pixel_name
from shardwright.formats.inputs.paired.chunk import BadAnnotation
from shardwright.formats.inputs.voc.parsing import Parser
from shardwright.formats.limits import MAX_JSON_DEPTH
from shardwright.formats.sample import Reason, SampleRow, encode_fields, reject
from shardwright.formats.text import preview_text

_COMMENT_OR_TAG = re.compile(rb"<!--.*?(?:-->|\Z)|<(\w+)", re.DOTALL)
_FILE_NAME = re.compile(rb"<filename>([^<]*)")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"0": 0, "1": 1, "true": 1, "false": 0, "yes": 1, "no": 0, "unspecified": 0, "": 0}
_ALWAYS = ("difficult", "truncated")
_FLAG_TAGS = (*_ALWAYS, "occluded")
_IN_PIXELS = ("part", "robndbox", "segm")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def is_annotation(head: bytes) -> bool:
    return next((tag[1].lower() for tag in _COMMENT_OR_TAG.finditer(head) if tag[1]), None) == b"annotation"


def image_named(head: bytes) -> str | None:
    """Empty if it names none; None if it is no annotation."""
    if not is_annotation(head):
        return None
    found = _FILE_NAME.search(head)
    return re.split(r"[/\\]", unescape(preview_text(found[1])).strip())[-1] if found else ""


class VocReader:
    def __init__(self) -> None:
        self._parser = Parser()

    def describe(self, sample: SampleRow, content: bytes) -> None:
        root = self._parser.parse(content)
        objects = root.findall("object") or root.findall("objects/object")
        names, corners = [], []
        fields: dict[str, list[Any]] = {name: [0] * len(objects) for name in _ALWAYS}
        for at, element in enumerate(objects):
            name = box = None
            for child in element:
                tag, text = child.tag, child.text
                if tag == "name":
                    name = text and text.strip()
                elif tag == "bndbox" and box is None:
                    box = _numbers(child, _CORNERS)
                elif text != "0" or tag not in _ALWAYS:
                    _add_field(fields, at, len(objects), child)
            if not name:
                raise BadLabel(f"its object {at + 1} has no <name>")
            names.append(name)
            corners.append(box or _enclosing_box(element))
        size = root.find("size")
        stated = None if size is None else stated_size(size.findtext("width"), size.findtext("height"))
        edges = list(chain.from_iterable(corners))
        in_pixels = max(edges, default=0) > 1 or all(float(edge).is_integer() for edge in edges)
        set_boxes(sample, corners, stated, in_pixels=in_pixels)
        sample.classes, sample.fields = names, encode_fields(fields)
        sample.listed_fields, sample.pixel_fields = _listed_and_in_pixels(*fields)

    def describe_without_file(self, sample: SampleRow) -> None:
        reject(sample, Reason.UNLABELLED, "it has no XML file")


@lru_cache(maxsize=256)
def _listed_and_in_pixels(*names: str) -> tuple[list[str], list[str] | None]:
    return sorted(names), [name for name in names if name in _IN_PIXELS or is_pixel_name(name)] or None


def _numbers(element: Element, tags: tuple[str, ...]) -> list[float]:
    try:
        return list(map(float, map(element.findtext, tags)))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise BadLabel(f"its <{element.tag}> lacks a number for one of {', '.join(tags)}") from None


def _enclosing_box(element: Element) -> list[float]:
    if (turned := element.find("robndbox")) is not None:
        x, y, width, height, angle = _numbers(turned, ("cx", "cy", "w", "h", "angle"))
        if math.isfinite(angle):
            cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
            across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
            return [x - across, y - down, x + across, y + down]
    points = [
        (each.tag[0], _value(each)) for each in element.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", each.tag)
    ]
    xs, ys = ([value for axis, value in points if axis == wanted and type(value) in (int, float)] for wanted in "xy")
    if not xs or not ys:
        raise BadLabel(f"its object {element.findtext('name')!r:.80} has no <bndbox>")
    return [min(xs), min(ys), max(xs), max(ys)]


def _add_field(fields: dict[str, list[Any]], at: int, count: int, element: Element) -> None:
    tag = element.tag
    if tag == "bndbox":
        raise BadLabel(f"its object {at + 1} has more than one <bndbox>")
    if tag not in fields:
        fields[tag] = [[] for _ in range(count)] if tag == "part" else [0 if tag in _FLAG_TAGS else None] * count
    if tag == "part":
        fields[tag][at].append(_value(element))
    elif tag in _FLAG_TAGS:
        fields[tag][at] = _FLAGS.get((element.text or "").strip().lower(), _value(element))
    else:
        fields[tag][at] = _value(element)


def _value(element: Element, depth: int = 0) -> Any:
    """As JSON would have it. A tag that is repeated gives a list."""
    if not len(element):
        text = (element.text or "").strip()
        number = text[-1:].isdigit() and _NUMBER.fullmatch(text)
        return text if not number else float(text) if number[2] else int(text)
    if depth > MAX_JSON_DEPTH // 4:
        raise BadAnnotation("its XML is nested too deeply")
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag, []).append(_value(child, depth + 1))
    return {tag: values if len(values) > 1 else values[0] for tag, values in children.items()}
