"""Knowing a file again without reading it."""

import os
import time
from bisect import bisect_right

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import storage
from shardwright.storage import WHOLE_FILE, current_versions
from shardwright.storage.remote.listing import Head, Listed, record_objects
from shardwright.storage.versions import record_file

SECOND = 10**9
NOW = 1_700_000_000 * SECOND + SECOND // 2


def settled_version(path):
    time.sleep(0.03)
    return current_versions([str(path)])[str(path)]


def test_a_replacement_that_keeps_the_size_and_the_time_is_another_version(tmp_path):
    (path := tmp_path / "a").write_bytes(b"one")
    first, before = settled_version(path), path.stat()
    assert settled_version(path) == first
    path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert settled_version(path) != first


def test_only_regular_files_have_versions(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    time.sleep(0.03)
    assert current_versions([str(tmp_path / name) for name in ("", "pipe", "gone", "a\0b")]) == {}


@pytest.mark.parametrize(
    ("modified", "changed", "is_known"),
    [
        (NOW - SECOND // 10, NOW - SECOND // 10, True),
        (NOW - SECOND // 100, NOW - SECOND // 100, False),
        (NOW - 900 * SECOND, NOW - SECOND // 100, False),
        (NOW - 3 * SECOND // 2, NOW - 3 * SECOND // 2, False),  # Whole seconds.
        (NOW - 3 * SECOND // 2 + 1, NOW - 900 * SECOND, False),  # FAT, which may give the time of creation.
        (NOW - 5 * SECOND // 2, NOW - 5 * SECOND // 2, True),
        (NOW + 900 * SECOND, NOW - 900 * SECOND, True),  # A camera's clock.
        (NOW + 900 * SECOND, NOW + 900 * SECOND, False),  # A file server's.
    ],
)
def test_a_file_that_could_change_again_within_the_same_tick_has_no_version(modified, changed, is_known):
    record_file(versions := {}, "/a", 3, modified, changed, NOW)
    assert bool(versions) == is_known


def test_a_listing_gives_the_versions_that_reading_gave(bucket):
    urls = [f"{bucket.url}/in/{name}" for name in ("a.jpg", "a b/é", "b", "c/0", "c/1")]
    for url in urls:
        bucket.store.put(url, b"same")
    list(storage.peek_files(urls, peeked := {}))
    list(storage.read_spans([(url, WHOLE_FILE, 0, 0) for url in urls], read := {}))
    bucket.store.put(urls[2], b"else")
    bucket.proxy.reset()
    listed = current_versions([*urls, f"{bucket.url}/in/absent", f"{bucket.url}/in/"])
    assert len(bucket.proxy.requests) == 1
    assert peeked == read and len(set(read.values())) == len(urls) and listed.keys() == read.keys()
    assert [url for url in urls if listed[url] != read[url]] == [urls[2]]


def test_without_the_right_to_list_each_object_is_asked_for(s3):
    urls = [f"{s3.url}/{number}" for number in range(30)]
    for url in urls[1:]:
        s3.store.put(url, b"data")
    listed = current_versions(urls)
    s3.proxy.reset()
    s3.proxy.rule = lambda seen: (403, {}, b"") if "list-type" in seen.path else None
    assert current_versions(urls) == listed and len(listed) == 29
    assert len(s3.proxy.seen(part="list-type")) == 1


class Numbered:
    """The keys of a bucket of any size."""

    def __init__(self, count):
        self.numbers, self.listed, self.pages, self.heads = range(count), 0, 0, []

    @staticmethod
    def key(number):
        return f"images/{number:09d}.jpg"

    def head(self, url):
        self.heads.append(url)
        if int(url[-13:-4]) not in self.numbers:
            raise FileNotFoundError
        return Head(1, "etag", None)

    def sorted_page(self, url, prefix, after, size):
        start = bisect_right(self.numbers, after, key=self.key)
        page = [Listed(self.key(number), 1, "etag") for number in self.numbers[start : start + size]]
        self.listed, self.pages = self.listed + len(page), self.pages + 1
        return page

    def found(self, numbers):
        record_objects(versions := {}, self, {"s3://b/": sorted(map(self.key, numbers))})
        return sorted(int(url[-13:-4]) for url in versions)


def test_a_few_files_of_a_huge_folder_do_not_have_it_listed():
    bucket, wanted = Numbered(100_000_000), range(7, 100_000_000, 1_000_000)
    assert bucket.found(wanted) == list(wanted)
    assert bucket.listed <= 3000 and len(bucket.heads) < 100


def test_files_that_lie_together_take_a_request_for_each_thousand():
    bucket, wanted = Numbered(100_000_000), [*range(5000, 7000), *range(90_000_000, 90_003_000, 3)]
    assert bucket.found(wanted) == wanted
    assert (bucket.pages, bucket.heads) == (5, [])


@given(st.sets(st.integers(0, 6000), max_size=60), st.integers(0, 5000), st.integers(0, 300))
def test_every_object_that_exists_is_found(scattered, start, length):
    wanted = scattered | set(range(start, start + length))
    assert Numbered(5000).found(wanted) == sorted(number for number in wanted if number < 5000)
