"""A build's samples as its index describes them, for `diff` and `inspect --key`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from shardwright.formats.dataset.description import DATASET_FILE, Dataset, File, read_dataset
from shardwright.formats.dataset.stored import fetch_files
from shardwright.formats.sample import decode_fields
from shardwright.storage import paths

SAMPLE_COLUMNS = (
    *("key", "identity", "split", "label", "labels", "box_labels", "boxes", "target", "captions", "fields"),
    *("fingerprint", "source", "place"),
)


class IndexedSample(msgspec.Struct):
    key: str
    identity: str
    split: str
    #: The names of its classes. With boxes, one for each box.
    labels: list[str]
    #: xmin, ymin, xmax and ymax of each box, as fractions of the image.
    boxes: list[list[float]]
    target: float | None
    captions: list[str]
    fields: dict[str, Any]
    #: Of the image as the input had it, in hex.
    fingerprint: str
    source: str
    place: str


class Index(NamedTuple):
    folder: str
    dataset: Dataset

    @classmethod
    def at(cls, location: str) -> "Index":
        """location: a build's folder, or its dataset.json."""
        folder = paths.normalise(location).removesuffix(f"/{DATASET_FILE}")
        return cls(folder, read_dataset(folder))

    @property
    def files(self) -> list[File]:
        return self.dataset.index_files()

    def read(self, files: Sequence[File], columns: Sequence[str]) -> Iterator[pa.Table]:
        """A table for each file, without the columns that its release did not write."""
        return (fetched.read(columns, fill=False) for fetched in fetch_files(self.folder, files))

    def class_name(self, number: int) -> str:
        return self.dataset.classes.get(str(number), str(number))

    def sample(self, row: dict[str, Any]) -> IndexedSample:
        """From a row with SAMPLE_COLUMNS."""
        ids = row["box_labels"] or row["labels"] or ([] if row["label"] is None else [row["label"]])
        # The index has 32-bit floats, whose further digits mean nothing.
        edges = [float(f"{edge:.7g}") for edge in row["boxes"] or ()]
        return IndexedSample(
            key=row["key"],
            identity=row["identity"],
            split=row["split"],
            labels=list(map(self.class_name, ids)),
            boxes=[edges[start : start + 4] for start in range(0, len(edges), 4)],
            target=row.get("target"),
            captions=row["captions"] or [],
            fields=decode_fields(row["fields"]),
            fingerprint=row["fingerprint"].hex(),
            source=row["source"],
            place=row["place"],
        )
