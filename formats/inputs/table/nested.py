"""Cells that hold all of an image's boxes. They are opened into one object for each box, which reads like a row."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from shardwright.formats.inputs.labels import BadLabel, is_gap, label_items
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.box_formats import named_box
from shardwright.formats.inputs.table.source import Row

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_NUMBERS = re.compile(rf"[\[(\s]*{_NUMBER}(?:[\s,]+{_NUMBER})+[\])\s]*", re.IGNORECASE)
_NAMED_BOX = re.compile(rf"\s*([^\W\d]\S*)((?: +{_NUMBER}){{4}})(?= |$)", re.IGNORECASE)
_BETWEEN_BOXES = re.compile(r"[;|]|[\])]\s*[\[(]")
# As numpy and PyTorch print their numbers and arrays: np.float64(1.5), tensor([1, 2]).
_WRAPPER = re.compile(r"(?<=[\[( ])(np\.\w+|array|tensor)(?=\()")
_NO_BOX = re.compile(r"no[-_ ]?box(es)?", re.IGNORECASE)
# Python's parser needs memory far beyond the size of its text.
_LONGEST_LITERAL = 1 << 20


def has_coordinates(value: Any) -> bool:
    """Whether it is text in which a name is followed by four numbers or more."""
    return type(value) is str and _NAMED_BOX.match(value) is not None


def parsed(value: Any) -> Any:
    """A list or object that a cell holds as text: JSON, Python, or runs of numbers. Anything else stays as it is."""
    if type(value) is not str:
        return value
    if (text := value.strip()).startswith(("[", "{", "(")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
        # numpy prints no commas, and Python would join the names.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return msgspec.to_builtins(
                ast.literal_eval(_WRAPPER.sub("", text[:_LONGEST_LITERAL]).replace("' '", "', '"))
            )
    if has_coordinates(text) and not _NAMED_BOX.sub("", text):  # cat 8 6 40 30 dog 1 2 9 9
        return [{"class": name, "bbox": list(map(float, four.split()))} for name, four in _NAMED_BOX.findall(text)]
    runs = [run for run in _BETWEEN_BOXES.split(text) if run.strip()]
    if len(runs) == 4 and all(re.fullmatch(_NUMBER, run.strip()) for run in runs):  # 8;6;40;30
        return list(map(float, runs))
    if not runs or not all(map(_NUMBERS.fullmatch, runs)):
        return value
    lists = [list(map(float, re.findall(_NUMBER, run, re.IGNORECASE))) for run in runs]
    return lists if lists[1:] else lists[0]


def items_in(cell: Any, separator: str | None) -> Any:
    """A list, if the cell holds one."""
    return [] if is_gap(cell) else label_items(str(cell), separator) if separator else parsed(cell)


def objects_in(column: str, value: Any) -> list[Row]:
    """One for each box in a cell. Bare numbers stand under the column's own name. Raises BadLabel."""
    if is_gap(value) or (type(value) is str and _NO_BOX.fullmatch(value.strip())):
        return []
    value = parsed(value)
    if isinstance(value, dict) and len(value) == 1 and _are_objects(inner := next(iter(value.values()))):
        value = inner  # {"instances": [...]}
    if isinstance(value, dict):
        return [_flat(one) for one in _transposed(value)]
    if not isinstance(value, list | tuple):
        raise BadLabel(f"its {column}, {value!r:.60}, is neither a box nor a list of boxes")
    items = value if all(isinstance(item, list | tuple | dict) for item in value) else [value]
    return [_flat(item) if isinstance(item, dict) else {column: list(item)} for item in items]


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _transposed(value: Row) -> list[Row]:
    """Hugging Face turns a list of objects into an object of lists."""
    is_one_box = any(names.fits(names.BOX, key) and is_box(cell) for key, cell in value.items())
    if is_one_box or not all(isinstance(cell, list) for cell in value.values()):
        return [value]
    if len(set(map(len, value.values()))) > 1:
        raise BadLabel(f"its lists {', '.join(value)} differ in length")
    return [dict(zip(value, cells)) for cells in zip(*value.values())]


def _flat(one: Row) -> Row:
    """{"bbox": {"xmin": ...}} is read as {"bbox_xmin": ...}."""
    flat: Row = {}
    for key, cell in one.items():
        name = "bbox" if isinstance(cell, dict) and names.fits(names.PLACE, key) and named_box(cell) else key
        is_box_object = isinstance(cell, dict) and names.fits(names.BOX, name)
        flat |= {f"{name}_{side}": edge for side, edge in cell.items()} if is_box_object else {key: cell}
    return flat


def is_box(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 4 and all(type(x) in (int, float, str) for x in value)


@dataclass(frozen=True)
class Nesting:
    #: The column whose cells hold objects, if there is one.
    holder: str | None
    #: Columns whose cells are lists with an item for each box, and the separator of those that are plain text.
    lists: Mapping[str, str | None]
    #: The table's other columns. An object's key of such a name is told apart by the holder's name before it.
    taken: frozenset[str] = frozenset()

    def take_objects(self, row: Row) -> list[Row]:
        """Remove from a row all that describes its boxes. Raises BadLabel."""
        lists: Row = {name: items_in(row.pop(name, None), separator) for name, separator in self.lists.items()}
        objects = objects_in(self.holder, row.pop(self.holder, None)) if self.holder else None
        lengths = {len(items) if isinstance(items, list | tuple) else -1 for items in lists.values()}
        if -1 in lengths or len(lengths | ({len(objects)} if objects is not None else set())) > 1:
            raise BadLabel(f"its {', '.join(self.lists)} should have one item for each of its boxes")
        if objects is None:
            objects = [{} for _ in range(lengths.pop())]
        return [
            {f"{self.holder}_{key}" if key in self.taken else key: cell for key, cell in one.items()}
            | {name: items[place] for name, items in lists.items()}
            for place, one in enumerate(objects)
        ]
