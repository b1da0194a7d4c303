"""A table of ids and files, joined with the tables beside it that describe the images by id, as in CUB-200-2011."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.labels import plain_name
from shardwright.formats.inputs.reading import lines
from shardwright.formats.inputs.reading.files import extension_of, read_text
from shardwright.formats.inputs.reading.survey import LONG_LISTING, list_folder
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.delimited import open_delimited
from shardwright.formats.inputs.table.nested import parsed
from shardwright.formats.inputs.table.source import Record, Row, Section, Table, columns_in, names_image, rows_in
from shardwright.formats.split_names import split_of_file
from shardwright.formats.spread import spread
from shardwright.storage import paths
from shardwright.storage.errors import DataError

# The tables are joined in memory.
_LARGEST_FILE, _MOST_FILES = 64 << 20, 16
_PREDICTED = re.compile("submission|predict|sample_?s", re.IGNORECASE)
_ID, _FILE, _CLASS_NAME = "id", "file", "class_name"


def _by_id(file: InputFile, key: str) -> dict[str, Row]:
    """Empty if an id repeats. Without a header, the rest of each line is one cell, named after the file."""
    if not names.is_unnamed(key):
        table = open_delimited(file, next(lines.sample_blocks([file])), None)
        own_key = next((x for x in table.columns[:1] if x == key or plain_name(x).endswith(_ID)), None)
        rows = [(row.pop(own_key, ""), row) for row in rows_in(table.records())] if own_key else []
    else:
        pairs = re.findall(r"(?m)^[ \t]*([^\s,;]+)[ \t,;]+(.*\S)", read_text(file.url))
        rows = [(key, {paths.name(file.url).partition(".")[0]: parsed(rest)}) for key, rest in pairs]
    return dict(rows) if len(dict(rows)) == len(rows) else {}


def _joined(
    index: Section,
    key: str,
    path: str,
    others: Sequence[InputFile],
    class_list: InputFile | None,
    skipped: Collection[str],
) -> Iterator[Record]:
    """key and path: the index's two columns."""
    described: dict[str, Row] = {}
    for image, cells in chain.from_iterable(_by_id(file, key).items() for file in others):
        described.setdefault(image, {}).update(cells)
    if class_list:
        _name_classes(described.values(), _by_id(class_list, key))
    for place, row in index.records():
        if isinstance(row, dict):
            own = {_ID: row.get(key), _FILE: row.get(path)} if names.is_unnamed(key) else row
            row = own | described.pop(row.get(key, ""), {})
        yield place, row
    yield from ((f"id {image}", "the tables beside it have this id, and it has not") for image in described)


def _name_classes(rows: Collection[Row], classes: dict[str, Row]) -> None:
    for column in (name for name in columns_in(rows) if re.search("label|class", name, re.IGNORECASE)):
        used = {str(row[column]) for row in rows if column in row}
        named = {number: str(next(iter(classes[number].values()), "")) for number in used & classes.keys()}
        if len(set(named.values())) == len(used):
            for row in (row for row in rows if column in row):
                row[_CLASS_NAME] = named[str(row[column])]
            return


def _is_index(table: Table) -> bool:
    if not table.textual or len(table.columns) != 2 or table.file.size > _LARGEST_FILE:
        return False
    ids, files = map(table.values, table.columns)
    return len(set(ids)) == len(ids) and any(map(names_image, files)) and not any(map(names_image, ids))


def _neighbours(own: InputFile) -> list[InputFile]:
    """Ids often start again in each split, so train_labels.csv does not go with test.csv."""
    entries = list_folder(paths.parent(own.url), LONG_LISTING).files
    files = (
        InputFile(x.url, paths.name(x.url), x.size) for x in entries if x.url != own.url and 0 < x.size <= _LARGEST_FILE
    )
    alike = (x for x in files if extension_of(x.name) == extension_of(own.url) and not _PREDICTED.search(x.name))
    split = split_of_file(paths.name(own.url))
    return list(islice((x for x in alike if _is_class_list(x) or split_of_file(x.name) == split), _MOST_FILES))


def _is_class_list(file: InputFile) -> bool:
    return names.CLASS_LIST.search(plain_name(file.name)) is not None


def with_neighbours_joined(table: Table) -> Table:
    """The table itself, unless it holds nothing but ids and files, and others in its folder share most of the ids."""
    if not _is_index(table) or not (neighbours := _neighbours(table.file)):
        return table
    (key, path), own = table.columns, table.file
    ids, columns = {row.get(key) for row in rows_in(table.records())}, set(table.columns)
    others, class_list = [], None
    for file in neighbours:
        with suppress(DataError):
            rows = _by_id(file, key)
            if _is_class_list(file):
                class_list = file
            elif any(names_image(cell) for row in rows.values() for cell in row.values()):
                if not ids.isdisjoint(rows):  # The other tables may describe this one's images.
                    return table
            elif 2 * len(ids & rows.keys()) > max(len(ids), len(rows)) and columns.isdisjoint(
                columns_in(rows.values())
            ):
                others.append(file)
                columns.update(columns_in(rows.values()))
    if not others:
        return table
    section = Section(own.size, partial(_joined, table.whole()[0], key, path, others, class_list))
    joined = rows_in(section.records())
    used = [*others, class_list] if class_list and _CLASS_NAME in columns_in(joined) else others
    return replace(
        table,
        columns=columns_in(joined),
        sample=spread(joined, len(table.sample)),
        sections=[section],
        cut=None,
        rows=len(joined),
        side_files=[file.url for file in used],
    )
