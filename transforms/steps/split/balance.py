"""The search that gives many overlapping features their shares at once.

A unit is samples that stay together, and a feature is anything that is counted in it: a class, the boxes of a class,
a field's value. Units move between splits while that lowers the weighted squared distance of the counts from their
targets. Only exactly rounded arithmetic is used, so that every machine finds the same result.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.formats.sample import Numbers
from shardwright.transforms.steps.rows.hashing import Hashes, keyed

Reals = NDArray[np.float64]

#: Rounds times entries is about this effort, with the number of rounds kept between the other two.
_EFFORT, _FEWEST_ROUNDS, _MOST_ROUNDS = 3_000_000, 40, 300
#: The last rounds are greedy. The earlier ones also accept small losses (simulated annealing), to leave local minima.
_STRICT_ROUNDS = 30
_FIRST_HEAT = 20.0
#: Bounds the Python loop: a round tries moves until it has touched this many entries.
_ENTRIES_A_ROUND = 60_000
#: In a large pool the units take turns, so that a round has about so many of each feature.
_LARGE_POOL, _UNITS_OF_A_FEATURE = 20_000, 200


class Entries(NamedTuple):
    """How much each unit has of each of its features. Sorted by unit, and no unit is without an entry."""

    units: Numbers
    features: Numbers
    amounts: Numbers


class Goal(NamedTuple):
    """A row for each feature and, but for the weights, a column for each split."""

    targets: Reals
    weights: Reals
    #: The cost of a count of zero.
    penalties: Reals


def improve(entries: Entries, splits: Numbers, counts: Numbers, goal: Goal, draws: Hashes) -> Numbers:
    """Each unit's split. counts has every sample where it lies at the start, also those that are in no unit here."""
    best, lowest, splits, counts = splits, _cost(counts, goal), splits.copy(), counts.copy()
    bounds = np.searchsorted(entries.units, np.arange(len(splits) + 1))
    gaps = _rounds_between_turns(entries, bounds)
    takes_turns = gaps.max() > 1
    warm_rounds = min(max(_EFFORT // _entries_a_round(bounds, gaps), _FEWEST_ROUNDS), _MOST_ROUNDS)
    for number in range(warm_rounds + _STRICT_ROUNDS):
        left = max(1 - number / warm_rounds, 0)
        heat = _FIRST_HEAT * left * left
        if takes_turns or not number:
            units = np.flatnonzero((draws + np.uint64(number)) % gaps == 0)
            sizes, places = _entries_of(units, bounds)
            some = Entries(np.repeat(np.arange(len(units)), sizes), entries.features[places], entries.amounts[places])
            search = _Search(some, splits[units], counts, goal)
        moved = search.sweep(keyed(draws[units], "round", number), heat / gaps[units].astype(float))
        splits[units] = search.splits
        if (cost := _cost(counts, goal)) < lowest:
            best, lowest = splits.copy(), cost
        if not (moved or heat or takes_turns):
            break
    return best


def _rounds_between_turns(entries: Entries, bounds: Numbers) -> Hashes:
    """For each unit. A round needs only some of those that have no rare feature."""
    rarest = np.minimum.reduceat(np.bincount(entries.features)[entries.features], bounds[:-1])
    gaps: Hashes = np.maximum(rarest // _UNITS_OF_A_FEATURE, 1).astype(np.uint64)
    # With many rare features turns would save little, and leave too few units to put the splits' sizes right.
    return gaps if len(gaps) > _LARGE_POOL and _entries_a_round(bounds, gaps) < bounds[-1] // 6 else np.ones_like(gaps)


def _entries_a_round(bounds: Numbers, gaps: Hashes) -> int:
    return int(np.cumsum(np.diff(bounds) / gaps)[-1])


def _cost(counts: Numbers, goal: Goal) -> tuple[float, float]:
    errors = counts - goal.targets
    distance = np.cumsum(errors * errors * goal.weights[:, None])[-1]
    return float(goal.penalties[counts == 0].sum()), float(distance)


def _entries_of(units: Numbers, bounds: Numbers) -> tuple[Numbers, Numbers]:
    """How many each unit has, and the places of them all."""
    sizes = bounds[units + 1] - bounds[units]
    ends = np.cumsum(sizes)
    return sizes, np.repeat(bounds[units] - ends + sizes, sizes) + np.arange(ends[-1])


class _Search:
    """Moves some of the units. It changes the splits and the counts in place."""

    def __init__(self, entries: Entries, splits: Numbers, counts: Numbers, goal: Goal) -> None:
        self.splits, self._counts = splits, counts
        self._entries, self._goal = entries, goal
        self._bounds = np.searchsorted(entries.units, np.arange(len(splits) + 1))
        self._pulls = goal.weights[entries.features] * entries.amounts
        #: What moving a unit costs when all counts are on target.
        self._inertia = self._by_unit(self._pulls * entries.amounts)
        #: Scales the loss that a unit may cause while the temperature is above zero.
        self._grain = np.maximum.reduceat(self._pulls, self._bounds[:-1])

    def sweep(self, draws: Hashes, heat: Reals) -> int:
        """Compute the cost of all moves at once, then make the good ones in turn, checking each cost again."""
        costs = self._move_costs()
        goals = costs.argmin(axis=0)
        chance = (draws >> np.uint64(40)) / 2**24
        limits = self._grain * (heat * chance * chance * chance - 1e-9)
        margins = costs.min(axis=0) - limits
        units = np.flatnonzero(margins < 0)
        units = units[np.argsort(margins[units] / (self._inertia[units] + 1e-30), kind="stable")]
        sizes = np.diff(self._bounds)[units]
        units = units[np.cumsum(sizes) - sizes < _ENTRIES_A_ROUND]
        return self._move(units, goals[units], limits[units]) if len(units) else 0

    def _by_unit(self, values: Reals) -> Reals:
        return np.bincount(self._entries.units, values, len(self.splits)).astype(np.float64)

    def _move_costs(self) -> Reals:
        """A row for each split and a column for each unit."""
        units, features, amounts = self._entries
        errors, penalties = self._counts - self._goal.targets, self._goal.penalties
        costs = np.array([self._by_unit(self._pulls * column[features]) for column in errors.T])
        own = self.splits, np.arange(len(self.splits))
        costs += self._inertia - costs[own]
        for split in np.flatnonzero(penalties.any(axis=0)).tolist():
            if (lacking := penalties[:, split] * (self._counts[:, split] == 0)).any():
                costs[split] -= self._by_unit(lacking[features])
            is_last = (self._counts[:, split][features] == amounts) & (self.splits[units] == split)
            costs += np.bincount(units[is_last], penalties[features[is_last], split], len(self.splits))
        costs[own] = np.inf
        return costs

    def _move(self, units: Numbers, goals: Numbers, limits: Reals) -> int:
        sizes, places = _entries_of(units, self._bounds)
        touched, features = np.unique(self._entries.features[places], return_inverse=True)
        entries = list(zip(features.tolist(), self._entries.amounts[places].tolist(), self._pulls[places].tolist()))
        counts, targets, penalties = (
            table[touched].T.tolist() for table in (self._counts, self._goal.targets, self._goal.penalties)
        )
        moved, start = [], 0
        for turn, (stop, old, new, limit) in enumerate(
            zip(np.cumsum(sizes).tolist(), self.splits[units].tolist(), goals.tolist(), limits.tolist())
        ):
            own, start, cost = entries[start:stop], stop, 0.0
            here, there, wanted_here, wanted_there = counts[old], counts[new], targets[old], targets[new]
            for feature, amount, pull in own:
                left, joined = here[feature] - amount, there[feature]
                cost += pull * (joined - wanted_there[feature] - left + wanted_here[feature])
                if not left:
                    cost += penalties[old][feature]
                if not joined:
                    cost -= penalties[new][feature]
            if cost < limit:
                moved.append(turn)
                for feature, amount, _ in own:
                    here[feature] -= amount
                    there[feature] += amount
        self._counts[touched] = np.array(counts).T
        self.splits[units[moved]] = goals[moved]
        return len(moved)
