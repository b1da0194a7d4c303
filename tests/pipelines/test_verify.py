"""`shardwright verify` on sound builds, on damaged files, and on builds that are wrong under right checksums."""

import json
import shutil
import tempfile
from pathlib import Path

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.verification import leaks as verify_leaks
from shardwright.pipelines.verification import shards as verify_shards
from shardwright.pipelines.verification.verdict import verify_dataset
from tests.building import ALL_FORMATS, build, described, files_in, index_rows, shardwright
from tests.sample_builds import KINDS, sample_build

INDEX = "index/train-00001.parquet"
SHARDS = {
    "tfrecord": "tfrecord/train/birds-v2-train-00001-of-00003.tfrecords",
    "tar": "tar/train/birds-v2-train-00001.tar",
    "parquet": "parquet/train/birds-v2-train-00001.parquet",
    "recordio": "recordio/train-00001.rec",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return sample_build(tmp_path_factory, "single")[0]


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "OUT")


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """One .rec whose samples are spread over several index files."""
    out = tmp_path_factory.mktemp("joined") / "OUT"
    table = sample_build(tmp_path_factory, "single")[1][0]
    dataset = build(table, "--label", "label", "-o", out, *ALL_FORMATS, "--split", "none")
    rows, (whole,) = pq.read_table(out / dataset["splits"]["train"]["index"][0]["path"]), dataset["splits"].values()
    (out / whole["index"][0]["path"]).unlink()
    parts = [{"path": f"index/train-{n:05}.parquet", "samples": 10} for n in range(3)]
    for number, part in enumerate(parts):
        pq.write_table(rows.slice(10 * number, 10), out / part["path"])
    change_description(out, lambda dataset: dataset["splits"]["train"].update(index=parts))
    reseal(out)
    return out


def problems(out):
    return {problem.file: problem.cause for problem in verify_dataset(str(out)).problems}


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def change_description(out, change):
    dataset = described(out)
    change(dataset)
    (out / "dataset.json").write_text(json.dumps(dataset))


def reseal(out):
    """Give every file its right size and checksum, as a faulty writer would have."""

    def change(dataset):
        splits = dataset["splits"].values()
        for files in [
            dataset["files"],
            *(some for split in splits for some in [split["index"], *split["shards"].values()]),
        ]:
            for file in files:
                data = (out / file["path"]).read_bytes()
                file.update(bytes=len(data), crc32c=f"{google_crc32c.value(data):08x}")

    change_description(out, change)


def change_index(out, path, change):
    table = pq.read_table(out / path)
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), out / path)
    reseal(out)
    return rows


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_build_passes(tmp_path_factory, kind):
    out = sample_build(tmp_path_factory, kind)[0]
    verdict = verify_dataset(str(out))
    assert (verdict.ok, verdict.problems, verdict.samples) == (True, [], len(index_rows(out)))
    assert verdict.bytes == sum(len(data) for path, data in files_in(out).items() if path != "dataset.json")


def test_the_command_names_every_damaged_file_and_its_way_out_works(out, tmp_path_factory):
    sound = files_in(out)
    row = pq.read_table(out / INDEX).to_pylist()[2]
    flip(out / SHARDS["tar"], row["tar_offset"] + 600)
    flip(out / SHARDS["recordio"], row["recordio_offset"] + 100)
    (out / "recordio/valid.idx").write_bytes(b"0\t0\n")
    run = shardwright("verify", out, "--workers", 2, status=1)
    assert len(run.stdout.splitlines()) == 3
    assert (
        f"{out / SHARDS['tar']} is damaged at byte {row['tar_offset']:,}: the image of sample {row['key']}"
        in run.stdout
    )
    assert "valid.idx is cut off: it ends at byte 4" in run.stdout
    assert "3 files" in run.stderr and "Delete each damaged file and run the build again" in run.stderr

    verdict = json.loads(shardwright("verify", out, "--json", status=1).stdout)
    assert not verdict["ok"]
    for problem in verdict["problems"]:
        (out / problem["file"]).unlink()
    build(*sample_build(tmp_path_factory, "single")[1], "-o", out)
    assert shardwright("verify", out).stdout.startswith(f"Verified {out}: 30 samples")
    assert all((out / path).read_bytes() == sound[path] for path in SHARDS.values())


def test_a_folder_without_a_build_is_refused(tmp_path):
    assert "holds no finished build" in shardwright("verify", tmp_path, status=1).stderr


def test_the_demo_ends_by_verifying(tmp_path):
    assert shardwright("demo", "-o", tmp_path).stdout.splitlines()[-1].startswith("Verified ")


@given(st.data())
def test_any_changed_bit_is_blamed_on_its_file_alone(original, data):
    files = {path: content for path, content in files_in(original).items() if content and path != "dataset.json"}
    path = data.draw(st.sampled_from(sorted(files)) | st.sampled_from([*SHARDS.values(), INDEX]))
    with tempfile.TemporaryDirectory() as folder:
        out = shutil.copytree(original, Path(folder, "OUT"))
        flip(out / path, data.draw(st.integers(0, len(files[path]) - 1)), data.draw(st.integers(0, 7)))
        assert list(problems(out)) == [path]


@pytest.mark.parametrize("path", [*SHARDS.values(), INDEX, "classes.parquet", "recordio/valid.idx"])
def test_missing_cut_and_grown_files(out, path):
    data = (out / path).read_bytes()
    for content, cause in [(data[:-1], "is cut off"), (data + b"\0", "has grown"), (None, "is missing")]:
        (out / path).unlink() if content is None else (out / path).write_bytes(content)
        ((file, told),) = problems(out).items()
        assert file == path and told.startswith(cause)


def test_a_shard_is_judged_by_its_checksum_where_its_index_is_damaged_too(out):
    flip(out / INDEX, 50)
    flip(out / SHARDS["tar"], 700)
    found = problems(out)
    assert found.keys() == {INDEX, SHARDS["tar"]} and "CRC-32C" in found[SHARDS["tar"]]


def test_a_tar_that_is_not_closed(out):
    flip(out / SHARDS["tar"], -1)
    reseal(out)
    assert "not closed" in problems(out)[SHARDS["tar"]]


def test_stray_files(out):
    strays = ["tar/train/old-00009.tar", "tfrecord/test/x.tfrecords", "recordio/test.rec", "index/x.parquet"]
    for path in [*strays, "tar/train/.DS_Store", "parquet/.cache/huggingface/upload/a.metadata", "notes.txt"]:
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (out / path).write_bytes(b"x")
    assert problems(out).keys() == set(strays)


@pytest.mark.parametrize(
    ("change", "formats", "cause"),
    [
        ({"label": 77}, SHARDS, "where the index has [77]"),
        ({"key": "other"}, ["tfrecord", "tar", "parquet"], "where the index has other"),
        ({"fingerprint": bytes(16)}, SHARDS, "does not match its fingerprint"),
        ({"stored_fingerprint": bytes(16)}, SHARDS, "does not match its fingerprint"),
    ],
)
def test_samples_that_differ_from_the_index(out, change, formats, cause):
    row = change_index(out, INDEX, lambda rows: rows[3].update(change))[3]
    found = problems(out)
    assert found.keys() == {SHARDS[name] for name in formats}
    for name in formats:
        assert cause in found[SHARDS[name]] and f"byte {row[f'{name}_offset']:,}:" in found[SHARDS[name]]


def test_a_re_encoded_image_is_known_by_its_stored_fingerprint(out):
    change_index(
        out, INDEX, lambda rows: rows[0].update(stored_fingerprint=rows[0]["fingerprint"], fingerprint=bytes(16))
    )
    assert problems(out) == {}


@pytest.mark.parametrize(("kind", "column"), [("list", "labels"), ("boxes", "box_labels")])
def test_label_lists_are_compared(tmp_path_factory, tmp_path, kind, column):
    out = shutil.copytree(sample_build(tmp_path_factory, kind)[0], tmp_path / "OUT")
    change_index(out, "index/train-00000.parquet", lambda rows: rows[0].update({column: [1, 1, 1]}))
    assert ["[1, 1, 1]" in cause for cause in problems(out).values()] == [True] * 4


@pytest.mark.parametrize(
    "change", [{"tar_offset": 1}, {"tar_shard": 0}, {"tar_length": 1 << 40}, {"split": "valid"}, {"key": None}]
)
def test_an_index_that_makes_no_sense(out, change):
    change_index(out, INDEX, lambda rows: rows[3].update(change))
    assert INDEX in problems(out)


def test_samples_in_another_order_in_one_format(out):
    rows = pq.read_table(out / INDEX).to_pylist()
    one, other = (
        slice(row["tar_offset"], row["tar_offset"] + row["tar_length"])
        for row in [row for row in rows if row["tar_length"] == rows[0]["tar_length"]][:2]
    )
    data = bytearray((out / SHARDS["tar"]).read_bytes())
    data[one], data[other] = data[other], data[one]
    (out / SHARDS["tar"]).write_bytes(data)
    reseal(out)
    ((path, cause),) = problems(out).items()
    assert path == SHARDS["tar"] and "the sample there is" in cause and "1 more" in cause


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("recordio/train-00001.idx", 3),
        ("dali/tar/train/birds-v2-train-00001.idx", 3),
        ("dali/tfrecord/train/birds-v2-train-00001-of-00003.idx", 3),
    ],
)
def test_an_offsets_file_that_leads_elsewhere(out, path, line):
    lines = (out / path).read_bytes().splitlines(keepends=True)
    for content, cause in [(lines[: line - 1] + lines[line:], f"at line {line}:"), ([*lines, lines[-1]], "goes on")]:
        (out / path).write_bytes(b"".join(content))
        reseal(out)
        assert list(problems(out)) == [path] and cause in problems(out)[path]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda dataset: dataset.update(inputs=31), "31 inputs"),
        (lambda dataset: dataset["splits"]["valid"].update(samples=7), "7 samples"),
        (lambda dataset: dataset["splits"]["valid"].update(image_bytes=7), "image_bytes"),
        (lambda dataset: dataset["splits"]["train"]["shards"]["tar"][0].update(samples=3), "do not fit"),
        (lambda dataset: dataset["rejects"].update(by_reason={"missing": 1}), "rejects"),
        (lambda dataset: dataset["classes"].update({"1": "dodo"}), "'dodo'"),
    ],
)
def test_a_description_that_is_wrong(out, change, cause):
    change_description(out, change)
    found = verify_dataset(str(out)).problems
    assert {problem.file for problem in found} == {"dataset.json"}
    assert any(cause in problem.cause for problem in found)


def test_rejects_are_counted(out):
    (out / "rejects.jsonl").write_text("{}\n")
    reseal(out)
    assert problems(out) == {"rejects.jsonl": "has 1 lines for 0 rejects"}


@pytest.mark.parametrize("bucket_samples", [4, 1000])
def test_an_image_in_two_splits(out, monkeypatch, bucket_samples):
    monkeypatch.setattr(verify_leaks, "BUCKET_SAMPLES", bucket_samples)
    train = pq.read_table(out / INDEX).to_pylist()

    def copy_two(rows):
        for row, source in zip(rows, [train[0], train[0], train[1]]):
            row["fingerprint"] = source["fingerprint"]

    change_index(out, "index/valid-00000.parquet", copy_two)
    cause = problems(out)["index/valid-00000.parquet"]
    assert "images in both splits: 2" in cause and any(f"train as {row['key']} " in cause for row in train[:2])


def test_a_group_in_two_splits(out):
    dataset = described(out)
    dataset["settings"]["group_by"] = "patient"
    (out / "dataset.json").write_text(json.dumps(dataset))
    for path in (INDEX, "index/valid-00000.parquet"):
        change_index(out, path, lambda rows: rows[1].update(group="P7"))
    assert "(groups in both splits: 1)" in problems(out)["index/valid-00000.parquet"]


def test_a_near_duplicate_set_in_two_splits(out):
    change_description(out, lambda dataset: dataset.update(near_duplicates={}))
    change_index(out, INDEX, lambda rows: [row.update(near_set=2**63 + 5) for row in rows[:2]])
    change_index(out, "index/valid-00000.parquet", lambda rows: rows[1].update(near_set=2**63 + 6))
    assert problems(out) == {}
    change_index(out, "index/valid-00000.parquet", lambda rows: rows[1].update(near_set=2**63 + 5))
    assert "(near-duplicate sets in both splits: 1)" in problems(out)["index/valid-00000.parquet"]


def test_a_shard_that_several_jobs_read(joined, tmp_path, monkeypatch):
    monkeypatch.setattr(verify_shards, "_BLOCK", 2000)
    out = shutil.copytree(joined, tmp_path / "OUT")
    assert problems(out) == {}
    # A record's id is in no index column, so only the checksum, put together from the parts, can tell.
    flip(out / "recordio/train.rec", index_rows(out)[15]["recordio_offset"] + 16)
    ((path, cause),) = problems(out).items()
    assert path == "recordio/train.rec" and "CRC-32C" in cause


def test_on_an_object_store(out, bucket):
    flip(out / SHARDS["tfrecord"], 300)
    (out / "tar/train/stray.tar").write_bytes(b"x")
    (out / "recordio/valid.rec").unlink()
    verdict = json.loads(shardwright("verify", bucket.upload(out, "OUT"), "--json", "--workers", 2, status=1).stdout)
    assert {problem["file"]: problem["cause"] for problem in verdict["problems"]} == problems(out)
    assert len(verdict["problems"]) == 3
