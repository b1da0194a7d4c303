"""In a large pool of common features, the units take turns in the search."""

import numpy as np

from shardwright.transforms.steps.rows.hashing import keyed
from shardwright.transforms.steps.split.balance import Entries, Goal, improve


def test_common_features_get_their_shares_and_a_rare_one_reaches_train():
    chance, count, shares = np.random.default_rng(5), 40_000, np.array([0.7, 0.2, 0.1])
    features = np.column_stack([np.zeros(count, int), chance.integers(1, 5, count), chance.integers(5, 9, count)])
    splits = chance.choice(3, count, p=[0.68, 0.21, 0.11])
    features[7, 2], splits[7] = 9, 2
    entries = Entries(np.repeat(np.arange(count), 3), features.ravel(), np.ones(3 * count, int))

    def counts_for(splits):
        counts = np.zeros((10, 3), int)
        np.add.at(counts, (entries.features, splits[entries.units]), 1)
        return counts

    sizes = np.bincount(entries.features)
    goal = Goal(np.outer(sizes, shares), np.maximum(sizes, 30) ** -1.5, np.outer(np.ones(10), [2.0**26, 0, 0]))
    found = improve(entries, splits, counts_for(splits), goal, keyed(np.arange(count, dtype=np.uint64), "test", 0))
    assert found[7] == 0
    assert np.abs(counts_for(found) - goal.targets).max() < 5
