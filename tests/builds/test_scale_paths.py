"""The paths that only large builds take, reached by making buckets, cells and parts tiny."""

from collections import Counter

import pytest

from shardwright.transforms.steps import batch
from shardwright.transforms.steps.shuffle import sharding
from shardwright.transforms.steps.split import groups, strata
from tests import building
from tests.building import files_in, index_rows, shard_checksums, write_table
from tests.in_process import build_in_process
from tests.pictures import jpeg
from tests.real_readers import read_with_mxnet

pytestmark = pytest.mark.slow

FORMATS = ("tfrecord", "tar", "recordio")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = [
        {"image": f"{n}.jpg", "picture": jpeg(n % 190), "label": "abc"[n % 190 % 7 % 3], "shop": n % 190 // 4}
        for n in range(200)
    ]
    for row in rows[20:190:30]:
        row["picture"] = building.with_recordio_magic(row["picture"])
    rows += [{"image": f"gone{n}.jpg", "label": "a", "shop": 0} for n in range(5)] + rows[:3]
    return building.write_table(tmp_path_factory.mktemp("table") / "samples.jsonl", rows)


def without_report(out):
    return {path: data for path, data in files_in(out).items() if path not in ("dataset.json", "report.html")}


@pytest.mark.parametrize("group_by", [None, "shop"])
def test_results_do_not_depend_on_the_number_of_buckets(table, tmp_path, monkeypatch, group_by):
    few = build_in_process(table, tmp_path / "few", formats=FORMATS, group_by=group_by)
    monkeypatch.setattr(batch, "ROWS_PER_BUCKET", 7)
    many = build_in_process(table, tmp_path / "many", formats=FORMATS, group_by=group_by)
    assert without_report(tmp_path / "many") == without_report(tmp_path / "few")
    assert many["digest"] == few["digest"]


def test_a_class_cut_into_cells_is_still_split_exactly(table, tmp_path, monkeypatch):
    monkeypatch.setattr(strata, "CELL_SAMPLES", 20)
    build_in_process(table, tmp_path, split="70/20/10")
    rows = index_rows(tmp_path)
    sizes, counts = Counter(row["label"] for row in rows), Counter((row["label"], row["split"]) for row in rows)
    for label, size in sizes.items():
        for split, share in {"train": 0.7, "valid": 0.2, "test": 0.1}.items():
            assert abs(counts[label, split] - size * share) < 1


def test_groups_in_several_pools_stay_whole(table, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "POOL_SAMPLES", 60)
    dataset = build_in_process(table, tmp_path, group_by="shop")
    rows = index_rows(tmp_path)
    assert len({(row["group"], row["split"]) for row in rows}) == len({row["group"] for row in rows}) == 48
    assert 120 <= dataset["splits"]["train"]["samples"] <= 160


@pytest.mark.parametrize("sizing", [{}, {"shards": 2}, {"world_size": 3}])
def test_shards_joined_from_parts_equal_those_written_whole(table, tmp_path, monkeypatch, sizing):
    whole = build_in_process(table, tmp_path / "whole", formats=FORMATS, **sizing)
    monkeypatch.setattr(sharding, "MOST_PART_SAMPLES", 4)
    joined = build_in_process(table, tmp_path / "joined", formats=FORMATS, **sizing)
    assert len(joined["splits"]["train"]["index"]) > 30
    assert shard_checksums(joined) == shard_checksums(whole)
    assert index_rows(tmp_path / "joined") == index_rows(tmp_path / "whole")
    ours, theirs = without_report(tmp_path / "joined"), without_report(tmp_path / "whole")
    assert {path: data for path, data in ours.items() if not path.startswith("index/")}.items() <= theirs.items()


@pytest.mark.parametrize("with_magic", [False, True])
def test_one_recordio_file_written_in_place_by_several_workers(tmp_path, with_magic):
    pictures = [jpeg(n) + bytes(3_000_000) + b"\xff\xd9" for n in range(70)]
    if with_magic:
        pictures[::9] = map(building.with_recordio_magic, pictures[::9])
    rows = [{"image": f"{n}.jpg", "picture": picture, "label": n} for n, picture in enumerate(pictures)]
    table = building.write_table(tmp_path / "in" / "samples.jsonl", rows)
    train = building.build(table, "-o", tmp_path / "out", "--to", "recordio", "--split", "none")["splits"]["train"]
    assert (len(train["index"]), len(train["shards"]["recordio"])) == (3, 1)
    samples = read_with_mxnet(tmp_path / "out")
    assert sorted(sample["label"] for sample in samples) == list(range(70))
    assert all(sample["image"] == pictures[int(sample["label"])] for sample in samples)
    offsets = [int(line.split()[1]) for line in (tmp_path / "out/recordio/train.idx").read_text().splitlines()]
    assert [row["recordio_offset"] for row in index_rows(tmp_path / "out")] == offsets


@pytest.mark.parametrize("output", ["tar", "tfrecord"])
@pytest.mark.parametrize("words", [1, 2000])
def test_the_default_shard_size_counts_captions_and_tar_headers(tmp_path, monkeypatch, output, words):
    monkeypatch.setattr(sharding, "DEFAULT_SHARD_BYTES", size := 30_000 if words == 1 else 300_000)
    rows = [{"image": f"{number}.jpg", "caption": "word " * words, "picture": number} for number in range(200)]
    table = write_table(tmp_path / "in" / "all.jsonl", rows)
    dataset = build_in_process(table, tmp_path / "out", formats=(output,), split="none")
    assert all(0.7 * size < shard["bytes"] < 1.25 * size for shard in dataset["splits"]["train"]["shards"][output])
