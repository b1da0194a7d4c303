"""Reading many images from the local disk, where each system call counts."""

import os
import stat
from collections.abc import Iterator, Sequence
from itertools import chain

from shardwright.storage.base import WHOLE_FILE, Ends, Span
from shardwright.storage.local.irregular import NO_FILE, READ_FLAGS
from shardwright.storage.local.read_ahead import Range, in_groups

PEEK_HEAD = 8192
PEEK_TAIL = 1024
MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_MOST_ARCHIVES, _CLOSED_AT_ONCE = 64, 16


def peek_files(urls: Sequence[str]) -> Iterator[bytes | Ends | None]:
    opened: list[int] = []
    try:
        for url in chain.from_iterable(in_groups(urls, _ends)):
            if len(opened) == _CLOSED_AT_ONCE:
                _close(opened)
            try:
                opened.append(fd := os.open(url, READ_FLAGS))
                # A positioned read fails on a pipe, and takes nothing out of it.
                head = os.pread(fd, PEEK_HEAD, 0)
                yield head if 0 < len(head) < PEEK_HEAD else _with_tail(fd, head)
            except OSError as error:
                _raise_unless_no_file(error, url)
                yield None
    finally:
        _close(opened)


def _with_tail(fd: int, head: bytes) -> bytes | Ends | None:
    if not stat.S_ISREG((status := os.fstat(fd)).st_mode):
        return None
    tail = os.pread(fd, PEEK_TAIL, max(status.st_size - PEEK_TAIL, 0))
    return Ends(head, tail, status.st_size, status.st_mtime_ns | 1, status.st_ctime_ns) if head else head


def read_spans(spans: Sequence[Span]) -> Iterator[bytes | None]:
    archives: dict[str, int] = {}
    opened: list[int] = []
    try:
        for url, offset, length, stamp in chain.from_iterable(in_groups(spans, _ranges)):
            try:
                if offset == WHOLE_FILE:
                    if len(opened) == _CLOSED_AT_ONCE:
                        _close(opened)
                    opened.append(fd := os.open(url, READ_FLAGS))
                    # One byte more than expected shows a file that has grown.
                    data = os.pread(fd, length + 1, 0) if length else _read_all(fd)
                    yield None if stamp and os.fstat(fd).st_mtime_ns | 1 != stamp else data
                    continue
                if url not in archives:
                    if len(archives) == _MOST_ARCHIVES:
                        os.close(archives.pop(next(iter(archives))))
                    archives[url] = os.open(url, READ_FLAGS)
                yield os.pread(archives[url], length, offset)
            except OSError as error:
                _raise_unless_no_file(error, url)
                yield None
    finally:
        _close([*opened, *archives.values()])


def _read_all(fd: int) -> bytes | None:
    status = os.fstat(fd)
    return os.pread(fd, status.st_size + 1, 0) if stat.S_ISREG(status.st_mode) else None


def _close(files: list[int]) -> None:
    """And empty the list. Their numbers mostly form a range, which one call closes: 4% for 500,000 thumbnails."""
    if files and files == list(range(files[0], files[-1] + 1)):
        os.closerange(files[0], files[-1] + 1)
    else:
        for fd in files:
            os.close(fd)
    files.clear()


def _raise_unless_no_file(error: OSError, url: str) -> None:
    if error.errno not in NO_FILE:
        raise OSError(error.errno, error.strerror, url) from None


def _ends(urls: Sequence[str]) -> list[Range]:
    return [end for url in urls for end in ((url, 0, PEEK_HEAD), (url, -PEEK_TAIL, PEEK_TAIL))]


def _ranges(spans: Sequence[Span]) -> list[Range]:
    return [(url, max(offset, 0), length) for url, offset, length, _ in spans]
