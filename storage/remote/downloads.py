"""Reading one object: a GET that resumes where it broke, and a seekable stream made of such GETs."""

import io
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from urllib3 import BaseHTTPResponse

from shardwright.storage.errors import StorageError
from shardwright.storage.remote.retries import Failure

_STEP = 8 << 20
_FIRST_WINDOW = 128 << 10
_LARGEST_WINDOW = 64 << 20
# Reading through this much is quicker than a new request.
_MAX_SKIP_BYTES = 512 << 10
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")

T = TypeVar("T")


class Source(Protocol):
    version_header: str

    def get(self, url: str, byte_range: str | None) -> BaseHTTPResponse | None: ...

    def retry(self, url: str, request: Callable[[], T]) -> T: ...


class Download:
    """Bytes start to end of an object, all of one version of it. The reply's headers have arrived once it is made."""

    def __init__(self, source: Source, url: str, start: int = 0, end: int | None = None) -> None:
        self._source, self.url = source, url
        self._response: BaseHTTPResponse | None = None
        self._version: tuple[str | None, int] | None = None
        #: None while every range asked for lay past the object's end.
        self.size: int | None = None
        self.gzip_encoded = False
        self.restart(start, end)

    @property
    def left(self) -> int:
        return max(min(self._end or self.size or 0, self.size or 0) - self.position, 0)

    @property
    def version(self) -> str | None:
        return self._version[0] if self._version else None

    def restart(self, start: int, end: int | None) -> None:
        """Turn to another range of the same version."""
        self.close()
        self.position, self._end = start, end
        self._source.retry(self.url, self._connect)

    def read(self, count: int) -> bytes:
        """Fewer bytes than asked only where the range or the object ends."""
        stop = self.position + min(count, self.left)
        steps = []
        while self.position < stop:
            steps.append(self._source.retry(self.url, lambda: self._receive(min(stop - self.position, _STEP))))
            self.position += len(steps[-1])
        return b"".join(steps)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None

    def _connect(self) -> BaseHTTPResponse | None:
        ranged = self.position or self._end
        byte_range = f"bytes={self.position}-{self._end - 1 if self._end else ''}" if ranged else None
        try:
            response = self._source.get(self.url, byte_range)
        except Failure as failure:
            if failure.missing and self._version:
                raise self._changed() from None
            raise
        if response is None:
            if self.left:
                raise self._changed()
            return None
        try:
            self._accept(response)
        except BaseException:
            response.close()
            raise
        self._response = response
        return response

    def _accept(self, response: BaseHTTPResponse) -> None:
        headers = response.headers
        if place := _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "")):
            first, size = int(place[1]), int(place[2])
        elif response.status == 200 and (length := headers.get("Content-Length") or _stored_length(headers)):
            first, size = 0, int(length)
        else:
            raise Failure("the reply does not say how long the object is", "Check the endpoint and any proxy.")
        version = headers.get(self._source.version_header), size
        if version != (self._version or version):
            raise self._changed()
        if first > self.position:
            raise Failure("the store sent another range than was asked for", transient=True)
        self._version, self.size = version, size
        self.gzip_encoded = headers.get("Content-Encoding") == "gzip"
        if not size:
            response.drain_conn()
        # A server may ignore the range and send everything.
        for skipped in range(first, self.position if self.left else first, _STEP):
            _read_exactly(response, min(self.position - skipped, _STEP))

    def _receive(self, count: int) -> bytes:
        try:
            response = self._response or self._connect()
            assert response is not None
            return _read_exactly(response, count)
        except BaseException:
            self.close()
            raise

    def _changed(self) -> StorageError:
        return StorageError(f"{self.url}: changed while it was being read.\nRun again once nothing is writing to it.")


def _stored_length(headers: Mapping[str, str]) -> str | None:
    """GCS sends a large gzip-encoded object in chunks. Its stored length holds unless it was unpacked on the way."""
    as_stored = headers.get("Content-Encoding", "identity") == headers.get("X-Goog-Stored-Content-Encoding", "identity")
    return headers.get("X-Goog-Stored-Content-Length") if as_stored else None


def _read_exactly(response: BaseHTTPResponse, count: int) -> bytes:
    data = response.read(count, decode_content=False)
    if len(data) < count:
        raise Failure("the reply was cut short", transient=True)
    return data


class ObjectStream(io.RawIOBase):
    """Asks for little after a jump, and for more with each request while reading stays sequential."""

    def __init__(self, source: Source, url: str, offset: int) -> None:
        self.name, self._position, self._window = url, offset, _FIRST_WINDOW
        self._download = Download(source, url, offset, offset + self._window)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self._size()
        if offset < 0:
            raise ValueError(f"{self.name}: seek to before the start")
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(self._size()), b""))

    def close(self) -> None:
        if hasattr(self, "_download"):
            self._download.close()
        super().close()

    def _size(self) -> int:
        if self._download.size is None:
            self._download.restart(0, 1)
        return self._download.size or 0

    def _take(self, count: int) -> bytes:
        download = self._download
        if not count or self._position >= self._size():
            return b""
        hop = self._position - download.position
        sequential = 0 <= hop <= _MAX_SKIP_BYTES
        if sequential:
            download.read(hop)
        if not (sequential and download.left):
            self._window = min(self._window * 4, _LARGEST_WINDOW) if sequential else _FIRST_WINDOW
            download.restart(self._position, self._position + max(self._window, count))
        data = download.read(min(count, _STEP))
        self._position += len(data)
        return data
