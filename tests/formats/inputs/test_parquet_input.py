"""A build's Parquet shards as input."""

import shutil

import pyarrow.parquet as pq
import pytest

from shardwright.storage.errors import DataError, UsageError
from tests.building import build, described, shard_checksums
from tests.formats.inputs.reading import plan_of, read_rows, stored_bytes
from tests.formats.outputs.parquet_builds import KINDS, parquet_build, parquet_rows, shards_of

_ALIKE = (
    "identity",
    "given_split",
    "label_kind",
    "classes",
    "class_ids",
    "captions",
    "target",
    "target_field",
    "reason",
)


@pytest.fixture
def built(tmp_path_factory):
    return lambda kind: parquet_build(tmp_path_factory, kind)


def told(rows):
    """A missing field and a null one are the same."""
    return [
        [row[name] for name in _ALIKE]
        + [[round(edge, 6) for edge in row["boxes"] or []], row["path"] and stored_bytes(row), row["members_hash"]]
        + [{name: value for name, value in row["fields"].items() if value is not None}]
        for row in rows
    ]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "awkward"])
def test_they_give_what_the_tars_give_also_without_the_rest_of_the_build(built, kind, tmp_path):
    out = built(kind)
    alone = shutil.copytree(out / "parquet", tmp_path / "download")
    expected = told(read_rows(out, kind="tar"))
    for rows in (read_rows(out, kind="parquet"), read_rows(out / "parquet"), read_rows(alone)):
        assert told(rows) == expected


def test_a_build_from_them_has_the_same_rows(built, tmp_path):
    out = built("masks")
    shutil.copytree(out / "parquet", tmp_path / "download")
    first = build(tmp_path / "download", "-o", tmp_path / "first", "--to", "parquet")
    assert parquet_rows(tmp_path / "first") == parquet_rows(out)
    # Only a build with tar shards lists the members' names.
    assert first["contents"] | {"member_names": ["empty.bin", "left.png", "z.bin"]} == described(out)["contents"]
    assert shard_checksums(build(tmp_path / "first", "-o", tmp_path / "next", "--to", "parquet")) == shard_checksums(
        first
    )


def test_options_choose_among_the_columns(built):
    out = built("single")
    rows = [row for row in read_rows(out, kind="parquet", target="weight", caption_field="note") if not row["reason"]]
    assert {row["identity"]: (row["target"], row["captions"]) for row in rows} == {
        f"s{n}": (n / 4, ["odd"] if n % 2 else None) for n in range(30)
    }
    assert not any(row["captions"] for row in read_rows(out, kind="parquet", drop_fields=("caption",)))
    with pytest.raises(UsageError, match=r"--label colour: .* only: .*weight"):
        plan_of(out, kind="parquet", label="colour")


def test_a_split_of_any_name_keeps_it_and_the_class_names(built, tmp_path):
    (tmp_path / "fold0").mkdir()
    shutil.copy(built("single") / "parquet/classes.json", tmp_path)
    shutil.copy(shards_of(built("single"))[0], tmp_path / "fold0/birds-fold0-00007.parquet")
    rows = [row for row in read_rows(tmp_path) if not row["reason"]]
    assert {row["given_split"] for row in rows} == {"fold0"} and all(row["classes"] for row in rows)


def test_a_shard_that_was_saved_anew_is_a_table_and_a_damaged_one_an_error(built, tmp_path):
    shard = shards_of(built("bare"))[0]
    pq.write_table(pq.ParquetFile(shard).read(), path := tmp_path / shard.name)
    assert plan_of(path).kinds == ["table"]
    with pytest.raises(DataError, match="--from table"):
        plan_of(path, kind="parquet")
    path.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(DataError, match="cut off"):
        read_rows(path)
    path.write_bytes(b"PAR1" + bytes(30) + shard.read_bytes()[34:])
    with pytest.raises(DataError, match="is damaged at byte 0"):
        read_rows(path)
