"""TFRecord shards of tf.train.Example records."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import count, repeat
from operator import add, attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers import crc, example
from shardwright.formats.containers.example_message import features_of
from shardwright.formats.containers.framing import damaged
from shardwright.formats.containers.label_map import Item, encode_label_map
from shardwright.formats.containers.tfrecord import FRAME, crc_of_length, read_records
from shardwright.formats.dataset.description import Contents, Dataset, Masks
from shardwright.formats.images.mask_layouts import layout_of, with_palette, without_palette
from shardwright.formats.members import MASK, MASK_MEMBER
from shardwright.formats.outputs import base, tfds
from shardwright.formats.outputs import tfrecord_namings as namings
from shardwright.formats.outputs.base import Faces, Members, OffsetsFile, OutputFormat, SampleCounts, ShardName, Stored
from shardwright.formats.outputs.records import Records, RecordWriter
from shardwright.formats.sample import Numbers, decode_fields

_image_opening = lru_cache(maxsize=1 << 15)(partial(example.bytes_opening, "image"))
_encoded_opening = partial(example.bytes_opening, namings.IMAGE)


class TfRecordWriter(RecordWriter):
    def name_classes(self, names: Mapping[str, str]) -> None:
        self._names = names

    def begin_rows(self, rows: pa.Table) -> None:
        contents = self.contents
        features = [_text_features("key", rows["key"])]
        features.append(_text_features("identity", base.changed_identities(rows)))
        self._annotator = namings.Annotator(rows, contents, self._names) if contents.features else None
        features += [] if contents.features else _label_features(rows, contents)
        if contents.has_captions:
            features.append([_caption_features(captions or [""]) for captions in base.values(rows, "captions")])
        if contents.target:
            name = namings.feature_name(contents.target, contents)
            features.append([example.float_feature(name, [target]) for target in base.targets(rows).tolist()])
        if contents.fields:
            features.append(_field_features(rows, contents))
        self._annotations = list(map(b"".join, zip(*features)))

    def records(self, start: int, images: Sequence[bytes], members: list[Members] | None) -> Records:
        annotations = self._annotations[start : start + len(images)]
        if self._annotator:
            standard, left = zip(*map(self._annotator.features, count(start), images, members or repeat(())))
            annotations, members = list(map(add, annotations, standard)), members and list(left)
        if members:
            annotations = [
                known + _member_features(more, self.contents.mask) for known, more in zip(annotations, members)
            ]
        # Written with map, which loops in C. The image is the last feature, so it reaches the file uncopied.
        sizes = list(map(len, images))
        features = list(map(add, annotations, map(_encoded_opening if self._annotator else _image_opening, sizes)))
        frames, openings, lengths = zip(*map(_framing, map(add, map(len, features), sizes)))
        heads = list(map(add, openings, features))
        checksums = np.fromiter(map(crc.extend, map(crc.value, heads), images), np.int64, len(images))
        buffers = [b""] * (4 * len(images))
        buffers[0::4], buffers[1::4], buffers[2::4] = frames, heads, images
        buffers[3::4] = crc.masked(checksums).astype("<u4").view("V4").tolist()
        return buffers, list(lengths)

    def offset_lines(self, offsets: Numbers, lengths: Numbers) -> bytes:
        return base.number_lines(offsets, " ", lengths)


@lru_cache(maxsize=1 << 15)
def _framing(features_length: int) -> tuple[bytes, bytes, int]:
    """The record's frame, the Example's opening, and the length of the whole record."""
    opening = example.example_opening(features_length)
    length = len(opening) + features_length
    return FRAME.pack(length, crc_of_length(length)), opening, length + 16


def _text_features(name: str, texts: pa.ChunkedArray) -> list[bytes]:
    """Nothing for a null."""
    lengths = pc.dictionary_encode(pc.binary_length(texts).combine_chunks())
    openings = pa.array([example.bytes_opening(name, length) for length in lengths.dictionary.to_pylist()], pa.binary())
    features = pc.binary_join_element_wise(openings.take(lengths.indices), texts.cast(pa.binary()), b"")
    return base.utf8(pc.fill_null(features, b""))


@lru_cache(maxsize=1 << 14)
def _label_feature(label: int) -> bytes:
    return example.integer_feature("label", [label])


def _label_features(rows: pa.Table, contents: Contents) -> list[list[bytes]]:
    if contents.label_kind == "none":
        return []
    if contents.label_kind == "single":
        return [list(map(_label_feature, base.single_labels(rows).tolist()))]
    names = ["labels", "box_labels"] if contents.label_kind == "boxes" else ["labels"]
    features = [[example.integer_feature(name, ids or []) for ids in base.values(rows, name)] for name in names]
    if contents.label_kind == "boxes":
        features.append([example.float_feature("boxes", boxes or []) for boxes in base.values(rows, "boxes")])
    return features


def _caption_features(captions: list[str]) -> bytes:
    texts = [caption.encode() for caption in captions]
    several = example.bytes_feature("captions", texts) if len(texts) > 1 else b""
    return example.bytes_feature("caption", texts[:1]) + several


def _field_features(rows: pa.Table, contents: Contents) -> list[bytes]:
    @cache
    def encoder(name: str) -> Callable[[Any], bytes]:
        return example.field_encoder(namings.feature_name(name, contents), contents.fields[name].type)

    target, samples = contents.target, list(map(decode_fields, base.utf8(rows["fields"])))
    features = [
        b"".join([encoder(name)(value) for name, value in fields.items() if value is not None and name != target])
        for fields in samples
    ]
    for name in contents.exact_fields:
        encode = example.field_encoder(namings.feature_name(name, contents) + example.EXACT, "json")
        # Every record has the target, so a missing one is null.
        values = base.values(rows, "target") if name == target else [fields.get(name) for fields in samples]
        exact = (encode(value) if value is not None or name == target else b"" for value in values)
        features = list(map(add, features, exact))
    return features


def _member_features(members: Members, masks: Masks | None) -> bytes:
    return b"".join(
        example.bytes_feature(MASK, [_mask_for_tensorflow(data, masks.layout)])
        if masks and extension == MASK_MEMBER
        else example.bytes_feature(namings.MEMBER + extension, [data])
        for extension, data in members
    )


def _mask_for_tensorflow(data: bytes, layout: str) -> bytes:
    """One call of decode_png has to read every mask of a dataset, and it rescales any of another depth."""
    if layout_of(data) == layout:
        return without_palette(data)
    from shardwright.formats.images.masks import widened  # Pillow takes 40 ms to load, and few builds need it.

    return widened(data, layout)


class TfRecordFormat(OutputFormat):
    name = "tfrecord"
    image_formats, image_reader = ("jpeg", "png"), "TensorFlow's decode_jpeg"
    has_typed_fields = True
    offsets_file = OffsetsFile(base.dali_index_path, slice(0, 1))
    is_joinable = True
    writer = TfRecordWriter

    def read_back(self, data: bytes, contents: Contents, name: str, offset: int) -> Stored:
        records = list(read_records(io.BytesIO(data), name, offset))
        try:
            ((_, record),) = records
            features = features_of(record)
            members = [
                (feature.removeprefix(namings.MEMBER), features[feature].bytes_list.value[0])
                for feature in features
                if feature.startswith(namings.MEMBER) and feature not in contents.fields
            ]
            if contents.mask and MASK in features:
                members.append((MASK_MEMBER, with_palette(features[MASK].bytes_list.value[0])))
            target = None
            if contents.target:
                target = features[namings.feature_name(contents.target, contents)].float_list.value[0]
            if contents.features:
                image, label = namings.IMAGE, namings.BOX_LABELS if contents.label_kind == "boxes" else namings.LABEL
                labels = namings.class_ids(features[label].int64_list.value[:])
                if contents.features == namings.DETECTION and namings.MASKS in features:
                    names = namings.mask_members(features[namings.MASK_NUMBERS].int64_list.value)
                    members += zip(names, features[namings.MASKS].bytes_list.value)
            else:
                image, label = "image", base.LABEL_COLUMNS.get(contents.label_kind, "")
                labels = features[label].int64_list.value[:] if label else []
            key = features["key"].bytes_list.value[0].decode()
            return Stored(features[image].bytes_list.value[0], key, labels, members, target)
        except (IndexError, ValueError):
            raise damaged(name, offset, "the sample there is not one Example with an image") from None

    def shard_path(self, shard: ShardName) -> str:
        numbers = f"{shard.digits(shard.number)}-of-{shard.digits(shard.total)}"
        return f"tfrecord/{shard.split}/{shard.dataset}-{shard.split}-{numbers}.tfrecords"

    def side_files(self, dataset: Dataset, faces: Faces) -> dict[str, bytes]:
        classes, naming = dataset.classes, dataset.contents.features
        if naming:
            classes = {str(int(number) + 1): name for number, name in classes.items()}
        files = {"classes/classes.json": msgspec.json.encode(classes)}
        if naming == namings.DETECTION:
            files["label_map.pbtxt"] = encode_label_map(Item(int(number), name) for number, name in classes.items())
        elif not naming:
            files |= tfds.metadata_files(dataset)
        return {f"tfrecord/{path}": data for path, data in files.items()}

    def settle(self, contents: Contents, counts: SampleCounts) -> Contents:
        floats = (name for name in counts.double_fields if contents.fields[name].type.startswith("float"))
        return msgspec.structs.replace(contents, exact_fields=tuple(floats))

    def overhead(self, contents: Contents, samples: int, caption_bytes: int) -> int:
        """The framing, key and identity, and what the features take beyond the fields' JSON."""
        return samples * (130 + 10 * len(contents.fields) + 250 * bool(contents.features))

    def can_mix(self, old: Contents, new: Contents) -> bool:
        """A record may lack a field, but a field has one type."""
        alike = attrgetter("features", "label_kind", "target", "has_captions")
        layouts = {contents.mask and contents.mask.layout for contents in (old, new)}
        types = all(
            old.fields[name].type == new.fields[name].type and (name in old.exact_fields) == (name in new.exact_fields)
            for name in old.fields.keys() & new.fields
        )
        return alike(old) == alike(new) and len(layouts) == 1 and types

    def notes(self, contents: Contents, counts: SampleCounts) -> Iterator[str]:
        if names := contents.exact_fields:
            yield (
                f"TFRecord's 32-bit floats round {', '.join(names[:5])}{' and more' * (len(names) > 5)}, so each "
                f"also has a feature NAME{example.EXACT}, with all digits as JSON text."
            )
        if contents.features:
            yield (
                "In the TFRecords, classes count from 1 and 0 is the background, so Model Garden's num_classes is the "
                "highest id in tfrecord/classes/classes.json plus 1. Everywhere else they count from 0."
            )

    def usage(self, dataset: Dataset, folder: str, split: str) -> str:
        if dataset.contents.features:
            return f"tf.data.TFRecordDataset(tf.io.gfile.glob({f'{folder}/tfrecord/{split}/*.tfrecords'!r}))"
        return f"tfds.builder_from_directory({folder + '/tfrecord'!r}).as_dataset({split!r})"


FORMAT = TfRecordFormat()
