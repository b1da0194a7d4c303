"""--max-per-class, against a plain sort of every class."""

from collections import defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.formats.sample import table_from_columns
from shardwright.transforms.steps.batch import pack
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.hashing import keyed
from shardwright.transforms.steps.rows.tally import sum_tallies
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shaping import capping


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups.items()


def capped(labels, cap, buckets=1, previous=(), previous_cap=None, seed=0):
    """The numbers of the samples that stay, and the most draws that one worker sorted."""
    count, kind = len(labels), 1 + any(len(names) > 1 for names in labels)
    rows = table_from_columns(count, identity="x", source="s", place="p", classes=labels, label_kind=kind)
    rows = columns.with_at_least(rows, stage_columns.CHECK)
    numbers = np.arange(count)
    rows = columns.put(rows, uid=numbers.astype("u8"), position=numbers, was_in_previous=np.isin(numbers, [*previous]))
    items = [(key, pack(columns.select(rows, numbers % buckets == key))) for key in range(min(buckets, count))]
    tallies = grouped(tagged.value for item in items for tagged in capping.count_samples(item, buckets))
    sums = [total for group in tallies for total in sum_tallies(group)]
    [caps] = capping.plan_caps(b"", sums, cap=cap, previous_cap=previous_cap)
    draws = grouped(pair for item in items for pair in capping.scatter_draws(item, caps, buckets, seed=seed))
    last = [found for group in draws for found in capping.find_last_draws(group, caps)]
    options = Settings(out="/out", max_per_class=cap, seed=seed)
    tables = [x.table() for item in items for _, x in capping.apply_caps(item, caps, last, buckets, settings=options)]
    assert sum(map(len, tables)) == count
    kept = {uid for table in tables for uid in table["uid"].filter(columns.live(table)).to_pylist()}
    return kept, max((sum(batch.rows for batch in batches) for _, batches in draws), default=0)


def by_sorting(labels, cap, previous=(), seed=0):
    draws = keyed(np.arange(len(labels), dtype="u8"), "cap", seed).tolist()
    classes = grouped((name, number) for number, names in enumerate(labels) for name in set(names) or [None])
    return {n for _, members in classes for n in sorted(members, key=lambda n: (n not in previous, draws[n]))[:cap]}


@settings(max_examples=30)
@given(
    st.lists(st.lists(st.sampled_from("aaabbc"), max_size=3), min_size=1, max_size=40),
    st.integers(1, 9),
    st.integers(1, 3),
    st.sets(st.integers(0, 40)),
    st.integers(0, 5),
)
def test_a_sample_stays_if_any_of_its_classes_takes_it(labels, cap, buckets, previous, seed):
    assert capped(labels, cap, buckets, previous, seed=seed)[0] == by_sorting(labels, cap, previous, seed)


def test_no_worker_sorts_a_large_class():
    labels = [["large"]] * 60_000 + [["small"]] * 3
    for cap in (1, 30_000, 59_999):
        kept, most_sorted = capped(labels, cap, buckets=2)
        assert kept == by_sorting(labels, cap) and len(kept) == cap + min(cap, 3)
        assert most_sorted < 5000


def test_samples_that_a_rare_class_brought_in_push_out_nothing_later():
    labels = [["person"]] * 10
    first, _ = capped(labels, 2)
    labels += [["person", f"rare {number}"] for number in range(30)]
    second, _ = capped(labels, 2, previous=first, previous_cap=2)
    assert second == first | set(range(10, 40))
    assert capped(labels, 2, previous=second, previous_cap=2)[0] == second
    assert capped(labels, 1, previous=second, previous_cap=2)[0] == by_sorting(labels, 1, second) < second
