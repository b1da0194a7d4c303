"""CSV, TSV and their relatives: finding the separator and the header, and reading rows by byte range."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, islice, repeat, takewhile

from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.labels import as_integer
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.nested import has_coordinates
from shardwright.formats.inputs.table.source import Columns, Record, Section, Table, by_lines, names_image, rows_in
from shardwright.formats.limits import MAX_LINE_BYTES
from shardwright.formats.text import preview_text
from shardwright.storage.errors import DataError

_DELIMITERS = ("\t", ",", ";", "|", " ")
#: Stands for the separator of a table with one column.
_NO_DELIMITER = "\x1f"
_SEP_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*\r?(\n|$)', re.IGNORECASE)
_NOT_QUOTE_OR_NEWLINE = bytes(set(range(256)) - set(b'"\n'))
_LOOKED_AT, _TITLE_ROWS = 200, 30

_Row = tuple[int, str, list[str]]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: A quoted cell may go on in the next line. Otherwise a quote that does not close is part of the text.
    multiline: bool = True
    #: Only the first delimiter separates, as in "1.jpg golden retriever" and "1.jpg,cat,dog".
    has_two_cells: bool = False

    def rows(self, blocks: Iterable[Block], url: str) -> Iterator[_Row]:
        """The offset, place and cells of each row that is not empty."""
        started: list[tuple[int, str]] = []

        def texts() -> Iterator[str]:
            for block in blocks:
                if not started and block.data.isspace():
                    continue
                text, offset = block.text(url), block.offset
                for number, line in enumerate(text.removesuffix("\n").split("\n"), block.first_line or 0):
                    if not started:
                        started.append((offset, f"line {number}" if block.first_line else f"byte {offset}"))
                    offset += (len(line) if line.isascii() else len(line.encode())) + 1
                    yield line.removesuffix("\r") + "\n"

        try:
            for cells in self._reader(texts()) if self.multiline else map(self._cells, texts()):
                offset, place = started.pop()
                if any(cells := list(map(str.strip, cells))):
                    yield offset, place, cells
        except csv.Error as error:
            raise DataError(
                f"{url}, {started[0][1]}: a quote or line break in this row is out of place ({error}).\n"
                'Put such a cell in quotes, and write each " inside it twice.'
            ) from None

    def columns(self, text: str, width: int) -> list[list[str]] | None:
        """None unless each line is a row with so many cells."""
        lines, cells = text.split("\n"), None
        if '"' not in text and self.delimiter != " " and "\r" not in text:  # Five times as fast as the csv module.
            if set(map(str.count, lines, repeat(self.delimiter))) == {width - 1}:
                cells = text.replace("\n", self.delimiter).split(self.delimiter)
        else:
            with suppress(csv.Error):
                rows = list(self._reader(lines) if self.multiline else map(self._cells, lines))
                if len(rows) == len(lines) and set(map(len, rows)) == {width}:
                    cells = list(chain.from_iterable(rows))
        return [list(map(str.strip, cells[at::width])) for at in range(width)] if cells else None

    def _reader(self, texts: Iterable[str]) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        return csv.reader(texts, delimiter=self.delimiter, strict=True, skipinitialspace=True)

    def _cells(self, text: str) -> list[str]:
        if self.has_two_cells:
            return text.split(self.delimiter.strip(" ") or None, 1)
        if '"' in text:
            with suppress(csv.Error):
                return next(self._reader([text]))
        return text.split() if self.delimiter == " " else text.split(self.delimiter)

    def rows_until_fault(self, block: Block, url: str) -> list[_Row]:
        """A sampled block may start or end inside a quoted cell."""
        rows: list[_Row] = []
        with suppress(DataError):
            for row in self.rows([block], url):
                rows.append(row)
        return rows


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    columns: tuple[str, ...]
    #: The header's cells, and where it lies. Without a header, the byte before the first row. Titles lie above it.
    header: tuple[str, ...]
    header_offset: int

    def read(self, lines: LineRange, skipped: Collection[str]) -> Iterator[Record | Columns]:
        blocks = lines.blocks()
        for block in blocks:
            # A quoted cell may go on in the next block, so from an irregular one on, all are read row by row.
            yield from self._regular(block, lines.url) or self.records_of(
                self.dialect.rows(chain([block], blocks), lines.url)
            )

    def _regular(self, block: Block, url: str) -> list[Columns] | None:
        """As records_of, with no step in Python for each row. None unless each line has a cell for each column."""
        if (header := self.header_offset - block.offset) >= 0:
            start = block.data.find(b"\n", header) + 1
            if not start or not self.header or "\n" in "".join(self.header):
                return None
            block = Block(
                block.data[start:],
                block.offset + start,
                block.first_line and block.first_line + block.data.count(b"\n", 0, start),
            )
        text = block.text(url).replace("\r\n", "\n").removesuffix("\n")
        columns = None if "\n\n" in text else self.dialect.columns(text, len(self.columns))
        if not columns or (self.header and self.header[0] in columns[0]):
            return None
        if not all(columns[0]) and not all(map(any, zip(*columns))):
            return None
        places = block.places(block.data.removesuffix(b"\n").split(b"\n"), range(len(columns[0])))
        cells = {name: x if all(x) else [cell or None for cell in x] for name, x in zip(self.columns, columns)}
        return [Columns(places.to_numpy(False).tolist(), cells)]

    def records_of(self, rows: Iterable[_Row]) -> Iterator[Record]:
        header, width = list(self.header), len(self.columns)
        for offset, place, cells in rows:
            # Files joined with cat repeat the header.
            if offset <= self.header_offset or cells[: len(header) or None] == header:
                continue
            if len(cells) > width and any(cells[width:]):
                yield place, f"it has {len(cells)} cells where the table has {width}; is a separator left unquoted?"
            else:
                yield place, dict(compress(zip(self.columns, cells), cells))


def open_delimited(file: InputFile, blocks: Sequence[Block], image_field: str | None, *, headed: bool = True) -> Table:
    head = blocks[0]
    head.text(file.url)
    dialect, above = _dialect(file, head)
    rows = [row for row in dialect.rows_until_fault(head, file.url) if row[0] > above]
    if not rows:
        # Raises if a fault is the cause.
        rows = list(islice(dialect.rows(LineRange.whole(file).blocks(), file.url), 2))[above >= 0 :]
    if not rows:
        return Table(file, [], [])
    rows = _without_comments(rows)
    first, is_header = _first_row([cells for _, _, cells in rows[:_LOOKED_AT]], image_field)
    offset, _, cells = rows[first]
    header = cells if is_header and headed else []
    if dialect.delimiter == " ":
        header = list(filter(None, header))
    below = [cells for _, _, cells in rows[first + bool(header) :]]
    # R and CelebA give the first column no name, not even an empty one.
    is_shifted = bool(header and below) and all(len(cells) == len(header) + 1 and cells[-1] for cells in below)
    is_shifted = is_shifted and names_image(below[0][0]) and not names.fits(names.IMAGE, header[0])
    columns = _names([""] * is_shifted + header, len(header) or _usual_width(below)[0])
    layout = Layout(dialect, columns, tuple(header), offset - (not header))

    if not any(map(_leaves_quote_open, blocks)):
        rows += chain.from_iterable(dialect.rows_until_fault(block, file.url) for block in blocks[1:])
    sample, cut = rows_in(layout.records_of(rows)), partial(_cut, layout, LineRange.whole(file), blocks)
    return Table(file, list(columns), sample, cut=cut, textual=True, has_decimal_comma=dialect.delimiter != ",")


def _cut(layout: Layout, whole: LineRange, sampled: Sequence[Block], ranges: Sequence[LineRange]) -> list[Section]:
    """Should a cut in a file too large to scan fall inside quotes, the section before it fails: nothing is misread."""
    if len(ranges) > 1 and layout.dialect.multiline:
        has_long_rows = any(map(_leaves_quote_open, whole.blocks() if ranges[1].first_line else sampled))
        ranges = [whole] if has_long_rows else ranges
    return by_lines(layout.read, ranges)


def _leaves_quote_open(block: Block) -> bool:
    """Whether any line has an odd number of quotes."""
    return b'"' in block.data and b'"' in block.data.translate(None, _NOT_QUOTE_OR_NEWLINE).replace(b'""', b"")


def _usual_width(rows: Sequence[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    if any(cells[1:] and names_image(cells[0]) for cells in rows[:_LOOKED_AT]):  # Backgrounds may be a name alone.
        rows = [cells for cells in rows if cells[1:] or not names_image(cells[0])]
    width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))
    return width, count / max(len(rows), 1)


def _dialect(file: InputFile, head: Block) -> tuple[Dialect, int]:
    """With it, the offset of Excel's `sep=` line, or -1."""
    if declared := _SEP_LINE.match(head.data):
        return Dialect(preview_text(declared[1])), head.offset
    top = head._replace(data=b"\n".join(head.data.split(b"\n", _LOOKED_AT)[:_LOOKED_AT]))
    best, best_score = Dialect(_NO_DELIMITER, multiline=False), (False, 0.0)
    for delimiter in _DELIMITERS:
        if delimiter.encode() not in top.data:
            continue
        quoted = Dialect(delimiter)
        by_line = replace(quoted, multiline=False)
        readings = {way: [cells for _, _, cells in way.rows_until_fault(top, file.url)] for way in (by_line, quoted)}
        rows = max(readings.values(), key=lambda rows: (len(rows) > 1) * _usual_width(rows)[1])
        width, share = _usual_width(rows)
        usual = [cells for cells in rows if len(cells) == width]
        # A separator that only cuts file names apart is none: "my photo.jpg", "Paris, 2019.jpg".
        ends_in_name = all(names_image(cells[-1]) and not names_image(cells[0]) for cells in usual)
        if width < 2 or (delimiter == " " and ends_in_name and not _start_with_ids(usual)):
            continue
        isolates_name = any(names_image(cell) and not set(cell) & set("\t;|") for cells in usual for cell in cells)
        if (score := (isolates_name and delimiter != " ", share)) > best_score and (share >= 0.5 or delimiter != " "):
            # Files with tabs or bars are often written with no quoting at all.
            best, best_score = by_line if delimiter in "\t| " and rows is readings[by_line] else quoted, score
    lines = [cells for _, _, cells in _without_comments(Dialect(" ", False).rows_until_fault(top, file.url))]
    if (best.delimiter == " " or not best_score[0]) and _are_names_and_text(lines, must_be_files=best.delimiter != " "):
        return Dialect(" ", multiline=False, has_two_cells=True), -1
    rows = [cells for _, _, cells in best.rows_until_fault(top, file.url)]
    if best.delimiter == "," and b'"' not in top.data and _are_names_and_lists(rows):
        return Dialect(",", multiline=False, has_two_cells=True), -1
    return best, -1


def _are_names_and_lists(rows: Sequence[list[str]]) -> bool:
    """Whether rows without a header differ in length because each lists its labels, or has commas in its caption."""
    if len({len(cells) for cells in rows if cells[1:]}) < 2 or not all(names_image(cells[0]) for cells in rows):
        return False
    if any(map(has_coordinates, (" ".join(["box", *cells[1:]]) for cells in rows))):
        return False
    first = [cells[1] for cells in rows if cells[1:]]
    is_prose = _usual_width(rows)[0] == 2 and sum(cell.count(" ") for cell in first) >= 3 * len(first)
    later = [cell for cells in rows for cell in cells[2:] if cell]
    # Flags and grades recur from column to column too, but also within a row.
    are_sets = all(len(set(cells)) == len(cells) for cells in rows)
    return is_prose or (are_sets and 3 * sum(cell in first for cell in later) >= len(later) > 0)


def _start_with_ids(rows: Sequence[list[str]]) -> bool:
    """Such as "7 a.jpg" and "f3a9 birds/a.jpg"."""
    are_distinct = len({cells[0] for cells in rows if "/" in cells[-1] and "/" not in cells[0]}) == len(rows) > 1
    return are_distinct or all(as_integer(cells[0]) is not None for cells in rows)


def _are_names_and_text(lines: Sequence[list[str]], *, must_be_files: bool) -> bool:
    """Whether these words are an image's name and then a text of varying length, not columns."""
    must_be_files = must_be_files or any(any(map(names_image, words)) for words in lines)
    named = [words for words in lines if (names_image(words[0]) if must_be_files else re.search(r"\d", words[0]))]
    width, share = _usual_width([words for words in named if words[1:]])
    has_header = any(len(words) > 2 and words not in named for words in lines[:_TITLE_ROWS])
    # Runs of numbers may be boxes, which must not pass for label lists.
    has_boxes = 4 * sum(sum(x.replace(".", "").isdigit() for x in words[1:]) >= 4 for words in named) > len(named)
    return 2 * len(named) > len(lines) and 0 < share < (1 if width == 2 else 0.9) and not (has_header or has_boxes)


def _without_comments(rows: list[_Row]) -> list[_Row]:
    """Of several lines with # at the top, the last is the header if it has a cell for each column."""
    count = len(list(takewhile(lambda row: row[2][0].startswith("#") and not any(map(names_image, row[2])), rows)))
    if count < 2 or count == len(rows):
        return rows
    return rows[count - (len(rows[count - 1][2]) == len(rows[count][2])) :]


def _first_row(rows: Sequence[list[str]], image_field: str | None) -> tuple[int, bool]:
    """Which row is the first below any titles, and whether it is a header."""
    width = _usual_width(rows)[0]
    filled = [sum(map(bool, cells)) for cells in rows[:_TITLE_ROWS]]
    # A header names every column, but for the index that pandas writes.
    full = [index for index, count in enumerate(filled) if count >= max(width - 1, min(width, 2))]
    data = next((index for index, cells in enumerate(rows) if any(map(names_image, cells))), None)
    above = [index for index in full if data is None or index < data]
    named = [
        index for index in above if any(cell == image_field or names.fits(names.IMAGE, cell) for cell in rows[index])
    ]
    if data is None:
        # No file name shows where the data starts, and a cell such as "photo" may be a class. Titles have fewer cells.
        named = [at for at in named if image_field in rows[at] or max(filled[:at], default=0) < filled[at]]
    # Where separators are left unquoted, the rows are wider than their header.
    if not named and data and filled[data - 1 : data] > [1] and names.fits(names.IMAGE, rows[data - 1][0]):
        return data - 1, True
    if named:
        return max(named, key=lambda index: (filled[index], index if data else -index)), True
    if data is None:
        return max(range(len(filled)), key=lambda index: (min(filled[index], width), -index)), True
    # Rows above the first image may be data that lacks its image. A header has a name in that column.
    column = next(index for index, cell in enumerate(rows[data]) if names_image(cell))
    counted = ["", *map(str, range(max(width - 1, 2)))]  # pandas' names for columns that have none.
    headers = [at for at in above if rows[at][column : column + 1] not in ([], [""]) or rows[at] == counted]
    if headers:
        return headers[-1], True
    return next(
        (index for index, cells in enumerate(rows[:data]) if len(cells) == width and not cells[column]), data
    ), False


def _names(header: Sequence[str], width: int) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for number, cell in enumerate(header or [""] * width, 1):
        name = cell or f"{names.UNNAMED}{number}"
        found[f"{name}_{number}" if name in found else name] = None
    return tuple(found)
