"""Choosing the shards that stay: those whose samples are all unchanged, unless too many small ones have piled up."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from shardwright.formats.dataset.description import Dataset, File, Split, dataset_as_of
from shardwright.formats.outputs import output_format, output_formats
from shardwright.formats.split_names import TRAIN
from shardwright.transforms.steps.batch import Batch
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.contents import contents_of
from shardwright.transforms.steps.shuffle.sharding import loads_of, shard_samples
from shardwright.transforms.steps.split.classes import Census

MOST_SMALL_SHARDS = 8


@dataclass(frozen=True)
class Keeping:
    #: When the dataset in OUT was made.
    created: str
    #: What stays of each split. Its index files give the samples' places in the shards, and are then replaced.
    splits: dict[str, Split]
    #: By split, the numbers that those index files had.
    old_parts: dict[str, list[int]]
    notes: list[str]


class Run(NamedTuple):
    """Parts of a split that stay or go together: no file of any format reaches beyond them."""

    parts: range
    shards: dict[str, list[File]]
    #: Without repeats.
    samples: int


def choose_shards(
    _: bytes, sums: Iterable[Batch], census: Census, *, settings: Settings, created: str, missing: set[str]
) -> Iterator[Keeping]:
    """missing: the paths of the files that OUT has lost."""
    tally, settings = Tally.of(sums), census.series.applied_to(settings)
    existing, totals = dataset_as_of(settings.out, created), tally.by_name(Topic.SPLIT_SAMPLES)
    keeping = Keeping(created, {}, {}, [])
    if not totals:  # The plan says why nothing is left.
        yield keeping
        return
    contents = contents_of(tally, census.label_kind, sum(totals.values()), settings)
    if not all(output.can_mix(existing.contents, contents) for output in output_formats(settings.formats)):
        keeping.notes.append("All shards are rewritten, because the samples have other kinds of labels or fields.")
    elif _renames_a_class(existing, census):
        keeping.notes.append("All shards are rewritten, because a class id has another name.")
    else:
        samples, outdated, image_bytes = (
            {(split, part): amount for split, part, amount in tally.items(topic)}
            for topic in (Topic.OLD_SAMPLES, Topic.OUTDATED_SAMPLES, Topic.OLD_IMAGE_BYTES)
        )
        loads = loads_of(tally, totals, contents, settings)
        for name in existing.splits.keys() & totals:
            split, readers = existing.splits[name], (settings.world_size if name == TRAIN else None) or 1
            runs = [
                run
                for run in _runs(split, [samples[name, part] for part in range(len(split.index))], readers)
                if not any(outdated[name, part] for part in run.parts)
                and missing.isdisjoint(paths_with_offsets(run.shards))
            ]
            full = shard_samples(loads[name], settings) * readers
            if runs := without_merged(runs, totals[name], full, readers):
                parts = keeping.old_parts[name] = [part for run in runs for part in run.parts]
                keeping.splits[name] = _joined(runs, split, sum(image_bytes[name, part] for part in parts))
    yield keeping


def _renames_a_class(existing: Dataset, census: Census) -> bool:
    """Some formats store class names in their shards."""
    classes = census.classes.table()
    names = zip(map(str, classes["id"].to_pylist()), classes["name"].to_pylist())
    return any(existing.classes.get(number, name) != name for number, name in names)


def _runs(split: Split, samples: list[int], readers: int) -> Iterator[Run]:
    """With several readers, a run has a shard for each, so that they still get equal shares."""
    ends = {
        name: {end: count for count, end in enumerate(accumulate(shard.samples for shard in shards), 1)}
        for name, shards in split.shards.items()
    }
    first, taken = 0, dict.fromkeys(ends, 0)
    for stop, end in enumerate(accumulate(file.samples for file in split.index), 1):
        if all(end in counts and not counts[end] % readers for counts in ends.values()):
            shards = {name: split.shards[name][taken[name] : ends[name][end]] for name in ends}
            yield Run(range(first, stop), shards, sum(samples[first:stop]))
            first, taken = stop, {name: ends[name][end] for name in ends}


def paths_with_offsets(shards: Mapping[str, list[File]]) -> Iterator[str]:
    for name, files in shards.items():
        offsets_file = output_format(name).offsets_file
        for file in files:
            yield from (file.path, offsets_file.path(file.path)) if offsets_file else (file.path,)


def without_merged(runs: list[Run], total: int, full: int, readers: int) -> list[Run]:
    """Leave out the small runs that join the new samples. total: the split's samples. full: those of a full run.

    Beyond the first, a run is merged only into at least as many samples, so that each is rewritten few times.
    """
    added, merged = total - sum(run.samples for run in runs), set[range]()
    small = sum(2 * run.samples < full for run in runs)
    for run in sorted(runs, key=lambda run: run.samples) if added else ():
        is_due = small - len(merged) >= MOST_SMALL_SHARDS or added < readers
        if not is_due and not (merged and run.samples <= added and 2 * added < full):
            break
        added += run.samples
        merged.add(run.parts)
    return [run for run in runs if run.parts not in merged]


def _joined(runs: list[Run], split: Split, image_bytes: int) -> Split:
    index = [split.index[part] for run in runs for part in run.parts]
    shards = {name: [shard for run in runs for shard in run.shards[name]] for name in split.shards}
    samples = sum(file.samples for file in index)
    repeats = samples - sum(run.samples for run in runs)
    return Split(samples, repeats, image_bytes, {name: len(files) for name, files in shards.items()}, shards, index)
