"""Whether the folders that stand where classes do are classes, judged over all trees together."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from shardwright.formats.inputs.errors import UnclearLabel
from shardwright.formats.inputs.folder.tree import Tree
from shardwright.formats.inputs.folder.views import has_plain_folder
from shardwright.formats.inputs.labels import NO_LABEL
from shardwright.formats.inputs.masks.find import Masks
from shardwright.formats.split_names import TRAIN

_ONLY_IMAGES = re.compile(r"(jpeg)?(images?|imgs?)", re.IGNORECASE)
# kos01, 0007 and TCGA_CS_4941, but not 001.Albatross.
_SERIAL = re.compile(r"(?!\d+[\W_]+[a-z]{3})([a-z]*).*\d.*", re.IGNORECASE)
_CLASS_STEMS = {"class", "label", "category", "type", "grade", "stage", "level"}


def settle_classes(trees: Sequence[Tree], masks: Masks) -> Iterator[str]:
    by_split: dict[str | None, set[str]] = defaultdict(set)
    for tree in trees:
        for folder, names in tree.classes.items():
            by_split[tree.split_of(folder)].update(names)
    every = set().union(*by_split.values())
    # Cityscapes has a folder for each city, and no city in two splits.
    are_places = len(by_split) > 1 and len(every) == sum(map(len, by_split.values()))
    if masks.sources and (len(every) == 1 or are_places or has_plain_folder(trees, masks)):
        for tree, split in product(trees, by_split):
            tree.drop_classes(split)
        by_split.clear()
    for split, own in list(by_split.items()):
        known = set().union(*(names for other, names in by_split.items() if other != split))
        if split not in (None, TRAIN) and len(own) == 1 and len(known) > 1 and not own & known:
            del by_split[split]
            for tree in trees:
                tree.drop_classes(split)
            yield f"{own.pop()}/ is the only folder of {split} and no other split has it, so it is not a class."
    classes = sorted(set().union(*by_split.values()))
    for tree in trees:
        tree.roles.number_classes(classes)
    shown = ", ".join(classes[:5]) + ", ..." * (len(classes) > 5)
    if classes:
        yield f"Classes are the folders' {'numbers' if trees[0].roles.numbered else 'names'}: {shown}."
    elif not masks.sources:
        yield "The images have no class folders."


def refuse_unlikely_classes(trees: Sequence[Tree], masks: Masks) -> None:
    urls = {name: tree.root + folder + name for tree in trees for folder, some in tree.classes.items() for name in some}
    names = sorted(urls)
    if plain := next(filter(_ONLY_IMAGES.fullmatch, names), None):
        raise UnclearLabel(
            f"{urls[plain]} lies among class folders, but is not named like a class.\n"
            "If it holds the dataset, give it as the input, with --masks DIR for any masks. "
            "If the folders are classes, give --from folder."
        )
    # Segmentation sets often have a folder for each patient. As classes, each would be spread over all splits.
    stems = {found[1].lower() if (found := _SERIAL.fullmatch(name)) else None for name in names}
    if masks.sources and len(names) > 2 and len(stems) == 1 and not stems & {None, *_CLASS_STEMS}:
        raise UnclearLabel(
            f"{trees[0].root}: the folders {', '.join(names[:3])}, ... hold images with masks, "
            "and may be patients or scenes rather than classes.\n"
            "To keep each in one split, give --from folder --group-by label. If they are classes, give --from folder. "
            f"To ignore them, give --label {NO_LABEL}."
        )
