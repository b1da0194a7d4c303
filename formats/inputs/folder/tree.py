"""Listing the top of an image tree on the launcher, and dividing the rest among workers."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from shardwright.formats.inputs import labels
from shardwright.formats.inputs.base import InputFile, ReadOptions
from shardwright.formats.inputs.errors import UnclearLabel
from shardwright.formats.inputs.folder.chunk import FolderChunk, is_input
from shardwright.formats.inputs.folder.roles import FolderRoles
from shardwright.formats.inputs.masks.find import NO_MASKS, has_mask_word
from shardwright.formats.inputs.masks.matching import JPEG, share_matched, shows_masks
from shardwright.formats.inputs.masks.pixels import look_like_masks
from shardwright.formats.inputs.reading.files import extension_of, read_heads, walk
from shardwright.formats.inputs.reading.survey import LONG_LISTING, SHORT_LISTING, Listing, holds_build, list_folder
from shardwright.formats.split_names import split_of_folder
from shardwright.formats.spread import spread
from shardwright.storage import paths, store_for
from shardwright.storage.local.irregular import require_regular
from shardwright.storage.patterns import real_location

_IMAGES_PER_CHUNK, _CHUNKS, _LOOKED_INTO, _FEW_FOLDERS, _MOST_PAIRED = 2048, 512, 8, 32, 4
# Only the first names of each folder are compared, and a suffix may change their order.
_SAME_SHARE = 0.9
# Chunk.size is in bytes of input. Listing an image takes as long as reading this many bytes of a manifest.
_BYTES_PER_IMAGE = 300


class Tree:
    """The images below one root. Only the levels above the classes are listed here; workers list the rest."""

    def __init__(self, root: str, split: str | None, options: ReadOptions, hidden: Collection[str]) -> None:
        """The hidden folders hold masks, or other pictures that are no samples."""
        self.root, self.split, self._options, self._hidden = root, split, options, hidden
        self.roles = FolderRoles()
        # Where a pattern chose among a folder's content: its chosen subfolders and images.
        self._chosen: dict[str, tuple[dict[str, None], list[str]]] = defaultdict(lambda: ({}, []))
        self._whole: set[str] = set()
        self._seen: set[str] = set()
        #: The class folders' names, by the folder that holds them.
        self.classes: dict[str, list[str]] = {}
        self.downloaded = self.may_hold_masks = self.has_captions = False
        #: The files above the classes that are neither images nor captions, and the names of some images.
        self.others: list[str] = []
        self.some_images: list[str] = []
        #: The split folders that were seen, above and below the classes.
        self.split_folders: list[str] = []
        #: Raised later, unless masks are found and the tree is planned again without them.
        self.refusal: UnclearLabel | None = None

    def add(self, file: InputFile) -> None:
        *folders, name = file.name.split("/")
        prefix = ""
        for folder in folders:
            self._chosen[prefix][0][folder] = None
            prefix += folder + "/"
        if name:
            self._chosen[prefix][1].append(file.name)
        else:
            self._whole.add(prefix)

    def chunks(self) -> list[FolderChunk]:
        found = list(self._plan("", in_split=self.split is not None))
        label = self._options.label if self.downloaded or self._options.label == labels.NO_LABEL else None
        plain = self._options.kind == "folder" or label == labels.NO_LABEL
        return [replace(chunk, downloaded=self.downloaded, label=label, plain=plain) for chunk in found]

    def split_of(self, folder: str) -> str | None:
        """Of the classes in a folder."""
        return self.roles.place(folder)[1] or self.roles.default_split.get(folder) or self.split

    def drop_classes(self, split: str | None) -> None:
        for folder in [folder for folder in self.classes if self.split_of(folder) == split]:
            self.roles.above_classes.discard(folder)
            self.roles.no_classes.update(f"{folder}{name}/" for name in self.classes.pop(folder))

    def _chunk(self, count: int, folders: Sequence[str] = (), images: Sequence[str] = ()) -> FolderChunk:
        size = max(count, 1) * _BYTES_PER_IMAGE
        return FolderChunk(self.root, tuple(folders), tuple(images), self.split, None, size, self.roles)

    def _is_whole(self, folder: str) -> bool:
        return folder not in self._chosen or folder in self._whole

    def _plan(self, folder: str, *, in_split: bool) -> Iterator[FolderChunk]:
        if not self._is_whole(folder):
            names, images = sorted(self._chosen[folder][0]), self._chosen[folder][1]
        else:
            url = (self.root + folder).rstrip("/") or "/"
            listing = list_folder(url, LONG_LISTING, most_sidecars=None)
            if real_location(url) in self._seen or holds_build(url, listing):
                return
            self._seen.add(real_location(url))
            self._note_files(listing)
            if not listing.complete:
                yield replace(self._chunk(LONG_LISTING * 5, [folder]), unsurveyed=not self._options.kind)
                return
            files = (entry.url[len(self.root) :] for entry in listing.images + listing.files)
            images = sorted(name for name in files if is_input(paths.name(name)) and "." in paths.name(name))
            names = [paths.name(entry.url) for entry in listing.folders]
            if any(entry.url.endswith("_stats.json") for entry in listing.files):
                self.downloaded = True
                self.roles.wrappers.update({f"{folder}{name}/": None for name in names if name.isdigit()})
                yield from (self._chunk(10_000, [f"{folder}{name}/"]) for name in names if name.isdigit())
                names = [name for name in names if not name.isdigit()]

        names = [name for name in names if f"{self.root}{folder}{name}" not in self._hidden]
        # Among numbered classes, a folder with another name is worth a look.
        odd = [name for name in names if not name.isdigit()]
        looked_into = dict.fromkeys([*spread(names, _LOOKED_INTO), *(odd if len(odd) <= _LOOKED_INTO else ())])
        seen = {name: self._peek(f"{folder}{name}/") for name in looked_into}
        for name in [name for name, some in seen.items() if self._are_text(some)]:
            self.others += (self.root + inner for inner in walk(self.root, f"{folder}{name}/"))
            names.remove(name)
            del seen[name]
        for some in (images, *seen.values()):
            self._note_images(some)
        self.may_hold_masks |= len(names) <= _FEW_FOLDERS and any(map(has_mask_word, names))
        for name in (name for name, some in seen.items() if not some and self._is_whole(f"{folder}{name}/")):
            if not holds_build(empty := f"{self.root}{folder}{name}", list_folder(empty, 1)):
                below = walk(self.root, f"{folder}{name}/")
                self.others += (self.root + inner for inner in below if not is_input(paths.name(inner)))
        names = [name for name in names if seen.get(name, True)]
        nested = len(names) == 1 and all(name.count("/") > folder.count("/") + 1 for name in seen.get(names[0], ()))
        classes = self.roles.sort_out(folder, names, in_split=in_split, nested=nested)
        if classes and all(f"{folder}{name}/images/{name}." in "\n".join(some) for name, some in seen.items()):
            # A folder for each sample: ID/images/ID.png.
            self.roles.no_classes.update(f"{folder}{name}/" for name in classes)
        elif classes:
            self.classes[folder] = classes
        self._note_split_folders(folder, names, [image for name in classes for image in seen.get(name, [])[:1]])
        counts = [len(seen[name]) for name in classes if name in seen] or [SHORT_LISTING]
        each = sum(counts) // len(counts)
        is_outnumbered = folder in self.roles.above_classes and len(images) > each * len(classes)
        if is_outnumbered and self._options.label != labels.NO_LABEL:
            self.refusal = UnclearLabel(
                f"{self.root}{folder}: most images lie beside the class folders, not in them.\n"
                f"Give --label {labels.NO_LABEL} to read all without labels, or name the class folders."
            )
        if 1 < len(classes) <= _MOST_PAIRED and not (self._options.kind or self._options.masks):
            self.refusal = self.refusal or self._masks_or_classes(folder, {x: seen[x] for x in classes if x in seen})
        yield from self._of_images(folder, images)
        whole = [f"{folder}{name}/" for name in classes if self._is_whole(f"{folder}{name}/")]
        step = len(whole) // _CHUNKS + 1
        yield from (self._chunk(each * step, whole[at : at + step]) for at in range(0, len(whole), step))
        for name in names:
            if (inner := f"{folder}{name}/") in self.roles.wrappers:
                yield from self._plan(inner, in_split=in_split or bool(self.roles.wrappers[inner]))
            elif not self._is_whole(inner):
                yield from self._of_chosen(inner)

    def _masks_or_classes(self, folder: str, images: Mapping[str, list[str]]) -> UnclearLabel | None:
        """For folders with the same file names but for a suffix, of which some but not all hold flat pictures."""
        names = [sorted(set(map(paths.name, some))) for some in images.values()]
        if not any(all(share_matched(one, other) > _SAME_SHARE for other in names) for one in names):
            return None
        lossless = [name for name, some in images.items() if extension_of(some[0]) not in JPEG]
        flat = [name for name in lossless if look_like_masks(self.root[:-1], images[name])]
        if not 0 < len(flat) < len(images):
            return None
        masks = self.root + folder + flat[0]
        return UnclearLabel(
            f"{masks} has the file names of the folders beside it, and its pictures look like masks.\n"
            f"If they are, give the folder of images as the input, with --masks {masks}. "
            f"If the folders are classes, give --masks {NO_MASKS}."
        )

    def _are_text(self, found: Sequence[str]) -> bool:
        """Files without an extension are taken for images, unless a folder holds nothing else and they are text."""
        if not found or any(map(extension_of, found)):
            return False
        return not any(b"\0" in head for head in read_heads([self.root + x for x in spread(found, _LOOKED_INTO)]))

    def _note_split_folders(self, folder: str, names: Sequence[str], images_of_classes: Sequence[str]) -> None:
        self.split_folders += [
            self.root + folder + name for name in names if self.roles.wrappers.get(f"{folder}{name}/")
        ]
        for image in images_of_classes:
            label, *below = image[len(folder) :].split("/")
            if below[1:] and split_of_folder(below[0]):
                self.split_folders += [entry.url for entry in list_folder(self.root + folder + label, None).folders]

    def _note_files(self, listing: Listing) -> None:
        stems = {entry.url.rpartition(".")[0] for entry in listing.images}
        for entry in listing.files:
            stem, _, extension = entry.url.rpartition(".")
            if "." not in paths.name(entry.url):
                require_regular(entry)  # It may be a link to a class folder that is gone.
            if extension == "txt" and stem in stems:
                self.has_captions = True
            elif listing.complete and not ("." in paths.name(entry.url) and is_input(paths.name(entry.url))):
                self.others.append(entry.url)
        if not listing.complete:
            self._note_images([entry.url[len(self.root) :] for entry in listing.images])

    def _note_images(self, images: Sequence[str]) -> None:
        names = list(map(paths.name, images))
        inner = {name for folder in set(map(paths.parent, images)) for name in folder.split("/")[1:]}
        self.some_images += names[:SHORT_LISTING]
        self.may_hold_masks |= any(map(has_mask_word, inner))
        self.may_hold_masks = self.may_hold_masks or shows_masks(self.root[:-1], images)

    def _peek(self, folder: str) -> list[str]:
        """The first few images below a folder."""
        if self.root + folder[:-1] in self._hidden:
            return []
        if not self._is_whole(folder):
            subfolders, images = self._chosen[folder]
            return images or [name for inner in list(subfolders)[:1] for name in self._peek(f"{folder}{inner}/")]
        below = (name for name in walk(self.root, folder) if is_input(paths.name(name)))
        shown = (name for name in below if not self._hidden or paths.parent(self.root + name) not in self._hidden)
        return list(islice(shown, SHORT_LISTING))

    def _of_images(self, folder: str, images: Sequence[str]) -> Iterator[FolderChunk]:
        url = (self.root + folder).rstrip("/") or "/"
        captioned = bool(images) and any(entry.url.endswith(".txt") for entry in store_for(url).children(url))
        for at in range(0, len(images), _IMAGES_PER_CHUNK):
            some = images[at : at + _IMAGES_PER_CHUNK]
            yield replace(self._chunk(len(some), images=some), captioned=captioned)

    def _of_chosen(self, folder: str) -> Iterator[FolderChunk]:
        if self._is_whole(folder):
            yield self._chunk(SHORT_LISTING, [folder])
            return
        yield from self._of_images(folder, self._chosen[folder][1])
        for name in sorted(self._chosen[folder][0]):
            yield from self._of_chosen(f"{folder}{name}/")
