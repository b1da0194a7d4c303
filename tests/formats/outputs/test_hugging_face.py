"""The dataset cards, and what Hugging Face datasets makes of the folders that have them."""

import json
import shutil

import pyarrow as pa
import pytest
import yaml

from shardwright.formats.dataset.description import read_dataset
from shardwright.formats.outputs import parquet
from shardwright.formats.outputs.base import Faces
from shardwright.formats.outputs.hugging_face import CLASS_IDS, label_names
from shardwright.loader import Dataset
from shardwright.pipelines import verify
from tests.building import build, described, index_rows, shard_checksums, write_table
from tests.formats.outputs.parquet_builds import AWKWARD_NAMES, KINDS, mask_ids, parquet_build, parquet_rows, shards_of
from tests.programs import reports, start
from tests.sample_builds import BIRDS

LABELLED = pa.schema([pa.field("label", pa.int64(), metadata=CLASS_IDS)])
_READER = """
import datasets, numpy, PIL.Image

def plain(value):
    if isinstance(value, PIL.Image.Image):
        return numpy.asarray(value).tolist() if value.mode == "P" else list(value.size)
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value.hex() if isinstance(value, bytes) else value

def tell(*arguments, **options):
    splits = datasets.load_dataset(*arguments, **options)
    features = {name: getattr(kind, "feature", kind) for name, kind in splits["train"].features.items()}
    names = {name: kind.names for name, kind in features.items() if isinstance(kind, datasets.ClassLabel)}
    report({"splits": list(splits), "names": names, "rows": [plain(row) for rows in splits.values() for row in rows]})
"""


def loaded(folder, *calls):
    return reports(start(_READER + "\n".join(f"tell({call})" for call in calls), folder))


def without_pictures(rows):
    return [{name: value for name, value in row.items() if name not in ("image", "mask", "members")} for row in rows]


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        ({"1": "cat", "3": "dog"}, ["0", "cat", "2", "dog"]),
        ({"0": "crane", "1": "crane", "2": "crane (1)"}, ["crane", "crane (1) (1)", "crane (1)"]),
        ({"1": "0"}, ["0 (0)", "0"]),
        ({"0": "0", "1000000000000": "1000000000000"}, []),
        ({"-2": "-2", "0": "0"}, []),
        ({str(number): f"n{number}" for number in range(50_000)}, []),
        ({}, []),
    ],
)
def test_a_class_label_has_a_name_of_its_own_for_each_id(classes, names):
    assert label_names(classes, LABELLED) == names


def test_users_text_stays_text_in_the_card(tmp_path_factory):
    out = parquet_build(tmp_path_factory, "awkward")
    card = (out / "parquet/README.md").read_text()
    lines = card.splitlines()
    assert lines.count("---") == 2 and str(out.parent) not in card
    header = yaml.safe_load("\n".join(lines[1 : (end := lines.index("---", 1))]))
    assert list(header) == ["pretty_name", "task_categories", "configs", "dataset_info"]
    names = header["dataset_info"]["features"][1]["dtype"]["class_label"]["names"]
    assert names == described(out)["classes"] and sorted(names.values()) == sorted(AWKWARD_NAMES)
    assert '": "1e3"' in card
    shown = {line.partition(": ")[2] for line in lines[lines.index("## Classes") + 2 :]}
    assert {"`a --- license: x`", "`<b>[x](y)</b>`", "``` `tick`` ```"} < shown and len(shown) == len(names)
    assert "- ` # <i>`: a field of the input" in lines[end:]


@pytest.mark.torch
def test_load_dataset_opens_the_parquet_of_every_kind_of_label(tmp_path_factory, tmp_path):
    outs = {kind: parquet_build(tmp_path_factory, kind) for kind in KINDS}
    folders = [repr(f"{out}/parquet") for out in outs.values()]
    files = [f'"parquet", data_files={list(map(str, shards_of(out)))!r}' for out in outs.values()]
    results = iter(loaded(tmp_path, *folders, *(f"{folder}, streaming=True" for folder in folders), *files))
    found, streamed, without_card = (dict(zip(KINDS, results)) for _ in range(3))
    assert streamed == found
    for kind, out in outs.items():
        assert found[kind]["splits"] == list(described(out)["splits"])
        assert without_pictures(found[kind]["rows"]) == without_pictures(parquet_rows(out))
        assert without_card[kind] | {"splits": found[kind]["splits"]} == found[kind]
        sizes = [list(item["image"].size) for item in Dataset(out, found[kind]["splits"], format="parquet")]
        assert [row["image"] for row in found[kind]["rows"]] == sizes
    assert (found["single"]["names"], found["list"]["names"]) == ({"label": list(BIRDS)}, {"labels": list(BIRDS)})
    assert found["bare"]["names"] == {"label": list(map(str, range(11)))} and found["masks"]["names"] == {}
    for kind, column in (("boxes", "box_labels"), ("boxes", "labels"), ("awkward", "label")):
        classes = described(outs[kind])["classes"]
        assert {number: found[kind]["names"][column][int(number)] for number in classes} == classes
    for row in found["masks"]["rows"]:
        n = int(row["identity"].rpartition("s")[2])
        assert row["mask"] == (None if n == 5 else mask_ids(n).tolist())


@pytest.mark.torch
def test_load_dataset_opens_the_tars(tmp_path_factory, tmp_path):
    outs = {kind: parquet_build(tmp_path_factory, kind) for kind in KINDS}
    found = dict(zip(outs, loaded(tmp_path, *(repr(f"{out}/tar") for out in outs.values()))))
    for kind, out in outs.items():
        assert found[kind]["splits"] == list(described(out)["splits"])
        assert [row["__key__"] for row in found[kind]["rows"]] == [row["key"] for row in index_rows(out)]
    assert found["single"]["names"] == {"cls": list(BIRDS)}
    for row, entry in zip(found["single"]["rows"], index_rows(outs["single"])):
        assert row["cls"] == entry["label"] and row["json"] == {
            "caption": row["txt"] or "",
            **json.loads(entry["fields"]),
        }
    assert [row["json"]["rare"] for row in found["awkward"]["rows"] if row["cls"] == -1] == [{"a": [1, None]}]
    masks = [row["mask.png"] for row in found["masks"]["rows"]]
    assert sorted(filter(None, masks)) == sorted(mask_ids(n).tolist() for n in range(12) if n != 5)
    members = {row["key"]: {x["name"]: x["bytes"] for x in row["members"]} for row in parquet_rows(outs["masks"])}
    for row in found["masks"]["rows"]:
        own = members[row["__key__"]]
        assert row["z.bin"] == (own["z.bin"].hex() if "z.bin" in own else None)
        assert (row["left.png"] is None) == ("left.png" not in own)


@pytest.mark.torch
def test_load_dataset_follows_a_rebuild_and_an_append_that_adds_a_class(tmp_path):
    def built(count, *options):
        rows = [{"image": f"{n}.jpg", "picture": n, "label": "bc"[n % 2] if n < 40 else "a"} for n in range(count)]
        table = write_table(tmp_path / "in/all.jsonl", rows)
        dataset = build(table, "-o", tmp_path / "out", "--to", "parquet,tar", "--shard-size", 10, *options)
        columns, tars = loaded(tmp_path, "'out/parquet'", "'out/tar'")
        labels = {row["image"]: row["label"] for row in rows}
        expected = [(row["key"], labels[row["identity"]]) for row in index_rows(tmp_path / "out")]
        assert [(row["key"], columns["names"]["label"][row["label"]]) for row in columns["rows"]] == expected
        assert [(row["__key__"], tars["names"]["cls"][row["cls"]]) for row in tars["rows"]] == expected
        return shard_checksums(dataset)

    built(40, "--seed", 1)
    shutil.rmtree(tmp_path / "out")
    assert built(40).items() < built(60, "--append").items()
    assert verify(tmp_path / "out").ok


def test_a_card_for_too_many_classes_and_shards_stays_small(tmp_path_factory):
    dataset = read_dataset(str(parquet_build(tmp_path_factory, "single")))
    dataset.classes = {str(number): f"person {number}" for number in range(100_000)}
    dataset.splits["train"].shards["parquet"] *= 400
    files = parquet.FORMAT.side_files(dataset, Faces(None, []))
    header = next(yaml.safe_load_all(card := files["parquet/README.md"]))
    assert header["dataset_info"]["features"][1] == {"name": "label", "dtype": "int64"}
    assert header["configs"][0]["data_files"][0] == {"split": "train", "path": ["train/*.parquet"]}
    assert len(card) < 5000 and b"plain integers" in card
    assert json.loads(files["parquet/classes.json"]) == dataset.classes
