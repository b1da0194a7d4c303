"""A table, whatever its file format: named columns, and sections that workers read."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, cast

from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.locating.locate import Locator
from shardwright.formats.inputs.reading.files import is_image_name
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.inputs.table.names import UNNAMED
from shardwright.formats.split_names import TEST, usual_split
from shardwright.formats.text import decode_text

Row = dict[str, Any]
#: A place in a file, and its row or what is wrong with it.
Record = tuple[str, Row | str]

_BATCH_ROWS, _BATCH_CELLS = 16_384, 1 << 19
# Flickr's caption files number an image's lines: 1000268201.jpg#0.
_NUMBERED = re.compile(r"(.*\.[A-Za-z]{3,4})#(\d{1,9})", re.DOTALL)


class Columns(NamedTuple):
    """Neighbouring records, by column. An empty cell is None."""

    places: list[str]
    cells: dict[str, list[Any]]
    #: By their index, what is wrong with the records that are no rows.
    faults: Mapping[int, str] = {}

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Columns":
        faults = {at: row for at, (_, row) in enumerate(records) if isinstance(row, str)}
        rows = [row if isinstance(row, dict) else {} for _, row in records]
        cells = {name: [row.get(name) for row in rows] for name in columns_in(rows)}
        return cls([place for place, _ in records], cells, faults)

    def column(self, name: str) -> list[Any]:
        return self.cells.get(name) or [None] * len(self.places)

    def row(self, at: int) -> Row:
        return {name: cells[at] for name, cells in self.cells.items() if cells[at] is not None}

    def records(self) -> Iterator[Record]:
        return ((place, self.faults.get(at) or self.row(at)) for at, place in enumerate(self.places))


class Section(NamedTuple):
    """What one worker reads of a table."""

    size: int
    #: Takes the columns of bytes that need not be read. Regular stretches of text come as Columns.
    read: Callable[[Collection[str]], Iterable[Record | Columns]]

    def records(self, skipped: Collection[str] = ()) -> Iterator[Record]:
        for item in self.read(skipped):
            yield from item.records() if isinstance(item, Columns) else [item]


def in_batches(items: Iterable[Record | Columns]) -> Iterator[Columns]:
    for kind, run in groupby(items, type):
        if kind is Columns:
            for places, cells, _ in cast("Iterator[Columns]", run):
                for rows in (slice(at, at + _BATCH_ROWS) for at in range(0, len(places), _BATCH_ROWS)):
                    yield Columns(places[rows], {name: values[rows] for name, values in cells.items()})
        for first in (records := cast("Iterator[Record]", run)):
            yield Columns.of([first, *islice(records, min(_BATCH_CELLS // (len(first[1]) + 1), _BATCH_ROWS))])


@dataclass
class Table:
    """A table as the launcher sees it."""

    file: InputFile
    columns: list[str]
    #: A few rows from all over the file. They serve to find the images, and decide nothing else.
    sample: list[Row]
    sections: Sequence[Section] = ()
    #: Every value is text, numbers too.
    textual: bool = False
    #: A comma between digits is a decimal mark, since it is not the separator.
    has_decimal_comma: bool = False
    #: The columns that hold bytes.
    binary: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    #: Other files that were read with it.
    side_files: list[str] = field(default_factory=list)
    #: Set where the file states it.
    rows: int | None = None
    #: For a file of lines, until it has its sections: makes them from ranges that cover the file.
    cut: Callable[[Sequence[LineRange]], Sequence[Section]] | None = None
    #: For each column of paths, the rule that finds its files.
    locators: dict[str, Locator] = field(default_factory=dict)

    @property
    def is_test(self) -> bool:
        return usual_split(self.file.split or "") == TEST

    def whole(self) -> Sequence[Section]:
        """For reading all of it on the launcher."""
        return self.cut([LineRange.whole(self.file)]) if self.cut else self.sections

    def records(self) -> Iterator[Record]:
        return chain.from_iterable(section.records() for section in self.whole())

    def values(self, column: str) -> list[Any]:
        return [value for row in self.sample if (value := row.get(column)) is not None and value != ""]

    def paths_in(self, column: str) -> list[str]:
        return [path for value in self.values(column) if (path := path_of(value))]


def rows_in(records: Iterable[Record]) -> list[Row]:
    return [row for _, row in records if isinstance(row, dict)]


def by_lines(
    read: Callable[[LineRange, Collection[str]], Iterable[Record | Columns]], ranges: Sequence[LineRange]
) -> list[Section]:
    return [Section(lines.size, partial(read, lines)) for lines in ranges]


def columns_in(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(rows)))


def unnamed_cells(cells: Iterable[Any]) -> Row:
    return {f"{UNNAMED}{number}": cell for number, cell in enumerate(cells, 1)}


def text_lines(block: Block, url: str) -> Iterator[tuple[str, str]]:
    """The place and text of each line that is not blank."""
    for place, line in block.lines():
        yield place, decode_text(line, url, lambda _: place).strip()  # noqa: B023


def path_of(value: Any) -> str | None:
    if type(value) is dict:
        value = value.get("path")
    if type(value) is not str:
        return str(value) if type(value) is int else None
    numbered = "#" in value and _NUMBERED.fullmatch(value.strip())
    return numbered[1] if numbered and is_image_name(numbered[1]) else value.strip()


def are_plain_paths(cells: list[Any]) -> bool:
    """Whether path_of would leave each as it is."""
    return set(map(type, cells)) == {str} and "#" not in "".join(cells) and list(map(str.strip, cells)) == cells


def line_number_in(value: Any) -> int | None:
    numbered = type(value) is str and "#" in value and _NUMBERED.fullmatch(value.strip())
    return int(numbered[2]) if numbered and is_image_name(numbered[1]) else None


def names_image(value: Any) -> bool:
    return is_image_name((path_of(value) or "").partition("?")[0])
