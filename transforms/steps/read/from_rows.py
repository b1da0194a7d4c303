"""ReadDataset's steps: checked and merged rows become Samples and Rejects."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.members import MASK_MEMBER, attach_picture, attached_pictures, member_stem, take_members
from shardwright.formats.outputs.base import values
from shardwright.formats.sample import EXPECTED, SCHEMA, LabelKind, Reason, SampleRow, decode_fields
from shardwright.formats.split_names import display_rank, settle_splits, usual_split
from shardwright.storage import WHOLE_FILE
from shardwright.storage.errors import DataError, UsageError
from shardwright.transforms.steps.batch import Batch, pack
from shardwright.transforms.steps.read.sample import Box, ByteRange, Label, Origin, Picture, Reject, Sample
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.hashing import hash_rows
from shardwright.transforms.steps.rows.labels import mentions
from shardwright.transforms.steps.settings import Settings

#: What a row brings from ReadDataset to WriteDataset, besides the fields of SampleRow.
CARRIED = (*stage_columns.READ, *stage_columns.CHECK)
# Above the bits of a reading job's number, so that the inputs of a pipeline stay in the order of their ReadDatasets.
_READER_SHIFT, _READERS = 48, 128
_NO_SPLIT = ""
_WRITTEN = ""


class Account(NamedTuple):
    """By the input's split and the reason: how many rows there are, and the position and text of the first."""

    counts: Counter[tuple[str, str]]
    examples: dict[tuple[str, str], tuple[int, str]]


class Selection(NamedTuple):
    #: The name that Samples get for each of the input's splits that is read.
    names: dict[str, str]
    #: Only those splits are read.
    is_partial: bool
    #: Of bad inputs.
    warning: str | None


def account_of(batch: Batch) -> Iterator[Account]:
    rows = batch.table()
    keys = list(zip(*(pc.fill_null(rows[name], "").to_pylist() for name in ("given_split", "reason"))))
    examples = {}
    rejects = columns.select(rows, ~columns.live(rows))
    kinds = hash_rows([rejects["given_split"], rejects["reason"]])
    firsts = np.unique(columns.best_of_each(kinds, columns.numbers(rejects["position"])))
    for row in rejects.take(firsts).to_pylist():
        text = f"{row['source']}, {row['place']}: {row['detail']}"
        examples[row["given_split"] or _NO_SPLIT, row["reason"]] = row["position"], text
    yield Account(Counter(keys), examples)


def sum_accounts(accounts: Iterable[Account]) -> Account:
    total = Account(Counter(), {})
    for counts, examples in accounts:
        total.counts.update(counts)
        total.examples.update({key: min(one, total.examples.get(key, one)) for key, one in examples.items()})
    return total


def select(account: Account, *, splits: Sequence[str], settings: Settings) -> Iterator[Selection]:
    """Raises if the input lacks one of the splits, or if too many of the inputs that are read are bad."""
    names = settle_splits({split for split, reason in account.counts if split and reason == _WRITTEN})
    if splits:
        names = {word: names[word] for word in (_word_for(split, names) for split in splits)}
    counts = Counter[str]()
    examples: dict[str, tuple[int, str]] = {}
    for (split, reason), count in account.counts.items():
        if reason != Reason.DECLARATION and (not splits or split in names or (reason and not split)):
            counts[reason] += count
            if example := account.examples.get((split, reason)):
                examples[reason] = min(example, examples.get(reason, example))
    bad = {reason: count for reason, count in counts.most_common() if reason and reason not in EXPECTED}
    summary = f"{sum(bad.values()):,} of {counts.total():,} inputs are bad"
    causes = "".join(f"\n  {counts[reason]:,} {reason}; the first is {examples[reason][1]}" for reason in examples)
    if not counts[_WRITTEN]:
        raise DataError(f"There are no samples to read: all {counts.total():,} inputs were left out.{causes}")
    if sum(bad.values()) > settings.allowed_rejects(counts.total()):
        raise DataError(
            f"{summary}, more than max_rejects={settings.max_rejects} allows.{causes}\n"
            "Mend the input, or give ReadDataset a higher max_rejects to go on without them."
        )
    yield Selection(names, bool(splits), f"{summary}, and are left out.{causes}" if bad else None)


def _word_for(split: str, names: dict[str, str]) -> str:
    """The input's word for a split: its dev is valid, unless it has both."""
    word = split if split in names else {name: word for word, name in names.items()}.get(usual_split(split))
    if word is None:
        has = f"It has {', '.join(sorted(names.values(), key=display_rank))}" if names else "It gives no splits"
        raise UsageError(f"The input has no split {split!r}. {has}.")
    return word


def _selected(batch: Batch, selection: Selection, reader: int) -> pa.Table:
    rows = batch.table()
    if selection.is_partial:
        wanted = columns.mask(pc.is_in(rows["given_split"], pa.array(list(selection.names), pa.string())))
        # A reject without a split may have been of any, and declared classes are those of all splits.
        is_declaration = columns.has_reason(rows, Reason.DECLARATION)
        of_any = is_declaration | (~columns.live(rows) & ~columns.present(rows["given_split"]))
        rows = columns.select(rows, wanted | of_any)
    positions = columns.numbers(rows["position"]) + (reader % _READERS << _READER_SHIFT)
    # Boxes are fitted and rows are merged by now, and neither may happen twice.
    settled = dict.fromkeys(("boxes_in_pixels", "stated_width", "stated_height", "annotation_set", "adds_up"))
    return columns.put(rows.select([*SCHEMA.names, *CARRIED]), position=positions, **settled)


def left_out_rows(batch: Batch, selection: Selection, *, reader: int) -> Iterator[Batch]:
    """The rejects, and the rows that declare classes."""
    rows = _selected(batch, selection, reader)
    if not (live := columns.live(rows)).all():
        yield pack(columns.select(rows, ~live))


def classes_in(batch: Batch) -> Iterator[str]:
    yield from mentions(batch.table())[1].to_pylist()


def rejects_in(batch: Batch) -> Iterator[Reject]:
    rows = batch.table().select(["identity", "reason", "detail", "source", "place"])
    for identity, reason, detail, source, place in zip(*rows.to_pydict().values()):
        if reason != Reason.DECLARATION:
            yield Reject(identity, reason, detail or "", reason in EXPECTED, source, place)


def samples_in(batch: Batch, selection: Selection, *, reader: int) -> Iterator[Sample]:
    rows = _selected(batch, selection, reader)
    rows = columns.select(rows, columns.live(rows))
    listed = map(SampleRow, *(values(rows, name) for name in SampleRow.__struct_fields__))
    for row, carried in zip(listed, zip(*(values(rows, name) for name in CARRIED))):
        yield _sample_of(row, carried, selection.names)


def _sample_of(row: SampleRow, carried: tuple[Any, ...], split_names: dict[str, str]) -> Sample:
    _, origin_path, _, origin_fingerprint = carried
    # A download that the check kept is still the file that the input names.
    is_download = origin_path and not origin_fingerprint
    image = origin_path if is_download else _location(str(row.path), row.offset, row.length, row.codec)
    labels: Sequence[Label] = row.classes or row.class_ids or ()
    edges = iter(row.boxes or ())
    boxes = tuple(map(Box._make, zip(labels, edges, edges, edges, edges)))
    labels, is_single = tuple(labels[len(boxes) :]), row.label_kind == LabelKind.SINGLE
    fields = decode_fields(row.fields)
    if row.target is not None:
        fields.pop(str(row.target_field), None)
    return Sample(
        id=row.identity,
        image=image,
        label=labels[0] if labels and is_single else None,
        labels=labels if row.label_kind == LabelKind.LIST or (labels and not is_single) else None,
        boxes=boxes if row.label_kind == LabelKind.BOXES else None,
        captions=tuple(row.captions or ()),
        mask=_take_mask(row) if row.members else None,
        fields=fields,
        split=split_names.get(row.given_split or _NO_SPLIT),
        target=row.target,
        target_field=row.target_field or "target",
        origin=Origin(row, image, carried),
    )


def _take_mask(row: SampleRow) -> Picture | None:
    """The check has made members of the pictures. They become pictures again, so that they can follow a resize."""
    pictures = {member_stem(picture.name): picture for picture in attached_pictures(row.pictures)}
    taken = take_members(row, lambda name: name == MASK_MEMBER or name.rpartition(".")[0] in pictures)
    row.pictures, mask = None, None
    for name, (url, offset, length, _) in taken:
        if name == MASK_MEMBER:
            mask = _location(url, offset, length)
        else:
            picture = pictures[name.rpartition(".")[0]]
            attach_picture(row, picture.name, url, offset, length, is_mask=picture.is_mask)
    return mask


def _location(url: str, offset: int, length: int, codec: int = 0) -> Picture:
    return url if offset == WHOLE_FILE else ByteRange(url, offset, length, codec)
