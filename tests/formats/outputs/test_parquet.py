"""Parquet shards, as Arrow's reader and our own tools see them."""

import json
import pickle
import shutil

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest

from shardwright.formats.containers.parquet import MAGIC, offsets_in, read_row_groups
from shardwright.formats.containers.parquet_writing import RowGroups, page_opening
from shardwright.formats.dataset.description import Contents, FieldType, Masks, read_dataset
from shardwright.formats.dataset.stored import read_sample
from shardwright.formats.outputs import parquet
from shardwright.formats.outputs.hugging_face import IMAGE
from shardwright.loader import Dataset
from shardwright.pipelines import verify
from shardwright.storage import LOCAL
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.rows import fetching
from tests.building import described, index_rows, shard_checksums
from tests.formats.outputs.parquet_builds import KINDS, mask_ids, parquet_build, parquet_rows, pixels, shards_of
from tests.in_process import build_in_process
from tests.pictures import png
from tests.real_readers import read_with_webdataset


@pytest.fixture
def built(tmp_path_factory):
    return lambda kind: parquet_build(tmp_path_factory, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_are_those_of_the_index_and_the_tars_in_their_order(built, kind):
    out = built(kind)
    dataset, rows, index = described(out), parquet_rows(out), index_rows(out)
    samples = [sample for split in dataset["splits"] for sample in read_with_webdataset(out, split)]
    assert len(rows) == len(index) == len(samples)
    for row, entry, sample in zip(rows, index, samples):
        assert (row["key"], row["identity"], row["image"]["bytes"]) == (entry["key"], entry["identity"], sample["jpg"])
        assert row.get("label", -1) == (-1 if entry["label"] is None else entry["label"]) or kind == "masks"
        assert [row.get(name, []) for name in ("labels", "box_labels", "captions")] == [
            entry[name] or [] for name in ("labels", "box_labels", "captions")
        ]
        assert row.get("boxes", []) == np.reshape(entry["boxes"] or [], (-1, 4)).tolist()
        assert row.get("caption") == (entry["captions"] or [None])[0]
        shard = (
            out / dataset["splits"][entry["split"]]["shards"]["parquet"][entry["parquet_shard"]]["path"]
        ).read_bytes()
        assert shard[entry["parquet_offset"] :][: entry["parquet_length"]] == sample["jpg"]
    assert verify(out).ok


def test_fields_keep_their_values_and_stay_clear_of_the_other_columns(built):
    row = next(row for row in parquet_rows(built("single")) if row["key"] == "s5")
    assert [row[name] for name in ("year", "weight", "tags", "camera", "note")] == [
        *(2005, 1.25, ["a", "é"], '{"iso":5}', "odd")
    ]
    first, *_, last = sorted(parquet_rows(built("awkward")), key=lambda row: row["identity"])
    del first["image"], first["key"], first["label"]
    assert first == {
        "identity": "a.tar/0",
        "field_members": 1,
        "field_field_boxes": "no",
        "field_boxes": "other",
        "rare": None,
        "image.bytes": 0.1,
        "_type": "List",
        "\n# <i>": [1, 0],
        "flag": 1,
        "large": 2**60,
    }
    assert (last["label"], json.loads(last["rare"]), last["flag"]) == (-1, {"a": [1, None]}, None)


def test_masks_members_and_targets_reach_arrow_and_the_loader(built):
    out = built("masks")
    assert pq.ParquetFile(shards_of(out)[0]).num_row_groups > 2
    loader, index = pickle.loads(pickle.dumps(Dataset(out, format="parquet"))), index_rows(out)
    for position, (row, item) in enumerate(zip(parquet_rows(out), loader, strict=True)):
        n = int(row["identity"].rpartition("s")[2])
        others = {"empty.bin": b"", "left.png": png(n), "z.bin": b"\0"} if n % 3 == 0 else {}
        assert {member["name"]: member["bytes"] for member in row["members"]} == others
        assert item.get("members", {}) == loader[position].get("members", {}) == others
        whole = read_sample(str(shards_of(out)[0]), index[position], "parquet", read_dataset(str(out)).contents)
        assert dict(whole.members) == others | ({"mask.png": row["mask"]["bytes"]} if row["mask"] else {})
        if n == 5:
            assert (row["mask"], row["label"], "mask" in item) == (None, None, False)
        else:
            assert pixels(row["mask"]["bytes"]) == item["mask"].tolist() == mask_ids(n).tolist()
            assert row["label"] == item["target"] == n + 0.3


def test_the_bytes_do_not_depend_on_how_many_images_are_written_at_once(built, tmp_path, monkeypatch):
    out = built("masks")
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 3000)
    monkeypatch.setattr(LOCAL, "write_window", 1000)
    again = build_in_process(out.parent / "in/a.tar", tmp_path / "a", formats=("parquet",), split="none")
    assert shard_checksums(again).items() < shard_checksums(described(out)).items()
    monkeypatch.setattr(fetching, "_SLICE_ROWS", 5)
    build_in_process(out.parent / "in/a.tar", tmp_path / "b", formats=("parquet",), split="none")
    assert parquet_rows(tmp_path / "b") == parquet_rows(out) and verify(tmp_path / "b").ok


def test_the_bytes_are_pinned():
    schema = pa.schema({"image": IMAGE, "key": pa.string(), "ids": pa.list_(pa.int64())})
    groups, page = RowGroups(schema), page_opening(3) + b"abc"
    rest = groups.finish(len(page), pa.table([[{"bytes": b""}], ["k"], [[1, 2]]], schema))
    assert xxh3_64_hexdigest(MAGIC + page + rest + groups.footer({"a": b"b"})) == "d4a273026c22d557"


@given(st.lists(st.lists(st.binary(max_size=200), min_size=1, max_size=4), min_size=1, max_size=17), st.integers(1, 17))
def test_arrow_reads_any_number_of_groups_and_columns(tmp_path_factory, images, columns):
    schema = pa.schema({"image": IMAGE, **{f"c{n}": pa.list_(pa.binary()) for n in range(columns)}})
    groups, data = RowGroups(schema), MAGIC
    for some in images:
        pages = b"".join(page_opening(len(image)) + image for image in some)
        rows = pa.table([[{"bytes": b""}] * len(some), *[[[image] for image in some]] * columns], schema)
        data += pages + groups.finish(len(pages), rows)
    (path := tmp_path_factory.getbasetemp() / "any.parquet").write_bytes(data := data + groups.footer({"a": b""}))
    read = list(read_row_groups(str(path), len(data)))
    assert b"".join(group.data for group in read) == data
    for group, some in zip(read, images, strict=True):
        assert group.rows["image"].to_pylist() == [{"bytes": image, "path": None} for image in some]
        assert group.rows[columns].to_pylist() == [[image] for image in some]
        assert [group.data[at:][: len(image)] for at, image in zip(offsets_in(group.data, some), some)] == some


def test_verify_finds_a_changed_byte_anywhere_and_the_loader_one_in_a_mask(built, tmp_path):
    out = shutil.copytree(built("masks"), tmp_path / "out")
    (shard,), index = shards_of(out), index_rows(out)
    whole, row = (
        shard.read_bytes(),
        next(n for n, entry in enumerate(index) if len(entry["parquet_members"] or []) == 1),
    )

    def cause(at):
        shard.write_bytes(whole[:at] + bytes([whole[at] ^ 0x15]) + whole[at + 1 :])
        (problem,) = verify(out, workers=1).problems
        assert out / problem.file == shard
        return problem.cause

    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for at in (*range(0, 30, 3), *range(30, footer, footer // 15), *range(footer, len(whole), 97), len(whole) - 1):
        cause(at)
    assert "does not match its fingerprint" in cause(index[2]["parquet_offset"] + 50)
    assert "where the index has" in cause(whole.index(index[0]["key"].encode()))
    assert "the mask or another member" in cause(index[row]["parquet_members"][0]["offset"] + 20)
    with pytest.raises(DataError, match="the mask or another member of sample"):
        Dataset(out, format="parquet")[row]


def test_shards_mix_only_if_their_columns_are_the_same():
    old = Contents("single", False, True, "jpg", {"a": FieldType("text", True)}, Masks("grey8", True))

    def mixes(**changes):
        return parquet.FORMAT.can_mix(old, msgspec.structs.replace(old, **changes))

    assert mixes(fields={"a": FieldType("text", False)}, mask=Masks("grey8", False), image_extension="png")
    for changes in ({"fields": {}}, {"fields": {"a": FieldType("json", True)}}, {"mask": None}, {"has_members": True}):
        assert not mixes(**changes)


def test_no_damage_to_a_footer_gets_past_the_reader_as_another_error(built, tmp_path):
    whole, refused = shards_of(built("masks"))[0].read_bytes(), 0
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for at in range(footer, footer + 600, 2):
        (tmp_path / "a").write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
        try:
            list(parquet.FORMAT.read_whole(str(tmp_path / "a"), len(whole)))
        except DataError:
            refused += 1
    assert refused > 200
