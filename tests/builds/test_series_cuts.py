"""Rebuilding the newest build of a series in place forgets nothing, wherever its commit is cut."""

import random
import shutil

import pytest

from shardwright.formats.dataset.description import read_dataset
from shardwright.storage.local import flushing
from shardwright.transforms import Settings
from shardwright.transforms.steps.batch import unpack
from shardwright.transforms.steps.history import previous
from shardwright.transforms.steps.history.indexes import index_jobs
from shardwright.transforms.steps.history.series import earlier_builds
from tests.building import index_rows, write_table
from tests.in_process import build_in_process
from tests.power_cuts import Recording, restore

pytestmark = pytest.mark.slow

JOURNAL = "day2/_work/commit.json"


def rebuild(folder, disk, numbers, out="day2", **settings):
    rows = [{"image": f"{n}.jpg", "picture": n, "label": "ab"[n % 2]} for n in numbers]
    earlier = str(disk / "day1") if out == "day2" else None
    build_in_process(write_table(folder / "s.jsonl", rows), disk / out, previous=earlier, formats=("tar",), **settings)
    return {row["uid"]: row["split"] for row in index_rows(disk / out)}


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """The rebuild drops samples that only day2 had, and adds some. With its record, the splits before and after."""
    folder, disk = tmp_path_factory.mktemp("in"), tmp_path_factory.mktemp("disk")
    rebuild(folder, disk, range(10), "day1")
    before = rebuild(folder, disk, range(40))
    with Recording(disk).running() as recording:
        after = rebuild(folder, disk, [*range(10), *range(40, 50)], overwrite=True, seed=1)
    return recording, before, before | after


def distinct_states(recording):
    """A kill leaves the state with all changes, and a power cut any of the others."""
    dice, seen = random.Random(0), set()
    for step in range(len(recording.steps) + 1):
        for state in recording.states(step, dice):
            # Without a journal, nothing reads the drafts but a writer that checks them first.
            counted = (item for item in state.items() if JOURNAL in state or "/_work" not in item[0])
            if (key := frozenset(item for item in counted if not item[0].endswith(".tmp"))) not in seen:
                seen.add(key)
                yield state, recording.steps[max(step - 3, 0) : step]


def remembered(disk):
    """The ledger that the same command reads when it is run again."""
    builds = earlier_builds(Settings(out=str(disk / "day2"), previous=str(disk / "day1"), overwrite=True))
    jobs = index_jobs(builds, None, "history")
    ledger = unpack(entries.batch for job in jobs for _, entries in previous.scatter_ledger(job, 1, by="uid"))
    return set(zip(ledger["uid"].to_pylist(), ledger["split"].to_pylist()))


def test_the_next_run_knows_every_split_after_a_cut_at_any_step(series, tmp_path, monkeypatch):
    recording, before, after = series
    monkeypatch.setattr(flushing, "flush", lambda urls: None)
    outcomes = []
    for state, where in distinct_states(recording):
        known = remembered(restore(state, tmp_path / "cut"))
        outcomes.append(known == after.items())
        assert known == (after if outcomes[-1] else before).items(), where
        assert outcomes[-1] or JOURNAL not in state, where
        dataset = read_dataset(str(tmp_path / "cut/day2"))
        assert all(len((tmp_path / "cut/day2" / file.path).read_bytes()) == file.bytes for file in dataset.all_files())
        shutil.rmtree(tmp_path / "cut")
    assert len(outcomes) > 30 and set(outcomes) == {True, False}


def test_samples_come_back_to_their_splits_after_a_cut_in_any_phase(series, tmp_path):
    recording, before, _ = series
    phases = {
        (JOURNAL in state, "day2/dataset.json" in state, any(path.endswith(".cleared") for path in state)): state
        for state, _ in distinct_states(recording)
    }
    assert len(phases) >= 5
    for number, (phase, state) in enumerate(phases.items()):
        disk = restore(state, tmp_path / f"disk{number}")
        assert rebuild(tmp_path, disk, range(40), overwrite=True, seed=2) == before, phase
