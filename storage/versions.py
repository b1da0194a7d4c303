"""Telling that a file is the one which an earlier build read, without reading it.

A file's version here is a hash of its URL and of its size and times or, in a bucket, its size and ETag or generation.
"""

import os
import stat
import time
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

#: By URL. A file that is missing, or whose next change might go unnoticed, has none.
Versions = dict[str, int]
_SECOND = 1_000_000_000
# Kernels stamp files from a clock that ticks every 1 to 16 ms. Some disks keep whole seconds, and FAT twos.
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND + _SECOND // 50


def record_object(versions: Versions, url: str, size: int, version: str | None) -> None:
    """Some stores quote the ETag in a header and not in a listing."""
    if version := (version or "").strip('"'):
        versions[url] = xxh3_64_intdigest(f"{url} {size} {version}".encode())


def record_file(versions: Versions, url: str, size: int, modified: int, changed: int, now: int) -> None:
    """Times are in nanoseconds. now: a time before the file was read.

    The time of the last change of status shows a replacement that kept the size and the modification time.
    """
    settled = now - _COARSE_TICK
    # A second change within the same tick would leave both times as they are.
    if (changed < settled and modified < settled) or (
        now - changed > _tick(changed) and abs(now - modified) > _tick(modified)
    ):
        versions[url] = xxh3_64_intdigest(f"{url} {size} {modified | 1} {changed}".encode())


def _tick(stamp: int) -> int:
    return _FINE_TICK if stamp % _SECOND > 1 else _COARSE_TICK


def record_files(versions: Versions, urls: Iterable[str]) -> None:
    """Add the versions of local files. Call it before they are read."""
    now = time.time_ns()
    for url in urls:
        try:
            status = os.stat(url)
        except (OSError, ValueError):
            continue  # The read meets it again, and says what is wrong.
        if stat.S_ISREG(status.st_mode):
            record_file(versions, url, status.st_size, status.st_mtime_ns, status.st_ctime_ns, now)
