"""Google Cloud Storage, through google-cloud-storage."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import quote

from google.api_core.exceptions import Forbidden, NotFound
from google.cloud.storage.fileio import BlobWriter
from urllib3 import BaseHTTPResponse

from shardwright.storage.base import Span
from shardwright.storage.errors import StorageError
from shardwright.storage.gcs.client import GcsClient, explain, reply_failure, retrying
from shardwright.storage.remote.connections import small_body
from shardwright.storage.remote.listing import Head, Listed
from shardwright.storage.remote.retries import Refused, missing_bucket
from shardwright.storage.remote.store import WRITE_MARK, Page, RemoteStore, locate
from shardwright.storage.remote.uploads import PART_BYTES, Send
from shardwright.storage.tasks import in_background, run_all

_MOST_SOURCES = 32
_CONTENT_TYPE = "application/octet-stream"
_LISTED = "items(name,size,generation),prefixes,nextPageToken"


class GcsStore(RemoteStore[GcsClient]):
    version_header = "X-Goog-Generation"
    connect = GcsClient
    explain = staticmethod(explain)

    def blob(self, url: str) -> Any:
        bucket, key = locate(url)
        blob = self.client.library.bucket(bucket).blob(key)
        blob.content_type = _CONTENT_TYPE
        return blob

    def join(self, url: str, spans: Sequence[Span]) -> None:
        """Soft delete would bill the sources for a week, but not if the request that composes them deletes them."""
        sources = [source for source, _, length, _ in spans if length]
        if not sources or len(set(sources)) < len(sources) or any(offset for _, offset, _, _ in spans):
            return self._upload_spans(url, spans)
        names = (f"{url}.{number}.tmp" for number in count())
        while len(sources) > _MOST_SOURCES:
            groups = {next(names): sources[at : at + _MOST_SOURCES] for at in range(0, len(sources), _MOST_SOURCES)}
            run_all(lambda group: self._compose(*group), groups.items())
            sources = list(groups)
        self._compose(url, sources)
        if not self._holds(url, sum(length for _, _, length, _ in spans)):
            raise StorageError(f"{url}: some of its parts are missing.\nRun the command again.")

    def delete(self, urls: Iterable[str]) -> None:
        """One request each, since the library does not retry a batch."""

        def delete_one(url: str) -> None:
            with suppress(FileNotFoundError):
                self.call(url, lambda: self.blob(url).delete(**retrying()))

        run_all(delete_one, urls)

    def tidy(self, url: str) -> None:
        """An unfinished resumable upload cannot be listed, costs nothing, and expires after a week."""

    def _compose(self, url: str, sources: list[str]) -> None:
        # An earlier try may have used them up. It gave its results the same names.
        with suppress(FileNotFoundError):
            self.call(
                url,
                lambda: self.blob(url).compose([*map(self.blob, sources)], delete_source_objects=True, **retrying()),
            )

    def promote(self, draft: str, target: str, size: int) -> None:
        """A true move leaves nothing for soft delete to bill. Emulators may not have it."""
        old, new = self.call(draft, lambda: (self.blob(draft), self.blob(target)))
        with suppress(Refused, FileNotFoundError):
            self.call(draft, partial(old.bucket.move_blob, old, new.name, **retrying()))
            return
        # A try whose reply was lost has moved it.
        if not self._holds(draft, size) and self._holds(target, size):
            return
        token = None
        while token := self.call(draft, partial(new.rewrite, old, token, **retrying()))[0]:
            pass

    def _holds(self, url: str, size: int) -> bool:
        with suppress(FileNotFoundError):
            return self.head(url).size == size
        return False

    def _confirm_missing(self, url: str) -> None:
        """A 404 does not reliably say what is missing, so a bucket is looked for the first time it gives one."""
        if (bucket := locate(url)[0]) not in self.client.buckets:
            try:
                next(self._list(bucket, "", "", 1, ""))
            except NotFound:
                raise missing_bucket() from None
            except Forbidden:
                pass
            self.client.buckets.add(bucket)

    def _get(self, bucket: str, key: str, byte_range: str | None) -> BaseHTTPResponse | None:
        path = f"/download/storage/v1/b/{quote(bucket, safe='')}/o/{quote(key, safe='')}?alt=media"
        # Without this header an object stored with Content-Encoding gzip is unpacked, and the range is ignored.
        response = self.client.get(path, {"Accept-Encoding": "gzip"} | ({"Range": byte_range} if byte_range else {}))
        if response.status in (200, 206):
            self.client.buckets.add(bucket)
            return response
        failure = reply_failure(response.status, small_body(response))
        if failure.status == 416:
            return None
        raise failure

    def _head(self, url: str) -> Head:
        (blob := self.blob(url)).reload(**retrying())
        return Head(blob.size or 0, str(blob.generation), (blob.metadata or {}).get(WRITE_MARK))

    def _list(self, bucket: str, prefix: str, delimiter: str, page_size: int, after: str) -> Iterator[Page]:
        given = {"prefix": prefix, "delimiter": delimiter or None, "start_offset": after or None, "fields": _LISTED}
        for page in self.client.library.list_blobs(bucket, page_size=page_size, **given, **retrying()).pages:
            yield Page([Listed(blob.name, blob.size or 0, str(blob.generation)) for blob in page], list(page.prefixes))

    def _put(self, url: str, data: bytes, mark: str | None) -> None:
        blob = self.blob(url)
        if mark:
            blob.metadata = {WRITE_MARK: mark}
        condition = 0 if mark else None
        blob.upload_from_string(data, _CONTENT_TYPE, if_generation_match=condition, checksum="crc32c", **retrying())

    @contextmanager
    def _upload(self, url: str) -> Iterator[Send]:
        """One that fails is left to expire, which costs nothing."""
        writer = self.call(url, lambda: _Writer(self.blob(url), PART_BYTES, checksum="crc32c", **retrying()))
        try:
            with in_background(at_once=1) as start:
                yield lambda data: start(self.call, url, partial(writer.write, data))
            self.call(url, writer.close)
        except FileNotFoundError:
            raise StorageError(f"{url}: the store gave up the upload.\nRun the command again.") from None


class _Writer(BlobWriter):  # type: ignore[misc]
    def __del__(self) -> None:
        """The inherited one would close the writer, and so publish a truncated object."""
