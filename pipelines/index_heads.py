"""The first rows of a build's index files. In a shuffled build they are a random sample that costs few reads."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.formats.dataset.description import Dataset, File
from shardwright.formats.dataset.index import ROW_GROUP_ROWS
from shardwright.formats.dataset.stored import Locate, place_columns, read_images
from shardwright.formats.sample import decode_fields
from shardwright.pipelines.previews import Preview
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError

_ANNOTATION = ("identity", "label", "labels", "boxes", "box_labels", "box_aspect", "captions")
# Up to this size, one request for a whole object is quicker than one for each column.
_FETCHED_WHOLE_BYTES = 2 << 20


class IndexHead:
    def __init__(self, dataset: Dataset, split: str, file: File, locate: Locate) -> None:
        self.split, self.rows = split, min(file.samples, ROW_GROUP_ROWS)
        self._dataset, self._locate, self.url = dataset, locate, locate(file.path)
        is_small_object = paths.is_remote(self.url) and file.bytes <= _FETCHED_WHOLE_BYTES
        self._content = store_for(self.url).read(self.url) if is_small_object else None

    def read(self, columns: Sequence[str], rows: int = ROW_GROUP_ROWS) -> pa.Table:
        """Only the pages that hold these rows are decoded."""
        with store_for(self.url).open(self.url) if self._content is None else io.BytesIO(self._content) as stream:
            try:
                batches = pq.ParquetFile(stream, pre_buffer=False).iter_batches(rows, [0], columns, use_threads=False)
                return pa.Table.from_batches([next(batches)])
            except pa.ArrowException as error:
                raise DataError(f"{self.url} is damaged: {error}") from None

    def previews(self, rows: Sequence[int], *, with_fields: bool = False) -> list[Preview]:
        found = self._take([*_ANNOTATION, *["fields"] * with_fields], rows)
        return [preview_of(row, self.split, self._dataset) for row in found.to_pylist()]

    def images(self, rows: Sequence[int]) -> Iterator[bytes]:
        places = self._take(place_columns(self._dataset.formats[0]), rows)
        return read_images(self._dataset, self.split, places, self._locate)

    def _take(self, columns: Sequence[str], rows: Sequence[int]) -> pa.Table:
        return self.read(columns, max(rows) + 1).take(list(rows))


def preview_of(row: dict[str, Any], split: str, dataset: Dataset) -> Preview:
    def names(ids: list[int] | None) -> list[str]:
        return [dataset.classes.get(number, number) for number in map(str, ids or ())]

    return Preview(
        identity=row["identity"],
        split=split,
        labels=names(row["labels"] if row["label"] is None else [row["label"]]),
        captions=row["captions"] or [],
        boxes=row["boxes"] or [],
        box_labels=names(row["box_labels"]),
        box_aspect=row["box_aspect"],
        fields=decode_fields(row.get("fields")),
    )
