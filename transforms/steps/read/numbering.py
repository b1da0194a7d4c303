"""Giving the rows of Samples an input order, which must not depend on how a runner happened to bundle them.

Samples that were read keep the order of their input. Those that the pipeline made follow, sorted by id. The ids with
certain hashes cut that order into ranges, so the ranges are a matter of the ids alone.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.sample import Reason
from shardwright.storage import WHOLE_FILE, paths
from shardwright.storage.errors import UsageError
from shardwright.transforms.steps.batch import Batch, scatter, unpack
from shardwright.transforms.steps.read.from_rows import classes_in
from shardwright.transforms.steps.read.reading import cleaned, in_batches
from shardwright.transforms.steps.read.to_rows import OWN_SOURCE
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import hash_rows, hash_texts
from shardwright.transforms.steps.rows.work import Count
from shardwright.transforms.steps.settings import Settings

_IDS_IN_A_RANGE = 1 << 16
_READ_RANGE_BITS, _RANK_BITS = 14, 21
_FIRST_OWN_RANGE = 1 << 41
_BATCH_ROWS = 16_384
_CONTENT = (*("fingerprint", "classes", "class_ids", "boxes", "captions", "fields", "given_split", "reason", "detail"),)


def range_starts(batch: Batch) -> Iterator[str]:
    rows = unpack([batch])
    ids = rows["identity"].filter(~columns.present(rows["position"]))
    if len(ids):
        yield from set(ids.filter(hash_texts(ids) % np.uint64(_IDS_IN_A_RANGE) == 0).to_pylist())


def scatter_by_range(batch: Batch, starts: Iterable[str]) -> Iterator[tuple[int, Batch]]:
    rows = unpack([batch])
    ranges, is_own = columns.numbers(rows["position"]) >> _READ_RANGE_BITS, ~columns.present(rows["position"])
    places = map(partial(bisect_right, sorted(set(starts))), rows["identity"].filter(is_own).to_pylist())
    ranges[is_own] = _FIRST_OWN_RANGE + np.fromiter(places, np.int64)
    return scatter(rows, ranges)


def number_rows(item: tuple[int, Iterable[Batch]], *, settings: Settings) -> Iterator[Batch | Count]:
    number, rows = item[0], cleaned(_in_order(unpack(item[1])), settings)
    if number >= _FIRST_OWN_RANGE:
        _refuse_images_in_out(rows, settings)
        rows = columns.put(rows, place=pc.binary_join_element_wise("id", rows["identity"], " "))
    rows = columns.put(rows, position=(number << _RANK_BITS) + np.arange(len(rows)))
    for start in range(0, len(rows), _BATCH_ROWS):
        yield from in_batches(rows.slice(start, _BATCH_ROWS), start, settings)


def _in_order(rows: pa.Table) -> pa.Table:
    keys = rows.select(["position", "identity"])
    if pc.count_distinct(rows["identity"]).as_py() < len(rows):
        # A scratch file's name differs from run to run.
        files = pc.if_else(pc.equal(rows["offset"], WHOLE_FILE), rows["path"], None)
        keys = keys.append_column("content", pa.array(hash_rows([files, *(rows[name] for name in _CONTENT)])))
    names = [name for name in keys.column_names if not columns.is_empty(keys[name])]
    return columns.take(rows, pc.sort_indices(keys, [(name, "ascending") for name in names]).to_numpy())


def _refuse_images_in_out(rows: pa.Table, settings: Settings) -> None:
    inside, staged = (pc.starts_with(rows["path"], paths.join(x, "")) for x in (settings.out, settings.scratch_folder))
    for url in rows["path"].filter(columns.mask(inside) & ~columns.mask(staged))[:1].to_pylist():
        raise UsageError(f"OUT ({settings.out}) may not hold an image of {OWN_SOURCE}: {url}. Choose another.")


def new_class_in(batch: Batch, *known: Iterable[str]) -> Iterable[str]:
    """One of the batch's classes that none of the inputs has, if there is one."""
    return list(set(classes_in(batch)).difference(*known))[:1]


def scatter_left_out(batch: Batch, new_classes: Iterable[str]) -> Iterable[tuple[int, Batch]]:
    """Rejects and declarations keep an input's classes and their ids, unless the pipeline has brought in others."""
    rows = unpack([batch])
    if any(new_classes):
        is_declaration = columns.has_reason(rows, Reason.DECLARATION)
        rows = columns.select(rows, ~is_declaration | columns.present(rows["detail"]))
        rows = columns.put(rows, classes=None, class_ids=None, boxes=None)
    return scatter(rows, columns.numbers(rows["position"]) >> _READ_RANGE_BITS) if len(rows) else ()
