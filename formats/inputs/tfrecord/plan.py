"""Recognising TFRecord files, choosing their features from some records, and cutting them into byte ranges."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, BinaryIO

from shardwright.formats.containers.example_message import offset_of, values_of
from shardwright.formats.containers.tfrecord import FRAME, find_record, read_records, starts_like_tfrecord, stored_size
from shardwright.formats.containers.unpack import is_packed, other_packing, unpacked, unpacked_head
from shardwright.formats.images.check import BadImage, format_of
from shardwright.formats.inputs.archives.fields import FieldChoice, listed, names_mask, take_identity
from shardwright.formats.inputs.archives.record_ranges import record_ranges
from shardwright.formats.inputs.archives.surroundings import Surroundings, class_lists, surroundings_of
from shardwright.formats.inputs.base import InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.labels import is_label_name
from shardwright.formats.inputs.reading.side_by_side import side_by_side
from shardwright.formats.inputs.tfrecord.label_maps import LabelMap, label_maps_of
from shardwright.formats.inputs.tfrecord.sample import (
    Features,
    annotate,
    fill_sample,
    holds_bytes,
    is_one_picture,
    picture_name,
    value_of,
)
from shardwright.formats.outputs.tfrecord_namings import BOX_NAMES, EDGES, with_own_names
from shardwright.formats.sample import Reason, SampleRow, reject
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.spread import spread
from shardwright.storage import store_for
from shardwright.storage.errors import DataError, UsageError

_NAME = re.compile(r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.(gz|gzip|zlib|z))?$", re.IGNORECASE)
_USUAL_IMAGES = ("image", "image/encoded", "jpg", "jpeg", "png", "webp")
_TFDS_CLASS_FILES = ("label.labels.txt", "labels.labels.txt", "objects-label.labels.txt")
_SAMPLED_FILES, _SAMPLED_RECORDS, _SAMPLED_BYTES = 4, 32, 4 << 20
# Smaller files are read whole: shards give enough chunks as they are.
_WORTH_CUTTING = 32 << 20


@dataclass(frozen=True)
class RecordRange:
    """The records that start in a byte range. A compressed file is one range."""

    file: InputFile
    start: int
    end: int
    choice: FieldChoice
    #: The features that may hold the image; the first that a record has, does.
    images: tuple[str, ...]
    #: Whether the feature `key` tells the records apart.
    has_keys: bool
    label_map: LabelMap | None

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        with store_for(self.file.url).open(self.file.url, self.start) as stream:
            packed = not self.start and _is_packed(stream, self.file)
            for offset, example in _unpacked_records(stream, self.file) if packed else self._records(stream):
                yield self._sample(offset, example, scratch if packed else None)
        self.choice.reading.refuse_late_tags(self.file.url)

    def _records(self, stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
        url, size = self.file.url, self.file.size
        if (position := find_record(stream, self.start, self.end) if self.start else 0) is None:
            return
        for offset, example in read_records(stream, url, position, self.end):
            position = offset + stored_size(example)
            yield offset, example
        # The next range finds its first record by checksum alone, so check that it will find the right one.
        if self.end < position and find_record(stream, self.end, min(position, size)) is not None:
            raise DataError(
                f"{url}: the record that ends at byte {position:,} holds TFRecord data itself, so the file cannot be "
                "read in parallel. Compress it with gzip, and it is read from its start."
            )

    def _sample(self, offset: int, example: bytes, scratch: ScratchFile | None) -> SampleRow:
        file = self.file
        sample = SampleRow(f"{file.name}/{offset}", file.url, f"byte {offset}", given_split=file.split)
        try:
            features = _features(example, self.choice.around)
        except ValueError:
            return reject(sample, Reason.BAD_RECORD, "it is not a tf.train.Example")

        def locate(data: bytes) -> tuple[str, int]:
            return scratch.add(data) if scratch else (file.url, offset + FRAME.size + offset_of(data, example))

        fields = fill_sample(sample, features, self.images, self.choice, locate)
        if self.has_keys and isinstance(fields.get("key"), str) and fields["key"]:
            take_identity(sample, fields.pop("key"), fields)
        annotate(sample, fields, self.choice, self.label_map)
        return sample


def claims(file: InputFile, head: bytes) -> bool:
    if _NAME.search(file.name) or starts_like_tfrecord(head):
        return True
    return is_packed(head) and starts_like_tfrecord(unpacked_head(head, FRAME.size))


def plan(files: Sequence[InputFile], options: ReadOptions) -> ReadPlan:
    surroundings = surroundings_of(files, *_TFDS_CLASS_FILES)
    filled = [file for file in files if file.size]
    heads = {file: _first_examples(file, surroundings[file.url]) for file in spread(filled, _SAMPLED_FILES)}
    chosen = [_image_feature(file, head, options) for file, head in heads.items() if head]
    images = (options.image_field,) if options.image_field else tuple(dict.fromkeys((*chosen, *_USUAL_IMAGES)))
    examples = [features for head in heads.values() for features in head]
    records = [{name: value_of(name, values) for name, values in features.items()} for features in examples]
    further = [pair for features in examples for pair in features.items() if pair[0] not in images]
    pictures = {name for pair in further if (name := picture_name(*pair)) and is_one_picture(*pair)}
    are_built = all(surroundings[file.url].is_build for file in heads)
    seen = {name for features in examples for name in features}
    has_boxes = EDGES[0] in seen and not (options.label or options.target)
    foreign = [file for file in filled if has_boxes and not surroundings[file.url].is_build]
    label_maps = label_maps_of(foreign, are_named=BOX_NAMES in seen)
    surroundings |= {url: replace(surroundings[url], class_file=None) for url in label_maps}
    result = ReadPlan(*class_lists(surroundings, options))
    for label_map in dict.fromkeys(label_maps.values()):
        result.chunks.append(label_map)
        result.notes.append(f"Class names come from {label_map.url}.")
    if label_maps:  # The boxes are the labels, and a field such as category_id stays a field.
        records = [{name: value for name, value in record.items() if not is_label_name(name)} for record in records]
    usual_choice = FieldChoice.of(records, pictures, options, files[0].url, are_built)
    result.notes += usual_choice.notes
    has_keys = all(map(_has_keys, heads.values()))
    lengths = [_length(values) for features in examples for values in features.values()]
    record_bytes = sum(lengths) // max(len(examples), 1)

    for file, can_cut in zip(filled, side_by_side(_can_cut, filled)):
        around = surroundings[file.url]
        choice = replace(usual_choice, labels=()) if file.url in label_maps else usual_choice
        choice = choice.within(around)
        result.label_field = result.label_field or next((name for name in choice.labels if name in seen), None)
        ranges = record_ranges(file.size, record_bytes) if can_cut else [(0, file.size)]
        keyed, named_by = has_keys or around.is_build, label_maps.get(file.url)
        result.chunks += [RecordRange(file, *span, choice, images, keyed, named_by) for span in ranges]
    if chosen:
        label = f" and labels from {result.label_field}" if result.label_field else ""
        result.notes.append(f"Images come from the TFRecord feature {listed(set(chosen))}{label}.")
    return result


def _is_packed(stream: BinaryIO, file: InputFile) -> bool:
    """A plain file can start like gzip by chance, so its first checksum is tried first. Raises DataError."""
    head = stream.read(2 * FRAME.size)
    stream.seek(0)
    if starts_like_tfrecord(head):
        return False
    if is_packed(head):
        return True
    if len(head) < FRAME.size:
        return False
    kind = other_packing(head)
    cause = f"it is compressed with {kind}; unpack it first" if kind else f"it starts with {head!r}"
    raise DataError(f"{file.url} is not a plain, gzip or zlib TFRecord file: {cause}.")


def _unpacked_records(stream: BinaryIO, file: InputFile) -> Iterator[tuple[int, bytes]]:
    return read_records(unpacked(stream, file.url, file.size), file.url)


def _can_cut(file: InputFile) -> bool:
    return file.size > _WORTH_CUTTING and starts_like_tfrecord(store_for(file.url).read(file.url, 0, FRAME.size))


def _features(example: bytes, around: Surroundings) -> Features:
    """Raises ValueError."""
    features = values_of(example)
    return with_own_names(features, around.built_with.name.lower()) if around.built_with else features


def _first_examples(file: InputFile, around: Surroundings) -> list[Features]:
    examples, start = [], None
    with store_for(file.url).open(file.url) as stream:
        records = _unpacked_records(stream, file) if _is_packed(stream, file) else read_records(stream, file.url)
        for offset, data in islice(records, _SAMPLED_RECORDS):
            start = start or data[:24]
            try:
                examples.append(_features(data, around))
            except ValueError:
                continue
            if offset > _SAMPLED_BYTES:
                break
    if start is not None and not any(examples):
        raise DataError(
            f"{file.url} is a TFRecord file, but its records are not tf.train.Example messages with an image: "
            f"the first starts with {start!r}."
        )
    return examples


def _image_feature(file: InputFile, examples: list[Features], options: ReadOptions) -> str:
    seen = {name: feature for features in examples for name, feature in features.items()}
    if options.image_field and options.image_field not in seen:
        raise UsageError(f"--image-field {options.image_field}: the records of {file.url} have only: {listed(seen)}.")
    usual = [options.image_field] if options.image_field else [name for name in _USUAL_IMAGES if name in seen]

    def encoded(names: Sequence[str]) -> list[str]:
        return [name for name in names if any(_is_encoded(features.get(name, [])) for features in examples)]

    found = encoded(usual)[:1] or ([] if usual else encoded(sorted(seen.keys() - set(options.drop_fields))))
    found = [name for name in found if not names_mask(name) and name != options.mask_field] or found
    if len(found) > 1:
        raise UsageError(f"The records of {file.url} have several images: {listed(found)}. Choose with --image-field.")
    if found:
        return found[0]
    suspect = usual[0] if usual else max(sorted(seen), key=lambda name: _length(seen[name]))
    if (length := _length(seen[suspect])) >= 64 or (usual and length):
        unit = "bytes" if holds_bytes(seen[suspect]) else "numbers"
        raise DataError(
            f"{file.url}: the feature {suspect} holds {length:,} {unit} "
            "that are no encoded image; they may be raw pixels. Only images stored as JPEG, PNG or the like are read."
        )
    cause = f"{suspect} is empty" if usual else f"their features are: {listed(seen)}"
    raise DataError(f"{file.url}: its records hold no image; {cause}.")


def _length(values: list[Any]) -> int:
    return len(values[0] if holds_bytes(values) else values)


def _is_encoded(values: list[Any]) -> bool:
    if not holds_bytes(values):
        return False
    try:
        format_of(values[0])
    except BadImage as bad:
        return bad.reason in (Reason.CUT_OFF, Reason.TOO_LARGE)
    return True


def _has_keys(examples: list[Features]) -> bool:
    keys = [features["key"][0] for features in examples if features.get("key")]
    return len(set(keys)) == len(keys)
