"""Rows by position, for a process and all its workers.

Parquet and JSON cannot be read a row at a time, and each worker would hold its own copy of what it had decoded. So
whichever process first needs a part decodes it into one temporary file, which all of them map. The file has no name,
so nothing is left behind however they end.
"""

import fcntl
import mmap
import os
import struct
import tempfile
import threading
import weakref
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any

import pyarrow as pa

from shardwright.storage.local.store import FileSink

# The file starts with a slot for each part: where its rows start, where its schema starts, and where that ends.
# After the slots comes a byte for each part, set last, so that a reader needs no lock.
_SLOT = struct.Struct("<QQQ")
_ALIGNMENT = 64
_PARTS_KEPT_OPEN = 4096
# A file lock belongs to a whole process, so its threads need one of their own.
_appending = threading.Lock()


def _forget_lock() -> None:
    global _appending
    _appending = threading.Lock()


os.register_at_fork(after_in_child=_forget_lock)


class SharedRows:
    def __init__(self, parts: int, *inherited: Any) -> None:
        self._parts, self._flags = parts, _SLOT.size * parts
        # The lock has its own file, since dropping a map of a file would release any lock on it.
        fds: list[int] = [fd.detach() for fd in inherited] or [_unnamed_file(self._flags + parts), _unnamed_file(0)]
        self._fd, self._lock = fds
        for fd in fds:
            weakref.finalize(self, os.close, fd)
        self._mapped = self._map()
        self._opened: dict[int, pa.Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being spawned inherits the file. Any other copy may leave the machine, and starts anew."""
        inherited = map(reduction.DupFd, (self._fd, self._lock)) if context.get_spawning_popen() else ()
        return SharedRows, (self._parts, *inherited)

    def row(self, part: int, number: int, decode: Callable[[int], pa.Array]) -> Any:
        """decode(part) is called if nobody has put it yet."""
        return (self._opened.get(part) or self._open(part, decode))[number].as_py()

    def _open(self, part: int, decode: Callable[[int], pa.Array]) -> pa.Array:
        mapped = self._mapped
        if not mapped[self._flags + part]:
            self.put(part, decode(part))
        start, middle, end = _SLOT.unpack_from(mapped, _SLOT.size * part)
        # Opened parts keep their map alive, and each map holds a file descriptor.
        if end > len(mapped) or len(self._opened) >= _PARTS_KEPT_OPEN:
            mapped, self._opened = self._map(), {}
            self._mapped = mapped
        buffer = pa.py_buffer(mapped)
        rows = pa.ipc.read_record_batch(buffer[start:middle], pa.ipc.read_schema(buffer[middle:end])).column(0)
        return self._opened.setdefault(part, rows)

    def put(self, part: int, rows: pa.Array) -> None:
        batch = pa.record_batch({"rows": rows})
        data, schema = batch.serialize(), batch.schema.serialize()
        with _appending:
            fcntl.lockf(self._lock, fcntl.LOCK_EX)
            try:
                if not self._mapped[self._flags + part]:
                    start = -(-os.fstat(self._fd).st_size // _ALIGNMENT) * _ALIGNMENT
                    FileSink(self._fd, tempfile.gettempdir(), start).write([data, schema])
                    slot = _SLOT.pack(start, start + len(data), start + len(data) + len(schema))
                    os.pwrite(self._fd, slot, _SLOT.size * part)
                    os.pwrite(self._fd, b"\1", self._flags + part)
            finally:
                fcntl.lockf(self._lock, fcntl.LOCK_UN)

    def _map(self) -> mmap.mmap:
        return mmap.mmap(self._fd, 0, access=mmap.ACCESS_READ)


def _unnamed_file(size: int) -> int:
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return os.dup(file.fileno())
