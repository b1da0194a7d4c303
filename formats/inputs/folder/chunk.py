"""Listing part of an image tree, on a worker."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from shardwright.formats.images.check import record_check
from shardwright.formats.inputs import labels
from shardwright.formats.inputs.folder.coordinates import holds_coordinates, refuse_unread_boxes
from shardwright.formats.inputs.folder.roles import FolderRoles
from shardwright.formats.inputs.reading.files import is_picture_name, printable, stem_of, walk
from shardwright.formats.inputs.reading.unused import NOT_READ, holds_no_data
from shardwright.formats.json.values import parse_json
from shardwright.formats.limits import MAX_LINE_BYTES
from shardwright.formats.sample import LabelKind, Reason, SampleRow, encode_fields, reject, unused_file
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.text import decode_text
from shardwright.storage import WHOLE_FILE, paths, read_spans
from shardwright.storage.errors import DataError, UsageError
from shardwright.storage.local.irregular import why_no_file

_DOCUMENT = re.compile(r"readme|licen[sc]e|copying|notice|makefile|_.*", re.IGNORECASE)
_BATCH = 4096
_SINGLE = LabelKind.SINGLE.value


def is_input(name: str) -> bool:
    return is_picture_name(name) if "." in name else not _DOCUMENT.fullmatch(name)


def image_sample(root: str, name: str, source: str, split: str | None, scratch: ScratchFile) -> SampleRow:
    url = root + name
    shown = name if url.isascii() else printable(name)
    sample = SampleRow(shown, source, f"file {shown}", url, given_split=split)
    if not url.isascii() and printable(url) != url:
        _copy_to_scratch(sample, url, scratch)
    return sample


@dataclass(frozen=True)
class FolderChunk:
    #: Ends in a slash. The folders, which are read with all below them, and the single images are relative to it.
    root: str
    folders: tuple[str, ...]
    images: tuple[str, ...]
    split: str | None
    label: str | None
    size: int
    roles: FolderRoles
    #: img2dataset wrote the tree, so each image has its fields in a .json file beside it.
    downloaded: bool = False
    #: The folder was too large for the launcher to see whether a table lies among its images.
    unsurveyed: bool = False
    #: There are .txt files beside the single images.
    captioned: bool = False
    #: The user has said that these are plain images, whatever lies beside them.
    plain: bool = False

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        if self.images:
            captions = {name.rpartition(".")[0] + ".txt" for name in self.images if self.captioned}
            yield from self._samples(self.images, captions, scratch)
        for folder in self.folders:
            for names in _batches(walk(self.root, folder)):
                images = [name for name in names if is_input(paths.name(name))]
                others = set(names).difference(images) if len(images) < len(names) else set()
                if self.unsurveyed:
                    self._refuse_tables(folder, names)
                yield from self._samples(images, others, scratch)
                if others and not (self.plain or self.downloaded):
                    refuse_unread_boxes(self.root + folder, (name[len(folder) :] for name in others), images)
                unused = (name for name in sorted(others) if not holds_no_data(paths.name(name)))
                yield from (unused_file(printable(self.root + name), NOT_READ) for name in unused)

    def _refuse_tables(self, folder: str, names: Sequence[str]) -> None:
        for name in names:
            if name.endswith((".csv", ".tsv", ".jsonl", ".parquet", ".manifest")) and "/" not in name[len(folder) :]:
                raise UsageError(
                    f"{self.root}{name} lies among the images. Name it as the input, or give --from folder."
                )

    def _samples(self, images: Sequence[str], side_files: set[str], scratch: ScratchFile) -> list[SampleRow]:
        """Removes from the side files those that it reads."""
        samples = []
        source = printable(self.root.rstrip("/"))
        for folder, names in groupby(images, lambda name: name[: name.rfind("/") + 1]):
            label, split = self.roles.place(folder)
            classes, ids = self.roles.class_of(printable(label)) if label and not self.label else (None, None)
            for name in names:
                samples.append(sample := image_sample(self.root, name, source, split or self.split, scratch))
                if classes or ids:
                    sample.label_kind, sample.classes, sample.class_ids = _SINGLE, classes, ids
                elif folder in self.roles.above_classes and not self.label:
                    reject(sample, Reason.UNLABELLED, "it lies beside the class folders, not in one")
        unused = []
        for extension in (".txt", ".json") if self.downloaded else (".txt",):
            beside = ((sample, name.rpartition(".")[0] + extension) for sample, name in zip(samples, images))
            pairs = [(sample, name) for sample, name in beside if name in side_files] if side_files else []
            side_files.difference_update(name for _, name in pairs)
            contents = read_spans([(self.root + name, WHOLE_FILE, 0, 0) for _, name in pairs]) if pairs else ()
            for (sample, name), content in zip(pairs, contents):
                url = self.root + name
                if content is None and os.path.islink(url):
                    unused.append(unused_file(printable(url), f"it is {why_no_file(url)}"))
                elif extension == ".json":
                    self._read_fields(sample, url, content or b"")
                elif content and not self.downloaded and holds_coordinates(content):
                    unused.append(self._passed_over(url))
                else:
                    _read_caption(sample, content or b"")
        return samples + unused

    def _passed_over(self, url: str) -> SampleRow:
        if not self.plain:
            raise UsageError(
                f"{printable(url)} holds coordinates, not a caption.\n"
                "If they are YOLO's, give --from yolo. To build the images without them, give --from folder."
            )
        return unused_file(printable(url), "it holds coordinates, not a caption")

    def _read_fields(self, sample: SampleRow, url: str, content: bytes) -> None:
        fields = parse_json(content, url, "line 1")
        if not isinstance(fields, dict):
            raise DataError(f"{url} is not a JSON object, as img2dataset writes one for each image.")
        sample.captions = sample.captions or labels.captions_of(fields.get("caption"))
        fields.pop("caption", None)
        if self.label and self.label != labels.NO_LABEL:
            try:
                labels.LabelStyle().apply(sample, fields.pop(self.label, None))
            except labels.BadLabel as bad:
                reject(sample, Reason.BAD_LABEL, str(bad))
        sample.fields = encode_fields(fields)


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    """Sorted names in batches that never part an image from the files that share its stem."""
    batch: list[str] = []
    for name in names:
        if len(batch) >= _BATCH and stem_of(name) != stem_of(batch[-1]):
            yield batch
            batch = []
        batch.append(name)
    yield batch


def _copy_to_scratch(sample: SampleRow, url: str, scratch: ScratchFile) -> None:
    """A row cannot hold a path that is not UTF-8, so the image is copied to one that is."""
    sample.path = None
    if (data := next(read_spans([(url, WHOLE_FILE, 0, 0)]))) is None:
        sample.reason, sample.detail = Reason.MISSING.value, "there is no such file"
    elif not sample.reason and not record_check(sample, data).reason:
        (sample.path, sample.offset), sample.length = scratch.add(data), len(data)


def _read_caption(sample: SampleRow, content: bytes) -> None:
    if len(content) > MAX_LINE_BYTES:
        reject(sample, Reason.TOO_LARGE, f"its .txt file is over {MAX_LINE_BYTES:,} bytes")
        return
    try:
        sample.captions = labels.captions_of(decode_text(content, "its caption file").replace("\r\n", "\n").strip())
    except DataError as error:
        reject(sample, Reason.BAD_RECORD, str(error))
