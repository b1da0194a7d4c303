"""Reading the bytes that rows point at, and noticing when they are no longer the ones that were checked."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.formats.containers.base64_row import decode_image
from shardwright.formats.images.check import fingerprint_of
from shardwright.formats.members import hash_members, member_spans
from shardwright.formats.outputs.base import Members, values
from shardwright.formats.sample import HASH, Codec
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import mix

# Rows are turned into Python objects, and their images asked for ahead, this many at a time.
_SLICE_ROWS = 4096
_SLICE_BYTES = 64 << 20


def in_slices(rows: pa.Table) -> Iterator[pa.Table]:
    size = max(int(columns.numbers(rows["size"]).sum()), 1)
    step = max(min(_SLICE_ROWS, _SLICE_BYTES * len(rows) // size), 1)
    return (rows.slice(start, step) for start in range(0, len(rows), step))


def read_images(rows: pa.Table, versions: storage.Versions | None = None) -> Iterator[bytes | None]:
    """Each row's image, or None where it is gone. versions: gets those of the loose files."""
    offsets, lengths, stamps, codecs = (
        columns.numbers(rows[name]).tolist() for name in ("offset", "length", "stamp", "codec")
    )
    stored = storage.read_spans(list(zip(rows["path"].to_numpy().tolist(), offsets, lengths, stamps)), versions)
    return map(_decoded, stored, codecs) if any(codecs) else stored


def _decoded(data: bytes | None, codec: int) -> bytes | None:
    try:
        return decode_image(data) if data is not None and codec == Codec.BASE64_ROW else data
    except ValueError:
        return None


def confirm_images(
    rows: pa.Table, fetched: Iterator[bytes | None], window: int, take: Callable[[int, list[bytes]], object]
) -> pa.Array:
    """Hand checked rows' images to take, about window bytes at a time, with the first one's row.

    Gives their fingerprints. Raises if an image has changed, which may be after it was handed over.
    """
    sizes = columns.numbers(rows["size"])
    fingerprints: list[bytes] = []
    for some in columns.portions(sizes, window):
        images = [image or b"" for image in islice(fetched, some.stop - some.start)]
        if (lengths := list(map(len, images))) != sizes[some].tolist():
            raise changed_row(rows, some.start + int(np.argmax(lengths != sizes[some])))
        fingerprints += map(fingerprint_of, images)
        take(some.start, images)
    found = pa.Array.from_buffers(HASH, len(rows), [None, pa.py_buffer(b"".join(fingerprints))])
    if (differs := columns.mask(pc.not_equal(found, rows["fingerprint"]))).any():
        raise changed_row(rows, int(np.argmax(differs)))
    return found


def with_fingerprints(rows: pa.Table, where: columns.Mask) -> pa.Table:
    """Hash the whole bytes of the selected images, where the check has not."""
    unknown = where & ~columns.present(rows["fingerprint"])
    if not unknown.any():
        return rows
    # Lines that name one file, as many do when it is a placeholder, need one read between them.
    wanted = columns.select(rows, unknown)
    files, _ = columns.coded(wanted["path"])
    locations = mix(files.astype(np.uint64)) + columns.numbers(wanted["offset"]).astype(np.uint64)
    _, distinct, places = np.unique(locations, return_index=True, return_inverse=True)
    slices = in_slices(columns.take(wanted, distinct))
    found = pa.concat_arrays([confirm_images(some, read_images(some), 1 << 20, lambda *_: None) for some in slices])
    return columns.update(rows, unknown, fingerprint=found.take(places))


def checked_members(rows: pa.Table) -> Iterator[Members]:
    listed = [member_spans(members) if members else [] for members in values(rows, "members")]
    stored = storage.read_spans([span for spans in listed for _, span in spans])
    for row, (spans, expected) in enumerate(zip(listed, values(rows, "members_hash"))):
        members = [(extension, next(stored) or b"") for extension, _ in spans]
        if members and hash_members(members) != expected:
            raise changed_row(rows, row, " or ".join(dict.fromkeys(span[0] for _, span in spans)))
        yield members


def changed_row(rows: pa.Table, row: int, files: str | None = None) -> DataError:
    return changed(files or rows["path"][row].as_py(), rows["source"][row].as_py(), rows["place"][row].as_py())


def changed(path: str | None, source: str, place: str) -> DataError:
    return DataError(
        f"{path} changed or vanished after it was checked ({source}, {place}). "
        "Run the build again once the input is at rest."
    )
