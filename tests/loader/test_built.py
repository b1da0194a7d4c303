"""The loader on builds."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from shardwright.formats.dataset import stored
from shardwright.formats.dataset.description import read_dataset
from shardwright.formats.dataset.index import read_parquet
from shardwright.formats.images import decoding
from shardwright.loader import Dataset, tf_dataset
from shardwright.storage.errors import DataError, UsageError
from tests.building import described, index_rows
from tests.pictures import jpeg
from tests.sample_builds import BIRDS, WIDE, image_of

FORMATS = ["tfrecord", "tar", "parquet", "recordio"]


def keys(dataset):
    return [item["key"] for item in dataset]


def by_key(out, **options):
    return {item["key"]: item for split in described(out)["splits"] for item in Dataset(out, split, **options)}


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_gives_the_samples_in_the_order_of_the_index(built, format_name):
    out = built("single")
    for split in ("train", "valid"):
        dataset = Dataset(out, split, format=format_name)
        assert keys(dataset) == [row["key"] for row in index_rows(out, split)]
        for item in dataset:
            n = int(item["key"][1:])
            assert item["image"].mode == "RGB"
            assert item["image"].tobytes() == decoding.as_rgb(decoding.decode(image_of(n)).image).tobytes()
            assert dataset.classes[item["label"]] == BIRDS[n % 3]
            assert item["captions"] == [f"bird {n}" if n else "an image"]
            assert (item["fields"]["year"], item["fields"]["camera"]) == (2000 + n, {"iso": n})


def test_read_images_gives_the_stored_bytes(built):
    out = built("single")
    dataset = read_dataset(str(out))
    rows = read_parquet(str(out / dataset.splits["train"].index[1].path)).take([4, 0, 2])
    found = stored.read_images(dataset, "train", rows, lambda path: str(out / path))
    assert list(found) == [image_of(int(key[1:])) for key in rows["key"].to_pylist()]


def test_colours_and_orientation(built):
    items = by_key(built("single"))
    assert items["s5"]["image"].getpixel((0, 0)) == (255, 255, 255)
    assert items["s8"]["image"].getpixel((0, 0)) == (64, 64, 64)
    assert items["s6"]["image"].size == WIDE[::-1]


def test_reduced_size_and_transform(built):
    items = by_key(built("single"), shorter_side=24, transform=np.asarray)
    assert (items["s9"]["image"].shape, items["s10"]["image"].shape) == ((24, 32, 3), (16, 24, 3))


@pytest.mark.parametrize("format_name", FORMATS)
def test_boxes_follow_the_turn(built, format_name):
    items = {int(key): item for key, item in by_key(built("boxes"), format=format_name).items()}
    np.testing.assert_allclose(items[4]["boxes"], [[0.1, 0.1, 0.5, 0.5]])
    np.testing.assert_allclose(items[0]["boxes"], [[0.5, 0.1, 0.9, 0.5]])
    np.testing.assert_allclose(items[1]["boxes"], [[0.5, 0.1, 0.9, 0.5]])
    classes = Dataset(built("boxes")).classes
    assert [classes[label] for label in items[2]["box_labels"]] == ["person", "dog"]
    assert (items[3]["boxes"].shape, items[3]["labels"], items[3]["label"]) == ((0, 4), [], -1)


def test_label_lists_bare_labels_and_members(built):
    assert by_key(built("list"))["s2"]["labels"] == [0, 1, 2]
    item = by_key(built("bare"))["s2"]
    assert (item.keys(), item["label"]) == ({"image", "captions", "label", "key"}, 10)
    for format_name in ("tar", "tfrecord"):
        item = next(item for key, item in by_key(built("members"), format=format_name).items() if "s3" in key)
        assert (item["members"], item["captions"], item["label"]) == ({"depth.bin": b"\3" * 5}, ["one", "two"], -1)


@pytest.mark.parametrize("world_size", [1, 4, 7, 31])
@pytest.mark.parametrize("kind", ["single", "bare"])
def test_ranks_cover_everything_at_one_length(built, kind, world_size):
    everything = keys(Dataset(built(kind)))
    shares = [keys(Dataset(built(kind), "train", rank, world_size)) for rank in range(world_size)]
    assert set(map(len, shares)) == {-(-len(everything) // world_size)}
    assert {key for share in shares for key in share} == set(everything)


def test_a_rank_needs_only_its_own_shard_and_index_file(built, tmp_path):
    out = shutil.copytree(built("list"), tmp_path / "OUT")
    for path in [*out.glob("index/*"), *out.glob("tar/train/*.tar")]:
        if "00002" not in path.name:
            path.unlink()
    assert len(keys(Dataset(out, rank=2, world_size=4, format="tar"))) == 8


def test_positions(built):
    dataset = Dataset(built("single"), "val", 1, 2)
    assert len(dataset) == 3
    assert dataset[-1]["key"] == dataset[np.int64(2)]["key"]
    assert keys(dataset.__getitems__([2, 0])) == [dataset[2]["key"], dataset[0]["key"]]
    for position in (3, -4):
        with pytest.raises(IndexError):
            dataset[position]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "test"}, "It has train, valid"),
        ({"format": "zip"}, "no zip shards"),
        ({"world_size": 2}, "give both"),
        ({"rank": 2, "world_size": 2}, "rank < world_size"),
        ({"samples_per_file": 5}, "for LAION folders"),
        ({"shorter_side": 0}, "1 or more"),
    ],
)
def test_wrong_usage(built, options, message):
    with pytest.raises(UsageError, match=message):
        Dataset(built("single"), **options)


def test_damage_is_named_and_never_served(built, tmp_path):
    with pytest.raises(DataError, match=r"no dataset\.json"):
        Dataset(tmp_path)
    out = shutil.copytree(built("bare"), tmp_path / "OUT")
    dataset, shard = Dataset(out, format="recordio"), out / "recordio/train.rec"
    shard.write_bytes(shard.read_bytes().replace(jpeg(0)[-40:], bytes(40))[:-1])
    with pytest.raises(DataError, match=r"train\.rec, byte 0: the image of sample s0 does not match"):
        dataset[0]
    with pytest.raises(DataError, match=r"train\.rec is cut off"):
        dataset[-1]
    shard.unlink()
    with pytest.raises(DataError, match=r"train\.rec is missing"):
        dataset[1]
    (out / "index/train-00000.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match="does not match its checksum"):
        Dataset(out)[0]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_what_a_worker_decodes_serves_all_processes(built, tmp_path, method):
    out = shutil.copytree(built("single"), tmp_path / "OUT")
    program = f"""
import multiprocessing, shutil
from shardwright.loader import Dataset, tf_dataset

dataset = Dataset({str(out)!r})
workers = [multiprocessing.get_context({method!r}).Process(target=list, args=[dataset]) for _ in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
    assert worker.exitcode == 0
shutil.rmtree({str(out / "index")!r})
print(*(item["key"] for item in dataset))
"""
    # Not below tmp_path, which is too long a path for the fork server's socket.
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"TMPDIR": scratch}
        printed = subprocess.check_output([sys.executable, "-c", program], text=True, env=environment)
        assert not os.listdir(scratch)
    assert printed.split() == [row["key"] for row in index_rows(built("single"), "train")]


def test_a_pickled_copy_and_threads(built):
    dataset = Dataset(built("single"))
    copy = pickle.loads(pickle.dumps(dataset))
    with ThreadPoolExecutor(8) as threads:
        assert keys(threads.map(copy.__getitem__, range(len(copy)))) == keys(dataset)
    assert isinstance(pickle.loads(pickle.dumps(dataset[0]))["image"], Image.Image)


def test_open_files_are_bounded_and_released(built):
    out = built("single")
    before = len(os.listdir("/dev/fd"))
    dataset = Dataset(out)
    keys(dataset)
    assert len(os.listdir("/dev/fd")) <= before + 3
    del dataset
    assert len(os.listdir("/dev/fd")) <= before


def test_it_needs_no_framework(built):
    program = "import sys; from shardwright.loader import Dataset; Dataset(sys.argv[1])[0]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, built("single")], text=True).split()
    assert not {"torch", "tensorflow", "apache_beam", "boto3"} & set(modules)


def test_on_an_object_store(built, bucket):
    dataset = Dataset(bucket.upload(built("single"), "OUT"), format="tar")
    assert keys(dataset.__getitems__(range(len(dataset)))) == keys(Dataset(built("single")))
    bucket.proxy.reset()
    dataset[5]
    assert len(bucket.proxy.seen()) == 1


@pytest.mark.parametrize("format_name", FORMATS)
def test_several_splits_are_read_as_one(built, format_name):
    out = built("single")
    expected = [row["key"] for split in ("valid", "train") for row in index_rows(out, split)]
    for split in (["valid", "train"], "val, train"):
        assert keys(Dataset(out, split, format=format_name)) == expected
    shares = [keys(Dataset(out, ("valid", "train"), rank, 4, format=format_name)) for rank in range(4)]
    assert {len(share) for share in shares} == {8} and set(expected) == {key for share in shares for key in share}
    if format_name == "tfrecord":
        assert [item["key"].decode() for item in tf_dataset(out, ["valid", "train"]).as_numpy_iterator()] == expected


@pytest.mark.parametrize(
    ("split", "message"), [([], "one or more"), (["val", "valid"], "each once"), ("train,fold9", "no split 'fold9'")]
)
def test_several_splits_have_to_exist_and_to_differ(built, split, message):
    with pytest.raises(UsageError, match=message):
        Dataset(built("single"), split)
