"""Parquet shards in the form that Hugging Face datasets and the Hub take."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise, starmap
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers.parquet import CREATED_BY, MAGIC, RowGroup, faults_of, read_footer, read_row_groups
from shardwright.formats.containers.parquet_writing import RowGroups, page_opening
from shardwright.formats.dataset.description import Contents, Dataset
from shardwright.formats.members import MASK, MASK_MEMBER, member_spans
from shardwright.formats.outputs import hugging_face
from shardwright.formats.outputs.base import (
    Faces,
    Members,
    OutputFormat,
    Places,
    Run,
    SampleCounts,
    ShardName,
    Stored,
    Writer,
    values,
)
from shardwright.formats.outputs.parquet_columns import (
    MEMBERS,
    annotations,
    columns_of,
    members_in,
    schema_of,
    stored_in,
)
from shardwright.formats.sample import Numbers
from shardwright.storage import paths
from shardwright.storage.errors import DataError

#: The exact names, for a copy of the folder that is read without the rest of the build.
CLASS_FILE = "classes.json"
#: The key in a shard's footer under which it has the Contents that it was written with.
_CONTENTS_KEY = "shardwright"
_OWN_CONTENTS = ("label_kind", "has_captions", "fields", "mask", "target", "has_members")
#: Of images, members and fields, give or take a sample. The Hub's viewer reads whole groups, and refuses 300 MB.
ROW_GROUP_BYTES = 16 << 20
_MEMBER_PLACES = pa.list_(pa.struct({"name": pa.string(), "offset": pa.int64(), "length": pa.int64()}))


class ParquetWriter(Writer):
    """Images go out as they come. The other columns of a row group follow its last image."""

    def __init__(self, contents: Contents, start: int) -> None:
        self._contents, self._schema = contents, schema_of(contents)
        self._groups = RowGroups(self._schema)
        self._classes: Mapping[str, str] = {}

    def name_classes(self, names: Mapping[str, str]) -> None:
        self._classes = names

    def header(self) -> bytes:
        return MAGIC

    def begin_rows(self, rows: pa.Table) -> None:
        self._annotations, self._sizes = annotations(rows, self._contents), rows["size"].to_numpy()
        self._openings = list(map(page_opening, self._sizes.tolist()))
        #: Where each row's page starts, and the last one ends, if there were nothing between them.
        self._edges = np.cumsum([0, *map(len, self._openings)]) + np.cumsum(np.append(0, self._sizes))
        self._waiting = deque(_row_groups(rows))
        self._offsets: list[Numbers] = []
        self._members: list[Members] = []
        self._member_places: list[list[tuple[str, int, int]] | None] = []

    def encode(self, start: int, images: Sequence[bytes], members: list[Members] | None) -> tuple[list[bytes], int]:
        buffers, stop = [b""] * (2 * len(images)), start + len(images)
        buffers[0::2], buffers[1::2] = self._openings[start:stop], images
        size = int(self._edges[stop] - self._edges[start])
        self._members += members or ()
        added = 0
        while self._waiting and self._waiting[0].stop <= stop:
            group = self._waiting.popleft()
            buffers.insert(2 * (group.stop - start) + added, rest := self._finish(group))
            size, added = size + len(rest), added + 1
        return buffers, size

    def _finish(self, group: range) -> bytes:
        """The bytes that follow the group's images."""
        members, self._members = self._members[: len(group)], self._members[len(group) :]
        ends = self._edges[group.start + 1 : group.stop + 1] - self._edges[group.start]
        self._offsets.append(self._groups.end + ends - self._sizes[group.start : group.stop])
        start, rows = self._groups.end + int(ends[-1]), pa.table(self._cells(group, members), self._schema)
        data = self._groups.finish(int(ends[-1]), rows)
        for some in members_in(RowGroup(start, data, rows), self._contents):
            self._member_places.append([(name, offset, len(value)) for name, offset, value in some] if some else None)
        return data

    def _cells(self, group: range, members: list[Members]) -> dict[str, Any]:
        cells = {name: column.slice(group.start, len(group)) for name, column in self._annotations.items()}
        cells["image"] = pa.repeat(pa.scalar({"bytes": b""}, hugging_face.IMAGE), len(group))
        members = members or [()] * len(group)
        if self._contents.mask:
            cells[MASK] = [(mask := dict(some).get(MASK_MEMBER)) and {"bytes": mask} for some in members]
        if self._contents.has_members:
            cells[MEMBERS] = [[member for member in some if not self._is_mask(member[0])] for some in members]
        return cells

    def _is_mask(self, member: str) -> bool:
        return member == MASK_MEMBER and self._contents.mask is not None

    def end_rows(self) -> Places:
        return Places(np.concatenate(self._offsets), self._sizes, members=pa.array(self._member_places, _MEMBER_PLACES))

    def footer(self) -> bytes:
        metadata = hugging_face.file_metadata(self._schema, self._classes)
        # The rest of the contents is for other formats, which must not change these bytes.
        kept = {name: getattr(self._contents, name) for name in _OWN_CONTENTS}
        own = Contents(has_json=False, image_extension="", **kept)
        return self._groups.footer(metadata | {_CONTENTS_KEY: msgspec.json.encode(own)})


def contents_of(url: str, size: int) -> Contents:
    """Those that a shard was written with. Raises DataError."""
    footer = read_footer(url, size)
    # A program that saves a shard anew, and perhaps compresses it, keeps its metadata.
    with suppress(LookupError, TypeError, ValueError, msgspec.DecodeError):
        if footer.created_by == CREATED_BY:
            return msgspec.json.decode(footer.metadata[_CONTENTS_KEY.encode()], type=Contents)
    raise DataError(f"{url} is not a Parquet shard as a build writes it. Read other Parquet files with --from table.")


def _row_groups(rows: pa.Table) -> Iterator[range]:
    sizes = rows["size"].to_numpy() + pc.fill_null(pc.binary_length(rows["fields"]), 0).to_numpy()
    if rows["members"].null_count < len(rows):
        sizes = sizes + [sum(span[2] for _, span in member_spans(some or b"[]")) for some in values(rows, "members")]
    starts = np.unique((np.cumsum(sizes) - sizes) // ROW_GROUP_BYTES, return_index=True)[1]
    return starmap(range, pairwise([*starts.tolist(), len(rows)]))


class ParquetFormat(OutputFormat):
    name = "parquet"
    has_typed_fields = holds_class_names = is_columnar = True
    writer = ParquetWriter

    def read_back(self, data: bytes, contents: Contents, name: str, offset: int) -> Stored:
        return Stored(data, None, [])

    def read_whole(self, url: str, size: int) -> Iterator[Run]:
        contents = contents_of(url, size)
        for group in read_row_groups(url, size):
            with faults_of(group, url):
                samples = stored_in(group, contents)
            yield Run(group.offset, group.data, samples)

    def shard_path(self, shard: ShardName) -> str:
        return f"parquet/{shard.split}/{shard.dataset}-{shard.split}-{shard.digits(shard.number)}.parquet"

    def side_files(self, dataset: Dataset, faces: Faces) -> dict[str, bytes]:
        about = {column.name: column.about for column in columns_of(dataset.contents)}
        files = {hugging_face.CARD_FILE: hugging_face.card(dataset, self.name, schema_of(dataset.contents), about)}
        if dataset.classes and not dataset.bare_labels:
            files[CLASS_FILE] = msgspec.json.encode(dataset.classes)
        return {f"parquet/{name}": data for name, data in files.items()}

    def usage(self, dataset: Dataset, folder: str, split: str) -> str:
        if paths.is_remote(folder):  # load_dataset reads a card only from a local folder or the Hub.
            pattern = paths.join(folder, f"parquet/{split}/*.parquet")
            return f'datasets.load_dataset("parquet", data_files={pattern!r}, split="train")'
        return f"datasets.load_dataset({paths.join(folder, 'parquet')!r}, split={split!r})"

    def settle(self, contents: Contents, counts: SampleCounts) -> Contents:
        return msgspec.structs.replace(contents, has_members=bool(counts.member_names))

    def overhead(self, contents: Contents, samples: int, caption_bytes: int) -> int:
        """The page header, key and identity, and the first caption, which is in two columns."""
        return samples * 100 + caption_bytes

    def can_mix(self, old: Contents, new: Contents) -> bool:
        """Most readers take the columns of the first file for those of all."""
        return list(columns_of(old)) == list(columns_of(new))


FORMAT = ParquetFormat()
