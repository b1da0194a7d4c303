"""How well the order of a split mixes its classes, beside what a true shuffle of the same samples gives."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.dataset.description import Dataset
from shardwright.formats.sample import Numbers
from shardwright.pipelines.index_heads import IndexHead
from shardwright.pipelines.report.classes import ClassCounts
from shardwright.transforms.steps.rows.columns import flat, numbers

BATCH = 32
_ROWS, _STRIP = 2048, 96
# In standard errors, and large enough that a true shuffle is never reported as poor.
_TOLERANCE = 5


class Mixing(NamedTuple):
    split: str
    rows: int
    #: Classes that a sample shares with the next one. With single labels, how often the two are of one class.
    shared: float
    expected_shared: float
    is_as_shuffled: bool
    #: Different classes in a batch; None where no index file fills one.
    in_batch: float | None
    expected_in_batch: float
    #: Class ids of the first samples and of a true shuffle, for single labels. -1 is no label.
    strip: list[int]
    shuffled_strip: list[int]


def mixing_of(dataset: Dataset, heads: Sequence[IndexHead], classes: ClassCounts) -> Mixing | None:
    """None where there is nothing to mix."""
    name, is_single = heads[0].split, dataset.label_kind == "single"
    counts, total = classes.by_split[name], dataset.splits[name].samples - dataset.splits[name].repeats
    tables = [head.read(["label" if is_single else "labels", "repeat"], _ROWS) for head in heads]
    runs = [flat(table[0].filter(pc.invert(table["repeat"]))) for table in tables]
    if classes.present[name] < 2 or all(len(run) < 2 for run in runs):
        return None
    shared, in_batches = (np.concatenate(found) for found in zip(*map(observe, runs)))
    expected = float((counts * (counts - 1.0)).sum() / (total * (total - 1)))
    error = math.sqrt(max(shared.var(), expected * (1 - expected)) / len(shared)) + 1 / len(shared)
    strip = numbers(runs[0][:_STRIP], -1).tolist() if is_single else []
    return Mixing(
        split=name,
        rows=sum(map(len, runs)),
        shared=float(shared.mean()),
        expected_shared=expected,
        is_as_shuffled=bool(abs(shared.mean() - expected) <= _TOLERANCE * error),
        in_batch=float(in_batches.mean()) if len(in_batches) else None,
        expected_in_batch=expected_in_batch(counts, total),
        strip=strip,
        shuffled_strip=_drawn(classes.ids, counts, total, len(strip)),
    )


def observe(labels: pa.Array) -> tuple[Numbers, Numbers]:
    """For consecutive samples: the classes that each shares with the one before, and the classes in each batch."""
    if pa.types.is_list(labels.type):
        rows, ids = numbers(pc.list_parent_indices(labels)), numbers(labels.flatten())
    else:
        rows, ids = numbers(pc.indices_nonzero(pc.is_valid(labels))).astype(np.int64), numbers(labels.drop_null())
    order = np.argsort(ids, kind="stable")
    rows, goes_on = rows[order], np.diff(ids[order]) == 0
    shared = np.bincount(rows[1:][goes_on & (np.diff(rows) == 1)], minlength=len(labels))[1:]
    is_new = np.ones(len(rows), bool)
    is_new[1:] = ~goes_on | (np.diff(rows // BATCH) != 0)
    batches = len(labels) // BATCH
    return shared, np.bincount(rows[is_new] // BATCH, minlength=batches)[:batches]


def expected_in_batch(counts: Numbers, total: int) -> float:
    """A class is in a batch unless every draw, without replacement, misses it."""
    sizes, classes = np.unique(counts, return_counts=True)
    left = total - np.arange(min(BATCH, total))
    missed = ((left - sizes[:, None]).clip(0) / left).prod(axis=1)
    return float((classes * (1 - missed)).sum())


def _drawn(ids: Numbers, counts: Numbers, total: int, length: int) -> list[int]:
    places = np.searchsorted(np.cumsum(counts), random.Random(0).sample(range(total), length), side="right")
    return [int(ids[place]) if place < len(ids) else -1 for place in places]
