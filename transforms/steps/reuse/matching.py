"""Today's rows get their source_version, and meet the earlier entries by the hash of their identity.

Rows that name objects first meet by ranges of their URLs, so that a listing serves many, whatever the input's order.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.storage import paths
from shardwright.transforms.steps.batch import (
    ROWS_PER_BUCKET,
    Batch,
    bucket_count,
    pack,
    scatter,
    scatter_by_hash,
    unpack,
)
from shardwright.transforms.steps.read.reading import in_batches
from shardwright.transforms.steps.reuse.earlier import EntryJob, read_entries
from shardwright.transforms.steps.reuse.recalling import ENTRY
from shardwright.transforms.steps.reuse.sources import source_files, source_versions, worth_reusing
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import hash_texts, mix
from shardwright.transforms.steps.rows.routing import Group, Joined, both_sides, to_join
from shardwright.transforms.steps.rows.work import Step, Tagged
from shardwright.transforms.steps.settings import Settings

_ROWS_PER_SAMPLED_URL = 1024
_MIN_SAMPLES_PER_RANGE = 8
_MOST_RANGES = 2048
_MATCHED_ROWS = 16_384


class Candidates(NamedTuple):
    rows: Batch
    #: The rows name objects in a bucket, and have no versions yet.
    is_remote: bool
    #: A sample of the objects' URLs.
    sampled_urls: list[str]


class Routes(NamedTuple):
    buckets: int
    #: The URLs at which the second and each further range start.
    boundaries: list[str]


def first_step(settings: Settings) -> Step:
    return partial(find_candidates, settings=settings)


def find_candidates(batch: Batch, *, settings: Settings) -> Iterator[Candidates | Tagged]:
    """The second output has the rows with nothing to gain."""
    rows = batch.table()
    wanted = worth_reusing(rows, settings)
    if not wanted.all():
        yield Tagged(pack(columns.select(rows, ~wanted)) if wanted.any() else batch)
    if not wanted.any():
        return
    rows = columns.select(rows, wanted)
    files = list(source_files(rows))
    if any(map(paths.is_remote, files)):
        drawn = mix(columns.numbers(rows["position"]).astype(np.uint64)) % np.uint64(_ROWS_PER_SAMPLED_URL) == 0
        yield Candidates(batch if wanted.all() else pack(rows), True, rows["path"].filter(drawn).to_pylist())
    else:
        yield Candidates(pack(_with_versions(rows, files, settings)), False, [])


def _with_versions(rows: pa.Table, files: Iterable[str], settings: Settings) -> pa.Table:
    return columns.put(rows, source_version=source_versions(rows, storage.current_versions(files), settings))


def weight_and_sample(candidates: Candidates) -> tuple[int, list[str]]:
    return candidates.rows.weight, candidates.sampled_urls


def plan_routes(_: bytes, outlines: Iterable[tuple[int, list[str]]], *, entries: int, workers: int) -> Iterator[Routes]:
    weight, sampled_urls = 0, []
    for rows, some in outlines:
        weight += rows
        sampled_urls += some
    step = max(_MIN_SAMPLES_PER_RANGE, -(-len(sampled_urls) // _MOST_RANGES))
    yield Routes(bucket_count(max(weight, entries), workers), sorted(sampled_urls)[step::step])


def route(some: list[Candidates], routes: Routes) -> Iterator[tuple[int, Batch] | Tagged]:
    """Key local rows by identity. Remote rows go to the second output, keyed by their range of URLs."""
    if local := [one.rows for one in some if not one.is_remote]:
        yield from _by_identity(unpack(local), routes)
    if remote := [one.rows for one in some if one.is_remote]:
        rows = unpack(remote)
        ranges = np.searchsorted(np.array(routes.boundaries, object), pc.fill_null(rows["path"], "").to_numpy())
        yield from map(Tagged, scatter(rows, ranges))


def list_versions(
    item: tuple[int, Iterable[Batch]], routes: Routes, *, settings: Settings
) -> Iterator[tuple[int, Batch]]:
    rows = unpack(item[1])
    return _by_identity(_with_versions(rows, source_files(rows), settings), routes)


def _by_identity(rows: pa.Table, routes: Routes) -> Iterator[tuple[int, Batch]]:
    names = hash_texts(rows["identity"])
    return scatter_by_hash(columns.put(rows, name=names), names, routes.buckets)


def scatter_entries(job: EntryJob, routes: Routes, *, settings: Settings) -> Iterator[tuple[int, Joined]]:
    for entries in _gathered(read_entries(job, settings)):
        yield from to_join(scatter_by_hash(entries, columns.numbers(entries["name"]), routes.buckets))


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate small tables, each of which would otherwise be cut into a piece for every bucket."""
    held, count = [], 0
    for table in tables:
        held.append(table)
        if (count := count + len(table)) >= ROWS_PER_BUCKET:
            yield pa.concat_tables(held, promote_options="default").combine_chunks()
            held, count = [], 0
    if count:
        yield pa.concat_tables(held, promote_options="default").combine_chunks()


def match(item: Group, *, settings: Settings) -> Iterator[Batch]:
    """Batches for the check: large ones of the rows that have an ENTRY, and small ones of the rest."""
    rows, entries = both_sides(item)
    if rows is None:
        return
    places = np.full(len(rows), -1) if entries is None else _places(rows, entries)
    rows = rows.drop_columns("name")
    # In the input's order, the rows of one image stay together, and an archive is read from front to back.
    order = np.argsort(columns.numbers(rows["position"]))
    matched, rest = order[places[order] >= 0], order[places[order] < 0]
    yield from (some for some in in_batches(columns.take(rows, rest), 0, settings) if isinstance(some, Batch))
    if entries is not None:
        found = entries.drop_columns(["name", "source_version"])
        for start in range(0, len(matched), _MATCHED_ROWS):
            some = matched[start : start + _MATCHED_ROWS]
            yield pack(columns.take(rows, some).append_column(ENTRY, found.take(places[some]).to_struct_array()))


def _places(rows: pa.Table, entries: pa.Table) -> np.ndarray:
    """Each row's entry, or -1. Both hashes have to agree, since among 400 million samples one alone may collide."""
    versions, known = (columns.numbers(table["source_version"]) for table in (rows, entries))
    places = columns.look_up(versions + columns.numbers(rows["name"]), known + columns.numbers(entries["name"]))
    return np.where(columns.present(rows["source_version"]) & (versions == known[places]), places, -1)
