"""Amazon S3 and stores that speak its protocol, through boto3."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby, islice
from typing import Any

from urllib3 import BaseHTTPResponse

from shardwright.storage.base import Span
from shardwright.storage.errors import StorageError
from shardwright.storage.remote.listing import Head, Listed
from shardwright.storage.remote.retries import Failure, Refused
from shardwright.storage.remote.store import WRITE_MARK, Page, RemoteStore, folder_prefix, locate, new_mark
from shardwright.storage.s3.client import S3Client, content_md5, explain
from shardwright.storage.s3.multipart import COPY_BYTES, equal_parts, total_length, uneven_parts
from shardwright.storage.tasks import in_background, run_all

_DELETES_PER_REQUEST, _DELETES_AT_ONCE = 1000, 4
_COPIES_AT_ONCE = 12
# Limits the parts that are downloaded to be joined.
_BYTES_IN_FLIGHT = 256 << 20


class S3Store(RemoteStore[S3Client]):
    version_header = "ETag"
    connect = S3Client
    explain = staticmethod(explain)

    def request(self, operation: str, url: str, **parameters: Any) -> Any:
        """One of boto3's operations on an object."""
        return self.call(url, lambda: getattr(self.client.boto, operation)(**_address(url), **parameters))

    def walk(self, url: str) -> Iterator[str]:
        return iter(sorted(super().walk(url))) if _is_directory_bucket(locate(url)[0]) else super().walk(url)

    def file_names(self, url: str, start: str = "") -> Iterator[str]:
        if _is_directory_bucket(locate(url)[0]):
            return iter(sorted(name for name in super().file_names(url) if name >= start))
        return super().file_names(url, start)

    def sorted_page(self, url: str, prefix: str, after: str, size: int) -> list[Listed]:
        return [] if _is_directory_bucket(locate(url)[0]) else super().sorted_page(url, prefix, after, size)

    def join(self, url: str, spans: Sequence[Span]) -> None:
        parts = (uneven_parts if self.call(url, lambda: self.client.is_amazon) else equal_parts)(spans)
        downloaded = [part for part in parts if isinstance(part, list)]
        if len(parts) == len(downloaded) < 2:
            return self._upload_spans(url, spans)
        fitting = _BYTES_IN_FLIGHT // max(map(total_length, downloaded), default=1)
        with self._upload(url, at_once=max(min(_COPIES_AT_ONCE, fitting), 2)) as send:
            for part in parts:
                send(b"".join(self._download_spans(part)) if isinstance(part, list) else part)

    def delete(self, urls: Iterable[str]) -> None:
        def delete_batch(batch: list[str]) -> None:
            # boto3 does not retry the keys that fail within a batch.
            for key in self._delete_objects(batch[0], [{"Key": locate(url)[1]} for url in batch]):
                self.request("delete_object", f"s3://{locate(batch[0])[0]}/{key}")

        by_bucket = groupby(urls, key=lambda url: locate(url)[0])
        run_all(delete_batch, (batch for _, run in by_bucket for batch in _batches(run)), _DELETES_AT_ONCE)

    def tidy(self, url: str) -> None:
        def abort(upload: dict[str, str]) -> None:
            with suppress(Refused):
                target = f"s3://{locate(url)[0]}/{upload['Key']}"
                self.request("abort_multipart_upload", target, UploadId=upload["UploadId"])

        # Both need permissions that a writer often lacks. An unfinished upload costs storage but harms no dataset.
        with suppress(Refused):
            run_all(abort, self._list_all("list_multipart_uploads", url).get("Uploads", []))

    def purge(self, url: str, starts: tuple[str, ...]) -> None:
        ours = tuple(folder_prefix(url)[1] + start for start in starts)

        def remove(versions: list[dict[str, Any]]) -> set[str]:
            """Gives the keys of those that stay."""
            # While versioning is suspended, "null" is also the version of whatever is written next.
            staying = {version["Key"] for version in versions if version["VersionId"] == "null"}
            named = [
                {"Key": one["Key"], "VersionId": one["VersionId"]} for one in versions if one["Key"] not in staying
            ]
            return staying.union(*(self._delete_objects(url, batch) for batch in _batches(iter(named))))

        # A writer may lack the permissions, and some stores have no versions.
        with suppress(Refused):
            listing = self._list_all("list_object_versions", url)
            versions, markers = (
                [item for item in listing.get(kind, []) if item["Key"].startswith(ours)]
                for kind in ("Versions", "DeleteMarkers")
            )
            locked = remove([version for version in versions if not version["IsLatest"]])
            # Without its marker, a version that is locked would come back to life.
            remove([marker for marker in markers if marker["Key"] not in locked])

    def _list_all(self, operation: str, url: str) -> Any:
        bucket, prefix = folder_prefix(url)
        paginator = self.call(url, lambda: self.client.boto.get_paginator(operation))
        return self.call(url, paginator.paginate(Bucket=bucket, Prefix=prefix).build_full_result)

    def _delete_objects(self, url: str, objects: list[dict[str, str]]) -> list[str]:
        """Delete from the URL's bucket, and give the keys that were not deleted."""
        request = {"Bucket": locate(url)[0], "Delete": {"Objects": objects, "Quiet": True}}
        reply = self.call(url, lambda: self.client.boto.delete_objects(**request))
        return [error["Key"] for error in reply.get("Errors", []) if error["Code"] != "NoSuchKey"]

    def _log_in(self) -> object:
        return (credentials := self.client.credentials) and credentials.get_frozen_credentials()

    def _get(self, bucket: str, key: str, byte_range: str | None) -> BaseHTTPResponse | None:
        return self.client.get(bucket, key, byte_range)

    def _head(self, url: str) -> Head:
        reply = self.client.boto.head_object(**_address(url))
        metadata = {name.lower(): value for name, value in reply.get("Metadata", {}).items()}
        return Head(reply["ContentLength"], _version(reply), metadata.get(WRITE_MARK))

    def _list(self, bucket: str, prefix: str, delimiter: str, page_size: int, after: str) -> Iterator[Page]:
        given = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter, "MaxKeys": page_size, "StartAfter": after}
        paginator = self.client.boto.get_paginator("list_objects_v2")
        for reply in paginator.paginate(**{name: value for name, value in given.items() if value}):
            if reply.get("IsTruncated", True) and not reply.get("NextContinuationToken"):
                raise Failure("the reply is not a whole S3 listing", "Check the endpoint.")
            files = [Listed(file["Key"], file["Size"], _version(file)) for file in reply.get("Contents", [])]
            yield Page(files, [folder["Prefix"] for folder in reply.get("CommonPrefixes", [])])

    def _put(self, url: str, data: bytes, mark: str | None) -> None:
        condition = {"IfNoneMatch": "*", "Metadata": {WRITE_MARK: mark}} if mark else {}
        self.client.boto.put_object(**_address(url), Body=data, **condition, **_checksum(url, data))

    def promote(self, draft: str, target: str, size: int) -> None:
        if size > COPY_BYTES:
            self.join(target, [(draft, 0, size, 0)])
        else:
            self._copy("copy_object", target, draft)

    def _copy(self, operation: str, target: str, source: str, **parameters: Any) -> Any:
        try:
            return self.request(operation, target, CopySource=_address(source), **parameters)
        except FileNotFoundError as error:
            error.filename = source
            raise

    @contextmanager
    def _upload(self, url: str, at_once: int = 3) -> Iterator[Callable[[bytes | Span], None]]:
        """A multipart upload. boto3's managed transfer cannot join objects, take pushed bytes or send Content-MD5."""
        mark = new_mark()
        upload = {"UploadId": self.request("create_multipart_upload", url, Metadata={WRITE_MARK: mark})["UploadId"]}
        parts: list[dict[str, Any]] = []

        def send(part: dict[str, Any], content: bytes | Span) -> None:
            if isinstance(content, bytes):
                reply = self.request("upload_part", url, Body=content, **upload, **part, **_checksum(url, content))
            else:
                source, offset, length, _ = content
                byte_range = {"CopySourceRange": f"bytes={offset}-{offset + length - 1}"}
                reply = self._copy("upload_part_copy", url, source, **byte_range, **upload, **part)["CopyPartResult"]
            part["ETag"] = reply["ETag"]

        def add(content: bytes | Span) -> None:
            parts.append({"PartNumber": len(parts) + 1})
            start(send, parts[-1], content)

        try:
            with in_background(at_once) as start:
                yield add
            try:
                self.request("complete_multipart_upload", url, MultipartUpload={"Parts": parts}, **upload)
            except Refused:
                # The upload is gone if an earlier attempt completed it and only the reply was lost.
                if not self.is_marked(url, mark):
                    raise
        except BaseException:
            with suppress(StorageError, FileNotFoundError):
                self.retry(url, partial(self.client.boto.abort_multipart_upload, **_address(url), **upload), limit=0)
            raise


def _batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(items, _DELETES_PER_REQUEST)), [])


def _is_directory_bucket(bucket: str) -> bool:
    """These list in no order, and take no Content-MD5."""
    return bucket.endswith("--x-s3")


def _checksum(url: str, data: bytes) -> dict[str, Any]:
    """Object Lock refuses an upload without one. Over HTTPS, it takes the place of the signature's SHA-256."""
    return {} if _is_directory_bucket(locate(url)[0]) else {"ContentMD5": content_md5(data)}


def _version(described: dict[str, str]) -> str:
    """Some stores quote the ETag in a header and not in a listing."""
    return described.get("ETag", "").strip('"')


def _address(url: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), locate(url)))
