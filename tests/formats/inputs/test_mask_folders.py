import json

import pytest

from shardwright.storage.errors import UsageError
from tests.formats.inputs.annotations import pictures_of
from tests.formats.inputs.files import put, put_images, put_mask, samples_in, unused_in
from tests.formats.inputs.reading import column, plan_of, read_rows


def masks_of(root, *locations, **options):
    """Each image's masks by their names, or the reason why it is left out."""
    return {
        row["path"].removeprefix(f"{root}/"): row["reason"]
        or {name: url.removeprefix(f"{root}/") for name, url, *_ in json.loads(row["pictures"] or "[]")}
        for row in samples_in(read_rows(*(locations or [root]), **options))
    }


def put_pairs(root, image, mask, numbers=(1, 2, 10)):
    for number in numbers:
        put_mask(put_images(root, image.format(number)) / mask.format(number))
    return {image.format(number): {"mask": mask.format(number)} for number in numbers}


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/{}.jpg", "masks/{}.png", None),
        ("train/{}.png", "train_labels/{}_L.png", "train"),
        ("CamVid/val/{}.png", "CamVid/valannot/{}.png", "valid"),
        ("images/cat_{}.jpg", "annotations/trimaps/cat_{}.png", None),
        ("images/training/{}.jpg", "annotations/training/{}.png", "train"),
        ("images/test/{}.jpg", "masks/{}.png", "test"),
        ("leftImg8bit/val/ulm/ulm_{}_leftImg8bit.png", "gtFine/val/ulm/ulm_{}_gtFine_labelIds.png", "valid"),
        ("Lung Segmentation/CXR/{}.png", "Lung Segmentation/Ground Truth/{}.png", None),
        ("imgs/image_{}.jpg", "masks/mask_{}.png", None),
        ("{}.jpg", "{}_mask.png", None),
        ("train/{}_sat.jpg", "train/{}_mask.png", "train"),
        ("{}.jpg", "{}.png", None),
        ("img_{}.png", "label_{}.png", None),
        ("label_{}.jpg", "label_{}_mask.png", None),
        ("{}.jpg", "masks/{}.png", None),
    ],
)
def test_layouts_as_folder_and_as_pattern(tmp_path, image, mask, split):
    expected = put_pairs(tmp_path, image, mask)
    assert masks_of(tmp_path) == masks_of(tmp_path, tmp_path / "**") == expected
    assert {(row["classes"], row["given_split"]) for row in read_rows(tmp_path)} == {(None, split)}


def test_folders_named_one_by_one(tmp_path):
    expected = put_pairs(tmp_path, "images/{}.jpg", "masks/{}.png")
    assert masks_of(tmp_path, tmp_path / "images", tmp_path / "masks") == expected


def test_classes_stay_and_further_masks_get_names(tmp_path):
    put_pairs(tmp_path, "benign/b ({}).png", "benign/b ({})_mask.png")
    put_pairs(tmp_path, "normal/n ({}).png", "normal/n ({})_mask.png")
    put_mask(tmp_path / "benign/b (1)_mask_1.png")
    assert masks_of(tmp_path)["benign/b (1).png"] == {
        "mask": "benign/b (1)_mask.png",
        "mask_1": "benign/b (1)_mask_1.png",
    }
    assert column(read_rows(tmp_path), "classes") == [["benign"]] * 3 + [["normal"]] * 3


@pytest.mark.parametrize(
    "folders",
    [("kos01", "kos02", "kos10"), ("TCGA_CS_4941", "TCGA_DU_5849", "TCGA_HT_A61B"), ("001", "002", "017")],
)
@pytest.mark.parametrize(("image", "mask"), [("{}.jpg", "{}_label.png"), ("images/{}.jpg", "masks/{}.png")])
def test_masked_folders_with_serial_numbers_may_be_patients(tmp_path, folders, image, mask):
    expected = {}
    for folder in folders:
        expected |= put_pairs(tmp_path, f"{folder}/{image}", f"{folder}/{mask}")
    with pytest.raises(UsageError, match="--from folder --group-by label"):
        plan_of(tmp_path)
    assert masks_of(tmp_path, kind="folder") == masks_of(tmp_path, label="none") == expected


@pytest.mark.parametrize(
    "folders",
    [("Class1", "Class2", "Class3"), ("001.Albatross", "002.Auklet", "003.Bunting"), ("a320", "b737", "c130")],
)
def test_masked_classes_may_have_numbers(tmp_path, folders):
    for folder in folders:
        put_pairs(tmp_path, f"{folder}/{{}}.jpg", f"{folder}/{{}}_mask.png", numbers=(1,))
    assert column(read_rows(tmp_path), "classes") == [[folder] for folder in folders]


def test_other_files_among_the_masks_are_named(tmp_path):
    put_pairs(tmp_path, "images/{}.jpg", "masks/{}.png")
    put(tmp_path / "masks/1.yaml", "points: [1, 2]")
    assert unused_in(read_rows(tmp_path), tmp_path) == ["masks/1.yaml"]


def test_cityscapes(tmp_path):
    for city in ("train/ulm", "train/jena", "val/bonn"):
        for ending in ("color", "instanceIds", "labelIds"):
            put_pairs(
                tmp_path, f"leftImg8bit/{city}/x_{{}}_leftImg8bit.png", f"gtFine/{city}/x_{{}}_gtFine_{ending}.png"
            )
    found = masks_of(tmp_path)["leftImg8bit/val/bonn/x_1_leftImg8bit.png"]
    endings = {name: url.rpartition("_")[2] for name, url in found.items()}
    assert endings == {"mask": "labelIds.png", "mask_color": "color.png", "instances": "instanceIds.png"}
    assert column(read_rows(tmp_path), "classes") == [None] * 9


def test_those_without_a_partner_are_accounted_for(tmp_path):
    put_pairs(tmp_path, "train/{}.jpg", "train_masks/{}.png")
    put_mask(put_images(tmp_path, "train/3.jpg", "test/1.jpg") / "train_masks/4.png")
    found = masks_of(tmp_path)
    assert (found["train/3.jpg"], found["test/1.jpg"], len(found)) == ("unlabelled", {}, 5)
    assert unused_in(read_rows(tmp_path), tmp_path) == ["train_masks/4.png"]
    assert list(masks_of(tmp_path, masks="none").values()) == [{}] * 5


@pytest.mark.parametrize("other", ["no_mask", "helmet"])
def test_photos_of_masks_are_a_class(tmp_path, other):
    put_images(tmp_path, "mask/1.png", "mask/2_mask.png", f"{other}/1.png", f"{other}/2.png")
    assert sorted(column(read_rows(tmp_path), "classes")) == sorted([["mask"], [other]] * 2)


def test_two_folders_of_masks_need_a_choice(tmp_path):
    put_pairs(tmp_path, "images/{}.jpg", "masks/{}.png")
    expected = put_pairs(tmp_path, "images/{}.jpg", "labels/{}.png")
    with pytest.raises(UsageError, match="--masks DIR"):
        plan_of(tmp_path)
    assert masks_of(tmp_path, masks=str(tmp_path / "labels")) == expected


def test_the_option_applies_to_every_kind_that_has_image_files(tmp_path):
    expected = put_pairs(tmp_path, "images/{}.jpg", "drawn/{}.png", (1, 2))
    put_mask(tmp_path / "drawn/3.png")
    put(tmp_path / "list.csv", "image,label\nimages/1.jpg,a\nimages/2.jpg,b\n")
    images = [{"id": number, "file_name": f"images/{number}.jpg"} for number in (1, 2)]
    put(tmp_path / "coco.json", json.dumps({"images": images, "annotations": [], "categories": []}))
    for name in ("images", "list.csv", "coco.json"):
        assert masks_of(tmp_path, tmp_path / name, masks=str(tmp_path / "drawn")) == expected
        assert unused_in(read_rows(tmp_path / name, masks=str(tmp_path / "drawn")), tmp_path) == ["drawn/3.png"]
        with pytest.raises(UsageError, match="no picture in it"):
            plan_of(tmp_path / name, masks=str(put_mask(tmp_path / "other/x.png").parent))


def test_a_table_gets_the_masks_in_its_folder(tmp_path):
    expected = put_pairs(tmp_path, "images/p{}.jpg", "masks/p{}.png", (1, 2))
    put(tmp_path / "list.csv", "image,label\np1.jpg,a\np2.jpg,b\n")
    assert (masks_of(tmp_path), unused_in(read_rows(tmp_path), tmp_path)) == (expected, [])


def test_splits_come_from_lists_or_from_the_masks_folders(tmp_path):
    put_pairs(tmp_path / "listed", "images/p{}.jpg", "annotations/trimaps/p{}.png", (1, 2))
    put(tmp_path / "listed/annotations/trainval.txt", "p1 1 1 1\n")
    put(tmp_path / "listed/annotations/test.txt", "p2 2 1 1\n")
    put_pairs(tmp_path / "placed", "images/{}.jpg", "masks/train/{}.png", [1])
    put_pairs(tmp_path / "placed", "images/{}.jpg", "masks/test/{}.png", [2])
    for name in ("listed", "placed"):
        rows = read_rows(tmp_path / name)
        assert [(row["given_split"], bool(row["pictures"])) for row in rows] == [("train", True), ("test", True)]


def test_x_and_y_folders_are_images_and_masks(tmp_path):
    for split in ("train", "test"):
        put_mask(put_images(tmp_path, f"x_{split}/1.jpg") / f"y_{split}/1.png")
    found = [(row["given_split"], row["classes"], list(pictures_of(row))) for row in read_rows(tmp_path)]
    assert found == [("test", None, ["mask"]), ("train", None, ["mask"])]


@pytest.mark.parametrize("parent", ["retinas", "manual/2", "2/manual"])
def test_the_first_manual_mask_comes_before_the_field_of_view_wherever_the_set_lies(tmp_path, parent):
    root = tmp_path / parent / "drive"
    masks = {
        "mask": "1st_manual/01_manual1.png",
        "mask_2_nd_manual": "2nd_manual/01_manual2.png",
        "mask_2": "mask/01_test_mask.png",
    }
    for name in masks.values():
        put_mask(put_images(root, "images/01_test.jpg") / name)
    assert masks_of(root) == {"images/01_test.jpg": masks}


@pytest.mark.parametrize(
    ("image", "mask", "other", "unused"),
    [
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", "SegmentationClassVisualization/1.jpg", None),
        ("raw/{}.jpg", "masks/{}_mask.png", "overlay/1_overlay.jpg", None),
        ("images/train/{}.jpg", "labels/train/{}.png", "depth/train/1.png", None),
        ("val/rgb/{}.jpg", "val/labels/{}.png", "val/depth/1.png", "val/depth"),
    ],
)
def test_other_pictures_beside_masked_images_are_no_class(tmp_path, image, mask, other, unused):
    expected, unused = put_pairs(tmp_path, image, mask), unused or other.partition("/")[0]
    rows = read_rows(put_images(tmp_path, other))
    assert (masks_of(tmp_path), unused_in(rows, tmp_path)) == (expected, [unused])
    assert column(samples_in(rows), "classes") == [None] * 3
    rows = read_rows(tmp_path, tmp_path / unused)
    assert (len(rows), unused_in(rows, tmp_path)) == (4, [])


def test_masked_copies_beside_the_folder_of_images_are_no_class(tmp_path):
    expected = put_pairs(tmp_path, "image/{}.png", "label/{}.png")
    expected |= put_pairs(tmp_path, "aug/image_{}_7.png", "aug/mask_{}_7.png")
    assert (masks_of(tmp_path), column(read_rows(tmp_path), "classes")) == (expected, [None] * 6)


@pytest.mark.parametrize("masked", [["raw", "cooked"], ["cooked"]])
def test_a_class_may_have_a_name_that_folders_of_images_have_too(tmp_path, masked):
    put_images(tmp_path, "raw/1.jpg", "cooked/1.jpg")
    for name in masked:
        put_mask(tmp_path / name / "1_mask.png")
    assert column(read_rows(tmp_path), "classes") == [["cooked"], ["raw"]]


def test_a_list_of_pixel_values_is_no_table_of_images(tmp_path):
    expected = put_pairs(tmp_path, "train/{}.jpg", "train/{}_mask.png")
    put(tmp_path / "train/_classes.csv", "Pixel Value, Class\n0, background\n1, picture\n2, table\n")
    assert (masks_of(tmp_path), unused_in(read_rows(tmp_path), tmp_path)) == (expected, ["train/_classes.csv"])


@pytest.mark.parametrize("suffix", ["", "_1stHO"])
def test_flat_pictures_with_the_images_names_are_asked_about_whatever_their_folder_is_called(tmp_path, suffix):
    for name in "ab":
        put_mask(put_images(tmp_path, f"rgb/{name}.jpg") / f"semantic/{name}{suffix}.png")
    with pytest.raises(UsageError, match="look like masks"):
        read_rows(tmp_path)
    rows = read_rows(tmp_path / "rgb", masks=str(tmp_path / "semantic"))
    assert [list(pictures_of(row)) for row in rows] == [["mask"]] * 2
    assert len(read_rows(tmp_path, masks="none")) == 4
