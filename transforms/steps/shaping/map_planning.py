"""Matching --class-map with the classes of the input, which are counted over all rows first."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.inputs.labels import as_integer
from shardwright.formats.members import MASK_MEMBER
from shardwright.formats.outputs.base import utf8
from shardwright.formats.sample import LabelKind, decode_fields
from shardwright.storage.errors import UsageError
from shardwright.transforms.steps.batch import Batch, pack, unpack
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.labels import mentions
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.rows.work import Tagged
from shardwright.transforms.steps.shaping.class_map import OTHERS, ClassMap, class_key

# People write these to drop a class, and they may as well be the name of one.
_AMBIGUOUS_NAMES = {"drop", "dropped", "delete", "remove", "exclude", "ignore", "skip", "discard"}
_AMBIGUOUS_NAMES |= {"none", "null", "nan", "na", "n/a", "#n/a", "-", "-1", "false"}
_SHOWN, _MOST_COMPARED = 10, 20_000


class ClassPlan(NamedTuple):
    #: mention (what the rows call a class), name (null if it is dropped) and id (null leaves it to the census).
    classes: Batch
    #: The new labels are numbers without names.
    bare: bool
    #: List fields that belong to the whole image: in some sample their length is not the number of boxes.
    image_fields: frozenset[str]


def survey_classes(batch: Batch, buckets: int, *, drops: bool) -> Iterator[Tagged]:
    rows, tally = unpack([batch]), Tally()
    found, names = mentions(rows)
    live, is_named = columns.live(rows), columns.present(rows["classes"])[found.rows]
    tally.add(Topic.CLASS_INPUTS, pa.DictionaryArray.from_arrays(found.classes, names), is_named)
    has_id = columns.present(rows["class_ids"])[found.rows]
    tally.add(Topic.INPUT_IDS, names.take(found.classes[has_id]), columns.numbers(pc.list_flatten(rows["class_ids"])))
    tally.add(Topic.LABELS, amount=live[found.rows].sum())
    tally.add(Topic.MASKS, amount=columns.mask(pc.match_substring(rows["members"], f'["{MASK_MEMBER}"')).sum())
    if drops:
        boxed = columns.select(rows, live & (columns.numbers(rows["label_kind"]) == LabelKind.BOXES))
        tally.add(Topic.FIELDS, sorted(_image_fields(boxed)))
    yield from tally.emit(buckets)


def _image_fields(rows: pa.Table) -> set[str]:
    return {
        name
        for fields, edges in zip(utf8(rows["fields"]), columns.lengths(rows["boxes"]).tolist())
        for name, value in decode_fields(fields).items()
        if type(value) is list and 4 * len(value) != edges
    }


def plan_classes(
    _: bytes, sums: Iterable[Batch], *, class_map: ClassMap, url: str, may_be_absent: Collection[str]
) -> Iterator[ClassPlan]:
    tally, ids = Tally.of(sums), defaultdict[str, set[int]](set)
    for name, number, _count in tally.items(Topic.INPUT_IDS):
        ids[name].add(number)
    is_named = {name: bool(named) for name, named, _count in tally.items(Topic.CLASS_INPUTS)}
    try:
        new_names = _new_names(list(is_named), class_map, may_be_absent)
        bare = _gives_ids(new_names, is_named, ids)
        if not bare:
            _refuse_mixed_naming(is_named, class_map)
        are_renumbered = bare or None in new_names.values() or len(set(new_names.values())) < len(new_names)
        if are_renumbered and tally.total(Topic.MASKS) and not tally.total(Topic.LABELS):
            raise ValueError("these classes are the values of the masks' pixels, so they can only be renamed.")
    except ValueError as error:
        raise UsageError(f"--class-map {url}: {error}") from None
    numbers = {name: as_integer(name) for name in new_names.values()} if bare else _ids(new_names, is_named, ids)
    classes = {
        "mention": pa.array(new_names, pa.string()),
        "name": pa.array(new_names.values(), pa.string()),
        "id": pa.array(map(numbers.get, new_names.values()), pa.int64()),
    }
    yield ClassPlan(pack(pa.table(classes)), bare, frozenset(tally.by_name(Topic.FIELDS)))


def _new_names(names: list[str], class_map: ClassMap, may_be_absent: Collection[str]) -> dict[str, str | None]:
    keys = list(map(class_key, names))
    known = dict(zip(keys, names))
    confirmed = {key for key, name in class_map.items() if key == name and key.lower() in _AMBIGUOUS_NAMES}
    if unknown := sorted(class_map.keys() - known.keys() - {OTHERS, *may_be_absent, *confirmed}):
        raise ValueError(_not_found(unknown, names))
    for name in sorted(set(filter(None, class_map.values())) - known.keys() - confirmed):
        if name.lower() in _AMBIGUOUS_NAMES:
            raise ValueError(
                f"the new name {name!r} may be meant to drop a class. To drop it, leave the name empty (null in JSON "
                f"and YAML). To make a class of that name, also map {name!r} to itself."
            )
    # A class that others are merged into keeps its own spelling.
    new_by_key = {key: name and known.get(class_key(name), name) for key, name in class_map.items()}
    return {name: new_by_key.get(key, new_by_key.get(OTHERS, name)) for key, name in zip(keys, names)}


def _not_found(unknown: list[str], names: list[str]) -> str:
    if not names:
        return "the samples have no classes. --label chooses the field that holds them."
    folded = {name.casefold(): name for name in names[:_MOST_COMPARED]}
    lines = []
    for name in unknown[:_SHOWN]:
        close = difflib.get_close_matches(name.casefold(), folded, n=1)
        lines.append(f"\n  {name!r:.80}" + (f": did you mean {folded[close[0]]!r}?" if close else ""))
    lines += [f"\n  and {len(unknown) - _SHOWN:,} more"] * (len(unknown) > _SHOWN)
    return (
        f"it lists classes that the input does not have:{''.join(lines)}\nThe input has {len(names):,}: "
        f"{', '.join(names[:_SHOWN])}{' and more' * (len(names) > _SHOWN)}.\n"
        "A table's header, if it has one, should be `from,to`."
    )


def _gives_ids(new_names: Mapping[str, str | None], is_named: Mapping[str, bool], ids: Mapping[str, set[int]]) -> bool:
    """New names that are all numbers are ids, unless the input uses numbers as names, such as 2019 for class 0."""
    numbers = [as_integer(name) for name in new_names.values() if name]
    as_names = (
        named and (number := as_integer(name)) is not None and ids.get(name) != {number}
        for name, named in is_named.items()
    )
    return all(number is not None and number >= 0 for number in numbers) and not any(as_names)


def _refuse_mixed_naming(is_named: Mapping[str, bool], class_map: ClassMap) -> None:
    unlisted = [name for name, named in is_named.items() if not named and name not in class_map]
    if unlisted and OTHERS not in class_map and any(is_named.values()):
        raise ValueError(
            f"some inputs have class names and others bare numbers. Name these too: {', '.join(unlisted[:_SHOWN])}."
        )


def _ids(
    new_names: Mapping[str, str | None], is_named: Mapping[str, bool], ids: Mapping[str, set[int]]
) -> dict[str | None, int | None]:
    """Where a build would keep the input's ids, classes are renumbered in their order. Otherwise none has an id."""
    if any(len(ids.get(name, ())) != 1 for name in new_names):
        return {}
    in_order = sorted((min(ids[name]), name) for name in new_names)
    if any(is_named.values()) and not np.array_equal([number for number, _ in in_order], np.arange(len(in_order))):
        return {}
    kept = dict.fromkeys(filter(None, (new_names[name] for _, name in in_order)))
    return {name: number for number, name in enumerate(kept)}
