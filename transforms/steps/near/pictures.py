"""The search works on pictures: each distinct thumbnail once, identified by its hash.

The samples stay in their buckets meanwhile. A picture has a row for each bucket that holds it (its `home`), and one for
each split in which an earlier build had it.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.images.signature import LAYOUT, SIDE
from shardwright.formats.sample import Numbers, Reason
from shardwright.storage.errors import UsageError
from shardwright.transforms.steps.batch import Batch, pack, scatter_by_hash, unpack
from shardwright.transforms.steps.history.indexes import IndexJob
from shardwright.transforms.steps.history.previous import read_ledgers
from shardwright.transforms.steps.near.outlines import LENGTH, TERMS, Thumbnails, are_blank, outlines_of
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import Hashes, hash_texts
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.rows.work import Tagged

VALUES = 2 * LENGTH + 1
_THUMBNAIL_START = LAYOUT.itemsize - SIDE * SIDE
_AT_ONCE = 2048


def as_column(rows: np.ndarray) -> pa.Array:
    """Each row of an array of bytes as one value."""
    width = int(np.prod(rows.shape[1:]))
    return pa.Array.from_buffers(pa.binary(width), len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])


def as_array(column: pa.Array | pa.ChunkedArray, kind: np.dtype) -> np.ndarray:
    values = columns.flat(column).cast(pa.binary(kind.itemsize))
    return np.frombuffer(values.buffers()[1] or b"", kind, len(values), values.offset * kind.itemsize)


def thumbnails_in(table: pa.Table) -> Thumbnails:
    return as_array(table["thumbnail"], LAYOUT["thumbnail"])


def pixel_counts(rows: pa.Table) -> Numbers:
    return as_array(rows["signature"], LAYOUT)["pixels"].astype(np.int64)


def are_compared(rows: pa.Table) -> columns.Mask:
    """A copy that --dedup has dropped still counts in the audit."""
    return columns.live(rows) | columns.has_reason(rows, Reason.DUPLICATE)


def pictures_of(rows: pa.Table) -> tuple[Hashes, pa.Array]:
    """Each compared row's picture and thumbnail. Copies get the same, even if they were re-encoded from two files."""
    compared = are_compared(rows)
    rows = columns.with_at_least(rows, ["signature"]).select(["signature", "copy_set", "uid"]).filter(compared)
    if rows["signature"].null_count:
        raise UsageError("FindNearDuplicates needs signatures. Give CheckImages the same settings.")
    pictures, thumbnails = _hashed(rows["signature"])
    if columns.is_empty(rows["copy_set"]):
        return pictures, thumbnails
    first = columns.best_of_each(columns.numbers(pc.coalesce(rows["copy_set"], rows["uid"])), pictures)
    return pictures[first], thumbnails.take(first)


def _hashed(signatures: pa.ChunkedArray) -> tuple[Hashes, pa.Array]:
    thumbnails = pc.binary_slice(columns.flat(signatures).cast(pa.binary()), _THUMBNAIL_START, LAYOUT.itemsize)
    return hash_texts(thumbnails), thumbnails.cast(pa.binary(SIDE * SIDE))


def scatter_pictures(item: tuple[int, Batch], parts: int) -> Iterator[tuple[int, Batch]]:
    pictures, thumbnails = pictures_of(unpack([item[1]]))
    distinct, first, counts = np.unique(pictures, return_index=True, return_counts=True)
    table = {"picture": distinct, "thumbnail": thumbnails.take(first), "count": counts}
    return scatter_by_hash(pa.table(table | {"home": np.full(len(first), item[0])}), distinct, parts)


def scatter_remembered(job: IndexJob, parts: int, buckets: int) -> Iterator[tuple[int, Batch] | Tagged]:
    tally = Tally()
    for ledger in read_ledgers(job, signs=True, note=lambda text: tally.add(Topic.NOTES, text)):
        ledger = ledger.filter(columns.present(ledger["signature"]))
        pictures, thumbnails = _hashed(ledger["signature"])
        table = columns.put(ledger.select(["split", "age"]), picture=pictures, thumbnail=thumbnails)
        yield from scatter_by_hash(table, pictures, parts)
    yield from tally.emit(buckets)


def gather_pictures(item: tuple[int, Iterable[Batch]], buckets: int) -> Iterator[tuple[int, Batch] | Tagged]:
    """Those that are not blank, in order and with their outlines, and a tally of the outlines' terms."""
    table, tally = unpack(item[1]), Tally()
    for name, kind in (("count", pa.int64()), ("home", pa.int64()), ("split", pa.string()), ("age", pa.int8())):
        table = table if name in table.column_names else table.append_column(name, pa.nulls(len(table), kind))
    slices = np.array_split(thumbnails_in(table), -(-len(table) // _AT_ONCE))
    blank = np.concatenate([are_blank(some) for some in slices])
    outlines = np.concatenate([outlines_of(some) for some in slices])
    order = np.argsort(columns.numbers(table["picture"]))
    order = order[~blank[order]]
    tally.add(Topic.NEAR_DUPLICATES, "blank", amount=columns.numbers(table["count"])[blank].sum())
    table = columns.put(table, outline=as_column(outlines)).take(order)
    distinct = outlines[order[columns.run_starts(columns.numbers(table["picture"]))]]
    counts = np.concatenate([np.bincount(term.astype(np.int64) + LENGTH, minlength=VALUES) for term in distinct.T])
    tally.add(Topic.OUTLINE_TERMS, index=np.arange(TERMS * VALUES), amount=counts)
    if len(table):
        yield item[0], pack(table)
    yield from tally.emit(buckets)
