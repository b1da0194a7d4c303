"""Getting rows ready for the split: class ids, the class each counts under, and the splits that are fixed already."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.sample import Numbers, Reason
from shardwright.transforms.steps.batch import Batch, pack, scatter, unpack
from shardwright.transforms.steps.copies.finding import keep_sets_together
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.hashing import Hashes, keyed
from shardwright.transforms.steps.rows.labels import Mentions, class_places, mentions, with_label_ids
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.rows.work import Count, Counter, Tagged
from shardwright.transforms.steps.split.balancing import count_features
from shardwright.transforms.steps.split.classes import Census
from shardwright.transforms.steps.split.features import features_of, with_features

#: A larger stratum is cut into cells by hash, so that one worker can rank each. The splits depend on this number.
CELL_SAMPLES = 50_000


def stratum_sizes(census: Census) -> Numbers:
    """A stratum for each class, and a last one for unlabelled samples."""
    return np.append(columns.numbers(census.classes.table()["samples"]), census.unlabelled)


def cells_per_stratum(sizes: Numbers) -> Numbers:
    return np.maximum(-(-sizes // CELL_SAMPLES), 1)


def unit_hashes(rows: pa.Table) -> Hashes:
    """Copies and near-duplicates draw as one."""
    return columns.numbers(pc.coalesce(rows["near_set"], rows["copy_set"], rows["uid"]))


def with_strata(rows: pa.Table, census: Census) -> pa.Table:
    """A sample counts under its rarest class."""
    rows = columns.select(rows, ~columns.has_reason(rows, Reason.DECLARATION))
    rows = columns.with_at_least(rows, stage_columns.NEAR_DUPLICATES | stage_columns.SPLIT)
    classes = census.classes.table()
    found, names = mentions(rows)
    found = Mentions(found.rows, class_places(names, classes["mention"])[found.classes])
    strata = np.full(len(rows), len(classes))
    rarest = (
        slice(None) if columns.run_starts(found.rows).all() else _rarest(found, columns.numbers(classes["samples"]))
    )
    strata[found.rows] = found.classes[rarest]
    rows = with_label_ids(rows, found, columns.numbers(classes["id"]), census.label_kind)
    return _with_fixed_splits(columns.put(rows, stratum=strata), census)


def _rarest(found: Mentions, sizes: Numbers) -> Numbers:
    return columns.best_of_each(found.rows, sizes[found.classes], found.classes)


def _with_fixed_splits(rows: pa.Table, census: Census) -> pa.Table:
    names, earlier = census.scheme.names, rows["earlier_split"]
    words = pc.index_in(rows["given_split"], value_set=pa.array(list(names), pa.string())) if names else None
    rows = columns.put(rows, given_split=pa.array(list(names.values())).take(words) if names else None)
    if census.shares and not names:
        return columns.put(rows, split=pc.coalesce(earlier, rows["near_split"]))
    # A new copy of a sample that is still here claims the split it was given, and is dropped if that is another.
    # Nor does it get into a kept split by being recalled.
    sets, stays = columns.numbers(rows["copy_set"]), columns.mask(rows["was_in_previous"]) & columns.live(rows)
    has_claim = columns.present(rows["given_split"]) | columns.mask(
        pc.is_in(earlier, pa.array(census.scheme.kept, pa.string()))
    )
    new_copy = ~stays & (sets != 0) & np.isin(sets, sets[stays]) & has_claim
    split = pc.if_else(new_copy, rows["given_split"], pc.coalesce(earlier, rows["given_split"]))
    if not columns.is_empty(remembered := rows["near_split"]):
        is_kept = pc.is_in(remembered, pa.array(census.scheme.kept, pa.string()))
        split = pc.coalesce(split, pc.if_else(is_kept, None, remembered))
    if census.shares:
        return columns.put(rows, split=split)
    unplaced = columns.live(rows) & ~columns.present(split)
    detail = (
        "the input names no usable split for it; --split train=80,valid=20 keeps a given test set and divides the "
        "rest, and --split 70/20/10 splits all samples afresh"
    )
    return columns.reject(columns.put(rows, split=split), unplaced, Reason.NO_SPLIT, detail)


def fix_splits(item: tuple[int, Batch], census: Census) -> Iterator[Batch | Count]:
    """The whole split, for a build in which the input gives it or there is only one."""
    yield from finish(with_strata(unpack([item[1]]), census), census)


def finish(rows: pa.Table, census: Census) -> Iterator[Batch | Count]:
    rows = keep_sets_together(rows, census.scheme.kept)
    if census.shares:
        rows = columns.update(rows, ~columns.present(rows["split"]), split=next(iter(census.shares)))
    yield from emit_split_rows(rows)


def emit_split_rows(rows: pa.Table) -> Iterator[Batch | Count]:
    """Rows leave the split in batches that hold each set of copies whole."""
    yield pack(columns.update(rows, ~columns.live(rows), split=None))
    yield Count(Counter.SAMPLES_SPLIT, len(rows))


def scatter_into_cells(item: tuple[int, Batch], census: Census, buckets: int) -> Iterator[tuple[int, Batch] | Tagged]:
    rows = keep_sets_together(with_strata(unpack([item[1]]), census), census.scheme.kept)
    if census.balances:
        rows = with_features(rows, features_of(rows, census))
        yield item[0], pack(rows)
        yield from count_features(rows, unit_hashes(rows), census).emit(buckets)
        return
    live, sizes = columns.live(rows), stratum_sizes(census)
    strata, units = columns.numbers(rows["stratum"]).copy(), unit_hashes(rows)
    copies = live & (columns.present(rows["copy_set"]) | columns.present(rows["near_set"]))
    strata[copies] = strata[copies][columns.best_of_each(units[copies], sizes[strata[copies]], strata[copies])]
    widths = cells_per_stratum(sizes)
    across = keyed(units, "cell", census.settings.seed) % widths[strata].astype(np.uint64)
    cells = (np.cumsum(widths) - widths)[strata] + across.astype(np.int64)
    spread = np.where(live, cells, columns.numbers(rows["position"]))
    yield from scatter(columns.put(rows, cell=cells), spread % buckets)
    tally = Tally()
    tally.add(Topic.CELLS, rows["split"].filter(live), cells[live])
    yield from tally.emit(buckets)
