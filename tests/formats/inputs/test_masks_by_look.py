"""Masks beside their images, under endings that say nothing."""

from uuid import NAMESPACE_URL, uuid5

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from shardwright.formats.inputs.masks import matching
from tests.formats.inputs.files import put, unused_in
from tests.formats.inputs.reading import column, read_rows
from tests.formats.inputs.test_mask_folders import masks_of

SIZE, NUMBERS = (96, 64), (1, 2, 3, 10)


def photo(number):
    return Image.fromarray(np.random.default_rng(number).integers(0, 256, (*SIZE[::-1], 3), np.uint8))


def sky(number):
    return Image.fromarray((np.asarray(photo(number)) // 64 + np.arange(SIZE[0])[:, None] * 2).astype(np.uint8))


def cell(number):
    return Image.fromarray(np.asarray(photo(number)) // 16 + np.asarray(blob(number))[:, :, None] // 255 * 240)


def blob(number):
    picture = Image.new("L", SIZE)
    picture.paste(255, (8, 8, 40 + number, 40))
    return picture


def vessels(number):
    picture = Image.new("L", SIZE)
    ImageDraw.Draw(picture).line([(3, number), (50, 60), (90, 9)], 255, 2)
    return picture


def crack(number):
    """Its blurred edges have more levels than a mask has classes."""
    values = np.zeros(SIZE[::-1], np.uint8)
    values[number : number + 40, 20:23] = np.arange(136, 256).reshape(40, 3)
    return Image.fromarray(values)


def drawing(number):
    return ImageOps.invert(vessels(number))


def cut_out(number, side=30):
    picture = Image.new("RGB", SIZE)
    picture.paste(photo(number).crop((0, 0, side, side)))
    return picture


def put_all(root, pictures):
    for pattern, draw in pictures.items():
        for number in NUMBERS:
            (root / pattern).parent.mkdir(parents=True, exist_ok=True)
            draw(number).save(root / pattern.format(number))


def expected(image, **masks):
    return {image.format(n): {name: mask.format(n) for name, mask in masks.items()} for n in NUMBERS}


@pytest.mark.parametrize(
    ("image", "mask", "draw"),
    [
        ("im{}.ppm", "im{}.ah.ppm", vessels),
        ("train/{}.png", "train/{}-lesion.png", blob),
        ("{}.jpg", "{}_roi.jpg", blob),
        ("{}.jpg", "{}_roi.png", lambda number: ImageOps.invert(blob(number))),
        ("{}.jpg", "{}_defect.png", crack),
        ("{}.bmp", "{}m.bmp", blob),
        ("{}.bmp", "{}.png", blob),
        ("{}.png", "{}.tif", blob),
        ("images/IM{}.jpg", "av-labels/IM{}--av.png", vessels),
        ("a_{}.jpg", "a_{}_1.png", blob),
        ("{}_rgb.png", "{}_sem.png", blob),
        ("{}_training.tif", "{}_manual1.gif", vessels),
        ("images/Image_{}L.jpg", "masks/Image_{}L_1stHO.png", vessels),
    ],
)
def test_any_ending(tmp_path, image, mask, draw):
    put_all(tmp_path, {image: photo, mask: draw})
    assert masks_of(tmp_path) == masks_of(tmp_path, tmp_path / "**") == expected(image, mask=mask)


def test_a_mask_may_resemble_a_bright_object_on_black(tmp_path):
    put_all(tmp_path, {"{}.png": cell, "{}_nuclei.png": blob})
    assert masks_of(tmp_path) == expected("{}.png", mask="{}_nuclei.png")


def test_two_observers_and_a_mask_without_an_image(tmp_path):
    image, first, second = "Image_0{}L.jpg", "Image_0{}L_1stHO.png", "Image_0{}L_2ndHO.png"
    put_all(tmp_path, {image: photo, first: lambda number: vessels(number).convert("1"), second: vessels})
    vessels(0).save(tmp_path / first.format(7))
    assert masks_of(tmp_path) == expected(image, mask=first, mask_2_nd_ho=second)
    assert unused_in(read_rows(tmp_path), tmp_path) == [first.format(7)]


def test_classes_stay_and_so_do_copies_with_masks_of_their_own(tmp_path):
    for name in ("cat", "dog"):
        put_all(tmp_path / name, {"{}.png": cut_out, "{}_x.png": blob, "{}_flip.png": photo, "{}_flip_x.png": blob})
    assert masks_of(tmp_path)["dog/2_flip.png"] == {"mask": "dog/2_flip_x.png"}
    assert column(read_rows(tmp_path), "classes") == [["cat"]] * 8 + [["dog"]] * 8


@pytest.mark.parametrize(
    "pictures",
    [
        {"{}.jpg": photo, "{}_flip.jpg": lambda number: ImageOps.mirror(photo(number)), "{}_aug.png": photo},
        {"{}.png": drawing, "{}_aug.png": lambda number: ImageOps.mirror(drawing(number))},
        {"{}.jpg": vessels, "{}_aug.jpg": lambda number: ImageOps.mirror(vessels(number))},
        {"{}.bmp": photo, "{}.png": photo},
        {"{}.bmp": blob, "{}.png": blob},
        {"{}.jpg": photo, "{}_sketch.png": drawing},
        {"{}.jpg": photo, "{}_sketch.png": lambda number: drawing(number).convert("1")},
        {"{}_a.png": sky, "{}_b.png": photo, "{}_c.png": lambda number: ImageOps.posterize(sky(number), 3)},
        {"{}.png": sky, "{}_aug.png": lambda number: sky(number).reduce(8).resize(SIZE, Image.NEAREST)},
        {"{}.jpg": photo, "{}_nobg.png": cut_out},
        {"{}.png": photo, "{}_part.png": lambda number: cut_out(number, 12)},
        {"{}.jpg": photo, "{}_icon.png": lambda number: blob(number).resize((48, 48), Image.NEAREST)},
    ],
)
def test_copies_and_drawings_stay_images(tmp_path, pictures):
    put_all(tmp_path, pictures)
    assert list(masks_of(tmp_path).values()) == [{}] * len(pictures) * len(NUMBERS)


def test_what_a_table_lists_stays_an_image(tmp_path):
    put_all(tmp_path, {"images/{}.jpg": photo, "images/{}_roi.png": blob, "masks/{}.png": blob})
    put(tmp_path / "list.csv", "image,label\nimages/1.jpg,a\nimages/1_roi.png,b\n")
    assert masks_of(tmp_path) == {"images/1.jpg": {"mask": "masks/1.png"}, "images/1_roi.png": {}}


@pytest.mark.parametrize(("image", "mask"), [("{}.bmp", "{}.png"), ("{}.png", "{}.tif"), ("{}.jpg", "{}.png")])
def test_an_id_names_the_image_and_not_its_mask(tmp_path, image, mask):
    put_all(tmp_path, {image: photo, mask: blob})
    table = put(tmp_path / "labels.csv", "id,label\n1,a\n2,b\n3,a\n10,b\n")
    assert masks_of(tmp_path, table) == expected(image)
    assert masks_of(tmp_path) == expected(image, mask=mask)


def test_masks_beside_the_images_of_a_table_unless_it_lists_them(tmp_path):
    put_all(tmp_path, {"{}.png": photo, "{}_mask.png": blob})
    put(tmp_path / "list.csv", "image,label\n" + "".join(f"{n}.png,a\n" for n in NUMBERS))
    assert masks_of(tmp_path) == expected("{}.png", mask="{}_mask.png")
    put(tmp_path / "list.csv", "image,label\n" + "".join(f"{n}.png,a\n{n}_mask.png,b\n" for n in NUMBERS))
    assert masks_of(tmp_path) == expected("{}.png") | expected("{}_mask.png")


def test_drawings_are_masks_if_their_folder_is_named(tmp_path):
    put_all(tmp_path, {"{}.jpg": photo, "{}_ink.png": drawing})
    assert masks_of(tmp_path, masks=str(tmp_path)) == expected("{}.jpg", mask="{}_ink.png")


@pytest.mark.parametrize("pattern", ["{0}.jpg", "IMG_{0:07}.png", "video{1}_{2:04}.png", "{3}.jpg"])
def test_ordinary_names_open_no_file(monkeypatch, pattern):
    opened = []
    monkeypatch.setattr(matching, "look_at", opened.append)
    names = sorted(
        pattern.format(number, *divmod(number, 50), uuid5(NAMESPACE_URL, str(number)).hex) for number in range(20_000)
    )
    assert (matching.match_by_look("photos", names), opened) == (None, [])
