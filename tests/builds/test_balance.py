"""Label lists, boxes, targets and --stratify get their shares."""

import json
import random
from collections import Counter

import pytest

from shardwright.transforms.steps import batch
from shardwright.transforms.steps.rows import field_values
from shardwright.transforms.steps.split import balancing
from tests.building import build, index_rows, refusal, splits_by_identity, write_table
from tests.in_process import build_in_process
from tests.pictures import jpeg

pytestmark = pytest.mark.slow

SHARES = {"train": 70, "valid": 20, "test": 10}


def tagged(count, classes=60):
    chance, weights = random.Random(0), [1 / (rank + 1) for rank in range(classes)]
    tags = (sorted({f"c{label}" for label in chance.choices(range(classes), weights, k=4)}) for _ in range(count))
    return [{"image": f"{n}.jpg", "picture": n, "labels": own, "shop": n // 3} for n, own in enumerate(tags)]


def built(tmp_path, lines, out="out", **settings):
    build_in_process(write_table(tmp_path / "in" / "samples.jsonl", lines), tmp_path / out, **settings)
    return [row | json.loads(row["fields"] or "{}") for row in index_rows(tmp_path / out)]


def counted(rows, values_of):
    counts = Counter((value, row["split"]) for row in rows for value in values_of(row))
    return counts, Counter(value for row in rows for value in values_of(row))


def points_off(rows, column):
    counts, totals = counted(rows, lambda row: row[column])
    assert all(counts[label, "train"] for label in totals)
    worst = [
        max(abs(100 * counts[label, split] / total - share) for split, share in SHARES.items())
        for label, total in totals.items()
        if total >= 30
    ]
    return sum(worst) / len(worst)


def assert_exact(rows, values_of):
    counts, totals = counted(rows, values_of)
    for value, total in totals.items():
        assert all(abs(counts[value, split] - total * share / 100) < 1 for split, share in SHARES.items()), value


def test_lists_get_their_shares_whatever_the_buckets_and_the_order_of_lines(tmp_path, monkeypatch):
    lines = tagged(900)
    assert points_off(built(tmp_path, lines), "labels") < 1
    monkeypatch.setattr(batch, "ROWS_PER_BUCKET", 300)
    built(tmp_path, lines[::-1], "again")
    assert splits_by_identity(tmp_path / "again") == splits_by_identity(tmp_path / "out")


@pytest.mark.parametrize("group_by", [None, "shop"])
def test_in_several_pools_every_class_reaches_train(tmp_path, monkeypatch, group_by):
    monkeypatch.setattr(balancing, "POOL_UNITS", 200)
    lines = tagged(900, classes=300)
    rows = built(tmp_path, lines, group_by=group_by)
    assert len(rows) == 900 and points_off(rows, "labels") < 4
    monkeypatch.setattr(batch, "ROWS_PER_BUCKET", 300)
    built(tmp_path, lines, "again", group_by=group_by)
    assert splits_by_identity(tmp_path / "again") == splits_by_identity(tmp_path / "out")


@pytest.mark.parametrize(("group_by", "together"), [(None, "fingerprint"), ("shop", "shop")])
def test_lists_with_copies_groups_and_an_earlier_build(tmp_path, group_by, together):
    lines = tagged(900)
    for line in lines[1::30]:
        line["picture"] -= 1
    built(tmp_path, lines[:299], "first", split="50/25/25", group_by=group_by)
    rows = built(tmp_path, lines, split="70/20/10", previous=str(tmp_path / "first"))
    assert splits_by_identity(tmp_path / "out").items() >= splits_by_identity(tmp_path / "first").items()
    assert len({(row[together], row["split"]) for row in rows}) == len({row[together] for row in rows})
    assert len(rows) == 900 and points_off(rows, "labels") < 1.5


def test_boxes_are_counted_and_not_only_their_images(tmp_path):
    chance = random.Random(1)
    boxes = [
        (image, label)
        for image in range(300)
        for label in chance.sample(range(10), 2)
        for _ in range(chance.choice([1, 1, 1, 2, 12]))
    ]
    for image in range(300):
        (tmp_path / f"{image}.jpg").write_bytes(jpeg(image))
    lines = [f"{image}.jpg,c{label},0.{n:04d},0.1,0.9,0.9" for n, (image, label) in enumerate(boxes)]
    (tmp_path / "boxes.csv").write_text("\n".join(["image,label,xmin,ymin,xmax,ymax", *lines]))
    dataset = build_in_process(tmp_path / "boxes.csv", tmp_path / "out")
    assert (off := points_off(index_rows(tmp_path / "out"), "box_labels")) < 1.5
    assert any(f"are {off:.1f} points off their shares of boxes" in note for note in dataset["notes"])


def people(count):
    chance = random.Random(2)
    return [
        {
            "image": f"{n}.jpg",
            "picture": n,
            "label": "rare" if n == 0 else chance.choice("ab"),
            "site": chance.choice(["north", "north", "south", "east", None]),
            "weight": chance.lognormvariate(4, 1),
            "drugs": chance.sample("wxyz", chance.randrange(3)),
        }
        for n in range(count)
    ]


def test_stratify_by_a_field_with_missing_values_together_with_the_label(tmp_path):
    rows = built(tmp_path, people(300), stratify=("Site", "label"))
    assert_exact(rows, lambda row: [(row.get("site"), row["label"]), row.get("site"), row["label"]])
    assert "north" in (tmp_path / "out/report.html").read_text().partition('id="strata"')[2]


def test_stratify_by_numbers_and_lists_keeps_every_class_in_train(tmp_path):
    rows = built(tmp_path, people(300), stratify=("weight", "drugs"))
    ranks = {weight: rank for rank, weight in enumerate(sorted(row["weight"] for row in rows))}
    assert_exact(rows, lambda row: [ranks[row["weight"]] // 30])
    assert points_off(rows, "drugs") < 1.5
    assert splits_by_identity(tmp_path / "out")["0.jpg"] == "train"


def test_a_target_stratifies_by_its_quantiles_from_a_bounded_sample(tmp_path, monkeypatch):
    lines = [{"image": line["image"], "picture": line["picture"], "target": line["weight"]} for line in people(300)]
    rows = sorted(built(tmp_path, lines), key=lambda row: row["target"])
    assert_exact([row | {"decile": rank // 30} for rank, row in enumerate(rows)], lambda row: [row["decile"]])
    monkeypatch.setattr(field_values, "QUANTILE_SAMPLES", 50)
    built(tmp_path, lines, "sampled")
    monkeypatch.setattr(batch, "ROWS_PER_BUCKET", 100)
    built(tmp_path, lines[::-1], "again")
    assert splits_by_identity(tmp_path / "again") == splits_by_identity(tmp_path / "sampled")


def test_a_mistyped_field_lists_the_fields(tmp_path):
    table = write_table(tmp_path / "samples.jsonl", people(10))
    message = refusal(table, "-o", tmp_path / "out", "--stratify", "label,sight", status=2)
    assert "--stratify sight: no sample has this field. The fields are: label, drugs, site, weight." in message


@pytest.mark.parametrize("grouping", [(), ("--group-by", "shop")])
def test_the_local_pool_keeps_the_rows_that_bypass_the_search(tmp_path, grouping):
    """Rejects and recalled samples go to another step than the rest, and their scratch files have to last."""
    lines = [*tagged(60), {"image": "gone.jpg", "labels": ["c0"], "shop": 0}]
    built(tmp_path, lines[:30], "first", resize=8, group_by="shop" if grouping else None)
    table = write_table(tmp_path / "in" / "samples.jsonl", lines)
    dataset = build(table, "-o", tmp_path / "out", "--previous", tmp_path / "first", "--workers", 1, *grouping)
    assert (dataset["rejects"]["by_reason"], dataset["changes"]["kept"]) == ({"missing": 1}, 30)
