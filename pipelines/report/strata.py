"""The distribution of the --stratify fields and the regression target in each split, from a sample of the index."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright.formats.dataset.description import Dataset
from shardwright.pipelines.index_heads import IndexHead
from shardwright.transforms.steps.rows.field_values import LABEL, as_number, as_text, values_of

_ROWS_A_HEAD, _MOST_VALUES, _MOST_FIELDS = 4096, 12, 6
_PERCENTILES = {"lowest": 0, "first quartile": 25, "median": 50, "third quartile": 75, "highest": 100}


class Distribution(NamedTuple):
    field: str
    #: A value or a percentile, and a figure for each split.
    rows: list[tuple[str, list[str]]]
    samples: int


def distributions_of(dataset: Dataset, heads: Mapping[str, Sequence[IndexHead]]) -> Iterator[Distribution]:
    fields = [field for field in (dataset.contents.target, *dataset.settings.get("stratify", ())) if field]
    fields = [field for field in dict.fromkeys(fields) if field != LABEL or field == dataset.contents.target]
    if not fields:
        return
    tables = [[head.read(["fields", "captions"], _ROWS_A_HEAD) for head in some] for some in heads.values()]
    for field in fields[:_MOST_FIELDS]:
        by_split = [[value for table in some for value in values_of(table, field)] for some in tables]
        yield Distribution(field, _rows(by_split), sum(map(len, by_split)))


def _rows(by_split: list[list[Any]]) -> list[tuple[str, list[str]]]:
    numbers = [[number for number in map(as_number, values) if number is not None] for values in by_split]
    if len({number for some in numbers for number in some}) > _MOST_VALUES:
        return [
            (name, [f"{np.percentile(some, percent):.4g}" if some else "–" for some in numbers])
            for name, percent in _PERCENTILES.items()
        ]
    counts = [Counter(text for value in values for text in _texts(value)) for values in by_split]
    return [
        (text, [f"{some[text] / len(values):.1%}" for some, values in zip(counts, by_split)])
        for text, _ in sum(counts, Counter[str]()).most_common(_MOST_VALUES)
    ]


def _texts(value: Any) -> list[str]:
    items = (value or [None]) if type(value) is list else [value]
    return sorted({as_text(item) or "no value" for item in items})
