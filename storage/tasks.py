"""The process's one pool of threads for requests.

A task never waits for another task, so any number of threads can use the pool at once without deadlock.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, Self, TypeVar

THREADS = 48
# Waiting for requests to end after a failure must not keep the user from reading about it.
_GRACE_SECONDS = 5
_current = threading.local()
_NEVER = threading.Event()

T = TypeVar("T")
Item = TypeVar("Item")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "shardwright-storage")


os.register_at_fork(after_in_child=_pool.cache_clear)


def cancellation() -> threading.Event:
    """Set once nobody wants the result of the task that this thread is running."""
    return getattr(_current, "cancelled", _NEVER)


class Tasks(Generic[T]):
    """Calls that run side by side and are collected in order. Leaving the block cancels the uncollected ones."""

    def __init__(self) -> None:
        self._futures: deque[Future[T]] = deque()
        self._cancelled = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __len__(self) -> int:
        return len(self._futures)

    def start(self, function: Callable[..., T], *arguments: Any) -> None:
        self._futures.append(_pool().submit(self._run, function, arguments))

    def oldest(self) -> T:
        result = self._futures[0].result()
        self._futures.popleft()
        return result

    def cancel(self, grace: float = 0) -> None:
        """Drop waiting calls and stop retries. Requests on the wire get `grace` seconds to end."""
        self._cancelled.set()
        running = [future for future in self._futures if not future.cancel()]
        self._futures.clear()
        if grace:
            wait(running, grace)

    def _run(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        _current.cancelled = self._cancelled
        return function(*arguments)


@contextmanager
def in_background(at_once: int) -> Iterator[Callable[..., None]]:
    """Gives a function that starts a call, as soon as fewer than at_once are running. The block ends after them."""
    tasks = Tasks[Any]()

    def start(function: Callable[..., Any], *arguments: Any) -> None:
        if len(tasks) == at_once:
            tasks.oldest()
        tasks.start(function, *arguments)

    try:
        yield start
        while tasks:
            tasks.oldest()
    finally:
        tasks.cancel(_GRACE_SECONDS)


def run_all(function: Callable[[Item], object], items: Iterable[Item], at_once: int = THREADS) -> None:
    with in_background(at_once) as start:
        for item in items:
            start(function, item)
