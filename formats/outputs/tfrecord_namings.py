"""--features: the image and its labels under the names that TensorFlow's own trainers read.

Classes count from 1 there. Keys, captions, fields, masks and members are written as in any other build.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa

from shardwright.formats.containers.example import EXACT, bytes_feature, float_feature, integer_feature
from shardwright.formats.dataset.description import Contents
from shardwright.formats.images import headers
from shardwright.formats.inputs.labels import as_flag, plain_name
from shardwright.formats.outputs import base
from shardwright.formats.sample import decode_fields
from shardwright.storage.errors import DataError, UsageError

DETECTION, IMAGENET = "object-detection", "imagenet"
IMAGE, LABEL = "image/encoded", "image/class/label"
EDGES = tuple(f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
BOX_LABELS, BOX_NAMES = "image/object/class/label", "image/object/class/text"
#: A PNG for each box. A sample has them as members, and a field with the number of each box's member.
MASKS, MASK_NUMBERS = "image/object/mask", "image/object/mask_number"
#: Starts the name of a feature that holds a member.
MEMBER = "member/"

_HEIGHT, _WIDTH, _FORMAT, _FILE, _SOURCE_ID = (
    f"image/{name}" for name in ("height", "width", "format", "filename", "source_id")
)
_NAME, _SYNSET, _AREA = "image/class/text", "image/class/synset", "image/object/area"
_FLAGS = tuple(f"image/object/{name}" for name in ("is_crowd", "difficult", "truncated", "occluded", "group_of"))
_COMMON = (IMAGE, LABEL, _NAME, _HEIGHT, _WIDTH, _FORMAT, _FILE)
_TAKEN = {
    DETECTION: frozenset((*_COMMON, *EDGES, BOX_LABELS, BOX_NAMES, _SOURCE_ID, _AREA, MASKS, *_FLAGS)),
    IMAGENET: frozenset((*_COMMON, _SYNSET)),
}
_LABEL_KINDS = {DETECTION: ("boxes",), IMAGENET: ("single", "list")}
# Trainers hold labels in 32 bits.
_LARGEST_CLASS = 2**31 - 2
_is_number = re.compile(r"0|[1-9][0-9]{0,17}").fullmatch


def feature_name(field: str, contents: Contents) -> str:
    """The feature that holds one of the input's other fields."""
    is_exact = field.endswith(EXACT) and field.removesuffix(EXACT) in contents.fields
    is_taken = is_exact or (contents.features and field in _TAKEN[contents.features])
    return base.prefixed(field, contents.fields) if is_taken else base.field_name(field, contents)


class Annotator:
    """Makes the features that a naming adds, for a few thousand rows."""

    def __init__(self, rows: pa.Table, contents: Contents, names: Mapping[str, str]) -> None:
        self._naming, self._names = contents.features, names
        wanted = ("identity", "uid", "format", "fields", "label", "labels", "box_labels", "boxes")
        self._rows = [dict(zip(wanted, row)) for row in zip(*(base.values(rows, name) for name in wanted))]
        self._has_masks = (
            self._naming == DETECTION and getattr(contents.fields.get(MASK_NUMBERS), "type", "") == "int-list"
        )
        self._is_single = contents.label_kind == "single"

    def features(self, place: int, image: bytes, members: base.Members) -> tuple[bytes, base.Members]:
        """The features of one row, and those of its members that are not among them."""
        row = self._rows[place]
        fields, (width, height) = decode_fields(row["fields"]), _stored_size(image)
        file_name = fields[_FILE] if isinstance(fields.get(_FILE), str) else row["identity"]
        image_format = row["format"].upper() if self._naming == IMAGENET else row["format"]
        features = [_image_features(width, height, image_format), bytes_feature(_FILE, [file_name.encode()])]
        if self._naming == DETECTION:
            features += self._objects(row, fields, width * height)
        elif not self._is_single:
            features += self._classes(row["labels"] or [], LABEL, _NAME)
        elif row["label"] is None:
            features.append(integer_feature(LABEL, [base.UNLABELLED]))
        else:
            features.append(_one_class(row["label"], self._names[str(row["label"])]))
        masks, left = mask_members(fields.get(MASK_NUMBERS) or ()) if self._has_masks else [], dict(members)
        if masks and len(masks) == len(row["box_labels"] or ()) and left.keys() >= set(masks):
            features.append(bytes_feature(MASKS, [left[name] for name in masks]))
            members = [member for member in members if member[0] not in masks]
        return b"".join(features), members

    def _classes(self, ids: list[int], id_feature: str, name_feature: str) -> list[bytes]:
        names = [self._names[str(number)].encode() for number in ids]
        return [integer_feature(id_feature, [number + 1 for number in ids]), bytes_feature(name_feature, names)]

    def _objects(self, row: dict[str, Any], fields: dict[str, Any], pixels: int) -> list[bytes]:
        ids, edges = row["box_labels"] or [], row["boxes"] or []
        features = [bytes_feature(_SOURCE_ID, [_source_id(row, fields).encode()])]
        features += [float_feature(name, edges[place::4]) for place, name in enumerate(EDGES)]
        features += self._classes(ids, BOX_LABELS, BOX_NAMES)
        if image_labels := sorted(set(row["labels"] or ()).difference(ids)):
            features += self._classes(image_labels, LABEL, _NAME)
        given = {
            name: values
            for field, value in fields.items()
            if (name := _box_feature(field)) and len(values := value if type(value) is list else [value]) == len(ids)
        }
        for name, values in sorted(given.items()):
            if name == _AREA:
                features.append(float_feature(name, _areas(values, edges, pixels)))
            else:
                features.append(integer_feature(name, [as_flag(value) == 1 for value in values]))
        return features


@lru_cache(maxsize=1 << 14)
def _image_features(width: int, height: int, image_format: str) -> bytes:
    size = integer_feature(_HEIGHT, [height]) + integer_feature(_WIDTH, [width])
    return size + bytes_feature(_FORMAT, [image_format.encode()])


@lru_cache(maxsize=1 << 14)
def _one_class(label: int, name: str) -> bytes:
    texts = [name.encode()]
    return integer_feature(LABEL, [label + 1]) + bytes_feature(_NAME, texts) + bytes_feature(_SYNSET, texts)


def _stored_size(image: bytes) -> headers.Size:
    """What TensorFlow's decoders give, since they ignore the orientation."""
    if image.startswith(headers.JPEG_START):
        size = headers.jpeg_size(image, headers.jpeg_frame_start(image), len(image))
    else:
        size = headers.png_size(image, len(image))
    if size:
        return size
    from shardwright.formats.images.decoding import header_of  # Pillow takes 40 ms to load.

    return header_of(image).stored


def _source_id(row: dict[str, Any], fields: dict[str, Any]) -> str:
    """Model Garden parses it as a number, and its COCO metrics look the image up by it. 53 bits fit a float too."""
    given = str(fields.get(_SOURCE_ID, row["identity"]))
    return given if _is_number(given) else str(row["uid"] >> 11)


@lru_cache(maxsize=4096)
def _box_feature(field: str) -> str | None:
    """The feature for COCO's iscrowd, Open Images' IsGroupOf, VOC's difficult and the like."""

    def stem(name: str) -> str:
        return plain_name(name.removeprefix("image/object/")).replace("_", "").removeprefix("is")

    return next((name for name in (_AREA, *_FLAGS) if stem(name) == stem(field)), None)


def _areas(given: list[Any], edges: list[float], pixels: int) -> list[float]:
    """An object without an area gets that of its box, as it would from the decoders."""
    corners = zip(*(edges[place::4] for place in range(4)))
    return [
        area if type(area) in (int, float) and 0 <= area < 1e38 else (right - left) * (bottom - top) * pixels
        for area, (left, top, right, bottom) in zip(given, corners)
    ]


def mask_members(numbers: Iterable[int]) -> list[str]:
    return [f"image_object_mask.{number}.png" for number in numbers]


def class_ids(numbers: list[int]) -> list[int]:
    """Ids from 0, for a record's labels from 1."""
    return [number if number == base.UNLABELLED else number - 1 for number in numbers]


def with_own_names(features: dict[str, list[Any]], label_kind: str) -> dict[str, list[Any]]:
    """A record of a build, as it would be without --features."""
    if "image" in features or IMAGE not in features:
        return features
    taken = _TAKEN[DETECTION if label_kind == "boxes" else IMAGENET]
    own = {
        field if (field := name.removeprefix("field_")) in taken else name: values
        for name, values in features.items()
        if name not in taken
    }
    own["image"], labels = features[IMAGE], class_ids(features.get(LABEL, []))
    if label_kind != "boxes":
        return own | {"label" if label_kind == "single" else "labels": labels}
    masks = zip(mask_members(features.get(MASK_NUMBERS, ())), features.get(MASKS, ()))
    own |= {MEMBER + name: [data] for name, data in masks}
    ids = class_ids(features.get(BOX_LABELS, []))
    edges = [edge for box in zip(*(features.get(name, []) for name in EDGES)) for edge in box]
    return own | {"boxes": edges, "box_labels": ids, "labels": sorted({*ids, *labels})}


def refuse_misfit(contents: Contents, largest_class: int, pngs: int) -> None:
    """pngs: how many images are PNG files, though the user has not asked for that."""
    if not (naming := contents.features):
        return
    if contents.label_kind not in _LABEL_KINDS[naming]:
        has = {"none": "no classes", "boxes": "boxes"}.get(contents.label_kind, "classes but no boxes")
        other = "".join(f", or give {name}" for name, kinds in _LABEL_KINDS.items() if contents.label_kind in kinds)
        raise UsageError(f"--features {naming} does not fit samples with {has}. Leave the option out{other}.")
    if largest_class > _LARGEST_CLASS:
        raise DataError(
            f"--features {naming} holds labels only up to {_LARGEST_CLASS:,}, and the input has the label "
            f"{largest_class}. Give the classes names or smaller numbers, with --class-map."
        )
    if naming == IMAGENET and pngs:
        raise UsageError(
            f"--features imagenet: {pngs:,} images would be stored as PNG, and Model Garden's ImageNet parser takes "
            "only JPEG by default. Give --image-format jpeg, which leaves upright JPEGs as they are. "
            "To train with decode_jpeg_only: false, give --image-format png."
        )
