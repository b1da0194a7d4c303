"""Every file below some folders, listed once on the launcher, and the ranges of it that workers list again."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from shardwright.formats.dataset.description import is_build
from shardwright.formats.inputs.reading.files import extension_of, is_picture_name, walk_runs
from shardwright.formats.litter import without_litter
from shardwright.formats.split_names import nearest_split, split_of_folder, told_apart
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError

#: In place of an extension: all kinds of picture.
IMAGES = "*"


def key_of(name: str) -> str:
    """What an image and its annotation file share: a, of a.jpg, a.xml, a.jpg.xml and a."""
    stem = name.rpartition(".")[0] or name
    return key_of(stem) if "." in stem and is_picture_name(stem) else stem


class NameRange(NamedTuple):
    """A folder's files of one extension, from one name to another. Chunks carry this in place of the names."""

    folder: str
    sort: str
    first: str
    last: str
    digest: int
    #: Of all the folder's files of this sort.
    folder_digest: int

    def names(self) -> list[str]:
        if not paths.is_remote(self.folder):
            return _between(_local_listing(self.folder, self.sort, self.folder_digest), self.first, self.last)
        listed = takewhile(self.last.__ge__, store_for(self.folder).file_names(self.folder, self.first))
        return _unchanged(_of_sort(listed, self.sort), self.digest, self.folder)


@lru_cache(maxsize=8)
def _local_listing(folder: str, sort: str, digest: int) -> list[str]:
    """A local folder can only be listed whole, so a worker does it once."""
    return _unchanged(_of_sort(store_for(folder).file_names(folder), sort), digest, folder)


def _unchanged(names: list[str], digest: int, folder: str) -> list[str]:
    if _digest(names) != digest:
        raise DataError(f"The files in {folder} changed during the build. Run the build again.")
    return names


def _of_sort(names: Iterable[str], sort: str) -> list[str]:
    return _by_sort(without_litter(list(names))).get(sort, [])


def _by_sort(names: list[str]) -> dict[str, list[str]]:
    if names and "." in names[0] and "/".join([*names, ""]).count(f".{names[0].rpartition('.')[2]}/") == len(names):
        return {_sort_of(names[0]): names}
    sorts: dict[str, list[str]] = {}
    for name in names:
        sorts.setdefault(_sort_of(name[max(name.rfind("."), 0) :]), []).append(name)
    return sorts


@lru_cache(maxsize=256)
def _sort_of(name: str) -> str:
    return IMAGES if is_picture_name(name) else extension_of(name)


def _between(names: list[str], first: str, last: str) -> list[str]:
    return names[bisect_left(names, first) : bisect_right(names, last)]


def _digest(names: Sequence[str]) -> int:
    return xxh3_64_intdigest(os.fsencode("/".join(names)))


class Inventory:
    def __init__(self) -> None:
        #: The folders that identities are relative to.
        self.tops: list[str] = []
        self._folders: dict[str, dict[str, list[str]]] = {}
        self._walked: list[str] = []
        self._digests: dict[tuple[str, str], int] = {}

    def add_tree(self, top: str) -> None:
        if any(lies_in(top, walked) for walked in self._walked):
            return
        self._walked.append(top)
        root, found = paths.join(top, ""), dict[str, list[str]]()
        for inner, names in walk_runs(root, ""):
            found.setdefault((root + inner)[:-1], []).extend(names)
        builds = [folder for folder, names in found.items() if "dataset.json" in names and is_build(folder)]
        for folder, names in found.items():
            if not any(lies_in(folder, build) for build in builds):
                self._folders[folder] = _by_sort(names)

    def add_folder(self, folder: str) -> None:
        """Only what lies directly in it."""
        if folder not in self._folders:
            self._folders[folder] = _by_sort(without_litter(list(store_for(folder).file_names(folder))))

    def having(self, sort: str) -> dict[str, list[str]]:
        """The sorted names of the files with an extension, or of the IMAGES, by folder."""
        return {folder: sorts[sort] for folder, sorts in sorted(self._folders.items()) if sort in sorts}

    def urls(self, *sorts: str) -> list[str]:
        return [f"{folder}/{name}" for sort in sorts for folder, names in self.having(sort).items() for name in names]

    def other_files(self, sort: str) -> Iterator[str]:
        """All but the images and the files of one more sort."""
        return iter(self.urls(*{found for sorts in self._folders.values() for found in sorts} - {IMAGES, sort}))

    def names(self, folder: str, sort: str) -> list[str]:
        return self._folders[folder][sort]

    def names_in(self, name_range: NameRange) -> list[str]:
        return _between(self.names(name_range.folder, name_range.sort), name_range.first, name_range.last)

    def name_range(self, folder: str, sort: str, names: Sequence[str]) -> NameRange:
        """The shortest that holds the names."""
        whole, first, last = self._folders[folder][sort], min(names), max(names)
        if (folder, sort) not in self._digests:
            self._digests[folder, sort] = _digest(whole)
        return NameRange(folder, sort, first, last, _digest(_between(whole, first, last)), self._digests[folder, sort])

    def top_of(self, folder: str) -> str:
        return next((top for top in self.tops if lies_in(folder, top)), folder)

    def split_of(self, folder: str) -> str | None:
        """By the nearest split folder, the top included."""
        return nearest_split(folder[len(paths.parent(self.top_of(folder))) :].split("/"), self._apart)

    @cached_property
    def _apart(self) -> dict[str, str]:
        """First asked for when the folders of images have been added."""
        folders = [(url.split("/"), self.top_of(url).count("/")) for url in self.having(IMAGES)]
        ends = ((parts, at) for parts, top in folders for at in range(top, len(parts)) if split_of_folder(parts[at]))
        return told_apart("/".join(parts[: at + 1]) for parts, at in ends)


def lies_in(url: str, folder: str) -> bool:
    """By their names alone; links are not followed."""
    return url == folder or url.startswith(paths.join(folder, ""))
