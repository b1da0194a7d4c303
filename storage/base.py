"""What every store offers.

A missing object raises FileNotFoundError, or gives None where a method says so. Any other failure raises OSError
(local disk) or StorageError (object stores, after their retries).
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from itertools import groupby, islice
from typing import BinaryIO, NamedTuple, Protocol

from shardwright.storage.versions import Versions, record_file, record_files

WHOLE_FILE = -1

# (url, offset, length, stamp). At offset WHOLE_FILE the length is what the file held when it was checked, or 0 if
# unknown, and all of the file is read. A stamp other than 0 is the one that the file must still have.
Span = tuple[str, int, int, int]


class Entry(NamedTuple):
    url: str
    size: int
    is_dir: bool = False
    #: Opaque, and different once the file has changed or been replaced. Empty for a folder.
    version: str = ""
    #: What it is if neither a file nor a folder, such as "a pipe" or, in a listing, "a broken link".
    irregular: str = ""


class Ends(NamedTuple):
    """A file seen without reading its middle. The stamp changes when the file does."""

    head: bytes
    tail: bytes
    size: int
    stamp: int
    #: When its status last changed, in nanoseconds.
    changed: int = 0


class Flush(Enum):
    """When a new local file goes to the disk. An object is durable once it has a name."""

    #: Whenever the system likes: a scratch file may be gone before then.
    NEVER = auto()
    #: While it is written, so that Store.flush will have little to wait for.
    EARLY = auto()
    #: All of it before it gets its name.
    BEFORE_NAMING = auto()


class Sink(Protocol):
    def write(self, buffers: Sequence[bytes]) -> None:
        """Append the buffers, in order."""


class Store(ABC):
    #: Bytes that a writer should gather before each call of Sink.write.
    write_window: int

    @abstractmethod
    def stat(self, url: str) -> Entry | None:
        """The file or folder at url. On an object store a folder is a prefix with something below it."""

    @abstractmethod
    def children(self, url: str) -> Iterator[Entry]:
        """A folder's direct entries, lazily and in no promised order; nothing if the folder is missing."""

    @abstractmethod
    def file_names(self, url: str, start: str = "") -> Iterator[str]:
        """The bare names of the files directly in a folder, sorted, from start on; nothing if the folder is missing."""

    @abstractmethod
    def walk(self, url: str) -> Iterator[str]:
        """Every file below a folder, sorted by URL; nothing if the folder is missing.

        Pipes and broken links count as files, which reading then finds missing. A folder that cannot be listed raises.
        """

    def sizes(self, url: str) -> dict[str, int]:
        """The size of each file that walk gives."""
        return {file: entry.size if (entry := self.stat(file)) else 0 for file in self.walk(url)}

    def walk_runs(self, url: str) -> Iterator[tuple[str, list[str]]]:
        """The same files, as runs of bare names after their folder, which ends in a slash and may come again."""
        for folder, urls in groupby(self.walk(url), lambda found: found[: found.rfind("/") + 1]):
            while names := [found[len(folder) :] for found in islice(urls, 1000)]:
                yield folder, names

    @abstractmethod
    def read(self, url: str, offset: int = 0, length: int | None = None) -> bytes:
        """A byte range, shorter than asked only where the file ends."""

    @abstractmethod
    def open(self, url: str, offset: int = 0) -> BinaryIO:
        """A buffered, seekable stream, for long reads from the offset on."""

    @abstractmethod
    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes | None]:
        """Each span's bytes in the order given, in bounded memory. None: missing, or its stamp has changed."""

    def peek_files(self, urls: Sequence[str]) -> Iterator[bytes | Ends | None]:
        """Each file's whole bytes, or only its ends where that is cheaper. None: missing."""
        return self.read_spans([(url, WHOLE_FILE, 0, 0) for url in urls])

    def record_versions(self, urls: Sequence[str], versions: Versions) -> None:
        """Add the files' versions without reading them. A bucket is listed only where that is the cheaper way."""
        record_files(versions, urls)

    def read_versioned(self, spans: Sequence[Span], versions: Versions) -> Iterator[bytes | None]:
        """read_spans, which also notes the versions of the whole files. A disk is asked for them first."""
        self.record_versions([span[0] for span in spans if span[1] == WHOLE_FILE and span[0] not in versions], versions)
        return self.read_spans(spans)

    def peek_versioned(self, urls: Sequence[str], versions: Versions) -> Iterator[bytes | Ends | None]:
        """peek_files, which also notes the versions that cost nothing. Reading a small file is as quick as asking."""
        now = time.time_ns()
        for url, seen in zip(urls, self.peek_files(urls)):
            if type(seen) is Ends and seen.changed:
                record_file(versions, url, seen.size, seen.stamp, seen.changed, now)
            yield seen

    @abstractmethod
    def create(self, url: str, *, flush: Flush = Flush.NEVER) -> AbstractContextManager[Sink]:
        """Stream a file, which gets its name only if the block ends without an exception."""

    @abstractmethod
    def put(self, url: str, data: bytes, *, exclusive: bool = False, flush: Flush = Flush.NEVER) -> None:
        """Write a small file atomically. With exclusive, raise FileExistsError rather than replace one."""

    @abstractmethod
    def join(self, url: str, spans: Sequence[Span]) -> None:
        """Atomically write the spans, all in this bucket or on this disk, end to end.

        If each is the start of a file of its own, they must be whole files, and may be gone afterwards.
        So that a join can be repeated, the name must stand for this content alone.
        """

    @abstractmethod
    def flush(self, urls: Iterable[str]) -> None:
        """Wait until these files' bytes and these folders' lists of names are on the disk. Missing ones are fine."""

    @abstractmethod
    def promote(self, draft: str, target: str, size: int) -> None:
        """Give a file of that size its final name, replacing the target. A store that copies it leaves the draft."""

    @abstractmethod
    def delete(self, urls: Iterable[str]) -> None:
        """Remove files by their literal names. Missing ones are fine."""

    @abstractmethod
    def tidy(self, url: str) -> None:
        """Remove what holds no file at and below a folder: empty folders, unfinished uploads."""

    def purge(self, url: str, starts: tuple[str, ...]) -> None:  # noqa: B027
        """Delete a versioned bucket's old versions below a folder, if their relative paths have these prefixes."""
