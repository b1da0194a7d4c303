"""Rereading shards against the index. One job takes some of the samples of one index file."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers import crc
from shardwright.formats.dataset.description import Contents, File
from shardwright.formats.dataset.stored import (
    FINGERPRINT_COLUMNS,
    members_column,
    place_columns,
    read_index_part,
    stored_fingerprints,
)
from shardwright.formats.images.check import fingerprint_of
from shardwright.formats.members import hash_members
from shardwright.formats.outputs import base, output_format
from shardwright.formats.outputs.base import Run, Stored
from shardwright.formats.sample import Numbers
from shardwright.pipelines.verification.files import Problem, check_checksum, problem_from
from shardwright.pipelines.verification.leaks import Spill, spill_hashes
from shardwright.pipelines.verification.parts import Home, Part
from shardwright.pipelines.verification.running import Progress
from shardwright.storage import paths, read_spans
from shardwright.storage.errors import DataError

# Small enough that the bytes stay in the processor's cache between the checksum and the fingerprints.
_BLOCK = 256 << 10
_LABEL_COLUMNS = {"single": "label", "list": "labels", "boxes": "box_labels"}


class Stretch(NamedTuple):
    """Bytes of a shard that were read."""

    path: str
    offset: int
    length: int
    crc: int
    samples: int
    bad_samples: int
    first_problem: Problem | None


class Totals(NamedTuple):
    split: str
    repeats: int
    #: Without repeats.
    image_bytes: int
    with_group: int


class _Expected(NamedTuple):
    keys: list[str]
    labels: list[list[int]]
    fingerprints: list[bytes]
    #: None in a build without a regression target.
    targets: list[float] | None


def check_part(
    part: Part, own: range, out: str, contents: Contents, spill: Spill | None
) -> Iterator[Problem | Stretch | Totals | Progress]:
    """own: the rows whose samples this job reads. The job with the first row also sums up the whole index file."""
    url, label_column = paths.join(out, part.index_file.path), _LABEL_COLUMNS.get(contents.label_kind, "label")
    places = [column for home in part.homes for column in place_columns(home.format)]
    columnar = [home for home in part.homes if output_format(home.format).is_columnar]
    groups = spill.columns if spill else []
    more = [name for name in (*groups, contents.target and "target") if name and name != label_column]
    more += [members_column(home.format) for home in columnar] + ["members_hash"] * bool(columnar)
    try:
        rows = read_index_part(
            url,
            part.index_file,
            ["key", "split", "size", "repeat", label_column, *FINGERPRINT_COLUMNS, *places, *more],
        )
    except DataError as error:
        yield problem_from(error, part.index_file.path, url)
        return
    if cause := _fault_of_index(rows, part, places):
        yield Problem(part.index_file.path, cause)
        return
    size = 0
    if not own.start:
        repeated, size = pc.fill_null(rows["repeat"], False).to_numpy(), part.index_file.bytes
        with_group = spill_hashes(rows, part.number, spill) if spill else 0
        yield Totals(part.split, int(repeated.sum()), int(rows["size"].to_numpy()[~repeated].sum()), with_group)
        # Such a shard has one index file, and cannot be read from the middle.
        for home in columnar:
            yield _read_columns(out, home, rows, _expected(rows, contents))
            size += home.shard.bytes
    is_last, rows = own.stop == len(rows), rows.slice(own.start, len(own))
    expected = _expected(rows, contents)
    for home in (home for home in part.homes if home not in columnar):
        _, offsets, lengths = (rows[column].to_numpy() for column in place_columns(home.format))
        yield _read_stretch(
            out, home._replace(ends_shard=home.ends_shard and is_last), offsets, lengths, expected, contents
        )
        size += int(lengths.sum())
    yield Progress(len(rows), size)


def _expected(rows: pa.Table, contents: Contents) -> _Expected:
    if contents.label_kind == "single":
        labels = base.single_labels(rows).reshape(-1, 1).tolist()
    else:
        labels = [ids or [] for ids in base.values(rows, _LABEL_COLUMNS.get(contents.label_kind, "label"))]
    keys = rows["key"].to_numpy().tolist()
    fingerprints = stored_fingerprints(rows).to_numpy(zero_copy_only=False).tolist()
    return _Expected(keys, labels, fingerprints, base.targets(rows).tolist() if contents.target else None)


def _fault_of_index(rows: pa.Table, part: Part, places: list[str]) -> str | None:
    for column in ("key", "split", "size", "fingerprint", *places):
        if rows[column].null_count:
            return f"has rows without a {column}"
    if pc.unique(rows["split"]).to_pylist() != [part.split]:
        return f"has rows that are not of the split {part.split}"
    for home in part.homes:
        shards, offsets, lengths = (rows[column].to_numpy() for column in place_columns(home.format))
        ends = offsets + lengths
        wrong = (shards != home.number) | (offsets < 0) | (lengths <= 0) | (ends > home.shard.bytes)
        wrong[1:] |= offsets[1:] < ends[:-1] if output_format(home.format).is_columnar else offsets[1:] != ends[:-1]
        if wrong.any():
            return f"gives row {wrong.argmax():,} a place that is not the next one in {home.shard.path}"
    return None


def _read_stretch(
    out: str, home: Home, offsets: Numbers, lengths: Numbers, expected: _Expected, contents: Contents
) -> Stretch:
    """One pass over the samples' bytes, which adjoin, for the checksum and for what they hold."""
    output, path = output_format(home.format), home.shard.path
    read_back, url = output.read_back, paths.join(out, path)
    edges: list[int] = [*offsets.tolist(), int(offsets[-1] + lengths[-1])]
    cuts = list(pairwise([*np.unique(offsets // _BLOCK, return_index=True)[1].tolist(), len(offsets)]))
    spans = [(url, edges[first], edges[stop] - edges[first], 0) for first, stop in cuts]
    trailer = output.trailer if home.ends_shard else b""
    blocks = read_spans([*spans, (url, edges[-1], len(trailer), 0)] if trailer else spans)
    checksum, bad_samples, problem = 0, 0, None
    for (first, stop), found in zip(cuts, blocks):
        block, start = found or b"", edges[first]
        checksum = crc.extend(checksum, block)
        for row in range(first, stop):
            offset = edges[row]
            try:
                sample = read_back(block[offset - start : edges[row + 1] - start], contents, path, offset)
            except DataError as error:
                bad_samples, problem = bad_samples + 1, problem or problem_from(error, path, path)
                continue
            if cause := _difference(sample, expected, row):
                bad_samples, problem = (
                    bad_samples + 1,
                    problem or Problem(path, f"is damaged at byte {offset:,}: {cause}"),
                )
    ending = next(blocks, None) or b""
    if ending != trailer:
        problem = problem or Problem(path, f"is damaged at byte {edges[-1]:,}: it is not closed after its last sample")
    length = edges[-1] + len(trailer) - edges[0]
    return Stretch(path, edges[0], length, crc.extend(checksum, ending), len(offsets), bad_samples, problem)


def _read_columns(out: str, home: Home, rows: pa.Table, expected: _Expected) -> Stretch:
    """One pass over a columnar shard. What its readers get has to be what the index has, and to lie at its places."""
    path, url = home.shard.path, paths.join(out, home.shard.path)
    places = [base.values(rows, name) for name in (*place_columns(home.format)[1:], members_column(home.format))]
    hashes = base.values(rows, "members_hash")
    checksum, done, bad_samples, problem = 0, 0, 0, None
    try:
        for run in output_format(home.format).read_whole(url, home.shard.bytes):
            checksum = crc.extend(checksum, run.data)
            for row, sample in zip(range(done, len(rows)), run.samples):
                offset, length, members = (column[row] for column in places)
                cause = _difference(sample, expected, row)
                if not cause and (hash_members(sample.members) if sample.members else None) != hashes[row]:
                    cause = f"the mask or another member of sample {sample.key} has changed"
                if not cause and not _lies_at(run, sample, offset, length, members or []):
                    cause = f"sample {sample.key} does not lie where the index has it"
                if cause:
                    bad_samples += 1
                    problem = problem or Problem(path, f"is damaged at byte {offset:,}: {cause}")
            done += len(run.samples)
    except DataError as error:
        problem = problem or problem_from(error, path, url)
    if done != len(rows):
        problem = problem or Problem(path, f"has {done:,} samples, where the index has {len(rows):,}")
    return Stretch(path, 0, home.shard.bytes, checksum, len(rows), bad_samples, problem)


def _lies_at(run: Run, sample: Stored, offset: int, length: int, members: list[dict[str, Any]]) -> bool:
    def at(offset: int, length: int) -> bytes:
        return run.data[offset - run.offset : offset - run.offset + length]

    found = [(member["name"], at(member["offset"], member["length"])) for member in members]
    return at(offset, length) == sample.image and found == sample.members


def _same_target(stored: float, indexed: float) -> bool:
    return bool(np.float32(stored) == indexed) or (math.isnan(stored) and math.isnan(indexed))


def _difference(sample: Stored, expected: _Expected, row: int) -> str | None:
    key, labels, targets = expected.keys[row], expected.labels[row], expected.targets
    if sample.key not in (None, key):
        return f"the sample there is {sample.key}, where the index has {key}"
    if sample.labels != labels:
        return f"sample {key} has the labels {sample.labels[:10]}, where the index has {labels[:10]}"
    if fingerprint_of(sample.image) != expected.fingerprints[row]:
        return f"the image of sample {key} does not match its fingerprint"
    if targets and sample.target is not None and not _same_target(sample.target, targets[row]):
        return f"sample {key} has the target {sample.target:g}, where the index has {targets[row]:g}"
    return None


def check_shard(shard: File, stretches: list[Stretch]) -> Iterator[Problem]:
    """The verdict on a shard of which every sample was read."""
    stretches, end, checksum = sorted(stretches, key=lambda stretch: stretch.offset), 0, 0
    if problem := next((stretch.first_problem for stretch in stretches if stretch.first_problem), None):
        more = sum(stretch.bad_samples for stretch in stretches) - 1
        yield Problem(shard.path, f"{problem.cause} (and {more:,} more of its samples)") if more > 0 else problem
        return
    for stretch in stretches:
        if stretch.offset != end:
            break
        end, checksum = end + stretch.length, crc.combine(checksum, stretch.crc, stretch.length)
    if end != shard.bytes:
        yield Problem(shard.path, f"has bytes that the index does not account for, from byte {end:,} on")
    else:
        yield from check_checksum(shard, checksum)
