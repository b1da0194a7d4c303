"""--append brings OUT up to date with the input, and leaves alone the shards that it can."""

import io
import random
import shutil

import apache_beam as beam
import pytest
from braceexpand import braceexpand
from PIL import Image

from shardwright.formats.dataset.description import File, find_dataset
from shardwright.formats.outputs.tar import brace_pattern
from shardwright.loader import Dataset
from shardwright.pipelines import verify
from shardwright.pipelines.local import local_pipeline
from shardwright.storage.errors import DataError
from shardwright.storage.local import flushing
from shardwright.transforms import Sample, WriteDataset
from shardwright.transforms.steps.out import commit
from shardwright.transforms.steps.shuffle.append.keeping import MOST_SMALL_SHARDS, Run, without_merged
from tests.building import (
    ALL_FORMATS,
    build,
    described,
    files_in,
    index_rows,
    refusal,
    shard_checksums,
    splits_by_identity,
    write_table,
)
from tests.in_process import build_in_process
from tests.pictures import jpeg
from tests.power_cuts import Recording, restore
from tests.real_readers import read_with_mxnet, read_with_tensorflow, read_with_webdataset

SMALL = (*ALL_FORMATS, "--shard-size", 10)


def rows(numbers, **changes):
    usual = {number: {"image": f"{number}.jpg", "label": "ab"[number % 2], "picture": number} for number in numbers}
    return [row | changes.get(f"n{number}", {}) for number, row in usual.items()]


def table(folder, numbers, **changes):
    return write_table(folder / "in" / "all.jsonl", rows(numbers, **changes))


def loaded(out):
    """Each identity's image and class, as the loader gets them from the shards of every format."""
    dataset, found = described(out), []
    identities = {row["key"]: row["identity"] for row in index_rows(out)}
    for kind in dataset["formats"]:
        splits = (Dataset(out, split=name, format=kind) for name in dataset["splits"])
        samples = [sample for split in splits for sample in split]
        found.append(
            {identities[one["key"]]: (one["image"].tobytes(), dataset["classes"][str(one["label"])]) for one in samples}
        )
        assert len(samples) == len(found[-1])
    assert all(some == found[0] for some in found)
    return found[0]


def expected(numbers, **changes):
    return {
        row["image"]: (Image.open(io.BytesIO(jpeg(row["picture"]))).tobytes(), row["label"])
        for row in rows(numbers, **changes)
    }


def test_only_the_shards_of_removed_and_changed_samples_are_replaced(tmp_path):
    out = tmp_path / "out"
    first = build(table(tmp_path, range(100)), "-o", out, "--append", *SMALL)
    assert shard_checksums(first) == shard_checksums(build(table(tmp_path, range(100)), "-o", tmp_path / "o", *SMALL))
    before, places = files_in(out), {row["identity"]: (row["split"], row["tar_shard"]) for row in index_rows(out)}
    touched = {places[f"{number}.jpg"] for number in (0, 1, 2)}

    changes = {"n1": {"label": "new class"}, "n2": {"picture": 1000}}
    second = build(table(tmp_path, range(1, 110), **changes), "-o", out, "--append", *SMALL)

    gone = {some[shard]["path"] for name, shard in touched for some in first["splits"][name]["shards"].values()}
    after = files_in(out)
    assert shard_checksums(first).keys() - after.keys() == gone
    assert all(after[path] == before[path] for path in shard_checksums(first).keys() - gone)
    assert loaded(out) == expected(range(1, 110), **changes)
    assert verify(out).ok and not (out / "_work").exists()
    assert second["changes"] | {"previous": ""} == {
        "previous": "",
        "kept": 99,
        "added": 10,
        "removed": 1,
        "remembered": 0,
        "renamed": 0,
    }
    build(tmp_path / "in/all.jsonl", "-o", tmp_path / "next", "--previous", tmp_path / "o")
    assert splits_by_identity(out) == splits_by_identity(tmp_path / "next")
    train = second["splits"]["train"]["samples"]
    assert len(read_with_tensorflow(out, "train")) == len(read_with_webdataset(out, "train")) == train
    assert len(read_with_mxnet(out, "train")) == train

    assert build(tmp_path / "in/all.jsonl", "-o", out, "--append", *SMALL)["status"] == "unchanged"
    again = build(out, "-o", tmp_path / "again", "--to", "tar")
    assert again["inputs"] == 109 and splits_by_identity(tmp_path / "again") == splits_by_identity(out)


@pytest.mark.slow
def test_a_plain_build_can_be_appended_to_and_rebuilt(tmp_path):
    out, source = tmp_path / "out", table(tmp_path, range(40))
    build(source, "-o", out, *ALL_FORMATS)
    assert build(source, "-o", out, "--append", *ALL_FORMATS)["status"] == "unchanged"
    grown = build(table(tmp_path, range(80)), "-o", out, "--append", *ALL_FORMATS)
    assert [shard["path"] for some in grown["splits"]["train"]["shards"].values() for shard in some] == [
        *("tfrecord/train/data-train-00000-of-00001.tfrecords", "tfrecord/train/data-train-00001-of-00001.tfrecords"),
        *("tar/train/data-train-00000.tar", "tar/train/data-train-00001.tar"),
        *("recordio/train.rec", "recordio/train-00001.rec"),
    ]
    assert any("would mix train noticeably better: no more than 50%" in note for note in grown["notes"])
    splits = splits_by_identity(out)
    rebuilt = build(source, "-o", out, "--overwrite", *ALL_FORMATS)
    assert rebuilt["appended"] is None and rebuilt["splits"]["train"]["shard_counts"]["tar"] == 1
    assert splits_by_identity(out) == splits and verify(out).ok


def test_mistakes_that_would_cost_the_dataset_are_refused(tmp_path):
    out = tmp_path / "out"
    build(table(tmp_path, range(20)), "-o", out, "--resize", 8)
    before, new = files_in(out), table(tmp_path, range(20, 25))
    assert "with --resize 8, and this build has no --resize" in refusal(new, "-o", out, "--append", status=2)
    assert "lacks 20 of the 20 samples" in refusal(new, "-o", out, "--append", "--resize", 8, status=2)
    assert "--previous none" in refusal(new, "-o", out, "--append", "--previous", "none", status=2)
    assert "{date}" in refusal(new, "-o", tmp_path / "{date}", "--append", status=2)
    assert {path: data for path, data in files_in(out).items() if not path.startswith("_work")} == before
    assert build(new, "-o", out, "--append", "--resize", 8, "--overwrite")["changes"]["removed"] == 20


@pytest.mark.slow
def test_a_lost_shard_is_written_again_and_a_new_kind_of_annotation_reaches_every_shard(tmp_path):
    out, options = tmp_path / "out", {"formats": ("tar",), "shard_size": 5, "append": True}
    first = build_in_process(table(tmp_path, range(20)), out, **options)
    (out / first["splits"]["train"]["shards"]["tar"][1]["path"]).unlink()
    mended = build_in_process(tmp_path / "in/all.jsonl", out, **options)
    assert len(shard_checksums(first).keys() - shard_checksums(mended).keys()) == 1 and verify(out).ok
    captioned = build_in_process(table(tmp_path, range(20), n3={"caption": "a cat"}), out, **options)
    assert shard_checksums(captioned).keys().isdisjoint(shard_checksums(mended)) and verify(out).ok
    (out / captioned["splits"]["test"]["index"][0]["path"]).unlink()
    with pytest.raises(DataError, match="the record of its samples' splits"):
        build_in_process(tmp_path / "in/all.jsonl", out, **options)


@pytest.mark.slow
def test_every_reader_of_a_world_gets_as_many_samples_after_appends(tmp_path):
    out, options = tmp_path / "out", {"formats": ("tar",), "shard_size": 5, "world_size": 3, "split": "none"}
    for numbers in (range(28), range(29), range(1, 40)):
        dataset = build_in_process(table(tmp_path, numbers), out, append=True, **options)
        sizes = [shard["samples"] for shard in dataset["splits"]["train"]["shards"]["tar"]]
        assert len({sum(sizes[rank::3]) for rank in range(3)}) == 1 and not len(sizes) % 3
        assert sorted(row["identity"] for row in index_rows(out) if not row["repeat"]) == sorted(expected(numbers))
        assert verify(out).ok
    assert dataset["appended"]["samples_kept"]


def test_samples_with_bytes_are_appended_from_a_pipeline(tmp_path):
    for count in (10, 12):
        samples = [Sample(id=f"{number}.jpg", image=jpeg(number), label="ab"[number % 2]) for number in range(count)]
        with local_pipeline() as pipeline:
            pipeline | beam.Create(samples) | WriteDataset(tmp_path, to="tar", append=True)
    assert described(tmp_path)["appended"]["samples_kept"] == 10 and loaded(tmp_path) == expected(range(12))


def test_two_samples_that_swap_their_labels_make_another_dataset(tmp_path):
    first = build_in_process(table(tmp_path, range(4)), tmp_path / "out", split="none")
    swapped = table(tmp_path, range(4), n0={"label": "b"}, n1={"label": "a"})
    second = build_in_process(swapped, tmp_path / "out", split="none", overwrite=True)
    assert shard_checksums(first) != shard_checksums(second)


@pytest.mark.parametrize("full", [300, 3000, 1_000_000])
def test_a_year_of_appends_leaves_few_small_shards_and_rewrites_little(full):
    dice, sizes, written, added = random.Random(full), [], 0, 0
    for _ in range(365):
        added += (new := dice.randint(1, 100))
        runs = [Run(range(place, place + 1), {}, size) for place, size in enumerate(sizes)]
        sizes = [run.samples for run in without_merged(runs, added, full, 1)]
        written += (shuffled := added - sum(sizes))
        shards = -(-shuffled // full)
        sizes += [(shuffled + shard) // shards for shard in range(shards)]
        assert shuffled >= new and sum(2 * size < full for size in sizes) <= MOST_SMALL_SHARDS
    assert written < 5 * added


@pytest.mark.parametrize("numbers", [[0], [0, 1, 2], [3, 5], [0, 1, 4, 6, 7, 8]])
def test_the_brace_pattern_skips_the_numbers_of_removed_shards(numbers):
    names = [f"tar/train/my-data-train-{number:05d}.tar" for number in numbers]
    assert list(braceexpand(brace_pattern([File(name, 0, "") for name in names]))) == names


@pytest.mark.slow
def test_a_power_cut_at_any_step_leaves_the_old_dataset_or_the_new(tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    options = {"formats": ("tar",), "split": "none", "shard_size": 4, "append": True}
    old = build_in_process(table(tmp_path, range(8)), disk / "out", **options)
    old_files = files_in(disk / "out")
    with Recording(disk).running() as recording:
        new = build_in_process(table(tmp_path, range(1, 10)), disk / "out", **options)
    files, dice, seen = {old["digest"]: old_files, new["digest"]: files_in(disk / "out")}, random.Random(0), set()
    monkeypatch.setattr(flushing, "flush", lambda urls: None)
    for step in range(recording.steps.index(("link", "out/_work/commit.json")), len(recording.steps) + 1):
        for state in recording.states(step, dice):
            outside = frozenset(item for item in state.items() if not item[0].startswith("out/_work/"))
            if (key := (outside, "out/_work/commit.json" in state)) in seen:
                continue
            seen.add(key)
            out = restore(state, tmp_path / "cut") / "out"
            dataset = find_dataset(str(out))
            assert all(state[f"out/{file.path}"] == files[dataset.digest][file.path] for file in dataset.all_files())
            assert verify(out, workers=1).ok, recording.steps[step - 5 : step]
            commit.finish_interrupted_commit(str(out))
            published = {path: data for path, data in files_in(out).items() if not path.startswith("_work")}
            assert published in files.values(), recording.steps[step - 5 : step]
            shutil.rmtree(tmp_path / "cut")
    assert len(seen) > 20
