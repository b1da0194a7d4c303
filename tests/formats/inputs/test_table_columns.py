"""Regular stretches of a table are read by columns, which has to give what reading row by row gives."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.formats.inputs.reading import lines
from shardwright.formats.inputs.table import source
from shardwright.formats.inputs.table.delimited import Layout
from shardwright.formats.inputs.table.rows import TableChunk
from shardwright.storage.errors import ShardwrightError
from tests.formats.inputs.files import put
from tests.formats.inputs.reading import read_rows
from tests.formats.inputs.tables import with_images

ODD_CELLS = ["", " 7 ", "007", "NA", "1.50", "é", 'say "a", b', "two\nlines", "file", "failed_to_download", "../p1.jpg"]
ODD_VALUES = [*ODD_CELLS, None, 1, 1.0, True, ["cat"], {"path": "p2.jpg"}]
COLUMNS = ("file", "label", "id", "split", "caption", "score", "status")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_images(tmp_path_factory.mktemp("table"), 60)


def regular_rows(names):
    splits, labels = ("train", "val", "train"), ("cat", "dog")
    rows = ((f"p{n}.jpg", labels[n % 2], f"k{n}", splits[n % 3], f"a photo, no. {n}", n / 8, "ok") for n in range(60))
    return [{name: cell for name, cell in zip(COLUMNS, row) if name in names} for row in rows]


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue()


def outcome(path, *, without=(), **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_SMALLEST_RANGE", 200)
        patch.setattr(source, "_BATCH_ROWS", 4)
        for owner, method in without:
            patch.setattr(owner, method, lambda *_: None)
        try:
            return read_rows(path, **options)
        except ShardwrightError as error:
            return str(error)


@settings(max_examples=40)
@given(st.data(), st.sets(st.sampled_from(COLUMNS)), st.sampled_from([",", "\t", ";", None]), st.booleans())
def test_both_ways_give_the_same_rows(folder, data, names, delimiter, drops):
    rows = regular_rows(names := {"file", *names})
    odd = st.sampled_from(ODD_CELLS if delimiter else ODD_VALUES)
    for at, name, cell in data.draw(st.lists(st.tuples(st.integers(0, 59), st.sampled_from(sorted(names)), odd))):
        rows[at][name] = cell
    if delimiter:
        path = put(folder / "table.csv", as_csv(rows, delimiter=delimiter) + as_csv(rows[:1], delimiter=delimiter))
    else:
        path = put(folder / "table.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    options = {"drop_fields": ("score",) * drops}
    quick_ways = (Layout, "_regular"), (TableChunk, "_by_columns")
    assert outcome(path, **options) == outcome(path, without=quick_ways, **options)


@settings(max_examples=60)
@given(st.data(), st.sets(st.sampled_from(["label", "id", "split", "rater", "size"])), st.booleans(), st.booleans())
def test_both_ways_give_the_same_boxes(folder, data, names, in_pixels, is_csv):
    sides = data.draw(st.sampled_from([("xmin", "ymin", "xmax", "ymax"), ("cx", "cy", "w", "h")]))
    rows = []
    for n in range(60):
        box = [edge if in_pixels else edge / 100 for edge in (20 + n % 7, 30, 40 + n % 3, 50)]
        cells = {"label": "ab"[n % 2], "id": f"k{n // 2}", "split": ("train", "test")[n // 30], "rater": f"r{n % 3}"}
        rows.append({"file": f"p{n // 2}.jpg", **{x: cells[x] for x in sorted(cells.keys() & names)}})
        rows[-1] |= dict(zip(sides, box)) | ({"img_width": 200, "img_height": 100} if "size" in names else {})
    odd = st.sampled_from([*(ODD_CELLS if is_csv else ODD_VALUES), 0, -1, 0.5, "1.200", "1e3", "-4", "nan"])
    for at, columns, cell in data.draw(
        st.lists(st.tuples(st.integers(0, 59), st.sampled_from([sides, *([name] for name in rows[0])]), odd))
    ):
        rows[at] |= dict.fromkeys(columns, cell)
    text = as_csv(rows) if is_csv else "".join(json.dumps(row) + "\n" for row in rows)
    path = put(folder / f"boxes.{'csv' if is_csv else 'jsonl'}", text)
    assert outcome(path) == outcome(path, without=[(TableChunk, "_boxes_by_columns")])


def test_a_table_of_boxes_is_read_by_columns(folder):
    rows = [{"file": f"p{n // 2}.jpg", "label": "a", "xmin": n, "ymin": 1, "xmax": 90, "ymax": 50} for n in range(60)]
    rows[58] |= dict.fromkeys(list(rows[0])[1:], "")
    *_, background, last = outcome(put(folder / "boxes.csv", as_csv(rows)), without=[(TableChunk, "_row_by_row")])
    assert (last["path"], last["classes"], last["boxes"]) == (f"{folder}/p29.jpg", ["a"], [59, 1, 90, 50])
    assert (background["place"], background["boxes"]) == ("line 60", [])


def test_a_regular_table_is_read_by_columns(folder):
    path = put(folder / "table.csv", as_csv(regular_rows(COLUMNS)))
    last = outcome(path, without=[(TableChunk, "_row_by_row")])[-1]
    assert (last["identity"], last["place"], last["path"]) == ("k59", "line 61", f"{folder}/p59.jpg")
    assert (last["classes"], last["given_split"], last["captions"]) == (["dog"], "train", ["a photo, no. 59"])
    assert last["fields"] == {"score": 7.375, "status": "ok"}
