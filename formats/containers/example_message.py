"""tf.train.Example as a protobuf message, without TensorFlow."""

from contextlib import suppress
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from shardwright.formats.containers.example import EXACT

_LISTS = {"bytes_list": "TYPE_BYTES", "float_list": "TYPE_FLOAT", "int64_list": "TYPE_INT64"}
_SEARCHED_BYTES = 32


def features_of(example: bytes) -> Any:
    """A mapping of names to features, each with a bytes_list, float_list and int64_list. Raises ValueError."""
    try:
        return _Example.FromString(example).features.feature
    except message.DecodeError:
        raise ValueError("not a tf.train.Example") from None


def values_of(example: bytes) -> dict[str, list[Any]]:
    """Each feature's values: all bytes, all integers or all floats. The names come in no order. Raises ValueError.

    Exact values take the place of the floats that they belong to.
    """
    features = features_of(example)
    values = {
        name: (feature := features[name]).bytes_list.value[:]
        or feature.int64_list.value[:]
        or feature.float_list.value[:]
        for name in features
    }
    for name in [name for name in values if name.endswith(EXACT) and name.removesuffix(EXACT) in values]:
        with suppress(ValueError, TypeError, msgspec.DecodeError):  # Another writer may mean something else by it.
            exact = msgspec.json.decode(*values[name], type=float | list[float] | None)
            if exact is not None:
                values[name.removesuffix(EXACT)] = exact if isinstance(exact, list) else [exact]
            del values[name]
    return values


def offset_of(value: bytes, example: bytes) -> int:
    """Where one of the example's byte strings lies in it. Protobuf does not tell, but any equal bytes will do."""
    # Searching for all of a large image takes longer than parsing it: 71 µs against 53 µs for 110 kB.
    offset = example.find(value[:_SEARCHED_BYTES])
    return offset if example.startswith(value, offset) else example.index(value)


def _example_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, (name, kind) in enumerate(_LISTS.items(), 1):
        file.message_type.add(name=name.title()).field.add(name="value", number=1, type=kind, label="LABEL_REPEATED")
        feature.field.add(name=name, number=number, type_name=name.title(), oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type="TYPE_STRING")
    entry.field.add(name="value", number=2, type_name="Feature")
    features.field.add(name="feature", number=1, type_name="FeatureEntry", label="LABEL_REPEATED")
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


_Example = _example_class()
