"""Planning image trees: their classes, their masks, and what else lies in them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from shardwright.formats.inputs.base import InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.folder.chunk import FolderChunk
from shardwright.formats.inputs.folder.classes import refuse_unlikely_classes, settle_classes
from shardwright.formats.inputs.folder.coordinates import refuse_unread_boxes
from shardwright.formats.inputs.folder.listed_labels import ChunkWithLists, find_label_lists
from shardwright.formats.inputs.folder.side_files import (
    ChunkWithSplits,
    listed_splits,
    refuse_unread_annotations,
    refuse_unread_splits,
)
from shardwright.formats.inputs.folder.tree import Tree
from shardwright.formats.inputs.folder.views import other_views
from shardwright.formats.inputs.labels import NO_LABEL
from shardwright.formats.inputs.masks.find import NO_MASKS, Masks, find_masks, has_mask_word
from shardwright.formats.inputs.paired.chunk import missing_from_lists
from shardwright.formats.inputs.paired.gather import gather
from shardwright.formats.inputs.paired.inventory import IMAGES, lies_in
from shardwright.formats.inputs.reading.files import is_folder_name, is_image_name
from shardwright.formats.inputs.reading.survey import list_folder
from shardwright.formats.inputs.reading.unused import NOT_READ, FixedRows, holds_no_data, report_unused
from shardwright.formats.split_names import told_apart
from shardwright.formats.spread import spread
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

_LOOKED_INTO = 8


def claims(file: InputFile, head: bytes) -> bool:
    return is_image_name(file.name)


def plan(files: Sequence[InputFile], options: ReadOptions) -> ReadPlan:
    """A --label that names a field is for img2dataset's folders, or for the build's other inputs."""
    files = _as_siblings(files)
    trees, chunks = _grow(files, options, ())
    masks = Masks({})
    has_signs = any(tree.may_hold_masks or (trees[1:] and has_mask_word(paths.name(tree.root[:-1]))) for tree in trees)
    if has_signs or options.masks not in (None, NO_MASKS):
        inventory = gather(files, IMAGES).inventory
        masks = find_masks(inventory, options, strict=options.kind is None)
        if masks.names:
            hidden = masks.names.keys() - masks.images.keys()
            beside_masks = (url for url in inventory.other_files(IMAGES) if paths.parent(url) in hidden)
            masks.unused |= {url: NOT_READ for url in beside_masks if not holds_no_data(paths.name(url))}
            trees, chunks = _grow(files, options, hidden)
            if views := other_views(trees, masks):
                trees, chunks = _grow(files, options, hidden, views)
                named = {tree.root[:-1] for tree in trees}
                masks.unused |= {url: why for url, why in views.items() if url not in named}
    if not chunks:
        raise UsageError(f"{files[0].url}: found no images, manifests, tables or archives in it.")
    if refusal := next((tree.refusal for tree in trees if tree.refusal), None):
        raise refusal
    apart = told_apart(url for tree in trees for url in tree.split_folders)
    for tree in trees:
        tree.roles.apart = apart
    result = ReadPlan([], locations=list(masks.names))
    if options.label != NO_LABEL:
        result.notes += settle_classes(trees, masks)
        if not options.kind:
            refuse_unlikely_classes(trees, masks)
        result.label_field = options.label if any(tree.downloaded for tree in trees) else None
    others = {url for tree in trees if not tree.downloaded for url in tree.others if not holds_no_data(paths.name(url))}
    wants_labels = not (options.kind or options.label == NO_LABEL or masks.sources)
    for tree in trees if wants_labels else ():
        refuse_unread_boxes(tree.root, (x[len(tree.root) :] for x in tree.others if x in others), tree.some_images)
    selection = None
    if not options.kind and not any(tree.split or tree.split_folders for tree in trees):
        needs_labels = options.label != NO_LABEL and not (
            masks.sources or any(tree.classes or tree.has_captions for tree in trees)
        )
        if selection := listed_splits(files, trees, others, needs_labels=needs_labels):
            others -= selection.used
            result.locations += sorted(selection.used)
            result.notes += selection.notes
            result.chunks += missing_from_lists(selection)
        else:
            refuse_unread_splits(trees, others)
    lists: dict[str, str] = {}
    if wants_labels:
        lists, missing = find_label_lists(trees, others)
        others -= set(lists.values())
        result.locations += lists.values()
        result.notes += [f"The labels of {folder} come from {url}." for folder, url in lists.items()]
        result.chunks += [FixedRows(missing)] if missing else []
        refuse_unread_annotations(trees, others)
    for chunk in chunks:
        folders = [(chunk.root + x)[:-1] for x in chunk.folders] + [
            paths.parent(chunk.root + x) for x in chunk.images[:1]
        ]
        masked = masks.around(chunk, folders, required=options.label != NO_LABEL)
        if lists:
            labels = next((url for top, url in lists.items() if lies_in(folders[0], top)), None)
            masked = ChunkWithLists(masked, labels, chunk.roles, chunk.size)
        result.chunks.append(ChunkWithSplits.of(masked, selection, folders) if selection else masked)
    result.notes += [*_joined_splits(trees), *masks.notes]
    report_unused(result, dict.fromkeys(others, NOT_READ) | masks.unused)
    return result


def _grow(
    files: Sequence[InputFile], options: ReadOptions, hidden: Collection[str], views: Collection[str] = ()
) -> tuple[list[Tree], list[FolderChunk]]:
    """Hidden folders are never read, and views only where they are an input themselves."""
    trees: dict[str, Tree] = {}
    for file in files:
        root = file.url + "/" * is_folder_name(file.name)
        root = root[: len(root) - len(file.name)]
        if root not in trees:
            trees[root] = Tree(
                root, file.split, options, {*hidden, *(x for x in views if x != root[:-1])} if views else hidden
            )
        trees[root].add(file)
    return list(trees.values()), [
        chunk for root, tree in trees.items() if root[:-1] not in hidden for chunk in tree.chunks()
    ]


def _joined_splits(trees: Sequence[Tree]) -> Iterator[str]:
    parts = defaultdict(list)
    for tree in trees:
        for folder, split in tree.roles.wrappers.items():
            split = split and tree.roles.place(folder)[1]
            parts[tree.root + folder[:-1].rpartition("/")[0], split].append(paths.name(folder[:-1]))
    for (_, split), names in parts.items():
        if split and len(names) > 1:
            yield f"The folders {', '.join(names[:5])}{', ...' * (len(names) > 5)} are parts of one split, {split}."


def _as_siblings(files: Sequence[InputFile]) -> Sequence[InputFile]:
    """`data/cat data/dog`, which is what a shell makes of `data/*`, means those two classes of data/."""
    whole = [file for file in files if not file.name and not file.split]
    if len(whole) < 2 or len({paths.parent(file.url) for file in whole}) > 1:
        return files
    if any(not list_folder(file.url, 1).images for file in spread(whole, _LOOKED_INTO)):
        return files
    siblings = set(whole)
    return [replace(file, name=paths.name(file.url) + "/") if file in siblings else file for file in files]
