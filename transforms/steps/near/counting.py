"""Statistics and examples of the near-duplicate sets, for the summary, the audit and the report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.dataset.near_duplicates import ExampleSet, Member, NearDuplicates, Twins
from shardwright.formats.sample import Numbers
from shardwright.formats.split_names import TRAIN, held_out_rank, settle_splits, usual_split
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import hash_rows
from shardwright.transforms.steps.rows.labels import class_names, mentions
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.settings import Settings

_EXAMPLES, _MEMBERS_SHOWN, _LABELS_SHOWN = 8, 4, 20
_MOST_PAIRS_OF_A_SET = 2500
# Marks a split that an earlier build has fixed, as opposed to one that the input names.
_EARLIER = "="


def count_sets(rows: pa.Table, tally: Tally, settings: Settings) -> None:
    """The rows are those of whole sets."""
    rows = columns.take(rows, np.lexsort((columns.numbers(rows["uid"]), columns.numbers(rows["near_set"]))))
    sets = np.cumsum(columns.run_starts(columns.numbers(rows["near_set"]))) - 1
    labels = _label_hashes(rows)
    differ = _distinct_counts(sets, labels) > 1
    found = {"sets": len(differ), "samples": len(rows), "sets_with_different_labels": differ.sum()}
    tally.add(Topic.NEAR_DUPLICATES, list(found), amount=list(found.values()))
    _count_splits(rows, sets, tally)
    _count_twins(rows, sets, tally, lists_pairs=settings.dry_run)
    given, _ = columns.coded(rows["given_split"])
    starts = np.append(np.flatnonzero(columns.run_starts(sets)), len(rows))
    # Sets whose labels differ come first, then those that span the input's splits.
    ranks = (2 * ~differ + (_distinct_counts(sets, given) == 1)) << 60
    ranks += (columns.numbers(rows["near_set"])[starts[:-1]] % np.uint64(1 << 60)).astype(np.int64)
    for number in np.argsort(ranks)[:_EXAMPLES].tolist():
        places = np.arange(starts[number], starts[number + 1])
        firsts = (np.sort(np.unique(kinds[places], return_index=True)[1])[:2] for kinds in (labels, given))
        shown = list(dict.fromkeys(places[np.concatenate([*firsts, range(len(places))])][: 3 * _MEMBERS_SHOWN]))
        members = list(_members(columns.take(rows, np.array(shown[:_MEMBERS_SHOWN]))))
        example = ExampleSet(members, len(places), bool(differ[number]))
        tally.add(Topic.NEAR_EXAMPLES, msgspec.json.encode(example).decode(), ranks[number])


def _label_hashes(rows: pa.Table) -> np.ndarray:
    """Neither the order of the labels counts, nor how many boxes have one."""
    found, names = mentions(rows)
    found, hashes = found.distinct(), np.zeros(len(rows), np.uint64)
    np.add.at(hashes, found.rows, hash_rows([names])[found.classes])
    return hashes


def _distinct_counts(sets: Numbers, values: np.ndarray) -> Numbers:
    return np.bincount(sets[_one_of_each(sets, values)])


def _one_of_each(sets: Numbers, values: np.ndarray) -> Numbers:
    order = np.lexsort((values, sets))
    return order[columns.run_starts(sets[order], values[order])]


def _members(rows: pa.Table) -> Iterator[Member]:
    for row, labels in zip(rows.select(Member.__struct_fields__[1:]).to_pylist(), class_names(rows).to_pylist()):
        yield Member(list(dict.fromkeys(labels or ()))[:_LABELS_SHOWN], **row)


def _count_splits(rows: pa.Table, sets: Numbers, tally: Tally) -> None:
    earlier = pc.binary_join_element_wise(_EARLIER, rows["earlier_split"].cast(pa.string()), "")
    words = columns.flat(pc.coalesce(earlier, rows["given_split"].cast(pa.string()), ""))
    once = _one_of_each(sets, columns.coded(words)[0])
    lists = pa.ListArray.from_arrays(np.searchsorted(sets[once], np.arange(sets[-1] + 2)), words.take(once))
    units = columns.numbers(pc.coalesce(rows["copy_set"], rows["uid"]))
    if not columns.is_empty(rows["group"]):
        units = hash_rows([rows["group"]])
    tally.add(Topic.NEAR_SPLITS, pc.binary_join(lists, ","), _distinct_counts(sets, units))


def _count_twins(rows: pa.Table, sets: Numbers, tally: Tally, *, lists_pairs: bool) -> None:
    codes, words = columns.coded(rows["given_split"])
    in_train = np.array([*(usual_split(word) == TRAIN for word in words.to_pylist()), False])[codes]
    has_twin = (codes >= 0) & ~in_train & np.isin(sets, sets[in_train])
    tally.add(Topic.TWINS, rows["given_split"].filter(has_twin))
    if not lists_pairs or not has_twin.any():
        return
    identities, splits = rows["identity"].to_pylist(), rows["given_split"].to_pylist()
    pairs: list[tuple[int, int]] = []
    for number in np.unique(sets[has_twin]).tolist():
        places = np.arange(*np.searchsorted(sets, [number, number + 1]))
        held_out, training = places[has_twin[places]].tolist(), places[in_train[places]].tolist()
        if len(held_out) * len(training) <= _MOST_PAIRS_OF_A_SET:
            pairs += product(held_out, training)
        else:
            pairs += {*product(held_out, training[:1]), *product(held_out[:1], training)}
    listed = (Twins(splits[one], identities[one], identities[other]) for one, other in pairs)
    tally.add(Topic.TWIN_PAIRS, [msgspec.json.encode(twins).decode() for twins in listed])


def near_duplicates_of(
    tally: Tally, kept: Mapping[str, str], shares: Mapping[str, int] | None, settings: Settings
) -> NearDuplicates | None:
    """kept: the dataset's name for each of the input's splits that stays as it is."""
    if not settings.near_duplicates:
        return None
    words = tally.by_name(Topic.GIVEN_SPLITS).keys() | tally.by_name(Topic.TWINS).keys()
    names, twins = settle_splits(words), Counter(tally.by_name(Topic.TWINS))
    crossing = sum(
        count * _chance_of_crossing(splits.split(","), units, kept, shares or {})
        for splits, units, count in _sorted_splits(tally)
    )
    held_out = sorted((word for word in words if usual_split(word) != TRAIN), key=held_out_rank)
    found = NearDuplicates(
        **tally.by_name(Topic.NEAR_DUPLICATES),  # type: ignore[arg-type]
        would_cross=round(crossing),
        twins_in_train={names[word]: twins[word] for word in held_out},
    )
    if settings.dry_run:
        pairs = (msgspec.json.decode(text, type=Twins) for text in tally.by_name(Topic.TWIN_PAIRS))
        found.pairs = [msgspec.structs.replace(pair, split=names[pair.split]) for pair in pairs]
    return found


def _sorted_splits(tally: Tally) -> list[tuple[str, int, int]]:
    """Buckets list a set's splits in any order, which must not change how the sum is rounded."""
    counts = Counter[tuple[str, int]]()
    for splits, units, count in tally.items(Topic.NEAR_SPLITS):
        counts[",".join(sorted(splits.split(","))), units] += count
    return [(*key, count) for key, count in sorted(counts.items())]


def _chance_of_crossing(words: list[str], units: int, kept: Mapping[str, str], shares: Mapping[str, int]) -> float:
    """The probability that a set would span splits if each of its images or groups were assigned separately."""
    splits = {word.removeprefix(_EARLIER) if word.startswith(_EARLIER) else kept.get(word) for word in words}
    fixed, whole = [split for split in splits if split], sum(shares.values())
    if units == 1 or len(fixed) > 1:
        return float(units > 1)
    if None not in splits or not shares:
        return 0
    if fixed:
        return 1 - (shares.get(fixed[0], 0) / whole) ** (units - 1)
    return 1 - sum((weight / whole) ** units for weight in shares.values())


def examples_of(tally: Tally) -> tuple[ExampleSet, ...]:
    ranked = sorted(tally.items(Topic.NEAR_EXAMPLES), key=lambda item: item[1])[:_EXAMPLES]
    return tuple(msgspec.json.decode(text, type=ExampleSet) for text, _, _ in ranked)
