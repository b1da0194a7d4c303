"""The changed samples with their text. Two indexes have them in unrelated orders, so they meet in scratch files."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from shardwright.formats.sample import Numbers
from shardwright.pipelines.diffing.matching import ABSENT
from shardwright.pipelines.indexed import SAMPLE_COLUMNS, Index, IndexedSample
from shardwright.pipelines.scratch import scratch_folder

#: Pairs whose text is in memory at one time.
BUCKET_PAIRS = 20_000
_LINE = msgspec.json.Decoder(tuple[int, IndexedSample])

Side = tuple[Index, Numbers]


def paired_samples(old: Side, new: Side) -> Iterator[tuple[IndexedSample | None, IndexedSample | None]]:
    """Each side is an index and, for each pair, a row of it or ABSENT."""
    count = len(old[1])
    with scratch_folder() as scratch:
        _partition(*old, Path(scratch, "old"))
        _partition(*new, Path(scratch, "new"))
        for bucket, start in enumerate(range(0, count, BUCKET_PAIRS)):
            before, after = (_read_partition(Path(scratch, side, str(bucket))) for side in ("old", "new"))
            yield from ((before.get(pair), after.get(pair)) for pair in range(count)[start : start + BUCKET_PAIRS])


def _partition(index: Index, rows: Numbers, folder: Path) -> None:
    folder.mkdir()
    files, pairs = index.files, np.flatnonzero(rows != ABSENT)
    starts = np.cumsum([0, *(file.samples for file in files)])
    homes = np.searchsorted(starts, rows[pairs], side="right") - 1
    needed, counts = np.unique(homes, return_counts=True)
    by_file = np.split(pairs[np.argsort(homes, kind="stable")], np.cumsum(counts)[:-1])
    for number, own, table in zip(needed, by_file, index.read([files[n] for n in needed], SAMPLE_COLUMNS)):
        for some in np.split(own, np.flatnonzero(np.diff(own // BUCKET_PAIRS)) + 1):
            samples = map(index.sample, table.take(rows[some] - starts[number]).to_pylist())
            with (folder / str(some[0] // BUCKET_PAIRS)).open("ab") as file:
                # A list, since msgspec 0.19 never frees what another iterable gives it.
                file.write(msgspec.json.Encoder().encode_lines(list(zip(some.tolist(), samples))))


def _read_partition(path: Path) -> dict[int, IndexedSample]:
    return dict(_LINE.decode_lines(path.read_bytes())) if path.exists() else {}
