"""The rules and the bills of particular services: R2, Object Lock, versioned buckets, and GCS's moves and encodings."""

import gzip
import random

import pytest
from botocore.exceptions import ClientError

from shardwright.storage.errors import StorageError
from shardwright.storage.s3 import multipart
from shardwright.storage.s3.client import S3Client
from tests.servers import MINIO, s3_client

MIB = 1 << 20
DATA = random.Random(0).randbytes(21 * MIB)


def stored_spans(store, folder, lengths):
    spans = [(f"{folder}/part{number}", 0, length, 0) for number, length in enumerate(lengths)]
    for number, (url, _, length, _) in enumerate(spans):
        store.put(url, DATA[number:][:length])
    return spans, b"".join(DATA[number : number + length] for number, length in enumerate(lengths))


def test_uneven_spans_are_joined_in_equal_parts(s3, monkeypatch):
    spans, whole = stored_spans(s3.store, s3.url, [17 * MIB + 1, 300, 16 * MIB + 7])
    s3.store.join(f"{s3.url}/joined", spans)
    assert s3.proxy.bytes_served < 9 * MIB
    assert s3.store.read(f"{s3.url}/joined") == whole
    monkeypatch.setattr(s3.store.client, "is_amazon", True)
    with pytest.raises(StorageError, match="same length"):
        s3.store.join(f"{s3.url}/refused", spans)


def test_a_large_object_is_moved_in_equal_parts(s3, monkeypatch):
    monkeypatch.setattr("shardwright.storage.s3.store.COPY_BYTES", 5 * MIB)
    monkeypatch.setattr(multipart, "COPY_BYTES", 5 * MIB)
    (span,), whole = stored_spans(s3.store, s3.url, [11 * MIB + 1])
    s3.store.promote(span[0], f"{s3.url}/moved", len(whole))
    assert s3.proxy.bytes_served < 50_000 and len(s3.proxy.seen("PUT", "partNumber")) == 3
    assert s3.store.read(f"{s3.url}/moved") == whole


def test_amazon_joins_uneven_spans_without_a_download(s3, monkeypatch):
    folder = f"s3://uneven-{s3.name}"
    s3_client(s3.endpoint).create_bucket(Bucket=folder[5:])
    monkeypatch.setattr(s3.store.client, "is_amazon", True)
    spans, whole = stored_spans(s3.store, folder, [5 * MIB + 1, 6 * MIB, 7 * MIB])
    s3.store.join(f"{folder}/joined", spans)
    assert s3.proxy.bytes_served < 50_000
    assert s3.store.read(f"{folder}/joined") == whole


def test_amazon_is_known_by_its_endpoint(monkeypatch):
    """Making a client sends nothing."""
    assert S3Client().is_amazon
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9/s3.amazonaws.com")
    assert not S3Client().is_amazon


@pytest.fixture(params=["s3", MINIO])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def locked(server):
    """The name of a bucket with a default retention."""
    client, name = s3_client(server.endpoint), f"locked-{server.name}"
    client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    client.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    return name


def test_object_lock_takes_every_kind_of_upload(server, locked):
    store, folder = server.store, f"s3://{locked}"
    spans, whole = stored_spans(store, folder, [300, 9 * MIB])
    store.put(f"{folder}/marker", b"", exclusive=True)
    store.join(f"{folder}/joined", spans)
    with store.create(f"{folder}/streamed") as sink:
        sink.write([whole])
    assert store.read(f"{folder}/joined") == store.read(f"{folder}/streamed") == whole


@pytest.mark.parametrize("server", ["s3"], indirect=True)
def test_the_test_server_wants_a_checksum_under_object_lock(server, locked):
    with pytest.raises(ClientError, match="required with Object Lock"):
        server.store.client.boto.put_object(Bucket=locked, Key="file", Body=b"abc")


def test_a_locked_draft_stays_deleted(server, locked):
    url = f"s3://{locked}/_work/drafts/a"
    server.store.put(url, b"abc")
    server.store.delete([url])
    server.store.purge(f"s3://{locked}/_work", ("drafts/",))
    assert server.store.stat(url) is None
    assert len(s3_client(server.endpoint).list_object_versions(Bucket=locked)["Versions"]) == 1


def test_purge_drops_only_old_versions_of_the_named_paths(server):
    store, client, work = server.store, s3_client(server.endpoint), f"{server.url}/_work"
    client.put_bucket_versioning(Bucket=server.name, VersioningConfiguration={"Status": "Enabled"})
    for name in ("drafts/gone", "drafts/live", "theirs") * 2:
        store.put(f"{work}/{name}", b"abc")
    store.delete([f"{work}/drafts/gone", f"{work}/theirs"])
    server.proxy.rule = lambda _: (403, {}, b"<Error><Code>AccessDenied</Code></Error>")
    store.purge(work, ("drafts/",))
    server.proxy.reset()
    store.purge(work, ("drafts/",))
    left = client.list_object_versions(Bucket=server.name)
    assert sorted(version["Key"][6:] for version in left["Versions"]) == ["drafts/live", "theirs", "theirs"]
    assert [marker["Key"] for marker in left["DeleteMarkers"]] == ["_work/theirs"]
    assert store.read(f"{work}/drafts/live") == b"abc"


@pytest.mark.parametrize("fault", [None, "lost reply", (400, {}, b""), (404, {}, b"")], ids=str)
def test_gcs_moves_without_a_copy_where_it_can(gcs, gcs_server, fault):
    gcs.store.put(f"{gcs.url}/a b", b"abc")
    gcs.proxy.spoil_once(fault, "POST", "/moveTo/")
    gcs.store.promote(f"{gcs.url}/a b", f"{gcs.url}/to/c?", 3)
    gcs.store.delete([f"{gcs.url}/a b"])
    assert (list(gcs.store.walk(gcs.url)), gcs.store.read(f"{gcs.url}/to/c?")) == ([f"{gcs.url}/to/c?"], b"abc")
    assert gcs_server.soft_deleted == ([("a b", 3)] if isinstance(fault, tuple) else [])


def test_gcs_uses_up_what_it_joins_and_can_be_asked_again(gcs, gcs_server, monkeypatch):
    spans, whole = stored_spans(gcs.store, gcs.url, range(1, 71))
    url = f"{gcs.url}/joined"
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="503"):
        patch.setenv("SHARDWRIGHT_RETRY_SECONDS", "0")
        gcs.proxy.spoil_once("503", "POST", "joined/compose")
        gcs.store.join(url, spans)
    gcs.proxy.spoil_once("lost reply", "POST", "joined/compose")
    for _ in range(2):
        gcs.store.join(url, spans)
        assert (list(gcs.store.walk(gcs.url)), gcs.store.read(url), gcs_server.soft_deleted) == ([url], whole, [])
    with pytest.raises(StorageError, match="parts are missing"):
        gcs.store.join(f"{gcs.url}/other", spans)


def test_a_large_gzip_encoded_object_comes_without_a_length(gcs):
    url, data = f"{gcs.url}/file", DATA[: 9 * MIB]
    blob, stored = gcs.store.blob(url), gzip.compress(data, 0)
    blob.content_encoding = "gzip"
    blob.upload_from_string(stored)
    assert list(gcs.store.peek_files([url])) == [data]
    gcs.proxy.spoil_once("short", "GET", "/download/")
    assert gcs.store.read(url) == stored and gcs.proxy.faults["short"] == 1
    with gcs.store.open(url, 5) as file:
        assert file.read() == stored[5:]


def test_the_stored_length_is_not_taken_for_that_of_an_unpacked_reply(gcs):
    headers = {"X-Goog-Stored-Content-Encoding": "gzip", "X-Goog-Stored-Content-Length": 2}
    gcs.proxy.rule = lambda _: (200, headers | {"Transfer-Encoding": "chunked"}, b"unpacked")
    with pytest.raises(StorageError, match="does not say how long"):
        gcs.store.read(f"{gcs.url}/file")
