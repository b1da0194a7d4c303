"""The versions of given objects: from listings where their keys are dense, and otherwise by a HEAD request each."""

from bisect import bisect_right
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import NamedTuple, Protocol

from shardwright.storage.remote.retries import Refused
from shardwright.storage.tasks import run_all
from shardwright.storage.versions import Versions, record_object

_PAGE_KEYS = 1000
# A page is billed as 12 other requests, and takes as long to parse as 40. One that has fewer of ours is a loss.
_LISTED_FOR_ONE = 50
_FIRST_HEADS = 16
_RUN_KEYS, _RUNS_AT_ONCE = 2000, 16


class Head(NamedTuple):
    size: int
    version: str
    mark: str | None


class Listed(NamedTuple):
    key: str
    size: int
    version: str


class Lister(Protocol):
    def head(self, url: str) -> Head: ...

    def sorted_page(self, url: str, prefix: str, after: str, size: int) -> list[Listed]: ...


def record_objects(versions: Versions, store: Lister, wanted: Mapping[str, list[str]]) -> None:
    """wanted: sorted keys, by the URL of their bucket."""
    runs = [(root, keys[at : at + _RUN_KEYS]) for root, keys in wanted.items() for at in range(0, len(keys), _RUN_KEYS)]
    # Not the stores' threads, since a run waits for those.
    with ThreadPoolExecutor(_RUNS_AT_ONCE) as threads:
        list(threads.map(lambda run: _record_run(versions, store, *run), runs))


def _record_run(versions: Versions, store: Lister, root: str, keys: list[str]) -> None:
    """Each page starts at the next key that is wanted, so that the rest of a bucket is never listed."""
    heads = _FIRST_HEADS
    while keys:
        size = min(_PAGE_KEYS, _LISTED_FOR_ONE * len(keys))
        # A role may be allowed to list one folder only.
        shared = takewhile(lambda names: names[0] == names[1], zip(keys[0].split("/")[:-1], keys[-1].split("/")[:-1]))
        folder = "".join(f"{name}/" for name, _ in shared)
        try:
            page = store.sorted_page(root, folder, _just_before(keys[0]), size)
        except Refused:
            # Many roles, and public buckets, allow reading and no listing.
            page, heads = [], len(keys)
        passed = bisect_right(keys, page[-1].key) if page else 0
        wanted, keys = set(keys[:passed]), keys[passed:]
        for key, length, version in page:
            if key in wanted:
                record_object(versions, root + key, length, version)
        if passed * _LISTED_FOR_ONE <= len(page):
            run_all(partial(_record_one, versions, store), [root + key for key in keys[:heads]])
            keys, heads = keys[heads:], 2 * heads


def _just_before(key: str) -> str:
    """S3 starts after the key that it is given."""
    return f"{key[:-1]}{chr(ord(key[-1]) - 1)}~" if "0" < key[-1] <= "~" else key[:-1]


def _record_one(versions: Versions, store: Lister, url: str) -> None:
    # Fetching the object meets either again, and reports it.
    with suppress(FileNotFoundError, Refused):
        head = store.head(url)
        record_object(versions, url, head.size, head.version)
