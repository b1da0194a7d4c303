"""Which sample of one build is which of the other, and how the two differ."""

from enum import IntFlag, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.formats.sample import Numbers
from shardwright.pipelines.diffing.digests import UNKNOWN
from shardwright.transforms.steps.history.pairing import numbered_among_equals
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import Hashes, mix

#: The missing side of an addition or a removal.
ABSENT = -1
# The keys on which samples are paired, the most reliable first. As with splits, the image outranks the name.
# Of several copies of an image, the one with the same file name is the one that moved to another folder.
_EVIDENCE = (
    ("identity", "image"),
    ("identity", "stored_image"),
    ("image", "file_name"),
    ("image", "labels"),
    ("image",),
    ("stored_image", "labels"),
    ("stored_image",),
    ("identity",),
)


class Kind(IntFlag):
    ADDED = auto()
    REMOVED = auto()
    RELABELLED = auto()
    IMAGE = auto()
    MASK = auto()
    CAPTIONS = auto()
    FIELDS = auto()
    MOVED = auto()
    RENAMED = auto()
    REENCODED = auto()

    def words(self) -> list[str]:
        return [str(kind.name).lower() for kind in self]


class Pairs(NamedTuple):
    """The samples that changed, as places in each build's digests."""

    old: Numbers
    new: Numbers
    kinds: NDArray[np.uint16]


def changed_pairs(old: NDArray[Any], new: NDArray[Any]) -> Pairs:
    """Ordered as the new build's samples, followed by the removed ones."""
    partners = _partners(old, new)
    kinds, found = np.full(len(new), Kind.ADDED, np.uint16), np.flatnonzero(partners != ABSENT)
    kinds[found] = _kinds(old, new, partners[found], found)
    changed, removed = np.flatnonzero(kinds), _others(len(old), partners[found])
    return Pairs(
        np.append(partners[changed], removed),
        np.append(changed, np.full(len(removed), ABSENT)),
        np.append(kinds[changed], np.full(len(removed), Kind.REMOVED, np.uint16)),
    )


def _others(count: int, taken: Numbers) -> Numbers:
    free = np.ones(count, bool)
    free[taken] = False
    return np.flatnonzero(free)


def _partners(old: NDArray[Any], new: NDArray[Any]) -> Numbers:
    """For each new sample, its place among the old ones."""
    partners = np.full(len(new), ABSENT)
    old_left, new_left = np.arange(len(old)), np.arange(len(new))
    for names in _EVIDENCE:
        keys = _unique_keys(old, old_left, names), _unique_keys(new, new_left, names)
        _, in_old, in_new = np.intersect1d(*keys, assume_unique=True, return_indices=True)
        partners[new_left[in_new]] = old_left[in_old]
        old_left, new_left = np.delete(old_left, in_old), np.delete(new_left, in_new)
    return partners


def _unique_keys(samples: NDArray[Any], places: Numbers, names: tuple[str, ...]) -> Hashes:
    """Samples with equal values are numbered, so that they pair off one to one, whatever order the shards have."""
    keys = np.zeros(len(places), np.uint64)
    for name in names:
        keys = mix(keys + samples[name][places])
    return numbered_among_equals(keys, samples["identity"][places], samples["image"][places])


def _kinds(old: NDArray[Any], new: NDArray[Any], in_old: Numbers, in_new: Numbers) -> NDArray[np.uint16]:
    def differs(name: str) -> columns.Mask:
        before, after = old[name][in_old], new[name][in_new]
        unequal: columns.Mask = (before != after) & (before != UNKNOWN) & (after != UNKNOWN)
        return unequal

    retargeted, moved = differs("target"), differs("split")
    relabelled = differs("labels") | retargeted
    # A build of another build's shards has the same stored image from another source.
    other_source, other_bytes = differs("image"), differs("stored_image")
    found = {
        Kind.RELABELLED: relabelled,
        Kind.IMAGE: other_source & other_bytes,
        Kind.REENCODED: ~other_source & other_bytes,
        Kind.MASK: differs("members"),
        Kind.CAPTIONS: differs("captions"),
        # The target is also a field, and a path often holds the class or the split. Neither is a second change.
        Kind.FIELDS: differs("fields") & ~retargeted,
        Kind.RENAMED: differs("identity") & ~relabelled & ~moved,
        Kind.MOVED: moved,
    }
    kinds = np.zeros(len(in_new), np.uint16)
    for kind, where in found.items():
        kinds[where] |= np.uint16(kind)
    return kinds
