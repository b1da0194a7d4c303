"""The bytes of reused samples, for the writers: from the earlier shards or else, made anew, from the source."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, tee
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.formats.images.check import fingerprint_of
from shardwright.formats.images.headers import BadImage
from shardwright.formats.members import hash_members, member_spans
from shardwright.formats.outputs.base import Members, Stored, values
from shardwright.transforms.steps.reuse.facts import RECIPE_START, decode_checked, recipes_in
from shardwright.transforms.steps.reuse.kept import NOWHERE, read_kept
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.fetching import changed_row, checked_members, read_images
from shardwright.transforms.steps.settings import Settings

_BYTES_AT_ONCE = 32 << 20


def read_samples(rows: pa.Table, settings: Settings) -> tuple[Iterator[bytes | None], Iterator[Members] | None]:
    """Each checked row's image and, if any has some, its members. The two have to be taken in step."""
    rows, has_members = columns.with_at_least(rows, ["kept", "checked"]), not columns.is_empty(rows["members"])
    is_reused = columns.present(rows["kept"])
    if has_members:
        is_reused = is_reused | columns.mask(pc.match_substring(rows["members"], RECIPE_START))
    if not is_reused.any():
        return read_images(rows), checked_members(rows) if has_members else None
    others = columns.select(rows, ~is_reused)
    fresh = zip(read_images(others), checked_members(others))
    reused = chain.from_iterable(_restored(some, settings) for some in _in_portions(columns.select(rows, is_reused)))
    samples = (next(reused if one else fresh) for one in is_reused.tolist())
    if not has_members:
        return (image for image, _ in samples), None
    first, second = tee(samples)
    return (image for image, _ in first), (members for _, members in second)


def _in_portions(rows: pa.Table) -> Iterator[pa.Table]:
    sizes = np.maximum(columns.numbers(pc.struct_field(rows["kept"], "length")), columns.numbers(rows["size"]))
    return (rows[some] for some in columns.portions(sizes, _BYTES_AT_ONCE))


def _restored(rows: pa.Table, settings: Settings) -> Iterator[tuple[bytes | None, Members]]:
    places = [place if place != NOWHERE else None for place in values(rows, "kept")]
    found = iter(read_kept([place for place in places if place]))
    stored = [next(found) if place else None for place in places]
    return zip(_images(rows, stored, settings), _members(rows, stored, settings))


def _images(rows: pa.Table, stored: list[Stored | None], settings: Settings) -> list[bytes | None]:
    images = [
        sample.image if sample and fingerprint_of(sample.image) == expected else None
        for sample, expected in zip(stored, values(rows, "fingerprint"))
    ]
    if lost := [place for place, image in enumerate(images) if image is None]:
        some = columns.take(rows, np.array(lost))
        for place, data, kept, facts in zip(lost, read_images(some), values(some, "kept"), values(some, "checked")):
            checked = decode_checked(facts)
            images[place] = _recoded(data, checked.turn, settings) if data and kept and checked.recoding else data
    return images


def _recoded(data: bytes, turn: int | None, settings: Settings) -> bytes | None:
    from shardwright.transforms.steps.check.recoding import recode

    with suppress(BadImage):
        return recode(data, settings, turn).data
    return None


def _members(rows: pa.Table, stored: list[Stored | None], settings: Settings) -> list[Members]:
    """One hash covers a row's members, so all are taken from the next place if any is wrong."""
    listed, expected = values(rows, "members"), values(rows, "members_hash")
    spans = [member_spans(members) if members else [] for members in listed]
    held = (dict(sample.members if sample else ()) for sample in stored)
    found: list[Any] = [[(name, some.get(name, b"")) for name, _ in own] for own, some in zip(spans, held)]

    def wrong(places: Any) -> list[int]:
        return [place for place in places if spans[place] and hash_members(found[place]) != expected[place]]

    lost = wrong(range(len(rows)))
    data = storage.read_spans([span for place in lost for _, span in spans[place]])
    for place in lost:
        found[place] = [(name, next(data) or b"") for name, _ in spans[place]]
    if lost := wrong(lost):
        from shardwright.transforms.steps.check.attaching import remade_pictures

        remade = remade_pictures([recipes_in(listed[place]) for place in lost], settings)
        for place, pictures in zip(lost, remade):
            found[place] = list((dict(found[place]) | pictures).items())
    for place in wrong(lost)[:1]:
        raise changed_row(rows, place, " or ".join(_files_of(listed[place])))
    return found


def _files_of(members: bytes) -> list[str]:
    recipes = recipes_in(members)
    return [recipes[name].picture.url if name in recipes else span[0] for name, span in member_spans(members)]
