import json
import pickle

import pytest

from shardwright.formats.inputs.errors import ImagesNotFound
from shardwright.formats.inputs.paired import planning
from shardwright.formats.inputs.paired.chunk import BadAnnotation
from shardwright.formats.inputs.voc.annotation import VocReader
from shardwright.formats.sample import SampleRow
from shardwright.storage.errors import DataError, UsageError
from tests.formats.inputs.files import put, put_images, put_mask, samples_in, unused_in
from tests.formats.inputs.reading import plan_of, read_rows, rows_of

BOX = "<bndbox><xmin>8</xmin><ymin>6</ymin><xmax>40</xmax><ymax>30</ymax></bndbox>"
SIZE = "<size><width>80</width><height>60</height></size>"


def xml(*objects, image="stale.jpg", size=SIZE):
    inside = "".join(f"<object>{each}</object>" for each in objects or [f"<name>cone</name>{BOX}"])
    return f"<annotation><filename>{image}</filename>{size}{inside}</annotation>"


def put_voc(root, *names, **image_sets):
    for name in names:
        put_images(root, f"JPEGImages/{name}.jpg")
        put(root / f"Annotations/{name}.xml", xml())
    for name, listed in image_sets.items():
        put(root / f"ImageSets/Main/{name}.txt", listed)
    return root


def fates(*locations, **options):
    rows = samples_in(read_rows(*locations, **options))
    return {row["identity"].rpartition("/")[2]: row["reason"] or row["given_split"] for row in rows}


def only_row(tmp_path, content):
    put(put_images(tmp_path, "1.jpg") / "1.xml", content)
    (row,) = read_rows(tmp_path, kind="voc")
    return row


@pytest.mark.parametrize(
    ("image", "annotation", "split"),
    [
        ("VOCdevkit/VOC2007/JPEGImages/a.jpg", "VOCdevkit/VOC2007/Annotations/a.xml", None),
        ("train/a.b.JPG", "train/a.b.XML", "train"),
        ("a.png", "a.png.xml", None),
        ("images/a.jpg", "annotations/xmls/a.xml", None),
        ("photos_2021/a.jpg", "drawn/a.xml", None),
        ("Data/val/n01/a.jpg", "Annotations/val/n01/a.xml", "valid"),
        ("images/a.jpg", "annotations/test/a.xml", "test"),
    ],
)
def test_layouts_as_folder_and_as_pattern(tmp_path, image, annotation, split):
    put(put_images(tmp_path, image) / annotation, xml())
    for location in (tmp_path, tmp_path / "**"):
        (row,) = read_rows(location)
        assert (row["identity"], row["classes"], row["given_split"]) == (image, ["cone"], split)
        assert row["boxes"] == pytest.approx([0.1, 0.1, 0.5, 0.5])


def test_a_folder_of_xml_files(tmp_path):
    put_voc(tmp_path / "set", "a", "b", train="a", val="b")
    whole = read_rows(tmp_path / "set")
    for locations in (["set/Annotations"], ["set/*"], ["set/JPEGImages", "set/Annotations"]):
        rows = read_rows(*(tmp_path / name for name in locations))
        assert [(row["path"], row["given_split"]) for row in rows] == [(x["path"], x["given_split"]) for x in whole]
    (tmp_path / "set/JPEGImages").rename(tmp_path / "elsewhere")
    with pytest.raises(ImagesNotFound, match="--images"):
        plan_of(tmp_path / "set")
    assert fates(tmp_path / "set", images=tmp_path / "elsewhere") == {"a.jpg": "train", "b.jpg": "valid"}
    assert fates(tmp_path / "set/Annotations/b.xml", images=tmp_path / "elsewhere") == {"b.jpg": None}


def test_image_sets(tmp_path):
    put_voc(tmp_path, *"abcde", trainval="a\r\nb\r\nc\r\n", val="b\n\n", test="d\ngone\n", cone_train="e 1\n")
    assert fates(tmp_path) == {
        "a.jpg": "train",
        "b.jpg": "valid",
        "c.jpg": "train",
        "d.jpg": "test",
        "e.jpg": "not-selected",
        "gone": "missing",
    }


def test_lists_for_each_class_give_the_splits_where_there_are_no_others(tmp_path):
    put_voc(tmp_path, "a", "b", cone_train="a  1\n", cone_test="b -1\n")
    assert fates(tmp_path) == {"a.jpg": "train", "b.jpg": "test"}


def test_each_year_keeps_its_own_lists(tmp_path):
    put_voc(tmp_path / "VOC2007", "a", "b", train="a", test="b")
    put_voc(tmp_path / "VOC2012", "a", "b", train="b", val="a")
    assert [row["given_split"] for row in read_rows(tmp_path)] == ["train", "test", "valid", "train"]


def test_files_without_a_partner(tmp_path):
    put_voc(tmp_path, "a", train="a\nbare\nrenamed", test="hidden")
    put_images(tmp_path, "JPEGImages/bare.jpg", "JPEGImages/hidden.jpg", "JPEGImages/renamed.jpg", "example.jpg")
    put(tmp_path / "Annotations/7.xml", xml(image=r"C:\photos\renamed.jpg"))
    put(tmp_path / "Annotations/gone.xml", xml(image="a.jpg"))
    put(tmp_path / "Annotations/project.xml", "<project/>")
    assert fates(tmp_path) == {
        "a.jpg": "train",
        "renamed.jpg": "train",
        "hidden.jpg": "test",
        "bare.jpg": "unlabelled",
        "gone": "missing",
    }
    assert unused_in(read_rows(tmp_path), tmp_path) == ["Annotations/project.xml", "example.jpg"]


def test_an_objects_fields_are_lists_in_step_with_the_boxes(tmp_path):
    head = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2.5</xmax><ymax>2</ymax></bndbox></part>"
    first = f"{head}<name> person </name><difficult>1</difficult><pose>Left</pose>{BOX.replace('>8<', '> 8.8 <')}"
    corners = "<polygon><x1>8</x1><y1>30</y1><x2>40</x2><y2>6</y2><x3>20</x3><y3>9</y3></polygon>"
    row = only_row(
        tmp_path, "\n<?xml version='1.0'?>" + xml(first, f"<name>7</name><truncated>true</truncated>{corners}")
    )
    assert (row["classes"], row["boxes"]) == (["person", "7"], pytest.approx([0.11, 0.1, 0.5, 0.5, 0.1, 0.1, 0.5, 0.5]))
    fields = row["fields"]
    assert (fields["difficult"], fields["truncated"], fields["pose"]) == ([1, 0], [0, 1], ["Left", None])
    assert fields["part"] == [[{"name": "head", "bndbox": {"xmin": 1, "ymin": 1, "xmax": 2.5, "ymax": 2}}], []]
    assert (row["listed_fields"], row["pixel_fields"]) == (sorted(fields), ["part", "polygon"])


@pytest.mark.parametrize("size", ["", "<size><width>0</width><height>0</height></size>", "<size><width/></size>"])
def test_without_a_size_boxes_stay_in_pixels(tmp_path, size):
    row = only_row(tmp_path, xml(size=size))
    assert (row["boxes"], row["stated_width"]) == ([8, 6, 40, 30], None)


def test_a_file_without_objects_is_a_background(tmp_path):
    row = only_row(tmp_path, f"<annotation>{SIZE}</annotation>")
    assert (row["reason"], row["boxes"], row["fields"]) == (None, [], {"difficult": [], "truncated": []})


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (xml()[:-9], "bad-record"),
        ("", "bad-record"),
        ('<!DOCTYPE annotation [<!ENTITY a "cone">]>' + xml(f"<name>&a;</name>{BOX}"), "bad-record"),
        (xml(f"<name>a</name>{BOX}" + "<a>" * 2000 + "</a>" * 2000), "bad-record"),
        (xml(BOX), "bad-label"),
        (xml("<name>a</name>"), "bad-label"),
        (xml(f"<name>a</name>{BOX.replace('40', 'x')}"), "bad-label"),
    ],
)
def test_a_bad_file_rejects_its_image_and_is_named(tmp_path, content, reason):
    row = only_row(tmp_path, content)
    assert (row["reason"], row["source"]) == (reason, str(tmp_path / "1.xml"))


def test_segmentation_folders(tmp_path):
    put_voc(tmp_path, "a", "b", train="a\nb")
    put_images(tmp_path, "JPEGImages/c.jpg")
    put(tmp_path / "ImageSets/Segmentation/val.txt", "a\nc")
    for name in ("SegmentationClass/a.png", "SegmentationObject/a.png", "SegmentationClass/c.png"):
        put_mask(tmp_path / name)
    rows = read_rows(tmp_path)
    pictures = [[(name, url.split("/")[-2]) for name, url, *_ in json.loads(row["pictures"] or "[]")] for row in rows]
    mask = ("mask", "SegmentationClass")
    assert pictures == [[("instances", "SegmentationObject"), mask], [], [mask]]
    assert fates(tmp_path) == {"a.jpg": "train", "b.jpg": "train", "c.jpg": "valid"}
    assert fates(tmp_path, masks=str(tmp_path / "SegmentationClass"))["a.jpg"] == "valid"


def test_choices_are_asked_for(tmp_path):
    put(put_images(tmp_path / "tree", "cat/1.jpg", "cat/2.jpg", "dog/3.jpg") / "cat/1.xml", xml())
    with pytest.raises(UsageError, match="--from folder or --from voc"):
        plan_of(tmp_path / "tree")
    put(put_voc(tmp_path / "twice", "a") / "xmls/a.xml", xml())
    with pytest.raises(UsageError, match="both describe"):
        plan_of(tmp_path / "twice")
    put(put_voc(tmp_path / "table", "a") / "boxes.csv", "image,label\nJPEGImages/a.jpg,x\n")
    with pytest.raises(UsageError, match=r"(?s)--from table.*--from voc"):
        plan_of(tmp_path / "table")


def test_chunks_hold_no_names_and_notice_a_change(tmp_path, monkeypatch, bucket):
    monkeypatch.setattr(planning, "_IMAGES_PER_CHUNK", 7)
    names = [f"p{number}" + "-x" * (number % 2) for number in range(20)] + ["p1", "p"]
    put_voc(tmp_path, *names, train="\n".join(names[::2]), val="\n".join(names[1::2]))
    remote = bucket.upload(tmp_path, "data")
    plan = plan_of(tmp_path)
    assert len(plan.chunks) == 4
    assert all(sum(f"{name}.jpg".encode() in pickle.dumps(chunk) for name in names) <= 2 for chunk in plan.chunks)
    rows = read_rows(remote)
    assert [row["source"].rpartition("/")[2][:-4] for row in rows] == [row["identity"][11:-4] for row in rows]
    put_images(tmp_path, "JPEGImages/p10a.jpg")
    with pytest.raises(DataError, match="changed during the build"):
        rows_of(plan)
    (tmp_path / "JPEGImages/p10a.jpg").unlink()
    assert repr(rows).replace(remote, "") == repr(read_rows(tmp_path)).replace(str(tmp_path), "")


def test_files_without_an_extension(tmp_path):
    for name in ("n01-pug/n01_7", "n01-pug/n01_8", "n02-chow/n02_7"):
        put(put_images(tmp_path, f"Images/{name}.jpg") / "Annotation" / name, xml(image="%s"))
    put(tmp_path / "LICENSE", "Free.")
    for locations in ([tmp_path], [tmp_path / "**"], [tmp_path / "Images", tmp_path / "Annotation"]):
        assert [(row["reason"], row["classes"]) for row in read_rows(*locations)] == [(None, ["cone"])] * 3


def test_corners_that_are_fractions(tmp_path):
    box = "<bndbox><xmin>0.1</xmin><ymin>0.2</ymin><xmax>0.5</xmax><ymax>1</ymax></bndbox>"
    assert only_row(tmp_path, xml(f"<name>cone</name>{box}"))["boxes"] == pytest.approx([0.1, 0.2, 0.5, 1])


@pytest.mark.parametrize("declaration", ["", '<?xml version="1.0" encoding="GB2312"?>'])
def test_another_encoding_is_named_as_the_cause(declaration):
    content = (declaration + xml(f"<name>狗</name>{BOX}")).encode("gb2312")
    with pytest.raises(BadAnnotation, match="Save it as UTF-8"):
        VocReader().describe(SampleRow("", "", ""), content)
