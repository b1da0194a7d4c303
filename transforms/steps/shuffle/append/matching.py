"""Today's samples meet the index of the dataset in OUT, to find those that a shard holds just as they are now."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwright.formats.dataset.stored import FINGERPRINT_COLUMNS, stored_fingerprints
from shardwright.transforms.steps.batch import Batch, pack, scatter_by_hash, unpack
from shardwright.transforms.steps.history.indexes import IndexJob
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.fetching import with_fingerprints
from shardwright.transforms.steps.rows.hashing import Hashes, hash_rows
from shardwright.transforms.steps.rows.routing import Group, Joined, both_sides, to_join
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.rows.work import Tagged
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.sample_counts import count_samples

# The columns that end up in a shard, except the key, which follows from the uid, and the image's bytes.
_RECORD = (
    *("split", "size", "label", "labels", "boxes", "box_labels", "captions", "fields", "target"),
    *("members_hash", "record_id", "record_id2"),
)


def _record_hashes(rows: pa.Table) -> Hashes:
    return hash_rows(rows[name] for name in _RECORD)


def scatter_index(job: IndexJob, buckets: int) -> Iterator[tuple[int, Joined]]:
    for _, part, fetched in job.fetch():
        index = fetched.read(["uid", "repeat", *FINGERPRINT_COLUMNS, *_RECORD])
        entries = columns.put(
            index.select(["uid", "split", "size"]),
            record=_record_hashes(index),
            fingerprint=stored_fingerprints(index),
            old_part=np.full(len(index), part),
            number=np.arange(len(index)),
        ).filter(~columns.mask(index["repeat"]))
        yield from to_join(scatter_by_hash(entries, columns.numbers(entries["uid"]), buckets))


def scatter_by_uid(batch: Batch, buckets: int) -> Iterator[tuple[int, Batch]]:
    rows = unpack([batch])
    # Rejects go by position, since a broken input may give all of them one identity.
    positions = columns.numbers(rows["position"]).astype(np.uint64)
    return scatter_by_hash(rows, np.where(columns.live(rows), columns.numbers(rows["uid"]), positions), buckets)


def match_samples(item: Group, buckets: int, *, settings: Settings) -> Iterator[Batch | Tagged]:
    """An unchanged sample gets its `old_part`, and its `number` in that part."""
    (rows, entries), tally = both_sides(item), Tally()
    is_matched = np.zeros(0 if entries is None else len(entries), bool)
    if rows is not None:
        rows = columns.with_at_least(rows, [*stage_columns.APPEND, "number", "near_set"])
        if entries is not None:
            rows, unchanged, entry = _unchanged(rows, entries)
            found = entries.take(entry)
            rows = columns.update(rows, unchanged, old_part=found["old_part"], number=found["number"])
            is_matched[entry] = True
        count_samples(rows, tally, settings)
        tally.add(Topic.SPLIT_SAMPLES, rows["split"].filter(columns.live(rows)))
        yield pack(rows)
    if entries is not None:
        splits, parts = entries["split"], columns.numbers(entries["old_part"])
        tally.add(Topic.OLD_SAMPLES, splits, parts)
        tally.add(Topic.OLD_IMAGE_BYTES, splits, parts, columns.numbers(entries["size"]))
        tally.add(Topic.OUTDATED_SAMPLES, splits, parts, ~is_matched)
    yield from tally.emit(buckets)


def _unchanged(rows: pa.Table, entries: pa.Table) -> tuple[pa.Table, columns.Mask, np.ndarray]:
    """The rows with the fingerprints that it took to tell, those that are unchanged, and the entries of those."""
    entry = columns.look_up(columns.numbers(rows["uid"]), columns.numbers(entries["uid"]))
    alike = (entry >= 0) & columns.live(rows) & (_record_hashes(rows) == columns.numbers(entries["record"])[entry])
    rows = with_fingerprints(rows, alike)
    alike &= hash_rows([rows["fingerprint"]]) == hash_rows([entries["fingerprint"]])[entry]
    return rows, alike, entry[alike]
