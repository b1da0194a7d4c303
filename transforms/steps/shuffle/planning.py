"""The plan of a build: everything about it that is known before a shard is written."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from shardwright.formats.dataset.description import Changes, Copies, Dataset, Rejects, Split, dataset_as_of
from shardwright.formats.dataset.near_duplicates import ExampleSet
from shardwright.formats.outputs.tfrecord_namings import refuse_misfit
from shardwright.formats.sample import EXPECTED, LabelKind, Numbers
from shardwright.formats.split_names import display_rank
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.batch import Batch, pack
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import digest_of
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic, Trait
from shardwright.transforms.steps.rows.work import Count, Counter
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.accounts import annotations_of, remarks_of
from shardwright.transforms.steps.shuffle.append.addition import (
    append_notes,
    describe_append,
    plan_addition,
    refuse_mass_removal,
)
from shardwright.transforms.steps.shuffle.append.keeping import Keeping
from shardwright.transforms.steps.shuffle.contents import contents_of, format_notes, refuse_large_labels
from shardwright.transforms.steps.shuffle.sharding import REJECTS, Load, Sharding, loads_of, plan_sharding
from shardwright.transforms.steps.split.classes import Census
from shardwright.transforms.steps.split.split_counts import inexactness, samples_by_class, split_notes

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class Plan:
    #: dataset.json, as yet without its classes and files.
    outline: Dataset
    #: classes.parquet: id, name, and samples_<split> for each split.
    classes: Batch
    shardings: dict[str, Sharding]
    #: How many rows of its split come before each range of the order.
    range_starts: dict[tuple[str, int], int]
    #: What an append keeps of each split. The shardings are then those of the other samples.
    kept: dict[str, Split]
    #: For the report.
    near_examples: tuple[ExampleSet, ...]


def plan_shards(
    _: bytes, sums: Iterable[Batch], census: Census, keeping: Keeping | None = None, *, settings: Settings
) -> Iterator[Plan | Count]:
    tally, series, settings = Tally.of(sums), census.series, census.series.applied_to(settings)
    range_starts, totals, new = {}, defaultdict[str, int](int), defaultdict[str, int](int)
    for split, number, count in tally.items(Topic.RANGES):
        totals[split] += count
        if number >= 0:
            range_starts[split, number] = new[split]
            new[split] += count
    rejects = _rejects(tally)
    inputs = sum(totals.values())
    _refuse_too_many(rejects, inputs, settings)
    classes = census.classes.table()
    refuse_large_labels(columns.numbers(classes["id"])[columns.numbers(classes["samples"]) > 0], settings)
    contents = contents_of(tally, census.label_kind, inputs - rejects.total, settings)
    loads, kept = loads_of(tally, totals, contents, settings), keeping.splits if keeping else {}
    shardings = {
        name: plan_addition(name, loads[name], count, settings)
        if keeping and name != REJECTS
        else plan_sharding(name, loads[name], settings)
        for name, count in new.items()
    }
    splits = {
        name: _split(loads[name], shardings.get(name), kept.get(name), settings)
        for name in sorted(loads.keys() - {REJECTS}, key=display_rank)
    }
    pngs = 0 if settings.image_format else tally.by_name(Topic.IMAGE_FORMATS).get("png", 0)
    refuse_misfit(contents, int(columns.numbers(classes["id"]).max(initial=0)), pngs)
    by_class = samples_by_class(tally, list(splits), census)
    weights = census.shares or {}
    outline = Dataset(
        name=settings.name,
        settings=settings.recorded(),
        formats=list(settings.formats),
        shares={name: weight / sum(weights.values()) for name, weight in weights.items()} or None,
        inputs=inputs,
        splits=splits,
        rejects=rejects,
        copies=Copies(**tally.by_name(Topic.COPIES)),
        near_duplicates=census.near_duplicates,
        changes=_changes(tally, inputs - rejects.total, series.previous_samples, settings),
        beyond_exact_shares=inexactness(tally, list(splits), census),
        annotations=annotations_of(tally),
        remarks=remarks_of(tally),
        notes=[
            *census.notes,
            *_notes(tally, classes, by_class, splits, census),
            *format_notes(tally, contents, settings),
        ],
        size_histogram={bits: count for _, bits, count in tally.items(Topic.SIZES)},
        contents=contents,
        label_kind=census.label_kind.name.lower(),
        bare_labels=census.bare_labels,
    )
    if series.is_member:
        outline.ancestors = list(series.ancestors)
        outline.source_digest = digest_of(outline.settings, census.sources, series.companions)
    if keeping and outline.changes:
        refuse_mass_removal(outline.changes, settings)
        existing = dataset_as_of(settings.out, keeping.created)
        outline.appended = describe_append(existing, keeping, splits)
        outline.notes += append_notes(existing, keeping, splits, tally)
    counts = {f"samples_{name}": by_class[:, place] for place, name in enumerate(splits)}
    counted = pack(columns.put(classes.select(["id", "name"]), **counts))
    yield Plan(outline, counted, shardings, range_starts, kept, census.near_examples)
    yield Count(Counter.SAMPLES_PLANNED, sum(split.samples for split in splits.values()))
    yield Count(Counter.REJECTS, rejects.total)


def described(plan: Plan) -> Dataset:
    """A copy of the outline with its classes, which are too many to send to every worker."""
    dataset = copy.deepcopy(plan.outline)
    dataset.classes = class_names(plan)
    return dataset


def class_names(plan: Plan) -> dict[str, str]:
    """By id."""
    classes = plan.classes.table()
    return dict(zip(classes["id"].cast(pa.string()).to_pylist(), classes["name"].to_pylist()))


def _split(load: Load, sharding: Sharding | None, kept: Split | None, settings: Settings) -> Split:
    repeats = sum(some.repeats for some in (sharding, kept) if some)
    shard_counts = {
        name: (sharding.placement(0, name).files if sharding else 0) + (kept.shard_counts[name] if kept else 0)
        for name in settings.formats
    }
    return Split(load.samples + repeats, repeats, load.image_bytes, shard_counts)


def _rejects(tally: Tally) -> Rejects:
    by_reason = dict(sorted(tally.by_name(Topic.REJECTS).items(), key=lambda item: (item[0] in EXPECTED, -item[1])))
    examples = tally.first_examples(Topic.REJECT_EXAMPLES)
    unexpected = sum(count for reason, count in by_reason.items() if reason not in EXPECTED)
    return Rejects(sum(by_reason.values()), unexpected, by_reason, {reason: examples[reason] for reason in by_reason})


def _refuse_too_many(rejects: Rejects, inputs: int, settings: Settings) -> None:
    causes = "".join(
        f"\n  {count:,} {reason}; the first is {rejects.examples[reason]}"
        for reason, count in rejects.by_reason.items()
    )
    if rejects.total == inputs:
        raise DataError(f"There are no samples to write: all {inputs:,} inputs were left out.{causes}")
    if rejects.unexpected > settings.allowed_rejects(inputs):
        raise DataError(
            f"{rejects.unexpected:,} of {inputs:,} inputs are bad, more than --max-rejects {settings.max_rejects} "
            f"allows, so nothing was published.{causes}\nFix the input, or raise --max-rejects to build without them."
        )


def _changes(tally: Tally, samples: int, before: int, settings: Settings) -> Changes | None:
    if settings.previous is None:
        return None
    having = tally.by_name(Topic.TRAITS)
    kept, remembered, renamed = (having.get(trait, 0) for trait in (Trait.KEPT, Trait.REMEMBERED, Trait.RENAMED))
    return Changes(settings.previous, kept, samples - kept, before - kept, remembered, renamed)


def _notes(
    tally: Tally, classes: pa.Table, by_class: Numbers, splits: dict[str, Split], census: Census
) -> Iterator[str]:
    lost = classes["name"].filter((columns.numbers(classes["inputs"]) > 0) & (by_class.sum(axis=1) == 0))
    if len(lost):
        more = f" and {len(lost) - _NAMES_SHOWN:,} more" if len(lost) > _NAMES_SHOWN else ""
        yield f"Classes that lost all their samples: {', '.join(lost[:_NAMES_SHOWN].to_pylist())}{more}."
    yield from split_notes(tally, list(splits), census)
    if census.label_kind == LabelKind.SINGLE and census.unlabelled:
        yield f"{census.unlabelled:,} samples have no label, and are written with the label -1."
