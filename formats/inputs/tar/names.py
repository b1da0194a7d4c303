"""What a tar's member names mean: which members make one sample, and whether folders are classes."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from shardwright.formats.containers.tar import Member, split_name
from shardwright.formats.inputs.archives.fields import names_geometry, names_mask
from shardwright.formats.inputs.tar.sample import is_image
from shardwright.formats.split_names import split_of_folder

#: For --label: the folder that a member lies in.
FOLDER_FIELD = "folder"
_IMAGE_FOLDER = re.compile(r"(jpeg)?(image|img)s?", re.IGNORECASE)
_NEUTRAL_FOLDER = re.compile(r"(image|img|label|annotation|part|shard|batch|chunk|data)s?[-_ ]?\d*", re.IGNORECASE)


def clean_name(name: str) -> str:
    """Valid text, without the leading ./ or / that depends on how tar was called."""
    if not name.isascii():
        name = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    while name.startswith(("./", "/", "../")):
        name = name.partition("/")[2]
    return name


def link_target(member: Member) -> str:
    folder = posixpath.dirname(member.name) if member.symbolic else ""
    target = posixpath.join(folder, member.link or "")
    # A symbolic link that leaves the tar means a file of the machine, never a member.
    target = posixpath.normpath(target)
    return "" if member.symbolic and target.startswith(("/", "../")) else clean_name(target)


def key_and_field(name: str, plain_files: bool) -> tuple[str, str]:
    """WebDataset's key ends at the first dot; a plain file's name ends at the last."""
    key, extension = split_name(name)
    if plain_files and "/." in f"/{name}":  # Hidden folders hold thumbnails and checkpoints.
        return name, ""
    if plain_files and "." in extension:
        key, _, extension = name.rpartition(".")
    return key, extension.lower()


def are_plain_files(names: Sequence[str]) -> bool:
    """Whether these are ordinary files, whose names may hold dots, rather than WebDataset members."""
    members = [(key, extension.lower()) for key, extension in map(split_name, names) if extension]
    images = [(key, extension) for key, extension in members if is_image(extension)]
    keys = Counter(key for key, _ in images)
    dotted = Counter(extension for _, extension in images if "." in extension)
    views = [name for name, count in dotted.items() if 2 * count > len(keys) and not any(map(str.isdigit, name))]
    stems = Counter((key, extension.rpartition(".")[0]) for key, extension in images)
    if not images or views or 2 * len(stems) <= len(images) + 1 < 2 * len(images):
        return False
    annotations = [(key, extension.rpartition(".")[0]) for key, extension in members if not is_image(extension)]
    annotations = [stem for stem in annotations if stem[0] in keys]
    return not annotations or (bool(dotted) and 10 * sum(stem in stems for stem in annotations) >= 9 * len(annotations))


def folders_of(key: str) -> list[str]:
    """Split folders are never classes."""
    return [folder for folder in key.split("/")[:-1] if not split_of_folder(folder)]


@dataclass
class FolderCounts:
    """What is needed to tell a class-per-folder tree, in memory that does not grow with the tar."""

    #: The first few folder names at each depth.
    levels: list[list[str]] = field(default_factory=list)
    split_folders: set[str] = field(default_factory=set)
    images: int = 0
    others: int = 0
    _last_folder: str | None = None

    def add(self, key: str, extension: str) -> None:
        if not is_image(extension):
            self.others += bool(extension)
            return
        self.images += 1
        if (folder := key[: key.rfind("/") + 1]) != self._last_folder:
            self._last_folder = folder
            for depth, name in enumerate(folders_of(key)):
                self._add_folder(depth, name)

    def add_split_folders(self, key: str) -> None:
        if "/" in key:
            self.split_folders.update(filter(split_of_folder, key.split("/")[:-1]))

    def extend(self, later: "FolderCounts") -> None:
        self.images, self.others = self.images + later.images, self.others + later.others
        self.split_folders |= later.split_folders
        for depth, names in enumerate(later.levels):
            for name in names:
                self._add_folder(depth, name)

    def _add_folder(self, depth: int, name: str) -> None:
        if depth == len(self.levels):
            self.levels.append([])
        if len(self.levels[depth]) < 8 and name not in self.levels[depth]:
            self.levels[depth].append(name)

    @property
    def only_images(self) -> bool:
        """A README or two does not make the images annotated."""
        return self.others < self.images and (self.others <= 2 or 10 * self.others < self.images)

    def mask_folders(self) -> list[str]:
        """images/ and masks/, if the tar is laid out so."""
        names = next((names for names in self.levels if len(names) > 1), [])
        is_paired = any(map(names_mask, names)) and any(_IMAGE_FOLDER.fullmatch(name) for name in names)
        return sorted(names) if is_paired else []

    def class_depth(self) -> int | None:
        """As for a folder of images, the classes are the first folders that differ."""
        depth = next((depth for depth, names in enumerate(self.levels) if len(names) > 1), None)
        return depth if depth is not None and _are_classes(self.levels[depth]) else None


def shared_class_depth(trees: Sequence[FolderCounts]) -> int | None:
    """For a tar that holds one folder: the depth that other tars show, else the deepest at which the tars differ."""
    if shown := [depth for tree in trees if (depth := tree.class_depth()) is not None]:
        return min(shown)
    levels = [tree.levels for tree in trees if tree.images]
    for depth in reversed(range(min(map(len, levels), default=0))):
        if len(names := set().union(*(tar[depth] for tar in levels))) > 1:
            return depth if _are_classes(names) else None
    return None


def _are_classes(names: Collection[str]) -> bool:
    """Not so images/ beside masks/, or part1/ beside part2/."""
    neutral = [_NEUTRAL_FOLDER.fullmatch(name) for name in names]
    return not (all(neutral) or (any(neutral) and any(map(names_geometry, names))))
