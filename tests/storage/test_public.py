"""Public buckets, read without credentials."""

import os

import pytest

from shardwright.storage.errors import StorageError
from tests.storage.public import open_to_the_public


@pytest.fixture
def filled(bucket):
    bucket.store.put(f"{bucket.url}/data/file", b"abc")
    return bucket


def test_everything_that_reads_works_unsigned(filled, monkeypatch):
    open_to_the_public(filled, monkeypatch)
    store, url = filled.store, f"{filled.url}/data/file"
    assert [store.read(url, start) for start in range(3)] == [b"abc", b"bc", b"c"]
    assert filled.proxy.requests[-1].headers["user-agent"] == "shardwright"
    assert (store.stat(url).size, store.stat(f"{url}2"), list(store.walk(filled.url))) == (3, None, [url])
    assert list(store.peek_files([url, f"{url}2"])) == [b"abc", None]
    assert not any("authorization" in seen.headers for seen in filled.proxy.requests)


def test_a_private_bucket_asks_for_credentials(filled, monkeypatch):
    open_to_the_public(filled, monkeypatch, reading=False)
    store = filled.store
    for call in (store.read, store.stat, lambda url: list(store.walk(url))):
        with pytest.raises(StorageError, match=r"credentials were found, and the bucket does not let.*\n(Set|Run)"):
            call(f"{filled.url}/data/file")


def test_no_write_is_sent_even_if_anyone_may_write(filled, monkeypatch):
    open_to_the_public(filled, monkeypatch)
    store, url = filled.store, f"{filled.url}/data/file"

    def stream():
        with store.create(url) as sink:
            sink.write([bytes(20 << 20)])

    for write in (
        lambda: store.put(url, b"x"),
        lambda: store.delete([url]),
        lambda: store.promote(url, f"{url}2", 1),
        stream,
    ):
        with pytest.raises(StorageError, match="credentials were found, and writing needs some"):
            write()
    assert {seen.method for seen in filled.proxy.requests} <= {"GET", "HEAD"}


def test_an_unsigned_request_follows_the_bucket_to_its_region(s3, monkeypatch):
    s3.store.put(f"{s3.url}/file", b"abc")
    open_to_the_public(s3, monkeypatch)
    moved = 301, {"x-amz-bucket-region": "eu-west-2"}, b"<Error><Code>PermanentRedirect</Code></Error>"
    s3.proxy.spoil_once(moved, "GET")
    assert [s3.store.read(f"{s3.url}/file") for _ in range(3)] == [b"abc"] * 3
    assert [seen.headers.get("authorization") for seen in s3.proxy.requests] == [None] * 4


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": "key", "AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}, "have expired"),
        ({"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": ""}, "could not be loaded"),
        ({"AWS_PROFILE": "gone"}, "Check AWS_PROFILE"),
    ],
)
def test_broken_aws_credentials_do_not_count_as_none(s3, monkeypatch, variables, message):
    open_to_the_public(s3, monkeypatch)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StorageError, match=message):
        s3.store.read(f"{s3.url}/file")
    assert not s3.proxy.requests


def test_a_token_that_the_store_calls_expired_is_not_dropped(s3):
    s3.proxy.rule = lambda _: (400, {}, b"<Error><Code>ExpiredToken</Code></Error>")
    with pytest.raises(StorageError, match=r"not accepted \(ExpiredToken\)"):
        s3.store.read(f"{s3.url}/file")
    assert all("authorization" in seen.headers for seen in s3.proxy.requests)


def test_a_damaged_gcloud_login_does_not_count_as_none(gcs, monkeypatch, tmp_path):
    open_to_the_public(gcs, monkeypatch)
    (tmp_path / "application_default_credentials.json").write_text("{")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    with pytest.raises(StorageError, match="no usable Google credentials"):
        gcs.store.read(f"{gcs.url}/file")
    assert not gcs.proxy.requests


def test_without_a_listing_files_are_read_by_name_and_no_folder_seems_empty(filled, monkeypatch):
    open_to_the_public(filled, monkeypatch, listing=False)
    store, url = filled.store, f"{filled.url}/data/file"
    assert (store.stat(url).size, store.read(url), store.stat(f"{url}.idx")) == (3, b"abc", None)
    for call in (store.children, store.walk, lambda folder: store.peek_files([f"{folder}/gone.jpg"])):
        with pytest.raises(StorageError, match="does not let the public read or list this"):
            list(call(f"{filled.url}/data"))


def test_away_from_the_clouds_no_metadata_service_is_asked_for_a_public_read(filled, monkeypatch):
    open_to_the_public(filled, monkeypatch)
    monkeypatch.setattr("shardwright.storage.s3.login._VENDOR_FILE", os.devnull)
    monkeypatch.setattr("shardwright.storage.gcs.login._PRODUCT_FILE", os.devnull)
    for search in ("botocore.credentials.InstanceMetadataProvider.load", "google.auth.default"):
        monkeypatch.setattr(search, lambda *_, **__: pytest.fail("it looked for a role"))
    assert filled.store.read(f"{filled.url}/data/file") == b"abc"
