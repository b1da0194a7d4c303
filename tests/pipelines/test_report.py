"""report.html: its figures, its bounds, and the page as a browser shows it."""

import html
import os
import random
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shardwright.formats.dataset.description import Annotations, File, Masks, Remarks, read_dataset
from shardwright.pipelines.report import charts, mixing, pictures, render_report
from tests.building import build, write_table, write_tree
from tests.in_process import build_in_process
from tests.pictures import encoded, jpeg

MARKUP_CLASS = '"><img src=x id=injected>'
MARKUP_CAPTION = "</span><script>document.title='ran'</script> & {{ 7 * 7 }}"
SIGNED = "https://example.com/a.jpg?X-Amz-Signature=s3cret"


def text_of(page, section):
    page = page if isinstance(page, str) else (page / "report.html").read_text()
    inside = re.search(rf'<section id="{section}".*?</section>', page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inside)).split())


def rendered(out):
    return render_report(read_dataset(str(out)), lambda path: str(out / path)).decode()


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """A second build of 60 captioned samples, with markup, copies, a conflict and an image that is cut off."""
    folder = tmp_path_factory.mktemp("untidy")
    rows = [
        {"image": f"<i>{n}.jpg", "picture": n, "label": MARKUP_CLASS if n < 40 else "plain", "caption": MARKUP_CAPTION}
        for n in range(60)
    ]
    for row in rows[::2]:
        row["caption"] = f"see {SIGNED}"
    build_in_process(write_table(folder / "table.jsonl", rows[5:]), folder / "first")
    rows[1:] += [
        {"image": "copy.jpg", "picture": 7, "label": "plain"},
        {"image": "cut.jpg", "picture": jpeg(99)[:200], "label": "plain"},
        {"image": rows[59]["image"], "label": MARKUP_CLASS},
    ]
    options = "--previous", folder / "first", "--to", "tar,recordio", "--shard-size", 15, "--seed", 0
    build(write_table(folder / "table.jsonl", rows), "-o", folder / "out", *options)
    return folder / "out"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("tree") / "in", {"cat": 200, "dog": 100})


@pytest.fixture(scope="module")
def tidy(tree):
    build_in_process(tree, tree.parent / "out", shard_size=100)
    return tree.parent / "out"


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    """One photo, stored on its side, whose box was drawn on a red patch of the stored pixels."""
    folder = tmp_path_factory.mktemp("boxed")
    image, exif = Image.new("RGB", (400, 200), "white"), Image.Exif()
    image.paste("red", (40, 20, 200, 100))
    exif[0x0112] = 6
    row = {"image": "a.jpg", "picture": encoded(image, "JPEG", exif=exif), "label": "<u>patch</u>"}
    table = write_table(folder / "table.jsonl", [row | {"xmin": 0.1, "ymin": 0.1, "xmax": 0.5, "ymax": 0.5}])
    build_in_process(table, folder / "out", boxes_on="stored")
    return folder / "out"


def test_figures_of_a_tidy_build(tidy):
    assert "train 210 70.0% 70.0% 2" in text_of(tidy, "splits")
    assert "Exact. Each class" in text_of(tidy, "splits")
    assert "cat 140 40 20 dog 70 20 10" in text_of(tidy, "classes")
    assert "train 3 70 " in text_of(tidy, "shards")
    assert re.search(r"in a sample of (\d+) 16 – 31 \1 .* 24 × 16 \(\1\)", text_of(tidy, "sizes"))
    assert "No two written samples" in text_of(tidy, "copies")
    assert "every input was written" in text_of(tidy, "rejects")
    assert "seed 0 shuffle yes shard size 100" in text_of(tidy, "settings")
    assert "report.html" in [file.path for file in read_dataset(str(tidy)).files]


def test_copies_conflicts_rejects_and_changes(untidy):
    copies, rejects = text_of(untidy, "copies"), text_of(untidy, "rejects")
    assert "2 samples are byte-identical copies, in 1 set." in copies
    assert "Labels differ in 1 set" in copies
    assert "plain copy.jpg" in copies
    assert f"{MARKUP_CLASS} <i>7.jpg" in copies
    assert "conflicting labels: 2 left out" in copies
    assert re.search(r"cut-off · 1 input .*line 62: \S+cut.jpg", rejects)
    assert re.search(r"conflicting-labels · 2 inputs .*line 60: .*line 63: ", rejects)
    assert "split 54 Added 6 Removed 1" in text_of(untidy, "changes")


def test_no_signature_reaches_the_page(untidy):
    assert "see https://example.com/a.jpg" in text_of(untidy, "samples")
    assert "s3cret" not in (untidy / "report.html").read_text()


def test_what_groups_cost(tmp_path):
    rows = [{"image": f"{n}.jpg", "picture": n, "label": "ab"[n % 2], "site": n // 20} for n in range(40)]
    dataset = build_in_process(write_table(tmp_path / "t.jsonl", rows), tmp_path / "out", group_by="site")
    assert dataset["beyond_exact_shares"] > 0
    assert f"Keeping to groups put {dataset['beyond_exact_shares']} samples" in text_of(tmp_path / "out", "splits")


def test_mixing_tells_a_shuffle_from_sorted_input(tree, tidy, tmp_path):
    build_in_process(tree, tmp_path / "sorted", shuffle=False, split="none")
    assert "Within chance of a true shuffle" in text_of(tidy, "mixing")
    # 298 of 299 neighbours, against (200 * 199 + 100 * 99) / (300 * 299).
    assert "train 99.7% 55.4% 1.1 2.0 Unlike a true shuffle in train" in text_of(tmp_path / "sorted", "mixing")


@given(st.lists(st.sets(st.integers(0, 40), max_size=3), min_size=1, max_size=100))
def test_observed_mixing_agrees_with_counting_by_hand(samples):
    lists = pa.array(map(sorted, samples), pa.list_(pa.int64()))
    singles = [min(labels, default=None) for labels in samples]
    for column, sets in (lists, samples), (pa.array(singles, pa.int64()), [{label} - {None} for label in singles]):
        shared, in_batches = mixing.observe(column)
        assert shared.tolist() == [len(one & other) for one, other in pairwise(sets)]
        assert in_batches.tolist() == [len(set().union(*sets[end - 32 : end])) for end in range(32, len(sets) + 1, 32)]


def test_expected_classes_in_a_batch_agree_with_real_shuffles():
    counts, chance = np.array([50, 20, 5, 5, 1, 1, 0]), random.Random(0)
    labels = np.repeat(np.arange(len(counts)), counts).tolist()
    drawn = np.mean([len(set(chance.sample(labels, mixing.BATCH))) for _ in range(4000)])
    assert mixing.expected_in_batch(counts, len(labels)) == pytest.approx(drawn, abs=0.05)


@given(st.lists(st.integers(0, 10**12), min_size=1))
def test_histograms_put_each_value_in_its_bar(values):
    by_bits = {bits: sum(value.bit_length() == bits for value in values) for bits in map(int.bit_length, values)}
    bars = charts.log2_histogram(by_bits, range)
    assert len(bars) <= 12
    assert [bar.amount for bar in bars] == [sum(value in bar.label for value in values) for bar in bars]
    assert sum(bar.amount for bar in bars) == len(values)


def test_images_that_do_not_decode_or_are_huge_fail_no_build(tmp_path):
    whole = encoded(Image.new("RGB", (40, 40)), "PNG")
    images = {
        "damaged.png": whole[:45] + bytes(len(whole) - 57) + whole[-12:],
        "huge.png": encoded(Image.new("1", (9000, 9000)), "PNG"),
        "strip.png": encoded(Image.new("L", (70_000, 1)), "PNG"),
    }
    rows = [{"image": name, "picture": data} for name, data in images.items()]
    dataset = build_in_process(write_table(tmp_path / "t.jsonl", rows), tmp_path / "out", split="none")
    assert dataset["splits"]["train"]["samples"] == 3
    shown = text_of(tmp_path / "out", "samples")
    assert "does not decode train · damaged.png" in shown
    assert "too large to preview train · huge.png" in shown
    assert (tmp_path / "out/report.html").read_text().count("<img") == 1


def test_reading_stops_at_the_budget(tidy, monkeypatch):
    monkeypatch.setattr(pictures, "_MOST_WORK", 100)
    page = rendered(tidy)
    assert "<img" not in page
    assert "too large to preview" in text_of(page, "samples")
    assert "pixels" not in text_of(page, "sizes")


def test_millions_of_classes_and_many_shards_give_a_small_page_from_few_files(tidy, tmp_path):
    dataset, ids = read_dataset(str(tidy)), np.arange(2_000_000)
    dataset.classes = dict.fromkeys(map(str, range(len(ids))), "usual") | {"1234567": "largest", "77": "smallest"}
    counts = np.select([ids == 1234567, ids == 77], [5000, 0], 3)
    table = pa.table({"id": ids, **{f"samples_{name}": counts for name in dataset.splits}})
    pq.write_table(table, tmp_path / "classes.parquet")
    for split in dataset.splits.values():
        split.samples = int(counts.sum())
    train = dataset.splits["train"]
    train.shards["tfrecord"] += [File("absent", 1000 + n, "0", 70) for n in range(150_000 - 3)]
    train.index *= 50_000
    opened = []

    def locate(path):
        opened.append(path)
        return str((tmp_path if path == "classes.parquet" else tidy) / path)

    page = render_report(dataset, locate).decode()
    assert len(page) < 120_000
    assert len(opened) < 100
    assert re.search(r"test largest 5,000 5,000 5,000 .* smallest 0 0 0 .* 1,999,976 are in", text_of(page, "classes"))
    assert "train 150,000 70 " in text_of(page, "shards")


def test_importing_loads_nothing_heavy():
    script = """
import sys
from shardwright.pipelines.report import render_report
assert not {"jinja2", "PIL", "pyarrow", "numpy", "apache_beam"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("chromium is not on PATH")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program,
            args=[*offline, "--disable-gpu", "--no-first-run"],
            chromium_sandbox=os.geteuid() != 0,
        )


@pytest.mark.browser
@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_the_page_in_a_browser(browser, untidy, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    requests, complaints, url = [], [], (untidy / "report.html").as_uri()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url)
    assert (requests, complaints) == ([url], [])

    assert page.locator("script, #injected, figcaption i").count() == 0
    assert MARKUP_CAPTION in page.locator(".caption").all_inner_texts()
    assert page.locator("#classes .name").all_inner_texts() == [MARKUP_CLASS, "plain"]
    assert page.locator("#samples img").count() == 24
    assert page.evaluate("[...document.images].every(image => image.naturalWidth == 24 && image.width >= 24)")
    larger, smaller = (bar.bounding_box()["width"] for bar in page.locator("#classes .bar").all())
    assert smaller / larger == pytest.approx(20 / 40, abs=0.02)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) == (scheme == "dark")

    # Even markup that did get in could run nothing.
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None


@pytest.mark.browser
def test_a_box_lies_on_its_object_in_a_turned_photo(browser, boxed, tmp_path):
    page = browser.new_page()
    page.goto((boxed / "report.html").as_uri())
    assert page.locator(".box").inner_text() == "<u>patch</u>"
    picture, box = page.locator("#samples img").bounding_box(), page.locator(".box").bounding_box()
    assert picture["height"] == pytest.approx(2 * picture["width"], abs=2)
    page.locator(".box").evaluate("box => box.remove()")
    page.locator("#samples img").screenshot(path=tmp_path / "picture.png")
    pixels = np.asarray(Image.open(tmp_path / "picture.png").convert("RGB"))
    ys, xs = np.nonzero((pixels[..., 0] > 200) & (pixels[..., 1] < 100))
    drawn = box["x"] - picture["x"], box["y"] - picture["y"], box["width"], box["height"]
    assert drawn == pytest.approx((xs.min(), ys.min(), np.ptp(xs), np.ptp(ys)), abs=3)


def test_annotations_remarks_masks_and_the_reading_are_shown_as_text(tidy):
    dataset = read_dataset(str(tidy))
    dataset.reading, dataset.remarks = [MARKUP_CAPTION], {"box-clipped": Remarks(3, MARKUP_CLASS)}
    dataset.annotations = {"boxes": Annotations(4888, 4886, {"box-dropped": 2})}
    dataset.contents = msgspec.structs.replace(dataset.contents, mask=Masks("grey8", always=True))
    text = text_of(render_report(dataset, lambda path: str(tidy / path)).decode(), "annotations")
    assert "Boxes 4,888 4,886 The other boxes: 2 box-dropped. Every sample has a segmentation mask (grey8)." in text
    assert f"box-clipped · 3 · first: {MARKUP_CLASS}" in text and MARKUP_CAPTION in text
