"""What all the rows of a table show about each column. Sections are profiled apart, and their order does not matter.

Counts, types and small sets of values are exact. Rows are compared with each other through a hash of each cell; of a
very large table only some images, chosen by hash, take part in that.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardwright.formats.inputs.labels import as_flag, is_gap, is_pixel_name
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.nested import has_coordinates
from shardwright.formats.inputs.table.source import Columns, Row, are_plain_paths, in_batches, path_of

Hashes = NDArray[np.uint64]

#: Distinct values kept of a column, rows kept of a table, and rows kept for the sake of each column's rare values.
MOST_VALUES, _MOST_ROWS, _ROWS_PER_COLUMN = 512, 1000, 8
_EXACT = 2**53
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_RUNS = re.compile(r"(\d{1,10} [1-9]\d{0,9}(?: |$)){4,}")
# A place on the earth has more decimals.
_POINT = re.compile(r"[\[( ]*\d+(\.\d\d?)?[,; ]+\d+(\.\d\d?)?[\]) ]*")
_KEY, _DIGIT = re.compile(r"""["'](\w+)["']\s*:"""), re.compile(r"\d")
_HIDDEN = (None, "?", "-", "NA", "nan", "NaN", -1, -1.0)
_EMPTY = xxh3_64_intdigest(b"")
_encode = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


class Level(IntEnum):
    """The narrowest that holds all of a column's values."""

    INTEGER = 0
    FLOAT = 1
    #: Numbers that would not print back as they are written, such as 007 and 1.10, and gaps such as NA.
    NUMBER = 2
    TEXT = 3


def as_number(text: str) -> int | float | None:
    """The number that prints as exactly this text: 7 and 0.25, but not 007, 1.10 or 1e3."""
    try:
        number = float(text) if "." in text or "e-" in text else int(text)
    except ValueError:
        return None
    return number if str(number) == text and -_EXACT <= number <= _EXACT else None


def is_number(value: Any) -> bool:
    return type(value) in (int, float) or (type(value) is str and _NUMBER.fullmatch(value.strip()) is not None)


def number_of(value: Any) -> float:
    """A comma is the decimal mark. Raises ValueError."""
    return float(value) if type(value) in (int, float) else float(str(value).replace(",", "."))


def _are_run_lengths(text: str) -> bool:
    """A mask as pairs of a start and a length, such as "4120 6 4824 7 5527 9 6231 9"."""
    if not (pairs := _RUNS.match(text)):
        return False
    numbers = list(map(int, pairs[0].split()))
    return all(start + length <= later for start, length, later in zip(numbers[::2], numbers[1::2], numbers[2::2]))


def hash_cells(values: Sequence[Any]) -> Hashes:
    """0 for an empty cell."""
    try:
        texts = list(map(str.encode, values))
    except TypeError:
        texts = [value.encode() if type(value) is str else b"" if value is None else _encode(value) for value in values]
    hashes: Hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(values)) ^ np.uint64(_EMPTY)
    return hashes


def count_distinct(*columns: Hashes) -> int:
    """Of the rows, as far as these columns tell them apart."""
    combined = np.sort(sum(hashes * np.uint64(2 * place + 1) for place, hashes in enumerate(columns)))
    return int(np.count_nonzero(combined[1:] != combined[:-1])) + bool(len(combined))


@dataclass
class _Values:
    level: Level = Level.INTEGER
    has_fractions: bool = False
    by_hash: dict[int, Any] = field(default_factory=dict)

    def add(self, other: "_Values") -> None:
        self.level, self.has_fractions = max(self.level, other.level), self.has_fractions or other.has_fractions
        both = self.by_hash | other.by_hash
        self.by_hash = {key: both[key] for key in sorted(both)[:MOST_VALUES]}

    def classify(self, values: Iterable[Any]) -> None:
        for value in values:
            number = as_number(value) if type(value) is str else value
            if type(number) is int:
                continue
            if type(number) is float:
                self.level = max(self.level, Level.FLOAT)
            elif type(value) is str and (is_gap(value) or is_number(value)):
                self.level, number = Level.NUMBER, math.nan if is_gap(value) else number_of(value)
            else:
                self.level = Level.TEXT
                return
            self.has_fractions |= math.isfinite(number) and not number.is_integer()


@dataclass(eq=False)
class Column:
    name: str
    #: The table's rows, and those of them that have a value here.
    rows: int
    filled: int
    level: Level
    has_fractions: bool
    #: All its distinct values or, beyond MOST_VALUES, an even sample of them.
    values: list[Any]
    #: Of the compared rows: this cell, and the image that the row is about.
    hashes: Hashes
    images: Hashes
    #: It is a key of the objects in a cell, and its rows are objects.
    is_nested: bool = False

    @cached_property
    def distinct(self) -> int:
        return count_distinct(self.hashes[self.hashes != 0])

    @cached_property
    def varies(self) -> bool:
        """Whether some image has rows that differ here."""
        return self.is_nested or count_distinct(self.images, self.hashes) > count_distinct(self.images)

    @property
    def items(self) -> list[Any]:
        """The values, with the items of each list in its place."""
        return [item for value in self.values for item in (value if isinstance(value, list) else [value])]

    @property
    def is_numeric(self) -> bool:
        return self.level < Level.TEXT and not all(map(is_gap, self.values))

    @property
    def is_whole(self) -> bool:
        """pandas writes 3.0 for 3 in a column that has gaps."""
        return self.level <= Level.FLOAT and not self.has_fractions

    @cached_property
    def is_in_pixels(self) -> bool:
        """Whether it holds run lengths, points, or numbers under a name for pixel geometry: its own, or a key's."""
        texts = [str(value)[:2000] for value in self.values[:64]]
        keys = {self.name, *(key for text in texts for key in _KEY.findall(text))}
        # front_left and with_mask are classes if they hold only 0 and 1.
        is_named = any(map(is_pixel_name, keys)) and any(_DIGIT.search(x) and as_flag(x) is None for x in texts)
        if is_named or (names.fits(names.POINT, self.name) and any(map(_POINT.fullmatch, texts))):
            return True
        return 2 * sum(has_coordinates(text) or _are_run_lengths(text) for text in texts) > len(texts)

    def where(self, values: Iterable[Any]) -> NDArray[np.bool_]:
        """Which of the compared rows have one of these values."""
        return np.isin(self.hashes, hash_cells(list(values)))

    def pairs_with(self, other: "Column") -> bool:
        """Whether each value here goes with one value there, and the other way round."""
        if self.is_nested != other.is_nested:
            return False
        both = (self.hashes != 0) & (other.hashes != 0)
        ours, theirs = self.hashes[both], other.hashes[both]
        return 0 < count_distinct(ours, theirs) == count_distinct(ours) == count_distinct(theirs)


@dataclass
class Profile:
    rows: int = 0
    filled: Counter[str] = field(default_factory=Counter)
    #: Not counting what stands in for a hidden label, such as ? and -1.
    known: Counter[str] = field(default_factory=Counter)
    #: Whole rows: an even sample, and some with each column's rarer values.
    examples: list[Row] = field(default_factory=list)
    _values: dict[str, _Values] = field(default_factory=dict)
    _compared: list[tuple[Hashes, dict[str, Hashes]]] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Profile":
        return cls.of_batches(in_batches(("", row) for row in rows))

    @classmethod
    def of_batches(
        cls, batches: Iterable[Columns], image: str | None = None, place: int = 0, one_in: int = 1
    ) -> "Profile":
        """image: the column of paths, and place: a number for the folder that they start from.

        One in so many images has its rows compared. Without an image column, each row counts as an image.
        """
        profile = cls()
        for batch in batches:
            profile._add_rows(batch, image, place, one_in)
        return cls.pooled([profile])

    @classmethod
    def pooled(cls, profiles: Iterable["Profile"]) -> "Profile":
        total = cls()
        for profile in profiles:
            total.rows += profile.rows
            total.filled.update(profile.filled)
            total.known.update(profile.known)
            total.examples += profile.examples
            total._compared += profile._compared
            for name, values in profile._values.items():
                total._values.setdefault(name, _Values()).add(values)
        examples = Columns.of([("", row) for row in total.examples])
        total.examples = _examples(examples, _hashed(examples))
        return total

    def _add_rows(self, batch: Columns, image: str | None, place: int, one_in: int) -> None:
        hashes, count = _hashed(batch), len(batch.places)
        for name, values in batch.cells.items():
            distinct, firsts = np.unique(hashes[name], return_index=True)
            distinct, firsts = distinct[distinct != 0], firsts[distinct != 0].tolist()
            found = _Values(by_hash=dict(zip(distinct[:MOST_VALUES].tolist(), map(values.__getitem__, firsts))))
            found.classify(map(values.__getitem__, firsts))
            self._values.setdefault(name, _Values()).add(found)
            self.filled[name] += int(np.count_nonzero(hashes[name]))
            self.known[name] += int(np.count_nonzero(~np.isin(hashes[name], hash_cells(_HIDDEN))))
        self.rows += count
        self.examples += _examples(batch, hashes)
        if image and not are_plain_paths(written := batch.cells.get(image, [None] * count)):
            hashes[image] = hash_cells(list(map(path_of, written)))
        images = hashes[image] if image else _row_hashes(hashes, count)
        compared = (images % np.uint64(one_in) == 0) & ((images != 0) | (image is None))
        self._compared.append(
            (images[compared] + np.uint64(place), {name: some[compared] for name, some in hashes.items()})
        )

    @property
    def images(self) -> Hashes:
        """Of the compared rows."""
        return np.concatenate([np.zeros(0, np.uint64), *(images for images, _ in self._compared)])

    def columns(self, order: Sequence[str] = (), *, are_nested: bool = False) -> dict[str, Column]:
        """Those in the given order, then any others by name."""
        images, found = self.images, {}
        for name in dict.fromkeys([*order, *sorted(self._values)]):
            values = self._values.get(name, _Values())
            parts = (hashes.get(name, np.zeros_like(some)) for some, hashes in self._compared)
            counts = self.rows, self.filled[name], values.level, values.has_fractions, list(values.by_hash.values())
            found[name] = Column(name, *counts, np.concatenate([images[:0], *parts]), images, are_nested)
        return found


def _hashed(batch: Columns) -> dict[str, Hashes]:
    return {name: hash_cells(values) for name, values in batch.cells.items()}


def _row_hashes(hashes: dict[str, Hashes], count: int) -> Hashes:
    total = np.zeros(count, np.uint64)
    for name, some in hashes.items():
        total += some * np.uint64(xxh3_64_intdigest(name.encode()) | 1)
    return total


def _examples(batch: Columns, hashes: dict[str, Hashes]) -> list[Row]:
    """Chosen by hash alone, so that choosing again among several sections' examples gives those of the whole."""
    order = np.unique(_row_hashes(hashes, len(batch.places)), return_index=True)[1]
    chosen = np.arange(len(order)) < _MOST_ROWS
    for some in hashes.values():
        distinct, firsts = np.unique(some[order], return_index=True)
        chosen[firsts[distinct != 0][:_ROWS_PER_COLUMN]] = True
    return list(map(batch.row, order[chosen].tolist()))
