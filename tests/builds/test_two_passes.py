"""Archives that do not fit in memory go through piles, which must not show in the dataset."""

import os
from itertools import pairwise

import pytest

from shardwright.formats.inputs.base import Piles, ReadOptions
from shardwright.formats.inputs.discovery import discover
from shardwright.pipelines import build
from shardwright.storage import LOCAL
from shardwright.storage.errors import DataError
from shardwright.storage.local import read_ahead
from shardwright.storage.local.capacity import cache_room, seek_seconds
from shardwright.transforms import Settings
from shardwright.transforms.steps.batch import Batch, unpack
from shardwright.transforms.steps.read import piles
from shardwright.transforms.steps.read.builds import with_index
from shardwright.transforms.steps.read.reading import read_job, read_jobs
from tests import building
from tests.building import described, files_in, index_rows
from tests.pictures import jpeg

pytestmark = pytest.mark.slow

FORMATS = ("tfrecord", "tar", "recordio")


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    rows = [{"image": f"{n}.jpg", "picture": jpeg(n % 110), "label": n % 110 % 3} for n in range(120)]
    rows[7]["picture"] = building.with_recordio_magic(rows[7]["picture"])
    table = building.write_table(folder / "in" / "samples.jsonl", rows)
    building.build(table, "-o", folder / "built", "--to", ",".join(FORMATS), "--split", "none", "--shards", "3")
    return folder / "built"


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(piles, "cache_room", lambda: 1000)
    monkeypatch.setattr(piles, "seek_seconds", lambda _: 0.008)
    monkeypatch.setattr(piles, "_PILE_BYTES", 20_000)


def scanned(archives, kind, settings, dealt):
    jobs = read_jobs(with_index(discover([str(archives)], ReadOptions(kind=kind))).chunks)
    outputs = [output for job in jobs for output in read_job(job, settings=settings, piles=dealt)]
    return [row for row in unpack(item for item in outputs if isinstance(item, Batch)).to_pylist() if row["path"]]


def test_two_passes_give_the_same_dataset_and_leave_nothing_behind(archives, tmp_path, request, capsys):
    options = {"kind": "recordio", "to": FORMATS, "split": "70/20/10", "seed": 5, "progress": True}
    build(archives, tmp_path / "one", **options)
    assert "two passes" not in capsys.readouterr().err
    request.getfixturevalue("little_memory")
    build(archives, tmp_path / "two", **options)
    assert "shuffled in two passes" in capsys.readouterr().err
    one, two = (files_in(tmp_path / name) for name in ("one", "two"))
    assert one.keys() == two.keys()
    assert {path for path in one if one[path] != two[path]} <= {"dataset.json", "report.html"}
    assert described(tmp_path / "one")["digest"] == described(tmp_path / "two")["digest"]


@pytest.mark.parametrize("kind", FORMATS)
def test_piles_hold_the_images(archives, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(piles, "_BYTES_AT_ONCE", 5000)
    in_place, dealt = (scanned(archives, kind, Settings(out=str(tmp_path)), some) for some in (None, Piles(5, 0)))
    assert len({row["path"] for row in dealt}) == 5
    assert len(dealt) == 120
    for one, other in zip(in_place, dealt, strict=True):
        assert len({LOCAL.read(row["path"], row["offset"], row["length"]) for row in (one, other)}) == 1


def test_writers_go_through_the_piles_in_turn(archives, tmp_path):
    building.build(archives, "--from", "recordio", "-o", tmp_path / "out", "--seed", "3")
    rows = scanned(archives, "recordio", Settings(out=str(tmp_path / "other"), seed=3), Piles(8, 0))
    pile_of = {row["identity"]: row["path"] for row in rows}
    written = [pile_of[row["identity"]] for row in index_rows(tmp_path / "out")]
    assert sum(one != other for one, other in pairwise(written)) == 7


def test_a_small_disk_means_one_pass_and_a_note(archives, tmp_path, little_memory, monkeypatch):
    inputs, notes = discover([str(archives)], ReadOptions(kind="tar")), []
    monkeypatch.setattr(piles, "free_disk", lambda _: 2 * inputs.local_archive_bytes - 1)
    assert piles.plan_piles(inputs, Settings(out=str(tmp_path)), notes.append) is None
    assert "Each record is read where it lies" in notes[0]


@pytest.mark.parametrize("option", [{"shuffle": False}, {"dry_run": True}, {"resize": 8}])
def test_builds_that_do_not_search_the_archives_make_no_copy(archives, tmp_path, little_memory, option):
    inputs = discover([str(archives)], ReadOptions(kind="tar"))
    assert piles.plan_piles(inputs, Settings(out=str(tmp_path)), print)
    assert piles.plan_piles(inputs, Settings(out=str(tmp_path), **option), print) is None


def test_a_disk_that_seeks_quickly_is_read_in_one_pass(archives, tmp_path, little_memory, monkeypatch):
    inputs = discover([str(archives)], ReadOptions(kind="tar"))
    assert seek_seconds(inputs.local_archive) > 0
    monkeypatch.setattr(piles, "seek_seconds", lambda _: 0.0001)
    assert piles.plan_piles(inputs, Settings(out=str(tmp_path)), print) is None


def test_piles_leave_room_for_the_shards(archives, tmp_path):
    rows = scanned(archives, "tar", Settings(out=str(tmp_path)), Piles(5, keep_free=1 << 62))
    assert all(row["path"].endswith(".tar") for row in rows)


def test_an_archive_that_shrinks_after_its_scan_fails_the_build(archives, tmp_path, monkeypatch):
    monkeypatch.setattr(LOCAL, "read_spans", lambda spans: [b"cut"] * len(spans))
    with pytest.raises(DataError, match=r"\.tar changed while it was being read"):
        scanned(archives, "tar", Settings(out=str(tmp_path)), Piles(5, 0))


@pytest.mark.parametrize(
    ("groups", "limits", "room"),
    [
        ("0::/", {}, 9 << 10),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": "4000"}, 4000),
        ("0::/", {"memory.max": "3000"}, 3000),
        ("5:cpu:/a\n4:memory:/docker/7", {"memory/memory.limit_in_bytes": "2000"}, 2000),
    ],
)
def test_memory_is_the_least_that_the_machine_and_its_groups_allow(tmp_path, groups, limits, room):
    files = {"proc/meminfo": "MemTotal: 99 kB\nMemAvailable:    9 kB\n", "proc/self/cgroup": groups}
    for name, text in (files | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cache_room(tmp_path) == room


@pytest.mark.parametrize(("step", "stretches"), [(100, [(0, 3910)]), (1000, [(n * 1000, 10) for n in range(40)])])
def test_close_records_are_read_ahead_as_one_stretch(tmp_path, monkeypatch, step, stretches):
    asked = []
    (tmp_path / "pile").write_bytes(bytes(40_000))
    monkeypatch.setattr(os, "sendfile", lambda _, fd, start, length: asked.append((start, length)))
    monkeypatch.setattr(os, "posix_fadvise", lambda fd, start, length, _: asked.append((start, length)))
    read_ahead._prefetch([(str(tmp_path / "pile"), n * step, 10) for n in reversed(range(40))])
    assert asked == stretches
