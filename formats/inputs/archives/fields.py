"""The named values of a tar sample or a TFRecord: its label, captions, mask and plain fields."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from shardwright.formats.inputs.annotations.label_reading import LabelReading, is_structure, number_in, set_target
from shardwright.formats.inputs.archives.labels import are_fractions, set_boxes, take_label
from shardwright.formats.inputs.archives.surroundings import USUAL_LABELS, Surroundings
from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.errors import several_labels
from shardwright.formats.inputs.labels import NO_LABEL, is_label_name, is_pixel_name
from shardwright.formats.members import MASK, attach_picture
from shardwright.formats.sample import REPEAT_SUFFIX, LabelKind, Reason, SampleRow, encode_fields, reject
from shardwright.formats.split_names import split_named
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

_MASK_WORD = re.compile(r"masks?|seg(mentations?|map)?|semseg|trimap|annotations?|labels?|gt|panoptic")
_BUILT_LABELS = {LabelKind.SINGLE: ("label", "cls"), LabelKind.LIST: ("labels",), LabelKind.BOXES: ("labels",)}
_CAPTIONS = ("captions", "caption", "txt", "image/caption")
_MORE_GEOMETRY = frozenset({"seg", "depth", "trimap", "matte", "marks", "radii", "xml"})


@dataclass(frozen=True)
class FieldChoice:
    options: ReadOptions
    #: The names that may give the label; the first that a record has, does.
    labels: tuple[str, ...]
    reading: LabelReading
    #: The member, without its extension, or the feature that is the mask.
    mask: str = MASK
    around: Surroundings = field(default_factory=Surroundings)
    #: What was chosen, to be printed.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        records: Sequence[Mapping[str, Any]],
        pictures: Collection[str],
        options: ReadOptions,
        where: str,
        are_built: bool,
    ) -> "FieldChoice":
        """From a sample of the records. Raises UsageError if the options do not fit them, or one is needed."""
        seen = {name for record in records for name in record}
        label = options.target or (None if options.label == NO_LABEL else options.label)
        asked = [("--target" if options.target else "--label", label), ("--caption-field", options.caption_field)]
        for option, name in asked:
            if name and seen and name not in seen:
                raise UsageError(f"{option} {name}: the samples of {where} have no such field, only: {listed(seen)}.")
        if options.mask_field and options.mask_field not in pictures:
            raise UsageError(f"--mask-field {options.mask_field}: extra images in {where}: {listed(pictures)}.")
        labels = [label] if label else [] if options.label else list(USUAL_LABELS)
        if are_built and not label:
            return cls(options, (), LabelReading())
        if not label and not options.label and seen.isdisjoint(labels):
            filled = {name for record in records for name, value in record.items() if value is not None}
            likely = [name for name in filled if is_label_name(name) and name not in options.drop_fields]
            if len(likely) > 1:
                raise several_labels(where, "fields", sorted(likely))
            labels += likely
        labels = [name for name in labels if name == label or name not in options.drop_fields]
        mask = chosen_mask(pictures, options)
        notes = [f"Masks come from {mask}."] if mask in pictures else []
        for name in [] if label else [name for name in labels if name in seen]:
            values = [record[name] for record in records if record.get(name) not in (None, [])]
            if name in pictures or (values and all(not isinstance(x, str) and is_structure(x) for x in values)):
                labels.remove(name)
                notes += [f"{name} names no class, so it stays a field."] * (name not in pictures)
        name = next((name for name in labels if name in seen), "label")
        values = [next((record[name] for name in labels if name in record), None) for record in records]
        reading = LabelReading.of(where, name, [value for value in values if value not in (-1, "-1")], options)
        return cls(options, tuple(labels), reading, mask, notes=(*notes, *reading.describe(name)))

    def within(self, around: Surroundings) -> "FieldChoice":
        if not around.is_build:
            return replace(self, around=around)
        options, mask = self.options, self.options.mask_field or MASK
        if options.label or options.target:
            return replace(self, around=around, mask=mask)
        # A build records which field is its label.
        names = _BUILT_LABELS.get(around.built_with or LabelKind.NONE, ())
        return FieldChoice(
            options, tuple(x for x in names if x not in options.drop_fields), LabelReading(), mask, around
        )


def listed(names: Iterable[str], most: int = 30) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (", ..." if len(ordered) > most else "") or "none"


@lru_cache(maxsize=1024)
def names_geometry(name: str) -> bool:
    return any(is_pixel_name(word) or word in _MORE_GEOMETRY for word in re.split(r"[./]", name.lower()))


def take_identity(sample: SampleRow, key: str, fields: dict[str, Any]) -> None:
    """A build keeps the identity in a field where it cannot be the key."""
    original = fields.pop("identity") if isinstance(fields.get("identity"), str) else None
    sample.identity = original or key.removesuffix(REPEAT_SUFFIX)


def place_fields(sample: SampleRow, fields: dict[str, Any], choice: FieldChoice) -> None:
    """Move the label, boxes, captions and split to their places in the row, and keep the rest as its fields."""
    is_chosen = choice.options.label or choice.options.target
    if "boxes" in fields and not is_chosen and _take_boxes(sample, fields, choice):
        fields.pop("labels", None)
    elif not sample.label_kind:
        for key in choice.labels:
            if key in fields:
                take_label(sample, fields, key, choice.around.names if key in USUAL_LABELS else {}, choice.reading)
                break
    if (name := choice.around.target) and not is_chosen and name not in choice.options.drop_fields:
        # A build renames a field whose name has a meaning in its shards.
        renamed = fields.pop(f"field_{name}", None)
        set_target(sample, name, number_in(fields.get(name, renamed)), fields)
    _take_captions(sample, fields, choice)
    if not fields:
        return
    if isinstance(split := fields.get("split"), str) and split_named(split):
        sample.given_split = split_named(fields.pop("split"))
    sample.fields = encode_fields(fields)
    if sample.boxes and choice.around.is_build:
        lists = [name for name, value in fields.items() if isinstance(value, list)]
        sample.listed_fields = sorted(name for name in lists if 4 * len(fields[name]) == len(sample.boxes)) or None
    if geometry := [name for name in filter(names_geometry, fields) if _holds_pixels(fields[name])]:
        sample.pixel_fields = sorted([*(sample.pixel_fields or ()), *geometry])


def _take_boxes(sample: SampleRow, fields: dict[str, Any], choice: FieldChoice) -> bool:
    """Boxes in the shape that a build writes: [{"label": id, "box": [xmin, ymin, xmax, ymax]}]."""
    boxes = fields.get("boxes")
    if not isinstance(boxes, list) or "boxes" in choice.options.drop_fields or "cls" in fields:
        return False
    if choice.around.built_with not in (None, LabelKind.BOXES) or not (boxes or fields.get("labels") == []):
        return False
    ids, edges = [], []
    for box in boxes:
        match box:
            case {"label": int(label), "box": [_, _, _, _] as four} if len(box) == 2 and are_fractions(four):
                ids.append(label)
                edges += four
            case _:
                return False
    del fields["boxes"]
    set_boxes(sample, ids, edges, choice.around.names)
    return True


def _take_captions(sample: SampleRow, fields: dict[str, Any], choice: FieldChoice) -> None:
    options = choice.options
    captions: list[str] = []
    for name in (options.caption_field,) if options.caption_field else _CAPTIONS:
        if name not in fields or name in options.drop_fields:
            continue
        value = fields[name]
        texts = value if isinstance(value, list) else [] if value is None else [value]
        if isinstance(value, str) or all(isinstance(text, str) for text in texts):
            del fields[name]
            # .txt and .json often hold the same caption. Where every sample needs one, empty stands for none.
            known = {text.strip() for text in captions}
            if name == "txt" or (name == "caption" and choice.around.is_build):
                known.add("")
            new = [text for text in texts if text.strip() not in known]
            captions = new + captions if name == "txt" else captions + new
        elif options.caption_field:
            reject(sample, Reason.BAD_RECORD, f"its caption, {name}, is not text")
    sample.captions = captions or None


def _holds_pixels(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_pixels, value))
    return not 0 <= value <= 1 if isinstance(value, int | float) else bool(value)


@lru_cache(maxsize=1024)
def names_mask(name: str) -> bool:
    """seg.png, segmentation_mask and image/segmentation/class/encoded do."""
    return any(map(_MASK_WORD.fullmatch, re.split(r"[\W_]", name.lower())))


def chosen_mask(pictures: Collection[str], options: ReadOptions) -> str:
    """Which of a dataset's extra images is its mask. Of several, none is preferred, and each keeps its name."""
    masks = [name for name in pictures if names_mask(name) and name not in options.drop_fields]
    return options.mask_field or (masks[0] if len(masks) == 1 else MASK)


def attach(sample: SampleRow, name: str, place: tuple[str, int], length: int, *, is_the_mask: bool) -> None:
    own_name = f"other_{name}" if name == MASK else name
    attach_picture(sample, MASK if is_the_mask else own_name, *place, length, is_mask=is_the_mask or names_mask(name))
    sample.annotation_set = paths.parent(sample.source)
