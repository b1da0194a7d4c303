"""Checking --class-map and --max-per-class against the previous build, on the launcher."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from shardwright.formats.dataset.description import read_dataset
from shardwright.storage.errors import UsageError
from shardwright.transforms.steps.history.series import Series
from shardwright.transforms.steps.rows.hashing import digest_of
from shardwright.transforms.steps.settings import OFF
from shardwright.transforms.steps.shaping.class_map import OTHERS, ClassMap, class_key, read_class_map

_SHOWN = 5


class Shaping(NamedTuple):
    #: Its settings have the class map's digest in place of its location.
    series: Series
    class_map: ClassMap
    #: The map's classes that the series knows. A daily build must not fail on the day that one has no samples.
    may_be_absent: Collection[str]
    #: None also if the previous build had other classes.
    previous_cap: int | None


def settle_shaping(series: Series) -> Shaping:
    """A series carries neither option over: like --dedup, they say what this build holds. Raises UsageError."""
    url = series.settings.class_map
    class_map = read_class_map(url) if url and url != OFF else {}
    settings = replace(series.settings, class_map=digest_of(class_map) if class_map else None)
    previous = read_dataset(series.earlier[0]) if series.earlier else None
    before = previous.settings if previous else {}
    if before.get("class_map") and not url:
        # The classes that came back would take ids in the series permanently.
        raise UsageError(
            f"{series.earlier[0]} was built with --class-map. Give the file again, or --class-map {OFF} to use none."
        )
    known: Collection[str] = class_map.keys()
    if is_other_map := before.get("class_map") != settings.class_map:
        known = class_map.keys() & map(class_key, previous.classes.values() if previous else ())
    notes = (*series.notes, *_changes(class_map))
    if before.get("max_per_class") and not settings.max_per_class:
        notes += (f"The previous build had --max-per-class {before['max_per_class']}, and this one has no cap.",)
    previous_cap = None if is_other_map else before.get("max_per_class")
    mapped_names = None if url == OFF else tuple(sorted(set(filter(None, class_map.values()))))
    series = replace(series, settings=settings, notes=notes, mapped_names=mapped_names)
    return Shaping(series, class_map, frozenset(known), previous_cap)


def _changes(class_map: ClassMap) -> Iterator[str]:
    entries = [("all unlisted classes" if old == OTHERS else old, new) for old, new in sorted(class_map.items())]
    renamed = [f"{old} to {new}" for old, new in entries if new and new != old]
    dropped = [old for old, new in entries if new is None]
    for verb, some in (("renames", renamed), ("drops", dropped)):
        if some:
            more = f" and {len(some) - _SHOWN:,} more" if len(some) > _SHOWN else ""
            yield f"--class-map {verb} {', '.join(some[:_SHOWN])}{more}."
