"""A walk over a tar's members, or a range of them, for what no single sample shows."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import numpy as np
from xxhash import xxh3_64_intdigest

from shardwright.formats.containers.tar import Member, read_members, tar_content
from shardwright.formats.containers.ustar import BLOCK
from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.tar.names import FolderCounts, clean_name, key_and_field, link_target
from shardwright.formats.inputs.tar.sample import is_image
from shardwright.formats.litter import is_litter
from shardwright.storage import store_for

#: A member after its key and field, and whether the tar is compressed.
Named = tuple[str, str, Member, bool]


def members_of(file: InputFile, start: int = 0) -> Iterator[tuple[Member, bool]]:
    """Each member, and whether the file is compressed. Only a plain tar can be entered, and only at a header."""
    with store_for(file.url).open(file.url, start) as stream:
        content, packed = (stream, False) if start else tar_content(stream, file.url, file.size)
        for member in read_members(content, file.url, start=start):
            if not is_litter(member.name, in_archive=True):
                yield member, packed


def named_members(file: InputFile, plain_files: bool, dropped: Collection[str], start: int = 0) -> Iterator[Named]:
    for member, packed in members_of(file, start):
        key, name = key_and_field(clean_name(member.name), plain_files)
        if name not in dropped:
            yield key, name, member, packed


def _hash(key: str) -> int:
    return xxh3_64_intdigest(key.encode())


@dataclass
class TarSurvey:
    tree: FolderCounts = field(default_factory=FolderCounts)
    #: Hashes of the keys that take part in a link or, once surveys are joined, come up in more than one place.
    scattered: set[int] = field(default_factory=set)
    #: A hash for each run of members with one key and different fields.
    keys: "array[int]" = field(default_factory=lambda: array("Q"))
    #: Some run of plain files is several pictures.
    has_shared_stems: bool = False
    #: Where the first sample that was not surveyed starts. None at the end of the tar.
    end: int | None = None

    def is_scattered(self, key: str) -> bool:
        return bool(self.scattered) and _hash(key) in self.scattered

    @classmethod
    def of(cls, members: Iterator[Named], plain_files: bool, limit: float = float("inf")) -> "TarSurvey":
        """Up to the first change of key at or beyond the limit."""
        found, end = cls(), 0
        for key, run in groupby(members, itemgetter(0)):
            if end >= limit:
                found.end = end
                break
            found.keys.append(_hash(key))
            names: set[str] = set()
            for _, name, member, _ in run:
                if name in names:
                    found.keys.append(_hash(key))
                    names.clear()
                names.add(name)
                if plain_files:
                    found.tree.add(key, name)
                if member.link is not None:
                    target, _ = key_and_field(link_target(member), plain_files)
                    found.scattered |= {_hash(key), _hash(target)}
            found.tree.add_split_folders(key)
            found.has_shared_stems |= plain_files and len(names) > 1 and all(map(is_image, names))
            end = member.offset + len(member.data) + -len(member.data) % BLOCK
        return found

    @classmethod
    def joined(cls, parts: Sequence["TarSurvey"]) -> "TarSurvey":
        """Of a whole tar, from those of its ranges in order. It is small, as it has no list of keys."""
        whole = cls(has_shared_stems=any(part.has_shared_stems for part in parts))
        for part in parts:
            whole.tree.extend(part.tree)
            whole.scattered |= part.scattered
        ordered = np.concatenate([np.frombuffer(part.keys, np.uint64) for part in parts])
        ordered.sort()
        whole.scattered.update(ordered[1:][ordered[1:] == ordered[:-1]].tolist())
        return whole
