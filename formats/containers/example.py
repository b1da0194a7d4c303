"""The features of a tf.train.Example, in protobuf's wire format.

Written by hand, since a protobuf message copies each image three times. That takes 2.5 µs for a thumbnail, 8% of
its build's time, and 5.8 µs for a photo.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

_BYTES, _FLOATS, _INTEGERS = b"\x0a", b"\x12", b"\x1a"
_FIRST, _SECOND = b"\x0a", b"\x12"
_pack_float = struct.Struct("<f").pack
_INT64 = range(-(1 << 63), 1 << 63)
_FLOAT32_MAX = 3.4e38
_FLOAT32_WHOLE = range(-(1 << 24), (1 << 24) + 1)

#: What a JSON value can be. A field's type is the narrowest that holds every kind of value it has.
VALUE_KINDS = ("int", "large int", "float", "text", "json", "empty list", "double")
_LIST = 8
#: An Example's floats have 32 bits. A field that needs more has a second feature with this suffix, as JSON text.
EXACT = ":exact"


@lru_cache(maxsize=1 << 14)
def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def _opening(tag: bytes, head: bytes, rest: int) -> bytes:
    """The start of a length-delimited field that holds head and then rest more bytes."""
    return tag + varint(len(head) + rest) + head


def _feature_opening(name: str, kind: bytes, head: bytes, rest: int) -> bytes:
    named = _opening(_FIRST, name.encode(), 0)
    return _opening(_FIRST, named + _opening(_SECOND, _opening(kind, head, rest), rest), rest)


@lru_cache(maxsize=1 << 14)
def bytes_opening(name: str, length: int) -> bytes:
    """A feature with one value of that length, up to where the value starts."""
    return _feature_opening(name, _BYTES, _FIRST + varint(length), length)


def example_opening(length: int) -> bytes:
    """What precedes features of that total length."""
    return _FIRST + varint(length)


def bytes_feature(name: str, values: Sequence[bytes]) -> bytes:
    if len(values) == 1:
        return bytes_opening(name, len(values[0])) + values[0]
    return _feature_opening(name, _BYTES, b"".join(_opening(_FIRST, value, 0) for value in values), 0)


@lru_cache(maxsize=1 << 14)
def _packed_opening(name: str, kind: bytes, length: int) -> bytes:
    return _feature_opening(name, kind, _FIRST + varint(length) if length else b"", length)


def _packed_feature(name: str, kind: bytes, packed: bytes) -> bytes:
    return _packed_opening(name, kind, len(packed)) + packed


def integer_feature(name: str, values: Sequence[int]) -> bytes:
    return _packed_feature(name, _INTEGERS, b"".join(map(varint, values)))


def float_feature(name: str, values: Sequence[float]) -> bytes:
    return _packed_feature(name, _FLOATS, struct.pack(f"<{len(values)}f", *values))


def field_encoder(name: str, field_type: str) -> Callable[[Any], bytes]:
    """Makes of a field's value a feature of the type that the whole dataset gives it."""
    opening = cache(partial(_packed_opening, name, _INTEGERS if field_type.startswith("int") else _FLOATS))
    encoders: dict[str, Callable[[Any], bytes]] = {
        "json": lambda value: bytes_feature(name, [msgspec.json.encode(value)]),
        "text": lambda text: bytes_feature(name, [text.encode()]),
        "text-list": lambda texts: bytes_feature(name, [text.encode() for text in texts]),
        "int": lambda number: opening(len(packed := varint(number))) + packed,
        "int-list": lambda numbers: opening(len(packed := b"".join(map(varint, numbers)))) + packed,
        "float": lambda number: opening(4) + _pack_float(number),
        "float-list": partial(float_feature, name),
    }
    return encoders[field_type]


def value_kinds(values: Sequence[Any]) -> set[int]:
    """The places in VALUE_KINDS of one field's values, raised by _LIST for the elements of lists."""
    lists = [value for value in values if type(value) is list]
    kinds = _scalar_kinds([value for value in values if type(value) is not list])
    kinds |= {kind + _LIST for kind in _scalar_kinds(list(chain.from_iterable(lists)))}
    return kinds if all(lists) else kinds | {VALUE_KINDS.index("empty list")}


def _scalar_kinds(values: list[Any]) -> set[int]:
    names = set()
    for kind in set(map(type, values)):
        if kind in (int, bool, float):
            numbers = [value for value in values if type(value) is kind]
            names |= {_number_kind(min(numbers)), _number_kind(max(numbers))}
            if kind is float and not _fit_float32(numbers):
                names.add("double")
        else:
            names.add("text" if kind is str else "json")
    return set(map(VALUE_KINDS.index, names))


def _fit_float32(numbers: list[float]) -> bool:
    """Whether each is a 32-bit float or, like 23.45, is what the nearest one prints as."""
    with np.errstate(over="ignore"):
        given, narrow = np.array(numbers), np.array(numbers, np.float32)
    printed = pa.array(narrow).cast(pa.string()).cast(pa.float64()).to_numpy()
    return bool(((narrow == given) | (printed == given)).all())


def has_doubles(kinds: set[int]) -> bool:
    return any(VALUE_KINDS[kind % _LIST] == "double" for kind in kinds)


def _number_kind(number: float) -> str:
    if isinstance(number, int):
        return "int" if number in _FLOAT32_WHOLE else "large int" if number in _INT64 else "json"
    return "float" if abs(number) < _FLOAT32_MAX else "json"


def field_type(kinds: set[int]) -> str:
    """JSON text holds whatever no plain feature would hold unharmed, such as large integers among floats."""
    lists = {kind >= _LIST or VALUE_KINDS[kind] == "empty list" for kind in kinds}
    names = {VALUE_KINDS[kind % _LIST] for kind in kinds} - {"empty list", "double"}
    for plain, holds in (("text", {"text"}), ("int", {"int", "large int"}), ("float", {"int", "float"})):
        if len(lists) == 1 and names <= holds:
            return f"{plain}-list" if lists.pop() else plain
    return "json"
