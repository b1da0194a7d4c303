"""Nothing half-written, nothing lost: an existing OUT, kills, a full disk, two builds at once."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
from itertools import count

import pytest

from shardwright.storage.errors import StorageError
from shardwright.transforms import Settings
from shardwright.transforms.steps.out import commit
from shardwright.transforms.steps.write import writing
from tests.building import ALL_FORMATS, COMMAND, build, described, files_in, refusal, write_tree
from tests.in_process import build_in_process
from tests.pictures import jpeg

pytestmark = pytest.mark.slow

MANY_SHARDS = (*ALL_FORMATS, "--shard-size", "4")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """An input whose build writes for long enough to be disturbed, and the files of an undisturbed build."""
    folder = tmp_path_factory.mktemp("large")
    write_tree(folder / "in", {"cat": 400, "dog": 400})
    build(folder / "in", "-o", folder / "out", *MANY_SHARDS)
    return folder / "in", lasting_files(folder / "out")


@pytest.fixture
def tree(tmp_path):
    return write_tree(tmp_path / "in", {"cat": 10, "dog": 10})


def lasting_files(out):
    """All but the two that tell the time of the build."""
    return {path: data for path, data in files_in(out).items() if path not in ("dataset.json", "report.html")}


def started(*arguments):
    command = [COMMAND, "build", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def pause_while_writing(run, out):
    """Stop all of the build's processes once some part is finished."""
    while not any((out / "_work" / "drafts").glob("*.receipt")):
        assert run.poll() is None, run.communicate()
        time.sleep(0.002)
    os.killpg(run.pid, signal.SIGSTOP)


def workers_of(run):
    return [int(pid) for pid in subprocess.check_output(["pgrep", "-P", str(run.pid)]).split()]


def test_an_unchanged_build_rewrites_nothing_and_a_damaged_one_is_mended(tree, tmp_path):
    out = tmp_path / "out"
    build(tree, "-o", out, *ALL_FORMATS)
    before, stamps = lasting_files(out), {path: (out / path).stat().st_mtime_ns for path in files_in(out)}
    assert build(tree, "-o", out, *ALL_FORMATS, "--workers", 1)["status"] == "unchanged"
    assert {path: (out / path).stat().st_mtime_ns for path in files_in(out)} == stamps
    (out / "recordio" / "test.rec").unlink()
    assert build(tree, "-o", out, *ALL_FORMATS)["status"] == "built"
    assert lasting_files(out) == before


def test_a_different_dataset_needs_overwrite_which_removes_only_our_files(tree, tmp_path):
    out = tmp_path / "out"
    build(tree, "-o", out, *MANY_SHARDS)
    (out / "notes.txt").write_text("mine")
    before = files_in(out)
    (tree / "cat" / "00000.jpg").write_bytes(jpeg(99))
    assert "--overwrite" in refusal(tree, "-o", out, *MANY_SHARDS, status=2)
    assert files_in(out) == before
    build(tree, "-o", out, "--overwrite")
    build(tree, "-o", tmp_path / "fresh")
    assert lasting_files(out) == lasting_files(tmp_path / "fresh") | {"notes.txt": b"mine"}


def test_a_failed_overwrite_leaves_the_old_dataset(tree, tmp_path):
    build(tree, "-o", tmp_path / "out")
    before = files_in(tmp_path / "out")
    for path in (tree / "cat").iterdir():
        path.write_bytes(b"")
    assert "--max-rejects" in refusal(tree, "-o", tmp_path / "out", "--overwrite")
    assert files_in(tmp_path / "out") == before


def test_files_of_others_and_inputs_in_out_are_refused(tree, tmp_path):
    stranger = tmp_path / "out" / "tfrecord" / "train" / "bird-train.tfrecords"
    stranger.parent.mkdir(parents=True)
    stranger.write_bytes(b"theirs")
    assert str(stranger) in refusal(tree, "-o", tmp_path / "out", "--overwrite", status=2)
    assert stranger.read_bytes() == b"theirs"
    (tmp_path / "link").symlink_to(tree)
    assert "may not hold an input" in refusal(tree / "cat", "-o", tmp_path / "link", status=2)


def test_out_may_lie_inside_the_input_folder(tree):
    first, second = (build(tree, "-o", tree / "out", *ALL_FORMATS) for _ in range(2))
    assert (first["inputs"], second["status"]) == (20, "unchanged")


@pytest.mark.parametrize("ending", ["killed", "worker killed", "interrupted"])
def test_a_disturbed_build_publishes_nothing_and_the_next_keeps_its_shards(large, tmp_path, ending):
    run = started(large[0], "-o", tmp_path, *MANY_SHARDS)
    pause_while_writing(run, tmp_path)
    if ending == "interrupted":
        os.killpg(run.pid, signal.SIGINT)
    else:
        os.kill(run.pid if ending == "killed" else workers_of(run)[0], signal.SIGKILL)
    os.killpg(run.pid, signal.SIGCONT)
    # The pipes close only when the workers are gone too.
    errors = run.communicate(timeout=60)[1]
    assert run.returncode == {"killed": -9, "worker killed": 1, "interrupted": 130}[ending], errors
    assert "Traceback" not in errors and ("worker process was killed" in errors) == (ending == "worker killed")
    assert os.listdir(tmp_path) == ["_work"]
    assert build(large[0], "-o", tmp_path, *MANY_SHARDS)["resumed"] > 0
    assert lasting_files(tmp_path) == large[1]


def test_a_kill_at_twenty_random_moments_changes_nothing(large, tmp_path):
    begun = time.monotonic()
    build(large[0], "-o", tmp_path / "timed", *MANY_SHARDS)
    whole, chance = time.monotonic() - begun, random.Random(0)
    for number in range(20):
        out = tmp_path / str(number)
        run = started(large[0], "-o", out, *MANY_SHARDS)
        time.sleep(whole * chance.uniform(0.2, 1))
        os.killpg(run.pid, signal.SIGKILL)
        run.communicate()
        if (out / "dataset.json").exists():
            assert lasting_files(out).items() >= large[1].items()
        build(large[0], "-o", out, *MANY_SHARDS)
        assert lasting_files(out) == large[1]


def test_a_second_local_build_into_one_out_is_refused(large, tmp_path):
    run = started(large[0], "-o", tmp_path, *MANY_SHARDS)
    pause_while_writing(run, tmp_path)
    try:
        assert "Another build" in refusal(large[0], "-o", tmp_path, "--seed", 1, "--overwrite")
    finally:
        os.killpg(run.pid, signal.SIGCONT)
        run.communicate(timeout=120)
    assert lasting_files(tmp_path) == large[1]


def test_a_disk_that_takes_no_more_is_a_clear_error(large, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    message = refusal(large[0], "-o", tmp_path / "out", "--to", "tar", preexec_fn=limit_file_size)
    assert str(tmp_path / "out") in message and "File too large" in message
    assert all(path.startswith("_work/drafts/") and not path.endswith(".tmp") for path in files_in(tmp_path / "out"))


@pytest.mark.parametrize("padding", [0, 50_000])
def test_an_image_that_changes_after_the_check_fails_the_build(tree, tmp_path, monkeypatch, padding):
    path, unpack = tree / "cat" / "00000.jpg", writing.unpack

    def save(middle):
        path.write_bytes(jpeg(0) + bytes(padding) + middle + bytes(padding) + b"\xff\xd9")

    save(b"a")
    monkeypatch.setattr(writing, "unpack", lambda batches, **how: save(b"b") or unpack(batches, **how))
    with pytest.raises(Exception, match=r"00000\.jpg changed or vanished"):
        build_in_process(tree, tmp_path / "out")
    assert not (tmp_path / "out" / "dataset.json").exists()


class Killed(Exception):
    pass


@pytest.fixture
def about_to_commit(tree, tmp_path, monkeypatch):
    """OUT with an old dataset and a new one's drafts, what begin is to be called with, and both datasets' files."""
    out, calls = tmp_path / "out", []
    build_in_process(tree, out, formats=("tar",), shards=1)
    old = lasting_files(out)
    build_in_process(tree, tmp_path / "new", formats=("tar",), seed=1)

    def stop(*arguments):
        calls.append(arguments)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Exception, match=r"Killed|Assemble"):
        patch.setattr(commit, "begin", stop)
        build_in_process(tree, out, formats=("tar",), seed=1, overwrite=True)
    return out, calls[0], old, lasting_files(tmp_path / "new")


def test_a_commit_cut_at_every_step_is_completed_and_never_mixes(about_to_commit, tmp_path, monkeypatch):
    start, (_, dataset, moves, _), old, new = about_to_commit
    for allowed in count():
        out, steps = tmp_path / f"cut{allowed}", count()
        shutil.copytree(start, out)

        def mortal(action, allowed=allowed, steps=steps):
            def act(*arguments):
                if next(steps) >= allowed:
                    raise Killed
                return action(*arguments)

            return act

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            try:
                commit.begin(Settings(out=str(out), overwrite=True), dataset, moves, commit.survey(str(out)))
                commit.finish_interrupted_commit(str(out))
                break
            except Killed:
                pass
        standing = {path: data for path, data in lasting_files(out).items() if not path.startswith("_work")}
        assert standing.items() <= old.items() or standing.items() <= new.items()
        assert not (out / "dataset.json").exists() or standing in (old, new)
        commit.finish_interrupted_commit(str(out))
        assert lasting_files(out) == new
    assert allowed > 30


def test_a_build_that_is_overtaken_by_another_does_not_touch_its_dataset(about_to_commit, tree):
    out, arguments, _, _ = about_to_commit
    winner = build_in_process(tree, out, formats=("tar",), seed=2, overwrite=True)
    before = files_in(out)
    with pytest.raises(StorageError, match="Another build"):
        commit.begin(*arguments)
    assert (files_in(out), described(out)) == (before, winner)
