"""Finding an image, group or near-duplicate set in two splits. Hashes go into bucket files that fit in memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from shardwright.formats.dataset.stored import stored_fingerprints
from shardwright.formats.sample import HASH, Numbers
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.field_values import with_groups

IMAGE, GROUP, NEAR_SET = "image", "group", "near-duplicate set"
BUCKET_SAMPLES = 1_000_000
_HALVES = np.dtype([("high", "<u8"), ("low", "<u8")])
_ENTRY = np.dtype([("high", "<u8"), ("low", "<u8"), ("part", "<u4"), ("row", "<u4")])


class Spill(NamedTuple):
    folder: str
    buckets: int
    #: The index column that has each sample's group, and the field to take from it if that is `fields`.
    group_column: str | None = None
    group_field: str | None = None
    has_near_sets: bool = False

    @property
    def kinds(self) -> list[str]:
        return [IMAGE] + [GROUP] * bool(self.group_column) + [NEAR_SET] * self.has_near_sets

    @property
    def columns(self) -> list[str]:
        """Of the index, besides the fingerprints."""
        return list(filter(None, [self.group_column])) + ["near_set"] * self.has_near_sets


class Leak(NamedTuple):
    """Images, groups or near-duplicate sets that two splits share."""

    what: str
    splits: tuple[int, int]
    count_in_both: int
    #: One such sample in each split, as the number of an index file and a row in it.
    example: tuple[tuple[int, int], tuple[int, int]]


def spill_hashes(index_rows: pa.Table, part: int, spill: Spill) -> int:
    """Gives the number of samples that have a group."""
    _spill(IMAGE, stored_fingerprints(index_rows), np.arange(len(index_rows)), part, spill)
    if spill.has_near_sets:
        _spill_sets(NEAR_SET, index_rows["near_set"], part, spill)
    if spill.group_field:
        rows = columns.put(index_rows.select(["fields"]), reason=None, detail=None, listed_fields=None)
        return _spill_sets(GROUP, with_groups(rows, spill.group_field)["group"], part, spill)
    return _spill_sets(GROUP, index_rows[spill.group_column], part, spill) if spill.group_column else 0


def _spill_sets(what: str, sets: pa.ChunkedArray, part: int, spill: Spill) -> int:
    """The first row of each set stands for it. Gives the number of rows that are in a set."""
    codes, names = columns.coded(sets.cast(pa.string()))
    firsts = np.unique(codes, return_index=True)[1][sets.null_count > 0 :]
    if len(names):
        _spill(
            what, pa.array([xxh3_128_digest(name.encode()) for name in names.to_pylist()], HASH), firsts, part, spill
        )
    return int(len(sets) - sets.null_count)


def _spill(what: str, hashes: pa.Array, rows: Numbers, part: int, spill: Spill) -> None:
    halves = np.frombuffer(hashes.buffers()[1], _HALVES, len(hashes), _HALVES.itemsize * hashes.offset)
    entries = np.empty(len(halves), _ENTRY)
    entries[["high", "low"]], entries["part"], entries["row"] = halves, part, rows
    buckets = entries["low"] % np.uint64(spill.buckets)
    order = np.argsort(buckets)
    numbers, starts = np.unique(buckets[order], return_index=True)
    for bucket, some in zip(numbers.tolist(), np.split(entries[order], starts[1:])):
        with open(Path(spill.folder, f"{what}-{bucket}-{os.getpid()}"), "ab") as file:
            file.write(some.tobytes())


def find_leaks(bucket: int, what: str, spill: Spill, split_of_part: list[int]) -> Iterator[Leak]:
    entries = np.frombuffer(
        b"".join(path.read_bytes() for path in Path(spill.folder).glob(f"{what}-{bucket}-*")), _ENTRY
    )
    highs = np.sort(entries["high"])
    copies = entries[np.isin(entries["high"], highs[1:][highs[1:] == highs[:-1]])]
    # Parts are numbered split by split, so this also brings each image's copies in one split together.
    copies = copies[np.lexsort([copies[name] for name in ("row", "part", "low", "high")])]
    splits = np.array(split_of_part)[copies["part"]]
    same_image = (copies["high"][1:] == copies["high"][:-1]) & (copies["low"][1:] == copies["low"][:-1])
    at = np.flatnonzero(same_image & (splits[1:] != splits[:-1]))
    pairs = np.stack([splits[at], splits[at + 1]], axis=1)
    for pair, first, count in zip(*np.unique(pairs, axis=0, return_index=True, return_counts=True)):
        one, other = copies[["part", "row"]][at[first] : at[first] + 2].tolist()
        yield Leak(what, (int(pair[0]), int(pair[1])), int(count), (one, other))
