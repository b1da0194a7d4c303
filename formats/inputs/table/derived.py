"""Columns that a table does not have as such: a path from several cells, and a label or split inside an object."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.source import Record, Row, Section, Table, path_of

_CELL = re.compile(r"\{([^{}]+)\}")
#: Vertex AI's import files, by column and key.
_INNER = {
    ("dataItemResourceLabels", "aiplatform.googleapis.com/ml_use"): "ml_use",
    ("classificationAnnotation", "displayName"): "label",
    ("classificationAnnotations", "displayName"): "labels",
}


def is_template(field: str, table: Table) -> bool:
    return field not in table.columns and _CELL.search(field) is not None


def with_template(table: Table, template: str) -> Table:
    """The table with a further column, which has the template as its name. Raises UsageError."""
    texts, columns = _CELL.split(template)[::2], []
    for name in _CELL.findall(template):
        if not (column := names.column_called(table.columns, name)):
            raise names.no_such_column(table.file.url, "--image-field", name, table.columns)
        columns.append(column)
    return _with_column(table, template, partial(_filled_in, texts, columns))


def _filled_in(texts: list[str], columns: list[str], row: Row) -> str | None:
    cells = [path_of(row.get(column)) or "" for column in columns]
    return "".join(text + cell for text, cell in zip(texts, [*cells, ""])) if all(cells) else None


def with_inner_columns(table: Table) -> Table:
    for (holder, key), name in _INNER.items():
        if holder in table.columns and name not in table.columns:
            table = _with_column(table, name, partial(_inner, holder, key))
    return table


def _inner(holder: str, key: str, row: Row) -> Any:
    cell = row.get(holder)
    if isinstance(cell, list):
        return [one.get(key) for one in cell if isinstance(one, dict)]
    return cell.get(key) if isinstance(cell, dict) else None


def _with_column(table: Table, name: str, value_of: Callable[[Row], Any]) -> Table:
    return replace(
        table,
        columns=[*table.columns, name],
        sample=[row | {name: value_of(row)} for row in table.sample],
        sections=[Section(section.size, partial(_widened, section, name, value_of)) for section in table.sections],
    )


def _widened(section: Section, name: str, value_of: Callable[[Row], Any], skipped: Collection[str]) -> Iterator[Record]:
    for place, row in section.records(skipped):
        yield place, row if isinstance(row, str) else row | {name: value_of(row)}
