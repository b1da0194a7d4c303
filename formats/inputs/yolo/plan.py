"""Recognising YOLO folders, and finding their class names."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from shardwright.formats.inputs.base import InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.labels import NO_LABEL, class_list
from shardwright.formats.inputs.paired.gather import Gathered, dataset_folders, gather
from shardwright.formats.inputs.paired.inventory import lies_in
from shardwright.formats.inputs.paired.pairing import Format, Pairing
from shardwright.formats.inputs.paired.planning import plan_pairs
from shardwright.formats.inputs.reading.files import extension_of, is_folder_name, is_image_name, read_heads, size_of
from shardwright.formats.inputs.reading.unused import FixedRows
from shardwright.formats.inputs.yolo import lines, splits
from shardwright.formats.inputs.yolo.settings import (
    NAMES_FILE,
    SETTINGS_EXTENSIONS,
    YoloConfig,
    is_settings,
    read_names,
    read_settings,
)
from shardwright.formats.text import preview_text
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

_FORMAT = Format("yolo", "txt", lines.is_annotation)
_USUAL_FILES = ("data.yaml", "dataset.yaml", "obj.data", "obj.names", "classes.txt")


def claims(file: InputFile, head: bytes) -> bool:
    return is_settings(file.name, head) or claims_folder(file, head) or splits.lists_labelled_images(file.url, head)


def claims_folder(file: InputFile, head: bytes) -> bool:
    """Classification sets have a data.yaml too, so only label files count."""
    return extension_of(file.name) == "txt" and lines.is_annotation(head)


def plan(files: Sequence[InputFile], options: ReadOptions) -> ReadPlan:
    named = [file.url for file in files if not is_folder_name(file.name) and not is_image_name(file.name)]
    heads = dict(zip(named, read_heads(named)))
    lists = [url for url, head in heads.items() if splits.lists_labelled_images(url, head)]
    given = [read_settings(url) for url, head in heads.items() if is_settings(url, head)]
    gathered = gather([file for file in files if file.url not in lists], _FORMAT.extension)
    for settings in given:
        splits.add_declared(settings, gathered)
    for url in lists:
        splits.add_listed(url, paths.parent(url), gathered)
    inside = given or _settings_among(gathered.inventory.urls(*SETTINGS_EXTENSIONS))
    described = given if any(each.names for each in given) else [*inside, *_naming_files(gathered)]
    gathered.add_images(options)
    pairing = Pairing(gathered, _FORMAT, options)
    if not splits.read_declared(inside, pairing.selection):
        splits.read_lists(lists or splits.lists_in(gathered), pairing.selection, gathered.whole, only=bool(lists))
    pairing.selection.used.update(url for each in described for url in (each.url, each.names_url) if url)
    return _plan_with_names(pairing, described, options)


def _plan_with_names(pairing: Pairing, described: Sequence[YoloConfig], options: ReadOptions) -> ReadPlan:
    nearest = cache(lambda folder: _nearest(folder, described))
    used: dict[str, YoloConfig] = {}
    heads: dict[str, list[bytes]] = defaultdict(list)
    for folder, some in pairing.samples.items() if options.label != NO_LABEL else ():
        used[nearest(folder).url] = nearest(folder)
        heads[nearest(folder).url] += some
    readers = {
        url: lines.reader_for(heads[url], each.names, each.keypoints, pairing.top, options.box_format)
        for url, each in used.items()
    }
    # A folder without label files holds backgrounds, which any reader describes.
    other = next(iter(readers.values()), lines.reader_for([], None, None, pairing.top))
    result = plan_pairs(pairing, lambda url: readers[nearest(url).url] if readers and url in pairing.samples else other)
    for settings in used.values():
        if settings.names and settings.names_url:
            classes = class_list(settings.names_url, "classes", list(settings.names.values()), list(settings.names))
            result.chunks.append(FixedRows([classes]))
            result.notes.append(f"Class names come from {settings.names_url}.")
        else:
            result.notes.append("No data.yaml, obj.names or classes.txt names the classes, so they are bare numbers.")
    return result


def _settings_among(urls: Sequence[str]) -> list[YoloConfig]:
    return [read_settings(url) for url, head in zip(urls, read_heads(urls)) if is_settings(url, head)]


def _naming_files(gathered: Gathered) -> list[YoloConfig]:
    """Lists of names in the input and, if it is only a part of a dataset, what describes the whole."""
    inventory = gathered.inventory
    above = dict.fromkeys(folder for top in inventory.tops for folder in dataset_folders(top))
    outside = [paths.join(folder, name) for folder in above if not gathered.is_whole(folder) for name in _USUAL_FILES]
    outside = list(filter(size_of, outside))
    having = (inventory.having(sort) for sort in ("names", "labels", "txt"))
    inside = [f"{url}/{name}" for some in having for url in some for name in filter(NAMES_FILE.fullmatch, some[url])]
    urls = [*inside, *(url for url in outside if NAMES_FILE.fullmatch(paths.name(url)))]
    lists = [url for url, head in zip(urls, read_heads(urls)) if _lists_names(head)]
    return [*_settings_among(outside), *(YoloConfig(url, read_names(url), url) for url in lists)]


def _lists_names(head: bytes) -> bool:
    words = preview_text(head).split()
    return bool(words) and not lines.is_annotation(head) and not any(map(is_image_name, words))


def _nearest(folder: str, described: Sequence[YoloConfig]) -> YoloConfig:
    """A settings file above the folder, else the closest list of names above it, else whichever there is."""

    def closeness(settings: YoloConfig) -> tuple[bool, bool, int]:
        is_above = lies_in(folder, home := paths.parent(settings.url))
        return is_above, extension_of(settings.url) in SETTINGS_EXTENSIONS, len(home) * is_above

    naming = [each for each in described if each.names or each.keypoints is not None]
    best, *others = sorted(naming, key=closeness, reverse=True) or [YoloConfig("")]
    if rival := next(
        (each for each in others if closeness(each) == closeness(best) and each.names != best.names), None
    ):
        raise UsageError(
            f"{best.url} and {rival.url} name the classes differently.\n"
            "Name the data.yaml or .data file that is meant as the input, or move the other away."
        )
    return best
