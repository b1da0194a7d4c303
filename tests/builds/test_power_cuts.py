"""A power cut at any point leaves a whole dataset, or one that the same command completes."""

import random
import shutil
from contextlib import suppress

import pytest

from shardwright.formats.dataset.description import find_dataset
from shardwright.pipelines import cli
from shardwright.storage import LOCAL, Flush
from shardwright.storage.errors import StorageError
from shardwright.storage.local import flushing
from shardwright.transforms import Settings
from shardwright.transforms.steps.out import commit
from tests.archives import tar_bytes
from tests.building import files_in, write_tree
from tests.in_process import build_in_process
from tests.power_cuts import Killed, Recording, restore

pytestmark = pytest.mark.slow

OUT = "new/folder/out"
OLD = {"formats": ("tar",), "split": "train=1,test=1", "shards": 1}
# Some files keep their names and sizes, and some folders come and go.
NEW = {"formats": ("tar", "recordio"), "split": "train=1,valid=1", "shards": 1, "seed": 1, "overwrite": True}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("in"), {"cat": 4, "dog": 4})


@pytest.fixture(scope="module", params=["first build", "overwrite"])
def recorded(request, tree, tmp_path_factory):
    """The record of a whole build, and the files of OUT before and after it."""
    disk = tmp_path_factory.mktemp("disk")
    if request.param == "overwrite":
        build_in_process(tree, disk / OUT, **OLD)
    old = files_in(disk / OUT)
    with Recording(disk).running() as recording:
        build_in_process(tree, disk / OUT, **NEW)
    return recording, old, files_in(disk / OUT)


def published(state):
    inside = {path.removeprefix(f"{OUT}/"): data for path, data in state.items() if data is not None}
    return {path: data for path, data in inside.items() if not path.startswith("_work/")}


def timeless(files):
    return {path: data for path, data in files.items() if path not in ("dataset.json", "report.html")}


def check_cuts(recording, steps, old, new, folder):
    """Each state is whole as it stands, or once the commit is finished, as every build does first."""
    dice, seen = random.Random(0), set()
    for step in steps:
        for state in recording.states(step, dice):
            standing, where = published(state), recording.steps[max(step - 5, 0) : step]
            assert standing.items() <= old.items() or standing.items() <= new.items(), where
            assert "dataset.json" not in standing or standing in (old, new), where
            if f"{OUT}/_work/commit.json" not in state:
                assert standing in (old, new), where
            elif (key := frozenset(item for item in state.items() if not item[0].endswith(".tmp"))) not in seen:
                seen.add(key)
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr(flushing, "flush", lambda urls: None)
                    commit.finish_interrupted_commit(str(restore(state, folder) / OUT))
                assert files_in(folder / OUT) == new, where
                shutil.rmtree(folder)


def test_a_cut_at_any_step_leaves_the_old_dataset_or_the_new(recorded, tmp_path):
    recording, old, new = recorded
    assert {"flush", "rename", "remove"} <= {step[0] for step in recording.steps}
    check_cuts(recording, range(len(recording.steps) + 1), old, new, tmp_path / "cut")


def test_a_build_that_has_ended_is_on_the_disk(recorded):
    recording, _, new = recorded
    assert all(published(state) == new for state in recording.states(len(recording.steps), random.Random(0)))


def test_drafts_that_a_cut_has_emptied_are_written_again(recorded, tree, tmp_path):
    recording, _, new = recorded
    first_flush = [step[0] for step in recording.steps].index("flush")
    _, state, *_ = recording.states(first_flush + 3, random.Random(0))
    # The worst case: the receipts have reached the disk, and the shards only their length.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Exception, match=r"Killed|Assemble"):
        patch.setattr(commit, "begin", raise_killed)
        build_in_process(tree, restore(state, tmp_path / "cut") / OUT, **NEW)
    for draft in (tmp_path / "cut" / OUT / "_work/drafts").glob("*.tar"):
        draft.write_bytes(bytes(draft.stat().st_size))
    build_in_process(tree, tmp_path / "cut" / OUT, **NEW)
    assert timeless(files_in(tmp_path / "cut" / OUT)) == timeless(new)


def raise_killed(*_):
    raise Killed


def test_a_cut_while_a_killed_commit_is_being_finished(recorded, tmp_path):
    """What the killed run left unflushed is still at risk in the next."""
    recording, old, new = recorded
    journal_step = recording.steps.index(("link", f"{OUT}/_work/commit.json"))
    _, ready, *_ = recording.states(journal_step + 1, random.Random(0))
    journal = commit.find_journal(str(restore(ready, tmp_path / "ready") / OUT))
    del ready[f"{OUT}/_work/commit.json"]
    kill_at = 0
    while True:
        out = str(restore(ready, tmp_path / f"disk{kill_at}") / OUT)
        again = Recording(tmp_path / f"disk{kill_at}")
        with again.running(kill_at), suppress(Killed):
            commit.begin(Settings(out=out, overwrite=True), journal.dataset, journal.moves, commit.survey(out))
            commit.finish_interrupted_commit(out)
            break
        with again.running():
            commit.finish_interrupted_commit(out)
        check_cuts(again, range(kill_at, min(kill_at + 4, len(again.steps)) + 1), old, new, tmp_path / "cut")
        kill_at += 1
    assert kill_at > 30 and find_dataset(out) == journal.dataset


@pytest.mark.parametrize("last_step", ["commit.json", ".cleared"])
def test_a_commit_that_is_given_up_does_not_come_back(recorded, tmp_path, last_step):
    """Nor may its files outlast its journal, or the next build would take them for a stranger's."""
    recording, old, _ = recorded
    step = next(number for number, (*_, path) in enumerate(recording.steps, 1) if path.endswith(last_step))
    _, state, *_ = recording.states(step, random.Random(0))
    del state[min(path for path in state if "/drafts/" in path and path.endswith(".tar"))]
    with Recording(restore(state, tmp_path / "disk")).running() as again, suppress(StorageError):
        commit.finish_interrupted_commit(str(tmp_path / "disk" / OUT))
    for step in range(len(again.steps) + 1):
        for cut in again.states(step, random.Random(0)):
            if f"{OUT}/_work/commit.json" in cut:
                assert step < len(again.steps)
            else:
                assert published(cut) == (old if last_step == "commit.json" else {})


def test_tarsplit_loses_no_shard_that_it_replaces(tmp_path):
    (tmp_path / "all.tar").write_bytes(tar_bytes([(f"{number}.txt", b"text") for number in range(4)]))
    (disk := tmp_path / "disk").mkdir()
    (disk / "part-000000.tar").write_bytes(b"old")
    with Recording(disk).running() as recording:
        assert cli.run(["tarsplit", "-o", f"{disk}/part", f"{tmp_path}/all.tar"]) == 0
    steps, dice = range(len(recording.steps) + 1), random.Random(0)
    found = {state["part-000000.tar"] for step in steps for state in recording.states(step, dice)}
    assert found == {b"old", (disk / "part-000000.tar").read_bytes()}


def test_drafts_go_to_the_disk_while_they_are_written_and_scratch_files_do_not(tmp_path, monkeypatch):
    started, mebibyte = [], bytes(1 << 20)
    monkeypatch.setattr(flushing, "start_write_back", lambda _, start, end: started.append((start >> 20, end >> 20)))
    for writing, expected in (
        (LOCAL.create(f"{tmp_path}/scratch"), []),
        (LOCAL.create(f"{tmp_path}/draft", flush=Flush.EARLY), [(0, 8), (8, 10)]),
        (LOCAL.write_at(f"{tmp_path}/shared", 7 << 20), [(7, 8), (8, 16), (16, 17)]),
    ):
        started.clear()
        with writing as sink:
            for _ in range(10):
                sink.write([mebibyte])
        assert started == expected


def test_a_flush_that_fails_leaves_the_old_dataset(tree, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    build_in_process(tree, tmp_path, **OLD)
    old = files_in(tmp_path)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(Exception, match=r"Input/output error: .*_work"):
        build_in_process(tree, tmp_path, **NEW)
    assert published(files_in(tmp_path)) == old
