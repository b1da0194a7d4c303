"""Verifying a build: dividing the work into jobs, and collecting the problems that they find."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypeVar

from msgspec import Struct

from shardwright.formats.dataset.description import CLASSES_FILE, Dataset, File, read_dataset
from shardwright.formats.dataset.stored import read_index_part
from shardwright.pipelines.scratch import scratch_folder
from shardwright.pipelines.verification import files as verify_files
from shardwright.pipelines.verification import leaks
from shardwright.pipelines.verification.files import BUILD_ANEW, Problem, contradiction
from shardwright.pipelines.verification.leaks import Leak, Spill
from shardwright.pipelines.verification.offsets import check_offsets, offsets_jobs
from shardwright.pipelines.verification.parts import Part, check_fit, parts_of
from shardwright.pipelines.verification.running import SMALL_BYTES, Job, Runner, runner, with_progress
from shardwright.pipelines.verification.shards import CheckedRange, PartTotals, check_part, check_shard
from shardwright.storage import paths
from shardwright.storage.errors import DataError, UsageError
from shardwright.transforms.steps.out import commit
from shardwright.transforms.steps.rows.field_values import LABEL

T = TypeVar("T")

_FILES_IN_A_JOB = 64


class Verdict(Struct):
    ok: bool
    out: str
    samples: int
    files: int
    bytes: int
    seconds: float
    problems: list[Problem]

    def check(self) -> None:
        """Raise DataError if there is a problem."""
        if self.ok:
            return
        count = len({problem.file for problem in self.problems})
        headline = f"{self.out} failed verification in {count:,} {'file' if count == 1 else 'files'}."
        raise DataError("\n".join([headline, *dict.fromkeys(problem.way_out for problem in self.problems)]))


def verify_dataset(out: str, workers: int | None = None, group_by: str | None = None) -> Verdict:
    """Raises DataError only if dataset.json cannot be read; all other damage is in the verdict.

    group_by: a field whose groups must not span splits, in place of the one that the build was grouped by.
    """
    started, dataset = time.monotonic(), read_dataset(out)
    files = list(dataset.all_files())
    size = sum(file.bytes for file in files)
    with scratch_folder() as scratch, runner(workers, size, scratch) as run:
        found = list(_problems(out, dataset, run, scratch, group_by))
    # A damaged file is listed once, with the first and most precise cause. Contradictions and leaks are all listed.
    distinct = {(problem.file, problem.way_out == BUILD_ANEW and problem.cause): problem for problem in reversed(found)}
    problems = sorted(distinct.values(), key=lambda problem: (problem.file, problem.cause))
    samples = sum(split.samples for split in dataset.splits.values())
    return Verdict(not problems, out, samples, len(files), size, round(time.monotonic() - started, 3), problems)


def _problems(out: str, dataset: Dataset, run: Runner, scratch: str, group_by: str | None) -> Iterator[Problem]:
    in_transit = commit.files_in_transit(out, dataset)
    yield from verify_files.check_counts(dataset, in_transit)
    yield from (listing := list(verify_files.check_listing(out, dataset, in_transit)))
    absent = {problem.file for problem in listing}
    present = {file.path: file for file in dataset.all_files() if file.path not in absent}
    parts = parts_of(dataset, present)
    yield from check_fit(dataset)
    samples = sum(part.index_file.samples for part in parts)
    groups = _group_source(dataset.settings.get("group_by"), group_by)
    buckets, has_near_sets = samples // leaks.BUCKET_SAMPLES + 1, dataset.near_duplicates is not None
    spill = Spill(scratch, buckets, *groups, has_near_sets) if len(dataset.splits) > 1 else None

    jobs: list[Job] = [(check_offsets, (job, out)) for job in offsets_jobs(parts, present)]
    jobs += [(check_part, (part, out, dataset.contents, spill)) for part in parts if part.index_file.path in present]
    results = with_progress(run(jobs), sum(file.bytes for file in present.values()))
    yield from _of_type(Problem, results)
    yield from _check_totals(dataset, totals := _of_type(PartTotals, results))
    if group_by and spill and totals and not any(part.with_group for part in totals):
        raise UsageError(f"--group-by {group_by}: no sample of {out} has this field. `shardwright inspect` lists them.")

    ranges = defaultdict(list)
    for checked in _of_type(CheckedRange, results):
        ranges[checked.path].append(checked)
    ended = {shard.file.path for part in parts for shard in part.shards if shard.is_last_part}
    read_whole = {path for path in ended if sum(checked.samples for checked in ranges[path]) == present[path].samples}
    for path in read_whole:
        yield from check_shard(present[path], ranges[path])

    # The side files are left, and any shards whose index is damaged. Only their checksums can be checked.
    done = read_whole | {part.index_file.path for part in parts}
    jobs = [(verify_files.check_files, (some, out)) for some in _batches(present, done)]
    if spill:
        numbers = {name: number for number, name in enumerate(dataset.splits)}
        split_of_part = [numbers[part.split] for part in parts]
        jobs += [(leaks.find_leaks, (n, what, spill, split_of_part)) for what in spill.kinds for n in range(buckets)]
    results = list(run(jobs))
    yield from (changed := _of_type(Problem, results))
    yield from _leaks(out, parts, _of_type(Leak, results))
    if CLASSES_FILE in present and all(problem.file != CLASSES_FILE for problem in changed):
        yield from verify_files.check_classes(out, dataset)


def _group_source(built_by: str | None, asked: str | None) -> tuple[str | None, str | None]:
    """Spill's group_column and group_field."""
    if asked is None or asked.casefold() == (built_by or "").casefold():
        return "group" if built_by else None, None
    return (LABEL, None) if asked.casefold() == LABEL else ("fields", asked)


def _batches(files: dict[str, File], leave_out: set[str]) -> Iterator[list[File]]:
    rest = [file for path, file in files.items() if path not in leave_out]
    yield from ([file] for file in rest if file.bytes > SMALL_BYTES)
    small = [file for file in rest if file.bytes <= SMALL_BYTES]
    yield from (small[start : start + _FILES_IN_A_JOB] for start in range(0, len(small), _FILES_IN_A_JOB))


def _check_totals(dataset: Dataset, totals: list[PartTotals]) -> Iterator[Problem]:
    for name, split in dataset.splits.items():
        if len(own := [part for part in totals if part.split == name]) == len(split.index):
            for figure in ("repeats", "image_bytes"):
                stated, counted = getattr(split, figure), sum(getattr(part, figure) for part in own)
                if stated != counted:
                    yield contradiction(f"gives {name} {stated:,} as its {figure}, but the index has {counted:,}")


def _leaks(out: str, parts: list[Part], leaks: list[Leak]) -> Iterator[Problem]:
    def key(part: Part, row: int) -> str:
        return str(read_index_part(paths.join(out, part.index_file.path), part.index_file, ["key"])["key"][row])

    for (what, _), group in groupby(sorted(leaks), key=lambda leak: (leak.what, leak.splits)):
        some = list(group)
        (one, row), (other, other_row) = ((parts[number], row) for number, row in some[0].example)
        cause = (
            f"has sample {key(other, other_row)} in {other.split}, whose {what} is also in {one.split} as "
            f"{key(one, row)} ({what}s in both splits: {sum(leak.count_in_both for leak in some):,})"
        )
        yield Problem(other.index_file.path, cause, BUILD_ANEW)


def _of_type(kind: type[T], results: list[Any]) -> list[T]:
    return [result for result in results if isinstance(result, kind)]
