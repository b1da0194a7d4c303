"""A part that an append keeps gets only a new index: the lines of its samples, their sets and its place may change."""

import numpy as np
import pyarrow as pa

from shardwright.formats.dataset.description import Split
from shardwright.formats.dataset.stored import all_place_columns, place_columns
from shardwright.transforms.steps.history.indexes import fetch_once
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.settings import Settings


def at_old_places(rows: pa.Table, kept: Split, part: int, settings: Settings) -> tuple[pa.Table, dict[str, pa.Array]]:
    """The rows as the shards hold them, repeats included, and their place columns. part: counts back from the end."""
    names = [name for kind in kept.shards for name in all_place_columns(kind)]
    (fetched,) = fetch_once(settings.out, [kept.index[part]], settings.scratch)
    old = fetched.read(["uid", "repeat", *names])
    rows = columns.take(rows, columns.look_up(columns.numbers(old["uid"]), columns.numbers(rows["uid"])))
    places, first = {name: old[name] for name in names}, sum(file.samples for file in kept.index[:part])
    for kind, shards in kept.shards.items():
        number = np.searchsorted(np.cumsum([shard.samples for shard in shards]), first, side="right")
        places[place_columns(kind)[0]] = np.full(len(rows), number, np.int32)
    return columns.put(rows, repeat=old["repeat"]), places
