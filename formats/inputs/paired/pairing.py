"""Pairing images with annotation files on the launcher, from their names."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.masks.find import find_masks
from shardwright.formats.inputs.paired.gather import Gathered
from shardwright.formats.inputs.paired.inventory import key_of, lies_in
from shardwright.formats.inputs.paired.lists import Selection
from shardwright.formats.inputs.paired.partners import ImageFolders, Pair, closest, images_twice
from shardwright.formats.inputs.reading.files import read_heads
from shardwright.formats.spread import spread
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

_SAMPLED, _MANY_FOLDERS = 8, 100


@dataclass(frozen=True)
class Format:
    kind: str
    extension: str
    is_annotation: Callable[[bytes], bool]
    #: The image that an annotation file names, for formats whose files name one.
    image_named: Callable[[bytes], str | None] | None = None


class Pairing:
    """Which file belongs to which image. Its `selection` is then told the splits."""

    def __init__(self, gathered: Gathered, format: Format, options: ReadOptions) -> None:
        self.gathered, self.format, self.options = gathered, format, options
        self.inventory = inventory = gathered.inventory
        self.masks = find_masks(inventory, options, strict=False)
        self.images = {
            folder: names
            for folder, names in self.masks.images.items()
            if not options.images or lies_in(folder, options.images)
        }
        self.selection = Selection(inventory, self.images)
        self.keys = self.selection.keys
        self.files = {
            folder: {key_of(name): name for name in names}
            for folder, names in inventory.having(format.extension).items()
        }
        self.partners: dict[str, list[Pair]] = defaultdict(list)
        self.renamed: dict[str, dict[str, str]] = defaultdict(dict)
        #: By folder, the files that may be annotations and have no image.
        self.alone: dict[str, list[str]] = {}
        #: The first bytes of some files, for each folder of annotation files.
        self.samples: dict[str, list[bytes]] = {}
        #: The folder of the whole dataset.
        self.top = min(inventory.tops, key=len)
        self._pair()

    def _pair(self) -> None:
        folders = ImageFolders(self.images, self.inventory)
        keys = {folder: set(listed) for folder, listed in self.keys.items()}
        given = set(map(paths.parent, self.gathered.chosen))
        sources = [folder for folder in self.files if folder in given or self.gathered.is_whole(folder)]
        pairs = {url: folders.pairs_for(url, lambda a, b: self.files[a].keys() & keys[b]) for url in sources}
        self._sample({url: set().union(*(pair.keys for pair in found)) for url, found in pairs.items()})
        kept = [pair for folder in self.samples for pair in pairs[folder]]
        kept = closest(kept, lambda pair: pair.companion, _which_images)
        kept = closest(kept, lambda pair: pair.images, _which_annotations)
        unpaired = {folder: dict(files) for folder, files in self.files.items() if folder in self.samples}
        for pair in kept:
            self.partners[pair.images].append(pair)
            keys[pair.images] = keys[pair.images] - pair.keys
            unpaired[pair.companion] = {k: name for k, name in unpaired[pair.companion].items() if k not in pair.keys}
        outdone = {folder for folder in self.samples if pairs[folder]} - {pair.companion for pair in kept}
        self.samples = {folder: heads for folder, heads in self.samples.items() if folder not in outdone}
        for folder in self.samples:
            urls = [f"{folder}/{name}" for name in unpaired[folder].values()]
            self.alone[folder] = [url for url in urls if self.gathered.is_whole(folder) or url in self.gathered.chosen]
            if self.alone[folder] and self.format.image_named:
                self._pair_by_content(folder, folders, keys)

    def _sample(self, shared: dict[str, set[str]]) -> None:
        """Keep the folders whose files are of the format. Empty files are, if they have images."""
        count = _SAMPLED if len(shared) < _MANY_FOLDERS else 2
        names = {url: spread(sorted(keys or self.files[url]), count) for url, keys in shared.items()}
        heads = read_heads([f"{url}/{self.files[url][key]}" for url, keys in names.items() for key in keys])
        samples = {url: list(islice(heads, len(keys))) for url, keys in names.items()}
        sure = {url for url, some in samples.items() if any(map(self.format.is_annotation, some))}
        usual = {paths.name(url) for url in sure} | set(map(paths.parent, sure))
        for url, some in samples.items():
            alike = self.options.kind or paths.name(url) in usual or paths.parent(url) in usual
            if url in sure or (shared[url] and (alike or not any(map(bytes.strip, some)))):
                self.samples[url] = some

    def _pair_by_content(self, folder: str, folders: ImageFolders, free: dict[str, set[str]]) -> None:
        """A file's own name counts first, since the name inside it is so often out of date."""
        assert self.format.image_named
        named = dict(zip(self.alone[folder], map(self.format.image_named, read_heads(self.alone[folder]))))
        wanted = {key_of(name) or name: url for url, name in named.items() if name}
        pairs = folders.pairs_for(folder, lambda _, images: wanted.keys() & free[images])
        for pair in closest(pairs, lambda pair: pair.companion, _which_images):
            free[pair.images] = free[pair.images] - pair.keys
            for key in pair.keys:
                self.renamed[pair.images][key] = wanted[key]
                del named[wanted[key]]
        self.alone[folder] = [url for url, name in named.items() if name is not None]


def _which_images(first: Pair, second: Pair) -> UsageError:
    return UsageError(f"{images_twice(first, second)}Give the folder that is meant with --images.")


def _which_annotations(first: Pair, second: Pair) -> UsageError:
    return UsageError(
        f"{first.companion} and {second.companion} both describe the images in {first.images}.\n"
        f"Give the one that is meant as the input, with --images {first.images}."
    )
