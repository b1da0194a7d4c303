"""Giving each row its near_set, gathering each set in one bucket, and --dedup."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.sample import Reason
from shardwright.formats.split_names import usual_split
from shardwright.transforms.steps.batch import Batch, pack, scatter
from shardwright.transforms.steps.copies.counting import count_classes
from shardwright.transforms.steps.history.series import Series
from shardwright.transforms.steps.near.counting import count_sets
from shardwright.transforms.steps.near.pictures import are_compared, pictures_of, pixel_counts
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.hashing import hash_rows
from shardwright.transforms.steps.rows.labels import class_names
from shardwright.transforms.steps.rows.routing import Group, both_sides
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.work import Tagged
from shardwright.transforms.steps.settings import OFF, parse_shares


def scatter_by_set(item: Group, buckets: int) -> Iterator[tuple[int, Batch]]:
    rows, answers = both_sides(item)
    assert rows is not None
    # Blank pictures are not searched, but their exact copies still have to stay together.
    rows = columns.put(columns.with_at_least(rows, stage_columns.NEAR_DUPLICATES), near_set=rows["copy_set"])
    if answers is not None:
        entry = columns.look_up(pictures_of(rows)[0], columns.numbers(answers["picture"]))
        sets = answers["near_set"].take(entry[entry >= 0])
        rows = columns.update(rows, columns.within(are_compared(rows), entry >= 0), near_set=sets)
    by_set = (columns.numbers(rows["near_set"]) % np.uint64(buckets)).astype(np.int64)
    return scatter(rows, np.where(columns.present(rows["near_set"]), by_set, item[0]))


def settle_sets(item: Group, buckets: int, *, series: Series) -> Iterator[tuple[int, Batch] | Tagged]:
    (rows, remembered), tally = both_sides(item), Tally()
    if rows is None:
        return
    sets, has_set = columns.numbers(rows["near_set"]), columns.present(rows["near_set"])
    if remembered is not None:
        # The first of the earlier builds wins, and within it the test split. Age counts two for each build.
        ranks = columns.split_ranks(remembered["split"]), columns.numbers(remembered["age"]) // 2
        remembered = remembered.take(np.lexsort(ranks))
        entry = columns.look_up(sets, columns.numbers(remembered["near_set"]))
        known = has_set & (entry >= 0)
        rows = columns.update(rows, known, near_split=remembered["split"].take(entry[known]))
    is_shared = columns.repeated(sets, has_set)
    rows = columns.update(rows, has_set & ~is_shared, near_set=None)
    if is_shared.any():
        count_sets(columns.select(rows, is_shared), tally, series.settings)
        if series.settings.dedup:
            rows = _keep_largest(rows, is_shared & columns.live(rows), series)
    yield item[0], pack(rows)
    count_classes(rows, tally)
    yield from tally.emit(buckets)


def _keep_largest(rows: pa.Table, among: columns.Mask, series: Series) -> pa.Table:
    """Size counts only within a split, or a test image would give way to its larger twin in train."""
    some = columns.select(rows, among)
    annotation = (some[name] for name in ("boxes", "captions", "target", "members_hash"))
    alike = hash_rows([some["near_set"], class_names(some), *annotation])
    splits = columns.split_ranks(pc.coalesce(some["earlier_split"], _kept_splits(some["given_split"], series)))
    sizes = -pixel_counts(some), -columns.numbers(some["size"])
    kept = columns.best_of_each(
        alike, splits, ~columns.mask(some["was_in_previous"]), *sizes, columns.numbers(some["uid"])
    )
    dropped = kept != np.arange(len(some))
    identities = some["identity"].take(kept[dropped])
    detail = pc.binary_join_element_wise("looks like ", identities, ", and has its annotation", "")
    return columns.reject(rows, columns.within(among, dropped), Reason.NEAR_DUPLICATE, detail)


def _kept_splits(given: pa.ChunkedArray, series: Series) -> pa.Array:
    """Null where --split reassigns the input's split."""
    split = None if "split" in series.carried else series.settings.split
    reassigned = set(map(usual_split, parse_shares(split) or ())) if split else set()
    is_unsplit, words = (split or "").strip().lower() == OFF, pc.drop_null(pc.unique(given)).to_pylist()
    kept = pa.array([word for word in words if not is_unsplit and usual_split(word) not in reassigned], pa.string())
    return kept.take(pc.index_in(given, value_set=kept))
