"""Boxes, captions and masks as people write them: each is read as meant, or stops the build."""

import json

import pytest

from shardwright.storage.errors import UsageError
from tests.formats.inputs.files import put
from tests.formats.inputs.reading import column, read_rows
from tests.formats.inputs.tables import pixel_boxes, put_table, samples_of, with_images

CAT, DOG = ("cat", 120, 50, 190, 90), ("dog", 4, 10, 60, 40)
CORNERS = {"xmin": 120, "ymin": 50, "xmax": 190, "ymax": 90}


def table_samples(folder, *lines, name="a.csv", **options):
    return samples_of(put_table(with_images(folder) / name, *lines), **options)


@pytest.mark.parametrize(
    "columns, cells",
    [
        ("bx,by,bw,bh", "120,50,70,40"),
        ("l,t,r,b", "120,50,190,90"),
        ("row_min,col_min,row_max,col_max", "50,120,90,190"),
        ("bbox_0,bbox_1,bbox_2,bbox_3", "120,50,190,90"),
        ("xmin_face,ymin_face,xmax_face,ymax_face", "120,50,190,90"),
        ("bbox", "120;50;190;90"),
        ("bbox", '"[np.int64(120), np.int64(50), np.int64(190), np.int64(90)]"'),
        ("boxes", '"[array([120, 50, 190, 90])]"'),
    ],
)
def test_spellings_of_a_box(tmp_path, columns, cells):
    assert pixel_boxes(table_samples(tmp_path, f"image,label,{columns}", f"p0.jpg,cat,{cells}")["p0"]) == [CAT]


@pytest.mark.parametrize(
    "row",
    [
        {"label": [{"label": "cat", **CORNERS}]},
        {"annotations": [{"label": "cat", "coordinates": CORNERS}]},
        {"detection": {"instances": [{"category": "cat", "bbox": CAT[1:]}]}},
    ],
)
def test_nested_boxes_keep_their_class(tmp_path, row):
    samples = table_samples(tmp_path, json.dumps({"image": "p0.jpg", **row}), name="a.jsonl")
    assert pixel_boxes(samples["p0"]) == [CAT]


@pytest.mark.parametrize("separator", " ;|")
def test_a_cell_of_text_has_a_class_for_each_box(tmp_path, separator):
    samples = table_samples(tmp_path, "image,labels,boxes", f"p0.jpg,cat{separator}dog,120 50 190 90;4 10 60 40")
    assert pixel_boxes(samples["p0"]) == [CAT, DOG]


def test_a_rare_class_of_two_words_stays_whole(tmp_path):
    lines = (f'p{i}.jpg,{"cat" if i else "hot dog"},"[[120,50,190,90]]"' for i in range(12))
    assert table_samples(tmp_path, "image,label,boxes", *lines)["p0"]["classes"] == ["hot dog"]


@pytest.mark.parametrize(
    "lines, advice",
    [
        (["image,bbox", "p0.jpg,120_50_190_90"], "--box-columns none"),
        (["image,objects", 'p0.jpg,"[[120,50,190,90,2]]"'], "--box-columns none"),
        (["image,xmin1,ymin1,xmax1,ymax1,xmin2,ymin2,xmax2,ymax2", "p0.jpg,1,2,3,4,5,6,7,8"], "--box-columns xmin2,"),
        (["image,x1,y1,x2,y2,weather", "p0.jpg,1,2,8,9,sun", "p0.jpg,3,4,8,9,sun", "p1.jpg,1,2,8,9,fog"], "--label w"),
        (["image,x1,y1,x2,y2,visible", "p0.jpg,1,2,8,9,0", "p0.jpg,3,4,8,9,1"], "--label visible"),
    ],
)
def test_unclear_boxes_stop_the_build(tmp_path, lines, advice):
    with pytest.raises(UsageError, match=advice):
        table_samples(tmp_path, *lines)


def test_most_rows_may_be_a_background_with_no_cells(tmp_path):
    lines = ["p0.jpg,120,50,190,90,cat", "p0.jpg,4,10,60,40,dog", *(f"p{i}.jpg" for i in range(1, 12))]
    samples = table_samples(tmp_path, *lines)
    assert len(samples) == 12 and pixel_boxes(samples["p0"]) == [CAT, DOG]


def test_keras_lists_may_name_their_classes(tmp_path):
    samples = table_samples(tmp_path, "p0.jpg 120,50,190,90,cat 4,10,60,40,dog", name="a.txt")
    assert pixel_boxes(samples["p0"]) == [CAT, DOG]


def test_wider_face(tmp_path):
    lines = ["p0.jpg", 2, "120 50 70 40 2 0 0 0 1 0 ", "4 10 56 30 0 0 0 0 0 0", "p1.jpg", 0, "0 " * 10]
    samples = table_samples(tmp_path, *lines, "p2.jpg", 2, "1 " * 10, name="gt.txt")
    assert pixel_boxes(samples["p0"]) == [("face", *DOG[1:]), ("face", *CAT[1:])]
    assert samples["p0"]["fields"]["blur"] == [2, 0]
    assert (samples["p1"]["boxes"], samples["p1"]["reason"], samples[""]["reason"]) == ([], None, "bad-record")


def test_rows_of_uneven_length_list_labels_or_hold_a_caption(tmp_path):
    assert table_samples(tmp_path, "p0.jpg,1", "p1.jpg,5", "p2.jpg,3,1,5")["p2"]["class_ids"] == [3, 1, 5]
    lines = ["p0.jpg,A dog runs on grass", "p1.jpg,A cat lies on a mat", "p2.jpg,A hen, a cow and a pig"]
    assert table_samples(tmp_path, *lines)["p2"]["captions"] == ["A hen, a cow and a pig"]


@pytest.mark.parametrize("name", ["caption_text", "Image Description"])
def test_the_only_prose_under_a_caption_like_name_is_the_caption(tmp_path, name):
    put_table(with_images(tmp_path, 1) / "captions.txt", f"image|caption_number|{name}", "p0.jpg|0|A dog runs on grass")
    assert samples_of(tmp_path)["p0"]["captions"] == ["A dog runs on grass"]


@pytest.mark.parametrize(
    "header, cells, target",
    [("id,boneage,male", "{},True", 30), ("Id,Pawpularity,Eyes,Face", "{},1,1", 30), ("image,score", "{}.5", 30.5)],
)
def test_regression_targets(tmp_path, header, cells, target):
    samples = table_samples(tmp_path, header, *(f"p{i},{cells.format(30 + i)}" for i in range(11)), "p11,")
    assert (samples["p0"]["target"], samples["p11"]["reason"]) == (target, "unlabelled")


@pytest.mark.parametrize(
    "name, text",
    [
        ("wider_face_split/val_bbx_gt.txt", "cat/p0.jpg\n1\n4 10 56 30 0 0 0 0 0 0\n"),
        ("cat/gt/gt.txt", "1,1,4,10,56,30,1,1,1\n"),
        ("cat/Label/p0.txt", "Cat 4 10 60 40\n"),
        ("Labels/cat/p0.txt", "1\n4 10 60 40\n"),
        ("cat/p0.json", '{"objects": [{"bbox": [4, 10, 60, 40]}]}'),
        ("cat/p0.txt", "imagesource:GoogleEarth\ngsd:0.1\n4 10 60 10 60 40 4 40 ship 0\n"),
        ("cat/p0.txt", "4 10\n60 40\n"),
    ],
)
def test_class_folders_are_not_built_without_their_boxes(tmp_path, name, text):
    put(with_images(with_images(tmp_path, 2, "cat/p{}.jpg"), 2, "dog/q{}.jpg") / name, text)
    with pytest.raises(UsageError, match=r"(boxes|coordinates)(.|\n)*--from folder"):
        read_rows(tmp_path)
    assert column(read_rows(tmp_path, kind="folder"), "reason").count(None) == 4


@pytest.mark.parametrize(
    "name, text",
    [("results.txt", "1 0.9 0.8 0.7\n"), ("labels.txt", "7 0 1 1 0\n"), ("cat/boxes.txt", "p0.jpg 4 10 60 40\n")],
)
def test_other_numbers_beside_class_folders_are_only_listed(tmp_path, name, text):
    put(with_images(with_images(tmp_path, 2, "cat/p{}.jpg"), 2, "dog/q{}.jpg") / name, text)
    assert column(read_rows(tmp_path), "reason").count("unused-file") == 1


def yolo_folder(folder, line):
    for number in range(12):
        put(folder / f"labels/p{number}.txt", line.format(number or ""))
    return with_images(folder, name="images/p{}.jpg")


@pytest.mark.parametrize("track", [-1, 1, 57])
def test_a_track_id_before_a_yolo_box(tmp_path, track):
    row = read_rows(yolo_folder(tmp_path, f"0 {track} 0.5 0.5 0.25 0.5"))[0]
    assert (row["boxes"], row["fields"]) == ([0.375, 0.25, 0.625, 0.75], {"track_id": [track]})


def test_corners_in_yolo_files_are_not_taken_for_centres(tmp_path):
    with pytest.raises(UsageError, match="--box-format xyxy"):
        read_rows(yolo_folder(tmp_path, "0 0.125 0.25 0.75 0.875{}"))
    assert read_rows(tmp_path, box_format="xyxy")[0]["boxes"] == [0.125, 0.25, 0.75, 0.875]


def test_masks_lie_in_a_folder_spelled_as_their_column(tmp_path):
    with_images(with_images(tmp_path, 1, "Image/p{}.jpg"), 1, "Mask/p{}.png")
    row = read_rows(put_table(tmp_path / "a.csv", "Image,Mask", "p0.jpg,p0.png"))[0]
    assert b"Mask/p0.png" in row["pictures"]


@pytest.mark.parametrize("x, y", [("x_nose", "y_nose"), ("lm0x", "lm0y"), ("X-Coordinate", "Y-Coordinate")])
def test_a_pair_of_columns_for_a_point_is_in_pixels(tmp_path, x, y):
    sample = table_samples(tmp_path, f"image,label,x_ray,{x},{y}", "p0.jpg,cat,1,20,30")["p0"]
    assert sample["pixel_fields"] == [x, y]


@pytest.mark.parametrize(
    ("header", "cells", "in_pixels"),
    [
        ("row,col", "120,340", ["col", "row"]),
        ("Fovea Row,Fovea Column", "12.5,340.5", ["Fovea Column", "Fovea Row"]),
        ("row,col", "16,24", None),
        ("center", '"(120, 340)"', ["center"]),
        ("nose_position", '"[12.5, 34]"', ["nose_position"]),
        ("center", "3", None),
        ("location", '"48.1371, 11.5754"', None),
    ],
)
def test_rows_columns_and_pairs_are_in_pixels_unless_they_are_wells_sites_or_places(tmp_path, header, cells, in_pixels):
    assert table_samples(tmp_path, f"image,label,{header}", f"p0.jpg,cat,{cells}")["p0"]["pixel_fields"] == in_pixels


@pytest.mark.parametrize(
    ("cell", "in_pixels"), [("4120 6 4824 7 5527 9 6231 9", ["annotation"]), ("3 5 8 9 12 14 15 20", None)]
)
def test_run_lengths_are_in_pixels_under_any_name(tmp_path, cell, in_pixels):
    sample = table_samples(tmp_path, "image,label,annotation", f"p0.jpg,cat,{cell}")["p0"]
    assert sample["pixel_fields"] == in_pixels
