"""A table, whatever its file format: named columns, and sections that workers read."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol

from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.reading.files import is_image_name
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.inputs.table.names import UNNAMED
from shardwright.formats.text import decode_text

Row = dict[str, Any]
#: A place in a file, and its row or what is wrong with it.
Record = tuple[str, Row | str]

# Flickr's caption files number an image's lines: 1000268201.jpg#0.
_NUMBERED = re.compile(r"(.*\.[A-Za-z]{3,4})#(\d{1,9})", re.DOTALL)


class Section(Protocol):
    @property
    def size(self) -> int: ...

    def records(self, skipped: Collection[str] = ()) -> Iterator[Record]:
        """skipped: columns of bytes that need not be read."""


@dataclass
class Table:
    """A table as the launcher sees it."""

    file: InputFile
    columns: list[str]
    #: A few rows from all over the file. They serve to find the images, and settle nothing else.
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

    def whole(self) -> Sequence[Section]:
        """For reading all of it on the launcher."""
        return self.cut([LineRange.whole(self.file)]) if self.cut else self.sections

    def values(self, column: str) -> list[Any]:
        return [value for row in self.sample if (value := row.get(column)) is not None and value != ""]

    def paths_in(self, column: str) -> list[str]:
        return [path for value in self.values(column) if (path := path_of(value))]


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


def line_number_in(value: Any) -> int | None:
    numbered = type(value) is str and "#" in value and _NUMBERED.fullmatch(value.strip())
    return int(numbered[2]) if numbered and is_image_name(numbered[1]) else None


def names_image(value: Any) -> bool:
    return is_image_name((path_of(value) or "").partition("?")[0])
