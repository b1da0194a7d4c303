"""From an entry to its sample's annotations."""

from typing import Any

from shardwright.formats.inputs.annotations.boxes import set_boxes
from shardwright.formats.inputs.export.entry import Entry
from shardwright.formats.inputs.export.roles import OBJECT, OWN_LABEL, Roles
from shardwright.formats.inputs.export.shapes import Shape
from shardwright.formats.inputs.labels import BadLabel, captions_of, set_classes
from shardwright.formats.sample import Reason, SampleRow, encode_fields, reject

_SHAPE, _MARKS = "shape", "marks"


def annotate(sample: SampleRow, entry: Entry, roles: Roles) -> None:
    said = entry.answers | entry.texts
    fields = dict(entry.fields)
    if roles.caption:
        sample.captions = captions_of(said.pop(roles.caption, None) or fields.pop(roles.caption, None))
    try:
        if roles.question:
            fields |= _set_label(sample, roles.question, said.pop(roles.question, []), roles)
        elif roles.boxes:
            fields |= _set_boxes(sample, entry, roles)
    except BadLabel as bad:
        reject(sample, Reason.BAD_LABEL, str(bad))
    for name, values in said.items():
        value = values if name in roles.listed else values[0] if values else None
        fields[f"answer_{name}" if name in fields else name] = value
    if roles.has_marks:
        marks = [shape for shape in entry.shapes if not (roles.boxes and shape.corners)]
        fields[_free(_MARKS, roles)] = list(map(_as_mark, marks))
        if any(entry.in_pixels or "rle" in shape.geometry for shape in marks):
            sample.pixel_fields = sorted([*(sample.pixel_fields or ()), _free(_MARKS, roles)])
    sample.fields = encode_fields(fields)


def _set_label(sample: SampleRow, question: str, answers: list[Any], roles: Roles) -> dict[str, Any]:
    """Gives the field of a regression target."""
    if question not in roles.listed and not answers:
        reject(sample, Reason.UNLABELLED, f"it has nothing for {question}")
        return {}
    fields = {question: list(dict.fromkeys(answers)) if question in roles.listed else answers[0]}
    roles.reading.take(sample, fields, question)
    return fields


def _set_boxes(sample: SampleRow, entry: Entry, roles: Roles) -> dict[str, list[Any]]:
    """Gives the fields that are in step with the boxes."""
    shapes = [shape for shape in entry.shapes if shape.corners]
    set_classes(sample, [_class_of(shape, roles) for shape in shapes], None, numbered=False)
    set_boxes(sample, [shape.corners for shape in shapes if shape.corners], entry.size, in_pixels=entry.in_pixels)
    outlines = {_free(name, roles): [shape.geometry.get(name) for shape in shapes] for name in roles.geometry}
    in_pixels = [name for name, values in outlines.items() if entry.in_pixels and any(values)]
    sample.pixel_fields = [name for name in in_pixels if name != _free("rotation", roles)] or None
    fields: dict[str, list[Any]] = dict(outlines)
    if roles.geometry:
        fields[_free(_SHAPE, roles)] = [shape.kind for shape in shapes]
    for name in roles.attributes:
        is_taken = name in fields or name in roles.taken or name == _MARKS
        fields[f"attribute_{name}" if is_taken else name] = [shape.attributes.get(name) for shape in shapes]
    sample.listed_fields = sorted(fields) or None
    return fields


def _class_of(shape: Shape, roles: Roles) -> Any:
    if roles.unnamed:
        return OBJECT
    name = shape.label
    if roles.class_attribute:
        name = shape.attributes.get(roles.class_attribute)
        if shape.label is not None:
            shape.attributes[OWN_LABEL] = shape.label
    name = name[0] if isinstance(name, list) and len(name) == 1 else name
    if name in (None, "", []):
        raise BadLabel(f"its {shape.kind} has no {roles.class_attribute or 'label'}")
    return name


def _as_mark(shape: Shape) -> dict[str, Any]:
    box = {"box": shape.corners} if shape.corners else {}
    attributes = {name: value for name, value in shape.attributes.items() if value not in (None, "")}
    return {_SHAPE: shape.kind, "label": shape.label, **box, **shape.geometry, "attributes": attributes}


def _free(name: str, roles: Roles) -> str:
    return f"drawn_{name}" if name in roles.taken else name
