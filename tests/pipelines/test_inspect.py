"""`shardwright inspect` on builds, inputs and lone shards."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shardwright.pipelines import cli
from shardwright.pipelines.inspection import inputs as inspect_input
from shardwright.pipelines.inspection import plan as inspect_plan
from tests.archives import tar_bytes
from tests.building import files_in, index_rows, shardwright, write_manifest, write_table, write_tree
from tests.in_process import build_in_process
from tests.pictures import encoded, jpeg

CLASSES = {"cat": 20, "dog": 10}


@pytest.fixture
def inspect(capsys):
    def run(*arguments, status=0):
        assert cli.run(["inspect", *map(str, arguments)]) == status, capsys.readouterr()
        return capsys.readouterr()

    return run


@pytest.fixture
def facts(inspect):
    return lambda *arguments, **options: json.loads(inspect(*arguments, "--json", **options).out)


def pets(folder, **extra):
    rows = [
        {"image": f"{n}.jpg", "picture": n, "label": "dog" if n % 3 == 2 else "cat", "caption": f"pet {n}", "age": n}
        for n in range(30)
    ]
    return write_table(folder / "pets.jsonl", [row | extra for row in rows])


def webdataset(count):
    return tar_bytes([member for n in range(count) for member in ((f"{n}.jpg", jpeg(n)), (f"{n}.cls", str(n % 2)))])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build_in_process(pets(folder / "in"), folder / "out", formats=("tfrecord", "tar", "recordio"), shard_size=8)
    return folder / "out"


def test_a_build(built, facts, inspect):
    found = facts(built, "--samples", 10)
    assert (found["kinds"], found["complete"], found["samples"], found["captioned"]) == (["build"], True, 30, 30)
    assert (found["splits"], found["classes"]) == ({"train": 21, "valid": 6, "test": 3}, CLASSES)
    assert (found["fields"]["age"]["types"], found["fields"]["age"]["distinct"]) == (["int"], 30)
    assert [sample["identity"] for sample in found["first_samples"]] == [r["identity"] for r in index_rows(built)[:10]]
    assert found["images_opened"] == {"jpeg": 24}
    assert facts(built / "dataset.json", "--samples", 10, "--all") == found
    assert "30 inputs: 30 written in 2 classes" in inspect(built).out


def test_a_build_with_a_reading_option_is_read_as_an_input(built, facts):
    found = facts(built, "--from", "recordio")
    assert (found["kinds"], found["samples"], found["classes"]) == (["recordio"], 30, CLASSES)


def test_a_build_that_lost_a_shard_is_still_described(built, tmp_path, inspect):
    shutil.copytree(built, tmp_path / "out")
    shutil.rmtree(tmp_path / "out/tfrecord/train")
    out, err = inspect(tmp_path / "out", status=1)
    assert "30 written" in out
    assert "tfrecord/train/" in err


@pytest.mark.parametrize("pattern", ["tfrecord/test/*", "tar/test/*.tar", "recordio/test*.rec"])
def test_a_lone_shard(built, facts, pattern):
    (shard,) = built.glob(pattern)
    found = facts(shard)
    assert (found["samples"], found["classes"], found["images_opened"]) == (3, {"cat": 2, "dog": 1}, {"jpeg": 3})


def test_an_input_with_its_rejects_and_a_missing_image(tmp_path, facts, inspect):
    rows = [{"image": f"{n}.jpg", "picture": n, "label": "a", "split": "val", "site": "north"} for n in range(5)]
    table = write_table(tmp_path / "t.jsonl", [*rows, {"image": "5.jpg", "label": None, "split": "val"}])
    (tmp_path / "0.jpg").unlink()
    (tmp_path / "1.jpg").write_text("<html>")
    found = facts(table)
    assert (found["samples"], found["splits"], found["classes"]) == (5, {"valid": 5}, {"a": 5})
    assert found["rejects"]["unlabelled"]["count"] == 1
    assert "line 6" in found["rejects"]["unlabelled"]["example"]
    assert found["images_opened"] == {"jpeg": 3, "missing": 1, "not-an-image": 1}
    assert "site  text  5  1 distinct: north (5)" in inspect(table).out
    assert facts(table, "--drop-field", "site")["fields"] == {}


def test_builds_and_inputs_together_give_a_line_each(built, tmp_path, inspect):
    lines = inspect(built, write_tree(tmp_path, CLASSES), "--json").out.splitlines()
    assert [json.loads(line)["kinds"] for line in lines] == [["build"], ["folder"]]


def test_several_label_candidates_are_shown_as_fields(tmp_path, facts, inspect):
    table = pets(tmp_path, category="pet")
    found = facts(table)
    assert "several columns could be the label" in found["problems"][0]
    assert (found["samples"], found["classes"]) == (30, {})
    assert found["fields"]["label"]["commonest"] == [["cat", 20], ["dog", 10]]
    assert "A build would stop with:" in inspect(table).out
    chosen = facts(table, "--label", "label")
    assert (chosen["classes"], chosen["problems"]) == (CLASSES, [])


def without_images(kind, folder):
    """Arguments for an input of 20 cats and 10 dogs."""
    names = ["cat"] * 20 + ["dog"] * 10
    if kind == "groundtruth":
        arguments = write_manifest(folder, [int(name == "dog") for name in names], ["cat", "dog"])
        for image in (folder / "images").iterdir():
            image.unlink()
        return arguments
    if kind in ("table", "urls"):
        start = "https://example.com/" if kind == "urls" else "photos/"
        return [
            write_table(folder / "t.jsonl", [{"image": f"{start}{n}.jpg", "label": x} for n, x in enumerate(names)])
        ]
    content = {"annotations": [{"image_id": f"p{n}", "subreddit": x, "caption": "hi"} for n, x in enumerate(names)]}
    if kind == "coco":
        content = {
            "images": [{"id": n, "file_name": f"{n}.jpg", "width": 9, "height": 9} for n in range(30)],
            "annotations": [{"image_id": n, "category_id": n // 20, "bbox": [1, 1, 2, 2]} for n in range(30)],
            "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        }
    (folder / "a.json").write_text(json.dumps(content))
    return [folder / "a.json"]


@pytest.mark.parametrize("kind", ["groundtruth", "table", "urls", "coco", "redcaps"])
def test_annotations_are_read_though_no_image_is_found(tmp_path, facts, kind):
    found = facts(*without_images(kind, tmp_path))
    assert (found["samples"], found["classes"], found["images_opened"]) == (30, CLASSES, {})
    (problem,) = found["problems"]
    assert "--images" in problem
    assert "shardwright-" not in json.dumps(found)


def test_wrong_usage_is_still_an_error(tmp_path, inspect):
    table = pets(tmp_path)
    assert "no such folder" in inspect(table, "--images", tmp_path / "nowhere", status=2).err
    assert "no column colour" in inspect(table, "--label", "colour", status=2).err
    assert "ends in .png" in inspect(table, "--sheet", "sheet.jpg", status=2).err


def test_a_fault_in_the_input_comes_after_what_was_read(tmp_path, inspect):
    (tmp_path / "a.tar").write_bytes(webdataset(4))
    for number in range(1, 9):
        (tmp_path / f"b{number}.tar").write_bytes(webdataset(100)[: 230_000 if number == 8 else None])
    out, err = inspect(tmp_path, "--all", status=1)
    assert "Reading stopped at an error" in out
    assert "704 inputs" in out
    assert "b8.tar" in err


def test_a_large_input_is_read_in_part_unless_all_is_asked_for(tmp_path, monkeypatch, facts, inspect):
    monkeypatch.setattr(inspect_input, "_ENOUGH_ROWS", 20)
    write_tree(tmp_path, {f"class{n:02d}": 5 for n in range(20)})
    part, whole = facts(tmp_path), facts(tmp_path, "--all")
    assert (part["complete"], part["samples"], part["estimated_samples"]) == (False, 20, 100)
    assert max(part["classes"]) >= "class10"
    assert part["first_samples"] == whole["first_samples"]
    assert (whole["complete"], whole["samples"], len(whole["classes"])) == (True, 100, 20)
    assert "Only a part of the input was read" in inspect(tmp_path).out
    assert "part" not in inspect(tmp_path, "--all").out.replace(str(tmp_path), "")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_only_the_start_of_a_large_tar_is_read(tmp_path, monkeypatch, facts, pack):
    monkeypatch.setattr(inspect_plan, "TAR_START_BYTES", 20_000)
    monkeypatch.setattr(inspect_input, "_ENOUGH_BYTES", 40_000)
    (tmp_path / "big.tar").write_bytes(pack(webdataset(400))[:-12_000])
    found = facts(tmp_path / "big.tar")
    assert (found["complete"], found["classes"], found["rejects"]) == (False, {"0": 4, "1": 4}, {})
    assert found["images_opened"] == {"jpeg": 8}
    assert found["estimated_samples"] == (400 if pack is bytes else None)
    assert "big.tar" in facts(tmp_path / "big.tar", "--all", status=1)["problems"][0]


@given(st.integers(0, 300))
def test_every_chunk_gets_its_turn_once(count):
    assert sorted(inspect_plan.spread_order(range(count))) == list(range(count))


def test_data_stays_text(tmp_path, inspect):
    loud = "\x1b[31m\x9b2J\u202e[bold]"
    extra = {"label": loud, "caption": f"{loud}\nhttps://me:s3cret@example.com/", f"note{loud}": loud}
    table = pets(tmp_path, home="http://example.com", mail="me@example.com", **extra)
    text, as_json = inspect(table).out, inspect(table, "--json").out
    for output in text, as_json:
        assert output.replace("\n", "").isprintable()
        assert "s3cret" not in output
    assert r"\x1b[31m\x9b2J\u202e[bold]" in text
    assert json.loads(as_json)["classes"] == {loud: 30}
    assert json.loads(as_json)["first_samples"][0]["fields"]["mail"] == "me@example.com"


def test_the_sheet_draws_a_box_around_its_object(tmp_path, inspect):
    image = Image.new("RGB", (400, 400), "black")
    image.paste("white", (100, 200, 300, 360))
    row = {"image": "a.png", "picture": encoded(image, "PNG"), "label": "patch"}
    table = write_table(tmp_path / "t.jsonl", [row | {"xmin": 0.25, "ymin": 0.5, "xmax": 0.75, "ymax": 0.9}])
    inspect(table, "--sheet", tmp_path / "sheet.png")
    pixels = np.asarray(Image.open(tmp_path / "sheet.png")).astype(int)
    ys, xs = np.nonzero(np.ptp(pixels, axis=2) > 60)
    assert (xs.min(), ys.min(), xs.max(), ys.max()) == pytest.approx((12 + 50, 12 + 100, 12 + 150, 12 + 180), abs=2)
    assert (pixels[214:228] < 128).any(), "the label is written below the picture"


def test_the_sheet_replaces_only_an_earlier_sheet(built, tmp_path, inspect):
    for _ in range(2):
        inspect(built, "--sheet", tmp_path / "sheet.png")
    (tmp_path / "mine.png").write_bytes(mine := encoded(Image.new("L", (4, 4)), "PNG"))
    assert "not an earlier contact sheet" in inspect(built, "--sheet", tmp_path / "mine.png", status=2).err
    assert (tmp_path / "mine.png").read_bytes() == mine


def test_nothing_but_the_sheet_is_left_behind(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(webdataset(6)))
    variables = os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    run = shardwright("inspect", "a.tar.gz", "--sheet", "sheet.png", cwd=tmp_path, env=variables)
    assert "jpeg (6)" in run.stdout
    assert set(files_in(tmp_path)) == {"a.tar.gz", "sheet.png"}
    assert not list((tmp_path / "scratch").iterdir())


def test_help_is_light_and_beam_is_never_loaded(built):
    script = f"""
import sys
from shardwright.pipelines import cli
assert not {{"pyarrow", "PIL", "numpy"}} & set(sys.modules)
assert cli.run(["inspect", {str(built)!r}, {str(built.parent / "in")!r}]) == 0
assert "apache_beam" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_on_an_object_store(bucket, built, facts):
    url = bucket.upload(built.parent, "all")
    for path in "out", "in/pets.jsonl", "out/tar/test":
        there, here = facts(f"{url}/{path}", "--sheet", f"{url}/sheet.png"), facts(built.parent / path)
        for name in "samples", "classes", "fields", "first_samples", "images_opened":
            assert there[name] == here[name]
    assert bucket.store.read(f"{url}/sheet.png").startswith(b"\x89PNG")


def test_a_bucket_that_only_the_data_names_is_asked_only_for_a_sheet(s3, tmp_path, facts):
    url = s3.upload(write_tree(tmp_path / "images", {"cat": 2}), "images")
    table = write_table(tmp_path / "t.jsonl", [{"image": f"{url}/cat/{n:05d}.jpg"} for n in range(2)])
    s3.proxy.reset()
    assert "No image was opened" in facts(table)["notes"][-1]
    assert not s3.proxy.requests
    assert facts(table, "--sheet", tmp_path / "sheet.png")["images_opened"] == {"jpeg": 2}


def test_a_table_that_workers_would_profile_is_read_too(tmp_path, facts, monkeypatch):
    table = pets(tmp_path)
    whole = facts(table)
    monkeypatch.setattr("shardwright.formats.inputs.table.plan.LAUNCHER_CELLS", 0)
    assert facts(table) == whole
