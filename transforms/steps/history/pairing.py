"""Pairing the samples of two builds one to one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import Hashes, mix


def numbered_among_equals(keys: Hashes, *ranks: NDArray[Any]) -> Hashes:
    """Unique keys. Two lists share one for the first of a key, one for the second, and so on, in order of the ranks."""
    tied = np.flatnonzero(columns.repeated(keys, np.ones(len(keys), bool)))
    tied = tied[np.lexsort([values[tied] for values in (*reversed(ranks), keys)])]
    places, numbers = np.arange(len(tied)), np.zeros(len(keys), np.uint64)
    numbers[tied] = places - np.maximum.accumulate(places * columns.run_starts(keys[tied]))
    return keys + mix(numbers)
