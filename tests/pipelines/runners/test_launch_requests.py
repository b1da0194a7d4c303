"""A Flex Template's launcher has 12 minutes, so finding the inputs may not cost a round trip for each file in turn."""

import json
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.discovery import discover
from tests.archives import example_bytes, tar_bytes, write_tfrecord
from tests.formats.inputs.annotations import post, write_image, write_laion, write_redcaps
from tests.pictures import jpeg

pytestmark = pytest.mark.slow

FILES = 80
#: More than is fetched whole, and enough to be cut into ranges.
LONG = 1500


def write_manifest(folder, number):
    line = {"source-ref": "images/0.jpg", "label": "gull", "remark": "x" * 50}
    (folder / f"{number}.manifest").write_text(f"{json.dumps(line)}\n" * LONG)


def write_csv(folder, number):
    (folder / f"{number}.csv").write_text("image,label\n" + f"images/0.jpg,{'gull' * 20}\n" * LONG)


def write_parquet(folder, number):
    pq.write_table(pa.table({"image": ["images/0.jpg"], "label": ["gull"]}), folder / f"{number}.parquet")


WRITERS = {
    "manifest": write_manifest,
    "csv": write_csv,
    "parquet": write_parquet,
    "tar": lambda folder, number: (folder / f"{number}.tar").write_bytes(tar_bytes([("a.jpg", jpeg(0))])),
    "tfrecord": lambda folder, n: write_tfrecord(folder / f"{n}.tfrecord", [example_bytes({"image": [jpeg(0)]})]),
    "tsv": lambda folder, number: write_laion(folder, number, [0]),
    "json": lambda folder, number: write_redcaps(folder / f"cats_{number}.json", [post(0)]),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_the_launcher_does_not_wait_for_each_file_in_turn(extension, cloud, tmp_path, monkeypatch):
    write_image(tmp_path / "images/0.jpg", 0)
    write_image(tmp_path / "images/cats/post0.jpg", 0)
    for number in range(FILES):
        WRITERS[extension](tmp_path, number)
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        cloud.save("bucket", {"name": f"{extension}/{path.relative_to(tmp_path)}"}, path.read_bytes(), {})
    answer, lock, waiting, lone = cloud.answer, threading.Lock(), set(), []

    def answer_from_afar(exchange):
        with lock:
            lone.extend(() if waiting else [exchange.path])
            waiting.add(exchange)
        time.sleep(0.02)
        waiting.remove(exchange)
        answer(exchange)

    monkeypatch.setattr(cloud, "answer", answer_from_afar)
    assert discover([f"gs://bucket/{extension}/*.{extension}"], ReadOptions()).size
    assert len(lone) < FILES, lone[-10:]
