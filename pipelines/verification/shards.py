"""Rereading shards against the index. One job takes the samples of one index file."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers import crc
from shardwright.formats.dataset import stored
from shardwright.formats.dataset.description import Contents, File
from shardwright.formats.dataset.stored import members_column, place_columns
from shardwright.formats.images.check import fingerprint_of
from shardwright.formats.members import hash_members
from shardwright.formats.outputs import base, output_format
from shardwright.formats.outputs.base import Run, Stored
from shardwright.pipelines.verification.files import Problem, check_checksum, problem_from
from shardwright.pipelines.verification.leaks import Spill, spill_hashes
from shardwright.pipelines.verification.parts import Part, Shard
from shardwright.pipelines.verification.running import Progress
from shardwright.storage import paths, read_spans
from shardwright.storage.errors import DataError

# Small enough that the bytes stay in the processor's cache between the checksum and the fingerprints.
_BLOCK = 256 << 10


class CheckedRange(NamedTuple):
    """The bytes of a shard that one job has read."""

    path: str
    offset: int
    length: int
    crc: int
    samples: int
    bad_samples: int
    first_problem: Problem | None


class PartTotals(NamedTuple):
    split: str
    repeats: int
    #: Without repeats.
    image_bytes: int
    with_group: int


class _Expected:
    """What the index says of each sample."""

    def __init__(self, rows: pa.Table, contents: Contents) -> None:
        self._keys = rows["key"].to_numpy().tolist()
        self._fingerprints = stored.stored_fingerprints(rows).to_numpy(zero_copy_only=False).tolist()
        self._labels = base.label_lists(rows, contents)
        self._targets = base.targets(rows) if contents.target else None

    def difference(self, sample: Stored, row: int) -> str | None:
        key, labels, targets = self._keys[row], self._labels[row], self._targets
        if sample.key not in (None, key):
            return f"the sample there is {sample.key}, where the index has {key}"
        if sample.labels != labels:
            return f"sample {key} has the labels {sample.labels[:10]}, where the index has {labels[:10]}"
        if fingerprint_of(sample.image) != self._fingerprints[row]:
            return f"the image of sample {key} does not match its fingerprint"
        if targets is None or sample.target is None:
            return None
        found, wanted = np.float32(sample.target), targets[row]
        is_same = found == wanted or (np.isnan(found) and np.isnan(wanted))
        return None if is_same else f"sample {key} has the target {found:g}, where the index has {wanted:g}"


def check_part(
    part: Part, out: str, contents: Contents, spill: Spill | None
) -> Iterator[Problem | CheckedRange | PartTotals | Progress]:
    url, labels = paths.join(out, part.index_file.path), base.LABEL_COLUMNS.get(contents.label_kind, "label")
    wanted = ["key", "split", "size", "repeat", "target", "members_hash", labels, *stored.FINGERPRINT_COLUMNS]
    wanted += [column for shard in part.shards for column in stored.all_place_columns(shard.format)]
    try:
        rows = stored.read_index_part(url, part.index_file, list({*wanted, *(spill.columns if spill else ())}))
    except DataError as error:
        yield problem_from(error, part.index_file.path, url)
        return
    if cause := _index_fault(rows, part):
        yield Problem(part.index_file.path, cause)
        return
    repeated = pc.fill_null(rows["repeat"], False).to_numpy()
    with_group = spill_hashes(rows, part.number, spill) if spill else 0
    yield PartTotals(part.split, int(repeated.sum()), int(rows["size"].to_numpy()[~repeated].sum()), with_group)
    expected = _Expected(rows, contents)
    ranges = [
        _read_columns(out, shard, rows, expected)
        if output_format(shard.format).is_columnar
        else _read_records(out, shard, rows, expected, contents)
        for shard in part.shards
    ]
    yield from ranges
    yield Progress(len(rows), part.index_file.bytes + sum(checked.length for checked in ranges))


def _index_fault(rows: pa.Table, part: Part) -> str | None:
    places = (column for shard in part.shards for column in place_columns(shard.format))
    for column in ("key", "split", "size", "fingerprint", *places):
        if rows[column].null_count:
            return f"has rows without a {column}"
    if pc.unique(rows["split"]).to_pylist() != [part.split]:
        return f"has rows that are not of the split {part.split}"
    for shard in part.shards:
        numbers, offsets, lengths = (rows[column].to_numpy() for column in place_columns(shard.format))
        ends = offsets + lengths
        wrong = (numbers != shard.number) | (offsets < 0) | (lengths <= 0) | (ends > shard.file.bytes)
        wrong[1:] |= offsets[1:] < ends[:-1] if output_format(shard.format).is_columnar else offsets[1:] != ends[:-1]
        if wrong.any():
            return f"gives row {wrong.argmax():,} a byte range that is not the next one in {shard.file.path}"
    return None


def _damaged(path: str, offset: int, cause: str) -> Problem:
    return Problem(path, f"is damaged at byte {offset:,}: {cause}")


def _read_records(out: str, shard: Shard, rows: pa.Table, expected: _Expected, contents: Contents) -> CheckedRange:
    """One pass over the samples' bytes, which adjoin, for the checksum and for what they hold."""
    output, path, url = output_format(shard.format), shard.file.path, paths.join(out, shard.file.path)
    _, offsets, lengths = (rows[column].to_numpy() for column in place_columns(shard.format))
    edges: list[int] = [*offsets.tolist(), int(offsets[-1] + lengths[-1])]
    cuts = list(pairwise([*np.unique(offsets // _BLOCK, return_index=True)[1].tolist(), len(offsets)]))
    spans = [(url, edges[first], edges[stop] - edges[first], 0) for first, stop in cuts]
    trailer = output.trailer if shard.is_last_part else b""
    blocks = read_spans([*spans, (url, edges[-1], len(trailer), 0)] if trailer else spans)
    checksum, problems = 0, []
    for (first, stop), found in zip(cuts, blocks):
        block, start = found or b"", edges[first]
        checksum = crc.extend(checksum, block)
        for row in range(first, stop):
            offset = edges[row]
            try:
                sample = output.read_back(block[offset - start : edges[row + 1] - start], contents, path, offset)
                if cause := expected.difference(sample, row):
                    problems.append(_damaged(path, offset, cause))
            except DataError as error:
                problems.append(problem_from(error, path, path))
    ending = next(blocks, None) or b""
    unclosed = None if ending == trailer else _damaged(path, edges[-1], "it is not closed after its last sample")
    length, checksum = edges[-1] + len(trailer) - edges[0], crc.extend(checksum, ending)
    return CheckedRange(path, edges[0], length, checksum, len(rows), len(problems), next(iter(problems), unclosed))


def _read_columns(out: str, shard: Shard, rows: pa.Table, expected: _Expected) -> CheckedRange:
    """One pass over a columnar shard. What its readers get has to be what the index has, at the index's offsets."""
    path, url, size = shard.file.path, paths.join(out, shard.file.path), shard.file.bytes
    names = (*place_columns(shard.format)[1:], members_column(shard.format), "members_hash")
    offsets, lengths, members, hashes = (base.values(rows, name) for name in names)
    checksum, done, problems = 0, 0, []
    try:
        for run in output_format(shard.format).read_whole(url, size):
            checksum = crc.extend(checksum, run.data)
            for row, sample in zip(range(done, len(rows)), run.samples):
                found = [(one["name"], _bytes_at(run, one["offset"], one["length"])) for one in members[row] or ()]
                cause = expected.difference(sample, row)
                if not cause and (hash_members(sample.members) if sample.members else None) != hashes[row]:
                    cause = f"the mask or another member of sample {sample.key} has changed"
                if not cause and (_bytes_at(run, offsets[row], lengths[row]), found) != (sample.image, sample.members):
                    cause = f"sample {sample.key} does not lie where the index has it"
                if cause:
                    problems.append(_damaged(path, offsets[row], cause))
            done += len(run.samples)
        other = None if done == len(rows) else Problem(path, f"has {done:,} samples, where the index has {len(rows):,}")
    except DataError as error:
        other = problem_from(error, path, url)
    return CheckedRange(path, 0, size, checksum, len(rows), len(problems), next(iter(problems), other))


def _bytes_at(run: Run, offset: int, length: int) -> bytes:
    return run.data[offset - run.offset : offset - run.offset + length]


def check_shard(shard: File, ranges: list[CheckedRange]) -> Iterator[Problem]:
    """For a shard of which every sample was read."""
    ranges, end, checksum = sorted(ranges, key=lambda checked: checked.offset), 0, 0
    if problem := next((checked.first_problem for checked in ranges if checked.first_problem), None):
        more = sum(checked.bad_samples for checked in ranges) - 1
        yield Problem(shard.path, f"{problem.cause} (and {more:,} more of its samples)") if more > 0 else problem
        return
    for checked in ranges:
        if checked.offset != end:
            break
        end, checksum = end + checked.length, crc.combine(checksum, checked.crc, checked.length)
    if end != shard.bytes:
        yield Problem(shard.path, f"has bytes that the index does not account for, from byte {end:,} on")
    else:
        yield from check_checksum(shard, checksum)
