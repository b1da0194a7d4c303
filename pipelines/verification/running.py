"""Running the jobs of a verification on all cores, and showing how far they are."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from shardwright.pipelines.progress import Meter
from shardwright.pipelines.terminal import say
from shardwright.storage.errors import ShardwrightError

#: A generator function and its arguments.
Job = tuple[Callable[..., Iterable[Any]], tuple[Any, ...]]
#: Runs jobs, and gives what they yield in any order.
Runner = Callable[[Sequence[Job]], Iterator[Any]]

#: Less than this is read before worker processes would have started.
SMALL_BYTES = 32 << 20
_PROGRESS_SECONDS = 5


class Progress(NamedTuple):
    samples: int
    size: int


def with_progress(results: Iterator[Any], size: int) -> list[Any]:
    """The results other than Progress, which is shown."""
    stage, kept, shown = Meter("Verify", started=time.monotonic()), [], 0.0
    for result in results:
        if not isinstance(result, Progress):
            kept.append(result)
            continue
        done = stage.size + result.size
        stage.advance(time.monotonic(), stage.samples + result.samples, done, done / size)
        if stage.seconds - shown >= _PROGRESS_SECONDS:
            say(f"{stage.name}: {stage.share:.0%}, {stage.figures()}")
            shown = stage.seconds
    return kept


@contextmanager
def runner(workers: int | None, size: int, scratch: str) -> Iterator[Runner]:
    if workers == 1 or (workers is None and size < SMALL_BYTES):
        yield lambda jobs: (result for function, arguments in jobs for result in function(*arguments))
        return
    from shardwright.pipelines.local import cores
    from shardwright.pipelines.runners.local.pool import LocalPool, WorkerDied

    def run(jobs: Sequence[Job]) -> Iterator[Any]:
        futures = [pool.submit(function, arguments[0], arguments[1:]) for function, arguments in jobs]
        return (result for results in pool.results(futures) for result in results)

    try:
        with LocalPool(workers or cores(), scratch) as pool:
            yield run
    except WorkerDied:
        raise ShardwrightError("A worker process was killed, perhaps out of memory. Try fewer --workers.") from None
