import pytest

from shardwright.storage.errors import DataError, UsageError
from tests.formats.inputs.files import put, put_images, samples_in, unused_in
from tests.formats.inputs.reading import column, read_rows

LINE = "1 0.5 0.5 0.25 0.4\n"
BOX = [0.375, 0.3, 0.625, 0.7]
NAMES = "names: [vest, helmet]\n"
LISTED = "vest\r\nhelmet\r\n\r\n"
APART = {"images/train/a.jpg": "labels/train/a.txt", "images/val/b.jpg": "labels/val/b.txt"}
BY_SPLIT = {"train/images/a.jpg": "train/labels/a.txt", "valid/images/b.jpg": "valid/labels/b.txt"}
FLAT = {"images/a.jpg": "labels/a.txt", "images/b.jpg": "labels/b.txt"}
BESIDE = {"obj/a.jpg": "obj/a.txt", "obj/b.jpg": "obj/b.txt"}
DARKNET_LISTS = {"train.txt": "data/obj/a.jpg\n", "test.txt": "C:\\darknet\\data\\obj\\b.jpg\n"}
LAYOUTS = {
    "roboflow": (
        BY_SPLIT,
        {"data.yaml": f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\n{NAMES}"},
    ),
    "path": (
        APART,
        {"data.yaml": "path: ../sets/x\ntrain: images/train\nval: images/val\nnames: {0: vest, 1: helmet}"},
    ),
    "another machine": (APART, {"data.yaml": f"train: /content/x/images/train/\nval: [D:\\x\\images\\val]\n{NAMES}"}),
    "lists": (
        FLAT,
        {
            "data.yaml": f"Train: a.txt\nValidation: b.txt\n{NAMES}",
            "a.txt": "./images/a.jpg",
            "b.txt": "data/images/b.jpg",
        },
    ),
    "darknet": (
        BESIDE,
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nvalid=data/test.txt\nnames = data/obj.names",
            "obj.names": LISTED,
            **DARKNET_LISTS,
        },
    ),
    "lists alone": (BESIDE, {"obj/classes.txt": LISTED, "train.txt": "obj/a.jpg", "val.txt": "obj/b.jpg"}),
    "roboflow darknet": (
        {"train/a.jpg": "train/a.txt", "valid/b.jpg": "valid/b.txt"},
        {"train/_darknet.labels": LISTED, "valid/_darknet.labels": LISTED},
    ),
}


def put_yolo(root, pairs, files):
    for name, content in {**dict.fromkeys(pairs.values(), LINE), **files}.items():
        put(root / name, content)
    return put_images(root, *pairs)


def only_row(tmp_path, content, settings=NAMES):
    put_yolo(tmp_path, {"1.jpg": "1.txt"}, {"1.txt": content, "data.yaml": settings})
    (row,) = samples_in(read_rows(tmp_path, kind="yolo"))
    return row


@pytest.mark.parametrize(("pairs", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_as_folder_pattern_and_settings_file(tmp_path, pairs, files):
    put_yolo(tmp_path, pairs, files)
    for name in ("", "**", *files.keys() & {"data.yaml", "obj.data"}):
        rows = read_rows(tmp_path / name)
        found = [(row["identity"], row["given_split"], row["classes"], row["boxes"]) for row in samples_in(rows)]
        assert found == [(x, split, ["helmet"], pytest.approx(BOX)) for x, split in zip(pairs, ("train", "valid"))]
        assert not unused_in(rows, tmp_path)
        assert rows[-1]["classes"] == ["vest", "helmet"]


def test_parts_of_a_dataset_find_its_names(tmp_path):
    put_yolo(tmp_path, *LAYOUTS["roboflow"])
    for part in ("train", "train/labels"):
        assert column(samples_in(read_rows(tmp_path / part)), "classes") == [["helmet"]]


def test_a_named_list_selects_its_images(tmp_path):
    put_yolo(tmp_path, *LAYOUTS["darknet"])
    rows = samples_in(read_rows(tmp_path / "test.txt"))
    assert [(row["reason"], row["given_split"]) for row in rows] == [("not-selected", None), (None, "test")]


def test_a_settings_file_may_point_elsewhere(tmp_path):
    put_yolo(tmp_path / "sets/x", APART, {})
    settings = put(tmp_path / "cfg/x.yaml", LAYOUTS["path"][1]["data.yaml"])
    assert column(samples_in(read_rows(settings)), "identity") == list(APART)


def test_backgrounds_unlabelled_splits_and_stale_labels(tmp_path):
    put_yolo(tmp_path, APART, {"labels/train/empty.txt": "\n", "labels/train/stale.txt": LINE})
    put_images(tmp_path, *(f"images/{name}.jpg" for name in ("train/empty", "train/sky/bare", "test/c")))
    rows = read_rows(tmp_path)
    boxes = {row["identity"]: row["boxes"] for row in samples_in(rows) if not row["boxes"] and not row["reason"]}
    assert boxes == {"images/train/empty.jpg": [], "images/train/sky/bare.jpg": [], "images/test/c.jpg": None}
    assert unused_in(rows, tmp_path) == ["labels/train/stale.txt"]
    assert (rows[1]["classes"], rows[1]["class_ids"]) == (None, [1])


def test_one_folder_for_two_splits_is_train(tmp_path):
    put_yolo(tmp_path, FLAT, {"data.yaml": f"train: images\nval: images\n{NAMES}"})
    assert column(samples_in(read_rows(tmp_path)), "given_split") == ["train", "train"]


def test_predictions_are_not_taken_for_labels(tmp_path):
    put_yolo(tmp_path, FLAT, {"runs/detect/labels/a.txt": "0 0.1 0.1 0.1 0.1 0.9"})
    rows = read_rows(tmp_path)
    assert (column(samples_in(rows), "class_ids"), unused_in(rows, tmp_path)) == (
        [[1], [1]],
        ["runs/detect/labels/a.txt"],
    )


@pytest.mark.parametrize(
    ("content", "settings", "fields"),
    [
        ("\ufeff1.0\t0.5 0.5 2.5e-1 0.4 \r\n\r\n", "", {}),
        ("1 0.5 0.5 0.25 0.4 0.75", "", {"confidence": [0.75]}),
        ("1 0.5 0.5 0.25 0.4 12", "", {"track_id": [12]}),
        ("1 0.375 0.3 0.625 0.4 0.5 0.7", "", {"polygon": [[0.375, 0.3, 0.625, 0.4, 0.5, 0.7]]}),
        (
            "1 .375 .5 .5 .3 .625 .5 .5 .7 .9",
            "",
            {"polygon": [[0.375, 0.5, 0.5, 0.3, 0.625, 0.5, 0.5, 0.7]], "confidence": [0.9]},
        ),
        ("1 0.5 0.5 0.25 0.4 0.5 0.5 2 0 0 0", "", {"keypoints": [[0.5, 0.5, 2, 0, 0, 0]]}),
        ("1 0.5 0.5 0.25 0.4 0.5 0.5 0.6 0.6", "kpt_shape: [2, 2]", {"keypoints": [[0.5, 0.5, 0.6, 0.6]]}),
    ],
)
def test_lines(tmp_path, content, settings, fields):
    row = only_row(tmp_path, content, NAMES + settings)
    assert (row["classes"], row["boxes"], row["fields"]) == (["helmet"], pytest.approx(BOX), fields)


def test_key_points_without_flags_are_asked_about(tmp_path):
    with pytest.raises(UsageError, match=r"kpt_shape: \[2, 2\]"):
        only_row(tmp_path, "1 0.5 0.5 0.25 0.4 0.5 0.5 0.6 0.6\n" * 3)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("2 0.5 0.5 0.2 0.2", "bad-label"),
        ("-1 0.5 0.5 0.2 0.2", "bad-label"),
        ("0 50 50 20 20", "bad-label"),
        (f"{LINE}0 0.5 0.5", "bad-record"),
        (f"{LINE}0 0.5 0.5 0.2 wide", "bad-record"),
    ],
)
def test_a_bad_file_rejects_its_image(tmp_path, content, reason):
    assert only_row(tmp_path, content)["reason"] == reason


def test_names_stay_text(tmp_path):
    assert only_row(tmp_path, f"0 0.5 0.5 0.2 0.2\n{LINE}", "names: [no, 007]")["classes"] == ["no", "007"]
    with pytest.raises(DataError, match="does not parse"):
        only_row(tmp_path, LINE, "names: [a")


def test_each_folder_may_have_its_own_names(tmp_path):
    put_yolo(tmp_path, {"x/a.jpg": "x/a.txt", "y/b.jpg": "y/b.txt"}, {"x/classes.txt": "p\nq", "y/classes.txt": "q\np"})
    assert column(samples_in(read_rows(tmp_path)), "classes") == [["q"], ["p"]]


@pytest.mark.parametrize("line", [LINE, "car 10 20 30 40", "377,117,463,117,465,130,378,130,Theatre"])
def test_coordinates_are_never_captions(tmp_path, line):
    put(put_images(tmp_path, "1.jpg") / "1.txt", line)
    rows = read_rows(tmp_path, kind="folder")
    assert (column(samples_in(rows), "captions"), unused_in(rows, tmp_path)) == ([None], ["1.txt"])
    if line != LINE:
        with pytest.raises(UsageError, match="holds coordinates"):
            read_rows(tmp_path)


@pytest.mark.parametrize("line", ["0 0,5 0,5 0,2 0,4", "0,0.5,0.5,0.2,0.4", "0, 0.5, 0.5, 0.2, 0.4"])
def test_commas(tmp_path, line):
    put(put_images(tmp_path, "1.jpg") / "1.txt", line)
    assert read_rows(tmp_path)[0]["boxes"] == pytest.approx([0.4, 0.3, 0.6, 0.7])


@pytest.mark.parametrize("ending", ["", "\n", "\r\n", " \n", "\n\n"])
@pytest.mark.parametrize("line", ["1 0.5 0.5 0.25 0.4", "01 .5 0.50 0.25 0.4", "1.  0.5 0.5 25e-2 0.4"])
def test_every_spelling_of_the_numbers_gives_the_same_boxes(tmp_path, line, ending):
    row = only_row(tmp_path, f"{line}{ending or chr(10)}{line}{ending}")
    assert (row["classes"], row["boxes"]) == (["helmet"] * 2, pytest.approx([*BOX, *BOX]))
