"""Folders beside a folder of masked images, such as depth/ or overlays/, which look like classes and are none."""

from collections.abc import Iterator, Sequence

from shardwright.formats.inputs.folder.tree import Tree
from shardwright.formats.inputs.masks.find import Masks
from shardwright.formats.inputs.paired.inventory import lies_in
from shardwright.formats.inputs.paired.partners import is_images_folder, words_of
from shardwright.storage import paths

# Unlike raw/ and photos/, these are never the name of a class.
_ONLY_IMAGES = {"image", "images", "img", "imgs", "rgb"}


def other_views(trees: Sequence[Tree], masks: Masks) -> dict[str, str]:
    """Those that have no masks, each with the reason to leave it out."""
    return {
        url: f"it has no masks, unlike {paths.name(own)}/ beside it; name it as another input to add it"
        for own, siblings in _plain_folders(trees, masks)
        for url in siblings
        if not _has_masks(url, masks)
    }


def has_plain_folder(trees: Sequence[Tree], masks: Masks) -> bool:
    return any(_plain_folders(trees, masks))


def _plain_folders(trees: Sequence[Tree], masks: Masks) -> Iterator[tuple[str, list[str]]]:
    """The supposed classes that are only the folder of images, each with those beside it."""
    for tree in trees if masks.sources else ():
        for folder, names in tree.classes.items():
            for name in filter(is_images_folder, names):
                own, *siblings = (tree.root + folder + x for x in dict.fromkeys([name, *names]))
                is_alone = not any(_has_masks(url, masks) for url in siblings)
                if _has_masks(own, masks) and (is_alone or not _ONLY_IMAGES.isdisjoint(words_of(name))):
                    yield own, siblings


def _has_masks(folder: str, masks: Masks) -> bool:
    return any(lies_in(url, folder) for url in masks.sources)
