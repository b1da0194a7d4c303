"""The check with the entries of an earlier one gives what it gives without, and reads only what it must."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from shardwright import storage
from shardwright.formats.inputs.annotations.boxes import set_boxes
from shardwright.formats.members import attach_picture
from shardwright.formats.sample import SampleRow, encode_fields, table_from_samples
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.batch import Batch, pack, unpack
from shardwright.transforms.steps.check.checking import check_batch, check_waiting
from shardwright.transforms.steps.check.restoring import read_samples
from shardwright.transforms.steps.reuse import matching
from shardwright.transforms.steps.reuse.earlier import Reuse, plan_reuse
from shardwright.transforms.steps.reuse.progress import progress_folder
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.work import Count, Counter, Tagged
from shardwright.transforms.steps.settings import Settings
from tests.pictures import as_stored, encoded, marked, photo

SCENE = marked((8, 4, 30, 20), size=(48, 48))
IMAGES = {
    "plain.jpg": photo(SCENE, 1),
    "turned.jpg": photo(SCENE, 6),
    "turned.png": photo(SCENE, 3, "PNG"),
    "other.gif": encoded(SCENE, "GIF"),
    "bad.jpg": photo(SCENE, 1)[:300],
}
PICTURES = {"mask": encoded(SCENE.quantize(2), "PNG"), "depth": encoded(as_stored(SCENE, 6).convert("L"), "TIFF")}
BOXES = [None, [(8, 4, 30, 20)], [(1, 2, 60, 9), (3, 3, 9, 9)], [(30, 4, 8, 20)]]
OPTIONS = [{}, {"resize": 24}, {"resize": 100}, {"check": "decode"}, {"near_duplicates": True}, {"formats": ("tar",)}]
# The same for a reused row and a fresh one. The others say where the bytes lie.
COMPARED = (
    *("identity", "boxes", "box_aspect", "fields", "remarks", "reason", "members_hash"),
    *("format", "size", "sketch", "fingerprint", "origin_sketch", "origin_fingerprint", "signature", "checked"),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name, data in (IMAGES | PICTURES).items():
        (folder / name).write_bytes(data)
    time.sleep(0.03)
    return folder


def rows_of(folder, annotations):
    samples = []
    for name, (boxes, pictures) in zip(IMAGES, annotations):
        sample = SampleRow(name, "list", name, str(folder / name), fields=encode_fields({"width": 48, "height": 48}))
        if boxes:
            set_boxes(sample, boxes, None, in_pixels=True)
            sample.classes = ["a"] * len(boxes)
        for picture in pictures:
            attach_picture(sample, picture, str(folder / picture), is_mask=picture == "mask")
        samples.append(sample)
    return pack(columns.put(table_from_samples(samples), position=np.arange(len(samples))))


def checked(batch, settings, reuse):
    """The steps of CheckImages. Gives the rows and how many were reused."""
    batches = [batch]
    if reuse.jobs:
        routes = matching.Routes(1, [])
        sides = [*matching.route(list(matching.find_candidates(batch, settings=settings)), routes)]
        sides += [side for job in reuse.jobs for side in matching.scatter_entries(job, routes, settings=settings)]
        batches = matching.match((0, [value for _, value in sides]), settings=settings)
    outputs = [one for batch in batches for one in check_batch(batch, settings=settings, keep_free=None, reuse=reuse)]
    waiting = [output.value for output in outputs if isinstance(output, Tagged)]
    findings = [found for item in waiting for found in item.findings]
    outputs += [one for item in waiting for one in check_waiting(item, findings, settings=settings, reuse=reuse)]
    reused = sum(one.amount for one in outputs if isinstance(one, Count) and one.counter == Counter.SAMPLES_REUSED)
    return unpack(output for output in outputs if isinstance(output, Batch)).sort_by("position"), reused


def attempt(batch, out, **options):
    settings = Settings(out=str(out), **{"formats": ("tfrecord", "recordio")} | options)
    return *checked(batch, settings, plan_reuse(settings)), settings


def results(rows, settings):
    live = columns.select(rows, columns.live(rows))
    images, members = read_samples(live, settings)
    stored = list(zip(images, members or [[]] * len(live)))
    return rows.select(COMPARED[:6]).to_pylist(), live.select(COMPARED).to_pylist(), stored


annotations = st.lists(
    st.tuples(st.sampled_from(BOXES), st.sets(st.sampled_from(sorted(PICTURES)))), min_size=5, max_size=5
)
frames = st.sampled_from(["upright", "stored"])


@settings(max_examples=25, phases=[Phase.generate])
@given(
    annotations, annotations, st.sampled_from(OPTIONS), st.sampled_from([None] * 9 + OPTIONS), frames, frames, st.data()
)
def test_reused_rows_equal_fresh_ones(
    folder, tmp_path_factory, first, other, options, new_options, frame, new_frame, data
):
    out = tmp_path_factory.mktemp("out")
    attempt(rows_of(folder, first), out, boxes_on=frame, **options)
    copies = list((out / "_work/checked").glob("*.staged"))
    second = [data.draw(st.sampled_from([one, (two[0], one[1]), two])) for one, two in zip(first, other)]
    batch = rows_of(folder, second)
    rows, _, settings = attempt(batch, out, boxes_on=new_frame, **(options if new_options is None else new_options))
    expected = results(checked(batch, replace(settings, out=str(out / "fresh")), Reuse())[0], settings)
    assert results(rows, settings) == expected
    # Without the copies, what was reused is made anew from the sources.
    for path in copies:
        path.write_bytes(b"damaged")
    assert results(rows, settings) == expected


def test_other_boxes_need_no_read_and_other_settings_do(folder, tmp_path, monkeypatch):
    attempt(rows_of(folder, [(BOXES[1], ["mask"])] * 4), tmp_path, resize=24)
    batch = rows_of(folder, [(BOXES[2], ["mask"])] * 4)
    with monkeypatch.context() as blind:
        read = storage.read_spans
        blind.setattr(storage, "read_spans", lambda spans, *rest: pytest.fail(str(spans)) if spans else read(spans))
        rows, reused, _ = attempt(batch, tmp_path, resize=24)
    assert reused == 4 and rows["boxes"][1].as_py()[4:] == pytest.approx([3 / 48, 3 / 48, 9 / 48, 9 / 48])
    for options in ({"resize": 23}, {"resize": 24, "quality": 50}, {"resize": 24, "near_duplicates": True}):
        assert attempt(batch, tmp_path, **options)[1] == 0


def test_damaged_entries_are_passed_over(folder, tmp_path):
    batch = rows_of(folder, [(None, [])] * 4)
    *_, settings = attempt(batch, tmp_path, resize=24)
    for url in storage.LOCAL.walk(progress_folder(settings.out)):
        storage.LOCAL.put(url, storage.LOCAL.read(url).replace(b"jpeg", b"webp"))
    assert attempt(batch, tmp_path, resize=24)[1] == 0


def test_a_mask_that_changed_after_it_was_reused_fails_the_build(tmp_path):
    for name, data in (IMAGES | PICTURES).items():
        (tmp_path / name).write_bytes(data)
    time.sleep(0.03)
    batch = rows_of(tmp_path, [(None, ["mask"])])
    attempt(batch, tmp_path / "out", resize=24)
    rows, reused, settings = attempt(batch, tmp_path / "out", resize=24)
    storage.LOCAL.delete(list(storage.LOCAL.walk(progress_folder(settings.out))))
    marked((0, 0, 9, 9), size=(48, 48)).quantize(2).save(tmp_path / "mask", "PNG")
    with pytest.raises(DataError, match="mask changed or vanished"):
        results(rows, settings)
    assert reused == 1


def test_objects_meet_by_ranges_of_their_urls_whatever_their_order(tmp_path):
    numbers = np.random.default_rng(0).permutation(40_000)
    samples = [SampleRow(str(number), "list", "", f"s3://b/{number:05d}.jpg") for number in numbers]
    rows, settings = columns.put(table_from_samples(samples), position=np.arange(40_000)), Settings(out=str(tmp_path))
    batches = (pack(rows.slice(start, 4000)) for start in range(0, 40_000, 4000))
    candidates = [one for batch in batches for one in matching.find_candidates(batch, settings=settings)]
    (routes,) = matching.plan_routes(b"", map(matching.weight_and_sample, candidates), entries=0, workers=2)
    ranges = [unpack([output.value[1]]) for output in matching.route(candidates, routes)]
    in_order = pa.concat_tables(some.sort_by("path") for some in ranges)["path"].to_pylist()
    assert in_order == sorted(sample.path for sample in samples) and max(map(len, ranges)) < 20_000
