"""The builds and attempts whose work is reused, and their entries: one for each sample that has a source_version."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from shardwright.formats.dataset.description import LEFT_OUT_FOLDER, find_dataset
from shardwright.formats.dataset.stored import Fetched, members_column, place_columns
from shardwright.formats.outputs import output_format
from shardwright.storage import paths
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.history.indexes import Build, IndexJob, index_jobs, row_count
from shardwright.transforms.steps.history.series import named_previous
from shardwright.transforms.steps.reuse.facts import FACTS
from shardwright.transforms.steps.reuse.kept import places_in_files
from shardwright.transforms.steps.reuse.progress import has_progress, read_progress
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import hash_texts
from shardwright.transforms.steps.settings import OFF, Settings

#: A job that reads progress files is the start of their names.
EntryJob = IndexJob | str


@dataclass(frozen=True)
class Reuse:
    """What the launcher decides for the check."""

    jobs: tuple[EntryJob, ...] = ()
    #: The number of entries in the indexes.
    entries: int = 0
    #: Every image gets its fingerprint, since the build is compared with another before anything is written.
    hashes_all: bool = False
    keeps_progress: bool = False


def plan_reuse(settings: Settings) -> Reuse:
    previous, existing = named_previous(settings), find_dataset(settings.out)
    builds = [Build(settings.out, existing)] if existing and settings.previous != OFF else []
    if previous and not (existing and previous.dataset.digest in existing.ancestors):
        builds.append(previous)
    jobs: list[EntryJob] = [*index_jobs(builds, settings.scratch, LEFT_OUT_FOLDER)]
    # Otherwise OUT can only be up to date, repaired or refused, and no progress files may be left in it.
    may_write = existing is None or settings.overwrite or settings.append
    keeps_progress = may_write and not settings.dry_run
    if keeps_progress and has_progress(settings.out, settings.attempt):
        jobs += "0123456789abcdef"
    is_in_series = existing and settings.previous != OFF and (settings.previous or existing.has_history())
    return Reuse(
        tuple(jobs),
        row_count(builds, LEFT_OUT_FOLDER),
        hashes_all=bool(existing and (is_in_series or settings.append or not settings.overwrite)),
        keeps_progress=keeps_progress,
    )


def download_index(job: EntryJob) -> Iterator[None]:
    """Lets a local build fill its scratch folder with index files while Beam is still loading."""
    if isinstance(job, IndexJob) and paths.is_remote(job.folder):
        yield from (None for _ in job.fetch())


def read_entries(job: EntryJob, settings: Settings) -> Iterator[pa.Table]:
    """A damaged or missing file is skipped, so its images are checked again."""
    if isinstance(job, str):
        yield from read_progress(settings, job)
        return
    for split, _, fetched in job.fetch():
        with suppress(DataError):
            entries = fetched.read(["name", *FACTS]) if split is None else _index_entries(job, split, fetched)
            entries = columns.with_at_least(entries, ["kept", "members"])
            yield columns.put(entries, stamp=np.zeros(len(entries), np.int64))


def _index_entries(job: IndexJob, split: str, fetched: Fetched) -> pa.Table:
    format_name = job.dataset.formats[0]
    places = place_columns(format_name)
    apart = [members_column(format_name)] * output_format(format_name).is_columnar
    index = fetched.read(["identity", *FACTS, *places, *apart])
    index = index.filter(columns.present(index["source_version"])) if index["source_version"].null_count else index
    shards = [paths.join(job.folder, shard.path) for shard in job.dataset.splits[split].shards[format_name]]
    urls, offsets, lengths = pa.array(shards).take(index[places[0]]), index[places[1]], index[places[2]]
    return columns.put(
        index.select(FACTS),
        name=hash_texts(index["identity"]),
        kept=places_in_files(urls, offsets, lengths, np.ones(len(index), bool), f"{job.created} {job.folder}"),
        members=_members(urls, index[apart[0]]) if apart else None,
    )


def _members(shards: pa.ChunkedArray, places: pa.ChunkedArray) -> list[bytes | None] | None:
    """The values of SampleRow.members, for a format that stores members apart from the image."""
    if not columns.lengths(places).any():
        return None
    return [
        msgspec.json.encode([(one["name"], url, one["offset"], one["length"]) for one in some]) if some else None
        for url, some in zip(shards.to_pylist(), places.to_pylist())
    ]
