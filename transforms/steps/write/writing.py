"""Writing one part: each image is read once and handed to every format."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers import crc
from shardwright.formats.dataset.description import REJECTS_FILE
from shardwright.formats.dataset.index import INDEX_COLUMNS, LATER_COLUMNS, encode_parquet
from shardwright.formats.dataset.stored import members_column, place_columns, stored_fingerprints
from shardwright.formats.outputs import output_format
from shardwright.formats.outputs.base import Members, Writer, gathered
from shardwright.formats.sample import EXPECTED
from shardwright.storage import LOCAL, Flush, store_for
from shardwright.transforms.steps.batch import Batch, unpack
from shardwright.transforms.steps.check.restoring import read_samples
from shardwright.transforms.steps.out.drafts import Draft, Written, draft_url, write_bytes
from shardwright.transforms.steps.reuse.left_out import draft_left_out
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.dictionaries import dictionary_decoded
from shardwright.transforms.steps.rows.fetching import confirm_images, in_slices
from shardwright.transforms.steps.rows.hashing import digest_of
from shardwright.transforms.steps.rows.work import Count, Counter
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.append.reindexing import at_old_places
from shardwright.transforms.steps.shuffle.keys import with_keys
from shardwright.transforms.steps.shuffle.ordering import hash_images, hash_rejected_images
from shardwright.transforms.steps.shuffle.planning import Plan, class_names
from shardwright.transforms.steps.shuffle.sharding import REJECTS, Placement
from shardwright.transforms.steps.write.receipts import FormatReceipt, Receipt, find_receipt, keep_receipt
from shardwright.transforms.steps.write.scheduling import Schedule


class _Output:
    """One format's share of a part, on its way into a draft."""

    def __init__(
        self, writer: Writer, files: ExitStack, settings: Settings, name: str, slot: tuple[int, int] | None
    ) -> None:
        """slot: the part's offset and length, if other parts are written into the same draft."""
        self.writer = writer
        url = draft_url(settings, name)
        self._settings, self._name = settings, name
        self._offset = slot[0] if slot else 0
        self._room = slot[1] if slot else None
        writing = LOCAL.write_at(url, self._offset) if slot else store_for(url).create(url, flush=Flush.EARLY)
        self._sink = files.enter_context(writing)
        self._length = self._crc = 0
        self._overflow: list[bytes] = []
        self.lines: list[bytes] = []

    def write(self, buffers: list[bytes], size: int) -> None:
        if self._room is not None and self._length + size > self._room:
            # A record came out longer than planned. The next part starts at the end of the slot all the same.
            data, size = b"".join(buffers), self._room - self._length
            buffers = [data[:size]]
            self._overflow.append(data[size:])
        buffers = gathered(buffers, size)
        for buffer in buffers:
            self._crc = crc.extend(self._crc, buffer)
        self._sink.write(buffers)
        self._length += size

    def write_bytes(self, data: bytes) -> None:
        if data:
            self.write([data], len(data))

    def stretches(self) -> list[Written]:
        beyond = [write_bytes(self._settings, self._name, b"".join(self._overflow))] if self._overflow else []
        return [Written(self._name, self._offset, self._length, self._crc), *beyond]


def write_part(
    item: tuple[tuple[str, int], Iterable[Batch]], plan: Plan, schedule: Schedule, *, settings: Settings
) -> Iterator[Receipt | Draft | Count]:
    (split, part), batches = item[0], list(item[1])
    samples = sum(batch.rows for batch in batches)
    if part < 0:
        yield from () if schedule.is_done else [_reindex(unpack(batches), split, part, plan, settings)]
        yield Count(Counter.SAMPLES_LEFT_IN_PLACE, plan.kept[split].index[part].samples)
        return
    placements = (
        {} if split == REJECTS else {name: plan.shardings[split].placement(part, name) for name in settings.formats}
    )
    content, slots = schedule.of_part(split, part)
    shared, contents = schedule.shared_files.get(split), plan.outline.contents
    earlier = plan.kept[split].shard_counts if split in plan.kept else {}
    needs_names = contents.features or any(output_format(name).holds_class_names for name in placements)
    names = class_names(plan) if needs_names else {}
    digest = digest_of(split, part, content, contents, placements, slots, shared, names, earlier)
    receipt = None if schedule.is_done else find_receipt(settings, digest)
    if schedule.is_done or receipt:
        yield Count(Counter.SAMPLES_KEPT, samples if placements else 0)
        yield from [receipt] if receipt else []
        return
    rows = unpack(batches, by_first="number")
    if split == REJECTS:
        listed = write_bytes(settings, REJECTS_FILE, _reject_lines(rows))
        yield Receipt(split, part, samples, listed, {}, hash_rejected_images(rows))
        yield from draft_left_out(rows, part, settings)
        return
    starts = {name: slots[name][0] if name in slots else 0 for name in placements}
    outputs, index = {}, []
    with ExitStack() as files:
        for name, placement in placements.items():
            slot, writer = slots.get(name) if shared else None, output_format(name).writer(contents, starts[name])
            writer.name_classes(names)
            outputs[name] = _Output(writer, files, settings, f"{shared if slot else digest}.{name}", slot)
            if placement.starts_file:
                outputs[name].write_bytes(writer.header())
        for some in in_slices(rows):
            index.append(_write_rows(some, outputs, placements, earlier, settings))
            yield Count(Counter.SAMPLES_WRITTEN, len(some))
            yield Count(Counter.BYTES_WRITTEN, int(columns.numbers(some["size"]).sum()))
        for name, output in outputs.items():
            if placements[name].ends_file:
                output.write_bytes(output.writer.footer())
    formats = {}
    for name, output in outputs.items():
        lines = None
        if offsets_file := output_format(name).offsets_file:
            header = offsets_file.header(placements[name].samples) if placements[name].starts_file else b""
            lines = write_bytes(settings, f"{digest}.{name}", b"".join([header, *output.lines]))
        formats[name] = FormatReceipt(starts[name], output.stretches(), lines)
    listing = pa.concat_tables(index)
    images = hash_images(listing, listing["fingerprint"], stored_fingerprints(listing))
    receipt = Receipt(split, part, samples, write_bytes(settings, digest, encode_parquet(listing)), formats, images)
    keep_receipt(settings, digest, receipt)
    yield receipt


def _reindex(rows: pa.Table, split: str, part: int, plan: Plan, settings: Settings) -> Receipt:
    rows, places = at_old_places(rows, plan.kept[split], part, settings)
    index = columns.put(_index_rows(with_keys(rows), rows["fingerprint"]), **places)
    images = hash_images(index, index["fingerprint"], rows["fingerprint"])
    return Receipt(split, part, len(index), write_bytes(settings, split, encode_parquet(index)), {}, images)


def _write_rows(
    rows: pa.Table,
    outputs: dict[str, _Output],
    placements: dict[str, Placement],
    earlier: dict[str, int],
    settings: Settings,
) -> pa.Table:
    """Write the rows in every format, and return their rows of the index. earlier: the shards that an append keeps."""
    rows = with_keys(rows)
    for name, output in outputs.items():
        output.writer.begin_rows(columns.put(rows, number_in_file=pc.subtract(rows["number"], placements[name].first)))
    all_images, all_members = read_samples(rows, settings)

    def write(first: int, images: list[bytes]) -> None:
        members: list[Members] | None = None if all_members is None else list(islice(all_members, len(images)))
        for output in outputs.values():
            output.write(*output.writer.encode(first, images, members))

    index = _index_rows(rows, confirm_images(rows, all_images, store_for(settings.out).write_window, write))
    for name, output in outputs.items():
        offsets, lengths, lines, member_places = output.writer.end_rows()
        output.lines.append(lines)
        shards = np.full(len(rows), earlier.get(name, 0) + placements[name].file, np.int32)
        index = columns.put(index, **dict(zip(place_columns(name), (shards, offsets, lengths))))
        if member_places is not None:
            index = index.append_column(members_column(name), member_places)
    return index


def _index_rows(rows: pa.Table, stored: pa.Array) -> pa.Table:
    """The index knows an image by its bytes in the input, so that a later build can know it whatever it re-encodes."""
    return columns.put(
        dictionary_decoded(columns.with_at_least(rows, LATER_COLUMNS), INDEX_COLUMNS),
        fingerprint=pc.coalesce(rows["origin_fingerprint"], stored),
        stored_fingerprint=pc.if_else(pc.is_valid(rows["origin_fingerprint"]), stored, None),
        sketch=pc.coalesce(rows["origin_sketch"], rows["sketch"]),
        fields=rows["fields"].cast(pa.string()),
    ).select(INDEX_COLUMNS)


def _reject_lines(rows: pa.Table) -> bytes:
    rows = columns.put(rows, expected=pc.is_in(rows["reason"], pa.array(sorted(EXPECTED), pa.string())))
    listed = rows.select(["source", "place", "identity", "reason", "expected", "detail"])
    return b"".join(msgspec.json.Encoder().encode_lines(some.to_pylist()) for some in listed.to_batches(4096))
