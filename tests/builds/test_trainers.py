"""The real readers open our output, by the snippets in docs/trainers.md and the lines that a build prints."""

import os

import pytest

from tests.building import build, index_rows, write_table
from tests.programs import reports, snippet, start
from tests.sample_builds import BIRDS, KINDS, image_of, sample_build


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return sample_build(tmp_path_factory, "single")[0]


@pytest.fixture
def run(out, tmp_path):
    """Runs the snippet under a heading, then more code, beside the build."""
    (tmp_path / "OUT").symlink_to(out)
    return lambda heading, more, **options: reports(start(snippet("trainers.md", heading) + more, tmp_path, **options))


@pytest.fixture(scope="module")
def printed_lines(tmp_path_factory):
    """What the summary says under "Open train with", by the module that each line starts with."""
    summary = sample_build(tmp_path_factory, "single")[2].partition("Open train with:\n")[2]
    lines = {line.strip().partition(".")[0]: line.strip() for line in summary.splitlines() if line.startswith("  ")}
    assert lines.keys() == {"shardwright", "tfds", "webdataset", "datasets", "mx"}
    return lines


def number(row):
    return int(row["key"][1:])


def annotations(out, split="train"):
    return [[row["key"], row["label"], (row["captions"] or [""])[0]] for row in index_rows(out, split)]


def test_the_printed_line_for_our_loader(out, printed_lines, tmp_path):
    program = f"import shardwright.loader\nreport([item['key'] for item in {printed_lines['shardwright']}])"
    assert reports(start(program, tmp_path)) == [[row["key"] for row in index_rows(out, "train")]]


def test_webdataset(out, run, printed_lines):
    more = f"""
for each in (samples, {printed_lines["webdataset"]}):
    report(sorted([s["__key__"], s["cls"], s.get("txt") or ""] for s in each if s["jpg"].mode == "RGB"))
"""
    assert run("webdataset", more) == [sorted(annotations(out))] * 2


def test_mxnet(out, run, printed_lines):
    more = (
        f"report([header.label, image.hex()])\nreport(mx.recordio.unpack({printed_lines['mx']}.read_idx(0))[1].hex())"
    )
    valid, train = (index_rows(out, split)[0] for split in ("valid", "train"))
    expected = [[valid["label"], image_of(number(valid)).hex()], image_of(number(train)).hex()]
    assert run("MXNet", more, python=os.environ["MXNET_PYTHON"]) == expected


@pytest.mark.torch
def test_tfds(out, run, printed_lines, tmp_path_factory, tmp_path):
    folders = {kind: sample_build(tmp_path_factory, kind)[0] for kind in KINDS}
    awkward = {
        "partly labelled": [{"label": "a"}, {"label": None}, {"label": "b"}],
        "large bare labels": [{"label": 3}, {"label": 10**12}, {"label": 0}],
        "names that TFDS cannot list": [{"label": "a b"}, {"label": "a\nb"}, {"label": "c"}],
        "field names": [{"label": "a", "a/b": 1, "my field": "x", "boxes": "no", "é": [0.5], "none": []}] * 3,
    }
    for place, (name, rows) in enumerate(awkward.items()):
        rows = [{"id": f"s{n}", "image": f"{n}.jpg", "picture": n} | row for n, row in enumerate(rows)]
        folders[name] = tmp_path / name / "OUT"
        table = write_table(tmp_path / name / "in" / "table.jsonl", rows)
        build(
            table,
            "-o",
            folders[name],
            "--to",
            "tfrecord",
            "--split",
            "none",
            "--label",
            "label",
            "--name",
            f"D-{place}",
        )
    more = f"""
def plain(value):
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(plain, value)) if isinstance(value, list) else value.decode() if isinstance(value, bytes) else value

report([builder.info.features["label"].names, builder.info.splits["train"].num_examples, len(list(samples))])
pairs = builder.as_dataset("train[25%:]+valid", as_supervised=True)
report([len(list({printed_lines["tfds"]})), len([label for image, label in pairs])])
for folder in {list(map(str, folders.values()))!r}:
    found = tfds.as_numpy(tfds.builder_from_directory(folder + "/tfrecord").as_dataset("train"))
    report({{s["key"].decode(): {{k: plain(v.shape if k == "image" else v) for k, v in s.items()}} for s in found}})
"""
    info, counts, *by_build = run("TensorFlow Datasets", more)
    assert (info, counts) == ([list(BIRDS), 24, 24], [24, 24])
    found = dict(zip(folders, by_build, strict=True))
    for kind, samples in found.items():
        rows = index_rows(folders[kind], "train")
        assert samples.keys() == {row["key"] for row in rows}
        for row in rows:
            sample = samples[row["key"]]
            assert sample["image"][2] == 3
            assert sample.get("label", -1) == (-1 if row["label"] is None else row["label"])
            assert sample.get("caption", "") == (row["captions"] or [""])[0]
            if kind in ("list", "boxes"):
                assert sample["labels"] == (row["labels"] or [])
            if kind == "boxes":
                assert [edge for box in sample["boxes"] for edge in box] == (row["boxes"] or [])
                assert sample["box_labels"] == (row["box_labels"] or [])
    for key, sample in found["single"].items():
        n = int(key[1:])
        assert (sample["year"], sample["weight"], sample["tags"]) == (2000 + n, n / 4, ["a", "é"][: n % 3])
    assert found["field names"]["s0"]["my field"] == "x"


@pytest.mark.torch
def test_wids_under_a_torch_data_loader(out, run):
    more = """
import torch

batches = torch.utils.data.DataLoader(samples, batch_size=5, collate_fn=list)
report([[s["__key__"], s[".cls"], s.get(".txt", "")] for batch in batches for s in batch if s[".jpg"].size])
"""
    assert run("wids", more) == [annotations(out)]


@pytest.mark.torch
def test_hugging_face_datasets(out, run, tmp_path_factory):
    others = [str(sample_build(tmp_path_factory, kind)[0]) for kind in ("boxes", "list", "members")]
    more = f"""
for split in splits.values():
    report([[s["__key__"], s["cls"], s.get("txt") or ""] for s in split if s["jpg"].size])
report([s["json"]["year"] for s in samples])
for folder in {others!r}:
    report(list(datasets.load_dataset("webdataset", data_files=folder + "/tar/train/*.tar")["train"]["json"]))
"""
    train, valid, years, boxes, lists, members = run("Hugging Face datasets", more)
    assert [train, valid] == [annotations(out), annotations(out, "valid")]
    assert years == [2000 + number(row) for row in index_rows(out, "train")]
    assert [len(each["boxes"]) for each in boxes] == [len(row["box_labels"] or []) for row in index_rows(others[0])]
    assert [each["labels"] for each in lists] == [row["labels"] for row in index_rows(others[1])]
    assert [each["caption"] for each in members] == ["one"] * 6


@pytest.mark.torch
def test_open_clip(run, printed_lines):
    assert "/tar/train/birds-v2-train-{00000..00002}.tar" in printed_lines["webdataset"]
    assert run("open_clip", "report([sample_count, shard_count])") == [[24, 3]]


@pytest.mark.torch
def test_dali(out, run):
    more = """
for define in (from_tfrecord, from_tar, from_recordio):
    pipeline = define()
    pipeline.build()
    size, samples = pipeline.epoch_size("reader"), []
    while len(samples) < size:
        images, labels = pipeline.run()
        for n in range(len(images)):
            label = labels.at(n).tobytes() if define is from_tar else labels.at(n)[0]
            samples.append([images.at(n).tobytes().hex(), int(label)])
    report(samples[:size])
"""
    train, valid = (
        [[image_of(number(row)).hex(), row["label"]] for row in index_rows(out, split)] for split in ("train", "valid")
    )
    assert run("DALI", more) == [train, train, valid]
