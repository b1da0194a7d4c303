"""A JSON object as a table: {file: label}, {class: [files]}, {split: [rows]} or {column: [cells]}."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.source import (
    Record,
    Row,
    Section,
    Table,
    columns_in,
    names_image,
    rows_in,
    unnamed_cells,
)
from shardwright.formats.json.stream import read_elements
from shardwright.formats.split_names import split_of_folder
from shardwright.storage.errors import DataError

Members = Iterable[tuple[str, Any]]
_SAMPLED = 2048


def _members(url: str) -> Members:
    return chain.from_iterable(elements.items() for elements in read_elements(url))


def _row(key: str, value: Any) -> Row:
    return unnamed_cells([key]) | value if isinstance(value, dict) else unnamed_cells([key, value])


def _a_row_each(members: Members) -> Iterator[Record]:
    return ((f"key {key}", _row(key, value)) for key, value in members)


def _a_column_each(members: Members) -> Iterator[Record]:
    """pandas writes a column as an object, by the rows' numbers."""
    columns = {key: list(value.values()) if isinstance(value, dict) else value for key, value in members}
    return (
        (f"row {number}", dict(zip(columns, cells))) for number, cells in enumerate(zip_longest(*columns.values()), 1)
    )


def _rows_in(value: Any) -> list[Row]:
    if isinstance(value, dict):
        return [_row(key, inner) for key, inner in value.items()]
    items = value if isinstance(value, list) else []
    return [
        item if isinstance(item, dict) else unnamed_cells(item if isinstance(item, list) else [item]) for item in items
    ]


def _groups(members: Members) -> Iterator[Record]:
    """Each row gets its group's key, which may be a class or a split."""
    for key, value in members:
        if not isinstance(value, list | dict):
            yield f"key {key}", "it holds no list of images"
        for number, row in enumerate(_rows_in(value), 1):
            yield f"key {key}, element {number}", row | {f"{names.UNNAMED}0": key}


def _one_list(members: Members) -> Iterator[Record]:
    """Beside the list, there may be a version or a date."""
    rows = chain.from_iterable(_rows_in(value) for _, value in members)
    return ((f"element {number}", row) for number, row in enumerate(rows, 1))


def _one_row(members: Members) -> Iterator[Record]:
    yield "line 1", dict(members)


def _shape_of(url: str, members: dict[str, Any]) -> Callable[[Members], Iterator[Record]]:
    if any(map(names_image, members)):
        return _a_row_each
    if any(names.fits(names.IMAGE, key) and isinstance(value, str) for key, value in members.items()):
        return _one_row
    nested = {key: value for key, value in members.items() if isinstance(value, list | dict)}
    are_parallel = len(nested) == len(members) > 1 and len(set(map(len, nested.values()))) == 1
    if are_parallel and any(names.fits(names.IMAGE, key) for key in members):
        return _a_column_each
    lists = {key: value for key, value in nested.items() if isinstance(value, list) or any(map(names_image, value))}
    by_key = {key: [x for row in _rows_in(value)[:_SAMPLED] for x in row.values()] for key, value in lists.items()}
    cells = list(chain.from_iterable(by_key.values()))
    if any(map(names_image, cells)):
        if other := next(
            (key for key in nested if nested[key] and not any(map(names_image, by_key.get(key, ())))), None
        ):
            raise DataError(f'{url}: "{other}" lists no images, unlike other keys. Remove it, or save the rows as CSV.')
    # Without extensions, files differ from labels in not repeating, and from captions in having no spaces.
    elif not len({cell for cell in cells if isinstance(cell, str) and " " not in cell}) == len(cells) > len(members):
        return _a_row_each
    return _groups if len(nested) > 1 or any(map(split_of_folder, nested)) else _one_list


def _read(url: str, shape: Callable[[Members], Iterator[Record]], skipped: Collection[str]) -> Iterator[Record]:
    return shape(_members(url))


def open_json_object(file: InputFile) -> Table:
    members = dict(islice(_members(file.url), _SAMPLED))
    shape = _shape_of(file.url, members)
    sample = rows_in(shape(members.items()))
    return Table(file, columns_in(sample), sample, [Section(file.size, partial(_read, file.url, shape))])
