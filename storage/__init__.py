"""Local disk, S3 and GCS behind one interface. No Beam."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from operator import itemgetter
from pkgutil import resolve_name

from shardwright.storage.base import WHOLE_FILE, Ends, Entry, Flush, Sink, Span, Store
from shardwright.storage.local.store import LocalStore
from shardwright.storage.paths import REMOTE_SCHEMES, STORES
from shardwright.storage.versions import Versions

__all__ = [
    "WHOLE_FILE",
    "Ends",
    "Entry",
    "Flush",
    "Sink",
    "Span",
    "Store",
    "Versions",
    "current_versions",
    "peek_files",
    "read_spans",
    "store_for",
]

LOCAL = LocalStore()


def store_for(url: str) -> Store:
    """This process's one store for a location."""
    return _remote_store(url.partition("://")[0]) if url.startswith(REMOTE_SCHEMES) else LOCAL


@cache
def _remote_store(scheme: str) -> Store:
    store: Store = resolve_name(STORES[f"{scheme}://"])()
    return store


# A child must share neither its parent's connections nor its thread pool.
os.register_at_fork(after_in_child=_remote_store.cache_clear)


def read_spans(spans: Sequence[Span], versions: Versions | None = None) -> Iterator[bytes | None]:
    """Store.read_spans or, with versions, Store.read_versioned, for spans in any mix of stores."""
    kinds = {span[0][0] for span in spans}
    if len(kinds) == 1:
        store = store_for(spans[0][0])
        return store.read_spans(spans) if versions is None else store.read_versioned(spans, versions)
    streams = {kind: read_spans([span for span in spans if span[0][0] == kind], versions) for kind in kinds}
    return (next(streams[span[0][0]]) for span in spans)


def peek_files(urls: Sequence[str], versions: Versions | None = None) -> Iterator[bytes | Ends | None]:
    """Store.peek_files or, with versions, Store.peek_versioned, for files in any mix of stores."""
    runs = (list(run) for _, run in groupby(urls, key=itemgetter(0)))
    if versions is None:
        return chain.from_iterable(store_for(run[0]).peek_files(run) for run in runs)
    return chain.from_iterable(store_for(run[0]).peek_versioned(run, versions) for run in runs)


def current_versions(urls: Iterable[str]) -> Versions:
    """The versions of files in any mix of stores. None of them is read."""
    versions: Versions = {}
    for _, run in groupby(sorted(urls), key=itemgetter(0)):
        some = list(run)
        store_for(some[0]).record_versions(some, versions)
    return versions
