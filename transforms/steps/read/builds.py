"""Inputs that are builds. Their index has what the shards cannot hold, or hold only rounded."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.formats.dataset.description import Contents, Dataset, File, dataset_as_of
from shardwright.formats.dataset.stored import place_columns, read_index_part
from shardwright.formats.inputs.base import Chunk, ReadPlan
from shardwright.formats.inputs.labels import is_pixel_name
from shardwright.formats.outputs import output_format
from shardwright.formats.outputs.base import OutputFormat, field_name
from shardwright.formats.sample import SampleRow, decode_fields, encode_fields
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import usual_split
from shardwright.storage import paths, store_for
from shardwright.transforms.steps.history.series import input_builds

_ROWS_AT_ONCE = 4096


def with_index(plan: ReadPlan, *, wants_ids: bool = False) -> ReadPlan:
    """wants_ids: also where the samples' identities are all that the index adds."""
    shards = {
        paths.join(folder, shard.path): (_SplitIndex(folder, dataset.created, split, name), number)
        for folder, dataset in input_builds([plan])
        for name in dataset.formats
        if _index_adds(output_format(name), dataset.contents, wants_ids) and _has_index(folder, dataset)
        for split, described in dataset.splits.items()
        for number, shard in enumerate(described.shards[name])
    }
    chunks = [_WithIndex(chunk, *shards[url]) if (url := _url_of(chunk)) in shards else chunk for chunk in plan.chunks]
    return replace(plan, chunks=chunks)


def for_samples(plan: ReadPlan, splits: Sequence[str]) -> ReadPlan:
    """For ReadDataset, which skips the shards of other splits. splits: those that are wanted, or none for all."""
    builds, wanted = input_builds([plan]), set(map(usual_split, splits))
    # Where a split is missing all are read, and the error lists those that there are.
    skips = wanted and all(wanted <= set(map(usual_split, build.dataset.splits)) for build in builds)
    skipped = {
        paths.join(folder, shard.path)
        for folder, dataset in builds
        for split, described in dataset.splits.items()
        if skips and usual_split(split) not in wanted
        for shard in chain.from_iterable(described.shards.values())
    }
    chunks = [chunk for chunk in plan.chunks if _url_of(chunk) not in skipped]
    return with_index(replace(plan, chunks=chunks), wants_ids=True)


def _url_of(chunk: Chunk) -> str:
    return getattr(getattr(chunk, "file", None), "url", "")


def _index_adds(output: OutputFormat, contents: Contents, wants_ids: bool) -> bool:
    if not output.holds_keys:
        return wants_ids or contents.has_json
    return output.has_typed_fields and any(
        field.type.startswith(("int", "float")) for field in contents.fields.values()
    )


def _has_index(folder: str, dataset: Dataset) -> bool:
    """Shards are often copied with dataset.json alone."""
    first = next(iter(dataset.splits.values())).index[0]
    return store_for(folder).stat(paths.join(folder, first.path)) is not None


class _SplitIndex(NamedTuple):
    folder: str
    created: str
    split: str
    format_name: str

    @property
    def files(self) -> list[File]:
        return dataset_as_of(self.folder, self.created).splits[self.split].index

    def read(self, part: int, *more: str) -> pa.Table:
        """The shard and offset of each sample in one index file, and further columns."""
        file = self.files[part]
        return read_index_part(paths.join(self.folder, file.path), file, [*place_columns(self.format_name)[:2], *more])


@dataclass(frozen=True)
class _WithIndex:
    """A chunk of a build's shard, whose rows are completed from the index."""

    chunk: Chunk
    index: _SplitIndex
    shard: int

    @property
    def size(self) -> int:
        return self.chunk.size

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        contents = dataset_as_of(self.index.folder, self.index.created).contents
        restore = _restore_numbers if output_format(self.index.format_name).holds_keys else _complete
        entries: dict[int, Any] = {}
        for item in self.chunk.read(scratch):
            for row in (SampleRow(**row) for row in item.to_pylist()) if isinstance(item, pa.Table) else [item]:
                if (offset := row.place.removeprefix("byte ")).isdecimal():
                    if int(offset) not in entries:
                        entries = _entries_from(self.index, self.shard, int(offset))
                    if entry := entries.get(int(offset)):
                        restore(row, entry, contents)
                yield row


def _restore_numbers(row: SampleRow, entry: tuple[Any, ...], contents: Contents) -> None:
    """A typed field gives 0.1 back as 0.10000000149, true as 1, and 2 among floats as 2.0."""
    indexed = decode_fields(entry[2])
    indexed |= {field_name(name, contents): value for name, value in indexed.items() if name != row.target_field}
    row.fields = encode_fields({name: indexed.get(name, value) for name, value in decode_fields(row.fields).items()})
    if isinstance(target := indexed.get(row.target_field or ""), float):
        row.target = target


def _complete(row: SampleRow, entry: tuple[Any, ...], contents: Contents) -> None:
    """For a record that holds only an image and a label."""
    (identity, captions, text), target = entry, contents.target
    fields = decode_fields(row.fields) | decode_fields(text.encode() if text else None)
    row.identity, row.captions, row.fields = identity, captions, encode_fields(fields)
    row.pixel_fields = sorted(x for x in fields if is_pixel_name(x) and not isinstance(fields[x], str | None)) or None
    if target and isinstance(fields.get(target), int | float):
        row.target, row.target_field = float(fields[target]), target


@lru_cache(maxsize=4096)
def _first_place(index: _SplitIndex, part: int) -> tuple[int, int]:
    rows = index.read(part)
    return rows[0][0].as_py(), rows[1][0].as_py()


@lru_cache(maxsize=1)
def _annotations(index: _SplitIndex, part: int) -> pa.Table:
    return index.read(part, "identity", "captions", "fields")


def _entries_from(index: _SplitIndex, shard: int, offset: int) -> dict[int, Any]:
    """The identity, captions and fields of a shard's next few thousand samples, by offset."""
    part = bisect_right(range(len(index.files)), (shard, offset), key=partial(_first_place, index)) - 1
    rows = _annotations(index, max(part, 0))
    wanted = np.flatnonzero((rows[0].to_numpy() == shard) & (rows[1].to_numpy() >= offset))
    _, offsets, *annotations = rows.take(wanted[:_ROWS_AT_ONCE]).to_pydict().values()
    return dict(zip(offsets, zip(*annotations)))
