"""The split for label lists, boxes, targets and --stratify, in which a sample counts under several features.

Every free unit first draws a split by its hash, and the counts of all features are added up. A bounded number of each
feature's units then meet in a pool, where balance.py moves them until the counts are on target.

The tables here are rows or summaries of groups, with features, amounts, and a split if that is fixed. Each holds its
units whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.formats.sample import Numbers
from shardwright.transforms.steps.batch import Batch, pack, scatter
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.field_values import LABEL
from shardwright.transforms.steps.rows.hashing import Hashes, keyed
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.split.balance import Entries, Goal, Reals, improve
from shardwright.transforms.steps.split.classes import Census
from shardwright.transforms.steps.split.features import FEATURE_COLUMNS, Kind, entries_in, kinds_of, ranked, summed

#: About how many units one worker balances. The splits depend on this number, and on all below.
POOL_UNITS = 200_000
_FEWEST_MOVABLE = 100
#: A feature with a lower count may be rounded either way. Others aim at the nearest count.
LARGE = 30
_MISSING_FROM_TRAIN, _EMPTY_SPLIT = 2.0**26, 2.0**16


@dataclass(frozen=True)
class Totals:
    #: A row for each feature, in order: its number, its weight, whether it has to reach train, how many free units
    #: have it, and its count in each split after the draw.
    features: Batch
    #: How many of a feature's units may move.
    movable: int
    pools: int


class _Units(NamedTuple):
    hashes: Hashes
    #: Each row's unit, or -1 for a row without features or outside the shares.
    of_row: Numbers
    entries: Entries
    is_free: columns.Mask
    #: As fixed or drawn.
    splits: Numbers


def _names(census: Census) -> pa.Array:
    return pa.array(list(census.shares or ()))


def _units_of(table: pa.Table, hashes: Hashes, census: Census) -> _Units:
    rows, features, amounts = entries_in(table)
    fixed = columns.places_in(table["split"], _names(census))
    counted = columns.at(table, rows) & ((fixed >= 0) | ~columns.present(table["split"]))
    distinct, first, inverse = np.unique(hashes[counted], return_index=True, return_inverse=True)
    of_row = np.full(len(table), -1)
    of_row[counted] = inverse
    entries = summed(Entries(*(column[counted[rows]] for column in (of_row[rows], features, amounts))))
    fixed, bounds = fixed[counted][first], np.cumsum(census.vacancies)
    drawn = np.searchsorted(bounds, _chances(distinct, "split", census) * bounds[-1], side="right")
    return _Units(distinct, of_row, entries, fixed < 0, np.where(fixed < 0, drawn, fixed))


def _chances(hashes: Hashes, purpose: str, census: Census) -> Reals:
    return (keyed(hashes, purpose, census.settings.seed) >> np.uint64(12)) / 2.0**52


def count_features(table: pa.Table, hashes: Hashes, census: Census) -> Tally:
    tally, units = Tally(), _units_of(table, hashes, census)
    owners, features, amounts = units.entries
    tally.add(Topic.FEATURES, _names(census).take(units.splits[owners]), features, amounts)
    tally.add(Topic.UNITS, index=features)
    tally.add(Topic.FREE_UNITS, index=features, amount=units.is_free[owners])
    return tally


def plan_totals(tally: Tally, census: Census) -> Totals:
    _, features, free = tally.entries(Topic.FREE_UNITS)
    features, free = np.sort(features), free[np.argsort(features)]
    _, listed, units = tally.entries(Topic.UNITS)
    units = units[np.argsort(listed)]
    names, found, amounts = tally.entries(Topic.FEATURES)
    counts = np.zeros((len(features), len(_names(census))), np.int64)
    counts[np.searchsorted(features, found), columns.places_in(names, _names(census))] = amounts
    sizes, is_class = counts.sum(axis=1), kinds_of(features) == Kind.CLASS
    # Where no class spans two groups, the splits are to have unseen classes.
    must_train = is_class & (not census.settings.group_by or bool((units[is_class] > 1).any()))
    table = {"number": features, "weight": _weights(features, sizes, units, census), "must_train": must_train}
    table |= {"free": free} | {str(split): column for split, column in enumerate(counts.T)}
    # The first feature is the total. Large groups take more of a worker's memory than samples do.
    free_units = int(free[:1].sum())
    room = max(POOL_UNITS // max(int(sizes[:1].sum()) // max(int(units[:1].sum()), 1) // 10, 1), 1)
    movable = free_units if free_units <= room else max(room // len(features), _FEWEST_MOVABLE)
    expected = min(int(np.minimum(free, movable).sum()), free_units)
    return Totals(pack(pa.table(table)), movable, max(-(-expected // room), 1))


def _weights(features: Numbers, sizes: Numbers, units: Numbers, census: Census) -> Reals:
    """Small features weigh more, since one sample is a larger share of them."""
    kinds, sizes = kinds_of(features), np.maximum(sizes, LARGE)
    weights: Reals = 1 / (sizes * np.sqrt(sizes))
    lightest = weights[kinds != Kind.TOTAL].min(initial=1 / LARGE)
    weights[kinds == Kind.CLASS] *= LABEL in census.strata
    weights[units == 1] = 0
    weights[kinds == Kind.TOTAL] = lightest / 16
    return weights


def _counts(features: pa.Table, places: Numbers, census: Census) -> Numbers:
    return np.column_stack([columns.numbers(features[str(split)])[places] for split in range(len(_names(census)))])


def send_to_pools(
    table: pa.Table, hashes: Hashes, census: Census, totals: Totals
) -> tuple[pa.Table, Iterator[tuple[int, Batch]]]:
    """The rows that keep their draw, with their splits, and the others by pool."""
    units, features = _units_of(table, hashes, census), totals.features.table()
    owners, places = units.entries.units, np.searchsorted(columns.numbers(features["number"]), units.entries.features)
    free, firsts = columns.numbers(features["free"])[places], np.flatnonzero(columns.run_starts(owners))
    lacks_train = (columns.mask(features["must_train"]) & (columns.numbers(features["0"]) == 0))[places]
    rarest = np.minimum.reduceat(np.where(lacks_train, 0, free), firsts)
    moves = units.is_free & (_chances(units.hashes, "movable", census) * rarest < totals.movable)
    # A unit goes to the pool that owns its rarest large feature.
    leads = places[columns.best_of_each(owners, free < LARGE, free, places)[firsts]]
    pools = np.append(np.where(moves, leads % totals.pools, -1), -1)[units.of_row]
    staying = columns.select(_with_splits(table, units.of_row, units.splits, census), pools < 0)
    # The pools go to another step than the rest, so they must outlive its reading.
    moving = scatter(columns.select(table, pools >= 0), pools[pools >= 0]) if moves.any() else iter(())
    return staying, moving


def _with_splits(table: pa.Table, of_row: Numbers, splits: Numbers, census: Census) -> pa.Table:
    table = columns.update(table, of_row >= 0, split=_names(census).take(splits[of_row[of_row >= 0]]))
    return table.drop_columns(FEATURE_COLUMNS)


def balance_pool(pool: int, table: pa.Table, hashes: Hashes, census: Census, totals: Totals) -> pa.Table:
    """A pool brings its own features on target, and leaves the counts of the others as they are, if it can."""
    units, known = _units_of(table, hashes, census), totals.features.table()
    numbers, features = ranked(units.entries.features)
    entries, places = units.entries._replace(features=features), np.searchsorted(known["number"].to_numpy(), numbers)
    overall = _counts(known, places, census)
    here = np.zeros_like(overall)
    np.add.at(here, (features, units.splits[entries.units]), entries.amounts)
    is_own = places % totals.pools == pool
    counts = np.where(is_own[:, None], overall, here)
    targets = np.where(is_own[:, None], _targets(overall.sum(axis=1), census), here)
    penalties = np.zeros(counts.shape)
    # Each pool keeps what it has in train, as the others rely on that.
    must_train = columns.mask(known["must_train"])[places] & ((counts[:, 0] > 0) | (overall[:, 0] == 0))
    penalties[must_train, 0] = _MISSING_FROM_TRAIN
    if census.settings.group_by and is_own[0]:
        penalties[0] = _EMPTY_SPLIT
    goal = Goal(targets, columns.numbers(known["weight"])[places], penalties)
    draws = keyed(units.hashes, "balance", census.settings.seed)
    return _with_splits(table, units.of_row, improve(entries, units.splits, counts, goal, draws), census)


def _targets(sizes: Numbers, census: Census) -> Reals:
    """A small feature aims halfway between its two roundings. The nearest would often leave test without it."""
    weights = list((census.shares or {}).values())
    whole, fractions = np.divmod(np.outer(sizes, weights), sum(weights))
    targets: Reals = whole + np.where((sizes < LARGE)[:, None], (fractions > 0) / 2, fractions / sum(weights))
    return targets
