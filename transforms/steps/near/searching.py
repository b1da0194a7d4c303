"""The steps of the search. Outlines are compared within cells, and thumbnails only for the best candidates."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardwright.formats.sample import Numbers
from shardwright.transforms.steps.batch import Batch, pack, scatter, scatter_by_hash, unpack
from shardwright.transforms.steps.history.recognising import newest_first
from shardwright.transforms.steps.near.cells import candidates_in, cells_of, cuts_for
from shardwright.transforms.steps.near.matching import UNIFORM, are_matches, connected
from shardwright.transforms.steps.near.outlines import LENGTH, MIRRORING, TERMS, Outlines
from shardwright.transforms.steps.near.pictures import VALUES, as_array, as_column, thumbnails_in
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import mix
from shardwright.transforms.steps.rows.routing import Group, Joined, both_sides, to_join
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.rows.work import Tagged

#: How many candidates of a picture are compared with it. The sets depend on this number.
_CANDIDATES = 4
_AT_ONCE = 32_768


def _outlines_in(table: pa.Table) -> Outlines:
    return as_array(table["outline"], np.dtype((np.int8, TERMS)))


def plan_cells(_: bytes, sums: Iterable[Batch]) -> Iterator[Numbers]:
    histograms = np.zeros(TERMS * VALUES, np.int64)
    if sums := list(sums):
        _, places, amounts = Tally.of(sums).entries(Topic.OUTLINE_TERMS)
        histograms[places] = amounts
    yield cuts_for(histograms.reshape(TERMS, VALUES))


def scatter_into_cells(item: tuple[int, Batch], cuts: Numbers, parts: int) -> Iterator[tuple[int, Batch]]:
    table = unpack([item[1]]).select(["picture", "outline"])
    table = table.filter(columns.run_starts(columns.numbers(table["picture"])))
    found = [cells_of(some, cuts) for some in np.array_split(_outlines_in(table), -(-len(table) // _AT_ONCE))]
    cells, mirrored = map(np.concatenate, zip(*found))
    entries = table.take(np.repeat(np.arange(len(table)), cells.shape[1]))
    entries = columns.put(entries, cell_number=cells.ravel().astype(np.uint32), mirrored=mirrored.ravel())
    return scatter_by_hash(entries, mix(cells.ravel().astype(np.uint64)), parts)


def search_cells(item: tuple[int, Iterable[Batch]], parts: int) -> Iterator[tuple[int, Joined]]:
    entries = unpack(item[1])
    cells, pictures = (columns.numbers(entries[name]) for name in ("cell_number", "picture"))
    mirrored, outlines, found = columns.mask(entries["mirrored"]), _outlines_in(entries), []
    order = np.lexsort((mirrored, pictures, cells))
    for cell in np.split(order, np.flatnonzero(columns.run_starts(cells[order]))[1:]):
        facing = np.where(mirrored[cell, None], outlines[cell] * MIRRORING, outlines[cell])
        for ones, others, products, crowds in candidates_in(facing, np.arange(len(cell))):
            ones, others = cell[ones], cell[others]
            pairs = {"picture": pictures[ones], "other": pictures[others], "product": products, "crowd": crowds}
            pairs["mirrored"] = mirrored[ones] != mirrored[others]
            found.append(pa.table(pairs).filter(pictures[ones] != pictures[others]))
    candidates = pa.concat_tables(found).combine_chunks()
    return to_join(scatter_by_hash(candidates, columns.numbers(candidates["picture"]), parts))


def send_thumbnails(item: Group, parts: int, buckets: int) -> Iterator[tuple[int, Joined] | Tagged]:
    """Send each picture's thumbnail to the buckets of its best candidates."""
    table, candidates = both_sides(item)
    if table is None or candidates is None:
        return
    known, tally = columns.numbers(table["picture"]), Tally()
    places = np.searchsorted(known, columns.numbers(candidates["picture"]))
    # A picture's own cell has its whole crowd, and the others only some.
    crowds = np.zeros(len(table), np.int16)
    np.maximum.at(crowds, places, columns.numbers(candidates["crowd"]))
    is_uniform = crowds[np.searchsorted(known, known)] >= UNIFORM * LENGTH**2
    tally.add(Topic.NEAR_DUPLICATES, "too_uniform", amount=columns.numbers(table["count"])[is_uniform].sum())
    best = _best_candidates(places, candidates)
    candidates, places = candidates.take(best), places[best]
    thumbnails, mirrored = thumbnails_in(table)[places], columns.mask(candidates["mirrored"])
    thumbnails[mirrored] = thumbnails[mirrored, :, ::-1]
    pairs = columns.put(candidates.drop_columns("mirrored"), crowd=crowds[places], thumbnail=as_column(thumbnails))
    yield from to_join(scatter_by_hash(pairs, columns.numbers(pairs["other"]), parts))
    yield from tally.emit(buckets)


def _best_candidates(places: Numbers, candidates: pa.Table) -> Numbers:
    """A pair may have met in several cells."""
    others, mirrored = columns.numbers(candidates["other"]), columns.mask(candidates["mirrored"])
    order = np.lexsort((mirrored, others, places << 16 | LENGTH**2 - columns.numbers(candidates["product"])))
    order = order[columns.run_starts(places[order], others[order], mirrored[order])]
    best: Numbers = order[np.arange(len(order)) - np.searchsorted(places[order], places[order]) < _CANDIDATES]
    return best


def compare_thumbnails(item: Group) -> Iterator[Batch]:
    """The matches, reduced to one link from each picture to the lowest of its component."""
    table, pairs = both_sides(item)
    if table is None or pairs is None:
        return
    ones, others = columns.numbers(pairs["picture"]), columns.numbers(pairs["other"])
    places = np.searchsorted(columns.numbers(table["picture"]), others)
    cosines, crowds = (columns.numbers(pairs[name]) / LENGTH**2 for name in ("product", "crowd"))
    sent, here = thumbnails_in(pairs), thumbnails_in(table)
    slices = (slice(start, start + _AT_ONCE) for start in range(0, len(pairs), _AT_ONCE))
    matches = np.concatenate([are_matches(sent[at], here[places[at]], cosines[at], crowds[at]) for at in slices])
    pictures, lowest = connected(ones[matches], others[matches])
    if len(pictures):
        yield pack(pa.table({"picture": pictures, "other": lowest}).filter(pictures != lowest))


def join_matches(_: bytes, matches: Iterable[Batch], parts: int) -> Iterator[tuple[int, Joined]]:
    """The one step that sees all matches, though only as hashes. A set's id is its lowest picture hash."""
    if matches := list(matches):
        pictures, sets = connected(*map(columns.numbers, unpack(matches).columns))
        yield from to_join(scatter_by_hash(pa.table({"picture": pictures, "near_set": sets}), pictures, parts))


def send_sets_home(item: Group, buckets: int) -> Iterator[tuple[int, Joined] | Tagged]:
    """Send set ids to the buckets of their samples. Tagged: each set's splits in earlier builds, by set."""
    table, joined = both_sides(item)
    assert table is not None
    pictures = columns.numbers(table["picture"])
    sets = pictures.copy()
    has_set = columns.repeated(pictures, np.ones(len(table), bool)) | (columns.numbers(table["count"]) > 1)
    if joined is not None:
        entry = columns.look_up(pictures, columns.numbers(joined["picture"]))
        sets[entry >= 0] = columns.numbers(joined["near_set"])[entry[entry >= 0]]
        has_set |= entry >= 0
    table = columns.put(table.select(["picture", "home", "split", "age"]), near_set=sets).filter(has_set)
    answers = table.filter(columns.present(table["home"]))
    yield from to_join(scatter(answers.select(["picture", "near_set"]), columns.numbers(answers["home"])))
    remembered = newest_first(table.filter(columns.present(table["split"])))
    remembered = remembered.take(np.unique(columns.numbers(remembered["picture"]), return_index=True)[1])
    by_set = scatter_by_hash(remembered.drop_columns("home"), columns.numbers(remembered["near_set"]), buckets)
    yield from map(Tagged, to_join(by_set))
