"""Separating masks from images in an inventory, on the launcher, and accounting for those without a partner."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

from shardwright.formats.inputs.base import Chunk, ReadOptions, ReadPlan
from shardwright.formats.inputs.labels import NO_LABEL
from shardwright.formats.inputs.masks.attach import ALL_NAMES, MaskedChunk, MaskNames, Source, has_mask, samples_of
from shardwright.formats.inputs.masks.matching import JPEG, Match, masks_among, match, match_by_look
from shardwright.formats.inputs.masks.pixels import look_like_masks
from shardwright.formats.inputs.paired.inventory import IMAGES, Inventory, key_of, lies_in
from shardwright.formats.inputs.paired.partners import (
    MASK_WORDS,
    ImageFolders,
    Pair,
    closest,
    extra_words,
    images_twice,
    words_of,
)
from shardwright.formats.inputs.reading.files import extension_of
from shardwright.formats.inputs.reading.unused import report_unused
from shardwright.formats.members import MASK
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import split_of_folder
from shardwright.storage import WHOLE_FILE, paths
from shardwright.storage.errors import UsageError

#: --masks none
NO_MASKS = "none"
_MASK_WORD = re.compile(MASK_WORDS)
# Beside the mask of classes, masks with these words are extra images.
_INSTANCES, _PREVIEWS = {"object", "instance", "instances"}, {"color", "colour", "vis", "coarse"}


def has_mask_word(path: str) -> bool:
    return any(map(_MASK_WORD.fullmatch, words_of(path)))


@dataclass
class Masks:
    #: By folder, the pictures that are no masks.
    images: dict[str, list[str]]
    sources: dict[str, tuple[Source, ...]] = field(default_factory=dict)
    names: dict[str, MaskNames] = field(default_factory=dict)
    #: By folder, the images that have a mask.
    masked: dict[str, list[str]] = field(default_factory=dict)
    unused: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def keys_in(self, folder: str) -> set[str]:
        return set(map(key_of, self.masked.get(folder, ())))

    def around(self, chunk: Chunk, folders: Sequence[str], *, required: bool = False) -> Chunk:
        """The chunk with masks. It reads images in and below these folders."""
        starts = tuple(paths.join(folder, "") for folder in folders)
        sources = {folder: some for folder, some in self.sources.items() if f"{folder}/".startswith(starts)}
        names = {folder: some for folder, some in self.names.items() if f"{folder}/".startswith(starts)}
        return MaskedChunk(chunk, sources, names, required) if sources or names else chunk


def find_masks(
    inventory: Inventory, options: ReadOptions, *, strict: bool, images: Mapping[str, list[str]] | None = None
) -> Masks:
    """`images` are the inputs' own, where they are known. `strict` refuses a folder of masks that fit no image."""
    named = options.masks if options.masks != NO_MASKS else None
    if named:
        inventory.add_tree(named)
    search = _Search(inventory, named, images)
    pairs = search.pairs(strict=strict and not options.masks)
    masks = Masks(search.images(), names=search.mask_names())
    wanted = [pair for pair in pairs if not options.masks or (named and lies_in(pair.companion, named))]
    wanted = [pair for pair in wanted if pair.images in masks.images]
    if named and not wanted:
        raise UsageError(
            f"--masks {named}: no picture in it has the name of an image, as 1.png or 1_mask.png has for 1.jpg."
        )
    by_images = defaultdict(list)
    for pair in closest(wanted, lambda pair: pair.companion, _which_images):
        by_images[pair.images].append(pair)
    used: set[str] = set()
    for folder, some in by_images.items():
        masks.sources[folder] = sources = tuple(_sources(some, masks.images[folder], search.matches, inventory))
        urls = {name: search.urls_for(name, sources) for name in masks.images[folder]}
        masks.masked[folder] = [name for name, found in urls.items() if found]
        used.update(*urls.values())
    _account(masks, search, used, {pair.companion for pair in wanted}, options)
    return masks


class _Search:
    def __init__(self, inventory: Inventory, named: str | None, images: Mapping[str, list[str]] | None) -> None:
        self._inventory, self._named, self.pictures = inventory, named, inventory.having(IMAGES)
        self._sets: dict[str, set[str]] = {}
        self._images = dict(self.pictures if images is None else images)
        self._beside = {folder: found for folder, names in self.pictures.items() if (found := masks_among(names))}
        if images is not None and not named:
            self._beside = {url: x for url, x in self._beside.items() if set(x).isdisjoint(images.get(url, ()))}
        self._apart: set[str] = set()
        self._are_listed = images is not None
        self.matches: dict[tuple[str, str], Match] = {}

    def pairs(self, *, strict: bool) -> list[Pair]:
        pairs = [
            Pair(url, url, keys) for url in self._beside if url in self._images and (keys := self._match(url, url))
        ]
        pairs = list(filter(self._is_plausible, pairs))
        self._beside = {pair.images: self._beside[pair.images] for pair in pairs}
        pairs += self._pairs_by_look()
        for folder, masks in self._beside.items():
            self._images[folder] = sorted(set(self._images[folder]) - set(masks))
        folders = ImageFolders(self._images, self._inventory)
        shared = len(paths.parent(os.path.commonprefix([*self.pictures, *self._images])))  # noqa: RUF071
        for url in self.pictures:
            if url not in self._beside and (self._is_named(url) or has_mask_word(url[shared:])):
                found = list(filter(self._is_plausible, folders.pairs_for(url, self._match_apart)))
                partner = next((other for other in folders.related_to(url) if self._may_mask(url, other)), None)
                if not found and partner and strict and not lies_in(url, partner):
                    raise UsageError(
                        f"{url} beside {partner} looks like masks, not like a class, but its pictures do not fit.\n"
                        f"If they are named after their images, give --masks {url}. Otherwise give --masks {NO_MASKS}."
                    )
                if found or (partner and not lies_in(url, partner)) or self._is_named(url):
                    self._apart.add(url)
                pairs += found
        return pairs

    def _pairs_by_look(self) -> Iterator[Pair]:
        for url, names in self.pictures.items():
            is_open = url in self._images and url not in self._beside
            if is_open and (found := match_by_look(url, names, drawings=url == self._named)):
                endings = tuple(found.keys)
                masks = [name for name in names if name.endswith(endings)]
                if not self._are_listed or set(masks).isdisjoint(self._images[url]):
                    self.matches[url, url], self._beside[url] = found, masks
                    yield Pair(url, url, set().union(*found.keys.values()))

    def _is_named(self, folder: str) -> bool:
        return self._named is not None and lies_in(folder, self._named)

    def _may_mask(self, folder: str, images: str) -> bool:
        if self._is_named(folder) or self._is_named(images):
            return not self._is_named(images)
        return any(map(_MASK_WORD.fullmatch, extra_words(folder, images)))

    def _match_apart(self, folder: str, images: str) -> set[str]:
        return self._match(folder, images) if self._may_mask(folder, images) else set()

    def _match(self, folder: str, images: str) -> set[str]:
        masks = self._beside[folder] if folder == images else self.pictures[folder]
        names = sorted(set(self._images[images]) - set(masks)) if folder == images else self._images[images]
        if not names or not (found := match(names, masks)):
            return set()
        self.matches[folder, images] = found
        return set().union(*found.keys.values())

    def _is_plausible(self, pair: Pair) -> bool:
        """Class folders such as mask/ and helmet/ may share file names too, so unclear names need the pixels."""
        found = self.matches[pair.companion, pair.images]
        is_lossy = any(extension_of(ending) in JPEG for ending in found.keys)
        is_beside = pair.companion == pair.images
        has_clear_name = any(map(has_mask_word, found.keys)) and not any(found.naming) if is_beside else pair.is_related
        if self._is_named(pair.companion) or (has_clear_name and not is_lossy):
            return True
        masks = self._beside[pair.companion] if is_beside else self.pictures[pair.companion]
        others = sorted(set(self._images[pair.images]) - set(masks)) if is_beside else self._images[pair.images]
        return look_like_masks(pair.companion, masks) and (has_clear_name or not look_like_masks(pair.images, others))

    def images(self) -> dict[str, list[str]]:
        return {folder: names for folder, names in self._images.items() if folder not in self._apart}

    def mask_names(self) -> dict[str, MaskNames]:
        names = dict.fromkeys(self._apart, ALL_NAMES)
        for folder in self._beside:
            found = self.matches[folder, folder]
            names[folder] = MaskNames((found.naming.mask_prefix,), tuple(found.keys))
        return names

    def urls_for(self, image: str, sources: Sequence[Source]) -> list[str]:
        for folder in {source.files.folder for source in sources} - self._sets.keys():
            self._sets[folder] = set(self.pictures[folder])
        return [url for source in sources if (url := source.url_for(image, self._sets[source.files.folder]))]


def _sources(
    pairs: Sequence[Pair], images: Sequence[str], matches: Mapping[tuple[str, str], Match], inventory: Inventory
) -> Iterator[Source]:
    """The masks of one folder of images. Where an image has several, the one of class ids is its `mask`."""
    sorts = []
    for pair in pairs:
        endings = defaultdict(list)
        found = matches[pair.companion, pair.images]
        for ending in sorted(found.keys, key=lambda ending: (extension_of(ending) in JPEG, ending)):
            endings[ending.rpartition(".")[0]].append(ending)
        for suffix, some in endings.items():
            words = [*extra_words(pair.companion, pair.images), *words_of(suffix)]
            # Beside 1st_manual/ and 2nd_manual/, as in sets of retinas, mask/ is only the field of view.
            observer = (0, *filter(str.isdigit, words)) if "manual" in words else (1,)
            rank = not (_INSTANCES | _PREVIEWS).isdisjoint(words), observer, not pair.is_related, len(suffix)
            sorts.append((rank, pair.companion, words, some, found))
    main: list[tuple[object, str, set[str]]] = []
    for rank, folder, words, some, found in sorted(sorts, key=lambda sort: sort[:4]):
        keys = set().union(*(found.keys[ending] for ending in some))
        masked = {name for name in images if found.naming.key(name) in keys}
        rival = next((other for other in main if not masked.isdisjoint(other[2])), None)
        if rival and rival[0] == rank and rival[1] != folder:
            raise UsageError(
                f"{rival[1]} and {folder} both hold masks for the images in {pairs[0].images}.\n"
                f"Choose one with --masks DIR, or give --masks {NO_MASKS}."
            )
        main += [] if rival else [(rank, folder, masked)]
        files = inventory.name_range(folder, IMAGES, inventory.names(folder, IMAGES))
        yield Source(
            _extra_name(words) if rival else MASK, files, found.naming, tuple(some), inventory.split_of(folder)
        )


def _extra_name(words: Sequence[str]) -> str:
    if not _INSTANCES.isdisjoint(words):
        return "instances"
    kept = [word for word in words if word.isascii() and word not in ("gt", "fine", MASK) and not split_of_folder(word)]
    return "_".join([MASK, *(dict.fromkeys(kept) or ["2"])])


def _account(masks: Masks, search: _Search, used: set[str], wanted: set[str], options: ReadOptions) -> None:
    for folder, names in masks.names.items():
        why = "there is no image of its name" if folder in wanted or not options.masks else "--masks does not choose it"
        urls = (f"{folder}/{name}" for name in search.pictures[folder] if names.has(name))
        masks.unused |= {url: f"it is a mask, and {why}" for url in urls if url not in used}
    if masks.sources:
        folder, (example, *_) = min(masks.masked.items())
        have, count = (sum(map(len, some.values())) for some in (masks.masked, masks.images))
        urls_shown = " and ".join(search.urls_for(example, masks.sources[folder]))
        masks.notes.append(f"{have:,} of {count:,} images have masks: {folder}/{example} has {urls_shown}.")


def _which_images(first: Pair, second: Pair) -> UsageError:
    return UsageError(f"{images_twice(first, second)}Give each folder of images a folder of masks of the same name.")


def add_masks(plan: ReadPlan, folders: Sequence[str], options: ReadOptions) -> list[str]:
    """For inputs that list their images, which are read through once here to learn them. Returns the masks' folders."""
    images = defaultdict(set)
    with TemporaryDirectory() as folder, ScratchFile(folder) as scratch:
        plan.settle_here(scratch)
        for sample in (sample for chunk in plan.chunks for sample in samples_of(chunk, scratch)):
            if has_mask(sample):
                return list(folders)
            if sample.path and sample.offset == WHOLE_FILE:
                images[paths.parent(sample.path)].add(paths.name(sample.path))
    inventory = Inventory()
    inventory.tops += [*folders, *plan.locations]
    for folder in folders:
        inventory.add_tree(folder)
    masks = find_masks(inventory, options, strict=False, images={url: sorted(some) for url, some in images.items()})
    if masks.sources:
        required = options.label != NO_LABEL
        plan.chunks = [MaskedChunk(chunk, masks.sources, masks.names, required) for chunk in plan.chunks]
    plan.notes += masks.notes
    plan.locations += masks.names
    report_unused(plan, masks.unused)
    return list(masks.names)
