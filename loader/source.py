"""What a Dataset reads from."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from shardwright.formats.outputs.base import Stored
from shardwright.storage import Span, store_for
from shardwright.storage.local.reads import MISSING

Row = dict[str, Any]


class Place(Struct, gc=False):
    #: With the names of the index's columns. Only the key and the offset are always there.
    row: Row
    #: What to read.
    span: Span
    #: The spans of members that are stored apart from the image, as in Parquet.
    more: Sequence[Span] = ()

    def __str__(self) -> str:
        return f"{self.span[0]}, byte {self.row['offset']:,}"


class Source(Protocol):
    """One rank's samples, padding included."""

    label_kind: str
    has_target: bool
    has_masks: bool
    classes: dict[int, str]
    #: What to do about an image that does not decode.
    advice: str

    def __len__(self) -> int: ...

    def locate(self, position: int) -> Place: ...

    def unpack(self, place: Place, data: bytes | None, *more: bytes | None) -> Stored:
        """The sample in the bytes that were read from its place. None: the file is missing. Raises DataError."""


def read_span(span: Span) -> bytes | None:
    """read_spans for a lone span, without its planning: 4% of the time for a 256-pixel JPEG on a local disk."""
    url, offset, length, _ = span
    try:
        return store_for(url).read(url, offset, length)
    except MISSING:
        return None
