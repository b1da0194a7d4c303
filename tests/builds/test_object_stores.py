"""Whole commands with their inputs and OUT on S3 and GCS."""

import gzip
import io
import json
import random

import pyarrow.parquet as pq
import pytest

from shardwright.formats.dataset.description import find_dataset
from shardwright.loader import Dataset
from shardwright.transforms.steps.shuffle import sharding
from tests.archives import tar_bytes
from tests.building import (
    ALL_FORMATS,
    build,
    files_in,
    refusal,
    shard_checksums,
    shardwright,
    write_manifest,
    write_tree,
)
from tests.in_process import build_in_process
from tests.pictures import jpeg
from tests.servers import FAKE_GCS, MINIO, s3_client

IMAGES = 60
OPTIONS = (*ALL_FORMATS, "--name", "birds", "--shard-size", 25)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A labelling job on local disk, with one image cut off and one missing, and its build."""
    folder = tmp_path_factory.mktemp("job")
    inputs = write_manifest(folder / "in", [number % 3 for number in range(IMAGES)], pictures={7: jpeg(7)[:300]})
    (folder / "in/images/bird.8.jpg").unlink()
    dataset = build(*inputs, "-o", folder / "out", *OPTIONS)
    assert dataset["rejects"]["total"] == 2
    return folder, dataset


def uploaded(job, bucket):
    """The arguments that build the job within the bucket."""
    url = bucket.upload(job[0] / "in", "in")
    bucket.proxy.reset()
    return f"{url}/manifest", "--images", f"{url}/images", "-o", f"{bucket.url}/out", *OPTIONS


def stored_files(bucket, folder):
    urls = list(bucket.store.walk(f"{bucket.url}/{folder}"))
    return dict(zip((url.removeprefix(f"{bucket.url}/{folder}/") for url in urls), bucket.store.peek_files(urls)))


def assert_same_as_local(job, bucket, dataset):
    assert shard_checksums(dataset) == shard_checksums(job[1])
    assert dataset["rejects"]["by_reason"] == job[1]["rejects"]["by_reason"]
    local, stored = files_in(job[0] / "out"), stored_files(bucket, "out")
    assert stored.keys() == local.keys()
    assert all(stored[path] == local[path] for path in shard_checksums(dataset))


@pytest.mark.parametrize("kind", ["s3", "gcs", MINIO, FAKE_GCS])
def test_a_build_gives_the_same_shards_as_on_local_disk(job, kind, request):
    bucket = request.getfixturevalue(kind)
    dataset = build(*uploaded(job, bucket))
    assert IMAGES <= len(bucket.proxy.seen(part="in/images")) <= 2 * IMAGES
    assert_same_as_local(job, bucket, dataset)


def test_a_build_leaves_a_versioned_bucket_no_drafts(job, s3):
    arguments, client = uploaded(job, s3), s3_client(s3.endpoint)
    client.put_bucket_versioning(Bucket=s3.name, VersioningConfiguration={"Status": "Enabled"})
    build(*arguments)
    kept = client.list_object_versions(Bucket=s3.name, Prefix="out/")
    assert sorted(version["Key"][4:] for version in kept["Versions"]) == sorted(files_in(job[0] / "out"))
    assert "DeleteMarkers" not in kept


def test_a_build_leaves_no_shard_for_soft_delete_to_bill(gcs, gcs_server, tmp_path, monkeypatch):
    """With several formats, a RecordIO file is joined from one part for each shard of the others."""
    monkeypatch.setattr(sharding, "DEFAULT_SHARD_BYTES", 5000)
    tree, formats = write_tree(tmp_path / "in", {"cat": 10, "dog": 10}), ("tar", "recordio")
    local = build_in_process(tree, tmp_path / "out", formats=formats)
    monkeypatch.setattr("tests.in_process.described", find_dataset)
    build_in_process(tree, f"{gcs.url}/out", formats=formats)
    stored = stored_files(gcs, "out")
    assert all(stored[path] == (tmp_path / "out" / path).read_bytes() for path in shard_checksums(local))
    assert gcs.proxy.seen("POST", "/compose")
    assert not [name for name, _ in gcs_server.soft_deleted if name.endswith((".tar", ".recordio"))]


def test_verify_and_the_loader_read_from_a_bucket(job, bucket):
    url = bucket.upload(job[0] / "out", "out")
    bucket.proxy.spoil(0.05, seed=3)
    for shard_format in ("tfrecord", "tar", "recordio"):
        stored, local = (Dataset(folder, "valid", format=shard_format) for folder in (url, job[0] / "out"))
        assert len(stored) == job[1]["splits"]["valid"]["samples"] > 0
        assert [stored[number] for number in range(len(stored))] == [local[number] for number in range(len(local))]
    assert f"Verified {url}" in shardwright("verify", url).stdout
    shard = f"{url}/{min(shard_checksums(job[1]))}"
    data = bytearray(bucket.store.read(shard))
    data[len(data) // 2] ^= 1
    bucket.store.put(shard, bytes(data))
    assert shard in shardwright("verify", url, status=1).stdout


@pytest.mark.parametrize(
    ("kind", "below"), [("s3", ""), ("gcs", "/tar/test"), slow("gcs", ""), slow("s3", "/tar/test")]
)
def test_inspect_says_the_same_as_of_local_files(job, kind, below, request):
    url, folder = request.getfixturevalue(kind).upload(job[0] / "out", "out"), str(job[0] / "out")
    stored, local = (shardwright("inspect", root + below, "--json").stdout for root in (url, folder))
    assert "bird" in stored and json.loads(stored.replace(url, folder)) == json.loads(local)


@pytest.mark.parametrize("kind", ["s3", slow("gcs"), MINIO])
def test_a_build_with_frequent_faults_drops_nothing(job, kind, request):
    bucket = request.getfixturevalue(kind)
    arguments = uploaded(job, bucket)
    bucket.proxy.spoil(0.15, seed=2)
    dataset = build(*arguments)
    assert len(bucket.proxy.faults) >= 4
    bucket.proxy.reset()
    assert_same_as_local(job, bucket, dataset)


@pytest.mark.parametrize(
    ("kind", "method", "part"),
    [
        slow("s3", "GET", "bird.41."),
        ("gcs", "POST", "/upload/"),
        slow("gcs", "GET", "bird.41."),
        slow("s3", "PUT", "/out/_work/"),
        slow("s3", "PUT", "/out/tar/"),
        slow("gcs", "POST", "/o/out/tar/"),
    ],
)
def test_an_outage_publishes_nothing_and_the_next_run_finishes(job, kind, method, part, request, monkeypatch):
    bucket = request.getfixturevalue(kind)
    arguments = uploaded(job, bucket)
    bucket.proxy.rule = lambda seen: "503" if seen.method == method and part in seen.path else None
    with monkeypatch.context() as patch:
        patch.setenv("SHARDWRIGHT_RETRY_SECONDS", "0.2")
        message = refusal(*arguments)
    assert bucket.url in message and "503" in message and "run the command again" in message
    assert len(message.splitlines()) == 2
    bucket.proxy.reset()
    assert find_dataset(f"{bucket.url}/out") is None
    assert_same_as_local(job, bucket, build(*arguments))


@pytest.mark.slow
def test_one_forbidden_image_fails_the_build_instead_of_being_rejected(job, s3):
    arguments = uploaded(job, s3)
    s3.proxy.rule = lambda seen: (403, {}, b"<Error><Code>AccessDenied</Code></Error>") if ".41." in seen.path else None
    assert "bird.41.jpg: the store answered 403" in refusal(*arguments)
    assert stored_files(s3, "out") == {}


@pytest.mark.parametrize(
    ("source", "target", "pattern"),
    [
        ("s3", "gcs", "recordio/train*.rec"),
        slow("gcs", "s3", "tfrecord/train"),
        slow("gcs", "s3", "recordio/train*.rec"),
        slow("s3", "gcs", "tfrecord/train"),
    ],
)
def test_record_files_from_one_store_to_the_other(job, source, target, pattern, request, tmp_path):
    source, target = request.getfixturevalue(source), request.getfixturevalue(target)
    folder = pattern.partition("/")[0]
    source.upload(job[0] / "out" / folder, folder)
    (tmp_path / folder).symlink_to(job[0] / "out" / folder)
    expected = build(tmp_path / pattern, "-o", tmp_path / "out", *OPTIONS)
    dataset = build(f"{source.url}/{pattern}", "-o", f"{target.url}/out", *OPTIONS)
    assert shard_checksums(dataset) == shard_checksums(expected)
    assert dataset["inputs"] == job[1]["splits"]["train"]["samples"]


@pytest.mark.slow
def test_large_tars_in_both_stores_are_read_in_few_requests_and_joined_by_the_server(s3, gcs, tmp_path):
    def members(number):
        padding = (b"\xff\xfe\xea\x62" + random.Random(number).randbytes(60_000)) * 2
        return [(f"{number}.jpg", jpeg(number)[:2] + padding + jpeg(number)[2:]), (f"{number}.cls", str(number % 2))]

    first, second = (tar_bytes([member for n in range(at, at + 100) for member in members(n)]) for at in (0, 100))
    files = {"a.tar": (s3, first), "b.tar.gz": (gcs, gzip.compress(second, 0))}
    for name, (bucket, data) in files.items():
        (tmp_path / name).write_bytes(data)
        bucket.store.put(f"{bucket.url}/{name}", data)
    options = "--to", "tar,recordio", "--name", "large"
    expected = build(*(tmp_path / name for name in files), "-o", tmp_path / "out", *options)
    for target in (s3, gcs):
        s3.proxy.reset()
        dataset = build(f"{s3.url}/a.tar", f"{gcs.url}/b.tar.gz", "-o", f"{target.url}/out", *options)
        assert len(s3.proxy.seen(part="/a.tar")) <= 100
        assert_same_as_local((tmp_path, expected), target, dataset)


@pytest.mark.parametrize("kind", [slow("s3"), "gcs", MINIO])
def test_previous_builds_are_found_by_a_pattern(kind, request, tmp_path):
    bucket = request.getfixturevalue(kind)
    arguments = f"{bucket.url}/in", "--previous", f"{bucket.url}/builds/*"
    bucket.upload(write_tree(tmp_path / "first", {"cat": 10, "dog": 10}), "in")
    assert build(*arguments, "-o", f"{bucket.url}/builds/b")["changes"] is None
    bucket.upload(write_tree(tmp_path / "second", {"ant": 10}, start=20), "in")
    bucket.store.put(f"{bucket.url}/builds/c/_work/unfinished", b"")
    second = build(*arguments, "-o", f"{bucket.url}/builds/a", "--seed", 1)
    assert [second["changes"][name] for name in ("previous", "kept", "added")] == [f"{bucket.url}/builds/b", 20, 10]
    assert second["classes"] == {"0": "cat", "1": "dog", "2": "ant"}

    def splits(name):
        tables = [pq.read_table(io.BytesIO(data)) for data in stored_files(bucket, f"builds/{name}/index").values()]
        return {(row["identity"], row["split"]) for table in tables for row in table.to_pylist()}

    assert len(splits("b")) == 20 and splits("b") < splits("a")


@pytest.mark.parametrize("kind", ["gcs", MINIO])
def test_an_append_downloads_each_index_file_once(kind, request, tmp_path):
    bucket = request.getfixturevalue(kind)
    arguments = write_tree(tmp_path / "in", {"cat": 10, "dog": 10}), "-o", f"{bucket.url}/out", "--append"
    first = build(*arguments)
    write_tree(tmp_path / "in", {"ant": 3}, start=20)
    bucket.proxy.reset()
    assert build(*arguments, "--workers", 1)["appended"]["samples_kept"] == 20
    for split in first["splits"].values():
        assert len(bucket.proxy.seen("GET", split["index"][0]["path"])) == 1
    # By the launcher, before and after; by the worker, to plan and to commit.
    assert len(bucket.proxy.seen("GET", "/out/dataset.json")) <= 10


def test_secrets_reach_no_output_and_no_log(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2-session")
    signed = "?X-Amz-Credential=hunter2&X-Amz-Signature=hunter2"
    roots = ["https://photos.invalid", "https://me:hunter2@photos.invalid", "s3://AKIA:hunter2@photos"]
    lines = [
        {
            "source-ref": f"{roots[number % 3]}/{number}.jpg{signed}",
            "thumbnail": f"{roots[1]}/small/{number}.jpg{signed}",
            "job": 0,
            "job-metadata": {"class-name": "bird", "type": "groundtruth/image-classification"},
        }
        for number in range(12)
    ]
    for number in range(11):
        s3.store.put(f"{s3.url}/images/{number}.jpg", jpeg(number) if number else b"<html>")
    manifest = "\n".join(map(json.dumps, lines))
    s3.store.put(f"{s3.url}/output.manifest", manifest.encode())
    inputs = f"{s3.url}/output.manifest", "--images", f"{s3.url}/images", *ALL_FORMATS
    refused = shardwright("build", *inputs, "-o", tmp_path / "out", status=1)
    built = shardwright("build", *inputs, "-o", tmp_path / "out", "--max-rejects", 2)
    assert find_dataset(str(tmp_path / "out")).rejects.total == 2
    texts = {"log": refused.stdout + refused.stderr + built.stdout + built.stderr}
    for path, data in files_in(tmp_path / "out").items():
        texts[path] = str(pq.read_table(io.BytesIO(data)).to_pylist() if path.endswith(".parquet") else data)
    assert [name for name, text in texts.items() if "hunter2" in text or "dummy-secret" in text] == []
