"""One YOLO label file: a line for each object, with its class and then fractions of the image."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from shardwright.formats.inputs.annotations.boxes import set_boxes
from shardwright.formats.inputs.labels import BadLabel
from shardwright.formats.inputs.paired.chunk import BadAnnotation
from shardwright.formats.inputs.table.box_formats import BOX_FORMATS, misfits
from shardwright.formats.sample import SampleRow, encode_fields
from shardwright.formats.text import decode_text, preview_text
from shardwright.storage.errors import DataError, UsageError

_BOX = 4
# A box may overhang its image, but numbers beyond this are pixels.
_LARGEST_FRACTION = 2
_JUDGED_LINES, _LARGEST_ID = 20, 1 << 31
_CENTRE, _FEW_BOXES = "cxcywh", 8
_decode_rows = msgspec.json.Decoder(list[list[float]]).decode


def _rows(lines: Iterable[str]) -> list[list[float]]:
    """Raises ValueError."""
    return [list(map(float, words)) for line in lines if (words := _words(line) if "," in line else line.split())]


def _file_rows(content: bytes, source: str) -> list[list[float]]:
    """Raises ValueError and DataError. Lines with single spaces are parsed as JSON, which saves 4% of a build."""
    if content[:1].isdigit() and not content.translate(None, b"0123456789. \r\n"):
        with suppress(msgspec.DecodeError):
            return _decode_rows(b"[[%b]]" % b"],[".join(content.replace(b" ", b",").split()))
    return _rows(decode_text(content, source).splitlines())


def _words(line: str) -> list[str]:
    """A comma is a decimal comma if spaces separate the numbers. Otherwise it separates them."""
    return line.replace(",", "." if "." not in line and re.search(r"\d\s+\d", line) else " ").split()


def _first_rows(head: bytes) -> list[list[float]]:
    try:
        return _rows(preview_text(head).strip().splitlines()[:_JUDGED_LINES])
    except ValueError:
        return []


def is_annotation(head: bytes) -> bool:
    rows = _first_rows(head)
    return any(
        len(row) > _BOX and row[0].is_integer() and max(map(abs, row[1 : _BOX + 1])) <= _LARGEST_FRACTION
        for row in (map(_with_id_last, rows) if _have_inner_ids(rows) else rows)
    )


def _with_id_last(row: list[float]) -> list[float]:
    return [row[0], *row[2:], row[1]] if len(row) == _BOX + 2 else row


def _have_inner_ids(rows: Sequence[list[float]]) -> bool:
    return bool(rows) and all(len(row) == _BOX + 2 and row[1].is_integer() and 0 < row[-1] <= 1 for row in rows)


@dataclass(frozen=True)
class YoloReader:
    #: By class id. Without names, the ids are bare labels.
    names: dict[int, str] | None
    #: How many key points follow a box, and how many numbers each has.
    keypoints: tuple[int, int] | None
    #: What one more number at the end of a line is.
    last_field: str
    #: The fields that every sample has, with or without objects.
    fields: tuple[str, ...]
    box_format: str = _CENTRE
    #: A track's id stands between the class and the box, as in JDE's and FairMOT's labels_with_ids.
    has_inner_id: bool = False

    def describe(self, sample: SampleRow, content: bytes) -> None:
        try:
            rows = _file_rows(content, sample.source)
        except (ValueError, DataError):
            raise BadAnnotation("its lines hold something other than numbers with spaces between them") from None
        fields: dict[str, list[Any]] = {name: [None] * len(rows) for name in self.fields}
        ids, corners, corners_of = [], [], BOX_FORMATS[self.box_format].corners
        if self.has_inner_id:
            rows = list(map(_with_id_last, rows))
        for at, row in enumerate(rows):
            if len(row) == _BOX + 1:
                number, x, y, width, height = row
            else:
                number, (x, y, width, height), more = row[0], *self._shape(row[1:])
                for name, value in more.items():
                    fields.setdefault(name, [None] * len(rows))[at] = value
            if not (number.is_integer() and 0 <= number < _LARGEST_ID):
                raise BadLabel(f"its class {number:g} is no class id")
            if max(x, y, width, height) > _LARGEST_FRACTION:
                raise BadLabel(f"its box {x:g} {y:g} {width:g} {height:g} is not in fractions of the image")
            ids.append(int(number))
            corners.append(corners_of(x, y, width, height))
        try:
            sample.classes = None if self.names is None else [self.names[number] for number in ids]
        except KeyError as unnamed:
            raise BadLabel(f"its class {unnamed.args[0]} is not in the list of class names") from None
        sample.class_ids = ids
        set_boxes(sample, corners, None, in_pixels=False)
        if fields:
            sample.fields, sample.listed_fields = encode_fields(fields), sorted(fields)

    def describe_without_file(self, sample: SampleRow) -> None:
        self.describe(sample, b"")

    def _shape(self, values: list[float]) -> tuple[Sequence[float], dict[str, Any]]:
        """The box of a line that holds more than one, and its fields."""
        points = self.keypoints[0] * self.keypoints[1] if self.keypoints else None
        more: dict[str, Any] = {}
        if len(values) % 2 if points is None else len(values) == _BOX + points + 1:
            last = values.pop()
            more[self.last_field] = int(last) if self.last_field == "track_id" and last.is_integer() else last
        if len(values) < _BOX or (points is not None and len(values) != _BOX + points):
            raise BadAnnotation(f"one of its lines has {len(values) + len(more) + 1} numbers, which fits no object")
        if len(values) == _BOX:
            return values, more
        if points:
            return values[:_BOX], {**more, "keypoints": values[_BOX:]}
        if self.box_format != _CENTRE:
            raise BadAnnotation("one of its lines is a polygon, and --box-format is for boxes")
        left, top, right, bottom = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        return ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top), {**more, "polygon": values}


def reader_for(
    heads: Iterable[bytes],
    names: dict[int, str] | None,
    declared: tuple[int, ...] | None,
    where: str,
    box_format: str | None = None,
) -> YoloReader:
    """Decide from some of a dataset's files what its lines mean."""
    lines = [row for head in heads for row in _first_rows(head)]
    if has_inner_id := _have_inner_ids(lines):
        lines = list(map(_with_id_last, lines))
    rows = [row[1:] for row in lines if len(row) > _BOX + 1]
    keypoints = _keypoints_in(rows, where) if declared is None else (declared[0], declared[1]) if declared else None
    plain = _BOX + keypoints[0] * keypoints[1] if keypoints else None
    last = [row[-1] for row in rows if (len(row) == plain + 1 if plain else len(row) % 2)]
    are_ids = has_inner_id or (last and all(map(float.is_integer, last)) and set(last) != {1})
    last_field = "track_id" if are_ids else "confidence"
    shapes = ["keypoints"] if keypoints else ["polygon"] * any(len(row) > _BOX + 1 for row in rows)
    box_format = box_format or _centre_form([row[1 : _BOX + 1] for row in lines if _BOX < len(row) <= _BOX + 2], where)
    return YoloReader(names, keypoints, last_field, (*shapes, *[last_field] * bool(last)), box_format, has_inner_id)


def _centre_form(boxes: Sequence[list[float]], where: str) -> str:
    """Raises UsageError if many boxes leave their images, and none would in another form."""
    sized = [(box, (1, 1)) for box in boxes]
    if len(set(map(tuple, boxes))) < _FEW_BOXES or 3 * misfits(_CENTRE, sized) <= len(boxes):
        return _CENTRE
    if not (fitting := [name for name in ("xyxy", "xywh") if not misfits(name, sized)]):
        return _CENTRE
    choices = "".join(f"\n  --box-format {name}: {BOX_FORMATS[name].meaning}" for name in (*fitting, _CENTRE))
    raise UsageError(f"{where}: read as YOLO's centres and sizes, many boxes leave their images. Choose:{choices}")


def _keypoints_in(rows: Sequence[list[float]], where: str) -> tuple[int, int] | None:
    """Without a kpt_shape, key points show by their visibility flags."""
    if len(lengths := {len(row) - _BOX for row in rows}) != 1 or (count := lengths.pop()) < 2:
        return None
    flags = {flag for row in rows for flag in row[_BOX + 2 :: 3]}
    if count % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or len(rows) > 2 or count % 2):
        return count // 3, 3
    if count % 2 == 0 and len(rows) > 2 and sum(map(_lies_in_its_box, rows)) > len(rows) / 2:
        raise UsageError(
            f"{where}: its lines may be polygons, or boxes with {count // 2} key points each.\n"
            f"Say which in a data.yaml beside it: kpt_shape: [{count // 2}, 2], or kpt_shape: [] for polygons."
        )
    return None


def _lies_in_its_box(row: list[float]) -> bool:
    """Whether it reads as a box around points. A small polygon does too, but then its second corner is one of them."""
    x, y, width, height, *rest = row
    points = [point for point in zip(rest[::2], rest[1::2]) if any(point)]
    is_like_a_corner = abs(width - x) < width / 2 and abs(height - y) < height / 2
    return not is_like_a_corner and all(abs(a - x) <= width / 2 and abs(b - y) <= height / 2 for a, b in points)
