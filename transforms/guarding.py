"""The command line's guards for a pipeline that someone else runs. Beam has no hook around a run, so run is wrapped."""

import logging
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import apache_beam as beam
from apache_beam.runners import PipelineState
from apache_beam.runners.direct.direct_runner import SwitchingDirectRunner

from shardwright.transforms.failures import marked_error
from shardwright.transforms.steps import guards
from shardwright.transforms.steps.settings import Settings

LOG = logging.getLogger("shardwright")
_guarded = WeakKeyDictionary[beam.Pipeline, set[str]]()


def is_guarded(pipeline: beam.Pipeline, out: str) -> bool:
    return out in _guarded.get(pipeline, ())


def guard_out(pipeline: beam.Pipeline, settings: Settings, locations: Iterable[str]) -> None:
    """Check OUT and finish any interrupted commit now, and keep OUT locked while the pipeline runs."""
    # All transforms of a build are given the one Settings, and have to agree on a pattern's newest build.
    settled = guards.with_series(settings, LOG.info)
    for name in ("previous", "near_duplicates"):
        object.__setattr__(settings, name, getattr(settled, name))
    guards.refuse_inputs_in_out(locations, settings)
    if settings.dry_run or is_guarded(pipeline, settings.out):
        return
    with guards.claimed(settings.out):
        _guarded.setdefault(pipeline, set()).add(settings.out)

    def claim(run: ExitStack) -> None:
        run.enter_context(guards.claimed(settings.out))
        # A folder that the caller chose may hold anything.
        if settings.scratch is None:
            run.callback(guards.remove_scratch, settings)

    around_run(pipeline, claim)


def around_run(pipeline: beam.Pipeline, begin: Callable[[ExitStack], object]) -> None:
    """Call begin when the pipeline is run, and close its stack when the job is seen to have ended."""
    if isinstance(pipeline.runner, SwitchingDirectRunner):
        # Beam's default would download Prism, which listens on every interface. This makes it use its Python runner.
        pipeline.runner.is_interactive()
    start = pipeline.run

    def run(*arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as stack, _own_errors():
            begin(stack)
            result = start(*arguments, **keywords)
            if not PipelineState.is_terminal(result.state):
                _close_at_end(result, stack.pop_all())
            return result

    pipeline.run = run


def _close_at_end(result: Any, stack: ExitStack) -> None:
    wait = result.wait_until_finish

    def wait_until_finish(*arguments: Any, **keywords: Any) -> Any:
        try:
            with _own_errors():
                state = wait(*arguments, **keywords)
        except Exception:
            stack.close()
            raise
        if PipelineState.is_terminal(state):
            stack.close()
        return state

    result.wait_until_finish = wait_until_finish


@contextmanager
def _own_errors() -> Iterator[None]:
    """Raise a step's error as the step raised it, whatever the runner has made of it."""
    try:
        yield
    except Exception as error:
        if marked := marked_error("".join(traceback.format_exception(error))):
            raise marked from None
        raise
