"""Two ways to wait less for an object store: make independent requests at once, and do not repeat a request."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec, TypeVar

from shardwright.storage import paths
from shardwright.storage.tasks import THREADS

T = TypeVar("T")
P = ParamSpec("P")
_answers = ContextVar[dict[object, Any] | None]("answers", default=None)


def threads_for(url: str) -> ThreadPoolExecutor:
    """Many for an object store, and one for a disk. Unlike the stores' own threads, these may wait for a store."""
    count = THREADS if paths.is_remote(url) else 1
    return ThreadPoolExecutor(count, initializer=_answers.set, initargs=(_answers.get(),))


def cached_at_launch(read: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """Decorates a function of a folder. Within launch_cache(), its result for a remote folder is cached."""

    def cached(folder: str, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        answers, key = _answers.get(), (read, folder, arguments, *keywords.items())
        if answers is None or not paths.is_remote(folder):
            return read(folder, *arguments, **keywords)
        if key not in answers:
            answers[key] = read(folder, *arguments, **keywords)
        answer: T = answers[key]
        return answer

    return cached


@contextmanager
def launch_cache() -> Iterator[None]:
    """Wraps the construction of the graph, during which most transforms look at OUT."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


def end_launch_cache() -> None:
    """Call it before the pipeline runs, or anything else changes a folder."""
    _answers.set(None)
