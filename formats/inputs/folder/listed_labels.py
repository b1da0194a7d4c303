"""Splits without class folders whose labels are in a list, such as Tiny ImageNet's val/val_annotations.txt."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from shardwright.formats.inputs.base import Chunk
from shardwright.formats.inputs.folder.roles import FolderRoles
from shardwright.formats.inputs.folder.tree import Tree
from shardwright.formats.inputs.masks.attach import samples_of
from shardwright.formats.inputs.reading.files import extension_of, is_image_name, read_text, walk
from shardwright.formats.sample import LabelKind, Reason, SampleRow, encode_fields, reject
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import split_of_file, split_of_folder
from shardwright.storage import paths
from shardwright.storage.errors import DataError

#: The field for four numbers at the end of a line.
BOX_FIELD = "bbox"
_LINE = re.compile(r"(\S+)(?:\s+(\S+))??((?:\s+\d+(?:\.\d+)?){4})?")


class _Line(NamedTuple):
    number: int
    label: str | None
    box: list[float]


def _lines(url: str) -> dict[str, _Line]:
    """By file name. Empty unless each line is another image's name, and then a class, a box or both."""
    found: dict[str, _Line] = {}
    with suppress(DataError):
        for number, text in enumerate(read_text(url).splitlines(), 1):
            if text.strip():
                line = _LINE.fullmatch(text.strip())
                if not line or not is_image_name(name := paths.name(line[1])) or name in found:
                    return {}
                found[name] = _Line(number, line[2], list(map(float, (line[3] or "").split())))
    return found


def _missing(url: str, lines: Mapping[str, _Line], present: Collection[str]) -> Iterator[SampleRow]:
    for name in (name for name in lines if name not in present):
        yield reject(SampleRow(name, url, f"line {lines[name].number}"), Reason.MISSING, "there is no such file")


def find_label_lists(trees: Sequence[Tree], others: Collection[str]) -> tuple[dict[str, str], list[SampleRow]]:
    """By a split's folder, the list that puts its images in the other splits' classes. With the missing images."""
    classes = {name for tree in trees for names in tree.classes.values() for name in names}
    labelled = {tree.split_of(folder) for tree in trees for folder in tree.classes}
    lists, missing = {}, list[SampleRow]()
    for tree in trees if classes else ():
        for folder in [tree.root[:-1]] if tree.split else tree.split_folders:
            split = split_of_folder(paths.name(folder))
            texts = (url for url in tree.others if url in others and extension_of(url) == "txt")
            for url in texts if split not in labelled else ():
                lines = _lines(url) if (split_of_file(url[len(tree.root) :]) or tree.split) == split else {}
                if lines and folder not in lists and all(line.label in classes for line in lines.values()):
                    names = list(map(paths.name, walk(f"{folder}/", "")))
                    if len(present := set(names)) == len(names) and not present.isdisjoint(lines):
                        lists[folder] = url
                        missing += _missing(url, lines, present)
    return lists, missing


class ChunkWithLists(NamedTuple):
    """Also reads the lists of boxes in class folders, so that all splits have the same field."""

    chunk: Chunk
    #: The list of labels for the chunk's images, if they have one.
    labels: str | None
    roles: FolderRoles
    size: int

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        rows = list(samples_of(self.chunk, scratch))
        if self.labels:
            lines = _lines(self.labels)
            for sample in (row for row in rows if row.path):
                if line := lines.get(paths.name(sample.identity)):
                    self._annotate(sample, line)
        texts = (row for row in rows if row.reason == Reason.UNUSED_FILE and extension_of(row.source) == "txt")
        used = {self.labels}
        for url in [row.source for row in texts if row.source != self.labels]:
            if (lines := _lines(url)) and all(line.box and not line.label for line in lines.values()):
                folder = paths.join(paths.parent(url), "")
                below = {paths.name(row.path): row for row in rows if row.path and row.path.startswith(folder)}
                for name in below.keys() & lines.keys():
                    self._annotate(below[name], lines[name])
                used.add(url)
                yield from _missing(url, lines, below)
        yield from (row for row in rows if row.source not in used)

    def _annotate(self, sample: SampleRow, line: _Line) -> None:
        if line.label:
            sample.label_kind = LabelKind.SINGLE.value
            sample.classes, sample.class_ids = self.roles.class_of(line.label)
        if line.box:
            sample.fields, sample.pixel_fields = encode_fields({BOX_FIELD: line.box}), [BOX_FIELD]
