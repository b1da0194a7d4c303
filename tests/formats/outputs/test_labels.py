"""Targets, label arrays and missing captions, as the trainers' own readers take them."""

import json
import math
import os
import tarfile

import numpy as np
import pytest

from shardwright.loader import Dataset, tf_dataset
from tests.building import ALL_FORMATS, build, index_rows, shardwright, write_table
from tests.programs import reports, start
from tests.real_readers import read_with_mxnet, read_with_tensorflow, read_with_webdataset
from tests.sample_builds import sample_build


def in_mxnet(program, out, folder):
    prelude = f"import mxnet as mx\nrec = {str(out / 'recordio' / 'train.rec')!r}\n"
    return reports(start(prelude + program, folder, python=os.environ["MXNET_PYTHON"]))


def rows_of(described):
    return [{"id": f"s{n}", "image": f"{n}.jpg", "picture": n} | row for n, row in enumerate(described)]


def test_image_det_iter_reads_a_file_with_a_background(tmp_path_factory, tmp_path):
    out = sample_build(tmp_path_factory, "boxes")[0]
    program = """
for batch in mx.image.ImageDetIter(1, (3, 8, 8), path_imgrec=rec):
    report([box for box in batch.label[0].asnumpy()[0].tolist() if box[0] >= 0])
report(sum(1 for batch in mx.io.ImageDetRecordIter(path_imgrec=rec, data_shape=(3, 8, 8), batch_size=1)))
"""
    *found, records = in_mxnet(program, out, tmp_path)
    rows = index_rows(out)
    assert records == len(rows) == len(found) + 1
    for objects, row in zip(found, (row for row in rows if row["boxes"])):
        assert [each[0] for each in objects] == row["box_labels"]
        assert [edge for each in objects for edge in each[1:]] == row["boxes"]
    shardwright("verify", out)


def test_image_record_iter_reads_label_lists(tmp_path):
    table = write_table(tmp_path / "in" / "t.jsonl", rows_of({"labels": list("abc"[: n % 4])} for n in range(8)))
    dataset = build(table, "-o", out := tmp_path / "out", "--to", "recordio", "--split", "none")
    assert any("label_width=3" in note for note in dataset["notes"])
    program = """
for batch in mx.io.ImageRecordIter(path_imgrec=rec, data_shape=(3, 8, 8), batch_size=1, label_width=3):
    report(batch.label[0].asnumpy()[0].tolist())
"""
    lists = [row["labels"] or [] for row in index_rows(out)]
    assert in_mxnet(program, out, tmp_path) == [[*labels, -1, -1, -1][:3] for labels in lists]
    shardwright("verify", out)
    build(out, "-o", tmp_path / "again", "--to", "tar", "--no-shuffle")
    assert [row["labels"] or [] for row in index_rows(tmp_path / "again")] == lists


@pytest.mark.parametrize("name", ["label", "age"])
def test_a_target_is_a_float_under_its_own_name(tmp_path, name):
    targets, out = [n * 1.25 - 3.5 for n in range(30)], tmp_path / "out"
    rows = rows_of([*({name: target} for target in targets), {}])
    tables = write_table(tmp_path / "in/train.jsonl", rows[:-1]), write_table(tmp_path / "in/test.jsonl", rows[-1:])
    dataset = build(*tables, "-o", out, *ALL_FORMATS, "--label", name, "--split", "given", "--no-shuffle")
    assert (dataset["contents"]["target"], dataset["label_kind"]) == (name, "none")
    assert [record["label"] for record in read_with_mxnet(out, "train")] == targets
    assert [record[name][0] for record in read_with_tensorflow(out, "train")] == targets
    assert [json.loads(sample["json"])[name] for sample in read_with_webdataset(out, "train")] == targets
    for loader in (lambda split: Dataset(out, split, format="recordio"), lambda split: tf_dataset(out, split)):
        assert np.array_equal([item["target"] for item in loader("train")], targets)
        assert [math.isnan(item["target"]) for item in loader("test")] == [True]
    shardwright("verify", out)


@pytest.mark.parametrize("label", [{}, {"label": "pet"}])
def test_a_sample_without_a_caption_has_no_txt(tmp_path, label):
    captions = ["a dog", None, "", " ", "a cat"]
    table = write_table(tmp_path / "in" / "t.jsonl", rows_of({"caption": text} | label for text in captions))
    build(table, "-o", out := tmp_path / "out", "--to", "tar", "--split", "none", "--no-shuffle")
    assert [sample.get("txt") for sample in read_with_webdataset(out, "train")] == [
        b"a dog",
        None,
        None,
        None,
        b"a cat",
    ]
    (shard,), (offsets,) = out.glob("tar/train/*.tar"), out.glob("dali/tar/train/*")
    with tarfile.open(shard) as tar:
        listed = [f"{member.name[3:]} {member.offset_data} {member.size} {member.name}" for member in tar]
    assert " ".join(offsets.read_text().splitlines()[1:]) == " ".join(listed)
    shardwright("verify", out)
