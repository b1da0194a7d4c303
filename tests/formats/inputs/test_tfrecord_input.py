import json

import pytest

from shardwright.formats.inputs.archives import record_ranges
from shardwright.formats.inputs.tfrecord import plan as tfrecord
from shardwright.formats.members import member_spans
from shardwright.formats.sample import LabelKind
from shardwright.storage.errors import DataError, UsageError
from tests.archives import example_bytes, write_tfrecord
from tests.formats.inputs.annotations import pictures_of
from tests.formats.inputs.reading import column, plan_of, read_rows, rows_of, stored_bytes
from tests.pictures import jpeg, png

BIRDS = [{"image": jpeg(n), "label": n % 2} for n in range(6)]


@pytest.fixture
def records(tmp_path):
    return lambda content, name="a.tfrecord", packing="": write_tfrecord(tmp_path / name, content, packing)


@pytest.fixture
def in_ranges(monkeypatch):
    monkeypatch.setattr(tfrecord, "_WORTH_CUTTING", 0)
    monkeypatch.setattr(record_ranges, "_LARGEST_RANGE", 333)


@pytest.mark.parametrize("packing", ["", "GZIP", "ZLIB"])
def test_the_ground_truth_layout(records, tmp_path, packing):
    path = records(BIRDS, "valid/bird-valid.tfrecords", packing)
    (tmp_path / "classes").mkdir()
    (tmp_path / "classes/classes.json").write_text('{"0": "Cardinal", "1": "Crow", "2": "Gull"}')
    declared, *rows = read_rows(tmp_path)
    assert (declared["reason"], declared["classes"]) == ("declaration", ["Cardinal", "Crow", "Gull"])
    assert list(map(stored_bytes, rows)) == list(map(jpeg, range(6)))
    assert column(rows, "classes") == [["Cardinal"], ["Crow"]] * 3
    assert {(row["given_split"], row["path"] == str(path)) for row in rows} == {("valid", not packing)}
    assert len(set(column(rows, "identity"))) == 6


def test_rows_do_not_depend_on_the_cuts(records, request):
    whole = read_rows(path := records(BIRDS))
    request.getfixturevalue("in_ranges")
    assert len((plan := plan_of(path)).chunks) > 10
    assert rows_of(plan) == whole


def test_a_record_that_holds_records_cannot_add_samples(records, in_ranges):
    inner = records(BIRDS, "inner.tfrecord").read_bytes()
    with pytest.raises(DataError, match="holds TFRecord data itself"):
        read_rows(records([{"image": jpeg(9), "attachment": inner}]))


def test_a_plain_file_that_starts_like_gzip(records):
    padding = 0x088B1F - len(example_bytes({"image": jpeg(0), "note": "x" * 500_000})) + 500_000
    path = records([{"image": jpeg(0), "note": "x" * padding}], "no-extension")
    assert path.read_bytes().startswith(b"\x1f\x8b\x08")
    assert stored_bytes(read_rows(path)[0]) == jpeg(0)


def test_imagenet_names(records):
    record = {"image/encoded": png(0), "image/class/label": 1, "image/class/synset": "n01", "image/filename": "a.JPEG"}
    record |= {f"image/object/bbox/{edge}": [0.5] for edge in ("xmin", "ymin", "xmax", "ymax")}
    [row] = read_rows(records([record], "validation-00000-of-00128"))
    assert (row["classes"], row["class_ids"], row["label_kind"]) == (["n01"], [1], LabelKind.SINGLE)
    assert (row["format"], row["given_split"], row["pixel_fields"]) == ("png", "valid", None)
    assert (row["fields"]["image/filename"], row["fields"]["image/object/bbox/xmin"]) == ("a.JPEG", [0.5])


def test_object_detection_boxes_and_masks(records):
    def record(edges, **more):
        named = {f"image/object/bbox/{name}": edge for name, edge in zip(("xmin", "ymin", "xmax", "ymax"), edges)}
        return {"image/encoded": jpeg(0), **named, **{f"image/object/{name}": value for name, value in more.items()}}

    cat = {"class/text": "cat", "class/label": 1}
    content = [record([0.0, 0.25, 0.5, 1.0], mask=png(1), **cat), record([[]] * 4), record([3.0, 4.0, 9.0, 9.0], **cat)]
    first, empty, in_pixels = read_rows(records(content))
    assert (first["boxes"], first["classes"], first["class_ids"]) == ([0, 0.25, 0.5, 1], ["cat"], [1])
    assert pictures_of(first) == {"image_object_mask.0": (png(1), True)}
    assert (first["listed_fields"], first["fields"]["image/object/mask_number"]) == (["image/object/mask_number"], [0])
    assert (empty["label_kind"], empty["boxes"], in_pixels["reason"]) == (LabelKind.BOXES, [], "bad-label")


@pytest.mark.parametrize(
    ("image", "mask"),
    [("image/encoded", "image/segmentation/class/encoded"), ("image_left", "label"), ("image", "mask")],
)
def test_the_masks_of_deeplab_and_others(records, image, mask):
    whole, cut_off = read_rows(
        records([{image: jpeg(0), mask: data, "weights": b"\xff"} for data in (png(1), png(1)[:50])])
    )
    assert (stored_bytes(whole), pictures_of(whole)) == (jpeg(0), {"mask": (png(1), True)})
    assert (whole["label_kind"], member_spans(whole["members"])[0][0]) == (LabelKind.NONE, "weights.bin")
    assert list(pictures_of(cut_off)) == ["mask"]


def test_img2dataset_keys_are_identities_and_other_keys_are_not(records):
    rows = read_rows(records([{"key": f"00{n}", "jpg": jpeg(n), "txt": "hi", "caption": "hi"} for n in range(2)]))
    assert [(row["identity"], row["captions"], row["fields"]) for row in rows] == [
        (f"00{n}", ["hi"], {}) for n in (0, 1)
    ]
    rows = read_rows(records([{"key": "C major", "image": jpeg(n)} for n in range(2)]))
    assert (len(set(column(rows, "identity"))), rows[0]["fields"]) == (2, {"key": "C major"})


def test_tfds(records, tmp_path):
    (tmp_path / "label.labels.txt").write_text("rose\r\ntulip\r\n")
    records([{"image": jpeg(0), "label": 1}, {"image": jpeg(1), "label": -1}], "flowers-test.tfrecord-00000-of-00001")
    assert column(read_rows(tmp_path), "classes") == [["rose", "tulip"], ["tulip"], None]
    [row] = read_rows(
        records([{"image": jpeg(0), "objects/bbox": [0.0, 0.25, 0.5, 1.0], "objects/label": 4}], "b/b.tfrec")
    )
    assert (row["boxes"], row["class_ids"]) == ([0.25, 0, 1, 0.5], [4])


def test_a_build_is_read_back(records, tmp_path):
    record = {"image": jpeg(0), "key": "a-1f", "identity": "a.jpg", "labels": 1, "captions": ["a", "b"], "caption": "a"}
    record |= {"member/npy": "text", "about": '{"x":1}', "seen": "once"}
    path = records(
        [record, {"image": jpeg(1), "key": "b~r", "labels": [], "caption": ""}], "tfrecord/train/a.tfrecords"
    )
    fields = {"about": {"type": "json", "always": False}, "seen": {"type": "text-list", "always": False}}
    description = {"format_version": 1, "label_kind": "list", "bare_labels": True, "contents": {"fields": fields}}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    first, repeat = read_rows(path)
    assert (first["identity"], first["class_ids"], first["captions"]) == ("a.jpg", [1], ["a", "b"])
    assert (first["fields"], member_spans(first["members"])[0][0]) == ({"about": {"x": 1}, "seen": ["once"]}, "npy")
    assert (repeat["identity"], repeat["label_kind"], repeat["captions"]) == ("b", LabelKind.LIST, None)


def test_choosing_fields(records):
    path = records([{"left": jpeg(0), "right": jpeg(1), "species": "owl"}])
    with pytest.raises(UsageError, match=r"several images: left, right.*--image-field"):
        plan_of(path)
    [row] = read_rows(path, image_field="right", label="species")
    assert (stored_bytes(row), row["classes"], pictures_of(row)) == (jpeg(1), ["owl"], {"left": (jpeg(0), False)})


def test_bad_records_are_listed(records):
    rows = read_rows(records([BIRDS[0], b"\xff\xff", {"label": 1}, {"image": jpeg(0)[:300]}, {"image": [jpeg(0)] * 2}]))
    assert column(rows, "reason") == [None, "bad-record", "no-image", "cut-off", "bad-record"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"image": bytes(range(256)) * 12, "label": 1}, "image holds 3,072 bytes .* raw pixels"),
        ({"pixels": [0.5] * 784}, "pixels holds 784 numbers .* raw pixels"),
        ({"text": "hello", "label": 1}, "hold no image; their features are: label, text"),
        (b"hello world", r"not tf\.train\.Example"),
    ],
)
def test_files_without_encoded_images_are_refused(records, record, message):
    with pytest.raises(DataError, match=message):
        plan_of(records([record]))


@pytest.mark.parametrize("packing", ["", "GZIP", "ZLIB"])
def test_a_cut_off_file_fails(records, in_ranges, packing):
    path = records(BIRDS * 8, packing=packing)
    data = path.read_bytes()
    for damaged in (data[:-2], data + data[:5]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match="cut off"):
            read_rows(path)


def test_an_object_store_gives_the_same_rows(records, s3, tmp_path):
    local = read_rows(records(BIRDS))
    remote = read_rows(s3.upload(tmp_path, "in") + "/a.tfrecord")
    assert [(row["identity"], stored_bytes(row)) for row in remote] == [(r["identity"], stored_bytes(r)) for r in local]


def detection(number, **classes):
    edges = {f"image/object/bbox/{name}": [0.5 * ("max" in name)] for name in ("xmin", "ymin", "xmax", "ymax")}
    return {"image/encoded": jpeg(number), **edges, **{f"image/object/class/{x}": y for x, y in classes.items()}}


def test_a_label_map_names_the_boxes_and_gives_their_order(records, tmp_path):
    (tmp_path / "label_map.pbtxt").write_text(
        "\ufeff# pets\r\nitem { id: 0 name: 'background' }\r\n"
        'item {\n  name: "/m/0bt9lr",\n  id: 1,\n  display_name: "dog"\n  keypoints { id: 0 label: "nose" }\n}\n'
        "item: { id: 2 name: 'caf\\303\\251' }"
    )
    (tmp_path / "graph.pbtxt").write_text('node { name: "input" }')
    content = [detection(0, label=2), detection(1, label=9, text="/m/0bt9lr"), detection(2, label=3, text="fox")]
    declared, *rows, unknown = read_rows(records([*content, detection(3, label=3)], "train/a.tfrecord"))
    assert (declared["classes"], declared["class_ids"]) == (["dog", "café"], [0, 1])
    assert [(row["classes"], row["class_ids"]) for row in rows] == [(["café"], [1]), (["dog"], [0]), (["fox"], None)]
    assert "the class 3, which is not in label_map.pbtxt" in unknown["detail"] and len(unknown["boxes"]) == 4
    assert read_rows(records([detection(0, label=2, text="caf")]))[1]["classes"] == ["café"]


def test_each_file_takes_the_label_map_with_its_name(records, tmp_path):
    for name in ("cells", "cars"):
        (tmp_path / f"{name}_label_map.pbtxt").write_text(f'item {{ name: "{name}", id: 1 }}')
        records([detection(0, label=1)], f"{name}.tfrecord")
    assert [row["classes"] for row in read_rows(tmp_path) if not row["reason"]] == [["cars"], ["cells"]]
    assert read_rows(records([detection(0, label=1, text="bus")], "named.tfrecord"))[0]["classes"] == ["bus"]
    with pytest.raises(DataError, match="Several label maps are next to"):
        plan_of(records([detection(0, label=1)], "other.tfrecord"))


@pytest.mark.parametrize("text", ["item { id: 1 name: 'cat'", "item { id: 1 }", "item { id: one name: 'cat' }"])
def test_a_bad_label_map_is_explained(records, tmp_path, text):
    (tmp_path / "label_map.pbtxt").write_text(text)
    with pytest.raises(DataError, match=r"label_map\.pbtxt is next to the records but is not a label map"):
        plan_of(records([detection(0, label=1)]))
    assert read_rows(records([detection(0, label=1, text="bus")]))[0]["classes"] == ["bus"]
