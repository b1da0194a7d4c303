"""What diff() gives: the changes counted by kind, split and class, and a way to list them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.formats.sample import Numbers
from shardwright.pipelines.diffing.digests import UNKNOWN, Digests, Names, digest_index
from shardwright.pipelines.diffing.listing import Side, paired_samples
from shardwright.pipelines.diffing.matching import ABSENT, Kind, Pairs, changed_pairs
from shardwright.pipelines.indexed import Index, IndexedSample
from shardwright.storage.errors import typed_errors

#: "before" and "after" count samples. The other keys are the kinds of change that some sample has.
Counts = dict[str, int]
COUNTED = ("before", "after", *(word for kind in Kind for word in kind.words()))


class Change(NamedTuple):
    #: "added", "removed", or any of "relabelled", "image", "mask", "captions", "fields", "moved", "renamed" and
    #: "reencoded".
    kinds: list[str]
    old: IndexedSample | None
    new: IndexedSample | None


class Flow(NamedTuple):
    """Samples that went from one class or split to another."""

    old: str
    new: str
    samples: int


@dataclass(frozen=True)
class Diff:
    old: str
    new: str
    #: Samples, each counted once however many kinds of change it has.
    changed: int
    unchanged: int
    total: Counts
    #: A sample counts under the split and the classes that it has now or, if it was removed, had.
    splits: dict[str, Counts]
    classes: dict[str, Counts] = field(repr=False)
    #: Only samples with exactly one class in both builds are counted. The largest flow is first.
    relabellings: list[Flow] = field(repr=False)
    moves: list[Flow]
    #: What could not be compared.
    notes: list[str]
    _sides: tuple[Side, Side] = field(repr=False, compare=False)
    _kinds: NDArray[np.uint16] = field(repr=False, compare=False)

    def changes(self, most: int | None = None) -> Iterator[Change]:
        """The changed samples, in the order of NEW and then the removed ones. This reads the indexes again.

        most: list only the first few of each kind, kind by kind.
        """
        chosen = np.arange(self.changed)
        if most is not None:
            firsts = np.concatenate([np.flatnonzero(self._kinds & kind.value)[:most] for kind in Kind])
            chosen = firsts[np.sort(np.unique(firsts, return_index=True)[1])]
        old, new = ((index, rows[chosen]) for index, rows in self._sides)
        with typed_errors():
            for samples, kinds in zip(paired_samples(old, new), self._kinds[chosen]):
                yield Change(Kind(int(kinds)).words(), *samples)


def compare(old: Index, new: Index) -> Diff:
    splits, classes = Names(), Names()
    before, after = (digest_index(index, splits, classes) for index in (old, new))
    pairs = changed_pairs(before.samples, after.samples)
    sides = (before, pairs.old), (after, pairs.new)
    # The kinds of change of each sample of each build. Only a removal is entered in the old one.
    kinds = [np.zeros(len(digests.samples), np.uint16) for digests, _ in sides]
    kinds[0][pairs.old[pairs.new == ABSENT]] = Kind.REMOVED
    kinds[1][pairs.new[pairs.new != ABSENT]] = pairs.kinds[pairs.new != ABSENT]

    by_split = _counts(splits, [before.samples["split"], after.samples["split"]], kinds)
    by_class = _counts(classes, [before.classes, after.classes], [kinds[0][before.owners], kinds[1][after.owners]])
    total = {name: sum(counts.get(name, 0) for counts in by_split.values()) for name in COUNTED}
    old_rows, new_rows = (np.append(digests.samples["row"], ABSENT)[places] for digests, places in sides)
    return Diff(
        old=old.folder,
        new=new.folder,
        changed=len(pairs.kinds),
        unchanged=int((kinds[1] == 0).sum()),
        total=_without_zeros(total),
        splits=by_split,
        classes=dict(sorted(by_class.items())),
        relabellings=_flows(classes, _only_class(before), _only_class(after), pairs),
        moves=_flows(splits, before.samples["split"], after.samples["split"], pairs),
        notes=list(_notes(old, new, before, after)),
        _sides=((old, old_rows), (new, new_rows)),
        _kinds=pairs.kinds,
    )


def _counts(names: Names, numbers: list[NDArray[Any]], kinds: list[NDArray[np.uint16]]) -> dict[str, Counts]:
    """numbers, kinds: for the old build and the new, some samples' split or class, and their kinds of change."""
    changed = np.concatenate([some[flags > 0] for some, flags in zip(numbers, kinds)])
    flags = np.concatenate([flags[flags > 0] for flags in kinds])
    selections = [*numbers, *(changed[flags & kind.value > 0] for kind in Kind)]
    table = np.stack([np.bincount(selected, minlength=len(names)) for selected in selections], axis=1)
    return {name: _without_zeros(dict(zip(COUNTED, row.tolist()))) for name, row in zip(names, table)}


def _without_zeros(counts: Counts) -> Counts:
    return {name: count for name, count in counts.items() if count or name in ("before", "after")}


def _only_class(digests: Digests) -> Numbers:
    """Each sample's class, or ABSENT if it has none or several."""
    only = np.full(len(digests.samples), ABSENT)
    only[digests.owners] = digests.classes
    only[np.bincount(digests.owners, minlength=len(only)) > 1] = ABSENT
    return only


def _flows(names: Names, before: NDArray[Any], after: NDArray[Any], pairs: Pairs) -> list[Flow]:
    in_both = (pairs.old != ABSENT) & (pairs.new != ABSENT)
    starts, ends = before[pairs.old[in_both]].astype(np.int64), after[pairs.new[in_both]]
    routes = (starts * len(names) + ends)[(starts != ends) & (starts != ABSENT) & (ends != ABSENT)]
    listed, (routes, counts) = list(names), np.unique(routes, return_counts=True)
    flows = (Flow(listed[route // len(names)], listed[route % len(names)], int(n)) for route, n in zip(routes, counts))
    return sorted(flows, key=lambda flow: (-flow.samples, flow))


def _notes(old: Index, new: Index, before: Digests, after: Digests) -> Iterator[str]:
    unknown = [digests.samples["members"] == UNKNOWN for digests in (before, after)]
    hashed = any(digests.samples["members"][~lacks].any() for digests, lacks in zip((before, after), unknown))
    for index, lacks in zip((old, new), unknown):
        if lacks.any() and (hashed or old.dataset.contents.mask or new.dataset.contents.mask):
            yield f"Masks and other members were not compared: the index of {index.folder} has no hash of them."
