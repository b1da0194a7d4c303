"""The other files of an image tree: lists that give its splits, and annotations that must not be ignored."""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from shardwright.formats.inputs.base import Chunk, InputFile
from shardwright.formats.inputs.folder.coordinates import ANNOTATION_NAME
from shardwright.formats.inputs.folder.tree import Tree
from shardwright.formats.inputs.masks.attach import samples_of
from shardwright.formats.inputs.paired.gather import gather
from shardwright.formats.inputs.paired.inventory import IMAGES, key_of, lies_in
from shardwright.formats.inputs.paired.lists import Selection, give_split
from shardwright.formats.inputs.reading.files import extension_of, head_of, is_image_name, read_heads, read_text
from shardwright.formats.sample import SampleRow
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import TRAIN, split_of_file, split_of_folder, usual_split
from shardwright.formats.spread import spread
from shardwright.formats.text import preview_text
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

_FILES_TRIED, _CHANCE_MATCHES, _SHORTEST_ID = 32, 3, 4
_SPLITS_NAME = re.compile(r"train.?(val.?)?test|(?<![a-z])(splits?|partitions?|folds?)(?![a-z])", re.IGNORECASE)
_DATA = ("txt", "xml", "json", "jsonl", "csv", "tsv", "mat", "npy", "npz", "pkl", "h5", "xls", "xlsx", "pts", "odgt")


class ChunkWithSplits(NamedTuple):
    chunk: Chunk
    #: Selection.splits_in() by folder, compressed, since chunks are part of the job's graph.
    packed: bytes
    size: int

    @classmethod
    def of(cls, chunk: Chunk, selection: Selection, tops: Sequence[str]) -> "ChunkWithSplits":
        splits = {url: selection.splits_in(url, None) for url in selection.images if any(lies_in(url, x) for x in tops)}
        return cls(chunk, zlib.compress(msgspec.msgpack.encode(splits)), chunk.size)

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        splits = msgspec.msgpack.decode(zlib.decompress(self.packed))
        for sample in samples_of(self.chunk, scratch):
            folder, _, name = (sample.path or "").rpartition("/")
            given, other = splits.get(folder, ({}, None))
            yield give_split(sample, given.get(key_of(name), other))


def listed_splits(
    files: Sequence[InputFile], trees: Sequence[Tree], others: set[str], *, needs_labels: bool
) -> Selection | None:
    """From lists of images such as Food-101's meta/train.txt and meta/test.txt, if there are any."""
    lists = {url: x for url in sorted(others) if extension_of(url) == "txt" and (x := split_of_file(paths.name(url)))}
    # list_eval_partition.txt has the split of every image.
    lists = {url: split for url, split in lists.items() if "partition" not in paths.name(url).lower()}
    keys = {key_of(name) for tree in trees for name in tree.some_images}
    lines = ((url, line.split()) for url in lists for line in read_text(url).splitlines() if line.strip())
    named = {url: words for url, words in lines if key_of(re.split(r"[/\\]", words[0])[-1]) in keys}
    if not named:
        return None
    for url, words in named.items():
        if words[1:] and needs_labels and not any(map(is_image_name, words[1:])):
            raise _unread(url, "give the images' labels")
    inventory = gather(files, IMAGES).inventory
    selection = Selection(inventory, inventory.having(IMAGES))
    splits = selection.in_lists(lists)
    has_several_trains = list(lists.values()).count(TRAIN) > 1
    if has_several_trains and any(splits[TRAIN] & splits[x] for x in splits if x != TRAIN):
        raise UsageError(
            f"{', '.join(list(lists)[:4])} split the images in more than one way.\n"
            "Move away the lists that are not wanted. To build without any, give --from folder."
        )
    selection.give(splits, f"the lists in {paths.parent(min(lists))}", inventory.tops)
    return selection


def refuse_unread_splits(trees: Sequence[Tree], others: set[str]) -> None:
    """For trees without splits. Splitting them anew would put the test images in train."""
    keys = {key_of(name) for tree in trees for name in tree.some_images}
    for url in sorted(url for url in others if extension_of(url) in (*_DATA, "yaml", "yml")):
        is_held_out = extension_of(url) == "json" and split_of_folder(paths.name(url)[:-5]) not in (None, TRAIN)
        if _SPLITS_NAME.search(paths.name(url)) or (is_held_out and _mentions(preview_text(head_of(url)), keys)):
            raise _unread(url, "give the images' splits")


def _mentions(text: str, keys: set[str]) -> bool:
    return len(keys.intersection(re.findall(rf"[\w-]{{{_SHORTEST_ID},}}", text))) > min(len(keys) / 2, _CHANCE_MATCHES)


def refuse_unread_annotations(trees: Sequence[Tree], others: set[str]) -> None:
    """Where a tree or one of its splits has no classes, a file that describes its images must not be ignored."""
    labelled = {usual_split(tree.split_of(folder) or "") for tree in trees for folder in tree.classes}
    if len({name for tree in trees for names in tree.classes.values() for name in names}) < 2:
        labelled.clear()
    for tree in (tree for tree in trees if not tree.has_captions):
        splits = {url: split_of_file(url[len(tree.root) :]) or tree.split for url in tree.others if url in others}
        urls = [url for url, x in splits.items() if not labelled or (x and not labelled & {usual_split(x), ""})]
        urls = [url for url in urls if not re.search("submission|class(es|_?names)", paths.name(url), re.IGNORECASE)]
        keys, tried = set(map(key_of, tree.some_images)), spread(urls, _FILES_TRIED)
        # results.csv beside results.png is chance. A match for many of the images is not.
        by_chance = min(len(keys) / 2, _CHANCE_MATCHES)
        is_for_each = len(keys.intersection(key_of(paths.name(url)) for url in urls)) > by_chance
        for url, text in zip(tried, map(preview_text, read_heads(tried))):
            is_evident = (
                (is_for_each and key_of(paths.name(url)) in keys)
                or ANNOTATION_NAME.search(url[len(tree.root) :])
                or any(name in text for name in tree.some_images[:_FILES_TRIED])
                or _mentions(text, keys)
            )
            if is_evident and text.strip() and extension_of(url) in ("", "caption", *_DATA):
                raise _unread(url, "describe the images")


def _unread(url: str, purpose: str) -> UsageError:
    return UsageError(
        f"{url} seems to {purpose}, but is in no format that is read from a folder.\n"
        "If its rows name the images, give it as an input. To build the images without it, give --from folder."
    )
