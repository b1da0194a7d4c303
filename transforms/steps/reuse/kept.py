"""The column `kept`: where a sample lies in an earlier build's shard, or an image in an earlier attempt's file."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from shardwright.formats.dataset.description import dataset_as_of
from shardwright.formats.dataset.stored import sample_in
from shardwright.formats.outputs.base import Stored
from shardwright.storage import read_spans
from shardwright.storage.errors import DataError, StorageError
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.stage_columns import TYPES

#: The place of a re-encoded image that was left out. It is re-encoded again if it is needed now.
NOWHERE = {"file": None, "offset": 0, "length": 0, "build": None}


def places_in_files(files: Any, offsets: Any, lengths: Any, where: columns.Mask, build: str | None = None) -> pa.Array:
    """build: its creation time and folder, with a space between, if the files are its shards."""
    builds = pa.repeat(pa.scalar(build, pa.string()), len(where))
    fields = list(TYPES["kept"])
    arrays = [columns.flat(array).cast(field.type) for array, field in zip((files, offsets, lengths, builds), fields)]
    return pa.StructArray.from_arrays(arrays, fields=fields, mask=pa.array(~where))


def read_kept(places: list[dict[str, Any]]) -> list[Stored | None]:
    """None for what is gone or damaged. The rest has yet to be confirmed by its hashes."""
    found: list[Stored | None] = []
    # Whatever cannot be read, such as a shard in an archive storage class, is recreated from its source.
    with suppress(DataError, StorageError, OSError):
        found.extend(_samples(places))
    return found + [None] * (len(places) - len(found))


def _samples(places: list[dict[str, Any]]) -> Iterator[Stored | None]:
    spans = [(place["file"], place["offset"], place["length"], 0) for place in places]
    for place, span, data in zip(places, spans, read_spans(spans)):
        stored = None
        if data and place["build"] is None:
            stored = Stored(data, None, [])
        elif data:
            created, _, folder = place["build"].partition(" ")
            dataset = dataset_as_of(folder, created)
            with suppress(DataError):
                stored = sample_in(span, data, dataset.formats[0], dataset.contents)
        yield stored
