"""From what the user typed to a plan: which files and folders are inputs, and of which kind."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shardwright.formats.inputs import INPUT_KINDS
from shardwright.formats.inputs.base import InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.finding.claims import (
    Found,
    input_file,
    input_module,
    kinds_of_named,
    without_side_files,
)
from shardwright.formats.inputs.finding.leftovers import leftovers_of
from shardwright.formats.inputs.finding.searching import Search, options_given
from shardwright.formats.inputs.labels import NO_LABEL
from shardwright.formats.inputs.masks.find import NO_MASKS, add_masks
from shardwright.formats.inputs.masks.matching import shows_masks
from shardwright.formats.inputs.reading.files import extension_of, is_folder, is_image_name, printable
from shardwright.formats.inputs.reading.unused import report_unused
from shardwright.formats.inputs.reading.versions import pin_versions
from shardwright.formats.inputs.table.box_formats import BOX_FORMATS
from shardwright.formats.split_names import TRAIN, split_of_file, split_of_folder, told_apart
from shardwright.storage import Entry, paths
from shardwright.storage.errors import UsageError
from shardwright.storage.patterns import expand_with_roots, real_location

_SIDE_FILES = ("txt", "yaml", "yml", "data", "names", "labels", "tsv", "csv", "json")


def discover(locations: Sequence[str], options: ReadOptions) -> ReadPlan:
    """Plan the reading of files, folders and patterns. Raises UsageError where they leave a choice open."""
    if options.kind and options.kind not in INPUT_KINDS:
        raise UsageError(f"--from {options.kind}: the kinds of input are {', '.join(INPUT_KINDS)}.")
    if options.box_format not in (None, *BOX_FORMATS):
        raise UsageError(f"--box-format {options.box_format}: choose among {', '.join(BOX_FORMATS)}.")
    if not locations:
        raise UsageError("Give at least one input: a file, a folder or a pattern.")
    for option, folder in (("--images", options.images), ("--masks", options.masks != NO_MASKS and options.masks)):
        if folder and not is_folder(folder):
            raise UsageError(f"{option} {folder}: there is no such folder.")
    search = Search(options)
    by_kind = _inputs(locations, search)
    plan = ReadPlan([], search.notes, locations=list(search.folders), drop_fields=options.drop_fields)
    listing = [kind for kind in by_kind if kind != "folder" and not INPUT_KINDS[kind].takes_folders]
    plan.versions = pin_versions(file.url for kind in listing for file in by_kind[kind])
    for kind in listing:
        _merge(plan, kind, by_kind[kind], replace(options, kind=kind) if list(by_kind) == ["table"] else options)
    leftovers = leftovers_of(search, plan, [file for kind in listing for file in by_kind[kind]])
    _pack_masks(plan, leftovers, search)
    read: list[str] = []
    for kind in sorted(by_kind.keys() - listing, key=list(INPUT_KINDS).index):
        # `data/images data/labels` is one dataset, and the first is no image folder besides.
        if files := [file for file in by_kind[kind] if not any(paths.contains(file.url, url) for url in read)]:
            read += _merge(plan, kind, files, options).locations
    report_unused(plan, leftovers)
    _refuse_unused_options(plan, options)
    plan.locations = list(dict.fromkeys(filter(None, [*plan.locations, options.images])))
    plan.notes = list(map(printable, dict.fromkeys(plan.notes)))
    return plan


def _inputs(locations: Sequence[str], search: Search) -> dict[str, list[InputFile]]:
    found: Found = []
    named: list[Entry] = []
    for location in locations:
        for root, entries in expand_with_roots(location):
            if entries[0].url != root:
                found += search.in_pattern(root, entries)
            elif entries[0].is_dir:
                found += search.in_folder(root, root)
            else:
                named.append(entries[0])
                found.append(("", input_file(entries[0], paths.parent(root))))
    kinds = kinds_of_named([file for kind, file in found if not kind], search.options)
    search.passed_over += [entry for entry in named if entry.url not in kinds]
    found = without_side_files([(kind or kinds[file.url], file) for kind, file in found if kind or file.url in kinds])
    by_kind: dict[str, dict[str, InputFile]] = defaultdict(dict)
    for kind, file in _with_splits_told_apart(_with_named_images_placed(found, named)):
        by_kind[kind].setdefault(real_location(file.url), file)
    return {kind: list(files.values()) for kind, files in by_kind.items()}


def _with_splits_told_apart(found: Found) -> Found:
    sources = {file: _source_of_split(file) for _, file in found if file.split not in (None, TRAIN)}
    apart = told_apart(sources.values())
    changed = {file: replace(file, split=apart.get(paths.name(url), file.split)) for file, url in sources.items()}
    return [(kind, changed.get(file, file)) for kind, file in found]


def _source_of_split(file: InputFile) -> str:
    """The file or folder whose name gave the file its split, if any did."""
    parts = file.url.split("/")
    root = len(parts) - len(list(filter(None, file.name.split("/"))))
    for end in (*range(len(parts) - 1, root, -1), len(parts), root):
        name = parts[end - 1]
        if not is_image_name(name) and (split_of_folder(name) or split_of_file(name)) == file.split:
            return "/".join(parts[:end])
    return ""


def _with_named_images_placed(found: Found, named: list[Entry]) -> Found:
    """Name the images that a shell listed one by one as the quoted pattern would: below their common folder."""
    images = {entry.url: entry for entry in named if is_image_name(entry.url)}
    if not images:
        return found
    root = paths.parent(os.path.commonprefix(list(images)))  # noqa: RUF071
    return [(kind, input_file(images[file.url], root) if file.url in images else file) for kind, file in found]


def _merge(plan: ReadPlan, kind: str, files: list[InputFile], options: ReadOptions) -> ReadPlan:
    own = input_module(kind).plan(files, options)
    plan.kinds.append(kind)
    plan.chunks += own.chunks
    plan.notes += own.notes
    if (INPUT_KINDS[kind].is_archive or INPUT_KINDS[kind].embeds_images) and not paths.is_remote(files[0].url):
        plan.local_archive_bytes += own.size
        plan.local_archive = max(files, key=lambda file: file.size).url
    plan.companions += own.companions
    plan.locations += [file.url for file in files] + own.locations
    # Locations are also folders, and buckets that a manifest only mentions. Those are not asked about.
    side_files = [url for url in own.locations if url.count("/") > 2 and extension_of(url) in _SIDE_FILES]
    plan.versions = pin_versions(url for url in side_files if url not in plan.versions) | plan.versions
    plan.pending = plan.pending or own.pending
    plan.label_field = plan.label_field or own.label_field
    plan.face_size = plan.face_size or own.face_size
    return own


def _pack_masks(plan: ReadPlan, leftovers: dict[str, str], search: Search) -> None:
    """For the kinds that list their images: the masks of --masks or, for tables, those in the input's folder."""
    options = search.options
    if options.masks == NO_MASKS or not any("masks" in INPUT_KINDS[kind].options for kind in plan.kinds):
        return
    pictures = search.images if plan.kinds == ["table"] else {}
    seen = [url for url, names in pictures.items() if search.may_hold_masks(url) or shows_masks(url, sorted(names))]
    if folders := [options.masks] if options.masks else seen:
        for folder in add_masks(plan, folders, options):
            leftovers.pop(folder, None)


def _refuse_unused_options(plan: ReadPlan, options: ReadOptions) -> None:
    used = {name for kind in plan.kinds for name in INPUT_KINDS[kind].options}
    for name, value in options_given(options).items():
        if name not in used and not (name == "label" and value == plan.label_field):
            kinds = " or ".join(INPUT_KINDS[kind].description for kind in plan.kinds)
            users = ", ".join(kind for kind in INPUT_KINDS if name in INPUT_KINDS[kind].options)
            advice = f" --label {NO_LABEL} reads no labels." * (name == "label")
            raise UsageError(
                f"--{name.replace('_', '-')} does not apply to this input ({kinds}). Leave it out.{advice}\n"
                f"It is for these kinds of input: {users}."
            )
