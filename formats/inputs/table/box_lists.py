"""Finding the columns whose cells are lists with an item for each of a row's boxes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shardwright.formats.inputs.labels import BadLabel, is_label_name
from shardwright.formats.inputs.table.nested import Nesting, items_in, objects_in, parsed
from shardwright.formats.inputs.table.profile import Column
from shardwright.formats.inputs.table.source import Row


def find_nesting(holder: str | None, anchor: str, free: Mapping[str, Column], examples: Sequence[Row]) -> Nesting:
    """The columns that go with the boxes are those whose lists are as long, in nearly all rows."""
    counted = []
    for row in examples:
        with suppress(BadLabel):
            counted.append((row, len(objects_in(anchor, row.get(anchor))) if holder else _length(row.get(anchor))))
    lists = {
        name: separator
        for name, column in free.items()
        for separator in (_separators(column) if name != holder else ())
        if _are_in_step([(_length(row.get(name), separator), count) for row, count in counted], separator)
    }
    return Nesting(holder, lists, frozenset({key for row in examples for key in row} - {holder or ""}))


def _are_in_step(lengths: Sequence[tuple[int, int]], separator: str | None) -> bool:
    """One word for one box says nothing about a separator."""
    telling = [pair for pair in lengths if not separator or max(pair) > 1]
    return 10 * sum(items != boxes for items, boxes in telling) <= len(telling) and bool(telling or not separator)


def _separators(column: Column) -> list[str | None]:
    """The ways to read its cells as lists. Labels may be plain text: cat;dog."""
    texts = [x for x in column.values if is_label_name(column.name) and type(x) is str and x[:1] not in "[("]
    found: list[str | None] = [separator for separator in " ,|;" if any(separator in text for text in texts)]
    return found or [None] * any(isinstance(parsed(value), list) for value in column.values[:64])


def _length(cell: Any, separator: str | None = None) -> int:
    return len(items) if isinstance(items := items_in(cell, separator), list | tuple) else -1
