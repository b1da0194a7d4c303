"""Examples of byte-identical images. Only the first rows of the index are read, so a large build may show none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.formats.dataset.description import Dataset
from shardwright.formats.dataset.stored import Locate
from shardwright.pipelines.index_heads import IndexHead
from shardwright.pipelines.previews import Preview
from shardwright.pipelines.report.pictures import TOO_LARGE, Budget, Picture, picture_of
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import hash_rows

_MOST_SETS, _MOST_SAMPLES, _MOST_HEADS = 4, 3, 12


class CopySet(NamedTuple):
    picture: Picture | str
    samples: list[Preview]
    #: How many others were among the rows read.
    more: int
    labels_differ: bool


def copy_sets(dataset: Dataset, splits: Sequence[str], locate: Locate, budget: Budget) -> list[CopySet]:
    """Sets with different labels come first."""
    if not dataset.copies.sets:
        return []
    heads = [
        IndexHead(dataset, name, file, locate)
        for place, name in enumerate(splits)
        for file in dataset.splits[name].index[: _MOST_HEADS // (place + 1)]
    ]
    label = "label" if dataset.label_kind == "single" else "labels"
    rows = pa.concat_tables(_copies_in(head, number, label) for number, head in enumerate(heads))
    rows = rows.filter(columns.repeated(columns.numbers(rows["copy_set"]), np.ones(len(rows), bool)))
    if not len(rows):
        return []
    sets, labels = columns.numbers(rows["copy_set"]), hash_rows([rows[label]])
    firsts = columns.best_of_each(sets, np.arange(len(rows)))
    differs = labels != labels[firsts]
    chosen = dict.fromkeys([*np.unique(firsts[differs])[:_MOST_SETS], *np.unique(firsts)[:_MOST_SETS]])
    found = []
    for first in list(chosen)[:_MOST_SETS]:
        others = np.flatnonzero(firsts == first)[1:]
        shown = rows.take([first, *others[np.argsort(~differs[others], kind="stable")[: _MOST_SAMPLES - 1]]])
        samples = [heads[row["head"]].previews([row["row"]])[0] for row in shown.to_pylist()]
        row, picture = shown.to_pylist()[0], None
        if budget.allows("reading", row["size"]):
            picture = picture_of(samples[0], next(heads[row["head"]].images([row["row"]])), budget)
        found.append(CopySet(picture or TOO_LARGE, samples, len(others) + 1 - len(shown), differs[others].any()))
    return found


def _copies_in(head: IndexHead, number: int, label: str) -> pa.Table:
    rows = head.read(["copy_set", "repeat", "size", label])
    rows = columns.put(rows, head=np.full(len(rows), number), row=np.arange(len(rows)))
    return rows.filter(columns.present(rows["copy_set"]) & ~columns.mask(rows["repeat"]))
