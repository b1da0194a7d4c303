"""Reading a Parquet file that has no compression and no dictionaries, so that each value lies there whole."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.formats.containers.framing import cut_off, damaged
from shardwright.storage import store_for

MAGIC = b"PAR1"
#: Without a version, so that every release writes the same bytes.
CREATED_BY = "shardwright"
#: The size of the length that comes before each value, and after the footer.
_LENGTH = 4
_UNREADABLE = (pa.ArrowException, OSError, UnicodeDecodeError)


class RowGroup(NamedTuple):
    #: The groups' bytes adjoin, and together are the whole file.
    offset: int
    data: bytes
    rows: pa.Table


def offsets_in(data: bytes, values: Iterable[bytes]) -> Iterator[int]:
    """Where each of a column's values lies in the bytes of its row group. Raises ValueError."""
    end = 0
    for value in values:
        # A search for the whole of a long value would first spend 3 ns on each of its bytes.
        opening, offset = len(value).to_bytes(_LENGTH, "little") + value[:16], end
        while not data.startswith(value, offset := data.index(opening, offset) + _LENGTH):
            offset -= _LENGTH - 1
        end = offset + len(value)
        yield offset


def read_footer(url: str, size: int) -> pq.FileMetaData:
    """Raises DataError."""
    store = store_for(url)
    ending = store.read(url, max(size - 2 * _LENGTH, 0), 2 * _LENGTH)
    start = size - len(ending) - int.from_bytes(ending[:_LENGTH], "little")
    if ending[_LENGTH:] != MAGIC or start < len(MAGIC):
        raise cut_off(url, "without a Parquet footer")
    footer = store.read(url, start, size - start)
    try:
        return pq.read_metadata(pa.BufferReader(footer))
    except _UNREADABLE:
        raise damaged(url, start, "its footer does not parse") from None


def read_row_groups(url: str, size: int) -> Iterator[RowGroup]:
    """One pass over the file, with one group in memory. Raises DataError."""
    footer, offset = read_footer(url, size), 0
    # Not by the offsets of the column chunks: Arrow ends the process if it is asked about a damaged one.
    sizes = (footer.row_group(number).total_byte_size for number in range(footer.num_row_groups - 1))
    ends = [len(MAGIC) + end for end in accumulate(sizes)]
    with store_for(url).open(url) as stream:
        for number, end in enumerate([*ends, size]):
            if not offset < end <= size:
                raise damaged(url, offset, "the footer gives the row group there a wrong size")
            data = stream.read(end - offset)
            try:
                file = pq.ParquetFile(_Excerpt(data, offset, size), metadata=footer, pre_buffer=False)
                rows = file.read_row_group(number, use_threads=False)
                rows.validate(full=True)
            except _UNREADABLE:
                raise damaged(url, offset, "the row group there does not parse") from None
            yield RowGroup(offset, data, rows)
            offset = end


@contextmanager
def faults_of(group: RowGroup, url: str) -> Iterator[None]:
    """Report a missing column or value as damage to the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, pa.ArrowException):
        raise damaged(url, group.offset, "the row group there lacks a column or a value") from None


class _Excerpt(io.RawIOBase):
    """A file of which only one byte range is in memory."""

    def __init__(self, data: bytes, offset: int, size: int) -> None:
        self._data, self._offset, self._size, self._position = data, offset, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        self._position = position + (self._size if whence == io.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, length: int = -1) -> bytes:
        start = self._position - self._offset
        return self._data[start : start + length] if start >= 0 else b""
