"""What the files around an archive say about it: that Shardwright built it, and what its classes are called."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from shardwright.formats.dataset.description import DATASET_FILE, read_description, summary_of
from shardwright.formats.inputs.base import Chunk, InputFile, ReadOptions
from shardwright.formats.inputs.labels import class_list, tidy
from shardwright.formats.inputs.reading.files import size_of, with_parent
from shardwright.formats.outputs import OUTPUT_FORMATS
from shardwright.formats.outputs.base import field_name
from shardwright.formats.sample import LabelKind, SampleRow
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import split_of_folder
from shardwright.formats.text import decode_text
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError

#: The fields that usually hold an archive's label, in order of preference. Class files name the ids in these alone.
USUAL_LABELS = ("cls", "label", "labels", "image/class/label")
_CLASS_FILES = ("classes.json", "classes/classes.json")


class ClassFile(NamedTuple):
    """A file of class names. Chunks carry this in place of the names, which may be millions."""

    url: str
    digest: int
    size: int

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        names = names_in(self)
        yield class_list(self.url, "classes", list(names.values()), list(map(int, names)))


@dataclass(frozen=True)
class Surroundings:
    #: Set if the archive lies in a Shardwright build: the kind of label that build has.
    built_with: LabelKind | None = None
    class_file: ClassFile | None = None
    #: The build's fields whose TFRecord features do not show their type: lists, and JSON text.
    field_types: tuple[tuple[str, str], ...] = ()
    #: The build's field that holds a regression target.
    target: str | None = None

    @property
    def is_build(self) -> bool:
        return self.built_with is not None

    @property
    def names(self) -> Mapping[str, str]:
        return names_in(self.class_file) if self.class_file else {}


def surroundings_of(
    files: Iterable[InputFile], *more_class_files: str, in_splits: bool = False
) -> dict[str, Surroundings]:
    """By each file's URL. A folder is looked at once. in_splits: the folders are splits, whatever their names."""
    folders = {file.url: paths.parent(file.url) for file in files}
    found = {folder: _look_around(folder, more_class_files, in_splits) for folder in set(folders.values())}
    return {url: found[folder] for url, folder in folders.items()}


def class_lists(surroundings: Mapping[str, Surroundings], options: ReadOptions) -> tuple[list[Chunk], list[str]]:
    """Chunks that declare the classes, and a note on each."""
    if options.label not in (None, *USUAL_LABELS):
        return [], []
    files = dict.fromkeys(around.class_file for around in surroundings.values() if around.class_file)
    return [*files], [f"Class names come from {file.url}." for file in files]


def read_if_present(url: str) -> bytes | None:
    return None if size_of(url) is None else store_for(url).read(url)


@lru_cache(maxsize=8)
def names_in(file: ClassFile) -> dict[str, str]:
    return _names(file.url, read_unchanged(file.url, file.digest))


def read_unchanged(url: str, digest: int) -> bytes:
    data = store_for(url).read(url)
    if xxh3_64_intdigest(data) != digest:
        raise DataError(f"{url} changed during the build. Run the build again.")
    return data


def _look_around(folder: str, more_class_files: tuple[str, ...], is_split: bool) -> Surroundings:
    near = with_parent(folder)
    for place in near:
        if paths.name(place) in OUTPUT_FORMATS and with_parent(place)[1:]:
            url, data = paths.join(paths.parent(place), DATASET_FILE), read_description(paths.parent(place))
            if data and (build := summary_of(data)) and build.label_kind.upper() in LabelKind.__members__:
                types = [(field_name(name), field.type) for name, field in build.contents.fields.items()]
                unclear = tuple((name, kind) for name, kind in types if kind.endswith(("-list", "json")))
                kind = LabelKind[build.label_kind.upper()]
                return Surroundings(kind, _class_file(url, data), unclear, build.contents.target)
    # Further up than beside the split folders, a class file may well be another dataset's.
    near = near if is_split or split_of_folder(paths.name(folder)) else [folder]
    candidates = [paths.join(folder, name) for name in more_class_files]
    for url in candidates + [paths.join(place, name) for place in near for name in _CLASS_FILES]:
        if data := read_if_present(url):
            return Surroundings(None, _class_file(url, data))
    return Surroundings()


def _class_file(url: str, data: bytes) -> ClassFile | None:
    return ClassFile(url, xxh3_64_intdigest(data), len(data)) if _names(url, data) else None


def _names(url: str, data: bytes) -> dict[str, str]:
    if paths.name(url) == DATASET_FILE:
        build = summary_of(data)
        return build.classes if build and not build.bare_labels else {}
    text = decode_text(data, url)
    try:
        listed: list[str] | dict[str, str | int]
        if url.endswith(".txt"):
            listed = [line.strip() for line in text.rstrip().splitlines()]
        else:
            listed = msgspec.json.decode(text, type=list[str] | dict[str, str | int])
        pairs: Iterable[tuple[Any, Any]] = enumerate(listed) if isinstance(listed, list) else listed.items()
        if isinstance(listed, dict) and all(isinstance(value, int) for value in listed.values()):
            pairs = ((number, name) for name, number in listed.items())
        return {str(int(number)): tidy(name) for number, name in pairs if 0 <= int(number) < 2**63}
    except (msgspec.DecodeError, ValueError) as error:
        raise DataError(
            f"{url} is next to the archives but does not give class names ({error}). "
            'Save it as {"0": "cat", "1": "dog"}, or move it away to keep the labels as numbers.'
        ) from None
