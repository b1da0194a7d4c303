"""What S3 and GCS have in common: folders made of prefixes, exclusive writes, and errors that name the URL."""

import io
import math
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from errno import EEXIST, ENOENT
from functools import partial
from itertools import groupby
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from urllib3 import BaseHTTPResponse

from shardwright.storage.base import WHOLE_FILE, Ends, Entry, Flush, Sink, Span, Store
from shardwright.storage.errors import NotPublic, StorageError, UsageError
from shardwright.storage.remote.downloads import Download, ObjectStream
from shardwright.storage.remote.listing import Head, Listed, record_objects
from shardwright.storage.remote.retries import Failure, Refused, retry
from shardwright.storage.remote.spans import fetch_spans
from shardwright.storage.remote.uploads import PART_BYTES, Send, stream_upload
from shardwright.storage.versions import Versions

#: The metadata entry by which a writer whose reply was lost knows its own object.
WRITE_MARK = "shardwright-write"
_STREAM_BUFFER = 64 << 10
_LONGEST_KEY = 1024

T = TypeVar("T")
Client = TypeVar("Client")


class Page(NamedTuple):
    files: list[Listed]
    folders: list[str]


def locate(url: str) -> tuple[str, str]:
    """Bucket and key."""
    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    if not bucket:
        raise UsageError(f"{url}: names no bucket. Write {scheme}://bucket/key.")
    return bucket, key


def folder_prefix(url: str) -> tuple[str, str]:
    bucket, key = locate(url.rstrip("/"))
    return bucket, key and f"{key}/"


def _bucket_url(url: str) -> str:
    return "/".join(url.split("/")[:3]) + "/"


def new_mark() -> str:
    return os.urandom(8).hex()


class RemoteStore(Store, Generic[Client]):
    write_window = 256 * 1024
    #: The response header that tells two versions of an object apart.
    version_header: str
    connect: Callable[[], Client]
    #: Puts a failed request into words. None for any other exception.
    explain: Callable[[Exception], Failure | None]

    def __init__(self) -> None:
        #: Buckets that have answered a question about a name.
        self._readable: set[str] = set()
        self._disconnect()
        # For a store that was fetched before a fork and is used after it, as in a data loader's workers.
        os.register_at_fork(after_in_child=self._disconnect)

    def _disconnect(self) -> None:
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self._connect_failure: Exception | None = None

    @property
    def client(self) -> Client:
        """Made inside the first request, so that missing credentials are reported with a URL."""
        if self._client is None:
            known = self._connect_failure
            with self._connecting:
                # Threads that waited for a try share its failure, rather than queue up to time out in turn.
                if self._client is None and self._connect_failure and self._connect_failure is not known:
                    raise self._connect_failure
                try:
                    self._client = self._client or self.connect()
                except Exception as error:
                    self._connect_failure = error
                    raise
        return self._client

    def retry(self, url: str, request: Callable[[], T], limit: float = math.inf) -> T:
        with suppress(FileNotFoundError):
            return retry(url, request, self.explain, limit)
        retry(url, partial(self._confirm_missing, url), self.explain, 0)
        raise FileNotFoundError(ENOENT, os.strerror(ENOENT), url)

    def call(self, url: str, request: Callable[[], T]) -> T:
        """A call of the client library, made once: the library retries it, though not the search for credentials."""
        self.retry(url, self._log_in)
        return self.retry(url, request, limit=0)

    def get(self, url: str, byte_range: str | None) -> BaseHTTPResponse | None:
        """One GET of the stored bytes, its body unread. None if the range starts past the end."""
        bucket, key = locate(url)
        if not _can_exist(key):
            raise Failure("no such object", missing=True)
        return self._get(bucket, key, byte_range)

    def head(self, url: str) -> Head:
        return self.call(url, partial(self._head, url))

    def stat(self, url: str) -> Entry | None:
        try:
            entry = self._stat(url)
        except NotPublic:
            # A public bucket that hides its listing refuses every missing name, such as that of an optional side file.
            if locate(url)[0] in self._readable:
                return None
            raise
        self._readable.add(locate(url)[0])
        return entry

    def _stat(self, url: str) -> Entry | None:
        key = locate(url)[1]
        try:
            if _can_exist(key):
                head = self.head(url)
                return Entry(url, head.size, False, head.version)
        except FileNotFoundError:
            pass
        except Refused as refusal:
            # S3 refuses, without a reason, to say that a key is missing to those who may list only part of a bucket.
            if refusal.status not in (400, 403):
                raise
            if (first := next(self._objects(url, key, 1), None)) and first.key == key:
                return Entry(url, first.size, False, first.version)
        if len(key.encode()) >= _LONGEST_KEY:
            return None
        below = next(self._objects(url, folder_prefix(url)[1], 1), None)
        return Entry(url, 0, True) if below or not key else None

    def children(self, url: str) -> Iterator[Entry]:
        prefix = folder_prefix(url)[1]
        root = _bucket_url(url)
        for page in self._pages(url, prefix, "/"):
            yield from (Entry(root + key, size, False, version) for key, size, version in page.files if key[-1] != "/")
            yield from (Entry(root + key[:-1], 0, True) for key in page.folders if key != f"{prefix}/")

    def file_names(self, url: str, start: str = "") -> Iterator[str]:
        prefix = folder_prefix(url)[1]
        # S3 starts after the key that it is given, and GCS at it.
        pages = self._pages(url, prefix, "/", after=start[:-1] and prefix + start[:-1])
        names = (file.key[len(prefix) :] for page in pages for file in page.files)
        return (name for name in names if name and name >= start)

    def walk(self, url: str) -> Iterator[str]:
        root, prefix = _bucket_url(url), folder_prefix(url)[1]
        return (root + key for key, _, _ in self._objects(url, prefix) if not key.endswith("/"))

    def sizes(self, url: str) -> dict[str, int]:
        root, prefix = _bucket_url(url), folder_prefix(url)[1]
        return {root + key: size for key, size, _ in self._objects(url, prefix) if not key.endswith("/")}

    def record_versions(self, urls: Sequence[str], versions: Versions) -> None:
        wanted = {
            root: [key for url in some if _can_exist(key := url[len(root) :])]
            for root, some in groupby(sorted(set(urls)), _bucket_url)
        }
        record_objects(versions, self, wanted)

    def sorted_page(self, url: str, prefix: str, after: str, size: int) -> list[Listed]:
        """The first objects of a bucket from about `after` on. None are given if it cannot list them in order."""
        return next(self._pages(url, prefix, "", size, after), Page([], [])).files

    def _objects(self, url: str, prefix: str, page_size: int = 1000) -> Iterator[Listed]:
        return (file for page in self._pages(url, prefix, "", page_size) for file in page.files)

    def _pages(self, url: str, prefix: str, delimiter: str, page_size: int = 1000, after: str = "") -> Iterator[Page]:
        pages = self._list(locate(url)[0], prefix, delimiter, page_size, after)
        while page := self.call(url, lambda: next(pages, None)):
            yield page

    def read(self, url: str, offset: int = 0, length: int | None = None) -> bytes:
        # HTTP has no empty range, and a missing object must still be noticed.
        with closing(Download(self, url, offset, None if length is None else offset + max(length, 1))) as download:
            return download.read(download.left)[:length]

    def open(self, url: str, offset: int = 0) -> BinaryIO:
        return io.BufferedReader(ObjectStream(self, url, offset), _STREAM_BUFFER)

    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes | None]:
        return self.read_versioned(spans, {})

    def read_versioned(self, spans: Sequence[Span], versions: Versions) -> Iterator[bytes | None]:
        # An object too large to download cannot be the one that passed the check.
        return (None if isinstance(data, Ends) else data for data in fetch_spans(self, spans, versions))

    def peek_files(self, urls: Sequence[str]) -> Iterator[bytes | Ends | None]:
        return self.peek_versioned(urls, {})

    def peek_versioned(self, urls: Sequence[str], versions: Versions) -> Iterator[bytes | Ends | None]:
        return fetch_spans(self, [(url, WHOLE_FILE, 0, 0) for url in urls], versions)

    def create(self, url: str, *, flush: Flush = Flush.NEVER) -> AbstractContextManager[Sink]:
        return stream_upload(partial(self._upload, url), partial(self.put, url))

    def put(self, url: str, data: bytes, *, exclusive: bool = False, flush: Flush = Flush.NEVER) -> None:
        mark = new_mark() if exclusive else None
        try:
            self.call(url, partial(self._put, url, data, mark))
        except Refused as refusal:
            if not exclusive or refusal.status != 412:
                raise
            if not self.is_marked(url, mark):
                raise FileExistsError(EEXIST, os.strerror(EEXIST), url) from None

    def flush(self, urls: Iterable[str]) -> None:
        """A request that has been answered is durable."""

    def is_marked(self, url: str, mark: str | None) -> bool:
        with suppress(FileNotFoundError):
            return self.head(url).mark == mark
        return False

    def _download_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        """The bytes of spans that the server cannot join by itself, a few megabytes at a time."""
        steps = [
            (url, start, min(PART_BYTES, offset + length - start), 0)
            for url, offset, length, _ in spans
            for start in range(offset, offset + length, PART_BYTES)
        ]
        for (url, start, length, _), data in zip(steps, self.read_spans(steps)):
            data = self.read(url, start, length) if data is None else data  # Raises for a missing object.
            if len(data) < length:
                raise StorageError(f"{url}: ends before byte {start + length}.\nRun the command again.")
            yield data

    def _upload_spans(self, url: str, spans: Iterable[Span]) -> None:
        with self.create(url) as sink:
            for data in self._download_spans(spans):
                sink.write([data])

    def _log_in(self) -> object:
        return self.client

    def _confirm_missing(self, url: str) -> None:
        """Raise a Failure if what seemed a missing object is a missing bucket."""

    @abstractmethod
    def _get(self, bucket: str, key: str, byte_range: str | None) -> BaseHTTPResponse | None: ...

    @abstractmethod
    def _head(self, url: str) -> Head: ...

    @abstractmethod
    def _list(self, bucket: str, prefix: str, delimiter: str, page_size: int, after: str) -> Iterator[Page]:
        """A generator. Keys up to `after` need not be listed."""

    @abstractmethod
    def _put(self, url: str, data: bytes, mark: str | None) -> None:
        """With a mark, write only if the key is free, and store the mark with the object."""

    @abstractmethod
    def _upload(self, url: str) -> AbstractContextManager[Send]:
        """Takes an object's parts in order. The object appears if the block ends without an exception."""


def _can_exist(key: str) -> bool:
    """Whether a file can have this name. A GET of an empty one would list the bucket."""
    return key not in ("", ".", "..") and key[-1] != "/" and len(key.encode()) <= _LONGEST_KEY
