"""Object stores that fail, now and then or for good."""

import gc
import pickle
import random
import threading
import traceback

import pytest

from shardwright.storage import WHOLE_FILE
from shardwright.storage.errors import StorageError, UsageError
from shardwright.storage.remote import retries
from shardwright.storage.tasks import THREADS, run_all
from tests.loopback import free_port
from tests.servers import forget_clients, s3_client

MIB = 1 << 20
DATA = random.Random(0).randbytes(17 * MIB)
DENIED = 403, {}, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def write(store, url, data):
    with store.create(url) as sink:
        sink.write([data])


def operations(store, url):
    return [
        lambda: store.stat(url),
        lambda: list(store.children(url)),
        lambda: list(store.walk(url)),
        lambda: store.read(url),
        lambda: store.open(url),
        lambda: list(store.read_spans([(url, 5, 5, 0)])),
        lambda: list(store.peek_files([url])),
        lambda: store.put(url, b"x", exclusive=True),
        lambda: write(store, url, DATA[: 8 * MIB + 1]),
        lambda: store.join(f"{url}2", [(url, 0, 6 * MIB, 0)]),
        lambda: store.promote(url, f"{url}2", 1),
        lambda: store.delete([url]),
    ]


def assert_everything_fails(store, url, cause):
    for operation in operations(store, url):
        with pytest.raises(StorageError, match=cause) as caught:
            operation()
        error = pickle.loads(pickle.dumps(caught.value))
        assert str(error) == str(caught.value) and str(error).startswith(url)
        assert len(str(error).splitlines()) == 2 and isinstance(caught.value.__context__, StorageError | None)


def unfinished_uploads(bucket):
    """Those that are billed."""
    if bucket.url.startswith("gs"):
        return []
    client = s3_client(bucket.endpoint)

    def listed(**prefix):
        return client.list_multipart_uploads(Bucket=bucket.name, **prefix).get("Uploads", [])

    # Unless it is given a key, MinIO lists the uploads of all buckets.
    return [upload for key in {upload["Key"] for upload in listed()} for upload in listed(Prefix=key)]


def test_a_missing_bucket_is_not_a_missing_file(bucket):
    assert_everything_fails(bucket.store, f"{bucket.url}-typo/file", "the bucket does not exist")


def test_a_refusal_is_not_a_missing_file_and_is_not_retried(bucket):
    assert bucket.store.stat(f"{bucket.url}/file") is next(bucket.store.peek_files([f"{bucket.url}/file"])) is None
    bucket.proxy.rule = lambda _: DENIED
    assert_everything_fails(bucket.store, f"{bucket.url}/file", "answered 403.*\nCheck which")


def test_an_outage(bucket, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_RETRY_SECONDS", "0.05")
    bucket.proxy.rule = lambda _: "503"
    assert_everything_fails(bucket.store, f"{bucket.url}/file", "answered 503.*retrying for")


def test_without_patience_nothing_is_retried(bucket, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_RETRY_SECONDS", "0")
    bucket.proxy.rule = lambda _: "503"
    for operation in operations(bucket.store, f"{bucket.url}/file"):
        bucket.proxy.requests.clear()
        with pytest.raises(StorageError):
            operation()
        assert len(bucket.proxy.requests) == 1


def test_waiting_reads_are_dropped_when_one_fails(gcs):
    gcs.proxy.rule = lambda seen: DENIED if "/first" in seen.path else "503"
    with pytest.raises(StorageError, match="403"):
        list(gcs.store.peek_files([f"{gcs.url}/first", *[f"{gcs.url}/other"] * 5000]))
    # This needs every thread of the pool, so it shows that none is still retrying.
    everyone = threading.Barrier(THREADS)
    run_all(lambda _: everyone.wait(30), range(THREADS))
    assert not everyone.broken


def test_nothing_listens(bucket, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_RETRY_SECONDS", "0")
    for variable in ("AWS_ENDPOINT_URL_S3", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    assert_everything_fails(bucket.store, f"{bucket.url}/file", "Connection refused")


def test_a_silent_server_is_asked_again(bucket, monkeypatch):
    monkeypatch.setattr(retries, "_MIN_READ_TIMEOUT", 0)
    monkeypatch.setenv("SHARDWRIGHT_RETRY_SECONDS", "3")
    url = f"{bucket.url}/file"
    bucket.proxy.spoil_once("stall", "POST" if url.startswith("gs") else "PUT")
    bucket.store.put(url, b"abc")
    assert bucket.store.read(url) == b"abc"
    bucket.proxy.spoil_once("stall", "GET")
    assert (bucket.store.read(url), bucket.proxy.faults["stall"]) == (b"abc", 2)


def test_everything_survives_frequent_faults(bucket):
    store, root = bucket.store, bucket.url
    bucket.proxy.spoil(0.3, seed=1)
    files = {f"{root}/small/{number:02}": DATA[number : 1000 * number] for number in range(25)}
    for url, data in files.items():
        store.put(url, data, exclusive=True)
    assert list(store.walk(f"{root}/small")) == list(files)
    assert list(store.read_spans([(url, WHOLE_FILE, 0, 0) for url in files])) == list(files.values())
    write(store, f"{root}/large", DATA)
    store.join(f"{root}/joined", [(f"{root}/large", 0, len(DATA), 0), (f"{root}/small/09", 0, 8991, 0)])
    store.promote(f"{root}/joined", f"{root}/moved", store.stat(f"{root}/joined").size)
    store.delete([f"{root}/joined"])
    with store.open(f"{root}/moved") as file:
        assert b"".join(iter(lambda: file.read(100_000), b"")) == DATA + DATA[9:9000]
    store.delete([*files, f"{root}/large"])
    assert list(store.walk(root)) == [f"{root}/moved"]
    assert len(bucket.proxy.faults) >= 4


def test_a_lost_reply_is_no_conflict_unless_another_writer_won(bucket):
    url = f"{bucket.url}/lock"
    method = "POST" if url.startswith("gs") else "PUT"
    bucket.proxy.spoil_once("lost reply", method)
    bucket.store.put(url, b"same", exclusive=True)
    bucket.proxy.spoil_once("lost reply", method)
    with pytest.raises(FileExistsError):
        bucket.store.put(url, b"same", exclusive=True)
    assert bucket.proxy.faults["lost reply"] == 2


def test_an_upload_whose_last_reply_is_lost_has_succeeded(bucket):
    def rule(seen):
        last = "x-goog-hash" in seen.headers or (seen.method == "POST" and "uploadId" in seen.path)
        if last and bucket.proxy.faults:
            return (404, {}, b"<Error><Code>NoSuchUpload</Code></Error>") if seen.method == "POST" else None
        return "lost reply" if last else None

    bucket.proxy.rule = rule
    write(bucket.store, f"{bucket.url}/file", DATA[: 9 * MIB])
    assert bucket.store.read(f"{bucket.url}/file") == DATA[: 9 * MIB] and bucket.proxy.faults


def test_a_failed_upload_is_aborted_and_its_address_kept_secret(bucket):
    bucket.proxy.rule = lambda seen: DENIED if seen.method == "PUT" else None
    with pytest.raises(StorageError, match="403") as caught:
        write(bucket.store, f"{bucket.url}/file", DATA)
    assert "session-secret" not in "".join(traceback.format_exception(caught.value))
    assert unfinished_uploads(bucket) == list(bucket.store.walk(bucket.url)) == []


def test_an_upload_that_cannot_even_be_aborted_never_appears(bucket, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_RETRY_SECONDS", "0")
    bucket.proxy.rule = lambda seen: "reset" if seen.method == "DELETE" else None
    with pytest.raises(KeyboardInterrupt), bucket.store.create(f"{bucket.url}/file") as sink:
        sink.write([DATA])
        raise KeyboardInterrupt
    del sink
    gc.collect()
    assert bucket.proxy.seen("POST") and bucket.store.stat(f"{bucket.url}/file") is None


def test_an_upload_that_gcs_has_forgotten_is_no_missing_file(gcs):
    gcs.proxy.rule = lambda seen: (404, {}, b"") if seen.method == "PUT" else None
    with pytest.raises(StorageError, match="gave up the upload"):
        write(gcs.store, f"{gcs.url}/file", DATA)


def test_an_outage_that_meets_many_writers_is_outlasted(bucket):
    """boto3's standard retry mode would run out of retries here."""
    bucket.proxy.rule = lambda _: "503" if len(bucket.proxy.requests) <= 2 * THREADS else None
    urls = [f"{bucket.url}/{number:02}" for number in range(THREADS)]
    run_all(lambda url: bucket.store.put(url, b""), urls)
    assert list(bucket.store.walk(bucket.url)) == urls


def test_an_outage_does_not_hold_up_an_abort(s3):
    s3.proxy.rule = lambda seen: {"PUT": DENIED, "DELETE": "503"}.get(seen.method)
    with pytest.raises(StorageError, match="403"):
        write(s3.store, f"{s3.url}/file", DATA[: 9 * MIB])
    assert len(s3.proxy.seen("DELETE")) == 3


def test_s3_repeats_a_conditional_write_that_met_another(s3):
    s3.proxy.spoil_once((409, {}, b"<Error><Code>ConditionalRequestConflict</Code></Error>"), "PUT")
    s3.store.put(f"{s3.url}/lock", b"mine", exclusive=True)
    assert (len(s3.proxy.seen("PUT")), s3.store.read(f"{s3.url}/lock")) == (2, b"mine")


def test_a_span_that_is_too_short_fails_the_join(bucket):
    bucket.store.put(f"{bucket.url}/part", DATA[: 6 * MIB])
    spans = [(f"{bucket.url}/part", 0, 6 * MIB, 0), (f"{bucket.url}/part", 6 * MIB - 5, 10, 0)]
    with pytest.raises(StorageError, match="part: ends before"):
        bucket.store.join(f"{bucket.url}/joined", spans)
    assert (list(bucket.store.walk(bucket.url)), unfinished_uploads(bucket)) == ([f"{bucket.url}/part"], [])


@pytest.mark.parametrize("replacement", [DATA[1 : MIB + 1], b"", None], ids=["same size", "shorter", "deleted"])
def test_a_stream_never_mixes_two_versions(bucket, replacement):
    url = f"{bucket.url}/file"
    bucket.store.put(url, DATA[:MIB])
    with bucket.store.open(url) as file:
        assert file.read(10) == DATA[:10]
        bucket.store.delete([url]) if replacement is None else bucket.store.put(url, replacement)
        with pytest.raises(StorageError, match="changed while it was being read"):
            file.read()


def test_s3_reports_a_key_that_a_batch_did_not_delete(s3):
    def answer(code):
        return 200, {}, f"<DeleteResult><Error><Key>b</Key><Code>{code}</Code></Error></DeleteResult>".encode()

    s3.store.put(f"{s3.url}/b", b"")
    s3.proxy.rule = lambda seen: answer("AccessDenied") if seen.method == "POST" else DENIED
    with pytest.raises(StorageError, match="/b: the store answered 403"):
        s3.store.delete([f"{s3.url}/a", f"{s3.url}/b"])
    s3.proxy.spoil_once(answer("InternalError"), "POST")
    s3.store.delete([f"{s3.url}/a", f"{s3.url}/b"])
    assert s3.store.stat(f"{s3.url}/b") is None


def test_s3_stat_where_only_listing_can_say_that_a_key_is_missing(s3):
    s3.store.put(f"{s3.url}/folder/file", b"abc")
    s3.proxy.rule = lambda seen: DENIED if seen.method == "HEAD" else None
    assert s3.store.stat(f"{s3.url}/folder").is_dir and s3.store.stat(f"{s3.url}/fold") is None


@pytest.mark.parametrize("value", ["soon", "-1", "nan", "inf"])
def test_a_bad_retry_time_is_refused(gcs, monkeypatch, value):
    monkeypatch.setenv("SHARDWRIGHT_RETRY_SECONDS", value)
    forget_clients()
    with pytest.raises(UsageError, match="number of seconds"):
        gcs.store.stat(f"{gcs.url}/file")
