"""CVAT, LabelMe, Create ML and the VGG Image Annotator, and what all exports share."""

import base64

import pytest

from shardwright.formats.sample import LabelKind
from shardwright.storage.errors import DataError, UsageError
from tests.formats.inputs.annotations import write_image, write_json
from tests.formats.inputs.files import put, put_images
from tests.formats.inputs.reading import column, plan_of, read_rows, stored_bytes
from tests.pictures import jpeg

META = """<meta><task><labels>
<label><name>car</name><type>any</type><attributes>
  <attribute><name>parked</name><input_type>checkbox</input_type></attribute>
  <attribute><name>doors</name><input_type>number</input_type></attribute></attributes></label>
<label><name>bus</name><type>rectangle</type></label><label><name>night</name><type>tag</type></label>
</labels></task></meta>"""
CAR = '<box label="car" occluded="1" xtl="20" ytl="10" xbr="100" ybr="50">{}</box>'
QUARTER = pytest.approx([0.1, 0.1, 0.5, 0.5])


def samples(*locations, **options):
    return [row for row in read_rows(*locations, **options) if row["reason"] != "declaration"]


@pytest.fixture
def cvat(tmp_path):
    def write(*contents, meta=META, subsets=()):
        images = ""
        for number, content in enumerate(contents):
            name, subset = ("0.jpg", subsets[number]) if subsets else (f"{number}.jpg", "")
            write_image(tmp_path / "images" / subset / name, number)
            images += f'<image id="{number}" name="{name}" subset="{subset}" width="200" height="100">{content}</image>'
        return put(tmp_path / "annotations.xml", f"<annotations>\n<version>1.1</version>{meta}{images}</annotations>")

    return write


def test_cvat_boxes_attributes_tags_and_backgrounds(cvat):
    attributes = "".join(
        f'<attribute name="{name}">{value}</attribute>'
        for name, value in (("parked", "true"), ("doors", "4"), ("occluded", "a bit"))
    )
    classes, first, second = read_rows(cvat(CAR.format(attributes) + '<tag label="night"/>', ""))
    assert (classes["classes"], first["classes"], first["boxes"]) == (["bus", "car"], ["car"], QUARTER)
    per_box = {"attribute_occluded": ["a bit"], "doors": [4], "occluded": [1], "parked": [True]}
    assert (first["fields"], first["listed_fields"]) == (per_box | {"tags": "night"}, list(per_box))
    assert (second["label_kind"], second["fields"]) == (LabelKind.BOXES, {name: [] for name in per_box})
    assert (stored_bytes(second), first["stated_width"]) == (jpeg(1), 200)


@pytest.mark.parametrize(
    ("shape", "field"),
    [
        ('<polygon label="car" points="20,10;100,30;60,50"/>', "points"),
        ('<box label="car" xtl="40" ytl="-10" xbr="80" ybr="70" rotation="90"/>', "points"),
        ('<ellipse label="car" cx="60" cy="30" rx="20" ry="40" rotation="90"/>', "radii"),
        ('<mask label="car" rle="1, 3199" left="20" top="10" width="80" height="40"/>', "rle"),
    ],
)
def test_a_shape_gives_the_box_around_it_and_keeps_its_outline(cvat, shape, field):
    row, plain = samples(cvat(shape, CAR.format("")))
    assert row["boxes"] == QUARTER
    assert field in row["pixel_fields"]
    assert (plain["fields"][field], plain["fields"]["shape"], plain["pixel_fields"]) == ([None], ["box"], None)


def test_points_and_lines_are_marks_and_not_boxes(cvat):
    [row] = samples(cvat(CAR.format("") + '<polyline label="lane" points="1,2;3,2"/>'))
    assert (row["classes"], row["pixel_fields"]) == (["car"], ["marks"])
    assert row["fields"]["marks"] == [
        {"shape": "polyline", "label": "lane", "points": [[1, 2], [3, 2]], "attributes": {}}
    ]


def test_tags_are_labels_where_there_are_no_boxes_or_by_choice(cvat):
    night, day = '<tag label="night"/>', '<tag label="day"/>'
    rows = samples(cvat(night, day, ""))
    assert [(row["classes"], row["reason"]) for row in rows] == [
        (["night"], None),
        (["day"], None),
        (None, "unlabelled"),
    ]
    assert column(samples(cvat(night + day, day)), "label_kind") == [LabelKind.LIST] * 2
    path = cvat(night + CAR.format(""))
    [row] = samples(path, label="tags")
    assert (row["classes"], row["boxes"], row["fields"]["marks"][0]["box"]) == (["night"], None, [20, 10, 100, 50])
    with pytest.raises(UsageError, match="only: label, occluded, tags"):
        plan_of(path, label="tag")


def test_subsets_are_splits_and_folders(cvat):
    rows = samples(cvat(*[CAR.format("")] * 3, subsets=("Train", "Validation", "extra")))
    assert column(rows, "given_split") == ["train", "valid", None]
    assert list(map(stored_bytes, rows)) == list(map(jpeg, range(3)))
    assert (rows[2]["identity"], rows[2]["fields"]["subset"]) == ("extra/0.jpg", "extra")


def test_a_broken_shape_rejects_its_image_which_keeps_the_others(cvat):
    row, other = samples(cvat('<box label="car" xtl="1"/>' + CAR.format(""), ""))
    assert (row["reason"], row["detail"], row["boxes"]) == ("bad-label", "its <box> lacks 'ytl'", QUARTER)
    assert other["reason"] is None


def test_exports_that_are_not_read_say_what_to_do(cvat, tmp_path):
    with pytest.raises(DataError, match=r"CVAT for images 1\.1"):
        plan_of(cvat(meta='<track id="0" label="car"/>'))
    path = cvat("")
    with pytest.raises(DataError, match="not valid XML"):
        plan_of(put(path, path.read_bytes()[:-9]))
    with pytest.raises(DataError, match="version 3"):
        plan_of(write_json(tmp_path / "via.json", {"project": {"vid_list": []}}))


def labelme(name, shapes=(), **more):
    return {
        "version": "5",
        "flags": {},
        "shapes": shapes,
        "imagePath": name,
        "imageWidth": 200,
        "imageHeight": 100,
    } | more


def test_labelme_files_beside_their_images(tmp_path):
    put_images(tmp_path, "a.jpg", "b.jpg", "untouched.jpg")
    dragged_upwards = {
        "label": "car",
        "points": [[100, 50], [20, 10]],
        "shape_type": "rectangle",
        "flags": {"old": True},
    }
    circle = {"label": "bus", "points": [[50, 50], [50, 60]], "shape_type": "circle", "group_id": None}
    write_json(tmp_path / "a.json", labelme("a.jpg", [dragged_upwards]))
    write_json(tmp_path / "b.json", labelme("b.jpg", [circle]))
    write_json(tmp_path / "c.json", labelme("..\\gone\\c.jpg", imageData=base64.b64encode(jpeg(7)).decode()))
    untouched, a, b, c = samples(*sorted(tmp_path.glob("*.json")))
    assert (untouched["identity"], untouched["reason"]) == ("untouched.jpg", "unlabelled")
    assert (a["boxes"], a["fields"]["old"], b["fields"]["old"]) == (QUARTER, [True], [None])
    assert (b["boxes"], stored_bytes(c), c["boxes"]) == (pytest.approx([0.2, 0.4, 0.3, 0.6]), jpeg(7), [])


def test_labelme_flags_are_labels(tmp_path):
    put_images(tmp_path, "a.jpg", "b.jpg")
    write_json(tmp_path / "a.json", labelme("a.jpg", flags={"__ignore__": False, "cat": True, "dog": False}))
    write_json(tmp_path / "b.json", labelme("b.jpg", flags={"__ignore__": True, "cat": True, "dog": False}))
    classes, a, b = read_rows(*sorted(tmp_path.glob("*.json")))
    assert (classes["classes"], a["classes"], b["reason"]) == (["cat", "dog"], ["cat"], "not-selected")


def test_a_file_named_after_its_image_names_no_split(tmp_path):
    for folder in ("photos", "val"):
        put_images(tmp_path / folder, "train_station.jpg")
        write_json(tmp_path / folder / "train_station.json", labelme("train_station.jpg"))
    assert column(samples(*sorted(tmp_path.glob("*/*.json"))), "given_split") == [None, "valid"]


def test_files_in_one_folder_each_find_their_own_images(tmp_path):
    car = {"label": "car", "coordinates": {"x": 60, "y": 30, "width": 80, "height": 40}}
    for number, split in enumerate(("test", "train")):
        write_image(tmp_path / split / "a.jpg", number)
        write_json(tmp_path / f"{split}.json", [{"image": "a.jpg", "annotations": [car]}])
    assert list(map(stored_bytes, samples(tmp_path))) == [jpeg(0), jpeg(1)]


def test_an_attribute_as_the_class_keeps_the_shapes_own_label(cvat):
    [row] = samples(cvat(CAR.format('<attribute name="colour">red</attribute>')), label="colour")
    assert (row["classes"], row["fields"]) == (["red"], {"occluded": [1], "shape_label": ["car"]})


def test_create_ml_gives_centres(tmp_path):
    put_images(tmp_path, "valid/a.jpg", "valid/b.jpg")
    car = {"label": "car", "coordinates": {"x": 60, "y": 30, "width": 80, "height": 40}}
    images = [{"image": "a.jpg", "annotations": []}, {"image": "b.jpg", "annotations": [car]}]
    write_json(tmp_path / "valid/_annotations.createml.json", images)
    a, b = samples(tmp_path)
    assert (a["boxes"], b["boxes"], b["boxes_in_pixels"], b["given_split"]) == ([], [20, 10, 100, 50], True, "valid")


@pytest.mark.parametrize(("boxes_an_entry", "adds_up"), [(1, True), (2, None)])
def test_create_ml_with_an_entry_for_each_box(tmp_path, boxes_an_entry, adds_up):
    boxes = [{"label": "coin", "coordinates": {"x": x, "y": 30, "width": 20, "height": 20}} for x in (20, 60)]
    entries = [{"image": "a.jpg", "annotations": [box] * boxes_an_entry} for box in boxes]
    write_json(put_images(tmp_path, "a.jpg") / "annotations.json", entries)
    assert [row["adds_up"] for row in samples(tmp_path)] == [adds_up] * 2


@pytest.mark.parametrize("as_project", [False, True])
def test_via_regions_take_their_class_from_an_attribute(tmp_path, as_project):
    def write(attributes):
        region = {"shape_attributes": {"name": "rect", "x": 20, "y": 10, "width": 80, "height": 40}}
        regions = [region | {"region_attributes": attributes}]
        images = {
            "a.jpg12": {"filename": "a.jpg", "size": 12, "regions": regions, "file_attributes": {"caption": "Hi"}}
        }
        project = {"_via_settings": {}, "_via_img_metadata": images, "_via_image_id_list": ["a.jpg12"]}
        return write_json(put_images(tmp_path, "a.jpg") / "via.json", project if as_project else images)

    [row] = samples(write({}))
    assert (row["classes"], row["boxes"], row["captions"]) == (["object"], [20, 10, 100, 50], ["Hi"])
    assert samples(write({"animal": {"cat": True}}))[0]["classes"] == ["cat"]
    path = write({"animal": "cat", "pose": "asleep"})
    with pytest.raises(UsageError, match="animal, pose"):
        plan_of(path)
    [row] = samples(path, label="animal")
    assert (row["classes"], row["fields"]) == (["cat"], {"pose": ["asleep"]})


def test_the_csv_of_via_has_a_row_for_each_region(tmp_path):
    rect = '"{""name"":""rect"",""x"":20,""y"":10,""width"":80,""height"":40}"'
    lines = ["filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes"]
    lines += [f'a.jpg,5,"{{}}",2,{n},{rect},"{{""animal"":""{name}""}}"' for n, name in enumerate(("cat", "dog"))]
    lines.insert(2, 'b.jpg,5,"{}",0,0,"{}","{}"')
    a, b = samples(put(put_images(tmp_path, "a.jpg", "b.jpg") / "via.csv", "\ufeff" + "\r\n".join(lines)))
    assert (a["classes"], a["boxes"], b["boxes"]) == (["cat", "dog"], [20, 10, 100, 50] * 2, [])
