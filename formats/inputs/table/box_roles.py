"""Which columns give boxes, and in what form."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.labels import BadLabel, as_integer, is_gap, plain_name
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.box_formats import BOX_FORMATS, fitting_formats, named_box
from shardwright.formats.inputs.table.box_lists import find_nesting
from shardwright.formats.inputs.table.nested import Nesting, is_box, objects_in, parsed
from shardwright.formats.inputs.table.profile import Column, Profile, is_number, number_of
from shardwright.formats.inputs.table.source import Row, names_image
from shardwright.storage.errors import UsageError

Size = tuple[float, float]
#: Gives the sizes of these rows' images, from the images themselves.
Measure = Callable[[Sequence[Row]], list[Size | None]]

_SIZES = [
    (f"{image}{width}", f"{image}{height}")
    for image in ("image", "img", "im", "original", "")
    for width, height in (("width", "height"), ("w", "h"))
]
# 64.000 is more likely 64 with three decimals.
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}|[1-9]\d[.,](?!000)\d{3}")
_WHOLE, _DECIMAL, _LARGEST_PLAIN = re.compile(r"-?[0-9]{1,9}"), re.compile(r"-?[0-9]{1,9}(\.[0-9]+)?"), 1e9
_LONE_NUMBER = re.compile(r"(?<![a-z\d.-])\d+(\.\d+)?(?![a-z\d-])", re.IGNORECASE)
_AFFIXED = (re.compile(r"(?P<affix>[^_]+)_(?P<side>.+)"), re.compile(r"(?P<side>.+?)(?P<affix>_[^_]+|\d+)"))
_LARGEST_FRACTION = 1.5
_MEASURED_ROWS = 200
_NO_OBJECTS = ("crop", "image", "img", "tile", "patch", "window")
_LEAVE = f"--box-columns {names.NONE} keeps them as fields."


@dataclass(frozen=True)
class BoxRole:
    #: Four columns, or one whose value is four numbers. With nesting, these are keys of the objects.
    columns: tuple[str, ...]
    nesting: Nesting | None = None
    format: str = "xyxy"
    in_pixels: bool = False
    #: The columns of the image's width and height.
    size: tuple[str, ...] = ()
    #: Coordinates are whole numbers, so 1,200 has a thousands separator.
    are_whole: bool = False

    def numbers(self, row: Row) -> list[float] | None:
        """None for a row without a box. Raises BadLabel."""
        cells = [row.get(name) for name in self.columns]
        if len(cells) == 1 and not is_gap(cells[0]):
            if not is_box(listed := parsed(cells[0])) and listed != []:
                raise BadLabel(f"its {self.columns[0]}, {cells[0]!r:.60}, is not four numbers")
            cells = list(listed)
        if all(map(is_gap, cells)):
            return None
        numbers = [_number(name, cell, self.are_whole) for name, cell in zip(self.columns * 4, cells)]
        if self.in_pixels and 0 < max(numbers) <= 1 and not all(map(float.is_integer, numbers)):
            raise BadLabel(f"its box {numbers} is in fractions, and most others are in pixels")
        # Tables that have no empty cells fill a background's box with zeros or with -1.
        return None if len(set(numbers)) == 1 and numbers[0] <= 0 else numbers

    def plain_numbers(self, sides: Sequence[list[Any]]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """What numbers() gives for four columns of cells, and the rows in which that takes no closer look."""
        numbers = np.array([_plain_numbers(side, self.are_whole) for side in sides])
        return numbers, np.isfinite(numbers).all(axis=0) & (numbers.max(axis=0) > self.in_pixels)

    def replaced_in(self, rows: pa.Table, numbers: NDArray[np.float64], is_plain: NDArray[np.bool_]) -> pa.Array:
        """The rows' boxes, with those of the plain rows taken from the numbers."""
        boxes = rows["boxes"].combine_chunks()
        sizes = [
            rows[name].fill_null(1).to_numpy() if self.in_pixels else 1 for name in ("stated_width", "stated_height")
        ]
        edges = np.stack([edge / side for edge, side in zip(BOX_FORMATS[self.format].corners(*numbers), sizes * 2)], 1)
        own = pa.FixedSizeListArray.from_arrays(edges.ravel().astype(np.float32), 4).cast(boxes.type)
        return pc.if_else(is_plain & boxes.is_valid().to_numpy(False), own, boxes)

    def stated_size(self, row: Row) -> Size | None:
        """Raises BadLabel."""
        if not self.size or any(is_gap(row.get(name)) for name in self.size):
            return None
        width, height = (_number(name, row[name], True) for name in self.size)
        return (width, height) if width and height else None

    def __str__(self) -> str:
        holder = self.nesting and self.nesting.holder
        inside = f" in {holder}" if holder and self.columns != (holder,) else ""
        unit = "pixels" if self.in_pixels else "fractions"
        return f"{', '.join(self.columns)}{inside} ({BOX_FORMATS[self.format].meaning}; {unit})"


def _plain_numbers(cells: list[Any], are_whole: bool) -> NDArray[np.float64]:
    """NaN for any other cell."""
    is_plain = (_WHOLE if are_whole else _DECIMAL).fullmatch
    found = (
        {
            cell: float(cell) if (is_plain(cell) if type(cell) is str else abs(cell) < _LARGEST_PLAIN) else math.nan
            for cell in set(cells) - {None}
        }
        if {str, int, float, NoneType}.issuperset(map(type, cells))
        else {}
    )
    return np.array(list(map(found.get, cells)) if found else [None] * len(cells), np.float64)


def _number(name: str, cell: Any, is_whole: bool) -> float:
    if is_whole and type(cell) is str and _THOUSANDS.fullmatch(cell):
        raise BadLabel(f"its {name}, {cell}, has a thousands separator; save the table without those")
    with suppress(ValueError):
        if math.isfinite(number := number_of(cell)):
            return number
    raise BadLabel(f"its {name}, {'' if cell is None else cell!r:.40}, is not a plain number")


def find_boxes(
    where: str, free: Mapping[str, Column], examples: Sequence[Row], options: ReadOptions, measure: Measure
) -> tuple[BoxRole | None, dict[str, Column]]:
    """With the role, the keys of any nested objects as columns. Raises UsageError where a choice is open."""
    if len(options.box_columns) not in (0, 1, 4):
        raise UsageError("--box-columns takes four columns, or one that holds four numbers, or none.")
    if options.box_columns == (names.NONE,) or not (found := _box_columns(where, free, examples, options)):
        return None, {}
    role, formats = found
    objects = list(_objects(role, examples))
    nested = Profile.of(one for _, one in objects).columns(are_nested=True) if role.nesting else {}
    size = _size_columns(role, {**free, **nested}, objects)
    role = replace(role, size=size, are_whole=_are_whole(role, objects))
    boxes = []
    for row, one in objects:
        with suppress(BadLabel):
            boxes += [(row, numbers, role.stated_size(row | one))] if (numbers := role.numbers(one)) else []
    large = sum(max(numbers) > _LARGEST_FRACTION for _, numbers, _ in boxes)
    role = replace(role, in_pixels=10 * large >= len(boxes))
    chosen = options.box_format or _format_of(where, role, formats, boxes, measure)
    return replace(role, format=chosen), nested


def refuse_rotated_boxes(where: str, columns: Mapping[str, Column], options: ReadOptions) -> None:
    for name, column in columns.items():
        is_angle = names.fits(names.ANGLE, name) and name not in options.drop_fields and column.is_numeric
        if is_angle and any(as_integer(value) != 0 for value in column.values if not is_gap(value)):
            raise UsageError(
                f"{where}: {name} seems to rotate the boxes, and shards hold only axis-aligned ones.\n"
                f"  --box-columns {names.NONE}: keep them, with their angles, as fields\n"
                f"  --drop-field {name}: it does not rotate them"
            )


def _box_columns(
    where: str, free: Mapping[str, Column], examples: Sequence[Row], options: ReadOptions
) -> tuple[BoxRole, Sequence[str]] | None:
    given = [names.column_called(free, name) or name for name in options.box_columns]
    filled = [name for name, column in free.items() if column.filled]
    four = (tuple(given), tuple(BOX_FORMATS)) if given[3:] else None if given else named_box(filled)
    four = four or (None if given else _affixed_box(where, filled))
    if four and set(four[0]) <= free.keys():
        by_name = named_box(four[0]) or _affixed_box(where, four[0])
        in_lists = any(isinstance(parsed(value), list) for value in free[four[0][0]].values if str(value)[:1] == "[")
        nesting = find_nesting(None, four[0][0], free, examples) if in_lists else None
        return BoxRole(four[0], nesting), by_name[1] if by_name and by_name[0] == four[0] else four[1]
    holders = given if len(given) == 1 and given[0] in free else filled
    cells = {name: found for name in holders if (found := _box_cell(free[name], free, examples, given))}
    if len(cells) > 1:
        raise UsageError(
            f"{where}: several columns hold boxes: {', '.join(cells)}.\nChoose one with --box-columns NAME; {_LEAVE}"
        )
    if cells:
        return cells.popitem()[1]
    for name in holders:
        is_meant = name in given if given else names.fits(names.BOX, name) or _has_longer_boxes(free[name])
        if is_meant and any(map(_is_structure, free[name].values)):
            example = next(filter(_is_structure, free[name].values))
            raise UsageError(f"{where}: {name} holds values such as {example!s:.80}, not four numbers a box.\n{_LEAVE}")
    return None if given else _unnamed_box(where, free, options)


def _affixed_box(where: str, columns: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """face_x, face_y, face_w and face_h; or xmin_face, xmin1 and so on."""
    by_affix: dict[str, dict[str, str]] = defaultdict(dict)
    for name, pattern in product(columns, _AFFIXED):
        if (parts := pattern.fullmatch(plain_name(name))) and parts["affix"].strip("_") not in _NO_OBJECTS:
            by_affix[parts["affix"]][parts["side"]] = name
    found = [(tuple(map(own.__getitem__, box[0])), box[1]) for own in by_affix.values() if (box := named_box(own))]
    if len(found) > 1:
        choices = "".join(f"\n  --box-columns {','.join(four)}" for four, _ in found)
        raise UsageError(f"{where}: several sets of columns hold boxes. Choose one:{choices}\n{_LEAVE}")
    return next(iter(found), None)


def _has_longer_boxes(column: Column) -> bool:
    """Such as [[8, 6, 40, 30, 2]], where the class or a score may come first or last."""
    cells = map(parsed, column.values[:64] if names.fits(names.PLACE, column.name) else ())
    items = [item for cell in cells if isinstance(cell, list) for item in cell]
    return bool(items) and all(isinstance(item, list) and len(item) in (5, 6) for item in items)


def _is_structure(value: Any) -> bool:
    if isinstance(opened := parsed(value), str):
        return len(_LONE_NUMBER.findall(opened)) >= 4 and "/" not in opened and not names_image(opened)
    return isinstance(opened, list | dict) and bool(opened)


def _box_cell(
    column: Column, free: Mapping[str, Column], examples: Sequence[Row], given: Sequence[str]
) -> tuple[BoxRole, Sequence[str]] | None:
    """A column whose cells each hold a box, or all of an image's boxes."""
    name, objects, cells = column.name, [], []
    for value in column.values[:64]:
        with suppress(BadLabel):
            objects += objects_in(name, value)
            cells.append(parsed(value))
    if not objects or 2 * len(cells) < len(column.values[:64]):
        return None
    keys = list(dict.fromkeys(key for one in objects for key in one))
    boxed = [key for key in keys if 2 * sum(is_box(one.get(key)) for one in objects) > len(objects)]
    chosen = tuple(filter(None, (names.column_called(keys, key) for key in given)))
    found = (chosen, tuple(BOX_FORMATS)) if given and len(chosen) == len(given) else named_box(keys)
    for key in boxed if not found else ():
        # Four captions are no box, nor are the flags of four classes.
        numbers = (x for one in objects if is_box(one.get(key)) for x in one[key] if is_number(x))
        is_unnamed_box = names.is_unnamed(name) and any(map(_is_no_flag, numbers))
        if names.fits(names.BOX, key) or (key == name and (names.fits(names.PLACE, name) or is_unnamed_box)):
            named = tuple(x for x in BOX_FORMATS if plain_name(key).endswith(f"_{x}"))
            found = found or ((key,), named or tuple(BOX_FORMATS))
    if not found or (given and name not in given and found[0] != chosen):
        return None
    if not any(isinstance(cell, dict) or (isinstance(cell, list) and cell and not is_box(cell)) for cell in cells):
        return BoxRole(found[0]), found[1]
    nesting = find_nesting(name, name, free, examples)
    return BoxRole(tuple(f"{name}_{key}" if key in nesting.taken else key for key in found[0]), nesting), found[1]


def _unnamed_box(where: str, free: Mapping[str, Column], options: ReadOptions) -> tuple[BoxRole, Sequence[str]] | None:
    """Without a header, four columns of numbers are a box if an image has several rows. Else they might be anything."""
    numeric = [
        name
        for name, column in free.items()
        if names.is_unnamed(name) and column.filled and column.is_numeric and any(map(_is_no_flag, column.values))
    ]
    if len(numeric) < 4:
        return None
    places = [list(free).index(name) for name in numeric]
    # AutoML lists four corners, and leaves the second and the fourth empty.
    if [place - places[0] for place in places] == [0, 1, 4, 5] and not list(free.values())[places[1] + 1].filled:
        return BoxRole(tuple(numeric)), ("xyxy",)
    if len(numeric) == 4 and (options.box_format or any(free[name].varies for name in numeric)):
        return BoxRole(tuple(numeric)), tuple(BOX_FORMATS)
    raise UsageError(
        f"{where} has no header, and its numbers in {', '.join(numeric[:30])} may be boxes.\n"
        f"If so, name the four, as in --box-columns {','.join(numeric[:4])}; {_LEAVE}"
    )


def _is_no_flag(value: Any) -> bool:
    return not is_gap(value) and number_of(value) not in (-1, 0, 1)


def _objects(role: BoxRole, examples: Sequence[Row]) -> Iterator[tuple[Row, Row]]:
    """Each box's row, and what describes the box alone."""
    for row in examples:
        with suppress(BadLabel):
            yield from ((row, one) for one in (role.nesting.take_objects(dict(row)) if role.nesting else [row]))


def _are_whole(role: BoxRole, objects: Sequence[tuple[Row, Row]]) -> bool:
    cells = [str(one[name]) for _, one in objects for name in role.columns if not is_gap(one.get(name))]
    others = [cell for cell in cells if not _THOUSANDS.fullmatch(cell)]
    return 2 * len(others) > len(cells) and all(cell.lstrip("-").isdigit() for cell in others)


def _size_columns(role: BoxRole, columns: Mapping[str, Column], objects: Sequence[tuple[Row, Row]]) -> tuple[str, ...]:
    """A width beside the corners may be the box's own."""
    spare = {plain_name(name).replace("_", ""): name for name in columns if name not in role.columns}
    for width, height in _SIZES:
        if width in spare and height in spare:
            size, spans, is_offset = (spare[width], spare[height]), [], False
            for row, one in objects:
                with suppress(BadLabel, ValueError):
                    if numbers := role.numbers(one):
                        is_offset = is_offset or numbers[0] > 2
                        side = number_of((row | one).get(size[0]))
                        spans.append(side <= 1 or min(abs(numbers[2] - numbers[0] - side), abs(numbers[2] - side)) <= 1)
            is_of_boxes = 10 * sum(spans) >= 9 * len(spans) > 0 and (is_offset or columns[size[0]].distinct > 1)
            if not is_of_boxes:
                return size
    return ()


def _format_of(
    where: str,
    role: BoxRole,
    formats: Sequence[str],
    boxes: Sequence[tuple[Row, list[float], Size | None]],
    measure: Measure,
) -> str:
    if not boxes:
        return formats[0]
    sizes: list[Size | None] = [size if role.in_pixels else (1, 1) for _, _, size in boxes]
    if len(formats) == 1:  # The names decide, unless the boxes have negative sizes.
        sizes = [(math.inf, math.inf)] * len(boxes)
    elif None in sizes:
        rows = [row for row, _, _ in boxes[:_MEASURED_ROWS]]
        sizes = [stated or found for stated, found in zip(sizes, measure(rows))] + sizes[len(rows) :]
    sized = [(numbers, size or (math.inf, math.inf)) for (_, numbers, _), size in zip(boxes, sizes)]
    fitting = fitting_formats(formats, sized, in_pixels=role.in_pixels)
    if len(fitting) == 1:
        return fitting[0]
    shown = ", ".join(f"{number:g}" for number in boxes[0][1])
    finding = "can be read in more than one way" if fitting else "do not fit their images as their names suggest"
    choices = "".join(f"\n  --box-format {name}: {BOX_FORMATS[name].meaning}" for name in fitting or BOX_FORMATS)
    choices += "" if fitting else "\n  --box-columns A,B,C,D: other columns, or these in another order"
    raise UsageError(f"{where}: the boxes in {', '.join(role.columns)}, such as {shown}, {finding}.{choices}\n{_LEAVE}")
