"""A short look into a folder: which files in it might list or hold images, and where loose images lie."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.formats.dataset.description import is_build
from shardwright.formats.inputs.reading.files import NEVER_INPUTS, is_image_name
from shardwright.formats.litter import is_litter
from shardwright.formats.split_names import split_of_folder
from shardwright.storage import Entry, paths, store_for
from shardwright.storage.patterns import real_location

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
#: Images after which a listing stops: for a folder that may hold the dataset's table, and for any other.
LONG_LISTING, SHORT_LISTING = 20_000, 500
_ANNOTATIONS = re.compile("annot|coco|caption|instances|label|meta", re.IGNORECASE)
_JOB_OUTPUT = "manifests/output/output.manifest"
_TELLING_FOLDERS = ("annotations", "manifests", "manifest", "metadata", "data", "shards", "labels", "masks")
# After this many folders of nothing but images, among siblings and in all, the rest are taken to be the same.
_SIBLINGS, _IMAGE_FOLDERS = 8, 32
_DEPTH = 16
_SIDECARS = (".txt", ".xml")


class Listing(NamedTuple):
    """What lies directly in a folder, each sorted."""

    images: list[Entry]
    files: list[Entry]
    folders: list[Entry]
    complete: bool


def list_folder(url: str, most_images: int | None, most_sidecars: int | None = LONG_LISTING) -> Listing:
    """Sidecars are the .txt and .xml files, of which there may be one for each image."""
    images: list[Entry] = []
    others: list[Entry] = []
    sidecars, complete = 0, True
    for entry in store_for(url).children(url):
        if not is_litter(paths.name(entry.url)):
            (images if is_image_name(entry.url) and not entry.is_dir else others).append(entry)
            sidecars += entry.url.endswith(_SIDECARS)
            if len(images) == most_images or sidecars == most_sidecars:
                complete = False
                break
    files, folders = ([entry for entry in sorted(others) if entry.is_dir == is_dir] for is_dir in (False, True))
    return Listing(sorted(images), files, folders, complete)


def holds_build(folder: str, listing: Listing) -> bool:
    """Finished or not."""
    names = {paths.name(entry.url) for entry in listing.files + listing.folders}
    return "_work" in names or ("dataset.json" in names and is_build(folder))


@dataclass
class FolderSurvey:
    #: Every file seen that is neither an image nor has the stem of one beside it.
    files: list[Entry] = field(default_factory=list)
    #: Those that have, or may have.
    beside: list[Entry] = field(default_factory=list)
    #: Some of the folders that hold images, each with the names of those seen there.
    images: dict[str, list[str]] = field(default_factory=dict)
    #: Earlier builds, which are passed over.
    builds: list[str] = field(default_factory=list)
    #: Some folder was too large to list to its end.
    partial: bool = False
    _only_images: int = 0
    _seen: set[str] = field(default_factory=set)

    def look(self, folder: str, *, thorough: bool, depth: int = 0) -> None:
        if (real := real_location(folder)) in self._seen:
            return
        self._seen.add(real)
        near_top = depth == 0 or (depth == 1 and split_of_folder(paths.name(folder)))
        most = None if thorough else LONG_LISTING if near_top else SHORT_LISTING
        listing = list_folder(folder, most, most)
        if holds_build(folder, listing):
            self.builds.append(folder)
            return
        # A labelling job's folder is full of intermediate manifests and workers' answers.
        if paths.join(folder, "manifests") in (entry.url for entry in listing.folders) and (
            output := _existing(folder, [_JOB_OUTPUT])
        ):
            self.files += output
            return
        if listing.images:
            self.images[folder] = [paths.name(entry.url) for entry in listing.images]
        image_stems = {entry.url.rpartition(".")[0] for entry in listing.images}
        files = [entry for entry in listing.files if entry.url.rpartition(".")[0] not in image_stems]
        if not listing.complete:
            self.partial = True
            # Most .json files here belong to images that were not reached.
            files = [
                file for file in files if not file.url.endswith(".json") or _ANNOTATIONS.search(paths.name(file.url))
            ]
        self.files += sorted({*files, *_existing(folder, METADATA_FILES if not listing.complete else ())})
        self.beside += sorted(set(listing.files) - set(files))
        if depth < _DEPTH:
            self._look_below(listing.folders, thorough, depth + 1)

    def _look_below(self, folders: list[Entry], thorough: bool, depth: int) -> None:
        only_images = 0
        for entry in folders:
            name = paths.name(entry.url)
            enough = only_images >= (_SIBLINGS if self._only_images < _IMAGE_FOLDERS else 1)
            if thorough or not enough or name.lower() in _TELLING_FOLDERS or split_of_folder(name):
                files, images = len(self.files), len(self.images)
                self.look(entry.url, thorough=thorough, depth=depth)
                names = (paths.name(found.url) for found in self.files[files:])
                if (len(self.images) > images or len(self.files) > files + _SIBLINGS) and all(
                    map(NEVER_INPUTS.fullmatch, names)
                ):
                    only_images, self._only_images = only_images + 1, self._only_images + 1


def _existing(folder: str, names: Iterable[str]) -> list[Entry]:
    urls = (paths.join(folder, name) for name in names)
    return [entry for url in urls if (entry := store_for(url).stat(url)) and not entry.is_dir]
