"""Labels, boxes and other fields as manifests and tables write them, and the names they usually go by."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any, NamedTuple

from shardwright.formats.sample import LabelKind, Reason, SampleRow

#: --label none: read no labels.
NO_LABEL = "none"
#: --label-separator none: each value is one class, whatever it holds.
NO_SEPARATOR = "none"
_LABEL_NAME = re.compile(r"(label|class|classe|category|categorie|target|tag|cls)s?(_?(name|id|idx|index|text)s?)?")
_PIXEL_NAME = re.compile(
    r"(.*_)?(b?box(es)?(_?string)?|bounding_?box(es)?|bndbox|rects?|masks?|segmentations?|polygons?|contours?|objects"
    r"|key_?points?|landmarks?|joints|points?|rle|encoded_?pixels|coords?|coordinates|centroid|area|radius|diameter"
    r"|geometry|wkt(_pix)?|polygon_?wkt|outline|vertices|bounds|polys?|quads?|prediction_?string"
    r"|[xy]_?(min|max|cent(er|re)|pos|coord|\d+)?|c[xy]|[xy]c|[xy](tl|br)|left|top|right|bottom|px|pixels)"
    r"(_(path|file|file_name|ref|url|[xywh]\d?|width|height|\d+))?"
)
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0*)?")
# As numpy.savetxt and spreadsheets write them. 1e3 is more likely a name.
_SCIENTIFIC = re.compile(r"-?\d\.\d+[eE]\+0\d")
_ID_LIMIT = 10**18
_SCALARS = (str, int, float)
_SINGLE, _LIST = LabelKind.SINGLE.value, LabelKind.LIST.value
_NO_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})
_FLAGS = {"true": 1, "yes": 1, "y": 1, "x": 1, "✓": 1, "false": 0, "no": 0, "n": 0}
_QUOTED_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,\s]+(?:[^,]*[^,\s])?))\s*,?""")


class BadLabel(ValueError):
    """The sample becomes a reject, with this message as its detail."""


def plain_name(name: str) -> str:
    """Makes class_name of "Class Name" and "class-name"."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


@lru_cache(maxsize=4096)
def is_label_name(name: str) -> bool:
    return _LABEL_NAME.fullmatch(plain_name(name)) is not None


@lru_cache(maxsize=4096)
def is_pixel_name(name: str) -> bool:
    spellings = name, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)  # noseX
    return any(_PIXEL_NAME.fullmatch(plain_name(spelling)) for spelling in spellings)


def parse_names(text: str | None) -> tuple[str, ...]:
    """Names with commas between them. One that holds a comma goes in quotes, as in CSV."""
    return tuple(filter(None, map(str.strip, next(csv.reader([text], skipinitialspace=True))))) if text else ()


def is_gap(value: Any) -> bool:
    """An empty cell, or what people and programs write where a number is missing."""
    if isinstance(value, str):
        return not value or value.lower() in _NO_NUMBER
    return value is None or value != value


def as_flag(value: Any) -> int | None:
    """1, 0 or -1, also from true and yes. None for anything else."""
    number = int(value) if isinstance(value, bool) else as_integer(value)
    if number is None:
        return _FLAGS.get(value.lower()) if isinstance(value, str) else None
    return number if -1 <= number <= 1 else None


def as_integer(value: Any) -> int | None:
    """3, 3.0, "3" and "3.000000" are 3; "007" is a name."""
    if type(value) is int:
        return value if abs(value) < _ID_LIMIT else None
    text = str(value).strip() if isinstance(value, _SCALARS) else ""
    if match := _INTEGER.fullmatch(text):
        return int(match[1])
    return int(float(text)) if _SCIENTIFIC.fullmatch(text) and float(text).is_integer() else None


def label_items(value: Any, separator: str | None) -> list[Any] | None:
    """The items of a label list, also of one written as text ("[0, 2]", "['a', 'b']"). None for a single label."""
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        return None
    if (text := value.strip()).startswith("[") and text.endswith("]"):
        inside = text[1:-1] if "," in text or "'" in text or '"' in text else ",".join(text[1:-1].split())
        return ["".join(item) for item in _QUOTED_ITEM.findall(inside)]
    return [item for item in text.split(separator) if item.strip()] if separator else None


class LabelStyle(NamedTuple):
    """How one attribute or column writes its labels. It is settled once, so that "7" means the same on every line."""

    separator: str | None = None
    #: Numbers are class ids, not names.
    numbered: bool = True
    #: A list has one 0 or 1 for each class.
    multi_hot: bool = False

    @classmethod
    def of(cls, values: Iterable[Any], separator: str | None) -> "LabelStyle":
        separator = None if separator == NO_SEPARATOR else separator
        parsed = [(value, label_items(value, separator)) for value in filterfalse(cls().is_missing, values)]
        lists = [_numbers(items) for _, items in parsed if items is not None]
        numbers = set(_numbers(value for value, items in parsed if items is None)).union(*lists)
        # Lists of ids would hold none twice and no -1, and would not all name the same two classes in changing order.
        are_flags = numbers <= {-1, 0, 1} and len(set(map(len, lists))) == 1 and len(lists[0]) > 1
        multi_hot = are_flags and (len(set(map(tuple, lists))) > 1 or any(len(set(x)) < len(x) for x in lists))
        return cls(separator, None not in numbers, multi_hot)

    def is_missing(self, value: Any) -> bool:
        """Among numbers, NA marks a gap. Among names it may be one."""
        return not value if isinstance(value, str) and not self.numbered else is_gap(value)

    def apply(self, sample: SampleRow, value: Any, names: Mapping[str, Any] | None = None) -> None:
        """Give the sample its classes. `names` maps ids, as text, to class names. Raises BadLabel."""
        items = label_items(value, self.separator)
        sample.label_kind = _SINGLE if items is None else _LIST
        items = [value] if items is None else items
        if self.multi_hot and not names:
            if not {as_integer(item) for item in items} <= {-1, 0, 1}:
                raise BadLabel(f"its label {value!r:.80} is not a list of 0s and 1s like the others")
            items = [index for index, item in enumerate(items) if as_integer(item) == 1]
        set_classes(sample, items, names, numbered=self.numbered)


def _numbers(items: Iterable[Any]) -> list[int | None]:
    """None for a name. Values that are neither are skipped."""
    return [as_integer(item) for item in items if isinstance(item, _SCALARS)]


def set_classes(sample: SampleRow, items: Sequence[Any], names: Mapping[str, Any] | None, *, numbered: bool) -> None:
    ids: list[Any] = list(map(as_integer, items)) if numbered or names else []
    if not ids or None in ids:
        sample.classes = list(map(_class_name, items))
    elif min(ids) < 0:
        raise BadLabel(f"its label {min(ids)} is negative, and class ids start at 0")
    elif not names:
        sample.class_ids = ids
    else:
        try:
            sample.classes, sample.class_ids = [_class_name(names[str(number)]) for number in ids], ids
        except KeyError as unnamed:
            raise BadLabel(f"its class {unnamed.args[0]} is not in the list of class names") from None


def class_list(url: str, place: str, names: list[str], ids: list[int] | None) -> SampleRow:
    """The row that declares classes, so that they count even if no sample has them."""
    return SampleRow("", url, place, classes=names, class_ids=ids, reason=Reason.DECLARATION.value)


def tidy(name: object) -> str:
    """Without the spaces and NULs that exports pad text with."""
    return str(name).rstrip("\0").strip()


def _class_name(item: Any) -> str:
    if isinstance(item, _SCALARS) and (name := tidy(item)):
        return name.lower() if isinstance(item, bool) else name
    raise BadLabel(f"its label {item!r:.80} is neither a name nor a class id")


def captions_of(value: Any) -> list[str] | None:
    values = value if isinstance(value, list) else [value]
    return [str(caption) for caption in values if caption is not None and caption != ""] or None
