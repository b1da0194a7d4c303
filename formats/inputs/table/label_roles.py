"""How a chosen column, or a set of columns that each stand for a class, gives labels."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.errors import UnclearLabel
from shardwright.formats.inputs.labels import (
    NO_LABEL,
    NO_SEPARATOR,
    LabelStyle,
    as_flag,
    as_integer,
    is_gap,
    is_label_name,
)
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.nested import has_coordinates, is_box, parsed
from shardwright.formats.inputs.table.profile import Column, Level, count_distinct, is_number, number_of
from shardwright.formats.inputs.tags import separator_of
from shardwright.storage.errors import UsageError

_GROUPED = re.compile(r"[-+$€£]?\d{1,3}(([,' \xa0\u202f]\d{3})+\.|([.' \xa0\u202f]\d{3})+,)\d+")
_MEASUREMENT = re.compile(r"[-+$€£]?(\d*\.\d+( ?[%$€£]| ?[a-z]{1,3})?|\d+ ?[%$€£])|[$€£]\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class ClassColumn:
    column: str
    style: LabelStyle
    #: The names of its ids, where the file states them.
    class_names: Mapping[str, str] = field(default_factory=dict)
    #: A column with the id of each name.
    ids: str | None = None
    #: Further columns that each name one of the image's labels.
    more: tuple[str, ...] = ()
    #: Each of an image's rows adds a label, unless this column of it says that the label is absent.
    adds_up: bool = False
    presence: str | None = None

    def __str__(self) -> str:
        if self.more:
            return f"labels from {', '.join([self.column, *self.more])}"
        if self.adds_up:
            unless = f" whose {self.presence} is 1" if self.presence else ""
            return f"labels from {self.column}, one from each row{unless}"
        if self.style.separator:
            return f"labels from {self.column}, separated by {self.style.separator!r}"
        return f"label from {self.column}" + " (0 or 1 for each class)" * self.style.multi_hot


@dataclass(frozen=True)
class FlagColumns:
    columns: tuple[str, ...]
    is_one_hot: bool
    #: No cell says 0, so a blank does.
    has_blanks: bool
    #: Those with a third state, such as uncertain, which the label list cannot show. They also stay fields.
    kept: tuple[str, ...]

    def __str__(self) -> str:
        shown = ", ".join(self.columns) if len(self.columns) <= 8 else f"{self.columns[0]} to {self.columns[-1]}"
        kind = "label (one-hot)" if self.is_one_hot else "labels (multi-hot)"
        return f"{kind} from the {len(self.columns)} columns {shown}"


@dataclass(frozen=True)
class TargetColumn:
    column: str

    def __str__(self) -> str:
        return f"regression target from {self.column}"


LabelRole = ClassColumn | FlagColumns | TargetColumn


def columns_of(label: LabelRole) -> tuple[str, ...]:
    if isinstance(label, FlagColumns):
        return label.columns
    return (label.column, *label.more) if isinstance(label, ClassColumn) else (label.column,)


def is_flag_column(column: Column) -> bool:
    """An x marks a cell, unless it stands beside a y."""
    are_letters = {"x", "y"} <= {str(value).lower() for value in column.values}
    return not are_letters and all(is_gap(value) or as_flag(value) is not None for value in column.values)


def is_target(column: Column, has_decimal_comma: bool) -> bool:
    has_commas = any("," in str(value) for value in column.values)
    return column.is_numeric and column.has_fractions and (has_decimal_comma or not has_commas)


def flag_role(where: str, columns: Sequence[Column]) -> FlagColumns:
    for column in columns:
        if odd := [value for value in column.values if not is_gap(value) and as_flag(value) is None]:
            raise UsageError(
                f"{where}: --label-columns takes columns of 1 and 0, but {column.name} holds {odd[0]!s:.40}.\n"
                f"Leave it out, or keep all as fields with --label {NO_LABEL}."
            )
    states = {column.name: _states(column) for column in columns}
    every_state = set[int | None]().union(*states.values())
    kept = [name for name, own in states.items() if own - {1}] if len(every_state - {1}) > 1 else []
    return FlagColumns(tuple(states), is_one_hot(columns), every_state <= {1, None}, tuple(kept))


def _states(column: Column) -> set[int | None]:
    """None stands for a blank."""
    return set(map(as_flag, column.values)) | ({None} if column.filled < column.rows else set())


def is_one_hot(columns: Sequence[Column]) -> bool:
    """Whether every row that has a value in any of them has exactly one 1."""
    ones = sum(column.where(value for value in column.values if as_flag(value) == 1) * 1 for column in columns)
    filled = np.logical_or.reduce([column.hashes != 0 for column in columns])
    return len(columns) > 1 and bool(filled.any() and (np.asarray(ones)[filled] == 1).all())


def target_role(where: str, column: Column, in_all_tables: Sequence[Column]) -> TargetColumn:
    values = [value for some in in_all_tables for value in some.values]
    if any(some.level == Level.TEXT for some in in_all_tables):
        raise mixed_target(where, column.name, values)
    with_commas = [text for text in map(str, values) if "," in text]
    if with_commas and all(map(_THOUSANDS.fullmatch, with_commas)):
        raise UnclearLabel(
            f"{where}: in the column {column.name}, the comma of {with_commas[0]} may mark decimals or thousands.\n"
            f"Save the table with a decimal point and no thousands separator, or give --label {NO_LABEL}."
        )
    return TargetColumn(column.name)


def are_measurements(values: Sequence[object]) -> bool:
    """Whether they are numbers with decimals, thousands separators or units, however they are spelled."""
    texts = list(map(str, values))
    fractions = sum(bool(_MEASUREMENT.fullmatch(text)) and as_integer(text) is None for text in texts)
    return 2 * fractions > len(texts) or any(map(_GROUPED.fullmatch, texts))


def mixed_target(where: str, name: str, values: Sequence[object]) -> UnclearLabel:
    text = next((f", such as {value!r:.40}" for value in values if not is_gap(value) and not is_number(value)), "")
    return UnclearLabel(
        f"{where}: the column {name} should hold measurements, but holds text{text}.\n"
        "Write plain numbers, with no unit or thousands separator, for a regression target. Or keep it as a field with "
        f"--label {NO_LABEL}, or take the values for class names with --label-separator {NO_SEPARATOR}."
    )


def target_of(value: object) -> float | None:
    """None for a gap."""
    return None if is_gap(value) or not math.isfinite(number := number_of(value)) else number


def style_of(
    where: str, columns: Sequence[Column], options: ReadOptions, *, of_boxes: bool, has_ids: bool = False
) -> LabelStyle:
    """One style for the label's column in every table, so that "7" means the same in each."""
    name, values = columns[0].name, [value for column in columns for value in column.values]
    for value in values:
        opened = parsed(value) if str(value).lstrip()[:1] in "[{(" else None
        items = opened if isinstance(opened, list) else [opened]
        is_structure = any(isinstance(x, dict | list) or (type(x) is float and not x.is_integer()) for x in items)
        if is_structure or has_coordinates(value) or (str(value)[:1] == "(" and is_box(opened)):
            raise UnclearLabel(
                f"{where}: the column {name} holds values such as {value!s:.80}, which name no class.\n"
                f"Choose another column with --label NAME, or keep this one as a field with --label {NO_LABEL}."
            )
    if not options.label_separator and are_measurements(values):
        raise mixed_target(where, name, values)
    among = "|;" if of_boxes else "|;, "
    separator = options.label_separator or separator_of(where, name, values, among, has_ids=has_ids)
    style = LabelStyle.of(values, separator)
    has_lists = style.separator or any(isinstance(value, list) or str(value)[:1] == "[" for value in values)
    is_signed = {as_integer(value) for value in values if not is_gap(value)} == {-1, 1}
    has_names = is_signed or any(column.level == Level.TEXT for column in columns)
    return style._replace(numbered=False) if has_names and not has_lists else style


def adds_up(where: str, column: Column, options: ReadOptions) -> bool:
    """Whether an image's rows each give a label. A few images with two labels are more likely mistakes."""
    if options.multi_label is not None or not column.varies:
        return bool(options.multi_label)
    images, labels = column.images[column.hashes != 0], column.hashes[column.hashes != 0]
    extra = count_distinct(images, labels) - count_distinct(images)
    if extra > 1 and 100 * extra > count_distinct(images):
        raise UnclearLabel(
            f"{where}: many images have several rows, with different values of {column.name}.\n"
            "  --multi-label: each row gives one of the image's labels\n"
            "  --no-multi-label: an image has one label, and these are left out as conflicting\n"
            f"  --label {NO_LABEL}: {column.name} is no label, and is kept as a list"
        )
    return False


def presence_column(free: Iterable[Column]) -> str | None:
    return next((x.name for x in free if names.fits(names.PRESENCE, x.name) and x.filled and is_flag_column(x)), None)


def has_class_ids(label: Column, free: Iterable[Column]) -> bool:
    return any(x.is_whole and re.search("label|class|categor", x.name.lower()) and label.pairs_with(x) for x in free)


def id_column(label: Column, free: Iterable[Column]) -> str | None:
    """class_id beside class_name."""
    numeric = (x for x in free if is_label_name(x.name) and x.is_whole and x is not label)
    return next((x.name for x in numeric if label.level == Level.TEXT and label.pairs_with(x)), None)
