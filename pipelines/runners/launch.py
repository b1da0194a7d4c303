"""A build on a cluster, from the launcher's side: submit the job, follow it, and stop it on any failure."""

import difflib
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from shardwright.formats.dataset.description import find_dataset, read_dataset
from shardwright.pipelines.outcome import Outcome
from shardwright.pipelines.runners.beam_logging import logging_left_alone
from shardwright.pipelines.terminal import say
from shardwright.storage.errors import ShardwrightError, UsageError
from shardwright.storage.round_trips import end_launch_cache, launch_cache
from shardwright.transforms.failures import marked_error
from shardwright.transforms.steps.guards import claimed, find_inputs, remove_scratch, with_series
from shardwright.transforms.steps.options import BuildOptions
from shardwright.transforms.steps.rows.work import Counter
from shardwright.transforms.steps.settings import OFF, Settings

if TYPE_CHECKING:
    from shardwright.pipelines.runners.job import Job


def build_on_cluster(locations: Sequence[str], options: BuildOptions, settings: Settings) -> Outcome:
    with ExitStack() as stack:
        stack.enter_context(logging_left_alone())
        from shardwright.pipelines import graph

        job = _job_for(options)
        others = [settings.out, options.images, options.masks, settings.previous]
        job.check_locations([*locations, *(str(other) for other in others if other and other != OFF)])
        settings = with_series(settings, say)
        inputs = find_inputs(locations, options.reading(), settings, say)
        job.check_locations(inputs.locations)
        stack.enter_context(launch_cache())
        if job.early_status != "planned":
            stack.enter_context(claimed(settings.out))
        before = find_dataset(settings.out)
        with _services(job, settings) as services, _plain_errors(job):
            pipeline = job.new_pipeline(services)
            graph.build_dataset(pipeline, inputs, settings)
            end_launch_cache()
            job.submit(pipeline)
            if job.early_status:
                return Outcome(job.early_status, settings.out, job=job.name)
            job.follow(inputs.size)
            counters = job.counters()
    if counters:
        say("Counters: " + ", ".join(f"{name} {counters[name]:,}" for name in Counter if name in counters))
    dataset = read_dataset(settings.out)
    kept, reused = (counters.get(name, 0) for name in (Counter.SAMPLES_KEPT, Counter.SAMPLES_REUSED))
    return Outcome(
        "unchanged" if dataset == before else "built", settings.out, dataset, kept, job=job.name, reused=reused
    )


def _job_for(options: BuildOptions) -> "Job":
    from apache_beam.options.pipeline_options import StandardOptions
    from apache_beam.runners.runner import create_runner

    from shardwright.pipelines.runners.dataflow.submit import DataflowJob
    from shardwright.pipelines.runners.flink.submit import FlinkJob
    from shardwright.pipelines.runners.job import Job

    try:
        runner = create_runner(options.runner)
    except (ValueError, AttributeError):
        names = [name.lower().removesuffix("runner") for name in StandardOptions.KNOWN_RUNNER_NAMES]
        close = difflib.get_close_matches(options.runner.lower().removesuffix("runner"), names, n=1)
        hint = f"Did you mean {close[0]}?" if close else "Choose direct, dataflow, flink or another of Beam's."
        raise UsageError(f"--runner {options.runner}: there is no such runner. {hint}") from None
    except ImportError as error:
        raise UsageError(f"--runner {options.runner}: {error}.") from None
    kind = {"DataflowRunner": DataflowJob, "FlinkRunner": FlinkJob}.get(type(runner).__name__, Job)
    return kind(runner, options.beam_options, options.workers, allow_open_ports=options.allow_open_ports)


@contextmanager
def _services(job: "Job", settings: Settings) -> Iterator[ExitStack]:
    """After a failure or an interruption, stop the job and remove its scratch files. Finished parts stay."""
    with ExitStack() as services:
        try:
            yield services
        except BaseException:
            has_stopped = job.stop()
            services.close()
            if has_stopped:
                remove_scratch(settings)
            raise


@contextmanager
def _plain_errors(job: "Job") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report = "".join(traceback.format_exception(error))
        if marked := marked_error(report):
            raise marked from None
        if isinstance(error, ShardwrightError):
            raise
        raise job.explain(report) from None
