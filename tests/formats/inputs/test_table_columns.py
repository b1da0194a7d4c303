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


def test_a_regular_table_is_read_by_columns(folder):
    path = put(folder / "table.csv", as_csv(regular_rows(COLUMNS)))
    last = outcome(path, without=[(TableChunk, "_row_by_row")])[-1]
    assert (last["identity"], last["place"], last["path"]) == ("k59", "line 61", f"{folder}/p59.jpg")
    assert (last["classes"], last["given_split"], last["captions"]) == (["dog"], "train", ["a photo, no. 59"])
    assert last["fields"] == {"score": 7.375, "status": "ok"}
