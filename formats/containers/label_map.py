"""label_map.pbtxt, in which the Object Detection API names its classes: protobuf's text format."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class Item(NamedTuple):
    id: int
    name: str
    #: What people call the class, where its name is a code such as /m/01g317.
    display_name: str = ""


def encode_label_map(items: Iterable[Item]) -> bytes:
    from google.protobuf import text_format  # It takes 10 ms to load, and few builds need it.

    label_map = _message_class()(item=[{"name": item.name, "id": item.id} for item in items])
    text: str = text_format.MessageToString(label_map, as_utf8=True)
    return text.encode()


def decode_label_map(text: str) -> list[Item]:
    """Key points and the other parts of an item are ignored. Raises ValueError."""
    from google.protobuf import text_format

    try:
        label_map = text_format.Merge(text, _message_class()(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise ValueError(f"{error!s:.200}") from None
    return [Item(item.id, item.name, item.display_name) for item in label_map.item]


@cache
def _message_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="label_map.proto")
    item = file.message_type.add(name="Item")
    for number, (name, kind) in enumerate({"name": "STRING", "id": "INT32", "display_name": "STRING"}.items(), 1):
        item.field.add(name=name, number=number, type=f"TYPE_{kind}")
    file.message_type.add(name="LabelMap").field.add(name="item", number=1, type_name="Item", label="LABEL_REPEATED")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("LabelMap"))
