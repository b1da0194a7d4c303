"""Which attribute of a Ground Truth line is its label, and what that attribute says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from shardwright.formats.inputs import errors, labels
from shardwright.formats.inputs.annotations.boxes import set_boxes, stated_size
from shardwright.formats.inputs.annotations.label_reading import LabelReading
from shardwright.formats.inputs.groundtruth.masks import METADATA, SOURCE, Line, MaskRule, is_mask, metadata_of
from shardwright.formats.inputs.labels import BadLabel
from shardwright.formats.sample import LabelKind, Reason, SampleRow, encode_fields, reject
from shardwright.formats.split_names import split_named
from shardwright.storage.errors import UsageError

#: --label '*': every classification attribute of a line is one of its labels.
EVERY = "*"
_SIDES = ("left", "top", "width", "height")


def job_attributes(line: Line) -> list[str]:
    """The attributes that labelling jobs added to the line, or failed to. A mask or a verdict is not a label."""
    found = []
    for key, metadata in line.items():
        if key.endswith(METADATA) and isinstance(metadata, dict):
            attribute = key.removesuffix(METADATA)
            is_added = attribute in line or "failure-reason" in metadata
            if is_added and not is_verdict(line, attribute) and not is_mask(line, attribute):
                found.append(attribute)
    return found


def is_verdict(line: Line, attribute: str) -> bool:
    return metadata_of(line, attribute).get("type") == "groundtruth/label-verification"


def has_boxes(value: Any) -> bool:
    return isinstance(value, dict) and "annotations" in value and "image_size" in value


def box_keys(value: Line) -> set[str]:
    """What the boxes have besides their place and class."""
    boxes = value["annotations"] if isinstance(value["annotations"], list) else []
    return {key for box in boxes if isinstance(box, dict) for key in box} - {"class_id", *_SIDES}


def task_of(line: Line, attribute: str) -> str:
    value = line[attribute]
    if has_boxes(value):
        return "boxes"
    if isinstance(value, dict) or metadata_of(line, attribute).get("type") == "groundtruth/custom":
        return "classes" if "class-name" in metadata_of(line, attribute) else "custom"
    return "custom" if attribute.endswith("-ref") else "classes"


def hand_made_attributes(lines: Sequence[Line]) -> list[str]:
    """Without metadata, only its name or its shape shows that a key is a label."""
    keys = dict.fromkeys(chain.from_iterable(lines))
    boxes = {key for line in lines for key, value in line.items() if has_boxes(value)}
    masks = {key for line in lines for key in line if is_mask(line, key)}
    return [key for key in keys if key in boxes or (labels.is_label_name(key) and key not in masks)]


def _class_name(line: Line, attribute: str) -> str | None:
    name = metadata_of(line, attribute).get("class-name")
    return None if isinstance(name, dict | list | None) else labels.tidy(name) or None


def _named_after_classes(line: Line, attributes: Sequence[str]) -> bool:
    """Rekognition's tools name each attribute after its class."""
    names = [(labels.plain_name(key), labels.plain_name(_class_name(line, key) or "")) for key in attributes]
    return all(name and f"_{key}".endswith(f"_{name}") for key, name in names)


def are_tags(lines: Sequence[Line]) -> bool:
    """Whether several attributes on a line are Rekognition's several labels, rather than chained jobs."""
    found = [(line, keys) for line in lines if (keys := [key for key in job_attributes(line) if key in line])]
    pairs = {(key, str(line[key]), _class_name(line, key)) for line, keys in found for key in keys}
    if all(len(keys) == 1 for _, keys in found) or any(name is None for _, _, name in pairs):
        return False
    # In a job's output the value is the index of the class, and the first job's attribute is on every line.
    values_mean_nothing = len({(key, value) for key, value, _ in pairs}) < len(pairs)
    one_class_each = len({key for key, _, _ in pairs}) == len(pairs)
    on_every_line = set.intersection(*(set(keys) for _, keys in found))
    return (
        values_mean_nothing
        or (one_class_each and not on_every_line)
        or all(_named_after_classes(line, keys) for line, keys in found)
    )


def several_labels(where: str, attributes: Sequence[str]) -> UsageError:
    more = f"With --label A,B a line takes A if it has it, else B; with --label '{EVERY}' it takes the classes of all."
    return errors.several_labels(where, "attributes", attributes, "\n" + more)


@dataclass(frozen=True)
class LabelRule:
    #: From --label, in order of preference.
    chosen: tuple[str, ...] = ()
    #: Attributes that count even on a line that lacks their metadata.
    known: tuple[str, ...] = ()
    tags: bool = False
    ignore_labels: bool = False
    #: Whether the manifests have labels at all, and of which task_of().
    task: str | None = None
    reading: LabelReading = LabelReading()  # noqa: RUF009
    masks: MaskRule = MaskRule()  # noqa: RUF009
    #: The box_keys() of all lines.
    box_keys: tuple[str, ...] = ()
    caption: str = "caption"

    def attributes(self, line: Line) -> list[str]:
        """The line's label attributes that have a value."""
        if self.ignore_labels:
            return []
        keys = self.chosen or job_attributes(line) or self.known
        present = [key for key in keys if self._has_value(line, key) and key not in self.masks.attributes]
        if self.tags:
            return [key for key in present if task_of(line, key) == "classes"]
        return present[:1] if self.chosen else present

    def _has_value(self, line: Line, key: str) -> bool:
        value = line.get(key)
        # Until the style is settled, "none" may be a name.
        return not self.reading.style.is_missing(value) if self.task else value is not None and value != ""

    def annotate(self, sample: SampleRow, line: Line) -> None:
        """Give the sample all that its line says, but for where the image lies."""
        attributes = self.attributes(line)
        fields = {key: value for key, value in line.items() if key != SOURCE}
        if len(attributes) > 1 and not self.tags and not _named_after_classes(line, attributes):
            raise several_labels(f"{sample.source}, {sample.place}", attributes)
        has_mask = self.masks.attach(sample, line, fields)
        self._take_captions(sample, fields)
        if not attributes:
            if (self.task or self.masks.attributes) and not has_mask and not self.ignore_labels:
                sample.reason, sample.detail = Reason.UNLABELLED.value, _why_unlabelled(line)
                return
        elif (task := task_of(line, attributes[0])) != self.task:
            raise UsageError(
                f"{sample.source}, {sample.place}: {attributes[0]} holds {task}, but the lines sampled before have "
                f"{self.task or 'no labels'}.\nChoose with --label NAME, or give --label {labels.NO_LABEL}."
            )
        elif task in ("classes", "boxes"):
            try:
                self._label(sample, line, attributes, fields)
            except BadLabel as bad:
                reject(sample, Reason.BAD_LABEL, str(bad))
            for attribute in attributes:
                fields.pop(attribute + METADATA, None)
        if fields:
            _carry(sample, fields)

    def _take_captions(self, sample: SampleRow, fields: Line) -> None:
        value = fields.get(self.caption)
        if isinstance(value, str) or (isinstance(value, list) and all(isinstance(text, str) for text in value)):
            sample.captions = labels.captions_of(fields.pop(self.caption))

    def _label(self, sample: SampleRow, line: Line, attributes: Sequence[str], fields: Line) -> None:
        if self.task == "boxes":
            _read_boxes(sample, fields.pop(attributes[0]), metadata_of(line, attributes[0]), self.box_keys, fields)
        elif self.tags or len(attributes) > 1:
            parts = [SampleRow("", sample.source, sample.place) for _ in attributes]
            for part, attribute in zip(parts, attributes):
                self._classify(part, line, attribute, fields)
            sample.label_kind = LabelKind.LIST.value
            sample.classes = sorted({str(name) for part in parts for name in part.classes or part.class_ids or ()})
        else:
            self._classify(sample, line, attributes[0], fields)

    def _classify(self, sample: SampleRow, line: Line, attribute: str, fields: Line) -> None:
        value, metadata = line[attribute], metadata_of(line, attribute)
        if (name := _class_name(line, attribute)) and not isinstance(value, list) and not self.reading.is_target:
            sample.label_kind, sample.classes = LabelKind.SINGLE.value, [name]
            if (number := labels.as_integer(value)) is not None and number >= 0:
                sample.class_ids = [number]
            if not isinstance(value, dict):  # A custom job's answer says more than its class.
                del fields[attribute]
        elif isinstance(names := metadata.get("class-map"), dict) and names:
            labels.LabelStyle(self.reading.style.separator).apply(sample, fields.pop(attribute), names)
            if isinstance(confidences := metadata.get("confidence-map"), dict):
                by_name = {str(names.get(number, number)): each for number, each in confidences.items()}
                fields["label_confidence"] = by_name
        else:
            self.reading.take(sample, fields, attribute)


def _why_unlabelled(line: Line) -> str:
    reasons = (metadata_of(line, key.removesuffix(METADATA)).get("failure-reason") for key in line)
    if reason := next(filter(None, reasons), None):
        return "labelling failed: " + re.split(r"\.\s", str(reason))[0][:200]
    return "the line has no label"


def _read_boxes(sample: SampleRow, value: Line, metadata: Line, keys: Sequence[str], fields: Line) -> None:
    boxes, names, objects = value["annotations"], metadata.get("class-map"), metadata.get("objects")
    try:
        size = value["image_size"][0] if isinstance(value["image_size"], list) else value["image_size"]
        stated = stated_size(size.get("width"), size.get("height"))
        sides = [[float(box[key]) for key in _SIDES] for box in boxes]
        set_boxes(sample, ((x, y, x + w, y + h) for x, y, w, h in sides), stated, in_pixels=True)
        ids = [box["class_id"] for box in boxes]
    except (LookupError, AttributeError, TypeError, ValueError, OverflowError):
        raise BadLabel("it needs an image_size, and class_id, left, top, width and height for each box") from None
    labels.set_classes(sample, ids, names if isinstance(names, dict) else None, numbered=True)
    per_box = {key: [box.get(key) for box in boxes] for key in box_keys(value).union(keys)}
    if isinstance(objects, list) and len(objects) == len(boxes):
        confidences = [each.get("confidence") if isinstance(each, dict) else None for each in objects]
        per_box.setdefault("confidence", confidences)
    elif objects:  # They cannot be matched with the boxes.
        fields["confidences"] = objects
    listed = {f"box_{key}" if key in fields else key: values for key, values in per_box.items()}
    fields.update(listed)
    sample.listed_fields = sorted(listed) or None


def _carry(sample: SampleRow, fields: Line) -> None:
    if isinstance(fields.get("split"), str) and (split := split_named(fields["split"])):
        sample.given_split = split
        del fields["split"]
    sample.fields = encode_fields(fields)
    sample.pixel_fields = sorted(key for key in fields if _is_in_pixels(fields, key)) or None


def _is_in_pixels(fields: Line, key: str) -> bool:
    return is_mask(fields, key) or has_boxes(fields[key]) or labels.is_pixel_name(key)
