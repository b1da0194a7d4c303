"""Seeded days of adds, removals, relabels, changed images and kills, against a record that the test keeps itself."""

import io
import json
import random
from collections import Counter
from itertools import count
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from shardwright.pipelines import diff, verify
from shardwright.storage import store_for
from tests.building import build, described
from tests.killing import Moment, build_until
from tests.pictures import encoded
from tests.real_readers import read_with_mxnet, read_with_tensorflow, read_with_webdataset
from tests.servers import MINIO

SHARD_SIZE, MOST_SMALL_SHARDS = 12, 8
_BITS = 1 << np.arange(16).reshape(4, 4)


class Photo(NamedTuple):
    identity: str
    label: str
    #: What its pixels show, and a change in the middle of the file that leaves its size and both ends alone.
    number: int
    retouched: int = 0

    def image(self):
        blocks = Image.fromarray(self.number & _BITS > 0).convert("RGB").resize((64, 64), Image.Resampling.NEAREST)
        padding = bytes(self.number % 2 * 5000 + 1100)
        return encoded(blocks, "JPEG", comment=padding + b"%04d" % self.retouched + padding)


def number_in(image):
    return int(_BITS[np.asarray(Image.open(io.BytesIO(image)).convert("L").resize((4, 4), Image.BOX)) > 127].sum())


class Collection:
    """The input: class folders, or a table that names the classes."""

    def __init__(self, url, dice, has_table, size):
        self.url, self._dice, self._has_table = url, dice, has_table
        self.photos, self._stored, self._gone = {}, {}, {}
        self._numbers, self._labels = count(1), ["cat", "dog", "owl"]
        self._add(size)
        self._store()

    @property
    def location(self):
        return f"{self.url}/list.jsonl" if self._has_table else self.url

    def _labelled(self, name, label):
        return {"identity": f"{'images' if self._has_table else label}/{name}", "label": label}

    def _add(self, photos):
        for number in (next(self._numbers) for _ in range(photos)):
            name = f"{number}.jpg"
            self.photos[name] = Photo(**self._labelled(name, self._dice.choice(self._labels)), number=number)

    def pass_a_day(self, day):
        dice = self._dice
        if day % 9 == 2:
            self._labels.append(f"ant {day}")  # It sorts before the others.
        if day % 10 == 5:
            return
        # Days that only add let small shards pile up.
        for name in dice.sample(sorted(self.photos), 0 if 10 <= day < 22 and day % 6 else 5):
            photo, edit = self.photos[name], dice.choice(["remove", "remove", "relabel", "relabel", "new", "retouch"])
            if edit == "remove":
                self._gone[name] = self.photos.pop(name)
            elif edit == "relabel":
                label = dice.choice([label for label in self._labels if label != photo.label])
                self.photos[name] = photo._replace(**self._labelled(name, label))
            else:
                new = {"number": next(self._numbers)} if edit == "new" else {"retouched": photo.retouched + 1}
                self.photos[name] = photo._replace(**new)
        if self._gone and dice.random() < 0.3:
            name = dice.choice(sorted(self._gone))
            self.photos[name] = self._gone.pop(name)
        self._add(dice.randint(1, 6))
        self._store()

    def _store(self):
        store, now = store_for(self.url), {photo.identity: photo.image() for photo in self.photos.values()}
        store.delete(f"{self.url}/{path}" for path in self._stored.keys() - now.keys())
        for path, image in now.items() - self._stored.items():
            store.put(f"{self.url}/{path}", image)
        self._stored = now
        if self._has_table:
            lines = [json.dumps({"image": photo.identity, "label": photo.label}) for photo in self.photos.values()]
            self._dice.shuffle(lines)
            store.put(self.location, "\n".join(lines).encode())


def copy_of(out, folder):
    """What a reader that follows dataset.json gets."""
    dataset = json.loads(text := store_for(out).read(f"{out}/dataset.json"))
    files = [file for split in dataset["splits"].values() for some in split["shards"].values() for file in some]
    files += [*dataset["files"], *(file for split in dataset["splits"].values() for file in split["index"])]
    for path in (file["path"] for file in files):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(store_for(out).read(f"{out}/{path}"))
    (folder / "dataset.json").write_bytes(text)
    return folder


def read_back(copy):
    """Each sample's split, tar shard, identity, class and image. All formats have to agree."""
    dataset, samples = described(copy), []
    for split in dataset["splits"]:
        tar = read_with_webdataset(copy, split)
        found = [(json.loads(one["json"])["identity"], int(one["cls"]), one["jpg"]) for one in tar]
        if "tfrecord" in dataset["formats"]:
            records = read_with_tensorflow(copy, split)
            assert [(one["identity"][0].decode(), *one["label"], *one["image"]) for one in records] == found
        samples += [
            (split, one["__url__"].removeprefix(f"{copy}/"), identity, dataset["classes"][str(label)], image)
            for one, (identity, label, image) in zip(tar, found)
        ]
    return samples


def changes_between(old, new, is_resized):
    """By file name: the kinds, as diff should tell them. A photo that changed both its path and its bytes is new."""
    changes = {(name, "removed") for name in old.keys() - new} | {(name, "added") for name in new.keys() - old}
    for name in old.keys() & new:
        # Resizing drops the comment, and with it the retouching.
        is_other = old[name].number != new[name].number if is_resized else old[name].image() != new[name].image()
        kinds = ["relabelled"] * (old[name].label != new[name].label) + ["image"] * is_other
        is_lost = "image" in kinds and old[name].identity != new[name].identity
        changes |= {(name, kind) for kind in (["removed", "added"] if is_lost else kinds)}
    return changes


class Record:
    """All that has been seen in OUT, and what must therefore hold from now on."""

    def __init__(self, out, folder, is_resized):
        self.out, self._copies, self._is_resized = out, (folder / f"copy{n}" for n in count()), is_resized
        self.photos, self.copy, self._shards = None, None, {}
        #: The inputs of the builds since the last dataset that was seen. A killed build may yet be completed.
        self.tried = []
        self._splits, self._class_ids, self._bytes = {}, {}, {}
        self.seen = Counter()

    def _as_stored(self, photos):
        shown = {one.identity: one.number if self._is_resized else one.image() for one in photos.values()}
        return sorted((one.identity, one.label, shown[one.identity]) for one in photos.values())

    def check(self, *, was_killed):
        assert verify(self.out, workers=1).problems == []
        samples = read_back(copy := copy_of(self.out, next(self._copies)))
        held = sorted((name, label, number_in(data) if self._is_resized else data) for *_, name, label, data in samples)
        is_old = was_killed and described(copy)["digest"] == described(self.copy)["digest"]
        possible = [self.photos] if is_old else self.tried if was_killed else self.tried[-1:]
        photos = next((photos for photos in reversed(possible) if self._as_stored(photos) == held), None)
        assert photos, set(held) ^ set(self._as_stored(possible[-1]))
        self.seen["whole run" if not was_killed else "old after a kill" if is_old else "new after a kill"] += 1
        self._check_splits(samples, photos, described(copy)["classes"])
        self._check_shards(samples, copy)
        if self.copy:
            listed = diff(self.copy, self.out).changes()
            told = {((new or old).identity.rpartition("/")[2], kind) for kinds, old, new in listed for kind in kinds}
            assert told == changes_between(self.photos, photos, self._is_resized)
            if len(self.tried) == 1 and described(copy)["digest"] != described(self.copy)["digest"]:
                changes, counts = described(copy)["changes"], Counter(kind for _, kind in told)
                assert (changes["added"], changes["removed"]) == (counts["added"], counts["removed"])
        if not was_killed:
            files = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
            assert {url.removeprefix(f"{self.out}/") for url in store_for(self.out).walk(self.out)} == files
        self.photos, self.copy = photos, copy
        self.tried = self.tried if was_killed else []

    def _check_splits(self, samples, photos, classes):
        """An image keeps its split under any name, and a name with any image, also after an absence."""
        by_identity = {photo.identity: photo for photo in photos.values()}
        for split, _, identity, _, _ in samples:
            image = by_identity[identity][2:]
            assert split == self._splits.get(image, self._splits.get(identity, split)), identity
            self._splits[image] = self._splits[identity] = split
        assert all(self._class_ids.setdefault(name, number) == number for number, name in classes.items())

    def _check_shards(self, samples, copy):
        shards, dataset = {}, described(copy)
        for _, shard, identity, _, _ in samples:
            shards.setdefault(shard, []).append(identity.rpartition("/")[2])
        for shard, names in self._shards.items():
            is_touched = any(photos.get(name) != self.photos[name] for photos in self.tried for name in names)
            self.seen["kept" if shard in shards else "replaced" if is_touched else "merged"] += 1
            assert shard in shards or is_touched or 2 * len(names) < SHARD_SIZE, shard
        self._shards = shards
        for files in (files for split in dataset["splits"].values() for files in split["shards"].values()):
            assert sum(2 * file["samples"] < SHARD_SIZE for file in files) <= MOST_SMALL_SHARDS
            for file in files:
                data = (copy / file["path"]).read_bytes()
                assert self._bytes.setdefault(file["path"], data) == data and file["samples"] <= SHARD_SIZE


def live_through(days, kills, folder, *, seed, formats, bucket=None, has_table=False, resize=False):
    """kills: the moment for each day that has one. After a kill, the day's build may or may not be run again."""
    dice, root = random.Random(seed), bucket.url if bucket else folder
    collection, record = Collection(f"{root}/in", dice, has_table, 60), Record(f"{root}/out", folder, resize)
    arguments = [collection.location, "-o", record.out, "--append", "--to", formats, "--shard-size", SHARD_SIZE]
    arguments += ["--workers", 2, *(["--resize", 32] if resize else [])]
    for day in range(days):
        if day:
            collection.pass_a_day(day)
        record.tried.append(dict(collection.photos))
        if day in kills:
            record.check(was_killed=(was_killed := build_until(kills[day], arguments, bucket)))
            if not was_killed or (dice.random() < 0.5 and day < days - 1):
                continue
        build(*arguments)
        record.check(was_killed=False)
    return record


def test_three_days_and_a_kill(tmp_path):
    record = live_through(3, {1: Moment(True, 6)}, tmp_path, seed=1, formats="tar")
    assert record.seen["old after a kill"] and record.seen["kept"] and record.seen["replaced"]


MONTHS = {
    "disk": {"formats": "tar,tfrecord,recordio"},
    "disk, resized from a table": {"formats": "tar", "has_table": True, "resize": True},
    "minio": {"formats": "tar,tfrecord"},
    "gcs": {"formats": "tar,tfrecord", "resize": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [MINIO if name == "minio" else name for name in MONTHS])
def test_thirty_days(name, request, tmp_path):
    dice, options = random.Random(name), MONTHS[name]
    bucket = None if name.startswith("disk") else request.getfixturevalue(name)
    moments = [Moment(False, dice.randrange(12)) for _ in range(3)]
    moments += [Moment(True, 5 * step + dice.randrange(5)) for step in range(12)]
    kills = dict(zip(dice.sample(range(1, 30), len(moments)), moments))

    record = live_through(30, kills, tmp_path, seed=name, bucket=bucket, **options)

    print(record.seen)
    assert all(record.seen[what] for what in ("old after a kill", "new after a kill", "kept", "replaced")), record.seen
    if "recordio" in options["formats"]:
        images = sorted(sample["image"] for sample in read_with_mxnet(record.copy))
        assert images == sorted(photo.image() for photo in record.photos.values())
