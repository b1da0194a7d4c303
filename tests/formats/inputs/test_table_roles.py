import json
import random

import pytest

from shardwright.formats.inputs.table import plan, settling
from shardwright.formats.sample import LabelKind
from shardwright.storage.errors import UsageError
from tests.formats.inputs.files import put_images
from tests.formats.inputs.reading import plan_of, rows_of
from tests.formats.inputs.tables import put_table, samples_of, with_images

COUNT = 30


@pytest.fixture
def table(tmp_path):
    """Reads a table of all images, whose other cells a function gives."""
    with_images(tmp_path, COUNT)

    def read(header, cells, name="list.csv", **options):
        lines = [f"p{n}.jpg,{cells(n)}" for n in range(COUNT)]
        return samples_of(put_table(tmp_path / name, *[f"image,{header}"] * bool(header), *lines), **options)

    return read


def classes(samples, *numbers):
    return [samples[f"p{n}"]["classes"] or samples[f"p{n}"]["class_ids"] for n in numbers]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("serial", lambda n: n),
        ("", lambda n: n + 1),
        ("kfold", lambda n: n % 5),
        ("age", lambda n: 20 + n % 4),
        ("patient", lambda n: f"P{n // 3}"),
        ("taken", lambda n: f"0{1 + n % 2}/05/2021"),
        ("meta", lambda n: f'"{{""iso"": {100 + n % 2}}}"'),
        ("phase", lambda n: ["train", "val"][n % 2]),
    ],
)
def test_what_is_never_a_class(table, header, cells):
    assert {sample["label_kind"] for sample in table(header, cells).values()} == {LabelKind.NONE}


def test_a_constant_is_no_class_beside_measurements(table):
    samples = table("", lambda n: f"{n / 7 - 2},0,{n * 1.1 + 0.05}")
    assert {sample["label_kind"] for sample in samples.values()} == {LabelKind.NONE}


def test_without_a_header_classes_beside_fractions_need_a_choice(table):
    def cells(n):
        return f"{n % 4 / 3},{['mono', 'poly'][n % 2]}"

    with pytest.raises(UsageError, match=r"--label column3.*\n.*--target column2"):
        table("", cells)
    assert classes(table("", cells, label="column3"), 0, 1) == [["mono"], ["poly"]]
    assert classes(table("wear,cell", cells), 0, 1) == [["mono"], ["poly"]]


def test_a_vehicle_is_no_split(table):
    assert classes(table("kind", lambda n: ["train", "bus", "car"][n % 3]), 0, 1) == [["train"], ["bus"]]


@pytest.mark.parametrize(
    ("header", "cells", "options", "message"),
    [
        ("label", lambda n: f'"{{""cat"": {n % 2}}}"', {}, "name no class"),
        ("label", lambda n: f'"[0.{n + 1}, 0.5]"', {}, "name no class"),
        ("target", lambda n: n + 0.5 if n else "unknown", {}, "holds text, such as 'unknown'"),
        ("target", lambda n: f'"{n * 99.5:,}"', {}, "no unit or thousands separator"),
        ("target", lambda n: f"{n}.5 kg", {}, "no unit or thousands separator"),
        ("target", lambda n: f'"{n},5"', {}, "may be several labels"),
        ("target", lambda n: 1000 + 37 * n, {}, "--target target"),
        ("class1,class2", lambda n: f"animal,{'ab'[n % 2]}", {}, "--label-columns class1..class2"),
        ("x,y,w,h,angle", lambda n: "1,2,3,4,90", {}, "--drop-field angle"),
        ("car_x,car_y,car_w,car_h,dog_x,dog_y,dog_w,dog_h", lambda n: "1,2,3,4,5,6,7,8", {}, "--box-columns dog_x,"),
        ("cuteness", lambda n: 30 + n % 9, {}, "--label cuteness: they are classes\n  --target cuteness"),
        ("label", lambda n: ["a", "b", "a b", "b c", "c a"][n % 5], {}, "--label-separator ' '"),
        ("label", lambda n: ["animal|dog", "plant|oak"][n % 2], {}, "--label-separator none"),
        ("a,b,kind", lambda n: f"{n % 2},{n % 3 // 2},{'xy'[n % 2]}", {}, "--label-columns 'a,b'"),
        ("a,b", lambda n: f"{n % 2},0.5", {"label_columns": ("a", "b")}, "b holds 0.5"),
        ("split", lambda n: n % 2, {}, "--split-values 0=train,1=valid"),
        ("partition,subset", lambda n: f"{['train', 'test'][n % 2]},{['train', 'val'][n < 9]}", {}, "--split-field"),
    ],
)
def test_questions(table, header, cells, options, message):
    with pytest.raises(UsageError, match=message):
        table(header, cells, **options)


@pytest.mark.parametrize(
    "option",
    ["label", "target", "caption_field", "image_field", "mask_field", "split_field", "label_columns", "drop_fields"],
)
def test_a_mistyped_column_lists_the_columns(table, option):
    with pytest.raises(UsageError, match=r"has no column bred for --.*\. It has: image, breed\."):
        table("breed", lambda n: "pug", **{option: ("bred",) if option.endswith("s") else "bred"}, kind="table")


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("tags", ["a", "b", "a b", "b c", "c a"], ["a", "b"]),
        ("finding", ["a", "b", "a|b", "b|c", "c|a"], ["a", "b"]),
        ("Target", ["1", "2", "16 0", "7 1 2", "5"], [16, 0]),
        ("labels", ["1", "2", '"1,2"', "3", "5"], [1, 2]),
        ("label", ["dog", "cat", "hot dog", "sea lion", "lion"], ["hot dog"]),
        ("label", ["a", "b", '"tench, Tinca tinca"', '"goldfish, Carassius"', "c"], ["tench, Tinca tinca"]),
        ("label", ['"[1, 0]"', '"[1, 0]"', '"[0, 1]"', '"[1, 0]"', '"[0, 1]"'], [1]),
        ("label", ['"[1, -1, 1]"'] * 2 + ['"[-1, 1, -1]"'] * 3, [1]),
    ],
)
def test_tags_and_names_with_several_words(table, header, values, expected):
    assert classes(table(header, lambda n: values[n % 5]), 2) == [expected]


def test_a_separator_can_be_denied(table):
    samples = table("label", lambda n: ["animal|dog", "plant|oak"][n % 2], label_separator="none")
    assert classes(samples, 0) == [["animal|dog"]]


@pytest.mark.parametrize(
    "spell", [int, float, bool, "{:.18e}".format, lambda flag: "x" * flag, lambda flag: 2 * flag - 1]
)
def test_a_column_for_each_class(table, spell):
    one_hot = table("wren,owl,tit", lambda n: ",".join(str(spell(n % 3 == k)) for k in range(3)))
    assert [one_hot["p1"][key] for key in ("label_kind", "classes", "class_ids", "fields")] == [1, ["owl"], [1], {}]
    several = table("wren,owl,tit", lambda n: ",".join(str(spell(bool(n >> k & 1))) for k in range(3)))
    assert [several[f"p{n}"]["classes"] for n in (0, 5)] == [[], ["wren", "tit"]]
    assert {(sample["label_kind"], sample["reason"]) for sample in several.values()} == {(LabelKind.LIST, None)}


def test_uncertain_and_blank_are_not_positive_and_not_lost(table):
    header, values = "Sex,Frontal/Lateral,No Finding,Edema,Support Devices", ["1.0", "-1.0", "", "0.0"]
    samples = table(header, lambda n: f"{'MF'[n % 2]},Frontal,,{values[n % 4]},1.0")
    assert classes(samples, 0, 1, 2, 3) == [["Edema", "Support Devices"]] + [["Support Devices"]] * 3
    assert [samples[f"p{n}"]["fields"].get("Edema") for n in range(4)] == [1.0, -1.0, None, 0.0]


def test_a_row_for_each_label(tmp_path):
    lines = [f"p{n},{name},{int(name != 'cow')}" for n in range(3) for name in ("owl", "cow", "elk")]
    table = put_table(with_images(tmp_path) / "a.csv", "image,label,present", *lines)
    with pytest.raises(UsageError, match=r"--multi-label.*\n  --no-multi-label"):
        samples_of(table)
    assert samples_of(table, multi_label=False)["p1"]["reason"] == "conflicting-labels"
    sample = samples_of(table, multi_label=True)["p1"]
    assert (sample["label_kind"], sample["classes"]) == (LabelKind.LIST, ["elk", "owl"])
    assert sorted(zip(sample["fields"]["label"], sample["fields"]["present"])) == [("cow", 0), ("elk", 1), ("owl", 1)]


@pytest.mark.parametrize(("header", "options"), [("label", {}), ("steering", {}), ("age", {"label": "Age"})])
def test_a_fractional_column_is_a_regression_target(table, header, options):
    sample = table(header, lambda n: f"{n / 4:.2f}", **options)["p4"]
    assert (sample["label_kind"], sample["target"], sample["target_field"]) == (LabelKind.NONE, 1.0, header)
    assert repr(sample["fields"]) == repr({header: 1.0})


def test_targets_with_whole_numbers_gaps_and_decimal_commas(table, tmp_path):
    samples = table("age", lambda n: n or "NA", target="age")
    assert (samples["p7"]["target"], samples["p0"]["reason"]) == (7.0, "unlabelled")
    assert samples_of(put_table(tmp_path / "a.csv", "image;target", "p0.jpg;1,25"))["p0"]["target"] == 1.25
    with pytest.raises(UsageError, match="decimals or thousands"):
        samples_of(put_table(tmp_path / "a.csv", "image;target", "p0.jpg;1,250"))


def test_captions(table, tmp_path):
    assert table("title", lambda n: f"Study {n}")["p1"]["captions"] == ["Study 1"]
    assert classes(table("title", lambda n: ["Mr", "Dr"][n % 2]), 1) == [["Dr"]]
    assert table("caption_1,caption_2", lambda n: "Hi,Ho")["p1"]["captions"] == ["Hi", "Ho"]
    flickr = put_table(
        tmp_path / "a.token", *(f'p{n}.jpg#{k}\t"A dog , {k} {n} of 2 .' for n in (0, 1) for k in (1, 0))
    )
    assert samples_of(flickr)["p1"]["captions"] == ['"A dog , 0 1 of 2 .', '"A dog , 1 1 of 2 .']


def test_fields_that_differ_are_lists_in_every_sample_in_step_with_the_captions(tmp_path):
    lines = "image,caption,by,year", "p0.jpg,Zebra,ann,1", "p0.jpg,,cy,1", "p0.jpg,Ant,bo,1", "p1.jpg,Owl,bo,2"
    samples = samples_of(put_table(with_images(tmp_path) / "a.csv", *lines))
    assert [(sample["captions"], sample["fields"]) for sample in samples.values()] == [
        (["Ant", "Zebra"], {"by": ["bo", "ann", "cy"], "year": 1}),
        (["Owl"], {"by": ["bo"], "year": 2}),
    ]


@pytest.mark.parametrize(
    ("header", "values", "options", "expected"),
    [
        ("set", ["TRAIN", "Validate", "extra"], {}, ["train", "valid", "extra"]),
        ("stage", ["train", "test", "spare"], {}, ["train", "test", "spare"]),
        ("split", ["train2017", "val2017", "test_set"], {}, ["train", "valid", "test"]),
        ("split", ["train", "test1", "test2"], {}, ["train", "test1", "test2"]),
        ("is_training_image", [1, 0, 1], {}, ["train", "test", "train"]),
        ("test", [0, 1, 0], {}, ["train", "test", "train"]),
        ("train", [True, False, True], {}, ["train", "test", "train"]),
        ("is_valid", [False, True, False], {}, ["train", "valid", "train"]),
        ("split", [2, 1, 3], {"split_values": ("1=train", "2=val", "3=test")}, ["valid", "train", "test"]),
        ("split", [2, 1, 3], {"split_field": "none"}, [None] * 3),
    ],
)
def test_split_columns(table, header, values, options, expected):
    samples = table(f"label,{header}", lambda n: f"cat,{values[n % 3]}", **options)
    assert [samples[f"p{n}"]["given_split"] for n in range(3)] == expected


def test_a_split_without_any_label_is_kept(table):
    samples = table("split,label", lambda n: ["test,", "train,", "train,cat"][min(n, 2)])
    assert [samples[f"p{n}"]["reason"] for n in range(3)] == [None, "unlabelled", None]


def test_the_label_is_what_the_test_table_lacks(tmp_path):
    with_images(tmp_path / "jpeg" / "train-jpg", 6)
    with_images(tmp_path / "jpeg" / "test-jpg", 2, "q{}.jpg")
    put_table(tmp_path / "train_v2.csv", "id,sex,finding", *(f"p{n},{'mf'[n % 2]},{'ab'[n // 3]}" for n in range(6)))
    put_table(tmp_path / "test_v2.csv", "id,sex", "q0,m", "q1,f")
    samples = samples_of(tmp_path / "train_v2.csv", tmp_path / "test_v2.csv")
    assert [(samples[name]["classes"], samples[name]["fields"]) for name in ("p4", "q1")] == [
        (["b"], {"sex": "m"}),
        (None, {"sex": "f"}),
    ]
    assert samples["q1"]["path"] == f"{tmp_path}/jpeg/test-jpg/q1.jpg"


def test_numbers_that_start_again_in_test_do_not_mislead(tmp_path):
    for split in ("test", "train"):
        with_images(tmp_path / split, 3, "{}.jpg")
    table = put_table(tmp_path / "labels.csv", "id,label", "0,cat", "1,dog")
    assert samples_of(table)["1"]["path"] == f"{tmp_path}/train/1.jpg"
    with_images(tmp_path / "train_small", 3, "{}.jpg").rename(tmp_path / "small-train")
    with pytest.raises(UsageError, match="more than one folder"):
        samples_of(table)


def test_tables_about_the_same_images_are_joined(tmp_path):
    with_images(tmp_path)
    tables = [
        put_table(tmp_path / "attr.txt", "4", "Bald  Young ", *(f"p{n}.jpg  -1  {1 - n % 2 * 2}" for n in range(4))),
        put_table(tmp_path / "parts.csv", "image_id,partition", *(f"p{n}.jpg,{n % 3}" for n in range(4))),
        put_table(tmp_path / "box.csv", "image_id,x_1,y_1,width,height", *(f"p{n}.jpg,9,9,5,5" for n in range(4))),
    ]
    sample = samples_of(*tables)["p2"]
    assert (sample["classes"], sample["fields"]["x_1"], sample["given_split"]) == (["Young"], 9, "test")
    sample = samples_of(*tables, box_format="xywh")["p2"]
    assert (sample["classes"], sample["boxes"]) == (["object", "Young"], [9, 9, 14, 14])


def test_masks_and_further_images(tmp_path):
    for folder in ("images", "masks", "depth"):
        with_images(tmp_path / folder, 2, "{}.png")
    lines = "image,mask,depth,name", "0.png,0.png,depth/0.png,0.png", "1.png,,depth/1.png,1.png"
    samples = samples_of(put_table(tmp_path / "a.csv", *lines))
    found = [
        [(name, url.split("/")[-2], is_mask) for name, url, *_, is_mask in json.loads(samples[n]["pictures"])]
        for n in "01"
    ]
    assert found == [[("depth", "depth", False), ("mask", "masks", True)], [("depth", "depth", False)]]
    assert samples["0"]["fields"] == {"name": "0.png"}


@pytest.mark.parametrize("compared", [settling.COMPARED_CELLS, 5000])
def test_one_odd_row_has_its_say_wherever_it_stands(tmp_path, monkeypatch, compared):
    monkeypatch.setattr(plan, "LAUNCHER_CELLS", 0)
    monkeypatch.setattr(settling, "COMPARED_CELLS", compared)
    lines = [f"k{n or 1},p{n}.jpg,{n % 3},{n},{n},{'x' * 60}" for n in range(4000)]
    lines[2000] = "k2000,p2000.jpg,other,007,0.5,"
    put_images(tmp_path, *(f"p{n}.jpg" for n in range(0, 4000, 3)))
    results = []
    for seed in range(3):
        random.Random(seed).shuffle(lines)
        pending = plan_of(put_table(tmp_path / "a.csv", "id,image,label,code,weight,note", *lines)).pending
        rows = rows_of(pending.conclude(job() for job in reversed(pending.jobs)))
        results.append(sorted((row["identity"], row["classes"], repr(row["fields"])) for row in rows))
    assert results[0] == results[1] == results[2]
    assert next(row for row in rows if row["path"].endswith("/p7.jpg"))["classes"] == ["1"]
    assert {(type(row["fields"]["code"]), type(row["fields"]["weight"])) for row in rows} == {(str, float)}
    assert results[0][0][0] == ("p0.jpg" if compared > 5000 else "k1")


def test_what_resizing_would_spoil(table):
    cells = 'north,3,4,"{""face"": {""x"": 3}}",50'
    assert table("area,noseX,radius,found,iso", lambda n: cells, label="none")["p0"]["pixel_fields"] == [
        "found",
        "noseX",
        "radius",
    ]


def test_a_folders_tables_are_those_whose_keys_find_images(tmp_path):
    with_images(tmp_path / "pictures_v2", 5, "{}.jpg")
    put_table(tmp_path / "styles.csv", "id,label", *(f"{n},{'ab'[n % 2]}" for n in range(3)))
    put_table(tmp_path / "class_names.csv", "id,name", "0,a", "1,b")
    put_table(tmp_path / "makers.csv", "id,country", "acme,nz", "zenith,uk")
    assert {name: sample["classes"] for name, sample in samples_of(tmp_path).items()} == dict(
        zip("012", map(list, "aba"))
    )
    assert (
        f"2 or more of the images in {tmp_path}/pictures_v2 have no row, and are not built." in plan_of(tmp_path).notes
    )


def test_paths_from_several_columns_or_from_the_folder_above(tmp_path):
    for folder in ("c0", "c1"):
        with_images(tmp_path / "set" / "imgs" / "train" / folder, 2)
    right = f"{tmp_path}/set/imgs/train/c1/p0.jpg"
    table = put_table(tmp_path / "set" / "a.csv", "subject,classname,img", "s1,c1,p0.jpg", "s2,c0,p0.jpg")
    with pytest.raises(UsageError, match="more than one folder"):
        samples_of(table)
    sample = samples_of(table, image_field="{classname}/{img}")["c1/p0"]
    assert (sample["path"], sample["classes"]) == (right, ["c1"])
    table = put_table(table, "clip,frame", "1,0")
    assert samples_of(table, image_field="c{Clip}/p{frame}.jpg", label="none")["c1/p0"]["path"] == right
    table = put_table(table, "path,label", "set/imgs/train/c1/p0.jpg,a")
    assert [sample["path"] for sample in samples_of(table).values()] == [right]


def test_a_number_that_the_test_table_lacks_is_a_target_or_a_question(tmp_path):
    with_images(tmp_path, COUNT)
    test = put_table(tmp_path / "test.csv", "image,eyes", "p0.jpg,1")
    rows = [f"p{n}.jpg,{n % 2},{3 * n}" for n in range(1, COUNT)]
    assert samples_of(put_table(tmp_path / "train.csv", "image,eyes,age", *rows), test)["p2"]["target"] == 6
    with pytest.raises(UsageError, match="--target pawpularity"):
        samples_of(put_table(tmp_path / "train.csv", "image,eyes,pawpularity", *rows), test)


def test_a_test_table_that_lost_its_header_does_not_lose_its_labels(tmp_path):
    train = put_table(with_images(tmp_path) / "train.csv", "image,label", "p0.jpg,a", "p1.jpg,b")
    test = put_table(tmp_path / "test.csv", "p2.jpg,b", "p3.jpg,a")
    with pytest.raises(UsageError, match="--label label,column2"):
        samples_of(train, test)
    assert classes(samples_of(train, test, label="label,column2"), 0, 1, 2, 3) == [["a"], ["b"], ["b"], ["a"]]


def test_a_list_named_partition_gives_no_classes(table):
    with pytest.raises(UsageError, match="--split-values 0=train,1=valid,2=test"):
        table("", lambda n: n % 3, "list_eval_partition.csv")
    assert classes(table("", lambda n: n % 3, "train_split.csv"), 2) == [[2]]


def test_names_with_coordinates_are_no_classes_and_stop_a_resize(table):
    with pytest.raises(UsageError, match="name no class"):
        table("label", lambda n: f"opacity 1 8.5 6 4{n} 30")
    assert table("found", lambda n: f"opacity 1 8.5 6 4{n} 30")["p1"]["pixel_fields"] == ["found"]


def test_a_split_that_was_cut_from_train_finds_its_images_there(tmp_path):
    with_images(tmp_path / "train_images", 2)
    put_table(tmp_path / "train.csv", "image,label", "p0.jpg,a")
    put_table(tmp_path / "val.csv", "image,label", "p1.jpg,a")
    sample = samples_of(tmp_path)["p1"]
    assert (sample["path"], sample["given_split"]) == (f"{tmp_path}/train_images/p1.jpg", "valid")


def test_images_that_are_spread_over_folders_are_found_by_name(tmp_path):
    with_images(tmp_path / "part_1", 2, "a{}.jpg")
    with_images(tmp_path / "part_2" / "x" / "y" / "z", 2, "b{}.png")
    with_images(tmp_path / "masks", 2, "a{}.png")
    table = put_table(tmp_path / "meta.csv", "image_id,label", *(f"{name},nv" for name in ("a0", "a1", "b0", "c0")))
    for options in ({}, {"images": tmp_path}):
        found = [sample["path"] or sample["reason"] for sample in samples_of(table, **options).values()]
        below = ["part_1/a0.jpg", "part_1/a1.jpg", "part_2/x/y/z/b0.png"]
        assert found == [*(f"{tmp_path}/{path}" for path in below), "missing"]


def test_labels_in_numbered_columns_and_with_signs(table):
    assert classes(table("label1,label2", lambda n: ["a,", "b,a"][n % 2]), 0, 1) == [["a"], ["b", "a"]]
    assert classes(table("label", lambda n: [-1, 1][n % 2]), 0, 1) == [["-1"], ["1"]]


@pytest.mark.parametrize(("hidden", "label"), [("?", "cat"), (-1, 3)])
def test_a_test_table_with_stand_ins_for_its_labels_is_unlabelled(tmp_path, hidden, label):
    train = put_table(with_images(tmp_path) / "train.csv", "image,label", f"p0.jpg,{label}")
    samples = samples_of(train, put_table(tmp_path / "test.csv", "image,label", f"p1.jpg,{hidden}"))
    assert (classes(samples, 0, 1), samples["p1"]["reason"], samples["p1"]["fields"]) == ([[label], None], None, {})


def test_captions_with_stray_separators_and_quotes(tmp_path):
    lines = ["image,caption", "p0.jpg,A dog", *(f"p{n}.jpg,A dog , runs , jumps" for n in (1, 2))]
    samples = samples_of(put_table(with_images(tmp_path) / "a.csv", *lines))
    assert samples["p0"]["captions"] == ["A dog"] and "left unquoted" in samples[""]["detail"]
    table = put_table(tmp_path / "b.csv", "image| caption", 'p0.jpg| "A dog', "p1.jpg| A cat")
    assert [sample["captions"] for sample in samples_of(table).values()] == [['"A dog'], ["A cat"]]


def test_vertex_ai_has_its_label_and_split_inside_objects(tmp_path):
    line = {"imageGcsUri": "p0.jpg", "classificationAnnotation": {"displayName": "rose"}}
    line["dataItemResourceLabels"] = {"aiplatform.googleapis.com/ml_use": "test"}
    sample = samples_of(put_table(with_images(tmp_path, 1) / "a.jsonl", json.dumps(line)))["p0"]
    assert (sample["classes"], sample["given_split"]) == (["rose"], "test")


def test_json_text_is_no_caption(tmp_path):
    lines = [f'p{n}.jpg\t[{{"text": "a b {n}", "points": [[1, 2], [3, 4], [5, 6]]}}]' for n in range(3)]
    sample = samples_of(put_table(with_images(tmp_path) / "a.txt", *lines))["p0"]
    assert (sample["captions"], sample["pixel_fields"]) == (None, ["column2"])
