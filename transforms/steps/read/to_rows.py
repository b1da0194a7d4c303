"""Samples become rows. Their bytes go into scratch files here, so that only locations travel on."""

import math
import os
from collections.abc import Iterable, Mapping
from copy import copy
from functools import lru_cache
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from shardwright.formats.images.check import record_check
from shardwright.formats.inputs.labels import BadLabel, as_integer, is_pixel_name, tidy
from shardwright.formats.members import MASK, attach_picture, take_members
from shardwright.formats.sample import LabelKind, Reason, SampleRow, decode_fields, reject, table_from_samples
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import split_named
from shardwright.storage import WHOLE_FILE, paths
from shardwright.storage.errors import DataError, UsageError
from shardwright.transforms.steps.batch import Batch, pack
from shardwright.transforms.steps.read.from_rows import CARRIED
from shardwright.transforms.steps.read.sample import ByteRange, Sample, read_picture
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.settings import Settings

#: The source of the Samples that the pipeline made itself.
OWN_SOURCE = "the pipeline"
_BATCH_ROWS = 16_384
_BATCH_TEXT_BYTES = 32 << 20
# Boxes may reach over the edge, and are clipped. This far out they are not fractions.
_FARTHEST_EDGE = 2
_NOT_CARRIED = (None,) * len(CARRIED)
_SINGLE, _LIST, _BOXES = LabelKind.SINGLE.value, LabelKind.LIST.value, LabelKind.BOXES.value
_BYTES = (bytes, bytearray, memoryview)
# For each edge of a box. Asking for Real alone takes ten times as long.
_NUMBERS = [(float, Real)] * 4


class _Bad(ValueError):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


class RowBuffer:
    """Gathers Samples into a batch. A Sample that makes no sense becomes a reject."""

    def __init__(self, scratch: ScratchFile, settings: Settings, images: str) -> None:
        """images: the folder from which relative paths start."""
        self._scratch, self._images = scratch, paths.join(images, "")
        self._dropped = {name.lower().lstrip(".") for name in settings.drop_fields}
        self._rows: list[SampleRow] = []
        self._carried: list[tuple[Any, ...]] = []
        self._text_bytes = 0

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, sample: Sample) -> bool:
        """Whether the batch is full."""
        if not isinstance(sample, Sample):
            raise UsageError(f"WriteDataset takes Samples, and got a {type(sample).__name__}. Make a Sample of each.")
        origin = sample.origin
        row = copy(origin.row) if origin else SampleRow("", OWN_SOURCE, "")
        keeps_image = origin is not None and sample.image == origin.image
        try:
            row.identity = _id_of(sample.id)
            if not keeps_image:
                self._place_image(row, sample.image)
            elif row.offset == WHOLE_FILE and sample.boxes is not None:
                row.format = None  # Checking the file again gives its size without reading all of it.
            self._annotate(row, sample)
        except _Bad as bad:
            reject(row, bad.reason, bad.detail)
        except BadLabel as bad:
            reject(row, Reason.BAD_LABEL, str(bad))
        except UnicodeEncodeError as error:
            reject(row, Reason.BAD_RECORD, f"{error.object!a:.80} is not Unicode text")
        self._rows.append(row)
        if origin is None:
            self._carried.append(_NOT_CARRIED)
        else:
            self._carried.append(origin.columns if keeps_image else (origin.columns[0], *_NOT_CARRIED[1:]))
        return len(self._rows) >= _BATCH_ROWS or self._text_bytes >= _BATCH_TEXT_BYTES

    def take(self) -> Batch:
        self._scratch.seal()
        is_own = self._carried.count(_NOT_CARRIED) == len(self._carried)
        carried = dict(zip(CARRIED, _NOT_CARRIED if is_own else zip(*self._carried)))
        rows = columns.put(table_from_samples(self._rows), **carried)
        self._rows, self._carried, self._text_bytes = [], [], 0
        return pack(rows)

    def _place_image(self, row: SampleRow, image: Any) -> None:
        if row.path:
            row.format = row.fingerprint = row.written_path = row.box_aspect = None
            row.size = row.sketch = row.stamp = 0
        if isinstance(image, _BYTES):
            if record_check(row, data := bytes(image)).reason is None:
                (row.path, row.offset), row.length, row.codec = self._scratch.add(data), len(data), 0
        elif isinstance(image, ByteRange):
            try:
                record_check(row, read_picture(image))
            except DataError as error:
                raise _Bad(Reason.MISSING, str(error)) from None
            row.path, row.offset, row.length, row.codec = image
        else:
            row.path, row.offset, row.length, row.codec = self._url(image, "image"), WHOLE_FILE, 0, 0

    def _url(self, location: Any, what: str) -> str:
        url = location if type(location) is str or not isinstance(location, os.PathLike) else os.fsdecode(location)
        if not isinstance(url, str) or not url or "\0" in url:
            reason = Reason.NO_IMAGE if what == "image" else Reason.BAD_RECORD
            raise _Bad(reason, f"its {what} is {_shown(location)}, and has to be a location or an encoded image")
        if _text(url)[0] == "/":
            return url
        if "://" not in url and url[0] != "~":
            return self._images + url
        if paths.is_remote(url) and "@" not in url and "?" not in url:
            return url
        try:
            return paths.normalise(url)
        except UsageError as error:
            raise _Bad(Reason.BAD_RECORD, str(error)) from None

    def _annotate(self, row: SampleRow, sample: Sample) -> None:
        if type(sample.label) is str and sample.labels is None and sample.boxes is None and not sample.origin:
            # The usual case, which is several times quicker this way.
            row.classes, row.label_kind = _one_class(sample.label), _SINGLE
        else:
            _set_labels(row, sample)
        if sample.captions != () or row.captions:
            row.captions = _captions(sample.captions)
            self._text_bytes += sum(map(len, row.captions or ()))
        if sample.fields != {} or sample.target is not None or row.fields:
            _set_fields(row, sample)
            self._text_bytes += len(row.fields or b"")
        if sample.split is not None or row.given_split:
            row.given_split = _split(sample.split)
        if row.members and self._dropped:
            take_members(row, self._dropped.__contains__)
        if sample.mask is not None:
            self._attach_mask(row, sample.mask)

    def _attach_mask(self, row: SampleRow, mask: Any) -> None:
        if isinstance(mask, _BYTES):
            attach_picture(row, MASK, *self._scratch.add(data := bytes(mask)), len(data), is_mask=True)
        elif isinstance(mask, ByteRange):
            attach_picture(row, MASK, mask.url, mask.offset, mask.length, is_mask=True)
        else:
            attach_picture(row, MASK, self._url(mask, "mask"), is_mask=True)


def _shown(value: Any) -> str:
    """The same in every run, which the address in an object's repr is not."""
    return f"{value!a:.80}" if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"


def _text(text: str) -> str:
    """Raises UnicodeEncodeError for what Arrow cannot hold."""
    if not text.isascii():
        text.encode()
    return text


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _items(values: Any, what: str) -> list[Any]:
    if isinstance(values, (str, Mapping, *_BYTES)) or not isinstance(values, Iterable):
        raise BadLabel(f"its {what} are {_shown(values)}, and have to be a list")
    return sorted(values, key=str) if isinstance(values, set | frozenset) else list(values)


def _id_of(value: Any) -> str:
    if isinstance(value, str) and value:
        return _text(value)
    if _is_whole(value):
        return str(value)
    raise _Bad(Reason.BAD_RECORD, f"its id is {_shown(value)}, and has to be a text or a whole number")


def _set_labels(row: SampleRow, sample: Sample) -> None:
    label, kind, edges = sample.label, LabelKind.NONE.value, None
    labels: list[Any] = [] if label is None or (isinstance(label, float) and math.isnan(label)) else [label]
    if sample.labels is not None:
        if labels:
            raise BadLabel("it has both label and labels")
        labels, kind = _items(sample.labels, "labels"), _LIST
    elif labels or (row.label_kind == _SINGLE and not row.classes and not row.class_ids):
        kind = _SINGLE
    if sample.boxes is not None:
        boxes = list(map(_box, _items(sample.boxes, "boxes")))
        labels, edges, kind = [*(box[0] for box in boxes), *labels], [x for box in boxes for x in box[1:]], _BOXES
    labels = list(map(_label, labels))
    if (edges or None) != (row.boxes or None):
        row.boxes, row.listed_fields = edges, None
    if labels != (row.classes or row.class_ids or []):
        if len(labels) > 1 and len(set(map(type, labels))) > 1:
            raise BadLabel("its labels are partly names and partly class ids")
        row.classes, row.class_ids = (None, labels) if labels and type(labels[0]) is int else (labels, None)
    row.label_kind = kind


@lru_cache(maxsize=1 << 16)
def _one_class(name: str) -> list[str]:
    return [str(_label(name))]


def _label(value: Any) -> str | int:
    if isinstance(value, str):
        if name := tidy(_text(str.__str__(value))):
            return name
    elif isinstance(value, bool | np.bool_):
        return str(value).lower()
    elif isinstance(value, Real):
        number = as_integer(value)
        if number is None or number < 0:
            raise BadLabel(f"its label {value} is no class id, as those count from 0; a measurement goes in target")
        return number
    raise BadLabel(f"its label is {_shown(value)}, and has to be a name or a class id; several go in labels")


def _box(box: Any) -> tuple[Any, ...]:
    if not isinstance(box, tuple | list) or len(box) != 5 or not all(map(isinstance, box[1:], _NUMBERS)):
        raise BadLabel("one of its boxes is not Box(label, xmin, ymin, xmax, ymax)")
    edges = tuple(map(float, box[1:]))
    if not all(abs(edge) < _FARTHEST_EDGE for edge in edges):
        raise BadLabel(f"its box {edges} is not in fractions of the picture's width and height")
    return box[0], *edges


def _captions(captions: Any) -> list[str] | None:
    listed = [] if captions is None else [captions] if isinstance(captions, str) else _items(captions, "captions")
    if not all(isinstance(caption, str) for caption in listed):
        raise _Bad(Reason.BAD_RECORD, "its captions are not all texts")
    return list(map(_text, listed)) if any(listed) else None


def _split(split: Any) -> str | None:
    name = split_named(split) if isinstance(split, str) else None
    if name is None and split not in (None, ""):
        raise _Bad(Reason.NO_SPLIT, f"its split is {_shown(split)}, which cannot be the name of one")
    return name


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"one holds {_shown(value)}")


_encode_fields = msgspec.json.Encoder(order="sorted", enc_hook=_plain).encode


def _set_fields(row: SampleRow, sample: Sample) -> None:
    given, target, name = {} if sample.fields is None else sample.fields, sample.target, sample.target_field
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in (*given, name)):
        raise _Bad(Reason.BAD_RECORD, "its fields have to be a dict with texts as keys, and target_field a text")
    if target is not None and (not isinstance(target, Real) or math.isinf(target)):
        raise BadLabel(f"its target is {_shown(target)}, and has to be a finite number")
    fields, before = dict(given), decode_fields(row.fields)
    if target is None or math.isnan(target):
        row.target, row.target_field = None, row.target_field if row.target is None else None
    else:
        fields[name] = before.get(name, float(target)) if target == row.target else float(target)
        row.target, row.target_field = float(target), _text(name)
    try:
        row.fields = _encode_fields(fields) if fields else None
    except (TypeError, ValueError, RecursionError) as error:
        raise _Bad(Reason.BAD_RECORD, f"its fields cannot be written as JSON: {error!s:.200}") from None
    # As in a table, so that a resize does not leave key points where they no longer fit.
    new = (key for key in fields.keys() - before if is_pixel_name(key) and not isinstance(fields[key], str | None))
    gone = before.keys() - fields
    row.pixel_fields = sorted({*(row.pixel_fields or ()), *new} - gone) or None
    row.listed_fields = [key for key in row.listed_fields or () if key not in gone] or None
