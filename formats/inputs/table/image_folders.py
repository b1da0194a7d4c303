"""Finding a table's images where their folder has no usual name, or where they are spread over several folders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from os import urandom

from shardwright.formats.images.headers import BadImage
from shardwright.formats.inputs.labels import plain_name
from shardwright.formats.inputs.locating.locate import TABLE_FOLDERS, Finder, Locator
from shardwright.formats.inputs.reading.files import is_folder, is_image_name, with_parent
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.source import Table
from shardwright.formats.litter import is_litter
from shardwright.formats.sample import Reason
from shardwright.formats.split_names import (
    TRAIN,
    nearest_split,
    split_of_file,
    split_of_folder,
    told_apart,
    usual_split,
)
from shardwright.formats.spread import spread
from shardwright.storage import paths, store_for
from shardwright.storage.errors import UsageError

_LISTED_ENTRIES, _TRIED_FOLDERS, _PROBES = 200, 24, 16
_MOST_INDEXED = 5_000_000
_TABLE_FOLDERS = ("annotations", "labels", "metadata", "meta", "csv", "lists", "splits", "data")


class TableFinder(Finder):
    def __init__(self, images: str | None) -> None:
        super().__init__(images, beside=TABLE_FOLDERS)
        self._by_name: dict[str, ByName] = {}
        self._launch = urandom(8)
        self._digits_in = cache(_digits_in)

    def search(self, manifest: str, written: Sequence[str], *, trusting: bool = False) -> Locator | None:
        rule = self._by_name.get(manifest)
        return rule if rule and any(map(rule.url_of, written)) else super().search(manifest, written, trusting=trusting)

    def _rules(self, manifest: str, written: Sequence[str]) -> list[Locator]:
        rules = super()._rules(manifest, written)
        if not written or not all(map(str.isdigit, written)):
            return rules
        shortest = min(map(len, written))
        return rules + [replace(x, digits=width) for x in rules if (width := self._digits_in(x.folder)) > shortest]

    def look_further(self, table: Table, column: str, *, everywhere: bool = True) -> bool:
        """Whether the column's images are in one folder nearby or, by their names, anywhere below."""
        url, probes = table.file.url, spread(sorted(set(table.paths_in(column))), _PROBES)
        own = paths.parent(url)
        root = self._images or (with_parent(own)[-1] if plain_name(paths.name(own)) in _TABLE_FOLDERS else own)
        found = [] if self._images else _folders_with(probes, table, root)
        in_one = sum(_holds(found[0], url, [path]) for path in probes) if len(found) == 1 else 0
        are_bare = not any("/" in path or "\\" in path for path in probes)
        if in_one < len(probes) and (found[1:] or (everywhere and are_bare)):
            rule = ByName(root, nearby=True, split=_split_of_table(table), launch=self._launch)
            if sum(rule.url_of(path) is not None for path in probes) > in_one:
                self._by_name[url] = rule
                return True
        if in_one:
            self.add_folder(url, found[0])
        return bool(in_one)


@dataclass(frozen=True)
class ByName(Locator):
    """Finds each image by its name, in whichever folder below its own."""

    #: None if its rows are of several splits.
    split: str | None = TRAIN
    #: Keeps a process from using the listing of an earlier build.
    launch: bytes = b""

    def resolve(self, written: str) -> tuple[str, str | None]:
        """Raises BadImage, and UsageError for a name that several images have."""
        found = _images_by_name(self.folder, self.launch).get(_stem(written), [])
        found = [path for path in found if path.endswith(written)] or found
        if self.split:  # Numbers often start again in test/.
            own = [path for path in found if _split_of(path) in (self.split, usual_split(self.split))]
            found = own or [path for path in found if _split_of(path) in (None, TRAIN)]
        if len(found) > 1:
            first = paths.parent(paths.join(self.folder, found[0]))
            raise UsageError(
                f"The image {written} is in more than one folder: {', '.join(found[:3])}.\nGive one of them, as in "
                f"--images {first}, or the columns that make its path: --image-field '{{split}}/{{file}}'."
            )
        if not found:
            raise BadImage(Reason.MISSING, f"no image below {self.folder} is called {written}")
        return paths.join(self.folder, found[0]), None


def _split_of_table(table: Table) -> str | None:
    """The split whose folder has its images. None if a column gives the splits, so that any folder may."""
    named = names.named(table.columns, *names.SPLITS)
    has_words = any(split_of_folder(str(value).strip()) for name in named for value in table.values(name))
    has_flag = any(names.fits(names.SPLIT_FLAG, name) for name in table.columns if plain_name(name).startswith("is"))
    return table.file.split or (None if has_words or has_flag else TRAIN)


def _digits_in(folder: str) -> int:
    """The width of the numbers that a folder's images are named by, or 0 unless they all have the same."""
    entries = islice(store_for(folder).children(folder), _LISTED_ENTRIES) if is_folder(folder) else ()
    widths = {len(stem) for entry in entries if is_image_name(entry.url) and (stem := _stem(entry.url)).isdigit()}
    return widths.pop() if len(widths) == 1 else 0


def _stem(name: str) -> str:
    return paths.name(name.rpartition(".")[0] if is_image_name(name) else name)


def _split_of(path: str) -> str | None:
    return nearest_split(path.split("/")[:-1], {}) or split_of_file(path.rpartition("/")[0])


@lru_cache(maxsize=2)
def _images_by_name(root: str, launch: bytes) -> dict[str, list[str]]:
    found = defaultdict(list)
    for url in islice(filter(is_image_name, store_for(root).walk(root)), _MOST_INDEXED):
        *folders, name = (path := url[len(root) + 1 :]).split("/")
        if not is_litter(name) and all(map(_may_hold_images, folders)):
            found[_stem(name)].append(path)
    return found


@lru_cache(maxsize=1024)
def _may_hold_images(folder: str) -> bool:
    return not is_litter(folder) and not names.fits(names.MASK, folder.removesuffix("s"))


def _folders_with(probes: list[str], table: Table, root: str) -> list[str]:
    own = paths.parent(table.file.url)
    near, starts = [root, *_subfolders(root)], (f"{paths.name(own)}/", f"{paths.name(own)}\\")
    near += [inner for folder in near[1 : _TRIED_FOLDERS + 1] for inner in _subfolders(folder)]
    near += with_parent(own)[1:] if any(path.startswith(starts) for path in probes) else []
    apart, below = told_apart(near), {url: url[len(root) + 1 :] for url in near}
    splits = {url: nearest_split(path.split("/"), apart) or split_of_file(path) for url, path in below.items()}
    if not (split := _split_of_table(table)):
        split, splits = TRAIN, dict.fromkeys(near)
    own_splits = [split, usual_split(split)]
    # Numbers often start again in test/, so train's images serve only a split that has no folder.
    shared = [] if set(own_splits) & set(splits.values()) else [TRAIN]
    for wanted in dict.fromkeys([*own_splits, None, *shared]):
        tried = [url for url in near if splits[url] == wanted and url != own][:_TRIED_FOLDERS]
        if found := [url for url in tried if _holds(url, table.file.url, probes)]:
            return found
    # The paths in Anno/list.txt may start from the dataset's folder.
    return [url for url in with_parent(own)[1:] if "/" in "".join(probes) and _holds(url, table.file.url, probes)]


def _subfolders(folder: str) -> Iterator[str]:
    for entry in sorted(islice(store_for(folder).children(folder), _LISTED_ENTRIES)):
        if entry.is_dir and _may_hold_images(paths.name(entry.url)):
            yield entry.url


def _holds(folder: str, table: str, probes: list[str]) -> bool:
    finder = Finder(None, beside=[""])
    finder.add_folder(table, folder)
    return finder.search(table, probes) is not None
