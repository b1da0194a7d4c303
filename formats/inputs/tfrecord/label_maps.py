"""The label_map.pbtxt beside another program's Object Detection records."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from shardwright.formats.containers.label_map import decode_label_map
from shardwright.formats.inputs.archives.surroundings import read_unchanged
from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.labels import BadLabel, class_list, tidy
from shardwright.formats.inputs.reading.files import stem_of, with_parent
from shardwright.formats.litter import is_litter
from shardwright.formats.sample import SampleRow
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import split_of_folder
from shardwright.formats.text import decode_text
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError

_LARGEST_FILE = 16 << 20
_is_background = re.compile(r"_*background_*|none_of_the_above", re.IGNORECASE).fullmatch


class _Class(NamedTuple):
    name: str
    #: As a build counts: from 0.
    id: int


class LabelMap(NamedTuple):
    """Chunks carry this in place of the classes. It is a chunk itself, which declares them."""

    url: str
    digest: int
    size: int

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        classes = list(dict.fromkeys(_classes(self).values()))
        yield class_list(self.url, "classes", [one.name for one in classes], [one.id for one in classes])

    def classes_of(self, texts: list[str], ids: list[int]) -> tuple[list[str], list[int] | None]:
        """The names and ids of a record's boxes. As in the API's decoder, texts outrank ids. Raises BadLabel."""
        classes, names, numbers = _classes(self), [], []
        for text, number in zip_longest(map(tidy, texts), ids):
            known = classes.get(number)
            # Datumaro leaves all but ASCII out of the texts.
            if text and not (known and text == tidy(known.name.encode("ascii", "ignore").decode())):
                known = classes.get(text)
            if not known and not text:
                raise BadLabel(f"one of its boxes has the class {number}, which is not in {paths.name(self.url)}")
            names.append(known.name if known else text)
            numbers += [known.id] if known else []
        return names, numbers if len(numbers) == len(names) else None


def label_maps_of(files: Sequence[InputFile], *, are_named: bool) -> dict[str, LabelMap]:
    """By the URL of each file that has one. are_named: the records name their classes, and so can do without."""
    try:
        found = {folder: _maps_near(folder) for folder in {paths.parent(file.url) for file in files}}
    except DataError:
        if are_named:
            return {}
        raise
    chosen = {}
    for file in files:
        near = found[paths.parent(file.url)]
        # Roboflow puts cells_label_map.pbtxt beside cells.tfrecord.
        near = [one for one in near if one.url == f"{stem_of(file.url)}_label_map.pbtxt"] or near
        if len({one.digest for one in near}) == 1:
            chosen[file.url] = near[0]
        elif near and not are_named:
            raise DataError(
                f"Several label maps are next to {file.url}: {', '.join(paths.name(one.url) for one in near)}. "
                "Move away those that are not its own."
            )
    return chosen


def _maps_near(folder: str) -> list[LabelMap]:
    """Further up than beside the split folders, a label map may well be another dataset's."""
    for place in with_parent(folder) if split_of_folder(paths.name(folder)) else [folder]:
        names = [name for name in store_for(place).file_names(place) if name.lower().endswith(".pbtxt")]
        found = []
        for url in (paths.join(place, name) for name in names if not is_litter(name)):
            # Graphs and model configurations have the same extension.
            if re.search(rb"\bitem\s*:?\s*[{<]", data := store_for(url).read(url, 0, _LARGEST_FILE)):
                found.append(LabelMap(url, xxh3_64_intdigest(data), len(data)))
        if found := [one for one in found if _classes(one)]:
            return found
    return []


@lru_cache(maxsize=8)
def _classes(label_map: LabelMap) -> dict[str | int, _Class]:
    """By all that a record may call them: the map's id, the name and the display name."""
    url = label_map.url
    if label_map.size == _LARGEST_FILE:
        raise DataError(f"{url} is larger than the {_LARGEST_FILE >> 20} MiB that a label map may have.")
    data = read_unchanged(url, label_map.digest)
    try:
        items = decode_label_map(decode_text(data, url))
    except ValueError as error:
        raise _bad_map(url, str(error)) from None
    items = [item for item in items if item.id or not _is_background(item.display_name or item.name)]
    first = min([1, *(item.id for item in items)])
    classes: dict[str | int, _Class] = {}
    for item in items:
        name = tidy(item.display_name) or tidy(item.name)
        if not name or item.id < 0:
            raise _bad_map(url, f"the item with the id {item.id} needs a name and an id that is not negative")
        # Several names may share an id, which merges them.
        known = classes.setdefault(item.id, _Class(name, item.id - first))
        classes |= {text: known for text in (tidy(item.name), name) if text not in classes}
    return classes


def _bad_map(url: str, cause: str) -> DataError:
    return DataError(f"{url} is next to the records but is not a label map ({cause}). Correct it, or move it away.")
