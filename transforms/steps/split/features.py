"""What is counted in a sample when several things have to get their shares: classes, boxes, values and the total."""

from bisect import bisect_right
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.sample import LabelKind, Numbers
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.field_values import LABEL, as_number, as_text, values_of
from shardwright.transforms.steps.rows.hashing import Hashes, hash_texts, keyed, mix
from shardwright.transforms.steps.split.balance import Entries
from shardwright.transforms.steps.split.classes import Census

FEATURE_COLUMNS = ["features", "amounts"]


class Kind(IntEnum):
    """The lowest bits of a feature's number."""

    TOTAL = 0
    #: The samples of a class.
    CLASS = 1
    #: The boxes of a class, the samples with a value, or those with a combination of values.
    VALUE = 2


def kinds_of(features: Numbers) -> Numbers:
    return features & 3


def _numbered(hashes: Hashes, kind: Kind) -> Numbers:
    return (hashes >> np.uint64(3) << np.uint64(2)).astype(np.int64) | kind


def features_of(rows: pa.Table, census: Census) -> Entries:
    """An entry for each mention of a feature, whose unit is its row. Rejects have none."""
    owners, features = map(np.concatenate, zip(*_mentions(rows, census)))
    live = columns.live(rows)[owners]
    return Entries(owners[live], features[live], np.ones(live.sum(), np.int64))


def _mentions(rows: pa.Table, census: Census) -> Iterator[tuple[Numbers, Numbers]]:
    everyone = np.arange(len(rows))
    yield everyone, np.zeros(len(rows), np.int64)
    owners, ids = _class_ids(rows["label" if census.label_kind == LabelKind.SINGLE else "labels"])
    yield owners, _numbered(keyed(ids, "class", 0), Kind.CLASS)
    single_values = []
    for field, bin_starts in census.strata.items():
        if field != LABEL:
            holders, values, is_single = _values(rows, field, bin_starts)
            yield holders, _numbered(values, Kind.VALUE)
            single_values.append(np.where(is_single, values[np.searchsorted(holders, everyone)], np.uint64(0)))
        elif census.label_kind != LabelKind.NONE:
            unlabelled = np.flatnonzero(~columns.at(rows, owners))
            yield unlabelled, np.full(len(unlabelled), Kind.VALUE.value)
            box_owners, box_ids = _class_ids(rows["box_labels"])
            yield box_owners, _numbered(keyed(box_ids, "boxes", 0), Kind.VALUE)
            if census.label_kind == LabelKind.SINGLE:
                single_values.append(keyed(columns.numbers(rows["label"], -1).astype(np.uint64), "label", 0))
    if len(single_values) > 1:
        yield everyone, _numbered(mix(np.sum(single_values, axis=0, dtype=np.uint64)), Kind.VALUE)


def _class_ids(column: pa.ChunkedArray) -> tuple[Numbers, Hashes]:
    labels = columns.flat(column)
    if not pa.types.is_list(labels.type):
        return np.flatnonzero(columns.present(labels)), columns.numbers(labels.drop_null()).astype(np.uint64)
    return columns.owners(labels), columns.numbers(labels.flatten()).astype(np.uint64)


def _values(rows: pa.Table, field: str, bin_starts: tuple[float, ...]) -> tuple[Numbers, Hashes, columns.Mask]:
    """Each row's distinct values, at least one, and which rows have just one."""
    listed = [strata_of(value, bin_starts) for value in values_of(rows, field)]
    lengths = np.fromiter(map(len, listed), np.int64, len(listed))
    codes, texts = columns.coded(pa.array([text for texts in listed for text in texts], pa.string()))
    return np.repeat(np.arange(len(rows)), lengths), keyed(hash_texts(texts), f"value {field}", 0)[codes], lengths == 1


def strata_of(value: Any, bin_starts: tuple[float, ...]) -> list[str]:
    """Having no value is a value too, the empty one."""
    if type(value) is list:
        return sorted({_stratum_of(item, bin_starts) for item in value}) or [""]
    return [_stratum_of(value, bin_starts)]


def _stratum_of(value: Any, bin_starts: tuple[float, ...]) -> str:
    number = as_number(value) if bin_starts else None
    return as_text(value) or "" if number is None else f"\0{bisect_right(bin_starts, number)}"


def summed(entries: Entries) -> Entries:
    """Sorted, with one entry for each feature of a unit."""
    distinct, places = ranked(entries.features)
    # One key sorts several times faster than two.
    order = np.argsort(keys := entries.units * len(distinct) + places)
    starts = np.flatnonzero(columns.run_starts(keys[order]))
    firsts = order[starts]
    return Entries(entries.units[firsts], entries.features[firsts], np.add.reduceat(entries.amounts[order], starts))


def ranked(features: Numbers) -> tuple[Numbers, Numbers]:
    """The distinct features in ascending order, and each one's place among them."""
    distinct = np.sort(pc.unique(features).to_numpy())
    return distinct, columns.look_up(features, distinct)


def with_features(table: pa.Table, entries: Entries) -> pa.Table:
    """The entries, whose units are the table's rows, become two columns of lists."""
    units, features, amounts = summed(entries)
    offsets = np.searchsorted(units, np.arange(len(table) + 1)).astype(np.int32)
    return columns.put(
        table, features=pa.ListArray.from_arrays(offsets, features), amounts=pa.ListArray.from_arrays(offsets, amounts)
    )


def entries_in(table: pa.Table) -> Entries:
    features, amounts = (columns.flat(table[name]) for name in FEATURE_COLUMNS)
    return Entries(columns.owners(features), columns.numbers(features.flatten()), columns.numbers(amounts.flatten()))
