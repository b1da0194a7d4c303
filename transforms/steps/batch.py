"""Batches: the elements that cross Beam. Beam's cost is per element, so each holds many rows, as Arrow bytes."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.dictionaries import dictionary_decoded, dictionary_sizes

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
ROWS_PER_BUCKET = 200_000
_USUAL_ROW_BYTES = 400
# Each piece of a shuffle has a cost of its own, which this many rows make small.
_ROWS_PER_PIECE = 12_000
# A shuffle moves buckets * buckets elements, so very large builds get larger buckets rather than more of them.
_MOST_BUCKETS = 2048


class Stored(Protocol):
    """An Arrow IPC stream that a runner keeps outside the element."""

    @property
    def length(self) -> int: ...

    def read(self) -> pa.Buffer: ...


#: A runner that keeps batches outside their elements sets this in its workers.
batch_store = ContextVar[Callable[[pa.Table], Stored] | None]("batch_store", default=None)


class Batch(NamedTuple):
    rows: int
    #: An Arrow IPC stream.
    data: bytes | Stored
    #: Its number of rows or, if that is more, its bytes / 400. Buckets are sized by it, so wide rows get more buckets.
    weight: int

    def table(self) -> pa.Table:
        return dictionary_decoded(unpack([self]))


def pack(table: pa.Table) -> Batch:
    return _pack_slim(columns.without_empty(table))


def _pack_slim(table: pa.Table) -> Batch:
    if store := batch_store.get():
        stored = store(table)
        return Batch(len(table), stored, max(len(table), stored.length // _USUAL_ROW_BYTES))
    write_stream(table, out := pa.BufferOutputStream(), _COMPRESSED)
    return Batch(len(table), bytes(out.getvalue()), max(len(table), table.nbytes // _USUAL_ROW_BYTES))


def write_stream(table: pa.Table, file: pa.NativeFile, options: pa.ipc.IpcWriteOptions | None = None) -> None:
    with pa.ipc.new_stream(file, table.schema, options=options) as stream:
        stream.write_table(table)


def unpack(batches: Iterable[Batch], *, by_first: str | None = None) -> pa.Table:
    """One table, perhaps with dictionary-encoded columns. by_first: a column whose first values order the batches."""
    tables = [
        pa.ipc.open_stream(data if isinstance(data, bytes) else data.read(), options=_ONE_THREAD).read_all()
        for _, data, _ in batches
    ]
    if by_first:
        tables.sort(key=lambda table: table[by_first][0].as_py())
    short = [set(dictionary_sizes(table)) for table in tables]
    if uneven := set.union(*short) - set.intersection(*short):
        tables = [dictionary_decoded(table, uneven) for table in tables]
    return columns.with_empty(pa.concat_tables(tables, promote_options="default").combine_chunks())


def scatter(table: pa.Table, keys: NDArray[Any]) -> Iterator[tuple[int, Batch]]:
    """A batch for each key that some row has."""
    table = columns.without_empty(table)
    if (keys[1:] < keys[:-1]).any():
        # numpy's stable sort is linear for 16-bit keys.
        order = np.argsort(keys.astype(np.uint16) if keys.max() < 1 << 16 else keys, kind="stable")
        table, keys = table.take(order), keys[order]
    starts = np.flatnonzero(columns.run_starts(keys)).tolist()
    # Every piece takes a whole dictionary along, so a long one would cost more than it saves.
    sizes = dictionary_sizes(table)
    table = dictionary_decoded(table, [name for name in sizes if 2 * sizes[name] * len(starts) > len(table)])
    for start, stop in pairwise([*starts, len(keys)]):
        yield int(keys[start]), _pack_slim(table.slice(start, stop - start))


def scatter_by_hash(table: pa.Table, hashes: NDArray[np.uint64], buckets: int) -> Iterator[tuple[int, Batch]]:
    return scatter(table, hashes % np.uint64(buckets))


def bucket_count(rows: int, workers: int = 1) -> int:
    """Enough buckets that one fits a worker's memory, and as many for each worker. Results never depend on it."""
    needed = max(-(-rows // ROWS_PER_BUCKET), round(math.sqrt(rows / _ROWS_PER_PIECE)), 1)
    return min(-(-needed // workers) * workers if needed > workers else needed, _MOST_BUCKETS)


def bucket_rows(buckets: int) -> int:
    """About how many rows a bucket has, where there are so many buckets."""
    return min(buckets * _ROWS_PER_PIECE, ROWS_PER_BUCKET)
