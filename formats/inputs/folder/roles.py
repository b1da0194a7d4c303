"""What the folders of an image tree mean: splits, classes, or nothing."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from shardwright.formats.split_names import TRAIN, nearest_split, split_named, split_of_file, split_of_folder

_CONTAINER = re.compile(r"(jpeg|raw|all)?[-_ ]?(images|imgs|img|photos|pictures|data|dataset|unlabell?ed)")
_WHOLE_SET = re.compile(r"(?<![a-z])(images?|imgs?|photos|data)(?![a-z])|dataset", re.IGNORECASE)
_NOT_FOR_TRAINING = re.compile(r"(?<![a-z])(test|pred(ict(ions?)?)?|inference)(?![a-z])", re.IGNORECASE)
_SPLIT_WORD = re.compile(r"train(ing)?|e?val(id(ation|ate)?)?|test(ing)?|dev|hold.?out", re.IGNORECASE)
# RecordIO keeps a label as a 32-bit float, which is exact up to here.
_LARGEST_NUMBER = 1 << 24


@dataclass
class FolderRoles:
    """Folders are named by their path below the input, with a slash at the end."""

    #: The folders that are not classes, each with the split that it gives, if any.
    wrappers: dict[str, str | None] = field(default_factory=dict)
    #: The folders that hold class folders, and so should hold no images themselves.
    above_classes: set[str] = field(default_factory=set)
    #: The split of classes that lie beside a folder of held-out images.
    default_split: dict[str, str] = field(default_factory=dict)
    #: The folders that looked like classes and are none. What lies below them is none either.
    no_classes: set[str] = field(default_factory=set)
    #: By folder name, the splits from told_apart.
    apart: dict[str, str] = field(default_factory=dict)
    #: The class folders' names are their ids, and with `bare` they are nothing else.
    numbered: bool = False
    bare: bool = False

    def class_of(self, name: str) -> tuple[list[str] | None, list[int] | None]:
        """SampleRow.classes and SampleRow.class_ids."""
        return None if self.bare else [name], [int(name)] if self.numbered else None

    def number_classes(self, names: Collection[str]) -> None:
        """Named classes are numbered from 0 without gaps, so any other numbers have to be bare labels."""
        numbers = [int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 20]
        self.numbered = bool(numbers) and len(numbers) == len(names) and max(numbers) <= _LARGEST_NUMBER
        self.bare = self.numbered and sorted(numbers) != list(range(len(numbers)))

    def place(self, folder: str) -> tuple[str | None, str | None]:
        """The class and split of the images in a folder. The class is the topmost folder that can be one."""
        label = split = None
        prefix = ""
        for name in folder.split("/")[:-1]:
            parent, prefix = prefix, f"{prefix}{name}/"
            if label is None and prefix in self.wrappers:
                split = self.apart.get(name, self.wrappers[prefix]) if self.wrappers[prefix] else split
            elif label is None:
                label, split = "" if prefix in self.no_classes else name, split or self.default_split.get(parent)
            else:
                split = split or nearest_split([name], self.apart)
        return label or None, split

    def sort_out(self, parent: str, names: Sequence[str], *, in_split: bool, nested: bool) -> list[str]:
        """Record what the image-holding folders in `parent` are, and return the classes among them.

        `nested` says whether the first of them holds further folders of images.
        """
        splits: dict[str, str | None] = dict(_split_folders(names))
        # Inside a split, train/ among others is the vehicle. But train_data/ may hold train/ and val/.
        are_all_splits = len(splits) == len(names) and len(set(splits.values())) > 1
        splits = {} if in_split and len(names) > 1 and not are_all_splits else splits
        if TRAIN in splits.values():  # Such as seg_pred or test-multiple_fruits.
            splits = {name: split_named(name) for name in filter(_NOT_FOR_TRAINING.search, names)} | splits
        rest = [name for name in names if name not in splits]
        containers = [name for name in rest if _CONTAINER.fullmatch(name.lower())]
        # Beside train/, extra/ is one more part of the data. A lone folder of folders only wraps the dataset.
        if TRAIN in splits.values() or (len(names) == 1 and (nested or _WHOLE_SET.search(names[0]))):
            containers = rest
        elif len(containers) < len(rest):
            containers = [name for name in containers if name.lower().startswith("unlabel")]
        self.wrappers.update({f"{parent}{name}/": splits.get(name) for name in (*splits, *containers)})
        classes = [name for name in rest if f"{parent}{name}/" not in self.wrappers]
        if len(classes) > 1:
            self.above_classes.add(parent)
        if classes and splits:
            self.default_split[parent] = TRAIN
        return classes


def _split_folders(names: Sequence[str]) -> dict[str, str]:
    splits = {name: split for name in names if (split := split_of_folder(name))}
    # trainA goes with testA. Beside trainB it is a class.
    if splits and len(lettered := [name for name in names if re.fullmatch("(?i:train)[-_ ]?[A-D]", name)]) == 1:
        splits[lettered[0]] = TRAIN
    if not splits and 1 < len(names) <= 4:
        # seg_train and seg_test, but not freight_train and test_tube.
        worded = {name: split for name in names if (split := split_of_file(name))}
        if len(worded) > 1 and len({_SPLIT_WORD.sub("", name) for name in worded}) == 1:
            return worded
    # Among bus/ and car/, and with no other split in sight, train/ is the vehicle.
    if list(splits) == [name for name in splits if name.lower() == TRAIN] and len(names) - len(splits) > 1:
        return {}
    return splits
