"""Running on this machine: Beam's in-memory runner, with a pool of processes for the work."""

import os
import pickle
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from shardwright.formats.dataset.description import find_dataset, read_dataset
from shardwright.formats.inputs.reading.sharing import with_large_chunks_shared
from shardwright.formats.outputs import output_formats
from shardwright.pipelines.outcome import Outcome
from shardwright.pipelines.progress import shown_progress
from shardwright.pipelines.runners.beam_logging import logging_left_alone
from shardwright.pipelines.runners.local import own_process
from shardwright.pipelines.runners.local.own_process import (
    UNCALLED_BY_BEAM,
    UNUSED_BY_ARROW,
    UNUSED_BY_BEAM,
    hidden,
    postponed,
)
from shardwright.pipelines.runners.local.pool import LocalPool
from shardwright.pipelines.scratch import remove_abandoned_folders, scratch_folder
from shardwright.pipelines.terminal import say
from shardwright.storage import paths, store_for
from shardwright.storage.round_trips import end_launch_cache, launch_cache
from shardwright.transforms.steps.check.checking import checking_step
from shardwright.transforms.steps.guards import claimed, find_inputs
from shardwright.transforms.steps.options import BuildOptions
from shardwright.transforms.steps.publish.assembly import assemble
from shardwright.transforms.steps.read.piles import plan_piles
from shardwright.transforms.steps.read.reading import pending_jobs, pending_step, read_jobs, reading_step
from shardwright.transforms.steps.reuse.earlier import download_index, plan_reuse
from shardwright.transforms.steps.rows.work import Counter
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.planning import Plan, described

if TYPE_CHECKING:
    import apache_beam as beam

#: The file by which a dry run's answer leaves the graph.
_PLANNED = "planned"


@contextmanager
def local_pipeline(workers: int | None = None) -> Iterator["beam.Pipeline"]:
    """A Beam pipeline in which Shardwright's transforms use all cores. It runs when the block ends."""
    with scratch_folder() as spill, LocalPool(workers or cores(), spill) as pool:
        # Beam takes half a second to load, which the workers use to start.
        with logging_left_alone():
            from shardwright.pipelines.runners.local.runner import pipeline_on
        with pipeline_on(pool) as pipeline:
            # Transforms from other languages keep their files there.
            os.mkdir(pipeline.local_tempdir)
            yield pipeline


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def build_locally(locations: Sequence[str], options: BuildOptions, settings: Settings) -> Outcome:
    remove_abandoned_folders()
    with ExitStack() as stack:
        on_disk = not options.dry_run and not paths.is_remote(settings.out)
        spill = settings.scratch_folder if on_disk else stack.enter_context(scratch_folder())
        # Only this machine reads what is staged, so it need not go to an object store.
        settings = replace(settings, scratch=spill)
        stack.enter_context(hidden(UNUSED_BY_ARROW))
        start_pool = cache(lambda: stack.enter_context(LocalPool(options.workers or cores(), spill)))
        # Workers are forked while this process has no thread, no connection and no lock to pass on.
        if not own_process.is_ours or any(map(paths.is_remote, [*locations, str(options.images)])):
            start_pool()
        inputs = find_inputs(locations, options.reading(), settings, say)
        _load_steps(settings)
        pool = start_pool()
        stack.enter_context(launch_cache())
        if not options.dry_run:
            stack.enter_context(claimed(settings.out))
            stack.callback(_clean_up, pool, settings)
        before = None if options.dry_run else find_dataset(settings.out)
        inputs.piles = plan_piles(inputs, settings, say)
        shared = with_large_chunks_shared(inputs)
        pool.start_early([pending_step(settings)], pending_jobs(shared.pending))
        pool.start_early([reading_step(settings, inputs.piles), checking_step(settings)], read_jobs(shared.chunks))
        pool.start_early([download_index], plan_reuse(settings).jobs)
        stack.enter_context(shown_progress(pool.count, inputs.size))
        # Beam takes half a second to load, so it is loaded when the workers are busy.
        with hidden(UNUSED_BY_BEAM), postponed(UNCALLED_BY_BEAM), logging_left_alone():
            import apache_beam as beam

            from shardwright.pipelines import graph
            from shardwright.pipelines.runners.local.runner import pipeline_on
        if not options.dry_run:
            pool.prepare(assemble, _load_report)
        with pipeline_on(pool) as pipeline:
            if options.dry_run:
                graph.plan_dataset(pipeline, inputs, settings).plan | beam.Map(_save, spill)
            else:
                graph.build_dataset(pipeline, inputs, settings)
            end_launch_cache()
        if options.dry_run:
            return Outcome("planned", settings.out, pickle.loads(Path(spill, _PLANNED).read_bytes()))
        dataset = read_dataset(settings.out)
        kept, reused = pool.count(Counter.SAMPLES_KEPT), pool.count(Counter.SAMPLES_REUSED)
        return Outcome("unchanged" if dataset == before else "built", settings.out, dataset, kept, reused=reused)


def _load_steps(settings: Settings) -> None:
    """Workers inherit these and the readers. Loading them while the graph waits costs 5% for 100 photos."""
    for step in ("identities.resolving", "copies.finding", "split.assignment", "write.writing"):
        import_module(f"shardwright.transforms.steps.{step}")
    output_formats(settings.formats)


def _load_report(_: None) -> Iterable[None]:
    from shardwright.pipelines.report import page

    page.templates()
    return ()


def _save(plan: Plan, folder: str) -> None:
    Path(folder, _PLANNED).write_bytes(pickle.dumps(described(plan)))


def _clean_up(pool: LocalPool, settings: Settings) -> None:
    """After a failure only finished parts stay, for the next attempt."""
    pool.stop()
    shutil.rmtree(settings.scratch_folder, ignore_errors=True)
    if not paths.is_remote(settings.out):
        store = store_for(settings.out)
        store.delete([url for url in store.walk(settings.work_folder) if url.endswith(".tmp")])
        store.tidy(settings.work_folder)
