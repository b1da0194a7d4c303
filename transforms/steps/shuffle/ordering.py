"""The global shuffle. Rows are cut into ranges of a keyed hash; running totals over the ranges give exact places."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.outputs import output_format
from shardwright.formats.sample import Numbers, Reason
from shardwright.transforms.steps.batch import Batch, scatter, unpack
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.fetching import with_fingerprints
from shardwright.transforms.steps.rows.hashing import Hashes, hash_rows, keyed, mix
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.rows.work import Tagged
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.append.addition import kept_parts
from shardwright.transforms.steps.shuffle.append.keeping import Keeping
from shardwright.transforms.steps.shuffle.planning import Plan
from shardwright.transforms.steps.shuffle.sample_counts import count_samples
from shardwright.transforms.steps.shuffle.sharding import REJECTS

#: A split and a range of its order, or a split and one of its parts. Below 0, both are a part that is kept.
Slot = tuple[str, int]
_INPUT_RANGE_BITS = 17
_NO_LONGER_NEEDED = (
    "classes",
    "class_ids",
    "given_split",
    "earlier_split",
    "was_in_previous",
    "was_renamed",
    "stratum",
    "pixel_fields",
    "pictures",
    "annotation_set",
    "listed_fields",
    "target_field",
)
_IN_OTHER_SPLIT = Reason.COPY_IN_OTHER_SPLIT, Reason.GROUP_IN_OTHER_SPLIT, Reason.NEAR_DUPLICATE_IN_OTHER_SPLIT
# What is known of a row's image before it is written. The stamp stands in for the fingerprint of a large local file.
_IMAGE = "size", "sketch", "fingerprint", "stamp", "origin_fingerprint"
# All else that reaches the output from a row, directly or through the bytes that it points at.
_CONTENT = (
    *("uid", "number", "source", "place", "label"),
    *("labels", "box_labels", "boxes", "box_aspect", "captions", "fields", "members_hash", "group", "copy_set"),
    *("record_id", "record_id2", "reason", "detail", "target", "near_set"),
)


def _is_shuffled(split: str, settings: Settings) -> bool:
    return settings.shuffle and split != REJECTS


def _order(rows: pa.Table, split: str, settings: Settings, where: columns.Mask | slice = slice(None)) -> Hashes:
    if _is_shuffled(split, settings):
        return keyed(columns.numbers(rows["uid"])[where], "order", settings.seed)
    return columns.numbers(rows["position"])[where].astype(np.uint64)


def scatter_by_order(
    batch: Batch, buckets: int, keeping: Keeping | None = None, *, settings: Settings
) -> Iterator[tuple[Slot, Batch] | Tagged]:
    rows, tally = columns.with_at_least(unpack([batch]), ["near_set"]), Tally()
    kept = np.zeros(len(rows), np.int64)
    if keeping:
        rows, kept = kept_parts(rows, keeping)
        added = columns.select(rows.select(["split", "stratum"]), (kept == 0) & columns.live(rows))
        tally.add(Topic.ADDED_STRATA, added["split"], columns.numbers(added["stratum"]))
    else:  # An append has counted them already, to choose its shards.
        count_samples(rows, tally, settings)
    rows = columns.put(rows, **dict.fromkeys(_NO_LONGER_NEEDED))
    codes, names = columns.coded(pc.fill_null(rows["split"], REJECTS))
    splits: list[str] = names.to_pylist()
    ranges = np.empty(len(rows), np.int64)
    for code, split in enumerate(splits):
        here = codes == code
        order = _order(rows, split, settings, here)
        shuffled = _is_shuffled(split, settings)
        ranges[here] = (order >> 32) * np.uint64(buckets) >> 32 if shuffled else order >> _INPUT_RANGE_BITS
    ranges = np.where(kept, kept, ranges)
    tally.add(Topic.RANGES, pa.DictionaryArray.from_arrays(codes, names), ranges)
    first = int(kept.min())
    for key, piece in scatter(rows, (ranges - first) * len(splits) + codes):
        yield (splits[key % len(splits)], key // len(splits) + first), piece
    yield from tally.emit(buckets)


def cut_into_parts(
    item: tuple[Slot, Iterable[Batch]], plan: Plan, buckets: int, *, settings: Settings
) -> Iterator[tuple[Slot, Batch] | Tagged]:
    (split, number), rows, tally = item[0], unpack(item[1]), Tally()
    if number < 0:
        rows, parts = columns.put(rows, repeat=np.zeros(len(rows), bool)), np.full(len(rows), number)
    else:
        rows, parts = _numbered(columns.take(rows, np.argsort(_order(rows, split, settings))), item[0], plan)
        for name in plan.shardings[split].joined_formats:
            lengths = output_format(name).expected_lengths(rows, plan.outline.contents)
            tally.add(Topic.PART_BYTES, f"{name}/{split}", parts, lengths)
    for part, piece in scatter(rows, parts - parts.min()):
        yield (split, part + int(parts.min())), piece
    # Mixed, or two rows could swap their labels and leave the sum as it was.
    hashes = mix(hash_rows(rows[name] for name in _CONTENT))
    tally.add(Topic.ANNOTATION_HASHES, split, parts, hashes.view(np.int64))
    tally.add(Topic.PART_HASHES, split, parts, mix(hashes + hash_rows(rows[name] for name in _IMAGE)).view(np.int64))
    if split == REJECTS:
        tally.add(Topic.IMAGE_HASHES, amount=hash_rejected_images(rows))
    elif rows["fingerprint"].null_count:
        tally.add(Topic.UNHASHED_IMAGES, amount=rows["fingerprint"].null_count)
    else:
        tally.add(Topic.IMAGE_HASHES, amount=_hash_checked_images(rows))
    yield from tally.emit(buckets)


def hash_rejected_images(rejects: pa.Table) -> int:
    """Those that lost to another split count too: a rerun that recalls its own splits may leave out others."""
    rows = columns.select(rejects, columns.has_reason(rejects, *_IN_OTHER_SPLIT))
    return _hash_checked_images(with_fingerprints(rows, np.ones(len(rows), bool))) if len(rows) else 0


def _hash_checked_images(rows: pa.Table) -> int:
    return hash_images(rows, columns.input_fingerprints(rows), rows["fingerprint"])


def hash_images(rows: pa.Table, given: pa.ChunkedArray, stored: pa.ChunkedArray) -> int:
    """From the fingerprints of the input's images and of the stored ones. It adds up over parts, modulo 2 ** 64."""
    hashes = mix(hash_rows([rows["uid"], given, stored]))
    return int(hashes[~columns.mask(rows["repeat"])].view(np.int64).sum())


def _numbered(rows: pa.Table, order_range: Slot, plan: Plan) -> tuple[pa.Table, Numbers]:
    """The rows with their repeats, and the part of each."""
    ranks = plan.range_starts[order_range] + np.arange(len(rows))
    parts, numbers, is_repeated = plan.shardings[order_range[0]].locate(ranks)
    rows = columns.put(rows, number=numbers, repeat=np.zeros(len(rows), bool))
    if is_repeated.any():
        repeats = columns.select(rows, is_repeated)
        repeats = columns.put(repeats, number=numbers[is_repeated] + 1, repeat=np.ones(len(repeats), bool))
        rows, parts = pa.concat_tables([rows, repeats]), np.append(parts, parts[is_repeated])
    return rows, parts
