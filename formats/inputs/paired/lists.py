"""The splits that lists of images and settings files give."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from shardwright.formats.inputs.paired.inventory import Inventory, key_of, lies_in
from shardwright.formats.inputs.reading.files import is_picture_name, read_text
from shardwright.formats.sample import Reason, SampleRow, reject
from shardwright.formats.split_names import TRAIN, TRAIN_AND_VALID, held_out_rank, told_apart, usual_split
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

#: An image's folder and key.
Place = tuple[str, str]
#: In place of a split: the input has its splits, and the image is in none.
IN_NO_SPLIT = ""


def give_split(sample: SampleRow, split: str | None) -> SampleRow:
    sample.given_split = split or None
    if split == IN_NO_SPLIT:
        reject(sample, Reason.NOT_SELECTED, "it is in none of the splits that the input lists")
    return sample


class Selection:
    def __init__(self, inventory: Inventory, images: Mapping[str, list[str]]) -> None:
        self._inventory, self.images = inventory, images
        #: By folder, in step with its images.
        self.keys = {folder: list(map(key_of, names)) for folder, names in images.items()}
        self._given: dict[str, dict[str, str]] = defaultdict(dict)
        # Below these folders the training images are spelled out, so any others are left out on purpose.
        self._complete: list[str] = []
        self.notes: list[str] = []
        #: The lists and settings files that were read.
        self.used: set[str] = set()
        #: For each image that is listed and is not there: its name, the list and the line's number.
        self.missing: dict[str, tuple[str, int]] = {}

    @cached_property
    def _folders_by_key(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for folder, keys in self.keys.items():
            for key in set(keys):
                found[key].append(folder)
        return found

    def in_folder(self, top: str) -> set[Place]:
        below = [folder for folder in self.images if lies_in(folder, top)]
        return {(folder, key) for folder in below for key in self.keys[folder]}

    def in_list(self, url: str, split: str) -> set[Place]:
        """The images that its lines name. A line may go on after the name, and its folders may be another machine's."""
        found, missing, has_more = set(), {}, False
        for number, line in enumerate(read_text(url).replace("\\", "/").splitlines(), 1):
            if line := line.strip():
                if place := self._find(line, url, split):
                    found.add(place)
                elif place := self._find(line.split()[0], url, split):
                    found.add(place)
                    self.notes += [] if has_more else [f"Of the lines of {url}, only the images' names are read."]
                    has_more = True
                else:
                    missing[line] = url, number
        if found or not missing:
            self.used.add(url)
            self.missing = missing | self.missing
        return found

    def in_lists(self, lists: Mapping[str, str]) -> dict[str, set[Place]]:
        """The images of each split, from the split of each list. trainval adds to train what no other list has."""
        apart, splits = told_apart(lists), defaultdict[str, set[Place]](set)
        for url, split in lists.items():
            splits[apart.get(paths.name(url), split)] |= self.in_list(url, split)
        splits[TRAIN] |= splits.pop(TRAIN_AND_VALID, set()).difference(*splits.values())
        return splits

    def _find(self, written: str, url: str, split: str) -> Place | None:
        inner, _, name = written.rpartition("/")
        key = key_of(name) if "." in name and is_picture_name(name) else name
        folders = self._folders_by_key.get(key, [])
        if len(folders) > 1:
            fit = {folder: self._fit(folder, inner, url, split) for folder in folders}
            folders = sorted(folders, key=fit.__getitem__, reverse=True)
            if fit[folders[0]] == fit[folders[1]]:
                raise UsageError(
                    f"{url}: {written} may be the image in {folders[0]} or the one in {folders[1]}.\n"
                    "Give the folder that is meant with --images."
                )
        return (folders[0], key) if folders else None

    def _fit(self, folder: str, inner: str, url: str, split: str) -> tuple[int, int, bool]:
        parts = folder.split("/")
        tail = os.path.commonprefix([parts[::-1], inner.split("/")[::-1]])  # noqa: RUF071
        head = os.path.commonprefix([parts, paths.parent(url).split("/")])  # noqa: RUF071
        return len(tail), len(head), self._inventory.split_of(folder) == split

    def give(self, splits: Mapping[str, set[Place]], source: str, below: Iterable[str], *, only: bool = False) -> None:
        """An image in two of the splits goes to the more held-out one. One that already has a split keeps it.

        Other images below the folders are left out if train is among the splits, or with `only`.
        """
        splits = {split: splits[split] for split in sorted(splits, key=held_out_rank, reverse=True) if splits[split]}
        chosen: dict[Place, str] = {}
        for at, (split, places) in enumerate(splits.items()):
            if same := next((other for other in list(splits)[:at] if splits[other] == places), None):
                self.notes.append(f"{source} gives the same images for {same} and {split}; they are read as {same}.")
                continue
            if shared := len(places & chosen.keys()):
                self.notes.append(f"{source} gives {shared:,} images of {split} for another split too; {split} wins.")
            chosen |= dict.fromkeys(places, split)
        if overruled := sum(
            self._given[folder].setdefault(key, split) != split for (folder, key), split in chosen.items()
        ):
            self.notes.append(f"{source} has {overruled:,} images in another split than the one that they keep.")
        if chosen:
            self.notes.append(f"Splits come from {source}.")
        if only or TRAIN in map(usual_split, splits):
            self._complete += below

    def splits_in(self, folder: str, own_split: str | None) -> tuple[dict[str, str], str | None]:
        """The splits of a folder's listed images by key, and the split of its others."""
        given = self._given.get(folder, {})
        is_complete = any(lies_in(folder, top) for top in self._complete)
        return given, IN_NO_SPLIT if is_complete and (given or not own_split) else own_split
