"""A build's TFRecord shards as a parsed tf.data.Dataset. TensorFlow is imported only when one is asked for."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from shardwright.formats.containers.example import EXACT
from shardwright.formats.containers.tfrecord import read_records
from shardwright.formats.dataset.description import Contents, read_dataset
from shardwright.formats.images import decoding
from shardwright.formats.images.check import BadImage
from shardwright.formats.images.mask_layouts import LAYOUTS
from shardwright.formats.members import MASK
from shardwright.formats.outputs import tfrecord_namings as namings
from shardwright.formats.outputs.base import UNLABELLED
from shardwright.formats.split_names import TRAIN
from shardwright.loader.built import BuiltSplit
from shardwright.loader.dataset import NO_CAPTION
from shardwright.loader.ranks import find_rank
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError, UsageError

_SHARDS_AT_ONCE = 8
# Headers that rule out an orientation, transparency and unusual colours, as (offset, bytes).
_PLAIN_JPEG = ((0, b"\xff\xd8\xff\xe0\x00\x10JFIF"), (20, b"\xff\xdb"))
_PLAIN_PNGS = [
    ((0, b"\x89PNG"), (24, depth_and_colour), (37, b"IDAT")) for depth_and_colour in (b"\x08\x00", b"\x08\x02")
]


def tf_dataset(
    path: str | os.PathLike[str],
    split: str | Sequence[str] = TRAIN,
    rank: int | None = None,
    world_size: int | None = None,
    *,
    shuffle: int = 0,
    seed: int = 0,
    decode: bool = True,
) -> Any:
    """The samples that Dataset gives this rank, as dicts of tensors.

    Args:
        shuffle: The size of a shuffle buffer. With one, the shards are mixed too, in a new order each epoch.
        decode: Whether `image` is upright RGB pixels, or the stored bytes.
    """
    tf, folder = _tensorflow(), paths.normalise(path)
    source = BuiltSplit(folder, read_dataset(folder), split, "tfrecord", find_rank(rank, world_size), seed)
    urls, *numbers = zip(*_runs(source))
    runs = tf.data.Dataset.from_tensor_slices((list(urls), *(np.array(column, np.int64) for column in numbers)))
    read = partial(_read_run, is_remote=paths.is_remote(folder))
    if shuffle:
        records = runs.shuffle(len(urls), seed).interleave(read, _SHARDS_AT_ONCE, num_parallel_calls=tf.data.AUTOTUNE)
        records = records.shuffle(shuffle, seed)
    else:
        records = runs.flat_map(read)
    parse = tf.autograph.experimental.do_not_convert(lambda position, record: _parse(position, record, source, decode))
    items = records.apply(tf.data.experimental.assert_cardinality(len(source))).map(parse, tf.data.AUTOTUNE)
    options = tf.data.Options()
    if len(source) < sum(shard.samples for shard in source.shards):
        # A distribution strategy would otherwise divide this rank's share a second time.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return items.with_options(options)


def _tensorflow() -> Any:
    try:
        import tensorflow
    except ModuleNotFoundError:
        raise UsageError("tf_dataset needs TensorFlow. Install Shardwright with its `tensorflow` extra.") from None
    return tensorflow


def _runs(source: BuiltSplit) -> Iterator[tuple[str, int, int, int, int]]:
    """For each shard that the rank reads: its URL and first position, and the records' start, step and count."""
    for positions in (source.own, *(range(position, position + 1) for position in source.repeated)):
        first = 0
        for url, shard in zip(source.urls, source.shards):
            end = first + shard.samples
            before, through = (len(range(positions.start, edge, positions.step)) for edge in (first, end))
            if inside := positions[before:through]:
                yield url, first, inside.start - first, inside.step, len(inside)
            first = end


def _read_run(url: Any, first: Any, start: Any, step: Any, count: Any, *, is_remote: bool) -> Any:
    tf = _tensorflow()
    if is_remote:  # TensorFlow has no S3 client, and its own for GCS knows nothing of our settings.
        records = tf.data.Dataset.from_generator(_records, args=[url], output_signature=tf.TensorSpec([], tf.string))
    else:
        records = tf.data.TFRecordDataset(url)
    return records.enumerate(first).skip(start).shard(step, 0).take(count)


def _records(url: bytes) -> Iterator[bytes]:
    with store_for(name := url.decode()).open(name) as stream:
        yield from (record for _, record in read_records(stream, name))


def _features(contents: Contents) -> dict[str, Any]:
    tf = _tensorflow()
    one, many = partial(tf.io.FixedLenFeature, []), partial(tf.io.FixedLenSequenceFeature, [], allow_missing=True)
    features = {
        namings.IMAGE if contents.features else "image": one(tf.string),
        "key": one(tf.string),
        "label": one(tf.int64, UNLABELLED),
        "caption": one(tf.string, ""),
        "captions": many(tf.string),
    }
    if contents.features:
        features[namings.LABEL] = many(tf.int64)
        if contents.label_kind == "boxes":
            features |= {namings.BOX_LABELS: many(tf.int64), **dict.fromkeys(namings.EDGES, many(tf.float32))}
    elif contents.label_kind == "list":
        features["labels"] = many(tf.int64)
    elif contents.label_kind == "boxes":
        features |= {"labels": many(tf.int64), "boxes": many(tf.float32), "box_labels": many(tf.int64)}
    if contents.mask:
        features[MASK] = one(tf.string, "")
    for name, field in contents.fields.items():
        element, _, is_list = field.type.partition("-")
        dtype = {"int": tf.int64, "float": tf.float32}.get(element, tf.string)
        features[namings.feature_name(name, contents)] = one(dtype) if field.always and not is_list else many(dtype)
    return features | {
        namings.feature_name(name, contents) + EXACT: one(tf.string, "") for name in contents.exact_fields
    }


def _parse(position: Any, record: Any, source: BuiltSplit, decode: bool) -> dict[str, Any]:
    tf = _tensorflow()
    item: dict[str, Any] = tf.io.parse_single_example(record, _features(source.contents))
    if source.contents.features:
        item |= _pop_standard_features(item, source.contents.label_kind)
    if fields := {name: item.pop(namings.feature_name(name, source.contents)) for name in source.contents.fields}:
        item["fields"] = fields
    if source.contents.target:
        item["target"] = fields[source.contents.target]
        item.setdefault("label", tf.constant(UNLABELLED, tf.int64))
    for name in source.contents.exact_fields:
        fields[name] = _doubles(item.pop(namings.feature_name(name, source.contents) + EXACT), fields[name])
    if source.contents.mask and decode:
        item[MASK] = _decode_mask(item[MASK], *LAYOUTS[source.contents.mask.layout])
    several = tf.size(item["captions"]) > 0
    item["caption"] = tf.where(several | (item["caption"] != ""), item["caption"], NO_CAPTION)
    item["captions"] = tf.concat([item["caption"][None], item["captions"][1:]], 0)
    boxes = tf.reshape(item.get("boxes", tf.zeros([0])), [-1, 4])
    if decode:
        item["image"], boxes = _decode(position, item["key"], item["image"], boxes, source)
    return item | ({"boxes": boxes} if "boxes" in item else {})


def _doubles(text: Any, rounded: Any) -> Any:
    """The numbers in a JSON text, in the shape of their 32-bit feature."""
    tf = _tensorflow()
    for json_word, number in (("null", "nan"), ("true", "1"), ("false", "0"), (r"[\[\],]", " ")):
        text = tf.strings.regex_replace(text, json_word, number)
    return tf.reshape(tf.strings.to_number(tf.strings.split(text), tf.float64), tf.shape(rounded))


def _pop_standard_features(item: dict[str, Any], label_kind: str) -> dict[str, Any]:
    """What they hold under our own names, with classes from 0."""
    tf = _tensorflow()
    own, labels = {"image": item.pop(namings.IMAGE)}, tf.maximum(item.pop(namings.LABEL) - 1, UNLABELLED)
    if label_kind != "boxes":
        return own | ({"label": labels[0]} if label_kind == "single" else {"labels": labels})
    ids, boxes = item.pop(namings.BOX_LABELS) - 1, tf.stack([item.pop(edge) for edge in namings.EDGES], axis=1)
    return own | {"boxes": boxes, "box_labels": ids, "labels": tf.sort(tf.unique(tf.concat([ids, labels], 0)).y)}


def _decode_mask(data: Any, channels: int, dtype: str) -> Any:
    tf = _tensorflow()
    return tf.cond(
        data != "", lambda: tf.io.decode_png(data, channels, dtype), lambda: tf.zeros([0, 0, channels], dtype)
    )


def _decode(position: Any, key: Any, data: Any, boxes: Any, source: BuiltSplit) -> tuple[Any, Any]:
    """TensorFlow's decoders ignore orientation and drop transparency, so they get only images that have neither."""
    tf = _tensorflow()

    def starts_like(marks: tuple[tuple[int, bytes], ...]) -> Any:
        head = tf.strings.join([tf.strings.substr(data, 0, 64), " " * 64])
        return tf.reduce_all([tf.strings.substr(head, offset, len(mark)) == mark for offset, mark in marks])

    image, boxes = tf.case(
        [
            (starts_like(_PLAIN_JPEG), lambda: [tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), boxes]),
            (tf.reduce_any(list(map(starts_like, _PLAIN_PNGS))), lambda: [tf.io.decode_png(data, 3), boxes]),
        ],
        lambda: tf.numpy_function(partial(_upright, source), [position, key, data, boxes], [tf.uint8, tf.float32]),
    )
    return tf.ensure_shape(image, [None, None, 3]), tf.ensure_shape(boxes, [None, 4])


def _upright(source: BuiltSplit, position: int, key: bytes, data: bytes, boxes: Any) -> tuple[Any, Any]:
    try:
        picture = decoding.decode_rgb(data)
    except BadImage as bad:
        raise DataError(f"The image of {key.decode()} does not decode: {bad.detail}. {source.advice}") from None
    if len(boxes) and picture.orientation != 1:
        moved = decoding.upright_boxes(boxes.ravel().tolist(), source.row(int(position)).get("box_aspect"), picture)
        boxes = np.array(moved, np.float32).reshape(-1, 4)
    return np.asarray(picture.image), boxes
