"""Signatures for the samples of a build that was made without --near-duplicates, from the images in its shards."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pyarrow as pa

from shardwright.formats.dataset.stored import Fetched, place_columns, read_images
from shardwright.formats.images.headers import BadImage
from shardwright.storage import paths
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.history.indexes import IndexJob

_ROWS_AT_ONCE = 4096


def signatures_from_shards(job: IndexJob, split: str, fetched: Fetched, note: Callable[[str], object]) -> pa.Array:
    """A signature for each row of an index file. Missing shards give nulls, since a series does not depend on them."""
    from shardwright.formats.images.decoding import decoded_signature  # Pillow takes 40 ms to load.

    dataset, folder = job.dataset, job.folder
    index = fetched.read(place_columns(dataset.formats[0]))
    signatures: list[bytes | None] = []
    try:
        for start in range(0, len(index), _ROWS_AT_ONCE):
            for image in read_images(dataset, split, index.slice(start, _ROWS_AT_ONCE), partial(paths.join, folder)):
                signatures.append(None)
                with suppress(BadImage):
                    signatures[-1] = decoded_signature(image)
    except DataError:
        note(
            f"{folder} was built without --near-duplicates, and some of its shards are missing or damaged. "
            "Near-duplicates of images that only those shards held cannot be recognised."
        )
    return pa.array(signatures + [None] * (len(index) - len(signatures)), pa.binary())
