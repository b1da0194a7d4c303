"""Class names that differ only in case or spacing."""

import pytest

from shardwright.storage.errors import UsageError
from tests.building import write_table, write_tree
from tests.in_process import build_in_process


def table_of(folder, labels):
    lines = [{"image": f"{n}.jpg", "picture": n, "label": label} for n, label in enumerate(labels)]
    return write_table(folder / "in/table.jsonl", lines)


def names_of(dataset):
    return sorted(dataset["classes"].values())


def test_the_printed_map_merges_them(tmp_path):
    table = table_of(tmp_path, ["ANGER", "anger", "Anger", "Sea_Lion", "sea lion", "fear"])
    with pytest.raises(UsageError, match="only in letter case or spacing") as raised:
        build_in_process(table, tmp_path / "OUT")
    class_map = tmp_path / "map.csv"
    class_map.write_text("\n".join(str(raised.value).splitlines()[2:-1]))
    assert names_of(build_in_process(table, tmp_path / "OUT", class_map=str(class_map))) == [
        "anger",
        "fear",
        "sea lion",
    ]


def test_a_map_that_leaves_some_still_stops(tmp_path):
    table, class_map = table_of(tmp_path, ["Cat", "cat", "Dog", "dog"]), tmp_path / "map.csv"
    class_map.write_text("Cat,cat\n")
    with pytest.raises(UsageError, match="'Dog' and 'dog'"):
        build_in_process(table, tmp_path / "OUT", class_map=str(class_map))
    class_map.write_text("Cat,cat\nDog,Dog\ndog,dog\n")
    assert names_of(build_in_process(table, tmp_path / "OUT", class_map=str(class_map))) == ["Dog", "cat", "dog"]


def test_folders_of_two_splits(tmp_path):
    root = write_tree(tmp_path / "in", {"train/Cat": 1, "train/Dog": 1, "test/cat": 1, "test/dog": 1})
    with pytest.raises(UsageError, match="'Cat' and 'cat'"):
        build_in_process(root, tmp_path / "OUT")


@pytest.mark.parametrize("to", ["tfrecord", "tar", "recordio", "parquet"])
def test_once_kept_apart_they_stay_apart(tmp_path, to):
    names = ["Cardigan", "cardigan"]
    table, first = table_of(tmp_path, names), tmp_path / "first"
    assert names_of(build_in_process(table, first, class_map="none", formats=(to,))) == names
    assert names_of(build_in_process(table, tmp_path / "next", previous=str(first))) == names
    assert names_of(build_in_process(first, tmp_path / "again")) == names


def test_letters_and_signs_tell_classes_apart(tmp_path):
    names = ["A", "B", "B-", "a", "x-1", "x_1"]
    assert names_of(build_in_process(table_of(tmp_path, names), tmp_path / "OUT")) == names
