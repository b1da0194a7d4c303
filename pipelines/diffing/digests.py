"""An index reduced to a few numbers for each sample, so that two builds fit in memory where their text would not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.formats.dataset.stored import FINGERPRINT_COLUMNS, stored_fingerprints
from shardwright.pipelines.indexed import Index
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import Hashes, hash_rows, hash_texts, mix

_LABELS = ("label", "labels", "box_labels")
_COLUMNS = ("identity", "split", "repeat", *_LABELS, "boxes", "captions", "fields", *FINGERPRINT_COLUMNS)
#: Columns that older indexes lack. Their hashes are then UNKNOWN.
_LATER = {"target": "target", "members": "members_hash"}
UNKNOWN = np.uint64(2**64 - 1)
_HASHED = ("identity", "file_name", "image", "stored_image", "labels", "captions", "fields", *_LATER)
DIGEST = np.dtype([*((name, "u8") for name in _HASHED), ("row", "i8"), ("split", "i4")])


class Names(dict[str, int]):
    """Numbers for the names of splits or classes, which both builds share."""

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]


@dataclass
class Digests:
    #: A DIGEST for each sample that is not a repeat. Its row counts through all files of the index.
    samples: NDArray[Any]
    #: Parallel arrays of distinct pairs: a sample's position in `samples`, and one of its classes.
    owners: NDArray[np.int64]
    classes: NDArray[np.int32]


def digest_index(index: Index, splits: Names, classes: Names) -> Digests:
    samples = np.empty(sum(file.samples for file in index.files), DIGEST)
    owners, numbers = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
    first_row = done = 0
    for part in index.read(index.files, [*_COLUMNS, *_LATER.values()]):
        places = np.flatnonzero(~columns.mask(part["repeat"]))
        rows = part if len(places) == len(part) else part.take(places)
        some = samples[done : done + len(rows)]
        some["row"] = first_row + places
        codes, names = columns.coded(rows["split"])
        some["split"] = np.array([splits[name] for name in names.to_pylist()], np.int32)[codes]
        _hash_texts_and_images(rows, some)
        some["labels"], pairs = _labels(rows, index, classes)
        owners.append(done + (pairs >> 32))
        numbers.append(pairs.astype(np.int32))
        first_row, done = first_row + len(part), done + len(rows)
    return Digests(samples[:done], np.concatenate(owners), np.concatenate(numbers))


def _hash_texts_and_images(rows: pa.Table, digests: NDArray[Any]) -> None:
    digests["identity"] = hash_texts(rows["identity"])
    pieces = pc.split_pattern(columns.flat(rows["identity"]), "/", max_splits=1, reverse=True)
    digests["file_name"] = hash_texts(pieces.values.take(columns.numbers(pieces.offsets)[1:] - 1))
    digests["image"] = hash_rows([rows["fingerprint"]])
    digests["stored_image"] = hash_rows([stored_fingerprints(rows)])
    digests["captions"] = hash_rows([rows["captions"]]) * (columns.lengths(rows["captions"]) > 0)
    digests["fields"] = hash_rows([rows["fields"]])
    for name, column in _LATER.items():
        digests[name] = hash_rows([rows[column]]) if column in rows.column_names else UNKNOWN


def _labels(rows: pa.Table, index: Index, classes: Names) -> tuple[Hashes, NDArray[np.int64]]:
    """A hash of each row's class names and boxes in any order, and its distinct classes as row << 32 | class."""
    hashes, pairs = np.zeros(len(rows), np.uint64), []
    for name in _LABELS:
        column = columns.flat(rows[name])
        if name == "label":
            owners, ids = np.flatnonzero(columns.present(column)), column.drop_null()
        else:
            owners, ids = columns.owners(column), column.flatten()
        codes, distinct = columns.coded(ids)
        numbers = np.array([classes[index.class_name(number)] for number in distinct.to_pylist()], np.int64)[codes]
        items = mix(numbers.astype(np.uint64) + np.uint64(1))
        if name == "box_labels":
            for edge in columns.numbers(columns.flat(rows["boxes"]).flatten()).view(np.uint32).reshape(-1, 4).T:
                items = mix(items + edge)
        np.add.at(hashes, owners, items)
        pairs.append(owners << 32 | numbers)
    ordered = np.sort(np.concatenate(pairs))  # np.unique, which hashes, would take half of a diff's time.
    return hashes, ordered[columns.run_starts(ordered)]
