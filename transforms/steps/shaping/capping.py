"""--max-per-class. Each sample draws a random number, and stays if that is among the lowest in any of its classes.

So no class falls below the cap, and a sample keeps all its labels and boxes. The previous build's samples rank before
all others. Samples without a class count as one more class.

Draws are uniform, so a class's size predicts the highest draw that it keeps. Only the draws in a window around that
are sorted: 240,000 at most for a class of 400 million.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.sample import LabelKind, Numbers, Reason
from shardwright.transforms.steps.batch import Batch, pack, scatter, unpack
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import Hashes, keyed
from shardwright.transforms.steps.rows.labels import class_places, mentions
from shardwright.transforms.steps.rows.routing import scatter_by_image
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.rows.work import Tagged
from shardwright.transforms.steps.settings import Settings

_NO_CLASS = ""
_KEPT, _NEW = 0, 1
# Twelve standard deviations, and more for small counts: the last draw lies outside with a chance below 1e-20.
_DEVIATIONS, _LEAST_MARGIN = 12, 100


class _Entries(NamedTuple):
    """An entry for each class of each sample."""

    rows: Numbers
    #: Places in names.
    classes: Numbers
    names: pa.Array
    #: _KEPT or _NEW.
    ranks: Numbers
    draws: Hashes


def _entries(rows: pa.Table, seed: int) -> _Entries:
    found, names = mentions(rows)
    found, live = found.distinct(), columns.live(rows)
    bare = np.flatnonzero(~columns.at(rows, found.rows))
    owners, classes = np.append(found.rows, bare), np.append(found.classes, np.full(len(bare), len(names)))
    owners, classes = owners[live[owners]], classes[live[owners]]
    ranks = np.where(columns.mask(rows["was_in_previous"]), _KEPT, _NEW)[owners]
    draws = keyed(columns.numbers(rows["uid"])[owners], "cap", seed)
    return _Entries(owners, classes, pa.concat_arrays([names, pa.array([_NO_CLASS])]), ranks, draws)


def count_samples(item: tuple[int, Batch], buckets: int) -> Iterator[Tagged]:
    rows, tally = unpack([item[1]]), Tally()
    entries = _entries(rows, 0)
    tally.add(Topic.CLASS_SAMPLES, entries.names.take(entries.classes), entries.ranks)
    tally.add(Topic.LABEL_KINDS, index=columns.numbers(rows["label_kind"])[columns.live(rows)])
    yield from tally.emit(buckets)


def plan_caps(_: bytes, sums: Iterable[Batch], *, cap: int, previous_cap: int | None) -> Iterator[Batch]:
    """For each class over the cap: the rank in which it fills up, how many of that rank it takes, and its window."""
    tally = Tally.of(sums)
    mentioned, ranks, amounts = tally.entries(Topic.CLASS_SAMPLES)
    classes, names = columns.coded(mentioned)
    counts = np.zeros((len(names), 2), np.int64)
    counts[classes, ranks] = amounts
    is_full = counts.sum(axis=1) > cap
    kept, new = counts[is_full].T
    # Rarer classes bring a common one over the cap. Their samples must not push out others a day later.
    has_lists = any(kind > LabelKind.SINGLE for _, kind, _ in tally.items(Topic.LABEL_KINDS))
    thins_kept = (kept > cap) & (not has_lists or previous_cap is None or previous_cap > cap)
    wanted, among = np.where(thins_kept, cap, np.maximum(cap - kept, 0)), np.where(thins_kept, kept, np.maximum(new, 1))
    margin = _DEVIATIONS * np.sqrt(np.minimum(wanted, among - wanted)) + _LEAST_MARGIN
    window = {"low": (wanted - margin) / among, "high": (wanted + margin) / among}
    rank = np.where(thins_kept, _KEPT, _NEW)
    yield pack(pa.table({"name": names.filter(is_full), "rank": rank, "wanted": wanted, **window}))


def scatter_draws(item: tuple[int, Batch], caps: Batch, buckets: int, *, seed: int) -> Iterator[tuple[int, Batch]]:
    """By class: the draws in its window, and how many lie below that."""
    entries, full = _entries(unpack([item[1]]), seed), caps.table()
    places = class_places(entries.names, full["name"])[entries.classes]
    is_full = places >= 0
    places, ranks, draws = places[is_full], entries.ranks[is_full], entries.draws[is_full]
    rank, low, high = (columns.numbers(full[name])[places] for name in ("rank", "low", "high"))
    shares = draws / 2.0**64
    is_near = (ranks == rank) & (low <= shares) & (shares <= high)
    counted, below = np.unique(places[(ranks == rank) & (shares < low)], return_counts=True)
    found = {
        "class": np.append(places[is_near], counted),
        "draw": np.append(draws[is_near], np.zeros(len(counted), np.uint64)),
        "samples": np.append(np.ones(is_near.sum(), np.int64), below),
    }
    if len(found["class"]):
        yield from scatter(pa.table(found), found["class"] % buckets)


def find_last_draws(item: tuple[int, Iterable[Batch]], caps: Batch) -> Iterator[Batch]:
    """The highest draw that each class takes. A class that takes none is absent."""
    found = unpack(item[1]).sort_by([("class", "ascending"), ("draw", "ascending")])
    classes, samples = columns.numbers(found["class"]), columns.numbers(found["samples"])
    running, starts = np.cumsum(samples), columns.run_starts(classes)
    before = (running - samples)[starts][np.cumsum(starts) - 1]
    is_last = running - before == columns.numbers(caps.table()["wanted"])[classes]
    yield pack(found.select(["class", "draw"]).filter(is_last))


def apply_caps(
    item: tuple[int, Batch], caps: Batch, last_draws: list[Batch], buckets: int, *, settings: Settings
) -> Iterator[tuple[int, Batch]]:
    rows, full = unpack([item[1]]), caps.table()
    entries = _entries(rows, settings.seed)
    places = class_places(entries.names, full["name"])[entries.classes]
    # The place past the end stands for the classes that are not over the cap.
    rank = np.append(columns.numbers(full["rank"]), _NEW + 1)[places]
    takes_any = np.append(columns.numbers(full["wanted"]) > 0, True)[places]
    last = np.zeros(len(full) + 1, np.uint64)
    for found in map(Batch.table, last_draws):
        last[columns.numbers(found["class"])] = columns.numbers(found["draw"])
    is_taken = (entries.ranks < rank) | ((entries.ranks == rank) & takes_any & (entries.draws <= last[places]))
    surplus = columns.live(rows) & ~columns.at(rows, entries.rows[is_taken])
    owners, firsts = np.unique(entries.rows, return_index=True)
    names = entries.names.take(entries.classes[firsts[surplus[owners]]])
    are_several = np.bincount(entries.rows, minlength=len(rows))[surplus] > 1
    whose = pc.if_else(are_several, "each of its classes", pc.binary_join_element_wise("the class", names, " "))
    whose = pc.if_else(pc.equal(names, _NO_CLASS), "the set without a class", whose)
    detail = pc.binary_join_element_wise(whose, f"has its {settings.max_per_class:,} samples", " ")
    rows = columns.reject(rows, surplus, Reason.OVER_MAX_PER_CLASS, detail)
    return scatter_by_image(rows, buckets, as_input=settings.previous is not None)
