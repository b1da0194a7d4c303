"""Annotations that are not one table with a header: JSON objects, lists, and files joined by id."""

import json

import pytest

from shardwright.storage.errors import DataError, UsageError
from tests.formats.inputs.files import put, put_images, samples_in, unused_in
from tests.formats.inputs.reading import read_rows
from tests.formats.inputs.tables import pixel_boxes, put_table, samples_of, with_images

FILES = [f"p{n}.jpg" for n in range(12)]
CLASSES = ["cat", "sea lion", "fox"] * 4
PAIRS = list(zip(FILES, CLASSES))


@pytest.fixture
def folder(tmp_path):
    with_images(tmp_path / "images")
    return tmp_path


def from_json(folder, value):
    return samples_of(put(folder / "labels.json", json.dumps(value)))


def each(samples, name):
    return [samples[f"p{n}"][name] for n in range(len(samples))]


@pytest.mark.parametrize(
    "value",
    [
        dict(PAIRS),
        {file[:-4]: name for file, name in PAIRS},
        {file: {"label": name} for file, name in PAIRS},
        {name: FILES[n::3] for n, name in enumerate(CLASSES[:3])},
        {name: [file[:-4] for file in FILES[n::3]] for n, name in enumerate(CLASSES[:3])},
        {"version": 1, "data": [{"file": file, "label": name} for file, name in PAIRS]},
        {"images": FILES, "labels": CLASSES},
        {"image": dict(enumerate(FILES)), "label": dict(enumerate(CLASSES))},
        {"labels": PAIRS},
        PAIRS,
    ],
)
def test_json_in_any_shape_gives_the_labels(folder, value):
    assert each(from_json(folder, value), "classes") == [[name] for name in CLASSES]


def test_the_values_of_a_json_object_show_what_they_are(folder):
    assert from_json(folder, {file: [name, "pet"] for file, name in PAIRS})["p2"]["classes"] == ["fox", "pet"]
    assert from_json(folder, {file: [n % 2, 0, 1, 0] for n, file in enumerate(FILES)})["p1"]["class_ids"] == [0, 2]
    captions = {file: [f"a photo of {file}, no. {n}" for n in range(4)] for file in FILES}
    assert from_json(folder, captions)["p1"]["captions"] == captions["p1.jpg"]
    boxes = {file: [{"bbox": [150, 10, 190, 20 + n], "label": "cat"}] for n, file in enumerate(FILES)}
    assert pixel_boxes(from_json(folder, boxes)["p1"]) == [("cat", 150, 10, 190, 21)]


def test_the_keys_of_a_json_object_may_be_splits(folder):
    samples = from_json(folder, {"train": dict(PAIRS[:9]), "test": dict(PAIRS[9:])})
    assert each(samples, "given_split") == ["train"] * 9 + ["test"] * 3
    assert samples["p10"]["classes"] == ["sea lion"]
    assert each(from_json(folder, {"test": FILES}), "given_split") == ["test"] * 12


def test_a_list_of_classes_is_no_group_of_images(folder):
    with pytest.raises(DataError, match='"classes" lists no images'):
        from_json(folder, {"classes": CLASSES[:3], "data": PAIRS})


def test_a_json_object_is_found_in_its_folder(folder):
    put(folder / "settings.json", '{"preview": "p1.jpg"}')
    put(folder / "labels.json", json.dumps(dict(PAIRS), indent=1))
    assert each(samples_of(folder), "classes") == [[name] for name in CLASSES]


def test_all_after_the_name_in_an_uneven_list_is_one_cell(folder):
    for lines in (map(" ".join, PAIRS), (f"{file[:-4]} {name}" for file, name in PAIRS)):
        assert each(samples_of(put_table(folder / "list.txt", *lines)), "classes") == [[name] for name in CLASSES]
    put_table(folder / "list.txt", *(f"{file} 7" + " 2" * (n % 2) + " 4" * (n % 3 > 0) for n, file in enumerate(FILES)))
    assert samples_of(folder / "list.txt")["p1"]["class_ids"] == [7, 2, 4]


def test_comments_and_a_first_row_of_numbers_are_no_header(folder):
    comments = "#Image CLASS-ID SPECIES", "#ID: 1:3 ids", "#names in capitals are cats"
    listed = put_table(folder / "annotations/list.txt", *comments, *(f"p{n} {n % 3} 1" for n in range(12)))
    assert each(samples_of(listed, label="column2"), "class_ids") == [[0], [1], [2]] * 4


def test_paths_may_start_above_the_table(folder):
    listed = put_table(folder / "Anno/list.txt", *(f"images/{file} 1" for file in FILES))
    assert read_rows(listed)[0]["path"] == str(folder / "images/p0.jpg")


@pytest.fixture(params=["{}", "f3a9-{}"])
def birds(tmp_path, request):
    """As CUB-200-2011, whose ids are numbers, and NABirds."""
    ids = [request.param.format(n + 1) for n in range(12)]
    files = [f"00{n // 4}/p{n}.jpg" for n in range(12)]
    for file in files:
        with_images(tmp_path / "images", 1, file)
    lists = {
        "images": files,
        "image_class_labels": [n // 4 + 1 for n in range(12)],
        "train_test_split": [1, 1, 1, 0] * 3,
        "bounding_boxes": [f"6.0 2.0 {30 + n}.0 40.0" for n in range(12)],
    }
    for name, values in lists.items():
        lines = [f"{image} {value}" for image, value in zip(ids, values)]
        put_table(tmp_path / f"{name}.txt", *(lines if name == "images" else reversed(lines)))
    put_table(tmp_path / "classes.txt", "1 Wren", "2 Blue Jay", "3 Crow")
    put_table(tmp_path / "hierarchy.txt", "2 1", "3 1")
    return tmp_path


def test_lists_are_joined_by_id(birds):
    rows = read_rows(birds)
    assert unused_in(rows, birds) == ["hierarchy.txt"]
    rows = samples_in(rows)
    assert [row["classes"] for row in rows] == [[name] for name in ("Wren", "Blue Jay", "Crow") for _ in range(4)]
    assert [row["given_split"] for row in rows] == ["train", "train", "train", "test"] * 3
    assert rows[5]["path"] == str(birds / "images/001/p5.jpg")
    assert rows[5]["fields"] == {"bounding_boxes": [6, 2, 35, 40], "image_class_labels": 2}
    assert pixel_boxes(read_rows(birds / "images.txt", box_format="xywh")[5]) == [("Blue Jay", 6, 2, 41, 42)]


def test_ids_on_one_side_of_a_join_are_listed(folder):
    put_table(folder / "files.csv", "image_id,file", *(f"{n},{file}" for n, file in enumerate(FILES)))
    put_table(folder / "labels.csv", "image_id,label", *(f"{n},{CLASSES[n % 3]}" for n in range(1, 13)))
    put_table(folder / "sample_submission.csv", "image_id,guess", *(f"{n},cat" for n in range(12)))
    rows = samples_in(read_rows(folder))
    assert [row["reason"] for row in rows] == ["unlabelled", *[None] * 11, "bad-record"]
    assert (rows[1]["classes"], rows[1]["fields"]) == (["sea lion"], {})


def test_a_list_labels_the_split_that_has_no_class_folders(tmp_path):
    for name in ("n01", "n02"):
        put_images(tmp_path / f"train/{name}/images", f"{name}_0.JPEG")
        put_table(tmp_path / f"train/{name}/{name}_boxes.txt", f"{name}_0.JPEG\t0\t10\t63\t58")
    put_images(tmp_path, "val/images/0.JPEG", "val/images/1.JPEG", "test/images/0.JPEG")
    put_table(tmp_path / "val/val_annotations.txt", *(f"{n}.JPEG\tn0{2 - n % 2}\t1\t2\t3\t{n + 4}" for n in range(3)))
    rows = {row["identity"]: (row["classes"], row["fields"], row["reason"]) for row in read_rows(tmp_path)}
    assert rows == {
        "train/n01/images/n01_0.JPEG": (["n01"], {"bbox": [0, 10, 63, 58]}, None),
        "train/n02/images/n02_0.JPEG": (["n02"], {"bbox": [0, 10, 63, 58]}, None),
        "val/images/0.JPEG": (["n02"], {"bbox": [1, 2, 3, 4]}, None),
        "val/images/1.JPEG": (["n01"], {"bbox": [1, 2, 3, 5]}, None),
        "test/images/0.JPEG": (None, {}, None),
        "2.JPEG": (None, {}, "missing"),
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list_eval_partition.txt", "cat/1001.jpg train\ndog/1002.jpg test\n"),
        ("meta/test.json", '{"cat": ["cat/1001"], "dog": ["dog/1002"]}'),
    ],
)
def test_splits_in_a_table_stop_a_build_of_class_folders(tmp_path, name, text):
    put(put_images(tmp_path, "cat/1001.jpg", "dog/1002.jpg") / name, text)
    with pytest.raises(UsageError, match="seems to give the images' splits"):
        read_rows(tmp_path)


def test_labels_in_the_lists_of_splits_are_not_passed_over(folder):
    put_table(folder / "variant_train.txt", *(f"p{n} A{n % 2}" for n in range(9)))
    put_table(folder / "variant_test.txt", "p9 A0", "p10 A1", "p11 A1")
    with pytest.raises(UsageError, match="seems to give the images' labels"):
        read_rows(folder)
    assert len(samples_in(read_rows(folder, label="none"))) == 12


def test_class_ids_with_decimals_pair_with_their_names(folder):
    put_table(folder / "birds.csv", "class id,file,labels", *(f"{n % 3}.0,{x},{y}" for n, (x, y) in enumerate(PAIRS)))
    sample = samples_of(folder)["p1"]
    assert (sample["classes"], sample["class_ids"]) == (["sea lion"], [1])


def test_folders_named_after_splits_are_no_rival_classes(tmp_path):
    put_images(tmp_path, "Skin_Training_Input/a1.jpg", "Skin_Test_Input/b1.jpg")
    put_table(tmp_path / "Skin_Training_Truth.csv", "image,label", "a1,mole")
    assert samples_of(tmp_path)["a1"]["classes"] == ["mole"]


def test_only_tables_of_the_same_images_are_joined(folder):
    put_table(folder / "train.csv", "id,file", *(f"{n},p{n}.jpg" for n in range(6)))
    put_table(folder / "test.csv", "id,file", *(f"{n},p{n + 6}.jpg" for n in range(6)))
    put_table(folder / "train_labels.csv", "id,label", *(f"{n},{CLASSES[n]}" for n in range(6)))
    put_table(folder / "train_log.csv", "epoch,loss", *(f"{n},0.{n}" for n in range(6)))
    rows = samples_in(read_rows(folder))
    assert {row["path"][-7:].strip("/"): row["classes"] for row in rows} == {
        file: [name] if n < 6 else None for n, (file, name) in enumerate(PAIRS)
    }
    assert not any("loss" in row["fields"] for row in rows)


def test_uneven_runs_of_boxes_are_no_label_lists(folder):
    listed = put_table(folder / "list.txt", *(file + " 5 6 30 40" * (n % 2 + 1) for n, file in enumerate(FILES)))
    with pytest.raises(UsageError, match="may be boxes"):
        read_rows(listed)


def test_species_whose_words_recur_are_not_split_into_tags(folder):
    species = [
        "Jay",
        "Wren",
        *(f"{kind} {bird}" for kind in ("Blue", "Grey", "Rock") for bird in ("Jay", "Wren", "Owl")),
    ]
    put_table(folder / "birds.csv", "file,labels", *map(",".join, zip(FILES, species)))
    with pytest.raises(UsageError, match="may be several labels or one class"):
        read_rows(folder)
    put_table(folder / "birds.csv", "file,labels,class_id", *(f"p{n}.jpg,{x},{n}" for n, x in enumerate(species)))
    assert samples_of(folder)["p2"]["classes"] == ["Blue Jay"]


@pytest.mark.parametrize("header", [["nr,kind"], []])
@pytest.mark.parametrize("kinds", ["sketch painting photo sketch", "photo sketch path sketch"])
def test_a_class_that_sounds_like_an_image_column_is_no_header(tmp_path, header, kinds):
    with_images(tmp_path, 4, "images/{}.jpg")
    lines = [f"{number},{kind}" for number, kind in enumerate(kinds.split())]
    samples = samples_of(put_table(tmp_path / "a.csv", *header, *lines))
    assert [sample["classes"] for sample in samples.values()] == [[kind] for kind in kinds.split()]


def test_the_header_that_pandas_gives_unnamed_columns_is_no_row(tmp_path):
    table = put_table(with_images(tmp_path, 2) / "a.csv", ",0,1,2", "p0.jpg,5.5,6,7", "p1.jpg,8.5,9,10")
    samples = samples_of(table, label="none")
    assert list(samples) == ["p0", "p1"] and samples["p1"]["fields"] == {"0": 8.5, "1": 9, "2": 10}


@pytest.mark.parametrize("ids", [(1, 2, 99), (7, 99, 100, 101, 102, 103)])
@pytest.mark.parametrize("is_named", [False, True])
def test_ids_that_lost_their_leading_zeros(tmp_path, ids, is_named):
    put_images(tmp_path / "images", *(f"{number:03}.jpg" for number in ids))
    table = put(tmp_path / "labels.csv", "id,label\n" + "".join(f"{number},{'ab'[number % 2]}\n" for number in ids))
    rows = samples_in(read_rows(table, images=str(tmp_path / "images") if is_named else None))
    assert {row["path"]: row["classes"] for row in rows} == {
        f"{tmp_path}/images/{number:03}.jpg": ["ab"[number % 2]] for number in ids
    }


def put_split_table(folder, names):
    put_images(folder, *(f"{split}/{name}" for split, name in names))
    return put(folder / "labels.csv", "file,label,split\n" + "".join(f"{name},a,{split}\n" for split, name in names))


def test_a_split_column_lets_rows_find_images_in_every_split_folder(tmp_path):
    names = [(split, f"{split[:2]}{n}.jpg") for split in ("train", "val", "test") for n in range(3)]
    rows = samples_in(read_rows(put_split_table(tmp_path, names)))
    assert [row["path"] for row in rows] == [f"{tmp_path}/{split}/{name}" for split, name in names]


def test_test_rows_never_take_the_train_images_of_their_names(tmp_path):
    names = [("train", "1.jpg"), ("train", "2.jpg"), ("train", "3.jpg"), ("test", "1.jpg"), ("test", "2.jpg")]
    table = put_split_table(tmp_path, names)
    with pytest.raises(UsageError, match="more than one folder"):
        read_rows(table)
    rows = samples_in(read_rows(table, image_field="{split}/{file}"))
    assert [(row["path"], row["given_split"]) for row in rows] == [(f"{tmp_path}/{x}/{name}", x) for x, name in names]


@pytest.mark.parametrize("columns", [("with_mask", "without_mask"), ("front_left", "hood")])
def test_flags_are_classes_even_under_a_name_for_geometry(tmp_path, columns):
    put_images(tmp_path, "1.jpg", "2.jpg")
    rows = read_rows(put(tmp_path / "labels.csv", f"file,{','.join(columns)}\n1.jpg,1,0\n2.jpg,0,1\n"))
    assert [(row["classes"], row["pixel_fields"]) for row in samples_in(rows)] == [([name], None) for name in columns]


@pytest.mark.parametrize("slash", ["/", "\\"])
def test_paths_that_start_with_the_table_s_own_folder(tmp_path, slash):
    put_images(tmp_path, "set/a/1.jpg", "set/b/2.jpg")
    table = put(tmp_path / "set/list.csv", "path,label\nset/a/1.jpg,a\nset/b/2.jpg,b\n".replace("/", slash))
    assert [row["path"] for row in samples_in(read_rows(table))] == [f"{tmp_path}/set/{x}.jpg" for x in ("a/1", "b/2")]
