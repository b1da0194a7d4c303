"""Which of the things that people marked is the label. It is settled once, from every entry of every file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright.formats.inputs.annotations.label_reading import LabelReading
from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.errors import several_labels
from shardwright.formats.inputs.export.entry import Declared, Entry
from shardwright.formats.inputs.export.shapes import BOX
from shardwright.formats.inputs.labels import NO_LABEL, NO_SEPARATOR, is_label_name, plain_name
from shardwright.storage.errors import UsageError

#: The class of shapes that nothing names.
OBJECT = "object"
#: The field for the shapes' own labels, where an attribute gives their class.
OWN_LABEL = "shape_label"
_CAPTION_NAME = re.compile(r"(.*_)?(caption|description|prompt|transcription)s?|text")
_CLASS_NAME = re.compile(r"choices?|name|type|objects?")
_WORDS_IN_A_SENTENCE = 4
# So many values, all different, are not classes.
_MANY = 20


@dataclass(frozen=True)
class Roles:
    #: Shapes with an area are the boxes.
    boxes: bool
    #: The attribute of shapes that gives their class, if not their own label.
    class_attribute: str | None
    #: No shape has a class, so all are OBJECT.
    unnamed: bool
    #: The question whose answers are the label, and how they are written.
    question: str | None
    reading: LabelReading
    caption: str | None
    #: Questions that some image has several answers to.
    listed: frozenset[str]
    #: What any box has, so that every sample has a list for each.
    geometry: tuple[str, ...]
    attributes: tuple[str, ...]
    has_marks: bool
    #: Names that are taken by fields of the whole image.
    taken: frozenset[str]


@dataclass
class Findings:
    """What the entries hold."""

    kinds: Counter[str] = field(default_factory=Counter)
    marks: Counter[str] = field(default_factory=Counter)
    shape_labels: set[str] = field(default_factory=set)
    mark_labels: set[str] = field(default_factory=set)
    geometry: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    answers: dict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    texts: set[str] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    declared: Declared = field(default_factory=lambda: Declared(set(), set()))

    def add(self, entry: Entry) -> None:
        for shape in entry.shapes:
            (self.kinds if shape.corners else self.marks)[shape.kind] += 1
            if shape.label is not None:
                (self.shape_labels if shape.corners else self.mark_labels).add(str(shape.label))
            if shape.corners:
                self.geometry.update(shape.geometry)
                self.attributes.update(name for name, value in shape.attributes.items() if value not in (None, ""))
        for name, values in entry.answers.items():
            self.answers[name].update(value for value in values if isinstance(value, str | int | float))
        self.texts.update(entry.texts)
        self.fields.update(entry.fields)
        self.listed.update(name for name, values in (entry.answers | entry.texts).items() if len(values) > 1)

    def classes(self, roles: Roles) -> list[str]:
        """The project's classes, less those that it uses only for something else than the label."""
        answered = {str(value) for values in self.answers.values() for value in values}
        if roles.boxes and not roles.class_attribute:
            return sorted(self.declared.of_shapes - (answered | self.mark_labels) | self.shape_labels)
        if roles.question and not roles.reading.style.numbered:
            used = set(map(str, self.answers[roles.question]))
            if used <= self.declared.of_answers:
                return sorted(self.declared.of_answers - (self.shape_labels | self.mark_labels) | used)
        return []


def settle(found: Findings, options: ReadOptions, where: str) -> Roles:
    """Raises UsageError where the entries leave a choice open."""
    caption, label = _caption(found, options, where), options.target or options.label
    question = class_attribute = None
    if label in found.attributes:
        class_attribute = label
    elif label in found.answers:
        question = label
    elif label not in (None, NO_LABEL) and not (label == "label" and found.shape_labels):
        names = sorted({*found.answers, *found.attributes, *["label"] * bool(found.shape_labels)})
        raise UsageError(f"--label {label}: {where} has no such question or attribute, only: {', '.join(names)}.")
    elif not label and not found.kinds:
        names = [name for name, values in found.answers.items() if name != caption and _may_be_classes(values)]
        question = _only(names, where, "questions", options)
    elif not label and not found.shape_labels:
        class_attribute = _only(list(found.attributes - {"score", "region_id", "meta"}), where, "attributes", options)
    boxes = bool(found.kinds) and not question and label != NO_LABEL
    # A tool keeps an image's several answers apart, so each is one class, whatever it holds.
    unsplit = replace(options, label_separator=options.label_separator or NO_SEPARATOR)
    answers = found.answers[question] if question else ()
    reading = LabelReading.of(where, question or "", answers, unsplit)._replace(lists_open=False)
    attributes = found.attributes | ({OWN_LABEL} if class_attribute and found.shape_labels else set())
    return Roles(
        boxes=boxes,
        class_attribute=class_attribute,
        unnamed=not class_attribute and not found.shape_labels,
        question=question,
        reading=reading,
        caption=caption,
        listed=frozenset(found.listed),
        geometry=tuple(sorted(found.geometry)),
        attributes=tuple(sorted(attributes - {class_attribute})),
        has_marks=bool(found.marks or (found.kinds and not boxes)),
        taken=frozenset({*found.fields, *found.answers, *found.texts}),
    )


def _only(names: list[str], where: str, kind: str, options: ReadOptions) -> str | None:
    names = sorted(name for name in names if name not in options.drop_fields)
    likely = [name for name in names if is_label_name(name) or _CLASS_NAME.fullmatch(plain_name(name))] or names
    if len(likely) > 1:
        raise several_labels(where, kind, names)
    return likely[0] if likely else None


def _is_prose(values: Counter[Any]) -> bool:
    sentences = sum(len(str(value).split()) >= _WORDS_IN_A_SENTENCE for value in values)
    return 2 * sentences > len(values) and 2 * len(values) > values.total()


def _may_be_classes(values: Counter[Any]) -> bool:
    are_names = any(isinstance(value, str) for value in values)
    return bool(values) and not _is_prose(values) and not (are_names and len(values) == values.total() > _MANY)


def _caption(found: Findings, options: ReadOptions, where: str) -> str | None:
    names = sorted({*found.texts, *found.answers, *found.fields} - {options.label, *options.drop_fields})
    if options.caption_field:
        if options.caption_field not in names:
            raise UsageError(f"--caption-field {options.caption_field}: {where} has only: {', '.join(names)}.")
        return options.caption_field
    likely = [name for name in names if _CAPTION_NAME.fullmatch(plain_name(name))]
    likely = [name for name in likely if plain_name(name) in ("caption", "captions")] or likely
    if not likely and not found.kinds and len(asked := [*found.texts, *found.answers]) == 1:
        likely = [name for name in asked if name in names and (name in found.texts or _is_prose(found.answers[name]))]
    if len(likely) > 1:
        raise UsageError(f"{where}: several texts could be the caption: {', '.join(likely)}. Give --caption-field.")
    return likely[0] if likely else None


def describe(roles: Roles, found: Findings) -> Iterator[str]:
    """What the build prints."""
    if roles.boxes and found.kinds.keys() != {BOX}:
        yield f"Each shape gives the upright box around it, and keeps its outline in fields: {_counted(found.kinds)}."
    if roles.boxes and roles.class_attribute:
        yield f"The class of a box is its attribute {roles.class_attribute}."
    elif roles.boxes and roles.unnamed:
        yield f"The shapes have no classes, so each is an {OBJECT}."
    if roles.has_marks:
        marks = found.marks if roles.boxes else found.marks + found.kinds
        yield f"Shapes that are not boxes are kept in the field marks: {_counted(marks)}."
    yield from roles.reading.describe(roles.question or "")
    if roles.caption:
        yield f"Captions come from {roles.caption}."
    if others := sorted(found.answers.keys() - {roles.question, roles.caption}):
        yield f"Kept as fields: {', '.join(others[:20])}. --label NAME makes one of them the label."


def _counted(kinds: Counter[str]) -> str:
    return ", ".join(f"{kind} {count:,}" for kind, count in sorted(kinds.items()))
