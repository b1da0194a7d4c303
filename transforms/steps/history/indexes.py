"""Jobs that read an earlier build's index. Several stages do, so a local build downloads each file only once."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwright.formats.dataset.description import Dataset, File, dataset_as_of
from shardwright.formats.dataset.stored import Fetched, fetch_files
from shardwright.storage import LOCAL, paths
from shardwright.transforms.steps.rows.hashing import digest_of

_ROWS_PER_JOB = 25_000
_MOST_JOBS = 1000


class Build(NamedTuple):
    folder: str
    dataset: Dataset


class IndexJob(NamedTuple):
    """Files are named by number, because jobs are part of the graph, whose size Dataflow limits."""

    folder: str
    created: str
    #: A folder of the build whose files are read too, and are numbered after those of the index.
    side_folder: str | None
    numbers: range
    #: Settings.scratch.
    scratch: str | None
    #: The build's place among those that are read.
    rank: int

    @property
    def dataset(self) -> Dataset:
        return dataset_as_of(self.folder, self.created)

    def fetch(self) -> Iterator[tuple[str | None, int, Fetched]]:
        """Each file, after its split and its number there. A file of the side folder has no split."""
        some = _listed(self.dataset, self.side_folder)[self.numbers.start : self.numbers.stop]
        fetched = fetch_once(self.folder, [file for _, _, file in some], self.scratch)
        return ((split, number, file) for (split, number, _), file in zip(some, fetched))


def index_jobs(builds: Sequence[Build], scratch: str | None, side_folder: str | None = None) -> list[IndexJob]:
    jobs = []
    for rank, build in enumerate(builds):
        numbers = range(len(_listed(build.dataset, side_folder)))
        count = min(row_count([build], side_folder) // _ROWS_PER_JOB, _MOST_JOBS // len(builds)) + 1
        step = -(-len(numbers) // count)
        jobs += [
            IndexJob(build.folder, build.dataset.created, side_folder, numbers[start : start + step], scratch, rank)
            for start in numbers[::step]
        ]
    return jobs


def row_count(builds: Sequence[Build], side_folder: str | None) -> int:
    return sum(file.samples for build in builds for _, _, file in _listed(build.dataset, side_folder))


def _listed(dataset: Dataset, side_folder: str | None) -> list[tuple[str | None, int, File]]:
    groups: dict[str | None, list[File]] = {name: split.index for name, split in dataset.splits.items()}
    groups[None] = dataset.files_in(side_folder) if side_folder else []
    return [(split, number, file) for split, files in groups.items() for number, file in enumerate(files)]


def fetch_once(folder: str, files: Sequence[File], scratch: str | None) -> Iterator[Fetched]:
    """fetch_files, with copies of objects kept in the scratch folder if that is on this machine."""
    if not paths.is_remote(folder) or scratch is None or paths.is_remote(scratch):
        yield from fetch_files(folder, files)
        return
    copies = {file.path: paths.join(scratch, f"{digest_of(folder, file)}.parquet") for file in files}
    for _, file, data in fetch_files(folder, [file for file in files if not os.path.exists(copies[file.path])]):
        if data is not None:
            LOCAL.put(copies[file.path], data)
    for file in files:
        data = LOCAL.read(copies[file.path]) if os.path.exists(copies[file.path]) else None
        yield Fetched(paths.join(folder, file.path), file, data)
