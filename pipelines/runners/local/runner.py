"""Beam's in-memory runner, with the steps handed to a pool of processes.

The name DirectRunner would download and start Prism, and the runner's own multi-process mode opens ports on every
interface and hangs on a dead worker.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import userstate
from apache_beam.transforms.window import GlobalWindows

from shardwright.pipelines.runners.beam_logging import logging_left_alone
from shardwright.pipelines.runners.local.beam_patches import patched_beam
from shardwright.pipelines.runners.local.pool import LocalPool
from shardwright.transforms.failures import marked_error
from shardwright.transforms.map_work import Executor, routed
from shardwright.transforms.steps.batch import Batch
from shardwright.transforms.steps.rows.work import Step

#: As a reader of spill files, it stands for any transform whose end the runner does not see.
_UNSEEN = -1
#: Beam copies a DoFn by pickling it, so a DoFn finds its runner by a number.
_runners = WeakValueDictionary[int, "_LocalRunner"]()


class _LocalRunner(FnApiRunner, Executor):  # type: ignore[misc]
    """Removes a spill file when every step that the graph lets it reach has ended."""

    is_one_machine = True

    def __init__(self, pool: LocalPool) -> None:
        super().__init__()
        self._pool, self.workers = pool, pool.workers
        _runners[id(self)] = self
        self._steps: list[Step] = []
        self._readers_to_come: dict[str, set[int]] = defaultdict(set)
        #: The first error of any step, as it was before Beam reworded it.
        self.failure: Exception | None = None

    def step_runner(self, step: Step, grouped: bool) -> beam.DoFn:
        self._steps.append(step)
        return _RunInPool(id(self), len(self._steps) - 1, grouped)

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Any:
        pipeline.visit(graph := _Graph())
        self._readers = {number: graph.readers(applied) for applied, number in graph.steps.items()}
        try:
            return super().run_pipeline(pipeline, options)
        except BaseException:
            # No worker may go on writing when OUT is no longer locked.
            self._pool.stop()
            raise

    def map(self, number: int, items: Sequence[Any], sides: Sequence[Any]) -> Iterator[Any]:
        """The outputs of a step on all of its elements, as they come."""
        try:
            futures = [self._pool.submit(self._steps[number], item, sides) for item in items]
            # The workers need not wait for this: 30 ms a step for 500,000 rows.
            self._remove_read_files()
            for done in as_completed(futures):
                outputs, files = done.result()
                for file in files:
                    self._readers_to_come[file] |= self._readers[number]
                yield from outputs
        except Exception as error:
            self.failure = self.failure or error
            raise
        for readers in self._readers_to_come.values():
            readers.discard(number)

    def _remove_read_files(self) -> None:
        for file in [file for file, readers in self._readers_to_come.items() if not readers]:
            del self._readers_to_come[file]
            # Publishing may have cleared the scratch folder already.
            with suppress(FileNotFoundError):
                os.remove(file)


class _Graph(PipelineVisitor):  # type: ignore[misc]
    def __init__(self) -> None:
        self.steps: dict[AppliedPTransform, int] = {}
        self._consumers: dict[AppliedPTransform, list[AppliedPTransform]] = defaultdict(list)

    def visit_transform(self, applied: AppliedPTransform) -> None:
        if isinstance(dofn := getattr(applied.transform, "dofn", None), _RunInPool):
            self.steps[applied] = dofn.number
        for value in (*applied.inputs, *(side.pvalue for side in applied.side_inputs)):
            self._consumers[value.producer].append(applied)

    def readers(self, producer: AppliedPTransform) -> set[int]:
        """The nearest steps downstream, by main or side inputs. The transforms on the way end before those do."""
        found = set()
        for consumer in self._consumers[producer]:
            dofn = getattr(consumer.transform, "dofn", None)
            if consumer in self.steps:
                found.add(self.steps[consumer])
            elif dofn and userstate.is_stateful_dofn(dofn):
                found.add(_UNSEEN)
            else:
                found |= self.readers(consumer) or {_UNSEEN}
        return found


class _RunInPool(beam.DoFn):  # type: ignore[misc]
    def __init__(self, runner: int, number: int, grouped: bool) -> None:
        self._runner, self.number, self._grouped = runner, number, grouped

    def start_bundle(self) -> None:
        self._items: list[Any] = []
        self._sides: Sequence[Any] = ()

    def process(self, item: Any, *sides: Any) -> None:
        self._items.append((item[0], list(item[1])) if self._grouped else item)
        self._sides = sides

    def finish_bundle(self) -> Iterator[Any]:
        if self._grouped:
            # A large group that came last would leave the other workers idle. Similar ones keep their order.
            self._items.sort(key=lambda item: -(sum(x.weight for x in item[1] if isinstance(x, Batch)) // 4096))
        outputs = _runners[self._runner].map(self.number, self._items, self._sides)
        yield from routed(outputs, GlobalWindows.windowed_value)


@contextmanager
def pipeline_on(pool: LocalPool) -> Iterator[beam.Pipeline]:
    """Runs when the block ends, and raises a step's error as the step raised it."""
    with patched_beam(stateless=_RunInPool), logging_left_alone():
        options: Any = PipelineOptions([], pipeline_type_check=False)
        # Beam asks for a view hundreds of times and builds an argument parser for each: 10% of a build of 100 photos.
        object.__setattr__(options, "view_as", cache(options.view_as))
        pipeline = beam.Pipeline(runner := _LocalRunner(pool), options)
        # Beam makes a folder in TMPDIR for each pipeline, which a kill would leave there for good.
        os.rmdir(pipeline.local_tempdir)
        pipeline.local_tempdir = os.path.join(pool.spill_folder, "beam")
        yield pipeline
        try:
            pipeline.run()
        except Exception as error:
            # Beam rewords whatever passes through a step, Ctrl-C included.
            if _was_interrupted(error):
                raise KeyboardInterrupt from None
            if failure := runner.failure or marked_error(str(error)):
                raise failure from None
            raise


def _was_interrupted(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__))
