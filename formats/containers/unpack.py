"""Gzip and zlib streams: every member is read, a cut stream fails, and the unpacked size is limited."""

import io
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, cast

from isal import isal_zlib

from shardwright.formats.limits import MAX_UNPACK_RATIO, UNPACK_ALLOWANCE_BYTES
from shardwright.storage import store_for
from shardwright.storage.errors import DataError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_Damaged = cast(type[Exception], isal_zlib.error)  # Its stub declares an instance.
_STEP = 256 << 10
# If this much output has a higher compression ratio than the limit, the whole file may be over it.
_WINDOW = 1 << 20
_GZIP_BITS, _ZLIB_BITS = 31, 15
_OTHER_PACKING = {b"BZh": "bzip2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}


def is_gzip(head: bytes) -> bool:
    return head[:3] == b"\x1f\x8b\x08"


def is_packed(head: bytes) -> bool:
    """Whether the bytes start like gzip or zlib. Plain data can too, so look for its own signs first."""
    return is_gzip(head) or head[:2] in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


def other_packing(head: bytes) -> str | None:
    """The name of a kind of compression that is not read, for error messages."""
    return next((name for magic, name in _OTHER_PACKING.items() if head.startswith(magic)), None)


def unpacked_head(head: bytes, size: int = 64 << 10) -> bytes:
    """The start of what a file's first bytes unpack to; empty if they do not unpack."""
    try:
        return isal_zlib.decompressobj(_GZIP_BITS if is_gzip(head) else _ZLIB_BITS).decompress(head, size)
    except _Damaged:
        return b""


def content_head(head: bytes) -> bytes:
    """How a file's content starts, whether the file is plain or gzip."""
    return unpacked_head(head) if is_gzip(head) else head


def open_content(url: str, offset: int = 0) -> BinaryIO:
    """The content of a plain or gzip file. Only a plain one can be entered at an offset."""
    open_file = partial(store_for(url).open, url, offset)
    file = open_file()
    packed = offset == 0 and is_gzip(file.read(3))
    size = file.seek(0, io.SEEK_END) if packed else None
    file.seek(offset)
    return unpacked(file, url, size, open_file) if packed else file


def unpacked(
    stream: BinaryIO, name: str, compressed_size: int | None = None, reopen: Callable[[], BinaryIO] | None = None
) -> BinaryIO:
    """The content of a gzip or zlib stream, not seekable. Reading raises DataError; closing closes the stream.

    The checksum comes last, so damage may show only at the end.
    reopen: for text, which takes far longer to parse than to unpack. At the first sign that the limit may be passed,
    a second stream is unpacked to its end, so that the refusal does not wait for the parser.
    """
    return io.BufferedReader(_Unpacker(stream, name, compressed_size or 0, reopen), _STEP)


class _Unpacker(io.RawIOBase):
    def __init__(
        self, stream: BinaryIO, name: str, compressed_size: int, reopen: Callable[[], BinaryIO] | None
    ) -> None:
        self._stream, self._name, self._compressed_size, self._reopen = stream, name, compressed_size, reopen
        self._member: isal_zlib.Decompress | None = None
        self._pending = b""
        self._read_bytes = self._unpacked_bytes = 0
        #: The compressed and unpacked byte counts at the start of the current window.
        self._window_start = (0, 0)

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._stream.close()
        super().close()

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        data = self._unpack(min(len(view), _STEP)) if len(view) else b""
        self._unpacked_bytes += len(data)
        limit = max(UNPACK_ALLOWANCE_BYTES, MAX_UNPACK_RATIO * max(self._compressed_size, self._read_bytes))
        if self._unpacked_bytes > limit:
            raise DataError(
                f"{self._name} unpacks to more than the limit of {limit:,} bytes ({MAX_UNPACK_RATIO} times its size). "
                "If you trust it, unpack it yourself and give the plain file."
            )
        if self._reopen and self._window_exceeds_ratio():
            reopen, self._reopen = self._reopen, None
            with unpacked(reopen(), self._name, self._compressed_size) as ahead:
                while ahead.read(_STEP):
                    pass
        view[: len(data)] = data
        return len(data)

    def _window_exceeds_ratio(self) -> bool:
        used_before, unpacked_before = self._window_start
        if self._unpacked_bytes - unpacked_before < _WINDOW:
            return False
        self._window_start = used, total = self._read_bytes - len(self._pending), self._unpacked_bytes
        return total - unpacked_before > MAX_UNPACK_RATIO * (used - used_before)

    def _read_more(self) -> bool:
        more = self._stream.read(_STEP)
        self._read_bytes += len(more)
        self._pending += more
        return bool(more)

    def _unpack(self, most: int) -> bytes:
        while True:
            if self._member is None:
                # Tape-style tools pad the last member with zeros.
                while not (rest := self._pending.lstrip(b"\0")):
                    self._pending = b""
                    if not self._read_more():
                        return b""
                self._member = isal_zlib.decompressobj(_GZIP_BITS if rest[0] == 0x1F else _ZLIB_BITS)
                self._pending = rest
            try:
                data = self._member.decompress(self._pending, most)
            except _Damaged as error:
                raise DataError(
                    f"{self._name}: the compressed data is damaged before byte {self._read_bytes:,} ({error}). "
                    "Copy or download the file again."
                ) from None
            if self._member.eof:
                self._pending, self._member = self._member.unused_data, None
            else:
                self._pending = self._member.unconsumed_tail
                if not data and not self._read_more():
                    raise DataError(
                        f"{self._name} is cut off: the compressed data stops early, at byte {self._read_bytes:,}. "
                        "Copy or download the file again."
                    )
            if data:
                return data
