"""Finding the inputs in a folder, or among the matches of a pattern."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import filterfalse
from typing import Any

from shardwright.formats.dataset.description import is_build
from shardwright.formats.inputs import INPUT_KINDS
from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.finding.claims import (
    Found,
    claimed,
    exports_beside_images,
    folder_claims,
    input_file,
    kinds_of_named,
    tables_among,
)
from shardwright.formats.inputs.labels import NO_LABEL
from shardwright.formats.inputs.masks.find import NO_MASKS, has_mask_word
from shardwright.formats.inputs.paired.partners import subject_of
from shardwright.formats.inputs.reading.files import extension_of, is_image_name, read_heads
from shardwright.formats.inputs.reading.survey import METADATA_FILES, FolderSurvey
from shardwright.formats.inputs.reading.unused import holds_no_data
from shardwright.formats.litter import is_litter
from shardwright.formats.split_names import split_named, split_of_file, split_of_folder
from shardwright.formats.text import preview_text
from shardwright.storage import Entry, paths, store_for
from shardwright.storage.errors import DataError, UsageError

_BUILD_FORMATS = {"tar": ".tar", "tfrecord": ".tfrecords", "parquet": ".parquet", "recordio": ".rec"}
# Up to this many images beside archives are previews, not a second dataset.
_STRAY_IMAGES = 4
_MOST_LISTS, _NAMES_IN_A_TABLE = 16, 16
_NUMBERED_PIECE = re.compile(r"(.*[-_ ])?(video|seq(uence)?|part|batch|chunk|images?|imgs?)[-_ ]?\d+", re.IGNORECASE)
_ID_AND_FILE = re.compile(r"[\w-]+[ \t,;]+(.*\S)")
_TABLE_NAME = re.compile(r"(train|val|valid|test)([-_]?labels)?\.csv|labels\.csv", re.IGNORECASE)


def options_given(options: ReadOptions) -> dict[str, Any]:
    """Those that ask for something which only some kinds of input have."""
    given = {name: value for name, value in asdict(options).items() if value not in (None, (), False)}
    given = {name: value for name, value in given.items() if name not in ("kind", "drop_fields")}
    return {
        name: value for name, value in given.items() if (name, value) not in (("label", NO_LABEL), ("masks", NO_MASKS))
    }


@dataclass
class Search:
    options: ReadOptions
    #: The folders that were searched.
    folders: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Where files are the inputs: the other files that were seen, and the names of some images by folder.
    passed_over: list[Entry] = field(default_factory=list)
    images: dict[str, list[str]] = field(default_factory=dict)

    def in_pattern(self, root: str, entries: list[Entry]) -> Found:
        entries = [entry for entry in entries if not any(map(is_litter, entry.url[len(root) :].split("/")))]
        files = [entry for entry in entries if not entry.is_dir]
        images = [entry for entry in files if is_image_name(entry.url)]
        others = [entry for entry in files if not is_image_name(entry.url)] if self.options.kind != "folder" else []
        survey = FolderSurvey(others, images=defaultdict(list))
        for entry in images:
            survey.images[paths.parent(entry.url)].append(paths.name(entry.url))
        found = self._claims(survey, root)
        inner = [
            each for entry in entries if entry.is_dir for each in self.in_folder(entry.url, root, among_others=True)
        ]
        if paired := [each for each in found + inner if INPUT_KINDS[each[0]].takes_folders]:
            kind, _ = _of_one_kind(root, paired + [each for each in found + inner if each[0] != "folder"])[0]
            return [(kind, input_file(entry, root)) for entry in entries]
        self.passed_over += others if found or images or inner else []
        if self.options.kind in (None, "folder") and (not found or len(images) > _STRAY_IMAGES):
            found += [("folder", input_file(entry, root)) for entry in images]
        elif not self.options.kind:
            self.images |= survey.images
        found += inner
        if not found and others:
            files_named = [input_file(entry, root) for entry in others]
            kinds = kinds_of_named(files_named, self.options)
            return [(kinds[file.url], file) for file in files_named if file.url in kinds]
        if not found:
            raise UsageError(f"Nothing that the pattern matches in {root} is an input.")
        return _of_one_kind(root, found)

    def in_folder(self, folder: str, root: str, *, among_others: bool = False) -> Found:
        self.folders.append(folder)
        options, whole = self.options, input_file(Entry(folder, 0, True), root)
        if options.kind and (options.kind == "folder" or INPUT_KINDS[options.kind].takes_folders):
            return [(options.kind, whole)]
        survey = FolderSurvey()
        survey.look(folder, thorough=options.kind == "table")
        if folder in survey.builds:
            found = _in_build(folder, root, options)
            self.notes.append(f"{folder} is an earlier build; its {found[0][0]} shards are read.")
            return found
        # In img2dataset's folders of files, the Parquet file beside each folder only describes it.
        if not options.kind and {entry.url.removesuffix("_stats.json") for entry in survey.files} & set(survey.images):
            return [("folder", whole)]
        has_exports = options.kind in (None, "export") and exports_beside_images(survey, root)
        found = self._claims(survey, root)
        among_images = (
            x for kind, x in found if paths.parent(x.url) in survey.images and not INPUT_KINDS[kind].takes_folders
        )
        if has_exports or (survey.partial and any(paths.name(file.url) not in METADATA_FILES for file in among_images)):
            # There may be more such files where a listing stopped early.
            survey = FolderSurvey()
            survey.look(folder, thorough=True)
            survey.files += [entry for entry in survey.beside if has_exports and extension_of(entry.url) == "json"]
            found = self._claims(survey, root)
        indexes = [] if found else self._indexes_in(survey, root)
        found = found or indexes or self._lists_in(survey, root)
        if not found:
            if options.kind or (not survey.images and (survey.files or survey.builds) and not among_others):
                raise _nothing_in(folder, survey, options)
            return [("folder", whole)]
        kind, file = _of_one_kind(folder, found)[0]
        if INPUT_KINDS[kind].takes_folders:
            return [(kind, whole)]
        is_chosen = indexes or options.kind or options_given(options).keys() - set(INPUT_KINDS["folder"].options)
        if not is_chosen and _images_are_a_choice(found, survey):
            raise UsageError(
                f"{folder} holds both image folders and {file.name} ({INPUT_KINDS[kind].description}).\n"
                f"Choose with --from folder or --from {kind}, or name the file."
            )
        if kind == "table" and not any(each.split for _, each in found):
            lists = [x for x in survey.files if extension_of(x.url) == "txt" and split_of_file(paths.name(x.url))]
            found += claimed(lists[:_MOST_LISTS], root, replace(options, kind="table"), lists=True)
        self.passed_over += survey.files + survey.beside
        self.images |= survey.images
        return found

    def _claims(self, survey: FolderSurvey, root: str) -> Found:
        """Of several kinds, those that use all the options given, if any does."""
        kind = self.options.kind
        if kind and INPUT_KINDS[kind].takes_folders:
            return [(kind, input_file(entry, root)) for entry in survey.files[:1]]
        paired = folder_claims(survey, root) if kind != "folder" else []
        of_voc = {extension_of(file.name) for found, file in paired if found == "voc"} - {"txt"}
        files = [entry for entry in sorted(survey.files) if extension_of(entry.url) not in of_voc]
        found = claimed(files, root, self.options) + ([] if kind else paired)
        wanted = options_given(self.options).keys()
        return [each for each in found if wanted <= set(INPUT_KINDS[each[0]].options)] or found

    def _indexes_in(self, survey: FolderSurvey, root: str) -> Found:
        """Lists of ids and files, such as CUB's images.txt, that have the labels in another list."""
        texts = [input_file(entry, root) for entry in survey.files if extension_of(entry.url) == "txt"]
        if not 1 < len(texts) <= _MOST_LISTS or self.options.kind not in (None, "table"):
            return []
        indexes = []
        for file, head in zip(texts, read_heads([file.url for file in texts])):
            if (line := _ID_AND_FILE.match(preview_text(head))) and is_image_name(line[1]):
                from shardwright.formats.inputs.table.plan import has_joined_labels  # Few folders need its import.

                indexes += [("table", file)] if has_joined_labels(file, self.options) else []
        return indexes

    def _lists_in(self, survey: FolderSurvey, root: str) -> Found:
        """Where the folders give no labels, files that are not inputs at first sight may."""
        subjects = {tuple(filterfalse(split_of_folder, subject_of(folder))) for folder in survey.images}
        files = [entry for entry in survey.files if not holds_no_data(paths.name(entry.url))]
        texts = [entry for entry in files if extension_of(entry.url) == "txt"]
        if len(subjects) != 1 or survey.beside or self.options.kind or len(texts) > _MOST_LISTS:
            return []
        if any(map(self.may_hold_masks, survey.images)):
            # Images, masks and lists of each split's images are Pascal VOC without its XML files.
            has_splits = any(split_of_file(f"{folder[len(root) :]}/") for folder in survey.images)
            lists = [entry for entry in texts if split_of_folder(paths.name(entry.url)[:-4]) and not has_splits]
            return [("voc", input_file(entry, root)) for entry in lists]
        if self.options.label == NO_LABEL:
            return []
        # A table that names its images by bare numbers shows what it is only by its own name.
        tables = [entry for entry in files if entry.size and _TABLE_NAME.fullmatch(paths.name(entry.url))]
        found = [("table", input_file(entry, root)) for entry in tables]
        found = found or claimed(texts, root, replace(self.options, kind="table"), lists=True)
        objects = [entry for entry in files if extension_of(entry.url) == "json"]
        found = found or ([] if objects[_MOST_LISTS:] else self._json_tables(objects, survey, root))
        splits = {file.split for _, file in found}
        return found if len(found) == 1 or (len(splits) == len(found) and None not in splits) else []

    def _json_tables(self, entries: list[Entry], survey: FolderSurvey, root: str) -> Found:
        """A file of settings may name an image or two as well."""
        enough = min(sum(map(len, survey.images.values())) // 2 + 2, _NAMES_IN_A_TABLE)
        texts = (preview_text(head).split('"') for head in read_heads([entry.url for entry in entries]))
        listing = (entry for entry, words in zip(entries, texts) if sum(map(is_image_name, words)) >= enough)
        return tables_among(listing, root, self.options)

    def may_hold_masks(self, folder: str) -> bool:
        top = max((top for top in self.folders if folder.startswith(top)), key=len, default=folder)
        return has_mask_word(folder[len(top) :])


def _class_names(survey: FolderSurvey) -> set[str]:
    """Of the folders of images, those not named for a split or for what they hold, as train/ and masks/ are."""
    names = set(filterfalse(_NUMBERED_PIECE.fullmatch, map(paths.name, survey.images)))
    return {
        name
        for name in names
        if not (split_of_folder(name) or split_of_file(name) or all(map(split_of_folder, subject_of(name))))
    }


def _images_are_a_choice(found: Found, survey: FolderSurvey) -> bool:
    """Whether the loose images may be a dataset of their own, and not just those that the files list."""
    kind, file = found[0]
    if INPUT_KINDS[kind].is_archive or kind == "laion":
        return sum(map(len, survey.images.values())) > _STRAY_IMAGES
    return kind == "table" and paths.name(file.url) not in METADATA_FILES and len(_class_names(survey)) > 1


def _of_one_kind(where: str, found: Found) -> Found:
    examples = dict(reversed(found))
    if len(examples) > 1:
        choices = "".join(f"\n  --from {kind}: {file.name or file.url}" for kind, file in sorted(examples.items()))
        raise UsageError(f"{where} holds inputs of several kinds. Choose one, or name the files:{choices}")
    return found


def _nothing_in(folder: str, survey: FolderSurvey, options: ReadOptions) -> UsageError:
    if survey.builds and not options.kind:
        return UsageError(f"{folder} holds earlier builds, such as {survey.builds[0]}. Name the ones to read.")
    seen = ", ".join(entry.url[len(folder) + 1 :] for entry in survey.files[:5])
    wanted = INPUT_KINDS[options.kind].description if options.kind else "images, manifests, tables or archives"
    return UsageError(
        f"{folder}: found no {wanted} in it." + (f" It holds {seen}. Name the file to read." * bool(seen))
    )


def _in_build(folder: str, root: str, options: ReadOptions) -> Found:
    """All formats of a build hold the same samples, so one is read."""
    if not is_build(folder):
        raise DataError(f"{folder} is a build that has not finished. Run its command again first.")
    for kind, extension in _BUILD_FORMATS.items():
        top, found = paths.join(folder, kind), []
        for entry in _files_below(top) if options.kind in (None, kind) else ():
            if entry.url.endswith(extension) and not is_litter(paths.name(entry.url)):
                name = re.split(r"[/.]|-\d+\.rec$", entry.url[len(top) + 1 :])[0]
                found.append((kind, replace(input_file(entry, root), split=name if split_named(name) else None)))
        if found:
            return found
    raise UsageError(f"{folder} is an earlier build, but has no {options.kind or ', '.join(_BUILD_FORMATS)} shards.")


def _files_below(folder: str) -> Iterator[Entry]:
    for entry in sorted(store_for(folder).children(folder)):
        yield from _files_below(entry.url) if entry.is_dir else [entry]
