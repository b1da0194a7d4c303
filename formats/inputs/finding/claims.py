"""Asking the kinds of input which of them a file, or the folder around it, belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import Protocol, cast

from shardwright.formats.containers.unpack import other_packing
from shardwright.formats.inputs import INPUT_KINDS
from shardwright.formats.inputs.base import InputFile, InputModule, ReadOptions
from shardwright.formats.inputs.paired.inventory import key_of
from shardwright.formats.inputs.reading.files import (
    NEVER_INPUTS,
    extension_of,
    head_of,
    is_image_name,
    read_heads,
    stem_of,
    unpacked_extension,
)
from shardwright.formats.inputs.reading.side_by_side import side_by_side
from shardwright.formats.inputs.reading.survey import FolderSurvey
from shardwright.formats.split_names import split_of_file, split_of_folder
from shardwright.formats.spread import spread
from shardwright.storage import Entry, paths
from shardwright.storage.errors import DataError
from shardwright.storage.local.irregular import require_regular

Found = list[tuple[str, InputFile]]

# Asking only the kinds that use an extension spares the import of the others: see input_module.
_KINDS_BY_EXTENSION = {
    "manifest": ("groundtruth",),
    "jsonl": ("groundtruth", "table"),
    "json": ("laion", "groundtruth", "redcaps", "karpathy", "export", "coco", "table"),
    "csv": ("export", "table"),
    "xml": ("export", "voc"),
    "tsv": ("laion", "table"),
    **dict.fromkeys(("yaml", "yml"), ("yolo",)),
    "lst": ("table",),
    "parquet": ("parquet", "table"),
}
_FOLDER_KINDS = [name for name, kind in INPUT_KINDS.items() if kind.takes_folders]
_FOLDER_KINDS_BY_EXTENSION = {"xml": ("voc",), "": ("voc",), "txt": ("yolo", "voc")}
_TELLING_NAME = re.compile(r".*\.xml|.*\.token\.txt|_annotations\.txt", re.IGNORECASE | re.DOTALL)
_ANNOTATION_FOLDER = re.compile("label|annot|imagesets/", re.IGNORECASE)
# For each folder, and in all, so many of the files that may each describe one image are opened.
_SAMPLED, _MOST_SAMPLED = 16, 256
_AT_ONCE = 512


class _TakesFolders(Protocol):
    def claims_folder(self, file: InputFile, head: bytes) -> bool: ...


def input_module(kind: str) -> InputModule:
    """Imported when first needed: all kinds together take 0.17 s, 5% of a build of 40,000 photos."""
    return cast(InputModule, import_module(f"shardwright.formats.inputs.{kind}.plan"))


def input_file(entry: Entry, root: str) -> InputFile:
    """A folder's name ends in a slash, or is empty for the root itself."""
    name = (entry.url + "/" * entry.is_dir)[len(paths.join(root, "")) :]
    own_split = None if entry.is_dir or is_image_name(name) else split_of_file(name)
    return InputFile(entry.url, name, entry.size, own_split or split_of_folder(paths.name(root)))


def _kind_of(file: InputFile, head: bytes, only: str | None, without: Sequence[str]) -> str | None:
    usual = _KINDS_BY_EXTENSION.get(unpacked_extension(file.name), INPUT_KINDS)
    asked = [only] if only else [kind for kind in usual if kind != "folder" and kind not in without]
    return next((kind for kind in asked if input_module(kind).claims(file, head)), None)


def _kinds_of(files: Sequence[InputFile], only: str | None, without: Sequence[str] = ()) -> Iterator[str | None]:
    for at in range(0, len(files), _AT_ONCE):
        heads = dict(zip(some := files[at : at + _AT_ONCE], read_heads([file.url for file in some])))
        yield from side_by_side(lambda file: _kind_of(file, heads[file], only, without), some)  # noqa: B023


def kinds_of_named(files: list[InputFile], options: ReadOptions) -> dict[str, str]:
    """A file given by name must be an input, unless a shell's wildcard brought it along with the one it belongs to."""
    kinds = {file.url: "folder" for file in files if is_image_name(file.name) and options.kind in (None, "folder")}
    others = [file for file in files if file.url not in kinds]
    kinds |= {file.url: kind for file, kind in zip(others, _kinds_of(others, options.kind)) if kind}
    stems = set(map(stem_of, kinds))
    for file in (file for file in others if file.url not in kinds):
        is_of_splits = extension_of(file.name) == "txt" and (split_of_file(file.name) or "split" in file.name.lower())
        if stem_of(file.url) in stems or (kinds and NEVER_INPUTS.fullmatch(file.name) and not is_of_splits):
            continue
        # A list or a JSON object may name its images without their extensions.
        may_be_table = file.size and unpacked_extension(file.name) in ("txt", "json")
        if options.kind == "folder" or not (options.kind or may_be_table):
            raise _unrecognised(file, head_of(file.url))
        kinds[file.url] = options.kind or "table"
    return kinds


def _unrecognised(file: InputFile, head: bytes) -> DataError:
    if not head:
        return DataError(f"{file.url} is empty.")
    if extension_of(file.name) in ("xlsx", "xls", "ods"):
        return DataError(f"{file.url} is a spreadsheet. Save it as CSV, in UTF-8.")
    if packing := other_packing(head):
        return DataError(f"{file.url} is packed with {packing}, which is not read. Unpack it first.")
    return DataError(
        f"{file.url} is no input that Shardwright knows; it starts with {head[:40]!r}.\n"
        f"Text has to be UTF-8. If it is an input, say which with --from: {', '.join(INPUT_KINDS)}."
    )


def without_side_files(found: Found) -> Found:
    """Drop tables that describe another input: 00000.parquet beside 00000.tar, train.lst beside train.rec."""
    packed = {stem_of(file.url) for kind, file in found if kind == "laion" or INPUT_KINDS[kind].is_archive}
    return [(kind, file) for kind, file in found if kind != "table" or stem_of(file.url) not in packed]


def claimed(entries: Iterable[Entry], root: str, options: ReadOptions, *, lists: bool = False) -> Found:
    """The inputs among files that were not given by name, and so may be anything. With `lists`, .txt files too."""
    files = [
        input_file(require_regular(entry), root) for entry in entries if lists or _may_be_input(paths.name(entry.url))
    ]
    archives = {stem_of(file.url) for file in files if extension_of(file.name) in ("tar", "tfrecord")}
    if options.kind != "table":
        files = [file for file in files if extension_of(file.name) != "parquet" or stem_of(file.url) not in archives]
    kinds = _kinds_of(files, options.kind, _FOLDER_KINDS)
    found = without_side_files([(kind, file) for kind, file in zip(kinds, files) if kind])
    listing = _listing_images([file for kind, file in found if kind == "table"], options)
    return [(kind, file) for kind, file in found if kind != "table" or file in listing]


def tables_among(entries: Iterable[Entry], root: str, options: ReadOptions) -> Found:
    """For files that no kind claims, as any JSON object may be a table."""
    files = [input_file(entry, root) for entry in entries]
    listing = _listing_images(files, options)
    return [("table", file) for file in files if file in listing]


def _listing_images(tables: Sequence[InputFile], options: ReadOptions) -> set[InputFile]:
    if not tables:
        return set()
    # Importing the table reader takes 0.07 s, 6% of a build of 100 photos.
    from shardwright.formats.inputs.table.plan import listing_images

    return set(listing_images(tables, options))


def _may_be_input(name: str) -> bool:
    return not NEVER_INPUTS.fullmatch(name) or _TELLING_NAME.fullmatch(name) is not None


def folder_claims(survey: FolderSurvey, root: str) -> Found:
    """The kinds that have a file for each image in the surveyed folder, each with a file that shows it."""
    stems = {name.rpartition(".")[0] for names in survey.images.values() for name in names} if survey.files else set()

    def may_describe_an_image(entry: Entry) -> bool:
        is_named_so = key_of(paths.name(entry.url)) in stems
        is_placed_so = _ANNOTATION_FOLDER.search(paths.parent(entry.url)[len(paths.parent(root)) :] + "/")
        return bool(is_named_so or is_placed_so or survey.partial or not stems or extension_of(entry.url) == "xml")

    entries = [*survey.beside, *filter(may_describe_an_image, survey.files)]
    files = _sampled([entry for entry in entries if extension_of(entry.url) in _FOLDER_KINDS_BY_EXTENSION], root)
    found: dict[str, InputFile] = {}
    for file, head in zip(files, read_heads([file.url for file in files])):
        for kind in _FOLDER_KINDS_BY_EXTENSION[extension_of(file.name)]:
            if kind not in found and cast("_TakesFolders", input_module(kind)).claims_folder(file, head):
                found[kind] = file
    return list(found.items())


def exports_beside_images(survey: FolderSurvey, root: str) -> bool:
    """LabelMe writes 1.json beside 1.jpg."""
    files = _sampled([entry for entry in survey.beside if extension_of(entry.url) == "json"], root)
    return any(
        input_module("export").claims(file, head) for file, head in zip(files, read_heads([file.url for file in files]))
    )


def _sampled(entries: Iterable[Entry], root: str) -> list[InputFile]:
    alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        alike[paths.parent(entry.url), extension_of(entry.url)] += [entry] if entry.size else []
    some = [entry for group in alike.values() for entry in spread(group, _SAMPLED)]
    return [input_file(entry, root) for entry in spread(some, _MOST_SAMPLED)]
