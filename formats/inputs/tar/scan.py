"""One pass over a tar, which gathers the members of each key wherever they lie."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from operator import itemgetter

from shardwright.formats.containers.framing import too_large
from shardwright.formats.containers.ustar import BLOCK
from shardwright.formats.inputs.archives.fields import FieldChoice
from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.labels import NO_LABEL
from shardwright.formats.inputs.tar.names import FOLDER_FIELD, FolderCounts, folders_of, key_and_field, link_target
from shardwright.formats.inputs.tar.sample import SampleMember, dropped_members, is_image, new_sample, sample_of
from shardwright.formats.inputs.tar.survey import Named, TarSurvey, named_members
from shardwright.formats.limits import MAX_RECORD_BYTES
from shardwright.formats.sample import LabelKind, Reason, SampleRow, reject
from shardwright.formats.scratch_file import ScratchFile
from shardwright.formats.split_names import nearest_split, told_apart
from shardwright.storage import Span, read_spans
from shardwright.storage.errors import DataError, UsageError

# Rows wait in case more members of their key follow. Beyond this much, a first pass over the tar tells which have to.
_WAITING_BYTES = 96 << 20
_ROW_BYTES = 1400
_MAX_LINK_DEPTH = 8

#: Where a member's bytes lie, or the name of the member that it links to.
_Place = Span | str


@dataclass(frozen=True)
class TarFile:
    """A whole tar, unless sharing.py has found where it can be entered."""

    file: InputFile
    choice: FieldChoice
    #: Names end at their last dot, and folders may be classes.
    plain_files: bool
    #: The depth of the class folders if this tar alone does not show it.
    class_depth: int | None
    #: --label names something that the tar's first members do not show.
    label_unseen: bool
    #: A byte range that holds whole samples, and what is known of all of the tar.
    byte_range: tuple[int, int] | None = None
    whole: TarSurvey | None = None

    @property
    def size(self) -> int:
        return self.byte_range[1] - self.byte_range[0] if self.byte_range else self.file.size

    def members(self, start: int = 0) -> Iterator[Named]:
        return named_members(self.file, self.plain_files, dropped_members(self.choice.options), start)

    def own_members(self) -> Iterator[Named]:
        if self.byte_range is None:
            return self.members()
        start, end = self.byte_range
        return takewhile(lambda named: named[2].offset <= end, self.members(start))

    def survey(self, start: int = 0, limit: float = math.inf) -> TarSurvey:
        return TarSurvey.of(self.members(start), self.plain_files, limit)

    def read(self, scratch: ScratchFile) -> Iterator[SampleRow]:
        options, labelled, samples = self.choice.options, False, 0
        for sample in _Scan(self, scratch).rows():
            samples, labelled = samples + 1, labelled or bool(sample.label_kind) or sample.target is not None
            yield sample
        self.choice.reading.refuse_late_tags(self.file.url)
        if self.label_unseen and samples and not labelled:
            raise UsageError(f"--label {options.label}: no sample of {self.file.url} has such a member or field.")


@dataclass(slots=True)
class _Waiting:
    key: str
    places: dict[str, _Place]
    #: None until the end, if the members are not adjacent or some are links.
    sample: SampleRow | None


class _Scan:
    def __init__(self, tar: TarFile, scratch: ScratchFile) -> None:
        self._tar, self._scratch = tar, scratch
        self._tree = FolderCounts()
        # A build writes each sample's members together, so there is nothing for a first pass to find.
        self._first_pass = tar.whole or (TarSurvey(self._tree) if tar.choice.around.is_build else None)
        self._waiting: list[_Waiting] = []
        self._latest: dict[str, _Waiting] = {}

    def rows(self) -> Iterator[SampleRow]:
        held = 0
        for key, members, places in self._runs():
            earlier = self._latest.get(key)
            # A second image under one name is another sample. Any other member replaces the earlier one, as in tar.
            if earlier and not any(name in earlier.places and is_image(name) for name in places):
                earlier.places.update(places)
                earlier.sample = None
                continue
            is_complete = len(members) == len(places) and not self._is_several(places)
            sample = self._sample(key, members) if is_complete else None
            if sample and self._first_pass and not self._first_pass.is_scattered(key):
                yield self._finished(key, sample)
                continue
            self._latest[key] = waiting = _Waiting(key, places, sample)
            self._waiting.append(waiting)
            held += _ROW_BYTES + (len(sample.fields or b"") + sum(map(len, sample.captions or ())) if sample else 0)
            if held > _WAITING_BYTES and not self._first_pass:
                self._first_pass = TarSurvey.joined([self._tar.survey()])
                yield from self._release(self._first_pass)
        for waiting in self._waiting:
            for sample in [waiting.sample] if waiting.sample else self._gathered(waiting):
                yield self._finished(waiting.key, sample)

    def _runs(self) -> Iterator[tuple[str, list[SampleMember], dict[str, _Place]]]:
        """Adjacent members with one key and different fields."""
        url = self._tar.file.url
        for key, run in groupby(self._tar.own_members(), itemgetter(0)):
            self._tree.add_split_folders(key)
            members: list[SampleMember] = []
            places: dict[str, _Place] = {}
            size = 0
            for _, name, member, packed in run:
                if name in places:
                    yield key, members, places
                    members, places, size = [], {}, 0
                if self._tar.plain_files:
                    self._tree.add(key, name)
                if member.link is not None:
                    places[name] = link_target(member)
                    continue
                if (size := size + len(member.data) + BLOCK) > 2 * MAX_RECORD_BYTES:
                    raise too_large(url, f"the sample {key!r}", size, 2 * MAX_RECORD_BYTES)
                path, offset = self._scratch.add(member.data) if packed else (url, member.offset)
                members.append(SampleMember(name, path, offset, member.data))
                places[name] = path, offset, len(member.data), 0
            yield key, members, places

    def _release(self, survey: TarSurvey) -> Iterator[SampleRow]:
        everything, self._waiting = self._waiting, []
        for waiting in everything:
            if waiting.sample and not survey.is_scattered(waiting.key):
                yield self._finished(waiting.key, waiting.sample)
            else:
                self._waiting.append(waiting)
        self._latest = {waiting.key: waiting for waiting in self._waiting}

    def _is_several(self, places: dict[str, _Place]) -> bool:
        """Among plain files, a.jpg and a.png are two pictures."""
        return self._tar.plain_files and len(places) > 1 and all(map(is_image, places))

    def _gathered(self, waiting: _Waiting) -> Iterator[SampleRow]:
        """Read the members again, now that all are known. Keeping their bytes would make memory follow the tar."""
        key, file = waiting.key, self._tar.file
        self._scratch.seal()
        spans = {name: self._followed(place) for name, place in waiting.places.items()}
        found = {name: span for name, span in spans.items() if span}
        if broken := sorted(spans.keys() - found.keys()):
            reason = Reason.MISSING if broken[0] else Reason.NOT_SELECTED
            yield reject(new_sample(file, key), reason, f"{key}.{broken[0]} is a link to a file that is not in the tar")
            return
        members = []
        for (name, (url, offset, length, _)), data in zip(found.items(), read_spans(list(found.values()))):
            if data is None or len(data) != length:
                raise DataError(f"{file.url} changed while it was being read. Run the build again.")
            members.append(SampleMember(name, url, offset, data))
        if self._is_several(waiting.places):
            yield from (self._sample(f"{key}.{item.field}", [item]) for item in members)
        else:
            yield self._sample(key, members)

    def _followed(self, place: _Place | None) -> Span | None:
        for _ in range(_MAX_LINK_DEPTH):
            if not isinstance(place, str):
                return place
            key, name = key_and_field(place, self._tar.plain_files)
            place = self._latest[key].places.get(name) if key in self._latest else None
        return None

    def _sample(self, key: str, members: list[SampleMember]) -> SampleRow:
        if not (named := [item for item in members if item.field]):
            sample = new_sample(self._tar.file, key)
            return reject(sample, Reason.NOT_SELECTED, "its name is not that of a sample's file")
        return sample_of(self._tar.file, key, named, self._tar.choice)

    @property
    def _whole_tree(self) -> FolderCounts:
        return self._first_pass.tree if self._first_pass else self._tree

    @cached_property
    def _apart(self) -> dict[str, str]:
        return told_apart(self._whole_tree.split_folders)

    def _finished(self, key: str, sample: SampleRow) -> SampleRow:
        """Apply what only the whole tar shows."""
        split = nearest_split(key.split("/")[:-1], self._apart) if "/" in key else None
        sample.given_split = sample.given_split or split or self._tar.file.split
        tree, label = self._whole_tree, self._tar.choice.options.label
        is_tree = self._tar.plain_files and tree.only_images
        if is_tree and not label and (folders := tree.mask_folders()):
            raise UsageError(
                f"{self._tar.file.url} holds the folders {', '.join(folders)}. To pack the masks with their images, "
                f"unpack it and give its folder.\nWith --label {NO_LABEL}, every picture in it is a sample."
            )
        if is_tree and sample.reason == Reason.NO_IMAGE:
            sample.reason = Reason.NOT_SELECTED.value
        elif label == FOLDER_FIELD or (is_tree and not label):
            depth = tree.class_depth() if is_tree else None
            depth = self._tar.class_depth if depth is None else depth
            if depth is None and label:
                depth = -1
            folders = folders_of(key)
            if depth is not None and folders and depth < len(folders) and sample.label_kind == LabelKind.NONE:
                sample.label_kind, sample.classes = LabelKind.SINGLE.value, [folders[depth]]
        return sample
