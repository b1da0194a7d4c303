"""Where a sample lies, in a build or in a LAION folder."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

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


def read_span(span: Span) -> bytes | None:
    """read_spans for a lone span, without its planning: 4% of the time for a 256-pixel JPEG on a local disk."""
    url, offset, length, _ = span
    try:
        return store_for(url).read(url, offset, length)
    except MISSING:
        return None
