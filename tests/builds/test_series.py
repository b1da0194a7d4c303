"""A series remembers how it was split, and survives rebuilds in place."""

import json
import random
import shutil

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardwright.formats.dataset.description import read_dataset
from shardwright.formats.dataset.index import read_parquet
from shardwright.formats.dataset.stored import read_images
from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.discovery import discover
from shardwright.pipelines.verification.verdict import verify_dataset
from shardwright.storage.errors import UsageError
from shardwright.transforms import (
    AssignSplits,
    CheckImages,
    Publish,
    ReadSamples,
    Settings,
    ShuffleIntoShards,
    WriteShards,
)
from shardwright.transforms.steps.guards import settle_previous
from shardwright.transforms.steps.out import commit
from tests.building import build, described, index_rows, rejects, splits_by_identity, write_table
from tests.in_process import build_in_process
from tests.pictures import jpeg

pytestmark = pytest.mark.slow


def lines(numbers, **more):
    return [{"image": f"{n}.jpg", "picture": n, "label": "ab"[n % 2], "patient": n % 20, **more} for n in numbers]


def built(tmp_path, rows, out, previous=None, **settings):
    previous = previous and settle_previous(
        Settings(out=tmp_path / out, previous=previous if previous == "none" else tmp_path / previous), print
    )
    table = write_table(tmp_path / "in" / "samples.jsonl", rows)
    return build_in_process(table, tmp_path / out, previous=previous, **settings)


def stored_images(out):
    """Each sample's index row and its image in the shards."""
    dataset = read_dataset(str(out))
    for name, split in dataset.splits.items():
        for file in split.index:
            rows = read_parquet(str(out / file.path))
            yield from zip(rows.to_pylist(), read_images(dataset, name, rows, lambda path: str(out / path)))


def patients_in_two_splits(out):
    numbers = {jpeg(n): n for n in range(100)}
    pairs = {(numbers[image] % 20, row["split"]) for row, image in stored_images(out)}
    return len(pairs) - len({patient for patient, _ in pairs})


def test_settings_are_carried_over_until_they_are_switched_off(tmp_path):
    built(tmp_path, lines(range(40)), "day1", group_by="patient", stratify=("label",), split="50/25/25")
    second = built(tmp_path, lines(range(100)), "day2", "day1")
    assert [second["settings"][name] for name in ("group_by", "stratify", "split")] == [
        "patient",
        ["label"],
        "50/25/25",
    ]
    assert any("--group-by patient is carried over" in note for note in second["notes"])
    assert patients_in_two_splits(tmp_path / "day2") == 0 and verify_dataset(str(tmp_path / "day2")).ok

    third = built(tmp_path, lines(range(100)), "day3", "day1", group_by="none", stratify=("none",))
    assert third["settings"]["group_by"] is None and "stratify" not in third["settings"]
    assert patients_in_two_splits(tmp_path / "day3") and verify_dataset(str(tmp_path / "day3")).ok
    assert "groups in both splits" in verify_dataset(str(tmp_path / "day3"), group_by="Patient").problems[0].cause
    with pytest.raises(UsageError, match="no sample"):
        verify_dataset(str(tmp_path / "day3"), group_by="patent")


def test_an_input_build_keeps_its_groups_through_formats_without_fields(tmp_path):
    built(tmp_path, lines(range(100)), "first", group_by="patient", formats=("recordio",))
    settings = Settings(out=str(tmp_path / "second"), split="50/25/25", seed=1, formats=("tar",))
    inputs = discover([str(tmp_path / "first")], ReadOptions())
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        (
            pipeline
            | ReadSamples(inputs, settings)
            | beam.Map(lambda batch: batch)
            | CheckImages(settings)
            | AssignSplits(settings)
            | ShuffleIntoShards(settings)
            | WriteShards(settings, inputs)
            | Publish(settings, inputs)
        )
    build_in_process(tmp_path / "second/tar/*/*.tar", tmp_path / "third", split="40/30/30", seed=2)
    for out, train in ((tmp_path / "second", 50), (tmp_path / "third", 40)):
        assert patients_in_two_splits(out) == 0 and len({row["group"] for row in index_rows(out)}) == 20
        assert described(out)["settings"]["group_by"] == "patient"
        assert abs(described(out)["splits"]["train"]["samples"] - train) <= 5


def test_an_image_is_known_as_it_was_stored_also_after_an_absence(tmp_path):
    built(tmp_path, lines(range(30)), "day1", resize=8, image_format="png")
    built(tmp_path, lines(range(30, 32)), "day2", "day1")
    stored = list(stored_images(tmp_path / "day1"))
    rows = [{"image": f"small{n}.png", "picture": image, "label": "a"} for n, (_, image) in enumerate(stored)]
    built(tmp_path, rows, "day3", "day2", seed=1)
    assert splits_by_identity(tmp_path / "day3") == {f"small{n}.png": row["split"] for n, (row, _) in enumerate(stored)}


def test_nothing_joins_a_kept_test_set_on_any_day(tmp_path):
    rows = lines(range(40), split="train") + lines(range(40, 50), split="test", patient=99)
    rows += [rows[45] | {"image": "copy.jpg", "split": "train", "patient": 0}, *lines([50], split="train", patient=99)]
    for out, previous in (("day1", None), ("day2", "day1")):
        built(tmp_path, rows, out, previous, split="train=80,valid=20", group_by="patient")
        assert {row["identity"] for row in index_rows(tmp_path / out, "test")} == {f"{n}.jpg" for n in range(40, 50)}
        reasons = {line["identity"]: line["reason"] for line in rejects(tmp_path / out)}
        assert reasons == {"copy.jpg": "copy-in-other-split", "50.jpg": "group-in-other-split"}


def test_a_rerun_is_up_to_date_though_it_recalls_itself(tmp_path):
    rows = lines(range(60)) + [
        {"image": f"c{n}.jpg", "picture": 30 + n, "label": "a", "patient": 50 + n} for n in range(12)
    ]
    built(tmp_path, rows[:20], "builds/day1", "builds/*", group_by="patient")
    second = built(tmp_path, rows, "builds/day2", "builds/*", overwrite=True)
    assert second["rejects"]["by_reason"]["copy-in-other-split"]
    assert (
        built(tmp_path, [row | {"picture": None} for row in rows], "builds/day2", "builds/*", overwrite=True) == second
    )
    shutil.rmtree(tmp_path / "builds/day1")
    rerun = build(tmp_path / "in/samples.jsonl", "-o", tmp_path / "builds/day2", "--previous", tmp_path / "builds/*")
    assert rerun["status"] == "unchanged"


def test_overwriting_keeps_the_series_unless_told_to_start_afresh(tmp_path):
    built(tmp_path, lines(range(20)), "day1")
    built(tmp_path, lines(range(60)), "day2", "day1")
    before = splits_by_identity(tmp_path / "day2")
    built(tmp_path, lines(range(60)), "day2", seed=1, overwrite=True)
    assert splits_by_identity(tmp_path / "day2") == before
    built(tmp_path, lines(range(60)), "day2", "none", seed=1, overwrite=True)
    assert splits_by_identity(tmp_path / "day2") != before and not list((tmp_path / "day2").glob("history/*"))


def test_a_rebuild_that_was_cut_while_it_published_forgets_nothing(tmp_path, monkeypatch):
    def cut(*_):
        raise OSError("cut")

    built(tmp_path, lines(range(60)), "builds/day1", "builds/*")
    before = splits_by_identity(tmp_path / "builds/day1")
    with monkeypatch.context() as patched, pytest.raises(Exception, match="cut"):
        patched.setattr(commit, "seal", cut)
        built(tmp_path, lines(range(10)), "builds/day1", "builds/*", overwrite=True)
    assert not (tmp_path / "builds/day1/dataset.json").exists()
    shutil.copytree(tmp_path / "builds", tmp_path / "other")
    built(tmp_path, lines(range(80)), "builds/day1", "builds/*", overwrite=True, seed=1)
    build(tmp_path / "in/samples.jsonl", "-o", tmp_path / "other/day2", "--previous", tmp_path / "other/*", "--seed", 2)
    for out in ("builds/day1", "other/day2"):
        assert splits_by_identity(tmp_path / out).items() >= before.items()


def test_ten_generations_against_a_record_of_where_each_image_has_been(tmp_path):
    chance, split_of_picture, split_of_patient = random.Random(3), {}, {}
    samples, present, day = {}, set(), 0
    for generation in range(10):
        for number in range(len(samples), len(samples) + 25):
            samples[number] = {
                "image": f"{number}.jpg",
                "picture": jpeg(number),
                "patient": chance.randrange(number // 2 + 5),
            }
            present.add(number)
        present ^= set(chance.sample(sorted(split_of_picture), min(len(split_of_picture), 12)))
        for number in chance.sample(sorted(present), 6):
            samples[number]["image"] = f"renamed{generation}/{number}.jpg"
        for number in chance.sample(sorted(present), 3):
            samples[number]["patient"] = chance.choice([chance.randrange(10), 1000 + number])
        in_place = generation in (1, 4, 5, 8)
        day += not in_place
        out, grouping = f"builds/day{day}", {"group_by": "patient"} if generation == 0 else {}
        rows = [samples[number] | {"label": "abc"[number % 3], "number": number} for number in sorted(present)]
        recoding = chance.choice([{}, {"resize": 8 + generation, "image_format": "png"}, {"quality": 50 + generation}])
        built(
            tmp_path,
            rows,
            out,
            "builds/*",
            overwrite=in_place,
            seed=generation,
            max_rejects="50%",
            **grouping,
            **recoding,
        )

        written = set()
        for row, image in stored_images(tmp_path / out):
            number = json.loads(row["fields"])["number"]
            assert split_of_picture.setdefault(number, row["split"]) == row["split"]
            assert split_of_patient.setdefault(samples[number]["patient"], row["split"]) == row["split"]
            written.add(number)
            if recoding and chance.random() < 0.2:
                # From now on only the stored image is left, under a new name and with a new patient.
                name = f"stored{generation}/{number}.{row['format']}"
                samples[number] = {"image": name, "picture": image, "patient": 10_000 * (generation + 1) + number}
        # Only a sample that was moved to a patient of another split may be missing.
        assert all(split_of_picture[n] != split_of_patient[samples[n]["patient"]] for n in present - written)
        shutil.rmtree(tmp_path / f"builds/day{day - chance.choice([1, 2])}", ignore_errors=True)
    assert set(split_of_picture.values()) == {"train", "valid", "test"}
