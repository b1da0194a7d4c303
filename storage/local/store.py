"""The local disk, through plain system calls."""

import errno
import fcntl
import io
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from shardwright.storage.base import Ends, Entry, Flush, Sink, Span, Store
from shardwright.storage.local import flushing, reads
from shardwright.storage.local.irregular import NOT_THERE, broken_link, kind_of, require_regular

_IOV_MAX = 1024
_COPY_STEP = 1 << 20
_MOST_TIMES_LOCKED_OUT = 16
_WRITE_BACK_STEP = 8 << 20


class FileSink:
    """Writes at a position of its own, so several can share one file."""

    def __init__(self, fd: int, url: str, position: int = 0, flush: Flush = Flush.NEVER) -> None:
        self._fd, self._url, self.position, self._flush = fd, url, position, flush
        self._written_back = position

    def write(self, buffers: Sequence[bytes]) -> None:
        self._append(buffers)
        self._write_back(self.position - self.position % _WRITE_BACK_STEP)

    def finish(self) -> None:
        self._write_back(self.position)
        if self._flush is Flush.BEFORE_NAMING:
            flushing.flush_open(self._fd, self._url)

    def _write_back(self, end: int) -> None:
        if end > self._written_back and self._flush is not Flush.NEVER:
            flushing.start_write_back(self._fd, self._written_back, end)
            self._written_back = end

    def _append(self, buffers: Sequence[bytes]) -> None:
        try:
            for start in range(0, len(buffers), _IOV_MAX):
                group = buffers[start : start + _IOV_MAX]
                end = self.position + sum(map(len, group))
                self.position += os.pwritev(self._fd, group, self.position)
                while self.position < end:
                    self.position += os.pwrite(self._fd, b"".join(group)[self.position - end :], self.position)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._url) from None


class SharedFileSink(FileSink):
    """The kernel lets one process write to a file at a time, and the others spin. This one buffers instead.

    On two cores that saves 3 to 6% of a build of small records into one RecordIO file.
    """

    def __init__(self, fd: int, url: str, position: int) -> None:
        super().__init__(fd, url, position, Flush.EARLY)
        self._waiting: list[bytes] = []
        self._times_locked_out = 0

    def finish(self) -> None:
        self._write_waiting()
        super().finish()

    def _append(self, buffers: Sequence[bytes]) -> None:
        self._waiting += buffers
        try:
            fcntl.flock(
                self._fd, fcntl.LOCK_EX | (fcntl.LOCK_NB if self._times_locked_out < _MOST_TIMES_LOCKED_OUT else 0)
            )
        except BlockingIOError:
            self._times_locked_out += 1
            return
        except OSError:
            pass  # The lock only saves time, and some network disks have none.
        self._write_waiting()
        with suppress(OSError):
            fcntl.flock(self._fd, fcntl.LOCK_UN)

    def _write_waiting(self) -> None:
        super()._append(self._waiting)
        self._waiting, self._times_locked_out = [], 0


class LocalStore(Store):
    # Small enough that bytes just read are still in a processor cache when they are written.
    write_window = 1 << 20

    def stat(self, url: str) -> Entry | None:
        try:
            status = os.stat(url)
        except OSError as error:
            if error.errno in NOT_THERE:
                return None
            raise
        if stat.S_ISDIR(status.st_mode):
            return Entry(url, status.st_size, True)
        # The ctime shows a replacement that kept size and mtime. So would the inode, but FUSE mounts make theirs up.
        version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return Entry(url, status.st_size, False, version, kind_of(status.st_mode))

    def children(self, url: str) -> Iterator[Entry]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(url) as entries:
            for entry in entries:
                yield self.stat(entry.path) or broken_link(entry.path) or Entry(entry.path, 0)

    def file_names(self, url: str, start: str = "") -> Iterator[str]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(url) as entries:
            return iter([name for name in _sorted_names(entries) if name >= start and name[-1] != "/"])
        return iter(())

    def walk(self, url: str) -> Iterator[str]:
        return (folder + name for folder, names in self.walk_runs(url) for name in names)

    def walk_runs(self, url: str, _above: tuple[tuple[int, int], ...] = ()) -> Iterator[tuple[str, list[str]]]:
        try:
            status = os.stat(url)
            real = status.st_dev, status.st_ino
            if real in _above:  # A link back to one of its own parents.
                return
            with os.scandir(url) as entries:
                names, folder = _sorted_names(entries), os.path.join(url, "")
        except (FileNotFoundError, NotADirectoryError):
            return
        start = 0
        for at in [at for at, name in enumerate(names) if name[-1] == "/"]:
            yield from [(folder, names[start:at])] * (at > start)
            yield from self.walk_runs(folder + names[at][:-1], (*_above, real))
            start = at + 1
        yield from [(folder, names[start:])] * (len(names) > start)

    def read(self, url: str, offset: int = 0, length: int | None = None) -> bytes:
        with self.open(url, offset, buffering=io.DEFAULT_BUFFER_SIZE) as file:
            return file.read(-1 if length is None else length)

    def open(self, url: str, offset: int = 0, buffering: int = 256 << 10) -> BinaryIO:
        if entry := self.stat(url):
            require_regular(entry)
        file = open(url, "rb", buffering)  # noqa: SIM115
        file.seek(offset)
        return file

    def peek_files(self, urls: Sequence[str]) -> Iterator[bytes | Ends | None]:
        return reads.peek_files(urls)

    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes | None]:
        return reads.read_spans(spans)

    @contextmanager
    def create(self, url: str, *, flush: Flush = Flush.NEVER) -> Iterator[Sink]:
        with _draft(url) as (fd, draft):
            yield (sink := FileSink(fd, url, 0, flush))
            sink.finish()
            os.replace(draft, url)

    @contextmanager
    def write_at(self, url: str, offset: int) -> Iterator[Sink]:
        """Write into the middle of a file that other processes are filling too."""
        os.makedirs(os.path.dirname(url), exist_ok=True)
        fd = os.open(url, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            yield (sink := SharedFileSink(fd, url, offset))
            sink.finish()
        finally:
            os.close(fd)

    def append(self, url: str, data: bytes) -> int:
        """Add to a file that other processes add to as well. Gives the offset at which the data came to lie."""
        try:
            with open(url, "ab", buffering=0) as file:
                # A second write might not adjoin the first.
                if file.write(data) != len(data):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return file.tell() - len(data)
        except OSError as error:
            raise OSError(error.errno, error.strerror, url) from None

    def put(self, url: str, data: bytes, *, exclusive: bool = False, flush: Flush = Flush.NEVER) -> None:
        with _draft(url) as (fd, draft):
            sink = FileSink(fd, url, 0, flush)
            sink.write([data])
            sink.finish()
            (os.link if exclusive else os.replace)(draft, url)

    def join(self, url: str, spans: Sequence[Span]) -> None:
        with self.create(url, flush=Flush.EARLY) as sink:
            for source, start, length, _ in spans:
                for offset in range(start, start + length, _COPY_STEP):
                    sink.write([self.read(source, offset, min(_COPY_STEP, start + length - offset))])

    def flush(self, urls: Iterable[str]) -> None:
        flushing.flush(urls)

    def promote(self, draft: str, target: str, size: int) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(draft, target)

    def delete(self, urls: Iterable[str]) -> None:
        for url in urls:
            with suppress(FileNotFoundError):
                os.unlink(url)

    def tidy(self, url: str) -> None:
        for folder, _, _ in os.walk(url, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)


def _sorted_names(entries: Iterable[os.DirEntry[str]]) -> list[str]:
    """A folder's ends in a slash."""
    return sorted(
        [one.name if one.is_file(follow_symlinks=False) or not _is_folder(one) else f"{one.name}/" for one in entries]
    )


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        if error.errno in NOT_THERE:
            return False
        raise


@contextmanager
def _draft(url: str) -> Iterator[tuple[int, str]]:
    """A new file beside url, under a name unique to this attempt, removed again unless it was renamed."""
    os.makedirs(os.path.dirname(url), exist_ok=True)
    draft = f"{url}.{os.urandom(6).hex()}.tmp"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        yield fd, draft
    finally:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(draft)
