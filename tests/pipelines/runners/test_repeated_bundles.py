"""A cluster retries bundles, runs some twice at once, and cannot stop a worker that it has given up on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shardwright.storage.errors import ShardwrightError
from shardwright.transforms.map_work import _RunStep
from tests.building import ALL_FORMATS, build, files_in
from tests.in_process import build_in_process
from tests.pipelines.runners.inputs import lasting, write_second_day

pytestmark = pytest.mark.slow


def twice(run):
    list(run())
    return list(run())


def cut_short_then_again(run):
    attempt = run()
    next(attempt, None)
    attempt.close()
    return list(run())


def at_once(run):
    """The first to succeed counts."""
    with ThreadPoolExecutor() as threads:
        attempts = [threads.submit(lambda: list(run())) for _ in range(2)]
    return min(attempts, key=lambda attempt: attempt.exception() is not None).result()


@pytest.fixture(scope="module", params=[None, pytest.param("owner", marks=pytest.mark.slow)])
def job(request, tmp_path_factory):
    """How to build it in a plain pipeline with Beam's default type checks, and what the direct runner writes."""
    folder = tmp_path_factory.mktemp("job")
    table, earlier = write_second_day(folder)
    grouping = ["--group-by", request.param] if request.param else []
    build(table, "-o", folder / "out", *ALL_FORMATS, "--previous", earlier, *grouping)
    settings = {"formats": ("tfrecord", "tar", "recordio"), "previous": str(earlier), "group_by": request.param}
    return (lambda out: build_in_process(table, out, **settings)), lasting(files_in(folder / "out"))


def run_steps_with(monkeypatch, schedule):
    process = _RunStep.process

    def scheduled(self, item, *sides):
        item = (item[0], list(item[1])) if self._grouped else item
        return schedule(lambda: process(self, item, *sides))

    monkeypatch.setattr(_RunStep, "process", scheduled)


@pytest.mark.parametrize("schedule", [twice, cut_short_then_again, at_once])
def test_every_step_may_be_repeated(job, schedule, monkeypatch, tmp_path):
    build_into, expected = job
    run_steps_with(monkeypatch, schedule)
    build_into(tmp_path)
    assert lasting(files_in(tmp_path)) == expected


def test_no_step_that_runs_late_harms_the_published_dataset(job, monkeypatch, tmp_path):
    (build_into, expected), steps = job, []
    run_steps_with(monkeypatch, lambda run: steps.append(run) or list(run()))
    build_into(tmp_path)
    published = files_in(tmp_path)
    assert lasting(published) == expected
    for run in [*reversed(steps), *steps]:
        with suppress(ShardwrightError, OSError):
            list(run())
        assert {name: data for name, data in files_in(tmp_path).items() if not name.startswith("_work/")} == published
    assert files_in(tmp_path) == published
