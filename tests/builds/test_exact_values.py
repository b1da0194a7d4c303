"""Numbers come out of every format, and out of a build that is read again, as they went in."""

import json
import shutil

import msgspec
import numpy as np
import pyarrow.parquet as pq
import pytest

from shardwright.formats.containers import example
from shardwright.formats.dataset.description import read_dataset
from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.outputs import OUTPUT_FORMATS, output_format
from shardwright.formats.sample import decode_fields, table_from_samples
from shardwright.formats.scratch_file import ScratchFile
from shardwright.loader import tf_dataset
from shardwright.pipelines import verify
from shardwright.transforms.steps.guards import find_inputs
from shardwright.transforms.steps.settings import Settings
from tests.building import build, write_table
from tests.programs import reports, start
from tests.real_readers import read_with_tensorflow, read_with_webdataset

FIELDS = [
    {
        "time": 1700000001.25 + n,
        "place": [48.8583701 + n, 2.2944813][: 2 - n // 2],
        "weight": [0.1, 23.45, 2][n],
        "serial": 2**53 + 1 + n,
        "huge": 2**64 - 1 - n,
        "mixed": [2**40 + 1, 0.1, "x"][n],
        "indoors": n == 1,
        "key": 0.7,
    }
    | ({"tiny": 1e-60} if n else {"price": 1234567.89})
    for n in range(3)
]
EXACT = ("place", "price", "time", "tiny")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    rows = [{"id": f"s{n}", "image": f"{n}.jpg", "picture": n, "caption": f"c{n}"} | FIELDS[n] for n in range(3)]
    tables = write_table(folder / "in/train.jsonl", rows[:1]), write_table(folder / "in/test.jsonl", rows[1:])
    build(*tables, "-o", folder / "OUT", "--to", ",".join(OUTPUT_FORMATS), "--target", "price", "--no-shuffle")
    assert verify(folder / "OUT").ok
    return folder / "OUT"


def read_again(location, scratch):
    plan = find_inputs([str(location)], ReadOptions(), Settings(out=str(scratch / "again")), print)
    with ScratchFile(str(scratch)) as file:
        items = [item for chunk in plan.chunks for item in chunk.read(file)]
    rows = (row for row in table_from_samples(items).to_pylist() if not row["reason"])
    return sorted(rows, key=lambda row: row["identity"])


@pytest.mark.parametrize(
    ("value", "is_double"),
    [
        *((value, False) for value in (0.1, 23.45, -1e-7, 16777216.0, float(np.float32(0.1)), 5, "0.123456789")),
        *((value, True) for value in (1700000001.25, 48.8583701, 16777217.0, 1e-60, 1 / 3, [0.5, 1 / 3])),
    ],
)
def test_which_values_need_more_than_32_bits(value, is_double):
    assert example.has_doubles(example.value_kinds([value])) == is_double


def test_tensorflow_finds_floats_and_their_exact_values(out):
    records = read_with_tensorflow(out, "train") + read_with_tensorflow(out, "test")
    for record, fields in zip(records, FIELDS, strict=True):
        exact = {name.removesuffix(":exact"): json.loads(*record[name]) for name in record if name.endswith(":exact")}
        assert exact == {"price": None} | {name: fields[name] for name in EXACT if name in fields}
        assert (record["time"], record["weight"]) == ([np.float32(fields["time"])], [np.float32(fields["weight"])])
        assert record["serial"] == [fields["serial"]]
        assert [json.loads(*record[name]) for name in ("huge", "mixed")] == [fields["huge"], fields["mixed"]]


def test_tf_dataset_gives_64_bits(out):
    for item, fields in zip(tf_dataset(out, "train,test").as_numpy_iterator(), FIELDS, strict=True):
        found = item["fields"]
        assert (float(found["time"]), found["place"].tolist()) == (fields["time"], fields["place"])
        assert found["tiny"].tolist() == [1e-60] * ("tiny" in fields)
        np.testing.assert_equal(float(found["price"]), fields.get("price", np.nan))
        assert found["weight"].dtype == item["target"].dtype == np.float32


def test_parquet_has_64_bits(out):
    (row,) = pq.read_table(out / "parquet/train").to_pylist()
    names = ["time", "place", "weight", "serial", "price"]
    assert [row[name] for name in names] == [FIELDS[0][name] for name in names]


@pytest.mark.torch
def test_tfds_has_the_exact_values(out, tmp_path):
    program = f"""
import tensorflow_datasets as tfds
for sample in tfds.as_numpy(tfds.builder_from_directory({str(out / "tfrecord")!r}).as_dataset("train")):
    report([json.loads(sample[name + ":exact"]) for name in ("time", "place", "price")])
"""
    assert reports(start(program, tmp_path)) == [[FIELDS[0][name] for name in ("time", "place", "price")]]


@pytest.mark.parametrize("name", OUTPUT_FORMATS)
def test_a_rebuild_gets_the_values_of_the_source(out, name, tmp_path):
    for n, (row, fields) in enumerate(zip(read_again(out / name, tmp_path), FIELDS, strict=True)):
        found = {field.removeprefix("field_"): value for field, value in decode_fields(row["fields"]).items()}
        assert json.dumps(found, sort_keys=True) == json.dumps(fields, sort_keys=True)
        assert (row["identity"], row["captions"], row["target"]) == (f"s{n}", [f"c{n}"], fields.get("price"))


@pytest.mark.parametrize("left_out", ["index", "dataset.json"])
def test_tfrecords_without_the_index_keep_all_digits(out, left_out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(left_out))
    for row, fields in zip(read_again(copy / "tfrecord", tmp_path), FIELDS, strict=True):
        found = decode_fields(row["fields"])
        assert (found["time"], found.get("tiny")) == (fields["time"], fields.get("tiny"))
        assert not [name for name in found if name.endswith(":exact")]


def test_a_renamed_field_does_not_replace_another(tmp_path):
    table = write_table(
        tmp_path / "in/t.jsonl", [{"id": "s", "image": "a.jpg", "picture": 0, "key": 1, "field_key": 2}]
    )
    build(table, "-o", out := tmp_path / "out", "--to", "tfrecord,tar,parquet", "--split", "none", "--label", "none")
    ((record,), (sample,)) = read_with_tensorflow(out, "train"), read_with_webdataset(out, "train")
    assert (record["field_key"], record["field_field_key"]) == ([2], [1])
    for fields in (json.loads(sample["json"]), *pq.read_table(out / "parquet/train").to_pylist()):
        assert (fields["field_key"], fields["field_field_key"]) == (2, 1)


def test_the_build_says_which_formats_round(out):
    notes = " ".join(read_dataset(str(out)).notes)
    assert "round place, price, time, tiny" in notes and "RecordIO's 32-bit label rounds price" in notes


def test_an_append_rewrites_shards_that_lack_the_exact_values(out):
    contents = read_dataset(str(out)).contents
    assert contents.exact_fields == EXACT
    assert not output_format("tfrecord").can_mix(msgspec.structs.replace(contents, exact_fields=()), contents)
