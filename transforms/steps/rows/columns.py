"""Whole-column operations on rows."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.formats.sample import Numbers, Reason
from shardwright.formats.split_names import held_out_rank
from shardwright.transforms.steps.rows.stage_columns import TYPES

Mask = NDArray[np.bool_]
_FEW_COLUMNS = 12


def put(rows: pa.Table, **columns: Any) -> pa.Table:
    """Add or replace columns. None stands for a column of nulls."""
    for name, values in columns.items():
        if values is None:
            columns[name] = _nulls(len(rows), TYPES[name])
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            columns[name] = pa.array(values, TYPES.get(name))
    if len(columns) > _FEW_COLUMNS:
        columns = dict(zip(rows.column_names, rows.columns)) | columns
        return pa.Table.from_arrays(list(columns.values()), list(columns))
    for name, values in columns.items():
        place = rows.schema.get_field_index(name)
        rows = rows.append_column(name, values) if place < 0 else rows.set_column(place, name, values)
    return rows


@lru_cache(maxsize=32)
def _nulls(count: int, kind: pa.DataType) -> pa.Array:
    """Columns of one type share their zeroed memory."""
    return pa.nulls(count, kind)


def with_at_least(rows: pa.Table, names: Iterable[str]) -> pa.Table:
    there = set(rows.column_names)
    return put(rows, **{name: None for name in names if name not in there})


def update(rows: pa.Table, where: Mask, **columns: Any) -> pa.Table:
    """Set the selected rows of some columns, each to one value or to a value for each selected row."""
    if not where.any():
        return rows
    changed = {}
    for name, values in columns.items():
        if values is None or isinstance(values, str | int):
            changed[name] = pc.if_else(where, pa.scalar(values, TYPES[name]), rows[name])
            continue
        new = flat(values) if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, TYPES[name])
        if not where.all():
            sources = np.where(where, len(rows) + np.cumsum(where) - 1, np.arange(len(rows)))
            new = pa.concat_arrays([flat(rows[name]), new]).take(sources)
        changed[name] = new
    return put(rows, **changed)


def reject(rows: pa.Table, where: Mask, reason: Reason, detail: Any) -> pa.Table:
    return update(rows, where, reason=reason.value, detail=detail)


def without_empty(rows: pa.Table) -> pa.Table:
    """Most inputs leave most columns empty. As Arrow's null type they cost nothing to move."""
    nothing = pa.nulls(len(rows))
    return put(rows, **{name: nothing for name in rows.column_names if name in TYPES and is_empty(rows[name])})


def with_empty(rows: pa.Table) -> pa.Table:
    return put(rows, **{field.name: None for field in rows.schema if field.name in TYPES and field.type == pa.null()})


def take(rows: pa.Table, indices: NDArray[Any]) -> pa.Table:
    return with_empty(without_empty(rows).take(indices))


def select(rows: pa.Table, where: Mask) -> pa.Table:
    return rows if where.all() else take(rows, np.flatnonzero(where))


def is_empty(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count == len(column))


def flat(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def mask(column: pa.Array | pa.ChunkedArray) -> Mask:
    """A boolean column, with null as false."""
    return numbers(column, False)


def present(column: pa.Array | pa.ChunkedArray) -> Mask:
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    return mask(pc.is_valid(column))


def live(rows: pa.Table) -> Mask:
    """The rows that are still samples. Rejects travel along with them, so that no input can get lost."""
    return ~present(rows["reason"])


def has_reason(rows: pa.Table, *reasons: Reason) -> Mask:
    return mask(pc.is_in(rows["reason"], pa.array(reasons, pa.string())))


def input_fingerprints(rows: pa.Table) -> pa.ChunkedArray:
    """Of the images as they were before any re-encoding."""
    return pc.coalesce(rows["origin_fingerprint"], rows["fingerprint"])


def numbers(column: pa.Array | pa.ChunkedArray, null: int = 0) -> NDArray[Any]:
    if is_empty(column):
        return np.full(len(column), null, pa.array([], column.type).to_numpy(zero_copy_only=False).dtype)
    values: NDArray[Any] = (pc.fill_null(column, null) if column.null_count else column).to_numpy(zero_copy_only=False)
    return values


def lengths(lists: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    return np.zeros(len(lists), np.int32) if is_empty(lists) else numbers(pc.list_value_length(lists))


def owners(lists: pa.Array) -> Numbers:
    """The row of each item of the lists."""
    return np.repeat(np.arange(len(lists)), lengths(lists))


def places_in(values: pa.Array | pa.ChunkedArray, among: pa.Array, absent: int = -1) -> Numbers:
    return numbers(pc.index_in(values, value_set=among), absent)


def coded(column: pa.Array | pa.ChunkedArray) -> tuple[Numbers, pa.Array]:
    """The distinct values, and each row's place among them (-1 for null)."""
    encoded = pc.dictionary_encode(flat(column))
    return numbers(encoded.indices, -1).astype(np.int64), encoded.dictionary


def repeated(values: NDArray[Any], among: Mask) -> Mask:
    """The rows among the selected ones that share their value with another of them."""
    ordered = np.sort(values[among])
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    return among & np.isin(values, twice) if len(twice) else np.zeros(len(values), bool)


def run_starts(*ordered: NDArray[Any]) -> Mask:
    """Where any of some sorted columns takes a new value."""
    starts = np.ones(len(ordered[0]), bool)
    starts[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in ordered])
    return starts


def portions(sizes: NDArray[Any], limit: int) -> Iterator[slice]:
    """Runs of rows whose sizes add up to about the limit."""
    starts = np.flatnonzero(run_starts(np.cumsum(sizes) // limit)).tolist()
    return starmap(slice, pairwise([*starts, len(sizes)]))


def best_of_each(groups: NDArray[Any], *ranks: NDArray[Any]) -> Numbers:
    """For each row, the row of its group that has the lowest ranks."""
    order = np.lexsort((*reversed(ranks), groups))
    starts = run_starts(groups[order])
    best = np.empty(len(groups), np.int64)
    best[order] = order[starts][np.cumsum(starts) - 1]
    return best


def look_up(keys: NDArray[Any], table_keys: NDArray[Any]) -> Numbers:
    """Each key's first place in table_keys, or -1."""
    return places_in(pa.array(keys), pa.array(table_keys)).astype(np.int64)


def split_ranks(splits: pa.Array | pa.ChunkedArray) -> Numbers:
    """Each row's place in the order test, valid, others, train, and last no split."""
    codes, names = coded(splits)
    ordered = sorted(names.to_pylist(), key=held_out_rank)
    return np.array([*map(ordered.index, names.to_pylist()), len(ordered)], np.int64)[codes]


def at(rows: pa.Table, places: Iterable[int]) -> Mask:
    where = np.zeros(len(rows), bool)
    where[places if isinstance(places, np.ndarray) else list(places)] = True
    return where


def within(outer: Mask, inner: Mask) -> Mask:
    """A selection among the selected rows, as one among all rows."""
    where = outer.copy()
    where[outer] = inner
    return where
