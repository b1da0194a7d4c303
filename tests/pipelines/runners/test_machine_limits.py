"""A machine that has run out of something gives an error at once, and a killed build leaves nothing for good."""

import json
import os
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from shardwright.pipelines.scratch import scratch_folder
from tests.building import ALL_FORMATS, build, refusal, write_tree

pytestmark = pytest.mark.slow

#: The command, on a machine where a call works only so many times.
RUNNING_OUT = """
import errno, os, socket, sys, threading
from shardwright.pipelines import cli

kind, left, launcher = sys.argv.pop(1), int(sys.argv.pop(1)), os.getpid()
owner, name, error = {
    "processes": (os, "fork", OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))),
    "pipes": (socket, "socketpair", OSError(errno.ENFILE, os.strerror(errno.ENFILE))),
    "threads": (threading.Thread, "start", RuntimeError("can't start new thread")),
    "threads of workers": (threading.Thread, "start", RuntimeError("can't start new thread")),
    "patience": (os, "fork", KeyboardInterrupt()),
}[kind]
real = getattr(owner, name)

def rationed(*arguments):
    global left
    if (os.getpid() == launcher) != (kind == "threads of workers") and (left := left - 1) < 0:
        raise error
    return real(*arguments)

setattr(owner, name, rationed)
cli.main()
"""
#: The command, killed when it begins to work.
KILLED = """
import os, signal
from shardwright.pipelines import cli
from shardwright.pipelines.runners.local.pool import LocalPool

def die(pool, *_):
    pool.stop()
    os.kill(os.getpid(), signal.SIGKILL)

LocalPool.start_early = die
cli.main()
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("images"), {"finch": 200, "gull": 200})


def open_files(soft, hard):
    return {"preexec_fn": partial(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard)), "timeout": 120}


def test_too_many_workers_for_the_open_files_are_refused_with_a_number_that_works(images, tmp_path):
    arguments = [images, "-o", tmp_path / "out", *ALL_FORMATS, "--workers"]
    assert "Use --workers 72 or fewer" in refusal(*arguments, 80, **open_files(128, 128))
    assert "Use --workers 4 or fewer" in refusal(*arguments, 5, **open_files(60, 60))
    assert build(*arguments, 4, **open_files(60, 60))["status"] == "built"


def test_a_low_soft_limit_on_open_files_is_raised(images, tmp_path):
    assert build(images, "-o", tmp_path / "out", "--workers", 8, **open_files(24, 1024))["status"] == "built"


@pytest.mark.parametrize(
    ("kind", "left"),
    [
        *(("processes", left) for left in (0, 2)),
        *(("pipes", left) for left in (0, 3)),
        *(("threads", left) for left in (0, 1, 2)),
        ("threads of workers", 0),
        ("patience", 2),
    ],
)
def test_any_failure_to_start_the_workers_ends_the_command_and_all_of_them(kind, left, images, tmp_path):
    command = [sys.executable, "-Pc", RUNNING_OUT, kind, left, "build", images, "-o", tmp_path / "out", "--workers", 4]
    # A worker that lived on would keep the pipes open.
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert run.returncode == (130 if kind == "patience" else 1), run.stderr
    assert kind == "patience" or "fewer --workers" in run.stderr.rpartition("Error:")[2]
    assert not (tmp_path / "out").exists()


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder


def killed_dry_run(images, temporary):
    before = set(temporary.iterdir())
    command = [sys.executable, "-Pc", KILLED, "build", images, "-o", temporary.parent / "never", "--dry-run"]
    assert subprocess.run(command, capture_output=True, timeout=120).returncode == -9
    [left] = set(temporary.iterdir()) - before
    return left


def test_the_next_build_removes_a_killed_one_s_folder_and_nothing_else(images, temporary, tmp_path):
    with scratch_folder() as live:
        Path(live, "rows").write_text("in use")
        other_machine = killed_dry_run(images, temporary)
        (other_machine / ".shardwright-lease").write_text("another machine")
        linked = killed_dry_run(images, temporary).rename(tmp_path / "moved")
        (temporary / "shardwright-link").symlink_to(linked)
        (temporary / "shardwright-demo").mkdir()
        (temporary / "shardwright-demo" / "mine").write_text("the user's")
        (temporary / "shardwright-flink-1.log").write_text("kept for the user")
        staying = set(temporary.rglob("*"))
        (killed_dry_run(images, temporary) / "images").symlink_to(images)

        build(images, "-o", tmp_path / "out")
        assert set(temporary.rglob("*")) == staying
        assert os.listdir(linked) and len(list(images.rglob("*.jpg"))) == 400
    assert not os.path.exists(live)


def test_a_killed_build_from_coco_annotations_to_disk_leaves_nothing_in_tmpdir(images, temporary, tmp_path):
    listed = [{"id": number, "file_name": f"finch/{number:05d}.jpg"} for number in range(200)]
    (tmp_path / "instances.json").write_text(json.dumps({"images": listed, "annotations": [], "categories": []}))
    arguments = ["build", tmp_path / "instances.json", "--images", images, "-o", tmp_path / "out"]
    assert subprocess.run([sys.executable, "-Pc", KILLED, *arguments], timeout=120).returncode == -9
    assert not os.listdir(temporary)


def test_another_user_s_folder_is_left(images, temporary, monkeypatch):
    left = killed_dry_run(images, temporary)
    monkeypatch.setattr(os, "getuid", lambda: left.stat().st_uid + 1)
    with scratch_folder():
        assert left.exists()
