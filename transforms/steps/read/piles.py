"""The first pass of a shuffle of archives that are larger than memory, on a disk that is slow to seek.

A writer would have to wait for the disk at each of their records. But a sample's place in the order follows from its
identity, so the scan can deal each image into a pile: a scratch file for one range of the order. The writers then go
through the piles one after another. Only the rows' locations change, and so the shards do not.
"""

import os
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.inputs.base import Piles, ReadPlan
from shardwright.formats.sample import Numbers
from shardwright.storage import LOCAL, WHOLE_FILE, paths
from shardwright.storage.errors import DataError
from shardwright.storage.local.capacity import cache_room, free_disk, seek_seconds
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import hash_texts, keyed
from shardwright.transforms.steps.settings import Settings

# A local SSD answers within this many seconds, and serves scattered reads faster than it takes a copy: 400,000 faces
# take 12.5 s in one pass and 18 s in two. Spinning disks and network volumes take longer.
_QUICK_SEEK = 300e-6
_PILE_BYTES = 32 << 20
# With more, the kernel could not gather enough of each pile for a long write.
_MOST_PILES = 2048
# Beside the reading of a larger record, a seek costs little.
_LARGEST_RECORD = 1 << 20
_BYTES_AT_ONCE = 64 << 20


def plan_piles(inputs: ReadPlan, settings: Settings, say: Callable[[str], object]) -> Piles | None:
    """None where one pass will do, or has to."""
    # Writers that take re-encoded images, or few, or take them in order, do not search the archives.
    if settings.dry_run or settings.reencodes or settings.max_per_class or not settings.shuffle:
        return None
    size = inputs.local_archive_bytes
    if not size or size <= (memory := cache_room()) or seek_seconds(inputs.local_archive) < _QUICK_SEEK:
        return None
    shards, free = size * len(settings.formats), free_disk(settings.scratch_folder)
    reason = f"The archives ({size / 1e9:,.1f} GB) do not fit in memory ({memory / 1e9:,.1f} GB) and their disk is slow"
    if free < size + shards:
        say(
            f"{reason}. Shuffling them in two passes needs {(size + shards) / 1e9:,.1f} GB of disk for "
            f"{settings.scratch_folder}, and {free / 1e9:,.1f} GB are free. Each record is read where it lies instead, "
            "which is slower and gives the same shards."
        )
        return None
    say(f"{reason}. They are shuffled in two passes, through a temporary copy.")
    return Piles(min(-(-size // _PILE_BYTES), _MOST_PILES), shards)


def deal_into_piles(rows: pa.Table, piles: Piles, settings: Settings) -> pa.Table:
    """Copy the images of rows that were just scanned, and so are still in the page cache, and point at the copies."""
    lengths = columns.numbers(rows["length"])
    is_record = columns.live(rows) & (columns.numbers(rows["offset"]) != WHOLE_FILE)
    wanted = is_record & (lengths <= _LARGEST_RECORD) & columns.mask(pc.starts_with(rows["path"], "/"))
    lengths = lengths[wanted]
    if not len(lengths) or free_disk(settings.scratch_folder) - lengths.sum() < piles.keep_free:
        return rows
    records = rows.select(["identity", "path", "offset", "length"]).filter(wanted)
    order = keyed(hash_texts(records["identity"]), "order", settings.seed)
    numbers = ((order >> 32) * np.uint64(piles.files) >> 32).astype(np.int64)
    urls = [paths.join(settings.scratch_folder, f"{number:016x}.staged") for number in range(piles.files)]
    os.makedirs(settings.scratch_folder, exist_ok=True)
    offsets = [
        _append(_stored_bytes(records[some]), lengths[some], numbers[some], urls)
        for some in columns.portions(lengths, _BYTES_AT_ONCE)
    ]
    return columns.update(rows, wanted, path=pa.array(urls).take(numbers), offset=np.concatenate(offsets))


def _stored_bytes(records: pa.Table) -> list[bytes]:
    urls, offsets, lengths = (records[name].to_numpy().tolist() for name in ("path", "offset", "length"))
    found = [data or b"" for data in LOCAL.read_spans(list(zip(urls, offsets, lengths, [0] * len(urls))))]
    if list(map(len, found)) != lengths:
        url = next(url for url, data, length in zip(urls, found, lengths) if len(data) != length)
        raise DataError(f"{url} changed while it was being read. Run the build again.")
    return found


def _append(images: list[bytes], lengths: Numbers, numbers: Numbers, urls: list[str]) -> Numbers:
    """Add each image to its pile, and give its offset there."""
    by_pile = np.argsort(numbers, kind="stable")
    offsets = np.empty(len(images), np.int64)
    for here in np.split(by_pile, np.flatnonzero(columns.run_starts(numbers[by_pile]))[1:]):
        start = LOCAL.append(urls[numbers[here[0]]], b"".join([images[place] for place in here.tolist()]))
        offsets[here] = start + lengths[here].cumsum() - lengths[here]
    return offsets
