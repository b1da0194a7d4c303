"""Recognising exports and finding their images. People made them by hand, so the launcher can read them whole."""

import binascii
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.formats.images.check import record_check
from shardwright.formats.inputs.base import InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.export import createml, cvat, label_studio, labelme, via
from shardwright.formats.inputs.export.entry import Declared, Entry
from shardwright.formats.inputs.export.roles import Findings, Roles, describe, settle
from shardwright.formats.inputs.export.sample import annotate
from shardwright.formats.inputs.labels import class_list, tidy
from shardwright.formats.inputs.locating.locate import Locator
from shardwright.formats.inputs.locating.nearby_images import fallback_locator, locate_images
from shardwright.formats.inputs.reading.files import is_image_name, read_heads, size_of
from shardwright.formats.inputs.reading.unused import FixedRows
from shardwright.formats.litter import is_litter
from shardwright.formats.sample import Reason, SampleRow, reject, unused_file
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import nearest_split, split_of_folder, told_apart
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError, UsageError

_TOOLS = {tool.NAME: tool for tool in (cvat, label_studio, labelme, createml, via)}


class _Place(NamedTuple):
    """How the images of one scope and subset are found."""

    locator: Locator
    #: The files lack the prefixes that Label Studio gave them.
    as_before_upload: bool = False


def claims(file: InputFile, head: bytes) -> bool:
    return _tool_of(file, head) is not None


def _tool_of(file: InputFile, head: bytes) -> str | None:
    return next((name for name, tool in _TOOLS.items() if tool.claims(file, head)), None)


def plan(files: Sequence[InputFile], options: ReadOptions) -> ReadPlan:
    known = {file: _tool_of(file, head) for file, head in zip(files, read_heads([file.url for file in files]))}
    tools = {file: tool for file, tool in known.items() if tool}
    if not tools:
        raise DataError(f"{files[0].url} is no export that Shardwright knows: {', '.join(_TOOLS)}.")
    result, found = ReadPlan([], [f"Exported by {' and '.join(sorted(set(tools.values())))}."]), Findings()
    written: dict[tuple[str, str], dict[str, InputFile]] = defaultdict(dict)
    scopes: dict[InputFile, str] = {}
    by_box: set[InputFile] = set()
    embeds, split_words, notes = False, set(), set()
    for file, tool in tools.items():
        named: list[tuple[str, str]] = []
        most_shapes = 0
        for item in _TOOLS[tool].read(file, options):
            if isinstance(item, str):
                notes.add(item)
            elif isinstance(item, Declared):
                found.declared.of_shapes.update(item.of_shapes)
                found.declared.of_answers.update(item.of_answers)
            else:
                named.append((item.subset, item.path))
                most_shapes = max(most_shapes, len(item.shapes))
                split_words.add(item.split)
                embeds = embeds or item.embedded is not None
                if not item.reject or item.reject[0] == Reason.BAD_LABEL:
                    found.add(item)
        if tool == createml.NAME and most_shapes == 1 and len(set(named)) < len(named):
            by_box.add(file)
        # Where each image has a file of its own, those in one folder go together.
        is_of_one = tool == labelme.NAME or (
            tool == createml.NAME and len(named) == 1 and _stem(named[0][1]) == _stem(file.url)
        )
        scopes[file] = paths.parent(file.url) if is_of_one else file.url
        for subset, path in named:
            written[scopes[file], subset].setdefault(path, file)
    if options.annotator and not (found.kinds or found.marks or found.answers or found.texts):
        raise UsageError(f"--annotator {options.annotator}: {files[0].url} has no annotation by them.")
    result.notes += sorted(notes)
    roles = settle(found, options, files[0].url)
    places = _places(written, options.images, result, needed=not embeds)
    result.notes += describe(roles, found)
    result.label_field = roles.question or roles.class_attribute

    rows = [unused_file(file.url, "it is no labelling tool's export") for file, tool in known.items() if not tool]
    if classes := list(dict.fromkeys(filter(None, map(tidy, found.classes(roles))))):
        rows.append(class_list(files[0].url, "labels", classes, None))
    for (folder, _), listing in written.items():
        if all(tools[file] == labelme.NAME for file in listing.values()):
            rows += _never_annotated(folder, listing)
    result.chunks.append(FixedRows(rows))
    folders = {scope for file, scope in scopes.items() if scope != file.url}
    names = {*split_words, *(name for folder in folders for name in folder.split("/")[-2:])}
    apart = told_apart(filter(split_of_folder, names))
    result.chunks += [
        ExportFile(file, tools[file], options, roles, scope, places[scope], apart, file in by_box)
        for file, scope in scopes.items()
    ]
    return result


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def _places(
    written: Mapping[tuple[str, str], Mapping[str, InputFile]], images: str | None, result: ReadPlan, *, needed: bool
) -> dict[str, dict[str, _Place]]:
    """By scope, then by subset."""
    places: dict[str, dict[str, _Place]] = defaultdict(dict)
    found = {key: _place(listing, key[1], images, result) for key, listing in written.items()}
    for (scope, subset), listing in written.items():
        url, place = next(iter(listing.values())).url, found[scope, subset]
        named = list(listing) if needed else []
        places[scope][subset] = place or _Place(fallback_locator(url, named, images, may_be_lost=any(found.values())))
    return places


def _place(listing: Mapping[str, InputFile], subset: str, images: str | None, result: ReadPlan) -> _Place | None:
    url, written = next(iter(listing.values())).url, sorted(filter(None, listing))
    folders = [subset] if subset and paths.stays_inside(subset) else []
    if locator := locate_images(url, written, images, result, folders):
        return _Place(locator)
    before_upload = list(map(label_studio.without_upload_prefix, written))
    locator = locate_images(url, before_upload, images, result) if before_upload != written else None
    return _Place(locator, as_before_upload=True) if locator else None


def _never_annotated(folder: str, listing: Mapping[str, InputFile]) -> Iterator[SampleRow]:
    """LabelMe saves no file for an image that nobody worked on."""
    named, file = set(map(posixpath.basename, listing)), next(iter(listing.values()))
    for image in sorted(store_for(folder).children(folder)):
        if is_image_name(name := paths.name(image.url)) and not is_litter(name) and name not in named:
            sample = SampleRow(_beside(file, name), image.url, "the whole file")
            yield reject(sample, Reason.UNLABELLED, "no LabelMe file names it")


def _beside(file: InputFile, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(file.name), path))


@dataclass(frozen=True)
class ExportFile:
    file: InputFile
    tool: str
    options: ReadOptions
    roles: Roles
    #: The file itself or, if it is of one image only, its folder.
    scope: str
    places: Mapping[str, _Place]
    #: From told_apart.
    apart: Mapping[str, str]
    #: It has an entry for each box, as some scripts write it, so the entries of an image add up.
    is_by_box: bool

    @property
    def size(self) -> int:
        return self.file.size

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        split = self.file.split
        if self.scope != self.file.url:  # train_station.json is named after its image, and not after a split.
            split = nearest_split([paths.name(self.scope), *self.file.name.split("/")[:-1]], self.apart)
        for entry in _TOOLS[self.tool].read(self.file, self.options):
            if isinstance(entry, Entry):
                sample = SampleRow(self._identity(entry), self.file.url, entry.place)
                sample.given_split = nearest_split([entry.split], self.apart) or split
                sample.annotation_set, sample.adds_up = self.scope, self.is_by_box or None
                self._attach(sample, entry, scratch)
                if entry.reject:
                    sample.reason, sample.detail = entry.reject[0].value, entry.reject[1]
                annotate(sample, entry, self.roles)
                yield sample

    def _identity(self, entry: Entry) -> str:
        if self.tool == labelme.NAME:
            return _beside(self.file, entry.path)
        return paths.redact(entry.path if entry.subset in ("", "default") else f"{entry.subset}/{entry.path}")

    def _attach(self, sample: SampleRow, entry: Entry, scratch: ScratchFile) -> None:
        locator, as_before_upload = self.places[entry.subset]
        locator.attach(sample, label_studio.without_upload_prefix(entry.path) if as_before_upload else entry.path)
        if as_before_upload:  # So that two uploads of one name are not both given the one file.
            sample.written_path = sample.identity
        if entry.embedded and (not sample.path or size_of(sample.path) is None):
            sample.reason = sample.detail = sample.written_path = None
            try:
                image = binascii.a2b_base64(entry.embedded.rpartition(",")[2])
            except ValueError:
                reject(sample, Reason.BAD_RECORD, "its image file is missing, and the copy inside is not base64")
                return
            (sample.path, sample.offset), sample.length = scratch.add(image), len(image)
            record_check(sample, image)
