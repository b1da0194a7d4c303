"""What a build inherits: from --previous, from the build that it replaces, and from builds among its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwright.formats.dataset.description import Dataset, find_dataset, read_dataset
from shardwright.formats.inputs.base import ReadPlan
from shardwright.formats.outputs import OUTPUT_FORMATS
from shardwright.storage import paths
from shardwright.storage.errors import DataError, UsageError
from shardwright.transforms.steps.history.indexes import Build
from shardwright.transforms.steps.out import commit
from shardwright.transforms.steps.rows.field_values import LABEL
from shardwright.transforms.steps.settings import OFF, Settings

_MOST_ANCESTORS = 1000


@dataclass(frozen=True)
class Series:
    #: Including the inherited ones. `previous` is the first of the earlier builds.
    settings: Settings
    #: The folders of the builds whose splits are kept. Where they disagree, the first wins.
    earlier: tuple[str, ...] = ()
    ancestors: tuple[str, ...] = ()
    #: The number of samples in the first earlier build, without repeats.
    previous_samples: int = 0
    #: The names of the settings that were carried over.
    carried: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: Also true of a series' first build.
    is_member: bool = False
    #: The names and sizes of the files that RecordIO output takes along.
    companions: tuple[tuple[str, int], ...] = ()
    #: The names that --class-map gives. None if the user has switched it off, and so vouches for all names.
    mapped_names: tuple[str, ...] | None = ()

    def applied_to(self, settings: Settings) -> Settings:
        names = ("split", "group_by", "stratify", "previous", "drop_fields", "class_map")
        return replace(settings, **{name: getattr(self.settings, name) for name in names})


def is_out(folder: str, out: str) -> bool:
    return paths.contains(out, folder) and paths.contains(folder, out)


def named_previous(settings: Settings) -> Build | None:
    """--previous, unless that is OUT."""
    folder = settings.previous
    is_other = folder and folder != OFF and not is_out(folder, settings.out)
    return Build(folder, read_dataset(folder)) if folder and is_other else None


def earlier_builds(settings: Settings) -> list[Build]:
    """OUT comes first if its history covers --previous. Otherwise the user has named another, which then wins."""
    previous, existing = named_previous(settings), _series_build_in_out(settings)
    if previous and existing and _descends(existing.dataset, previous):
        return [existing]
    if previous and existing and settings.append:
        return [existing, previous]
    return [build for build in (previous, existing) if build]


def _series_build_in_out(settings: Settings) -> Build | None:
    """The build in OUT, if it belongs to a series."""
    if settings.previous == OFF:
        return None
    if (settings.overwrite or settings.append) and not settings.dry_run:
        commit.finish_interrupted_commit(settings.out)
    dataset = find_dataset(settings.out)
    if dataset and settings.append:
        return Build(settings.out, dataset)
    is_named = settings.previous and is_out(settings.previous, settings.out)
    if dataset is None or not (dataset.has_history() or is_named):
        return None
    # Without --overwrite OUT can only be found up to date or be repaired, which must not need its damaged files.
    usable = settings.overwrite or (dataset.source_digest and commit.is_whole(dataset, settings.out))
    return Build(settings.out, dataset) if usable else None


def _descends(dataset: Dataset, previous: Build) -> bool:
    if dataset.ancestors or dataset.changes is None:
        return previous.dataset.digest in dataset.ancestors
    # Format version 1 need not list the ancestors.
    return dataset.changes.previous == previous.folder and dataset.created > previous.dataset.created


def input_builds(inputs: Sequence[ReadPlan]) -> list[Build]:
    """The builds whose shards are read, whether the user named the build or the shards."""
    return builds_around({paths.parent(location) for plan in inputs for location in plan.locations})


def builds_around(shard_folders: set[str]) -> list[Build]:
    """Shards lie in their format's folder, or in a split's folder inside that."""
    near = shard_folders | set(map(paths.parent, shard_folders))
    folders = sorted({paths.parent(folder) for folder in near if paths.name(folder) in OUTPUT_FORMATS})
    return [Build(folder, dataset) for folder in folders if (dataset := _build_in(folder))]


def grouped_alike(builds: list[Build], settings: Settings) -> list[Build]:
    field = (settings.group_by or LABEL).casefold()
    return [
        build for build in builds if field != LABEL and (build.dataset.settings["group_by"] or "").casefold() == field
    ]


def _build_in(folder: str) -> Dataset | None:
    try:
        return find_dataset(folder)
    except DataError:
        return None  # Other tools write a dataset.json too.


def settle_series(settings: Settings, earlier: list[Build], packed: list[Build], inputs: Sequence[ReadPlan]) -> Series:
    """packed: the builds among the inputs. Raises UsageError if the builds disagree on a setting that is left open."""
    sources, notes = [*earlier[:1], *packed], []
    label_field = next((plan.label_field for plan in inputs if plan.label_field), None)
    given = {"group_by": settings.group_by, "stratify": ",".join(settings.stratify), "split": settings.split}
    chosen, carried = dict(given), []
    for name in given:
        # An input build's splits are given with its samples, so its shares have done their work.
        found = dict(_recorded(name, earlier[:1] if name == "split" else sources))
        if given[name]:
            chosen[name] = _recorded_spelling(str(given[name]), found) if name == "group_by" else given[name]
        elif found:
            chosen[name], note = _carried(name, found)
            carried.append(name)
            notes.append(note)
    if not settings.append and any(build.folder == settings.out for build in earlier):
        notes.append(f"The splits and history of the earlier build in OUT are kept. --previous {OFF} discards them.")
    for folder, dataset in earlier if settings.near_duplicates else ():
        if dataset.has_history() and not dataset.settings.get("near_duplicates"):
            notes.append(
                f"{folder} was built without --near-duplicates. Images that had left the series by then are known "
                "only by their bytes, unless an earlier build took their signatures."
            )
    dropped_by_inputs = {name for plan in inputs for name in plan.drop_fields}
    settled = replace(
        settings,
        previous=earlier[0].folder if earlier else None,
        split=chosen["split"],
        group_by=next(_fields([chosen["group_by"] or ""], label_field), None),
        stratify=tuple(dict.fromkeys(_fields((chosen["stratify"] or "").split(","), label_field))),
        drop_fields=(*settings.drop_fields, *sorted(dropped_by_inputs.difference(settings.drop_fields))),
    )
    ancestors = dict.fromkeys(digest for _, build in earlier for digest in (build.digest, *build.ancestors))
    return Series(
        settled,
        earlier=tuple(build.folder for build in earlier),
        ancestors=tuple(ancestors)[:_MOST_ANCESTORS],
        previous_samples=sum(split.samples - split.repeats for _, one in earlier[:1] for split in one.splits.values()),
        carried=tuple(carried),
        notes=tuple(notes),
        is_member=bool(earlier) or settings.previous not in (None, OFF),
        companions=tuple((file.name, file.size) for plan in inputs for file in plan.companions),
    )


def _recorded(name: str, builds: list[Build]) -> Iterator[tuple[str, str]]:
    """The setting as it would be typed, and a build that has it."""
    for folder, dataset in builds:
        value: Any = dataset.settings.get(name)
        if value and (name, str(value).strip().lower()) != ("split", "given"):
            yield ",".join(value) if name == "stratify" else value, folder


def _recorded_spelling(field: str, found: Mapping[str, str]) -> str:
    """Groups are remembered under their field's name, which therefore keeps its spelling."""
    return next((known for known in found if known.casefold() == field.casefold()), field)


def _carried(name: str, found: Mapping[str, str]) -> tuple[str, str]:
    option = f"--{name.replace('_', '-')}"
    if len(set(map(str.casefold, found))) > 1:
        choices = "".join(f"\n  {option} {value}: as {folder}" for value, folder in found.items())
        raise UsageError(f"The earlier builds were split in different ways. Choose one:{choices}\n  {option} {OFF}")
    value, folder = next(iter(found.items()))
    advice = f"Another {option} replaces it." if name == "split" else f"{option} {OFF} switches it off."
    return value, f"{option} {value} is carried over from {folder}. {advice}"


def _fields(names: list[str], label_field: str | None) -> Iterator[str]:
    for name in names:
        if name.casefold() in (LABEL, (label_field or LABEL).casefold()):
            yield LABEL
        elif name and name.casefold() != OFF:
            yield name
