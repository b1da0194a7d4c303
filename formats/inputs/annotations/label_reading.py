"""How a field of a manifest or an archive gives its label: as classes, or as a regression target.

It is settled from all values where the launcher can read them, else from some. A later value that would have settled
it otherwise stops the build, so the order of records never changes the result in silence.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.errors import UnclearLabel
from shardwright.formats.inputs.labels import (
    NO_LABEL,
    NO_SEPARATOR,
    BadLabel,
    LabelStyle,
    as_integer,
    is_gap,
    is_pixel_name,
    label_items,
)
from shardwright.formats.inputs.tags import separator_of
from shardwright.formats.sample import SampleRow

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_STRUCTURE = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[{])""")
_FLAGS = {-1, 0, 1}
_MOST_TEXTS = 5000


def number_in(value: Any) -> float | None:
    """A finite number, also from text."""
    is_number = _NUMBER.fullmatch(value) if isinstance(value, str) else type(value) in (int, float)
    return number if is_number and math.isfinite(number := float(str(value))) else None


def is_fraction(value: Any) -> bool:
    return (number := number_in(value)) is not None and not number.is_integer()


def is_structure(value: Any) -> bool:
    """An object, nested lists or a list of scores, also as text."""
    if isinstance(value, dict) or (isinstance(value, str) and _STRUCTURE.match(value)):
        return True
    items = label_items(value, None) or ()
    return any(isinstance(item, dict | list) for item in items) or (
        any(map(is_fraction, items)) and None not in map(number_in, items)
    )


def multi_hot_width(lists: Sequence[Sequence[Any]]) -> int:
    """The number of classes if each list has a 0 or 1 for each, else 0. Lists of ids may be padded with -1."""
    if len(set(map(len, lists))) != 1 or len(lists[0]) < 2 or not _FLAGS.issuperset(x for each in lists for x in each):
        return 0
    is_padded = any(-1 in each for each in lists) and all(map(_is_padded_ids, lists))
    return 0 if is_padded else len(lists[0])


def _is_padded_ids(values: Sequence[Any]) -> bool:
    ids = [value for value in values if value != -1]
    return len(set(ids)) == len(ids) and list(values[: len(ids)]) == ids


def _has_a_list_for_each(value: Any, items: list[Any]) -> bool:
    return isinstance(value, list) and len(value) == len(items) > 0 and isinstance(value[0], list | dict)


def _is_worth_keeping(value: str, seen: set[str]) -> bool:
    return len(seen) < 2 * _MOST_TEXTS or "|" in value or ";" in value


def set_target(sample: SampleRow, name: str, target: float | None, fields: dict[str, Any]) -> None:
    if target is None:
        fields.pop(name, None)
    else:
        sample.target, sample.target_field, fields[name] = target, name, target


def late_fraction(sample: SampleRow, name: str, value: Any) -> UnclearLabel:
    return UnclearLabel(
        f"{sample.source}, {sample.place}: its {name} is {value}, but those that were looked at first are whole "
        f"numbers, and were taken for classes.\nIf they are measurements, give --target {name}."
    )


class LabelReading(NamedTuple):
    style: LabelStyle = LabelStyle()
    is_target: bool = False
    #: Of multi-hot lists.
    width: int = 0
    #: No list was seen, so whether lists are multi-hot is not known.
    lists_open: bool = False
    #: Unless a separator is known: the field's name and its distinct values, to which take() adds.
    seen: tuple[str, set[str]] | None = None

    @classmethod
    def of(cls, where: str, name: str, values: Iterable[Any], options: ReadOptions) -> "LabelReading":
        """Raises UnclearLabel."""
        distinct = [value for value in {repr(value): value for value in values}.values() if not is_gap(value)]
        if options.target == name or (any(map(is_fraction, distinct)) and None not in map(number_in, distinct)):
            return cls(is_target=True)
        odd = sorted(map(str, filter(is_structure, distinct)))
        if 2 * len(odd) > len(distinct):
            raise UnclearLabel(
                f"{where}: {name} holds values such as {odd[0]:.80}, which name no class.\n"
                f"Choose another label with --label NAME, or keep this one as a field with --label {NO_LABEL}."
            )
        usable = [value for value in distinct if not is_structure(value)]
        style = LabelStyle.of(usable, options.label_separator or separator_of(where, name, usable))
        split = (label_items(value, style.separator) for value in usable)
        lists = [list(map(as_integer, items)) for items in split if items is not None]
        width = multi_hot_width(lists) if len(lists) == len(usable) else 0
        texts = {str(value) for value in usable[:_MOST_TEXTS]}
        seen = None if style.separator or options.label_separator else (name, texts)
        return cls(style._replace(multi_hot=False), False, width, not any(lists), seen)

    def describe(self, name: str) -> list[str]:
        if self.is_target:
            return [f"{name} is a regression target."]
        if self.width:
            return [f"{name} has a 0 or 1 for each of {self.width} classes (one-hot or multi-hot)."]
        return [f"The labels in {name} are separated by {self.style.separator!r}."] if self.style.separator else []

    def take(
        self, sample: SampleRow, fields: dict[str, Any], name: str, names: Mapping[str, Any] | None = None
    ) -> None:
        """Make a field the sample's label. Raises BadLabel, or UnclearLabel if it puts this reading in doubt."""
        value = fields[name]
        if self.is_target:
            if (target := number_in(value)) is None and not is_gap(value):
                raise BadLabel(f"its {name} {value!r:.80} is not a number")
            return set_target(sample, name, target, fields)
        if is_structure(value):
            raise BadLabel(f"its {name} {value!r:.80} names no class")
        if self.style.numbered and is_fraction(value):
            raise late_fraction(sample, name, value)
        del fields[name]
        if (items := label_items(value, self.style.separator)) is None:
            if self.seen and isinstance(value, str) and _is_worth_keeping(value, self.seen[1]):
                self.seen[1].add(value)
            return self.style.apply(sample, value, names)
        numbers = list(map(as_integer, items))
        is_flags = _FLAGS.issuperset(numbers)
        if any(is_pixel_name(other) and _has_a_list_for_each(fields[other], items) for other in fields):
            fields["box_classes"] = items  # A label list is a set, and cannot tell which box has which class.
        elif self.width and is_flags and len(numbers) == self.width:
            items = [index for index, number in enumerate(numbers) if number == 1]
            if -1 in numbers:  # It may mean uncertain, which a list of classes cannot show.
                fields[f"{name}_values"] = numbers
        elif self.width or (self.lists_open and multi_hot_width([numbers])):
            raise UnclearLabel(
                f"{sample.source}, {sample.place}: its {name}, {value!r:.80}, is not written like those that were "
                f"looked at first.\nCorrect it, or give --label {NO_LABEL} to keep it as a field."
            )
        else:
            items = [item for item, number in zip(items, numbers) if number != -1 and item not in ("", None)]
        return self.style.apply(sample, items, names)

    def refuse_late_tags(self, where: str) -> None:
        """For the end of a chunk. Raises UnclearLabel if values that were taken for classes may be runs of tags."""
        if self.seen and (separator := separator_of(where, *self.seen)):
            raise UnclearLabel(
                f"{where}: some values of {self.seen[0]} hold several labels, unlike those that were looked at first.\n"
                f"Give --label-separator '{separator}', or --label-separator {NO_SEPARATOR} if each is one class."
            )
