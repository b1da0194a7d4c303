"""What reading and writing cost on an object store, and the limits of S3 and GCS."""

import gzip
import multiprocessing
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.formats.limits import MAX_RECORD_BYTES
from shardwright.storage import WHOLE_FILE, Ends, Entry
from shardwright.storage.remote import spans
from shardwright.storage.remote.uploads import streamed_part_size
from shardwright.storage.s3.multipart import equal_parts, total_length, uneven_parts
from shardwright.storage.tasks import run_all
from tests.servers import s3_client

MIB = 1 << 20
DATA = random.Random(0).randbytes(12 * MIB)


def test_one_get_an_object_and_one_put_a_small_file(bucket):
    urls = [f"{bucket.url}/{number}" for number in range(20)]
    for url in urls:
        with bucket.store.create(url) as sink:
            sink.write([url.encode()])
    assert len(bucket.proxy.requests) == 20
    assert list(bucket.store.peek_files(urls)) == [url.encode() for url in urls]
    assert len(list(bucket.store.read_spans([(url, WHOLE_FILE, len(url), 0) for url in urls * 3]))) == 60
    assert len(bucket.proxy.requests) == 60


def test_neighbouring_ranges_are_merged_and_exact(bucket):
    url = f"{bucket.url}/archive"
    bucket.store.put(url, DATA[: 2 * MIB])
    offsets = [MIB, *random.Random(0).sample(range(512, 200_000, 2000), 100)]
    assert list(bucket.store.read_spans([(url, at, 1000, 0) for at in offsets])) == [
        DATA[at : at + 1000] for at in offsets
    ]
    assert sorted(seen.headers["range"] for seen in bucket.proxy.seen("GET")) == [
        "bytes=1048576-1049575",
        "bytes=512-199511",
    ]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(-1, 40 * MIB), st.integers(0, 9 * MIB), st.just(0))))
def test_every_span_is_served_by_one_fetch_that_covers_it(asked):
    fetches = list(spans.plan_fetches(asked))
    assert sorted(member for fetch in fetches for member in fetch.members) == list(range(len(asked)))
    assert [min(fetch.members) for fetch in fetches] == sorted(min(fetch.members) for fetch in fetches)
    for fetch in fetches:
        for url, offset, length, _ in (asked[member] for member in fetch.members):
            assert url == fetch.url and (offset == WHOLE_FILE) == (fetch.start == WHOLE_FILE)
            assert fetch.start <= offset and offset + length <= fetch.start + fetch.length


def test_reading_ahead_is_bounded(gcs, monkeypatch):
    monkeypatch.setattr(spans, "BYTES_IN_FLIGHT", 4 * MIB)
    urls = [f"{gcs.url}/{number}" for number in range(30)]
    run_all(lambda url: gcs.store.put(url, DATA[: 2 * MIB]), urls, 2)
    for stream in (gcs.store.peek_files(urls), gcs.store.read_spans([(url, 0, 2 * MIB, 0) for url in urls])):
        gcs.proxy.reset()
        assert next(stream) == DATA[: 2 * MIB]
        time.sleep(0.2)  # Time to read further, if it were going to.
        assert len(gcs.proxy.requests) <= 4
        assert all(data == DATA[: 2 * MIB] for data in stream)
        assert len(gcs.proxy.requests) == 30


def test_an_object_over_the_record_limit_is_not_downloaded(bucket):
    # The body never comes, so any attempt to read it would end in an error.
    bucket.proxy.rule = lambda _: (200, {"Content-Length": MAX_RECORD_BYTES + 1}, b"", 0)
    assert list(bucket.store.peek_files([f"{bucket.url}/huge"])) == [Ends(b"", b"", MAX_RECORD_BYTES + 1, 0)]
    assert len(bucket.proxy.requests) == 1


def test_a_stream_fetches_little_for_a_small_read_and_few_ranges_for_a_long_one(bucket):
    url = f"{bucket.url}/archive"
    bucket.store.put(url, DATA)
    bucket.proxy.reset()
    with bucket.store.open(url, 5 * MIB) as file:
        assert file.read(100) == DATA[5 * MIB :][:100]
        assert bucket.proxy.bytes_served <= 128 << 10
        file.seek(0)
        while file.read(512):
            file.seek(100_000, 1)
    assert len(bucket.proxy.requests) <= 6


def test_a_server_that_ignores_ranges(bucket):
    bucket.proxy.rule = lambda _: (200, {}, DATA[:1000])
    url = f"{bucket.url}/file"
    assert [bucket.store.read(url, at, 10) for at in (0, 995, 2000)] == [DATA[:10], DATA[995:1000], b""]


def test_gzip_encoded_objects(gcs):
    url, stored = f"{gcs.url}/file", gzip.compress(DATA[:5000])
    blob = gcs.store.blob(url)
    blob.content_encoding = "gzip"
    blob.upload_from_string(stored)
    assert (gcs.store.stat(url).size, gcs.store.read(url, 100, 50)) == (len(stored), stored[100:150])
    with gcs.store.open(url) as file:
        assert file.read() == stored
    assert (
        list(gcs.store.peek_files([url])) == list(gcs.store.read_spans([(url, WHOLE_FILE, 5000, 0)])) == [DATA[:5000]]
    )


def test_folder_markers_are_not_files(bucket):
    for key in ("d/", "d/empty/", "d/file"):
        bucket.store.put(f"{bucket.url}/{key}", b"")
    folder = f"{bucket.url}/d"
    assert list(bucket.store.walk(folder)) == [f"{folder}/file"]
    assert sorted(bucket.store.children(folder)) == [
        Entry(f"{folder}/empty", 0, True),
        bucket.store.stat(f"{folder}/file"),
    ]


def test_listings_are_paged_lazily_and_deletes_batched(bucket, monkeypatch):
    store, list_page = bucket.store, bucket.store._list
    monkeypatch.setattr(store, "_list", lambda name, prefix, cut, _, after: list_page(name, prefix, cut, 4, after))
    monkeypatch.setattr("shardwright.storage.s3.store._DELETES_PER_REQUEST", 10)
    urls = sorted(f"{bucket.url}/d/{number}{below}" for number in range(9) for below in ("a", "b/c"))
    run_all(lambda url: store.put(url, b""), urls, 4)
    bucket.proxy.reset()
    walk = store.walk(f"{bucket.url}/d")
    assert (next(walk), len(bucket.proxy.requests)) == (urls[0], 1)
    assert list(walk) == urls[1:]
    assert sorted(entry.url for entry in store.children(f"{bucket.url}/d")) == [url.removesuffix("/c") for url in urls]
    bucket.proxy.reset()
    assert (list(store.file_names(f"{bucket.url}/d", "8a")), len(bucket.proxy.requests)) == (["8a"], 1)
    bucket.proxy.reset()
    store.delete(urls)
    assert len(bucket.proxy.requests) == (2 if bucket.url.startswith("s3") else len(urls))
    assert list(store.walk(bucket.url)) == []


def test_joining_and_moving_download_nothing(bucket, monkeypatch):
    for module in ("s3.store", "s3.multipart"):
        monkeypatch.setattr(f"shardwright.storage.{module}.COPY_BYTES", 5 * MIB)
    store, parts = bucket.store, [(f"{bucket.url}/part{number}", 0, 6 * MIB, 0) for number in range(2)]
    for url, *_ in parts:
        store.put(url, DATA[: 6 * MIB])
    store.join(f"{bucket.url}/joined", parts)
    store.promote(f"{bucket.url}/joined", f"{bucket.url}/moved", 12 * MIB)
    assert bucket.proxy.bytes_served < 50_000
    assert store.read(f"{bucket.url}/moved") == DATA[: 6 * MIB] * 2


def test_gcs_composes_in_several_rounds(gcs, monkeypatch):
    monkeypatch.setattr("shardwright.storage.gcs.store._MOST_SOURCES", 3)
    run_all(lambda number: gcs.store.put(f"{gcs.url}/part{number}", bytes([number])), range(29))
    gcs.store.join(f"{gcs.url}/joined", [(f"{gcs.url}/part{number}", 0, 1, 0) for number in range(29)])
    assert gcs.store.read(f"{gcs.url}/joined") == bytes(range(29))
    assert list(gcs.store.walk(gcs.url)) == [f"{gcs.url}/joined"]


sizes = st.one_of(st.integers(0, 9), st.integers(4 * MIB, 11 * MIB), st.integers(0, 1 << 36))


@pytest.mark.parametrize("plan_parts", [equal_parts, uneven_parts])
@given(st.lists(sizes, max_size=20), st.sampled_from([1, 1, 1, 3]), st.sampled_from([0, 0, 0, 12_000]))
def test_s3_parts_keep_to_its_limits(plan_parts, lengths, repeats, more):
    pieces = [(str(number), 7, length, 0) for number, length in enumerate(lengths * repeats + [6 * MIB] * more)]
    parts = [part if isinstance(part, list) else [part] for part in plan_parts(pieces)]
    part_sizes = list(map(total_length, parts))
    assert len(parts) <= 10_000 and min(part_sizes[:-1], default=5 * MIB) >= 5 * MIB
    assert all(0 < size <= 5 << 30 for size in part_sizes)
    assert plan_parts is uneven_parts or (len(set(part_sizes[:-1])) < 2 and part_sizes == sorted(part_sizes)[::-1])
    rejoined = []
    for url, offset, length, _ in (piece for part in parts for piece in part):
        if rejoined and rejoined[-1][0] == url:
            assert offset == 7 + rejoined[-1][2]
            offset, length = 7, rejoined.pop()[2] + length
        rejoined.append((url, offset, length, 0))
    assert rejoined == [piece for piece in pieces if piece[2]]


def test_a_streamed_s3_upload_can_hold_five_terabytes():
    part_sizes = [streamed_part_size(sent) for sent in range(10_000)]
    assert sum(part_sizes) > 5 << 40 and max(part_sizes) <= 5 << 30
    assert set(part_sizes[:5000]) == {8 * MIB}


def test_tidy_aborts_uploads_below_the_folder_only(s3):
    client = s3_client(s3.endpoint)
    for key in ("out/_work/a", "out/b", "output/c"):
        client.create_multipart_upload(Bucket=s3.name, Key=key)
    s3.proxy.rule = lambda _: (403, {}, b"<Error><Code>AccessDenied</Code></Error>")
    s3.store.tidy(f"{s3.url}/out")
    s3.proxy.reset()
    s3.store.tidy(f"{s3.url}/out")
    assert [upload["Key"] for upload in client.list_multipart_uploads(Bucket=s3.name)["Uploads"]] == ["output/c"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_store_works_on_after_a_fork(bucket):
    store, url = bucket.store, f"{bucket.url}/file"
    store.put(url, b"abc")
    assert list(store.peek_files([url] * 5)) == [b"abc"] * 5
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(list(store.peek_files([url] * 5))), daemon=True)
    child.start()
    assert results.get(timeout=60) == list(store.peek_files([url] * 5)) == [b"abc"] * 5
    child.join()
