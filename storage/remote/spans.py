"""Many small reads from an object store: merged, overlapped, and handed over in order."""

import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from shardwright.storage.base import WHOLE_FILE, Ends, Span
from shardwright.storage.limits import MAX_RECORD_BYTES
from shardwright.storage.remote.downloads import Download, Source
from shardwright.storage.tasks import THREADS, Tasks
from shardwright.storage.versions import Versions, record_object

MOST_FETCHES = 4 * THREADS
BYTES_IN_FLIGHT = 64 << 20
_BATCH_BYTES = 32 << 20
_BATCH_SPANS = 16_384
_LARGEST_MERGE = 8 << 20
# Enough to bridge the headers and side files between two images of an archive.
_LARGEST_GAP = 16 << 10
_FIRST_GUESS = 1 << 20
_SMALLEST_GUESS = 256 << 10

Result = bytes | Ends | None


@dataclass(slots=True)
class Fetch:
    """One GET, and the numbers of the spans it serves. A whole object runs from WHOLE_FILE for `length` bytes."""

    url: str
    start: int
    length: int
    members: list[int]


def plan_fetches(spans: Sequence[Span]) -> Iterator[Fetch]:
    """The GETs in the order they are needed. Only spans of one batch are merged, as early results have to be held."""
    first = held = 0
    for number, span in enumerate(spans, 1):
        held += span[2]
        if held >= _BATCH_BYTES or number - first == _BATCH_SPANS or number == len(spans):
            yield from sorted(_merge(spans, range(first, number)), key=lambda fetch: min(fetch.members))
            first, held = number, 0


def _merge(spans: Sequence[Span], numbers: range) -> list[Fetch]:
    fetches: list[Fetch] = []
    for number in sorted(numbers, key=spans.__getitem__):
        url, offset, length, _ = spans[number]
        if fetches and (last := fetches[-1]).url == url and _can_serve(last, offset, length):
            last.length = max(last.length, offset + length - last.start)
            last.members.append(number)
        else:
            fetches.append(Fetch(url, offset, length, [number]))
    return fetches


def _can_serve(fetch: Fetch, offset: int, length: int) -> bool:
    if fetch.start == WHOLE_FILE:
        return offset == WHOLE_FILE and 0 < length == fetch.length
    return offset <= fetch.start + fetch.length + _LARGEST_GAP and offset + length <= fetch.start + _LARGEST_MERGE


def fetch_spans(source: Source, spans: Sequence[Span], versions: Versions) -> Iterator[Result]:
    """Each span's bytes; None for a missing object, and Ends for a whole one that is too large to download.

    versions: gets those of the whole objects.
    """
    plan = plan_fetches(spans)
    upcoming = next(plan, None)
    started: deque[tuple[Fetch, int]] = deque()
    ready: dict[int, Result] = {}
    room, guess = BYTES_IN_FLIGHT, _FIRST_GUESS
    with Tasks[Download | Result]() as tasks:
        for number in range(len(spans)):
            while upcoming and len(started) < MOST_FETCHES:
                allowance = upcoming.length or (guess if upcoming.start == WHOLE_FILE else 1)
                if allowance > room and (started or number in ready):
                    break
                tasks.start(_fetch, source, upcoming, allowance, versions)
                started.append((upcoming, allowance))
                room -= allowance
                upcoming = next(plan, None)
            if number not in ready:
                fetch, allowance = started.popleft()
                room += allowance
                data = tasks.oldest()
                if isinstance(data, Download):
                    data = _finish(data)
                if isinstance(data, bytes):
                    guess = max(2 * len(data), guess * 7 // 8, _SMALLEST_GUESS)
                for member in fetch.members:
                    ready[member] = _cut(data, fetch, spans[member])
            yield ready.pop(number)


def _fetch(source: Source, fetch: Fetch, allowance: int, versions: Versions) -> Download | Result:
    """An object larger than was allowed for is left unread, for the consumer to read when it gets there."""
    try:
        if fetch.start != WHOLE_FILE:
            with closing(Download(source, fetch.url, fetch.start, fetch.start + allowance)) as download:
                return download.read(allowance)
        download = Download(source, fetch.url)
    except FileNotFoundError:
        return None
    record_object(versions, fetch.url, download.left, download.version)
    if download.left > MAX_RECORD_BYTES:
        download.close()
        return Ends(b"", b"", download.left, 0)
    return download if download.left > allowance or download.gzip_encoded else _finish(download)


def _finish(download: Download) -> bytes | Ends:
    with closing(download):
        data = download.read(download.left)
    if download.gzip_encoded:  # The uploading tool compressed it.
        with suppress(zlib.error):
            data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, MAX_RECORD_BYTES + 1)
    return data if len(data) <= MAX_RECORD_BYTES else Ends(b"", b"", len(data), 0)


def _cut(data: Result, fetch: Fetch, span: Span) -> Result:
    if fetch.start == WHOLE_FILE or not isinstance(data, bytes):
        return data
    return data[span[1] - fetch.start : span[1] - fetch.start + span[2]]
