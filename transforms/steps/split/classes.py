"""The census of classes, and what it settles for the whole build: class ids, the kind of label, the kind of split."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.dataset.description import read_dataset
from shardwright.formats.dataset.near_duplicates import ExampleSet, NearDuplicates
from shardwright.formats.sample import LabelKind, Numbers
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.batch import Batch, pack
from shardwright.transforms.steps.history.series import Series
from shardwright.transforms.steps.near.counting import examples_of, near_duplicates_of
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.field_values import LABEL
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shaping.spellings import refuse_respellings
from shardwright.transforms.steps.split.bins import settle_strata
from shardwright.transforms.steps.split.scheme import Scheme, choose_scheme

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


@dataclass(frozen=True)
class Census:
    #: Sorted by id: name, id, mention (what the rows call the class), samples, and inputs (rejects included).
    classes: Batch
    label_kind: LabelKind
    bare_labels: bool
    samples: int
    unlabelled: int
    scheme: Scheme
    #: By split with a share: about how many samples it still lacks, beside those that are fixed.
    vacancies: tuple[int, ...]
    #: The fields that stratify the split, each with the numbers at which its bins start.
    strata: Mapping[str, tuple[float, ...]]
    series: Series
    #: In a series: a hash of the rows before they were split.
    sources: int
    notes: tuple[str, ...]
    near_duplicates: NearDuplicates | None
    near_examples: tuple[ExampleSet, ...]

    @property
    def settings(self) -> Settings:
        return self.series.settings

    @property
    def shares(self) -> Mapping[str, int] | None:
        return self.scheme.shares

    @property
    def balances(self) -> bool:
        """Whether a sample counts under several features, so that filling each class's quotas will not do."""
        by_class = list(self.strata) == [LABEL] and (
            self.label_kind <= LabelKind.SINGLE or self.settings.group_by == LABEL
        )
        return len(self.shares or ()) > 1 and not by_class


def take_census(impulse: bytes, sums: Iterable[Batch], *, series: Series, is_archive: bool) -> Iterator[Census]:
    tally = Tally.of(sums)
    naming = tally.by_name(Topic.NAMING)
    names, _, samples = tally.entries(Topic.CLASS_SAMPLES)
    input_names, _, inputs = tally.entries(Topic.CLASS_INPUTS)
    classes = pa.table(
        {"name": names, "mention": names, "samples": samples, "inputs": inputs[columns.places_in(names, input_names)]}
    )
    bare = "bare" in naming
    if len(naming) > 1:
        _refuse_mixed_naming(tally)
    if not bare and series.mapped_names is not None:
        refuse_respellings(classes, _deliberate_names(tally, series))
    notes = [*tally.by_name(Topic.NOTES), *series.notes]
    if series.earlier:
        classes, bare = _with_earlier_ids(classes, bare, series.earlier)
    else:
        classes = columns.put(classes, id=_fresh_ids(names, bare, tally, notes))
    total, is_carried = tally.total(Topic.LABEL_KINDS), "split" in series.carried
    given = tally.by_name(Topic.GIVEN_SPLITS)
    scheme = choose_scheme(given, total, series.settings.split, is_carried=is_carried, is_archive=is_archive)
    strata = settle_strata(tally, series, notes)
    yield Census(
        classes=pack(classes.sort_by("id")),
        label_kind=LabelKind(max((kind for _, kind, _ in tally.items(Topic.LABEL_KINDS)), default=0)),
        bare_labels=bare,
        samples=total,
        unlabelled=tally.total(Topic.UNLABELLED),
        scheme=scheme,
        vacancies=_vacancies(
            scheme, total - sum(given[word] for word in scheme.names), tally.by_name(Topic.EARLIER_SPLITS)
        ),
        strata=strata,
        series=series,
        sources=tally.total(Topic.SOURCES),
        notes=(*notes, *scheme.notes),
        near_duplicates=near_duplicates_of(tally, scheme.names, scheme.shares, series.settings),
        near_examples=examples_of(tally),
    )


def _vacancies(scheme: Scheme, samples: int, fixed: Mapping[str, int]) -> tuple[int, ...]:
    shares = scheme.shares or {}
    whole = sum(shares.values())
    return tuple(max(samples * weight // whole - fixed.get(name, 0), 0) + 1 for name, weight in shares.items())


def _deliberate_names(tally: Tally, series: Series) -> pa.Array:
    """Those that the class map, an earlier build or the input's own ids tell apart."""
    earlier = (name for folder in series.earlier for name in read_dataset(folder).classes.values())
    named = pa.array([*(series.mapped_names or ()), *earlier], pa.string())
    return pa.concat_arrays([named, tally.entries(Topic.INPUT_IDS)[0].cast(pa.string())])


def _refuse_mixed_naming(tally: Tally) -> None:
    naming = tally.by_name(Topic.NAMING)
    raise DataError(
        f"{naming['bare']:,} labels are bare numbers and {naming['named']:,} have class names, so there is no "
        "telling which of them mean the same class. Give all inputs class names, or build them apart."
    )


def _fresh_ids(names: pa.Array, bare: bool, tally: Tally, notes: list[str]) -> Numbers:
    if bare or not tally.total(Topic.NAMING):
        return columns.numbers(names.cast(pa.int64()))
    numbered, ids, _ = tally.entries(Topic.INPUT_IDS)
    one_each = len(numbered) == len(names) == len(pc.unique(numbered))
    if one_each and np.array_equal(np.sort(ids), np.arange(len(names))):
        return ids[columns.places_in(names, numbered)]
    if len(numbered):
        notes.append("Classes are numbered by sorted name, as the input's ids do not run from 0, one to a name.")
    return _ranks(names)


def _ranks(names: pa.Array) -> Numbers:
    return np.argsort(pc.sort_indices(names).to_numpy())


def _with_earlier_ids(classes: pa.Table, bare: bool, folders: Sequence[str]) -> tuple[pa.Table, bool]:
    """With them, whether the labels are bare. Every earlier class stays, so that its id is never used again."""
    folder, (earlier, *others) = folders[0], map(read_dataset, folders)
    if (known := _by_number(earlier.classes.values())) and (numbers := _by_number(classes["name"].to_pylist())):
        # Folders 0, 2 give bare labels and folders 0, 1, 2 give names. The series keeps the kind that it began with.
        bare = earlier.bare_labels
        spelt = [known.get(number, str(number) if bare else name) for number, name in numbers.items()]
        classes = columns.put(classes, name=pa.array(spelt))
    elif earlier.classes and len(classes) and earlier.bare_labels != bare:
        raise DataError(
            f"The labels of {folder} and of this build cannot be matched: one has class names and the other bare "
            "numbers. Give this input the same kind of labels, or start afresh with --previous none."
        )
    old = earlier.classes
    for other in (other for other in others if other.bare_labels == bare):
        named = set(old.values())
        old = {number: name for number, name in other.classes.items() if name not in named} | old
    old_names = pa.array(list(old.values()), pa.string())
    old_ids = np.fromiter(map(int, old), np.int64)
    names = columns.flat(classes["name"])
    places = columns.places_in(names, old_names)
    new_names = names.filter(places < 0)
    ids = np.append(old_ids, 0)[places]
    ids[places < 0] = (
        columns.numbers(new_names.cast(pa.int64())) if bare else old_ids.max(initial=-1) + 1 + _ranks(new_names)
    )
    absent = columns.places_in(old_names, names) < 0
    none = np.zeros(absent.sum(), np.int64)
    retired = pa.table({"name": old_names.filter(absent), "samples": none, "inputs": none, "id": old_ids[absent]})
    return pa.concat_tables([columns.put(classes, id=ids), retired], promote_options="default"), bare


def _by_number(names: Iterable[str]) -> dict[int, str]:
    """Empty unless each name is a whole number of its own."""
    numbers: dict[int, str] = {}
    for name in names:
        if not _WHOLE_NUMBER.fullmatch(name) or numbers.setdefault(int(name), name) != name:
            return {}
    return numbers
