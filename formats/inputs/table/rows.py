"""From a table's rows to samples, one for each row. The rows of one image meet later, by their identity."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat, starmap
from types import NoneType
from typing import Any

import pyarrow as pa

from shardwright.formats.images.check import BadImage, record_check
from shardwright.formats.inputs import labels
from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.labels import BadLabel
from shardwright.formats.inputs.locating.locate import Locator
from shardwright.formats.inputs.reading.alike import AlikeRows, with_columns
from shardwright.formats.inputs.table.annotating import annotate
from shardwright.formats.inputs.table.label_roles import ClassColumn
from shardwright.formats.inputs.table.nested import parsed
from shardwright.formats.inputs.table.profile import as_number
from shardwright.formats.inputs.table.roles import Roles
from shardwright.formats.inputs.table.source import (
    Columns,
    Record,
    Row,
    Section,
    are_plain_paths,
    in_batches,
    line_number_in,
    path_of,
)
from shardwright.formats.inputs.table.split_roles import SplitRole
from shardwright.formats.members import attach_picture, describe_members
from shardwright.formats.sample import Reason, SampleRow, encode_fields, reject, table_from_samples
from shardwright.formats.scratch_file import ScratchFile
from shardwright.storage import paths

_BATCH_ROWS = 4096
_FAILED_DOWNLOADS = ("failed_to_download", "failed_to_resize")
_CAPTION_NUMBER = "caption_number"


def in_tables(samples: Iterator[SampleRow], locator: Locator | None) -> Iterator[pa.Table]:
    while batch := list(islice(samples, _BATCH_ROWS)):
        if locator:
            locator.add_extensions(batch)
        yield table_from_samples(batch)


def _bytes_of(cell: Any) -> bytes | None:
    """Hugging Face wraps them as {"bytes": ..., "path": ...}."""
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return data if isinstance(data, bytes) else None


def _captions(cells: Iterable[Any]) -> list[str] | None:
    captions = []
    for cell in cells:
        is_list = type(cell) is str and cell.startswith(('["', "['")) and isinstance(items := parsed(cell), list)
        captions += labels.captions_of(items if is_list else cell) or []
    return captions or None


def _number(text: Any, number_type: type) -> Any:
    number = as_number(text) if type(text) is str else None
    return text if number is None else float(number) if number_type is float else number


def _are_simple(columns: Iterable[list[Any]]) -> bool:
    """With other types, 1, 1.0 and True would pass for one value."""
    return {str, int, NoneType}.issuperset(map(type, chain.from_iterable(columns)))


def _fields(row: Row) -> bytes | None:
    return encode_fields({name: x for name, x in row.items() if x is not None} if None in row.values() else row)


@dataclass(frozen=True)
class TableChunk:
    file: InputFile
    section: Section
    roles: Roles
    #: For each column of paths.
    locators: Mapping[str, Locator]
    #: Hugging Face's names for the label column's ids.
    class_names: Mapping[str, str]
    #: Columns of bytes that are no images. They travel as tar members, never in a row.
    members: tuple[str, ...]
    dropped: tuple[str, ...]
    #: Some column holds bytes, so that a row may be large.
    has_bytes: bool

    @property
    def size(self) -> int:
        return self.section.size

    def read(self, scratch: ScratchFile) -> Iterator[pa.Table]:
        if not self._is_plain and not self._has_a_box_a_row:
            yield from self._row_by_row(self.section.records(), scratch)
            return
        alike, by_columns = AlikeRows(), self._by_columns if self._is_plain else self._boxes_by_columns
        for batch in in_batches(self.section.read(())):
            own = self._own_columns(batch)
            table = by_columns(batch, own, alike, scratch) if own else None
            yield from self._row_by_row(batch.records(), scratch) if table is None else [table]

    def _row_by_row(self, records: Iterable[Record], scratch: ScratchFile) -> Iterator[pa.Table]:
        return in_tables(starmap(partial(self._sample, scratch), records), self.locators.get(self.roles.image))

    @property
    def _is_plain(self) -> bool:
        """Whether a row's label and split each follow from one cell, and its other cells are captions or fields."""
        roles, label = self.roles, self.roles.label
        if roles.pictures or roles.boxes or roles.listed or roles.in_pixels or self.has_bytes:
            return False
        return label is None or (isinstance(label, ClassColumn) and not (label.more or label.ids or label.presence))

    @property
    def _has_a_box_a_row(self) -> bool:
        boxes = self.roles.boxes
        return bool(boxes and boxes.columns[3:] and not (boxes.nesting or self.roles.pictures or self.has_bytes))

    def _own_columns(self, batch: Columns) -> dict[str, Any] | None:
        """Each row's place, identity and path. None if any row needs a closer look."""
        roles, images = self.roles, batch.column(self.roles.image)
        if not are_plain_paths(images) or any(map(batch.cells.get("status", ()).count, _FAILED_DOWNLOADS)):
            return None
        if (own := self._locator(roles.image).plain_columns(images)) and roles.id:
            ids = map(path_of, batch.column(roles.id))
            own["identity"] = [paths.redact(given or path) for given, path in zip(ids, images)]
        return own and own | {"place": batch.places}

    def _boxes_by_columns(
        self, batch: Columns, own: dict[str, Any], alike: AlikeRows, scratch: ScratchFile
    ) -> pa.Table | None:
        """Rows that differ only in their image and a plain box share the rest: a third less time for a build."""
        roles, boxes = self.roles, self.roles.boxes
        assert boxes
        others = {name: x for name, x in batch.cells.items() if name not in (roles.image, roles.id, *boxes.columns)}
        numbers, is_plain = boxes.plain_numbers(sides := list(map(batch.column, boxes.columns)))
        if not _are_simple(others.values()):
            return None
        odd_boxes = [
            None if plain else repr([side[at] for side in sides]) for at, plain in enumerate(is_plain.tolist())
        ]
        keys = zip(repeat(tuple(others)), odd_boxes, *others.values())
        table = alike.table(keys, lambda at: self._sample(scratch, "", batch.row(at)))
        return table and with_columns(table, own | {"boxes": boxes.replaced_in(table, numbers, is_plain)})

    def _by_columns(
        self, batch: Columns, own: dict[str, Any], alike: AlikeRows, scratch: ScratchFile
    ) -> pa.Table | None:
        """The same rows as _sample gives, in a fifth of the time. None if any of them needs a closer look."""
        roles, cells, empty = self.roles, dict(batch.cells), [None] * len(batch.places)
        named = [role.column for role in (roles.label, roles.split) if isinstance(role, ClassColumn | SplitRole)]
        images, *annotations = (cells.pop(name, empty) for name in (roles.image, *named))
        if not _are_simple(annotations):
            return None

        def sample_at(at: int) -> SampleRow | None:
            row = {roles.image: images[at]} | {name: values[at] for name, values in zip(named, annotations)}
            sample = self._sample(scratch, "", row)
            return None if sample.fields else sample

        if (table := alike.table(zip(*annotations) if annotations else empty, sample_at)) is None:
            return None
        cells.pop(roles.id or "", None)
        if roles.captions:
            own["captions"] = list(map(_captions, zip(*(cells.pop(name, empty) for name in roles.captions))))
        for name in cells.keys() & roles.numbers:
            numbers = {text: _number(text, roles.numbers[name]) for text in set(cells[name])}
            cells[name] = list(map(numbers.get, cells[name]))
        if cells := {name: values for name, values in cells.items() if name not in self.dropped}:
            own["fields"] = list(map(_fields, map(dict, map(zip, repeat(cells), zip(*cells.values())))))
        return with_columns(table, own)

    def _sample(self, scratch: ScratchFile, place: str, row: Row | str) -> SampleRow:
        """Each role takes its cells out of the row, and the rest are fields."""
        roles, sample = self.roles, SampleRow("", self.file.url, place, given_split=self.file.split)
        if isinstance(row, str):
            return reject(sample, Reason.BAD_RECORD, row)
        caption_number = line_number_in(row.get(roles.image)) if roles.captions else None
        self._take_image(sample, row, scratch)
        if roles.pictures or self.members:
            self._take_others(sample, row, scratch)
        if roles.split and (named := row.pop(roles.split.column, None)) not in (None, ""):
            sample.given_split = roles.split.split_of(named)
            if not sample.given_split:
                row[roles.split.column] = named
        if roles.captions:
            sample.captions = _captions(row.pop(name, None) for name in roles.captions)
        for name in row.keys() & roles.numbers:
            row[name] = _number(row[name], roles.numbers[name])
        try:
            is_optional = sample.given_split in roles.unlabelled_splits
            annotate(sample, row, roles, self.class_names, needs_label=not is_optional)
        except BadLabel as bad:
            reject(sample, Reason.BAD_LABEL, str(bad))
        if caption_number is not None:  # Two people may write the same caption; the number tells that from a repeat.
            row[_CAPTION_NUMBER] = [caption_number]
            sample.listed_fields = [*(sample.listed_fields or ()), _CAPTION_NUMBER]
        for name in self.dropped:
            row.pop(name, None)
        sample.fields = _fields(row)
        sample.pixel_fields = [name for name in roles.in_pixels if row.get(name) is not None] or None
        return sample

    def _take_image(self, sample: SampleRow, row: Row, scratch: ScratchFile) -> None:
        image = row.pop(self.roles.image, None)
        data, written = None if type(image) is str else _bytes_of(image), path_of(image)
        own_id = path_of(row.pop(self.roles.id, None)) if self.roles.id else None
        sample.identity = paths.redact(own_id or written or f"{self.file.name}/{sample.place.rpartition(' ')[2]}")
        if row.get("status") in _FAILED_DOWNLOADS:
            reject(sample, Reason.NOT_DOWNLOADED, f"img2dataset reports {row['status']}")
        elif data is not None:
            if not record_check(sample, data).reason:
                (sample.path, sample.offset), sample.length = scratch.add(data), len(data)
        elif written:
            self._locator(self.roles.image).attach(sample, written)
        else:
            reject(sample, Reason.NO_IMAGE, f"it has no image in the column {self.roles.image}")

    def _locator(self, column: str) -> Locator:
        return self.locators.get(column) or Locator(paths.parent(self.file.url))

    def _take_others(self, sample: SampleRow, row: Row, scratch: ScratchFile) -> None:
        for column, name, is_mask in self.roles.pictures:
            cell = row.pop(column, None)
            if data := _bytes_of(cell):
                attach_picture(sample, name, *scratch.add(data), len(data), is_mask=is_mask)
            elif not labels.is_gap(cell) and (written := path_of(cell)):
                try:
                    attach_picture(sample, name, self._locator(column).with_extension(written), is_mask=is_mask)
                except BadImage as bad:
                    reject(sample, bad.reason, f"its {column}, {written}: {bad.detail}")
        cells = ((f"{labels.plain_name(column)}.bin", _bytes_of(row.pop(column))) for column in self.members)
        if members := [(extension, *scratch.add(data), data) for extension, data in cells if data]:
            sample.members, sample.members_hash = describe_members(members)
