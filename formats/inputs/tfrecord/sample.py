"""One sample from a tf.train.Example, by the feature names of the common writers."""

import re
from collections.abc import Callable
from typing import Any

from shardwright.formats.images.check import IMAGE_EXTENSIONS, format_by_ends, record_check
from shardwright.formats.inputs.annotations.boxes import stated_size
from shardwright.formats.inputs.archives.fields import FieldChoice, attach, listed, names_geometry, place_fields
from shardwright.formats.inputs.archives.labels import Names, as_written, set_boxes
from shardwright.formats.inputs.labels import BadLabel
from shardwright.formats.inputs.tfrecord.label_maps import LabelMap
from shardwright.formats.json.values import parse_json
from shardwright.formats.members import describe_members
from shardwright.formats.outputs.tfrecord_namings import (
    BOX_LABELS,
    BOX_NAMES,
    EDGES,
    LABEL,
    MASK_NUMBERS,
    MASKS,
    MEMBER,
)
from shardwright.formats.sample import LabelKind, Reason, SampleRow, reject
from shardwright.storage.errors import DataError

Features = dict[str, list[Any]]
#: Gives a URL and offset for one of the Example's byte strings.
Locate = Callable[[bytes], tuple[str, int]]

_SYNSET = "image/class/synset"
# An Example cannot tell a list of one from a scalar, but these are always lists.
_LISTS = ("labels", "boxes", "box_labels", "captions")
_LIST_PREFIXES = ("image/object/", "objects/")
_PICTURE_STARTS = (b"\x89PNG", b"\xff\xd8\xff")
_NOT_IN_A_FIELD_NAME = re.compile(r"[^a-z0-9_.-]")


def holds_bytes(values: list[Any]) -> bool:
    return bool(values) and type(values[0]) is bytes


def picture_name(feature: str, values: list[Any]) -> str | None:
    """None unless the feature holds images. One that is cut off counts, so that the check finds it."""
    if not holds_bytes(values):
        return None
    if feature.startswith(MEMBER):
        name, _, extension = feature.removeprefix(MEMBER).rpartition(".")
        return name if name and extension in IMAGE_EXTENSIONS and len(values) == 1 else None
    is_picture = all(data.startswith(_PICTURE_STARTS) or format_by_ends(data, data, len(data)) for data in values)
    return feature if is_picture else None


def is_one_picture(feature: str, values: list[Any]) -> bool:
    return len(values) == 1 and feature != MASKS


def fill_sample(
    sample: SampleRow, features: Features, images: tuple[str, ...], choice: FieldChoice, locate: Locate
) -> dict[str, Any]:
    """Set the image and the members, and give the values that are left."""
    image = next(filter(features.__contains__, images), None)
    if image is None or not holds_bytes(found := features[image]):
        reject(sample, Reason.NO_IMAGE, f"it has no encoded image; its features are: {listed(features)}")
    elif len(found) > 1:
        reject(sample, Reason.BAD_RECORD, f"{image} holds {len(found)} images, not one")
    elif record_check(sample, found[0]).reason is None:
        (sample.path, sample.offset), sample.length = locate(found[0]), len(found[0])

    fields, binary, dropped = {}, {}, choice.options.drop_fields
    for name, values in features.items():
        if name == image or name in dropped or (name == choice.mask and values in ([], [b""])):
            continue
        if picture := picture_name(name, values):
            stem, is_one = _NOT_IN_A_FIELD_NAME.sub("_", picture.lower()), is_one_picture(name, values)
            for number, data in enumerate(values):
                numbered = stem if is_one else f"{stem}.{number}"
                attach(sample, numbered, locate(data), len(data), is_the_mask=is_one and picture == choice.mask)
            if name == MASKS:  # They tell each box's mask, also after a box is dropped.
                fields[MASK_NUMBERS] = list(range(len(values)))
        elif not name.startswith(MEMBER) and (value := value_of(name, values)) is not None:
            fields[name] = value
        elif holds_bytes(values):
            binary[name] = values
    if binary:
        _set_members(sample, binary, dropped, locate)
    for name, kind in choice.around.field_types:
        if name in fields:
            fields[name] = _as_built(fields[name], kind)
    return fields


def _set_members(sample: SampleRow, features: Features, dropped: tuple[str, ...], locate: Locate) -> None:
    """Bytes that are neither text nor images travel as a tar's other members do."""
    members, in_pixels = [], []
    for name, values in features.items():
        stem = _NOT_IN_A_FIELD_NAME.sub("_", name.lower())
        for number, data in enumerate(values):
            if len(values) > 1:
                member = f"{stem}.{number}.bin"
            else:
                member = name.removeprefix(MEMBER) if name.startswith(MEMBER) else f"{stem}.bin"
            if member not in dropped:
                members.append((member, *locate(data), data))
                if names_geometry(name) or format_by_ends(data, data, len(data)):
                    in_pixels.append(member)
    if members:
        sample.members, sample.members_hash = describe_members(members)
        sample.pixel_fields = sorted(in_pixels) or None


def value_of(name: str, values: list[Any]) -> Any:
    """None for bytes that are not text."""
    if holds_bytes(values):
        try:
            values = list(map(bytes.decode, values))
        except UnicodeDecodeError:
            return None
    return values if len(values) != 1 or name in _LISTS or name.startswith(_LIST_PREFIXES) else values[0]


def _as_built(value: Any, kind: str) -> Any:
    """A field of an earlier build, as it was before it became a feature."""
    if kind != "json":
        return value if isinstance(value, list) else [value]
    try:
        return parse_json(value.encode(), "", "") if isinstance(value, str) else value
    except DataError:
        return value


def annotate(sample: SampleRow, fields: dict[str, Any], choice: FieldChoice, label_map: LabelMap | None) -> None:
    label = choice.options.target or choice.options.label
    if label in (None, LABEL) and type(fields.get(LABEL)) is int and type(fields.get(_SYNSET)) is str:
        sample.label_kind = LabelKind.SINGLE.value
        sample.classes, sample.class_ids = [fields.pop(_SYNSET)], [fields.pop(LABEL)]
    elif not label:
        _take_boxes(sample, fields, choice, label_map)
        if sample.boxes and not choice.around.is_build:
            of_objects = [name for name in fields if name.startswith(_LIST_PREFIXES) and type(fields[name]) is list]
            sample.listed_fields = sorted(n for n in of_objects if 4 * len(fields[n]) == len(sample.boxes)) or None
    built = choice.around.target
    for name in choice.labels if choice.reading.is_target else (built, f"field_{built}") if built else ():
        if isinstance(value := fields.get(name), float):
            fields[name] = as_written(value)
    place_fields(sample, fields, choice)


def _take_boxes(sample: SampleRow, fields: dict[str, Any], choice: FieldChoice, label_map: LabelMap | None) -> None:
    """A build's own boxes come before a record's label, and those of other writers after it."""
    if _all(int, fields.get("box_labels")) and _all(float, fields.get("boxes")):
        set_boxes(sample, fields.pop("box_labels"), fields.pop("boxes"), choice.around.names)
        fields.pop("labels", None)
    elif not fields.keys().isdisjoint(choice.labels):
        return
    elif all(_all(float, fields.get(edge)) for edge in EDGES):
        _take_detection_boxes(sample, fields, choice.around.names, label_map)
    elif _all(float, fields.get("objects/bbox")) and _all(int, fields.get("objects/label")):
        # TFDS puts y before x.
        edges = fields.pop("objects/bbox")
        swapped = [edges[at ^ 1] for at in range(len(edges) // 2 * 2)]
        set_boxes(sample, fields.pop("objects/label"), swapped, choice.around.names)


def _take_detection_boxes(sample: SampleRow, fields: dict[str, Any], names: Names, label_map: LabelMap | None) -> None:
    """The Object Detection API's features. Its ids start at 1, so the names decide where it has both."""
    columns = [fields.pop(edge) for edge in EDGES]
    edges = [edge for box in zip(*columns) for edge in box]
    ids = fields.pop(BOX_LABELS) if _all(int, fields.get(BOX_LABELS)) else []
    texts = fields.pop(BOX_NAMES) if _all(str, fields.get(BOX_NAMES)) else []
    size = stated_size(fields.get("image/width"), fields.get("image/height"))
    if len(set(map(len, columns))) > 1:
        reject(sample, Reason.BAD_LABEL, "its lists of box edges differ in length")
    elif label_map:
        try:
            classes, class_ids = label_map.classes_of(texts, ids)
        except BadLabel as bad:
            reject(sample, Reason.BAD_LABEL, str(bad)).boxes = edges
        else:
            set_boxes(sample, classes, edges, {}, size)
            sample.class_ids = class_ids
    elif texts and all(texts):
        set_boxes(sample, texts, edges, {}, size)
        sample.class_ids = ids if len(ids) == len(texts) and min(ids) >= 0 else None
    else:
        set_boxes(sample, ids, edges, names, size)


def _all(kind: type, values: Any) -> bool:
    """Whether this is a list of the kind. The values of one feature are all alike."""
    return isinstance(values, list) and (not values or isinstance(values[0], kind))
