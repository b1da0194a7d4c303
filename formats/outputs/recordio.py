"""MXNet RecordIO files, in the plain layout that arcface_torch, DALI and SageMaker all read."""

import io
import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.formats.containers import recordio
from shardwright.formats.containers.framing import damaged
from shardwright.formats.containers.recordio import image_record, read_records
from shardwright.formats.dataset.description import Contents, Dataset
from shardwright.formats.outputs import base
from shardwright.formats.outputs.base import Faces, Members, OffsetsFile, OutputFormat, SampleCounts, ShardName, Stored
from shardwright.formats.outputs.records import Records, RecordWriter
from shardwright.formats.sample import Numbers
from shardwright.storage import paths

MAGIC = int.from_bytes(recordio.MAGIC, "little")
_HEAD = np.dtype([("magic", "<u4"), ("size", "<u4"), ("flag", "<u4"), ("label", "<f4"), ("id", "<u8"), ("id2", "<u8")])
_FRAME_BYTES = 8
_FIRST, _MIDDLE, _LAST = 1, 2, 3
_PADDING = [bytes(-size % 4) for size in range(4)]
# MXNet's detection label: the header's width, each object's width, then the objects.
_DETECTION_HEADER = (2, 5)
# ImageDetIter refuses a file with a label that has no object, and skips an object of the class -1.
_NO_OBJECT = (base.UNLABELLED, 0, 0, 1, 1)


class RecordIoWriter(RecordWriter):
    def begin_rows(self, rows: pa.Table) -> None:
        contents = self.contents
        self._keys: Numbers = rows["number_in_file"].to_numpy()
        sizes, arrays = rows["size"].to_numpy(), _label_arrays(rows, contents)
        counts = _array_lengths(rows, contents)
        heads = np.zeros(len(rows), _HEAD)
        heads["magic"], heads["flag"] = MAGIC, counts
        heads["size"] = _HEAD.itemsize - _FRAME_BYTES + 4 * counts + sizes
        if contents.label_kind != "none":
            heads["label"] = np.where(counts, 0, base.single_labels(rows))
        elif contents.target:
            heads["label"] = base.targets(rows)
        heads["id"] = pc.coalesce(rows["record_id"], rows["number"].cast(pa.uint64())).to_numpy()
        heads["id2"] = pc.fill_null(rows["record_id2"], 0).to_numpy()
        self._heads: list[bytes] = heads.view(f"V{_HEAD.itemsize}").tolist()
        if arrays:
            self._heads = [head + array for head, array in zip(self._heads, arrays)]
        self._paddings = [_PADDING[rest] for rest in (sizes % 4).tolist()]
        self._lengths: list[int] = FORMAT.expected_lengths(rows, contents).tolist()

    def records(self, start: int, images: Sequence[bytes], members: list[Members] | None) -> Records:
        here = slice(start, start + len(images))
        buffers = [b""] * (3 * len(images))
        buffers[0::3], buffers[1::3], buffers[2::3] = self._heads[here], images, self._paddings[here]
        buffers = base.gathered(buffers, sum(lengths := self._lengths[here]))
        if sum(np.count_nonzero(_is_magic(buffer)) for buffer in buffers if len(buffer) >= 4) == len(images):
            return buffers, lengths
        records = [frame(head[_FRAME_BYTES:] + image) for head, image in zip(self._heads[here], images)]
        return records, list(map(len, records))

    def offset_lines(self, offsets: Numbers, lengths: Numbers) -> bytes:
        return base.number_lines(self._keys, "\t", offsets)


def _is_magic(data: bytes) -> NDArray[np.bool_]:
    """For each aligned word, as only those matter. Comparing words is many times faster than searching bytes."""
    found: NDArray[np.bool_] = np.frombuffer(data, "<u4", len(data) // 4) == MAGIC
    return found


def frame(payload: bytes) -> bytes:
    """A record, cut into fragments wherever the payload holds the magic at an aligned place. That is left out."""
    cuts = 4 * np.flatnonzero(_is_magic(payload))
    fragments = [payload[start + 4 : stop] for start, stop in pairwise([-4, *cuts.tolist(), len(payload)])]
    flags = [_FIRST, *[_MIDDLE] * (len(fragments) - 2), _LAST] if len(fragments) > 1 else [0]
    chunks = [struct.pack("<II", MAGIC, flag << 29 | len(data)) + data for flag, data in zip(flags, fragments)]
    return b"".join(chunks) + _PADDING[len(payload) % 4]


def _array_lengths(rows: pa.Table, contents: Contents) -> Numbers:
    if contents.label_kind not in ("list", "boxes"):
        return np.zeros(len(rows), np.int64)
    counts: Numbers = (
        pc.fill_null(pc.list_value_length(rows[base.LABEL_COLUMNS[contents.label_kind]]), 0).to_numpy().astype(np.int64)
    )
    if contents.label_kind == "boxes":
        counts = len(_DETECTION_HEADER) + _DETECTION_HEADER[1] * counts
    return np.maximum(counts, contents.label_width)


def _label_arrays(rows: pa.Table, contents: Contents) -> list[bytes]:
    arrays: list[list[float]] = []
    if contents.label_kind == "list":
        # ImageRecordIter takes only arrays of one length.
        width = contents.label_width
        arrays = [[*labels, *[base.UNLABELLED] * (width - len(labels))] for labels in base.label_lists(rows, contents)]
    elif contents.label_kind == "boxes":
        for labels, boxes in zip(base.values(rows, "box_labels"), base.values(rows, "boxes")):
            arrays.append([*_DETECTION_HEADER, *(() if labels else _NO_OBJECT)])
            for number, label in enumerate(labels or []):
                arrays[-1] += label, *boxes[4 * number : 4 * number + 4]
    return [struct.pack(f"<{len(array)}f", *array) for array in arrays]


def _offsets_path(shard_path: str) -> str:
    return shard_path.removesuffix(".rec") + ".idx"


class RecordIoFormat(OutputFormat):
    name = "recordio"
    holds_keys = holds_masks = holds_members = False
    # Labels are 32-bit floats, which hold no larger whole number exactly.
    largest_label = 1 << 24
    one_file_a_split = True
    offsets_file = OffsetsFile(_offsets_path, slice(1, 2))
    is_joinable = True
    writer = RecordIoWriter

    def read_back(self, data: bytes, contents: Contents, name: str, offset: int) -> Stored:
        records = list(read_records(io.BytesIO(data), name, offset))
        if len(records) != 1 or not (record := image_record(records[0][1])):
            raise damaged(name, offset, "the sample there is not one image record")
        label, _, _, image = record
        if not isinstance(label, tuple):
            if contents.target and contents.label_kind == "none":
                return Stored(image, None, [], (), label)
            label = (label,) if contents.label_kind == "single" else ()
        elif contents.label_kind == "boxes":
            label = label[len(_DETECTION_HEADER) :: _DETECTION_HEADER[1]]
        if not all(map(float.is_integer, label)):
            raise damaged(name, offset, "a label is not a whole number")
        if contents.label_width:
            label = tuple(value for value in label if value != base.UNLABELLED)
        return Stored(image, None, list(map(int, label)))

    def usage(self, dataset: Dataset, folder: str, split: str) -> str:
        first = paths.join(folder, dataset.splits[split].shards["recordio"][0].path)
        return f'mx.recordio.MXIndexedRecordIO({_offsets_path(first)!r}, {first!r}, "r")'

    def shard_path(self, shard: ShardName) -> str:
        number = f"-{shard.digits(shard.number)}" if shard.total > 1 or shard.number else ""
        return f"recordio/{shard.split}{number}.rec"

    def side_files(self, dataset: Dataset, faces: Faces) -> dict[str, bytes | str]:
        """InsightFace's trainers look for these beside train.rec."""
        files: dict[str, bytes | str] = {}
        if faces.size:
            files["recordio/property"] = b"%d,%d,%d" % (max(map(int, dataset.classes), default=-1) + 1, *faces.size)
        return files | {f"recordio/{paths.name(url)}": url for url in faces.companions}

    def settle(self, contents: Contents, counts: SampleCounts) -> Contents:
        """The width stays 0 where no array needs padding."""
        lengths, width = counts.label_counts, 0
        if contents.label_kind == "boxes" and sum(lengths.values()) - lengths.get(0, 0) < counts.samples:
            width = len(_DETECTION_HEADER) + len(_NO_OBJECT)
        elif contents.label_kind == "list" and lengths and lengths[max(lengths)] < counts.samples:
            width = max(lengths)
        return msgspec.structs.replace(contents, label_width=width)

    def can_mix(self, old: Contents, new: Contents) -> bool:
        return (old.label_kind, old.target, old.label_width) == (new.label_kind, new.target, new.label_width)

    def notes(self, contents: Contents, counts: SampleCounts) -> Iterator[str]:
        if contents.label_kind == "list" and counts.label_counts:
            width = max(*counts.label_counts, 1)
            yield f"Give MXNet's ImageRecordIter label_width={width}. Shorter lists are padded with -1."
        if contents.label_kind == "none" and contents.target in counts.double_fields:
            yield f"RecordIO's 32-bit label rounds {contents.target}. The index and the loader have all its digits."

    def expected_lengths(self, rows: pa.Table, contents: Contents) -> Numbers:
        """Exact, except for the rare record that has to be cut into fragments."""
        padded: Numbers = (rows["size"].to_numpy() + 3) // 4 * 4
        return _HEAD.itemsize + 4 * _array_lengths(rows, contents) + padded


FORMAT = RecordIoFormat()
