"""What an entry records: the index columns in FACTS, `name` (the identity's hash), and `kept` and `members`.

The column `checked` has what it takes to fit annotations to an image without reading it. It is null for an image that
is stored unchanged and has neither boxes nor masks.
"""

from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from shardwright.formats.images.headers import Header, Size
from shardwright.formats.members import Attached
from shardwright.formats.sample import Remark
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.dictionaries import dictionary_decoded
from shardwright.transforms.steps.rows.hashing import hash_texts

FACTS = "source_version", "format", "size", "sketch", "fingerprint", "stored_fingerprint", "checked", "signature"
Remarks = tuple[tuple[Remark, str], ...]


class Recoding(Struct, array_like=True, gc=False):
    """Describes an image that was re-encoded."""

    #: The header that it had, and the size and sketch that it has.
    header: Header
    size: Size
    sketch: int
    remarks: Remarks


class StoredPicture(Struct, array_like=True, gc=False):
    member: str
    length: int
    #: From formats.images.mask_layouts, or empty.
    layout: str
    remarks: Remarks
    #: Its size in the input, if it is a mask without an EXIF orientation of its own.
    mask_size: Size | None


class Checked(Struct, array_like=True, gc=False):
    header: Header | None = None
    #: The orientation that the annotation asked to apply, and whether masks refer to the stored pixels.
    turn: int | None = None
    is_stored: bool = False
    recoding: Recoding | None = None
    #: By name.
    pictures: dict[str, StoredPicture] = {}
    members_hash: int | None = None


class Change(NamedTuple):
    """What became of the image."""

    header: Header
    #: The orientation that was applied to it, and its size after that and any resizing.
    turn: int
    size: Size
    #: Its annotation refers to the stored pixels.
    is_stored: bool


class Recipe(Struct):
    """How to recreate a reused member. It is kept in the member's entry, since merging moves members between rows."""

    picture: Attached
    change: Change


RECIPE_START = '{"picture":['
_NOTHING = Checked()
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Checked).decode


def entries_of(checked_rows: pa.Table) -> pa.Table:
    rows = dictionary_decoded(checked_rows)
    return columns.put(
        rows,
        name=hash_texts(rows["identity"]),
        sketch=pc.coalesce(rows["origin_sketch"], rows["sketch"]),
        fingerprint=columns.input_fingerprints(rows),
        stored_fingerprint=pc.if_else(pc.is_valid(rows["origin_fingerprint"]), rows["fingerprint"], None),
    ).select(["name", *FACTS])


def encode_checked(checked: Checked) -> bytes | None:
    return None if checked == _NOTHING else _encode(checked)


def decode_checked(data: bytes | None) -> Checked:
    return _NOTHING if data is None else _decode(data)


def recipes_in(members: bytes) -> dict[str, Recipe]:
    """By the member's name."""
    entries = msgspec.json.decode(members)
    return {name: msgspec.convert(part, Recipe) for name, *rest in entries for part in rest if isinstance(part, dict)}
