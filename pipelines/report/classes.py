"""Samples by class and split. The counts stay in arrays, since there may be millions of classes."""

from typing import NamedTuple

import numpy as np

from shardwright.formats.dataset.description import CLASSES_FILE, Dataset
from shardwright.formats.dataset.index import read_parquet
from shardwright.formats.dataset.stored import Locate
from shardwright.formats.sample import Numbers
from shardwright.pipelines.report import charts
from shardwright.transforms.steps.rows.columns import numbers

_LARGEST, _SMALLEST, _ONE_COLUMN = 18, 6, 12


class ClassRow(NamedTuple):
    id: int
    name: str
    total: int
    by_split: list[int]


class ClassCounts:
    def __init__(self, dataset: Dataset, splits: list[str], locate: Locate) -> None:
        table = read_parquet(locate(CLASSES_FILE), ["id", *(f"samples_{name}" for name in splits)])
        self._names = dataset.classes
        self.ids: Numbers = numbers(table["id"])
        self.by_split: dict[str, Numbers] = {name: numbers(table[f"samples_{name}"]) for name in splits}
        self._totals: Numbers = sum(self.by_split.values(), np.zeros(len(table), np.int64))
        #: How many classes have a sample in each split.
        self.present = {name: int(np.count_nonzero(counts)) for name, counts in self.by_split.items()}
        order = np.argsort(-self._totals, kind="stable")
        self.omitted = max(len(table) - _LARGEST - _SMALLEST, 0)
        rows = list(map(self._row, np.delete(order, slice(_LARGEST, _LARGEST + self.omitted)).tolist()))
        cut = _LARGEST if self.omitted else len(rows) if len(rows) <= _ONE_COLUMN else -(-len(rows) // 2)
        self.largest, self.smallest = rows[:cut], rows[cut:]

    def _row(self, place: int) -> ClassRow:
        number, by_split = int(self.ids[place]), [int(counts[place]) for counts in self.by_split.values()]
        return ClassRow(number, self._names[str(number)], sum(by_split), by_split)

    def sizes(self) -> list[charts.Bar]:
        """Classes by their number of samples."""
        classes = np.bincount(np.frexp(self._totals)[1]).tolist()
        return charts.log2_histogram({bits: count for bits, count in enumerate(classes) if count}, charts.whole_numbers)
