"""The samples that an append writes, beside the shards that it keeps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.dataset.description import Appended, Changes, Dataset, Split
from shardwright.formats.outputs import OUTPUT_FORMATS, output_formats
from shardwright.formats.split_names import TRAIN
from shardwright.storage.errors import UsageError
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.append.keeping import Keeping
from shardwright.transforms.steps.shuffle.sharding import Load, Sharding, plan_sharding, shard_samples

# A rebuild is suggested when less of train than this was shuffled together.
_WELL_MIXED = 0.75
_NOTABLE_CLASS = 0.01


def kept_parts(rows: pa.Table, keeping: Keeping) -> tuple[pa.Table, np.ndarray]:
    """Each row's part if its shard stays, else 0. Kept parts come before the new ones, and count up to -1.

    The kept rows get their `number` in the split.
    """
    parts, numbers = np.zeros(len(rows), np.int64), columns.numbers(rows["number"]).copy()
    for name, old_parts in keeping.old_parts.items():
        places = columns.look_up(columns.numbers(rows["old_part"], -1), np.array(old_parts))
        here = (places >= 0) & columns.mask(pc.equal(rows["split"], name))
        parts[here] = places[here] - len(old_parts)
        numbers[here] += np.cumsum([0, *(file.samples for file in keeping.splits[name].index)])[places[here]]
    return columns.put(rows, number=numbers), parts


def plan_addition(split: str, whole: Load, samples: int, settings: Settings) -> Sharding:
    """The new shards, no larger than a full build's. A format with one file per split gets shards too."""
    size = shard_samples(whole, settings)
    sizing = replace(settings, shard_size=size, shards=None, shard_bytes=None)
    return plan_sharding(split, Load(*(amount * samples // whole.samples for amount in whole)), sizing)


def refuse_mass_removal(changes: Changes, settings: Settings) -> None:
    """Whoever gives --append only the new files would lose all the others."""
    before = changes.kept + changes.removed
    if 2 * (changes.removed - changes.remembered) > before and not settings.overwrite:
        raise UsageError(
            f"The input lacks {changes.removed:,} of the {before:,} samples in {settings.out}, which would be removed. "
            "--append takes the whole current input, not only what is new. If they are meant to go, add --overwrite."
        )


def describe_append(existing: Dataset, keeping: Keeping, splits: dict[str, Split]) -> Appended:
    """splits: after the append. Shard numbers keep rising, so that a name is never reused."""
    earlier = existing.appended or Appended(
        next_shards={name: max(split.shard_counts.values()) for name, split in existing.splits.items()},
        first_counts={name: split.shard_counts for name, split in existing.splits.items()},
    )
    kept = {name: split.shard_counts for name, split in keeping.splits.items()}
    new = {
        name: max(count - kept.get(name, {}).get(kind, 0) for kind, count in split.shard_counts.items())
        for name, split in splits.items()
    }
    return Appended(
        to=existing.digest,
        count=earlier.count + 1,
        samples_kept=sum(split.samples - split.repeats for split in keeping.splits.values()),
        next_shards=earlier.next_shards | {name: earlier.next_shards.get(name, 0) + new[name] for name in new},
        first_counts={name: split.shard_counts for name, split in splits.items()} | earlier.first_counts,
    )


def append_notes(existing: Dataset, keeping: Keeping, splits: dict[str, Split], tally: Tally) -> Iterator[str]:
    yield from keeping.notes
    before, kept, after = (
        sum(sum(split.shard_counts.values()) for split in some.values())
        for some in (existing.splits, keeping.splits, splits)
    )
    yield f"Shards: {kept:,} kept as they were, {before - kept:,} removed, {after - kept:,} written."
    for output in output_formats(tuple(existing.formats)):
        if output.one_file_a_split and any(split.shard_counts[output.name] > 1 for split in splits.values()):
            yield f"A split has several {OUTPUT_FORMATS[output.name]} files now. Your reader has to open all of them."
    if TRAIN in keeping.splits and (why := _poorly_mixed(splits[TRAIN], keeping.splits[TRAIN], tally)):
        yield f"A full rebuild (--overwrite in place of --append) would mix {TRAIN} noticeably better: {why}."


def _poorly_mixed(whole: Split, kept: Split, tally: Tally) -> str | None:
    added = whole.samples - kept.samples
    together = np.bincount([file.addition for file in kept.index], [file.samples for file in kept.index])
    if (share := max(added, together.max()) / whole.samples) < _WELL_MIXED:
        return f"no more than {share:.0%} of it was shuffled together"
    sizes, new = (
        {stratum: count for split, stratum, count in tally.items(topic) if split == TRAIN}
        for topic in (Topic.STRATA, Topic.ADDED_STRATA)
    )
    concentrated = sum(2 * count > sizes[stratum] > _NOTABLE_CLASS * whole.samples for stratum, count in new.items())
    if concentrated and 4 * added < whole.samples:
        return f"{concentrated:,} of its classes are mostly in the new shards"
    return None
