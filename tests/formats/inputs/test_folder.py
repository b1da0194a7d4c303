import os

import pytest

from shardwright.formats.inputs.folder import chunk as folder_chunk
from shardwright.formats.inputs.folder import tree as folder_tree
from shardwright.storage.errors import UsageError
from tests.formats.inputs.files import put, put_images, samples_in, unused_in
from tests.formats.inputs.reading import column, plan_of, read_rows, stored_bytes
from tests.pictures import jpeg


def placed(*locations, **options):
    rows = samples_in(read_rows(*locations, **options))
    assert len({row["identity"] for row in rows}) == len(rows)
    return {row["identity"]: (row["reason"] or (row["classes"] or [None])[0], row["given_split"]) for row in rows}


LAYOUTS = {
    "classes": {"cat/1.JPG": ("cat", None), "dog/deep/er/2.png": ("dog", None)},
    "flat": {"1.jpg": (None, None), "2.webp": (None, None)},
    "splits": {"train/cat/1.jpg": ("cat", "train"), "Val/cat/1.jpg": ("cat", "valid"), "test/1.jpg": (None, "test")},
    "class then split": {"cat/train/1.jpg": ("cat", "train"), "dog/test/1.jpg": ("dog", "test")},
    "wrapped": {"set/images/cat/1.jpg": ("cat", None), "set/images/dog/1.jpg": ("dog", None)},
    "images in splits": {"train/images/1.jpg": (None, "train"), "valid/images/1.jpg": (None, "valid")},
    "the vehicle": {"bus/1.jpg": ("bus", None), "car/1.jpg": ("car", None), "train/1.jpg": ("train", None)},
    "the vehicle in a split": {"test/bus/1.jpg": ("bus", "test"), "test/train/1.jpg": ("train", "test")},
    "held out beside": {
        "cat/1.jpg": ("cat", "train"),
        "dog/1.jpg": ("dog", "train"),
        "test/cat/1.jpg": ("cat", "test"),
    },
    "worded splits": {"seg_train/seg_train/a/1.jpg": ("a", "train"), "seg_test/a/1.jpg": ("a", "test")},
    "lettered splits": {"trainA/a/1.jpg": ("a", "train"), "testA/a/1.jpg": ("a", "test")},
    "a further held-out folder": {
        "seg_train/a/1.jpg": ("a", "train"),
        "seg_train/b/1.jpg": ("b", "train"),
        "seg_test/a/1.jpg": ("a", "test"),
        "seg_pred/seg_pred/1.jpg": (None, "seg_pred"),
    },
    "one folder of images": {"training/image_2/1.jpg": (None, "train")},
    "a folder for each sample": {"a7/images/a7.jpg": (None, None), "b8/images/b8.jpg": (None, None)},
    "loose": {"cat/1.jpg": ("cat", None), "dog/1.jpg": ("dog", None), "cover.jpg": ("unlabelled", None)},
    "loose and one folder": {"old/1.jpg": ("old", None), "1.jpg": (None, None)},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_as_folder_and_as_pattern(tmp_path, layout):
    put_images(tmp_path, *layout)
    assert placed(tmp_path) == layout
    assert placed(tmp_path / "**") == layout


def test_what_a_shell_makes_of_a_pattern(tmp_path):
    put_images(tmp_path, "cat/1.jpg", "dog/1.jpg")
    expected = placed(tmp_path)
    assert placed(tmp_path / "cat", tmp_path / "dog") == expected
    assert placed(tmp_path / "cat/1.jpg", tmp_path / "dog/1.jpg") == expected
    assert placed(tmp_path / "*") == expected


def test_split_folders_named_one_by_one(tmp_path):
    put_images(tmp_path, "train/cat/1.jpg", "test/cat/2.jpg")
    assert placed(tmp_path / "train", tmp_path / "test") == {
        "cat/1.jpg": ("cat", "train"),
        "cat/2.jpg": ("cat", "test"),
    }


def test_litter_is_passed_over_but_unreadable_pictures_are_inputs(tmp_path):
    put_images(
        tmp_path, "a/1.jpg", "a/._1.jpg", "a/.cache/1.jpg", "__MACOSX/a/1.jpg", "b/2.HEIC", "c/3", "c/README", "c/x.xml"
    )
    assert list(placed(tmp_path)) == ["a/1.jpg", "b/2.HEIC", "c/3"]


@pytest.mark.parametrize("inner", ["", "cat/"])
def test_captions_beside_images(tmp_path, inner):
    put_images(tmp_path / inner, "1.jpg", "2.v2.jpg", "3.jpg", "4.jpg")
    put(tmp_path / inner / "1.txt", "\ufeffA cat\r\n")
    put(tmp_path / inner / "2.v2.txt", "Another")
    put(tmp_path / inner / "4.txt", b"caf\xe9")
    rows = read_rows(tmp_path)
    assert column(rows, "captions") == [["A cat"], ["Another"], None, None]
    assert rows[3]["reason"] == "bad-record"


def test_links_are_followed_but_not_in_circles(tmp_path):
    put_images(tmp_path, "set/cat/1.jpg", "elsewhere/2.jpg")
    (tmp_path / "set/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/cat/again").symlink_to(tmp_path / "set/cat")
    (tmp_path / "set/cat/up").symlink_to(tmp_path / "set")
    (tmp_path / "set/all").symlink_to(tmp_path / "set")
    assert list(placed(tmp_path / "set")) == ["cat/1.jpg", "dog/2.jpg"]


def test_names_that_are_not_utf8(tmp_path):
    put(tmp_path / os.fsdecode(b"caf\xe9/\xff.jpg"), jpeg(5))
    (row,) = read_rows(tmp_path)
    assert (row["identity"], row["classes"], stored_bytes(row)) == ("caf\\xe9/\\xff.jpg", ["caf\\xe9"], jpeg(5))
    assert "caf" in "".join(plan_of(tmp_path).notes).encode().decode()


def test_img2dataset_folders(tmp_path):
    put_images(tmp_path, "00000/000000000.jpg", "00001/000010000.jpg")
    put(tmp_path / "00000/000000000.json", '{"caption": "A cat", "width": 24}')
    for shard in ("00000", "00001"):
        put(tmp_path / f"{shard}_stats.json", "{}")
        put(tmp_path / f"{shard}.parquet", "PAR1")
    rows = read_rows(tmp_path)
    assert column(rows, "classes") == [None, None]
    assert (rows[0]["captions"], rows[0]["fields"]) == (["A cat"], {"width": 24})


def test_the_launcher_lists_few_class_folders(tmp_path, monkeypatch):
    put_images(tmp_path, *(f"c{number}/1.jpg" for number in range(100)))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    plan = plan_of(tmp_path)
    assert len(set(listed)) < 20 < len(plan.chunks)


def test_a_flat_folder_too_large_to_list_is_left_to_a_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_tree, "LONG_LISTING", 3)
    monkeypatch.setattr(folder_chunk, "_BATCH", 2)
    put_images(tmp_path, *(f"{number}.jpg" for number in range(9)))
    for number in range(9):
        put(tmp_path / f"{number}.txt", str(number))
    assert column(read_rows(tmp_path), "captions") == [[str(number)] for number in range(9)]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/1.jpg", "masks/a.png"], "looks like masks"),
        (["a/1.jpg", "b/1.jpg", "1.jpg", "2.jpg", "3.jpg"], "most images lie beside"),
        ([], "found no images"),
    ],
)
def test_refusals(tmp_path, names, message):
    with pytest.raises(UsageError, match=message):
        plan_of(put_images(tmp_path, *names))


def test_label_none_keeps_everything(tmp_path):
    put_images(tmp_path, "a/1.jpg", "b/1.jpg", "1.jpg")
    assert set(placed(tmp_path, label="none").values()) == {(None, None)}


@pytest.mark.parametrize(
    ("names", "are_named"), [(list(map(str, range(12))), True), (["00", "01", "02"], True), (["1", "2", "10"], False)]
)
def test_numbered_folders_keep_their_numbers(tmp_path, names, are_named):
    put(
        put_images(tmp_path, *(f"train/{name}/1.jpg" for name in names), f"test/{names[-1]}/2.jpg") / "train/z/a.log",
        "",
    )
    for row in read_rows(tmp_path):
        name = row["identity"].split("/")[1]
        assert (row["class_ids"], row["classes"]) == ([int(name)], [name] if are_named else None)


def test_a_wrapper_folder_in_one_split_is_no_class(tmp_path):
    put_images(tmp_path, "train/cat/1.jpg", "train/dog/1.jpg", "val/cat/2.jpg", "test/unknown/3.jpg")
    for locations in ([tmp_path], sorted(tmp_path.iterdir())):
        assert set(placed(*locations).values()) == {
            ("cat", "train"),
            ("dog", "train"),
            ("cat", "valid"),
            (None, "test"),
        }


def test_other_files_are_named_at_every_level(tmp_path):
    put_images(tmp_path, "cat/1.jpg", "dog/1.jpg")
    names = ["cat/1.xmp", "cat/stray.txt", "extra/points.mat", "info.json"]
    for name in (*names, "README.md", "cat/1.txt"):
        put(tmp_path / name, "words")
    assert unused_in(read_rows(tmp_path), tmp_path) == names


@pytest.mark.parametrize("name", ["label_2/1.txt", "images/1.json", "cars_annos.mat", "notes.json"])
def test_annotations_in_an_unknown_format_stop_an_unlabelled_build(tmp_path, name):
    put(put_images(tmp_path, "images/1.jpg") / name, '{"car": "1.jpg"}' if name.endswith("json") else "Car 0 0 7 9 8")
    with pytest.raises(UsageError, match=r"seems to (describe the images|hold boxes)"):
        plan_of(tmp_path)
    assert unused_in(read_rows(tmp_path, kind="folder"), tmp_path) == [name]


def test_many_files_of_boxes_stop_the_build_whatever_their_names(tmp_path):
    for number in range(40):
        put_images(tmp_path, f"a/{number}_test.jpg", f"b/{number}_test.jpg")
        put(tmp_path / f"a/not/{number}.txt", "4 5 20 30 3\n")
    with pytest.raises(UsageError, match="seems to hold boxes"):
        read_rows(tmp_path)


def test_a_folder_called_images_is_no_class_unless_the_user_says_so(tmp_path):
    put_images(tmp_path, "images/1.jpg", "images/2.jpg", "figures/plot.jpg")
    with pytest.raises(UsageError, match="images lies among class folders"):
        plan_of(tmp_path)
    assert column(read_rows(tmp_path, kind="folder"), "classes") == [["figures"], ["images"], ["images"]]


@pytest.mark.parametrize(("name", "classes"), [("Houses Dataset", None), ("face_data", None), ("datura", ["datura"])])
def test_a_lone_folder_named_for_the_dataset_is_no_class(tmp_path, name, classes):
    assert column(read_rows(put_images(tmp_path, f"{name}/1.jpg")), "classes") == [classes]


def test_a_link_to_a_class_folder_that_is_gone(tmp_path):
    (put_images(tmp_path, "cat/1.jpg") / "dog").symlink_to(tmp_path / "gone")
    with pytest.raises(UsageError, match="dog is a broken link"):
        plan_of(tmp_path)


def test_a_folder_of_text_without_extensions_is_no_class(tmp_path):
    put(put_images(tmp_path, "Images/pug/1.jpg", "Images/chow/2.jpg") / "Boxes/pug/1", "pug 0 0 7 9")
    rows = read_rows(tmp_path)
    assert (column(samples_in(rows), "classes"), unused_in(rows, tmp_path)) == ([["chow"], ["pug"]], ["Boxes/pug/1"])


def test_a_file_that_happens_to_share_an_images_name_is_only_unused(tmp_path):
    put(put_images(tmp_path, "1.jpg", "2.jpg", "results.png") / "results.csv", "epoch,loss\n1,0.5\n")
    rows = read_rows(tmp_path)
    assert (len(samples_in(rows)), unused_in(rows, tmp_path)) == (3, ["results.csv"])


@pytest.mark.parametrize(
    ("names", "line"),
    [(("meta/train.txt", "meta/test.txt"), "{}"), (("TrainImages.txt", "TestImages.txt"), "{}.jpg 0")],
)
def test_lists_of_images_give_the_splits(tmp_path, names, line):
    put_images(tmp_path, "images/pie/1.jpg", "images/pie/2.jpg", "images/soup/1.jpg", "images/soup/2.jpg")
    for name, listed in zip(names, (["pie/1", "soup/2", "soup/gone"], ["soup/1"])):
        put(tmp_path / name, "\n".join(map(line.format, listed)))
    assert placed(tmp_path) == {
        "images/pie/1.jpg": ("pie", "train"),
        "images/pie/2.jpg": ("not-selected", None),
        "images/soup/1.jpg": ("soup", "test"),
        "images/soup/2.jpg": ("soup", "train"),
        line.format("soup/gone"): ("missing", None),
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train_test_split.txt": "1 0"}, "seems to give the images' splits"),
        ({"split.yaml": "train: [1]\ntest: [2]"}, "seems to give the images' splits"),
        ({"train1.txt": "a/1.jpg", "test1.txt": "b/2.jpg", "train2.txt": "b/2.jpg"}, "more than one way"),
    ],
)
def test_splits_that_are_not_read_stop_the_build(tmp_path, files, message):
    for name, text in files.items():
        put(put_images(tmp_path, "a/1.jpg", "b/2.jpg") / name, text)
    with pytest.raises(UsageError, match=message):
        plan_of(tmp_path)
    assert unused_in(read_rows(tmp_path, kind="folder"), tmp_path) == sorted(files)


def test_one_class_does_not_hide_a_file_about_the_images(tmp_path):
    put(put_images(tmp_path, "sky/1008.jpg", "sky/1009.jpg") / "solutions.json", '{"1008": 0.4, "1009": 0.1}')
    with pytest.raises(UsageError, match="seems to describe the images"):
        plan_of(tmp_path)


def test_a_list_of_a_split_that_is_named_is_never_passed_over(tmp_path):
    put(put_images(tmp_path, "1.jpg") / "train.csv", "image\n1.jpg\n")
    with pytest.raises(UsageError, match=r"test\.txt: no column names images"):
        plan_of(tmp_path / "train.csv", put(tmp_path / "test.txt", "pie/p0\n"))


def test_boxes_after_their_count_are_no_caption(tmp_path):
    put(put_images(tmp_path, "1.jpg") / "1.txt", "1\n8 6 40 30\n")
    with pytest.raises(UsageError, match="holds coordinates"):
        read_rows(tmp_path)
