"""An unchanged source is not read again, and the shards are those of a build that read everything."""

import json
import os
import re
import shutil
import time

import pytest
from PIL import Image

from shardwright.storage import store_for
from shardwright.storage.errors import StorageError
from shardwright.transforms.steps.check import fitting
from shardwright.transforms.steps.write import writing
from tests.archives import tar_bytes
from tests.building import build, described, index_rows, refusal, shard_checksums, shardwright, write_table, write_tree
from tests.in_process import build_in_process, run_in_process
from tests.pictures import encoded, jpeg, marked, photo

pytestmark = pytest.mark.slow

LARGE = (400, 300)
BOX = (8, 4, 30, 20)


def touch(folder):
    for path in folder.rglob("*"):
        os.utime(path)
    time.sleep(0.03)


def noisy(number):
    """Too large to be read whole by the quick check."""
    return encoded(Image.effect_noise(LARGE, 40 + number), "JPEG")


def with_another_middle(data):
    return data[: len(data) // 2] + b"\x01\x02\x03\x04" + data[len(data) // 2 + 4 :]


def unversioned(out):
    return [row | {"source_version": None} for row in index_rows(out)]


def write_scenes(folder, count, shifted=()):
    """Photos with a box and a mask each. Some have an EXIF turn, and some are GIFs."""
    rows = []
    for number in range(count):
        scene, name = marked(BOX, shade=9 * number), f"{number}.{'gif' if number % 4 == 3 else 'jpg'}"
        box = [8, 4, 20 if number in shifted else 30, 20]
        rows.append({"image": name, "mask": f"masks/{number}.png", "objects": {"bbox_xyxy": [box], "category": ["a"]}})
        if not (folder / name).exists():
            (folder / "masks").mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(encoded(scene, "GIF") if number % 4 == 3 else photo(scene, 1 + number % 2 * 5))
            scene.quantize(3).save(folder / f"masks/{number}.png")
    return write_table(folder / "scenes.jsonl", rows)


@pytest.mark.parametrize(
    "options",
    [
        ("--to", "tfrecord,recordio", "--resize", "24"),
        pytest.param(("--to", "tar,recordio"), marks=pytest.mark.slow),
        pytest.param(("--to", "parquet", "--resize", "24", "--near-duplicates"), marks=pytest.mark.slow),
    ],
)
def test_the_shards_equal_those_of_a_build_that_reused_nothing(tmp_path, options):
    table = write_scenes(tmp_path / "in", 12)
    assert build(table, "-o", tmp_path / "one", *options)["reused"] == 0
    write_scenes(tmp_path / "in", 14, shifted=(1, 2))
    (tmp_path / "in/4.jpg").write_bytes(photo(marked(BOX, shade=250), 1))
    marked((0, 0, 9, 9)).quantize(3).save(tmp_path / "in/masks/5.png")
    (tmp_path / "in/masks/0.png").unlink()
    options = (*options, "--previous", tmp_path / "one", "--max-rejects", "1")
    reusing = build(table, "-o", tmp_path / "two", *options)
    assert reusing["reused"] == 9 and reusing["remarks"]["turned-upright"]["count"] == 4

    shards = [tmp_path / "one" / path for path in shard_checksums(described(tmp_path / "one"))]
    shards[0].write_bytes(shards[0].read_bytes().replace(b"\xff\xc4", b"\xff\xc5").replace(b"IDAT", b"idat"))
    for shard in shards[1:]:
        shard.unlink()
    recovering = build(table, "-o", tmp_path / "three", *options)
    touch(tmp_path / "in")
    fresh = build(table, "-o", tmp_path / "four", *options)
    assert (recovering["reused"], fresh["reused"]) == (9, 0)
    assert shard_checksums(reusing) == shard_checksums(recovering) == shard_checksums(fresh)
    assert reusing["digest"] == fresh["digest"] and unversioned(tmp_path / "two") == unversioned(tmp_path / "four")


@pytest.mark.parametrize("store", ["gcs", pytest.param("s3", marks=pytest.mark.slow)])
def test_no_request_is_made_for_an_unchanged_object(tmp_path, request, store):
    bucket = request.getfixturevalue(store)
    table = write_scenes(tmp_path / "in", 8)
    url = f"{bucket.upload(tmp_path / 'in', 'in')}/{table.name}"
    options = "--to", "tfrecord,recordio"
    build(url, "-o", f"{bucket.url}/one", *options)
    (tmp_path / "in/4.jpg").write_bytes(changed := photo(marked(BOX, shade=250), 1))
    bucket.store.put(f"{bucket.url}/in/4.jpg", changed)
    bucket.proxy.reset()
    outcome = build(url, "-o", tmp_path / "two", *options, "--previous", f"{bucket.url}/one")
    # To find the images' folder, the launcher asks for the first byte of a few.
    fetches = [seen for seen in bucket.proxy.seen("GET", "/in/") if seen.headers.get("range") != "bytes=0-0"]
    asked = {name for seen in fetches for name in re.findall(r"/in/([\w/]+\.(?:jpg|gif|png))", seen.path)}
    assert (outcome["reused"], asked) == (7, {"4.jpg", "masks/4.png"})
    local = build(table, "-o", tmp_path / "three", *options, "--previous", f"{bucket.url}/one")
    assert (local["reused"], shard_checksums(local)) == (0, shard_checksums(outcome))


def test_the_members_of_an_archive_are_known_by_their_bytes(tmp_path, monkeypatch):
    def pack(numbers):
        members = [(f"{n}.{kind}", data) for n in numbers for kind, data in (("jpg", jpeg(n)), ("bin", bytes([n])))]
        (tmp_path / "in.tar").write_bytes(tar_bytes(members))

    pack(range(6))
    settings = {"resize": 8, "formats": ("tar",)}
    build_in_process(tmp_path / "in.tar", tmp_path / "one", **settings)
    pack(range(7, 1, -1))
    recoded = counted_recodes(monkeypatch)
    reusing = build_in_process(tmp_path / "in.tar", tmp_path / "two", previous=str(tmp_path / "one"), **settings)
    assert sorted(recoded) == sorted([jpeg(6), jpeg(7)])
    stored = {row["identity"]: row["stored_fingerprint"] for row in index_rows(tmp_path / "one")}
    kept = [row for row in index_rows(tmp_path / "two") if row["identity"] in stored]
    assert len(kept) == reusing["changes"]["kept"] == 4
    assert all(row["stored_fingerprint"] == stored[row["identity"]] for row in kept)


def counted_recodes(monkeypatch):
    recoded, recode = [], fitting.recode
    monkeypatch.setattr(fitting, "recode", lambda data, *rest: recoded.append(data) or recode(data, *rest))
    return recoded


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_resumed_build_keeps_what_it_had_checked_and_re_encoded(tmp_path, monkeypatch, request, place):
    table = write_scenes(tmp_path / "in", 8)
    out = tmp_path / "out" if place == "disk" else f"{request.getfixturevalue(place).url}/out"
    settings = {"resize": 24, "scratch": None if place == "disk" else str(tmp_path / "scratch")}

    def fail(*_):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as failing, pytest.raises(Exception, match="The disk is full"):
        failing.setattr(writing, "_write_rows", fail)
        run_in_process(table, out, **settings)
    shutil.rmtree(tmp_path / "scratch", ignore_errors=True)
    with monkeypatch.context() as blind:
        for name in ("fitting.recode", "recoding.recode", "attaching._recoded"):
            blind.setattr(f"shardwright.transforms.steps.check.{name}", fail)
        run_in_process(table, out, **settings)
    resumed = json.loads(store_for(str(out)).read(f"{out}/dataset.json"))
    assert not list(store_for(str(out)).walk(f"{out}/_work"))
    assert shard_checksums(resumed) == shard_checksums(build_in_process(table, tmp_path / "whole", resize=24))


def test_touching_the_inputs_changes_nothing_and_a_change_in_the_middle_does(tmp_path):
    folder = tmp_path / "in" / "cat"
    folder.mkdir(parents=True)
    for number in range(4):
        (folder / f"{number}.jpg").write_bytes(noisy(number))
    first = build(tmp_path / "in", "-o", tmp_path / "out")
    touch(folder)
    assert build(tmp_path / "in", "-o", tmp_path / "out")["status"] == "unchanged"
    assert build(tmp_path / "in", "-o", tmp_path / "out", "--overwrite")["status"] == "unchanged"

    before = (folder / "2.jpg").stat()
    (folder / "2.jpg").write_bytes(with_another_middle((folder / "2.jpg").read_bytes()))
    os.utime(folder / "2.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "other samples" in refusal(tmp_path / "in", "-o", tmp_path / "out", status=2)
    second = build(tmp_path / "in", "-o", tmp_path / "out", "--overwrite")
    assert second["digest"] != first["digest"] and shard_checksums(second) != shard_checksums(first)


@pytest.mark.parametrize("options", [("--append",), ("--overwrite", "--previous", "OUT")])
def test_a_series_is_up_to_date_after_a_touch(tmp_path, options):
    (folder := tmp_path / "in" / "cat").mkdir(parents=True)
    options = ("-o", tmp_path / "out", *(tmp_path / "out" if word == "OUT" else word for word in options))
    for day in (range(4), range(4, 6)):
        for number in day:
            (folder / f"{number}.jpg").write_bytes(noisy(number))
        assert build(tmp_path / "in", *options)["status"] == "built"
        touch(folder)
        assert build(tmp_path / "in", *options)["status"] == "unchanged"
    (folder / "2.jpg").write_bytes(with_another_middle((folder / "2.jpg").read_bytes()))
    assert build(tmp_path / "in", *options)["status"] == "built"
    (folder / "6.jpg").write_bytes(noisy(6))
    assert "Reused 6 unchanged images" in shardwright("build", tmp_path / "in", *options).stdout
    shardwright("verify", tmp_path / "out")


def test_small_files_are_reused_from_the_second_build_of_a_series(tmp_path):
    folder = write_tree(tmp_path / "in", {"cat": 3})
    time.sleep(0.03)
    build_in_process(folder, tmp_path / "out", append=True)
    assert build(write_tree(folder, {"dog": 1}, start=3), "-o", tmp_path / "out", "--append")["reused"] == 3


def test_two_samples_that_swap_their_images_make_another_dataset(tmp_path):
    folder = write_tree(tmp_path / "in", {"cat": 2}) / "cat"
    first = build_in_process(folder.parent, tmp_path / "one", split="none")
    (folder / "00000.jpg").write_bytes(jpeg(1))
    (folder / "00001.jpg").write_bytes(jpeg(0))
    assert build_in_process(folder.parent, tmp_path / "two", split="none")["digest"] != first["digest"]


def test_an_image_that_was_left_out_is_not_read_again_until_it_is_needed(tmp_path, monkeypatch):
    folder, settings = write_tree(tmp_path / "in", {"cat": 3}), {"resize": 8, "dedup": True}
    (folder / "cat/copy.jpg").write_bytes(jpeg(0))
    time.sleep(0.03)
    build_in_process(folder, tmp_path / "one", **settings)
    written = {row["identity"]: row for row in index_rows(tmp_path / "one")}
    (twin,) = written.keys() & {"cat/copy.jpg", "cat/00000.jpg"}
    (folder / twin).unlink()
    checked = counted_recodes(monkeypatch)
    build_in_process(folder, tmp_path / "two", previous=str(tmp_path / "one"), **settings)
    (now,) = (row for row in index_rows(tmp_path / "two") if row["identity"] not in written)
    assert not checked and now["stored_fingerprint"] == written[twin]["stored_fingerprint"]
