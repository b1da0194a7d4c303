"""Scheduled builds: what an earlier build settled stays settled."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.building import build, index_rows, refusal, splits_by_identity, write_table, write_tree
from tests.in_process import build_in_process
from tests.pictures import jpeg

COUNTS = ("kept", "added", "removed", "remembered", "renamed")


def lines(numbers, **more):
    return [{"image": f"{n}.jpg", "picture": n, "label": "mz"[n % 2], "shop": n // 4, **more} for n in numbers]


def day(tmp_path, number, rows, *options):
    table = write_table(tmp_path / "in" / "samples.jsonl", rows)
    out = tmp_path / "builds" / f"day{9 - number}"
    dataset = build(table, "-o", out, "--previous", tmp_path / "builds" / "*", *options)
    return dataset, splits_by_identity(out)


def test_samples_keep_their_split_through_absence_renaming_and_a_new_seed(tmp_path):
    first, before = day(tmp_path, 1, lines(range(100)))
    assert first["changes"] is None

    second, _ = day(tmp_path, 2, lines(range(0, 100, 2)) + lines(range(100, 110), label="a"), "--seed", 1)
    assert second["classes"] == {"0": "m", "1": "z", "2": "a"}
    assert [second["changes"][name] for name in ("kept", "added", "removed")] == [50, 10, 50]
    day(tmp_path, 3, lines(range(0, 100, 2)), "--seed", 2)

    rows = lines(range(100)) + lines(range(200, 300))
    for row in rows[:30]:
        row["image"] = "renamed/" + row["image"]
    last, after = day(tmp_path, 4, rows, "--seed", 3, "--resize", 8)
    assert {name.removeprefix("renamed/"): split for name, split in after.items()}.items() >= before.items()
    assert Counter(after.values()) == {"train": 140, "valid": 40, "test": 20}
    assert last["classes"] == second["classes"]
    assert [last["changes"][name] for name in COUNTS] == [50, 150, 0, 50, 15]


def test_a_moved_image_counts_once_and_a_copy_is_an_addition(tmp_path):
    def named(**pictures):
        return [{"image": f"{name}.jpg", "label": name[0], "picture": number} for name, number in pictures.items()]

    day(tmp_path, 1, named(a0=0, a1=1, a2=2, a3=3, a4=4, a5=5, a6=5))
    # Moved; moved and copied; replaced, with its old image under a new name; removed; two copies that became one.
    second, _ = day(tmp_path, 2, named(b0=0, b1=1, c1=1, a2=20, b2=2, a4=4, b5=5))
    assert [second["changes"][name] for name in COUNTS] == [5, 2, 2, 2, 3]


def test_new_samples_restore_a_changed_ratio(tmp_path):
    _, before = day(tmp_path, 1, lines(range(20)))
    _, after = day(tmp_path, 2, lines(range(100)), "--split", "50/25/25")
    assert after.items() >= before.items()
    assert sorted(Counter(after.values()).values()) == [25, 25, 50]


def test_a_known_image_outranks_the_name_it_is_saved_under(tmp_path):
    _, before = day(tmp_path, 1, lines(range(20)))
    in_train, in_test = (next(name for name in before if before[name] == split) for split in ("train", "test"))
    rows = {row["image"]: row for row in lines(range(20))}
    rows[in_train]["picture"] = jpeg(rows.pop(in_test)["picture"])
    assert day(tmp_path, 2, rows.values())[1][in_train] == "test"


def test_a_new_copy_given_to_another_split_is_dropped(tmp_path):
    rows = lines(range(5), split="train") + lines(range(5, 8), split="test")
    _, before = day(tmp_path, 1, rows)
    dataset, after = day(tmp_path, 2, [*rows, rows[0] | {"image": "copy.jpg", "split": "test"}])
    assert (after, dataset["rejects"]["by_reason"]) == (before, {"copy-in-other-split": 1})


def test_a_group_is_remembered_when_all_its_members_are_new(tmp_path):
    day(tmp_path, 1, lines(range(80)), "--group-by", "shop")
    day(tmp_path, 2, lines(range(8)), "--group-by", "shop")
    day(
        tmp_path,
        3,
        [row | {"shop": row["shop"] - 100} for row in lines(range(400, 480))],
        "--group-by",
        "shop",
        "--seed",
        5,
    )
    first, last = (
        {row["group"]: row["split"] for row in index_rows(tmp_path / "builds" / n)} for n in ("day8", "day6")
    )
    assert first == last


def test_grouping_what_was_not_grouped_before_fails_rather_than_leaks(tmp_path):
    day(tmp_path, 1, lines(range(80)))
    options = "-o", tmp_path / "out", "--previous", tmp_path / "builds/day8", "--group-by", "shop"
    assert "group-in-other-split" in refusal(tmp_path / "in/samples.jsonl", *options)


def test_the_scheduled_command_can_run_twice_on_one_day(tmp_path):
    day(tmp_path, 1, lines(range(10)))
    command = tmp_path / "in/samples.jsonl", "-o", tmp_path / "builds/{date}", "--previous", tmp_path / "builds/*"
    first, second = build(*command), build(*command)
    assert first["out"] == str(tmp_path / "builds" / datetime.now(UTC).date().isoformat())
    assert (first["status"], second["status"]) == ("built", "unchanged")


def test_previous_has_to_be_a_build_that_is_not_inside_out(tmp_path):
    day(tmp_path, 1, lines(range(10)))
    table, earlier = tmp_path / "in/samples.jsonl", tmp_path / "builds/day8"
    assert "no finished build" in refusal(table, "-o", tmp_path / "out", "--previous", tmp_path / "in")
    assert "may not hold" in refusal(table, "-o", earlier.parent, "--previous", earlier, "--overwrite", status=2)


def test_an_earlier_index_that_still_parses_but_was_altered_is_refused(tmp_path):
    day(tmp_path, 1, lines(range(10)))
    index = tmp_path / "builds/day8/index"
    (index / "test-00000.parquet").write_bytes((index / "train-00000.parquet").read_bytes())
    message = refusal(tmp_path / "in/samples.jsonl", "-o", tmp_path / "out", "--previous", index.parent)
    assert "test-00000.parquet does not match its checksum" in message


def labels_by_folder(out):
    return {row["identity"].split("/")[-2]: row["label"] for row in index_rows(out)}


def test_numbered_folders_keep_the_ids_that_they_had_as_names(tmp_path):
    """The first build takes the folders for names, as 0.2.0 did."""
    tree = write_tree(tmp_path / "in", {"007": 3, "10": 3, "3": 3})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardwright.formats.inputs.folder.roles._LARGEST_NUMBER", -1)
        first = build_in_process(tree, tmp_path / "first")
    assert first["classes"] == {"0": "007", "1": "10", "2": "3"}
    write_tree(tree, {"1": 3, "10": 1}, start=100)
    second = build_in_process(tree, tmp_path / "second", previous=str(tmp_path / "first"))
    assert second["classes"] == first["classes"] | {"3": "1"} and not second["bare_labels"]
    assert labels_by_folder(tmp_path / "second") == {"007": 0, "10": 1, "3": 2, "1": 3}
    assert splits_by_identity(tmp_path / "second").items() >= splits_by_identity(tmp_path / "first").items()


def test_numbered_folders_stay_bare_when_their_gap_is_filled(tmp_path):
    tree = write_tree(tmp_path / "in", {"00": 3, "02": 3})
    assert build_in_process(tree, tmp_path / "first")["bare_labels"]
    write_tree(tree, {"01": 3}, start=100)
    assert build_in_process(tree, tmp_path / "second", previous=str(tmp_path / "first"))["bare_labels"]
    assert labels_by_folder(tmp_path / "second") == {"00": 0, "01": 1, "02": 2}
    with pytest.raises(Exception, match="cannot be matched"):
        build_in_process(
            write_tree(tmp_path / "named", {"cat": 3, "dog": 3}), tmp_path / "third", previous=str(tmp_path / "first")
        )
