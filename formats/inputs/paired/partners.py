"""Which folder of annotation files or masks belongs to which folder of images: by shared names, and by theirs."""

import os
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from shardwright.formats.inputs.paired.inventory import Inventory
from shardwright.formats.split_names import CAPITAL, split_of_folder
from shardwright.storage import paths

_IMAGE_WORDS = "images?|imgs?|jpe?g|png|photos?|pictures|frames|raw|rgb|originals?|inputs?|leftimg"
MASK_WORDS = (
    "masks?|labels?|annotations?|annot?s?|anns?|segmentations?|segs?|trimaps?|gt|ground|truths?|manual|mattes?|targets?"
)
_ROLE = re.compile(
    f"{_IMAGE_WORDS}|{MASK_WORDS}|xmls?|txts?|yolo|voc|pascal|b?boxes|class|object|fine|coarse|dir|data|all|files"
)
# Finds the words in trainannot, JPEGImages and groundtruth.
_WORD = re.compile(rf"(?:train|val|valid|test|jpeg|ground|segmentation|gt)(?=(?:{_ROLE.pattern})\b)|[^\W\d]+|\d+")
# x_train holds images, and y_train their masks.
_X_OR_Y = re.compile(r"(?i)\b([xy])_(train|test|val\w*)\b|\b(train|test|val[a-z]*)_([xy])\b")


@lru_cache(maxsize=1 << 16)
def words_of(path: str) -> tuple[str, ...]:
    path = _X_OR_Y.sub(lambda x: f"{x[2] or x[3]} {'images' if (x[1] or x[4]) in 'xX' else 'masks'}", path)
    spaced = CAPITAL.sub(" ", path.replace("leftImg8bit", "leftimg")).replace("_", " ")
    return tuple(split_of_folder(word) or word for word in _WORD.findall(spaced.lower()))


def subject_of(path: str) -> tuple[str, ...]:
    """Its words without those for a role. images/train and train_labels have one subject."""
    return tuple(sorted(word for word in words_of(path) if not _ROLE.fullmatch(word)))


def extra_words(folder: str, other: str) -> list[str]:
    """In their order below the parents that the two share, so that it does not matter where a dataset lies."""
    words, others = words_of(folder), words_of(other)
    shared = len(os.path.commonprefix([words, others]))  # noqa: RUF071
    return list(Counter(words[shared:]) - Counter(others[shared:]))


def is_images_folder(name: str) -> bool:
    return not subject_of(name) and any(re.fullmatch(_IMAGE_WORDS, word) for word in words_of(name))


class Pair(NamedTuple):
    companion: str
    images: str
    #: The keys that the two folders share.
    keys: set[str]

    @property
    def is_related(self) -> bool:
        return subject_of(self.companion) == subject_of(self.images)

    @property
    def closeness(self) -> tuple[bool, bool, int]:
        return self.companion == self.images, self.is_related, -len(extra_words(self.companion, self.images))


class ImageFolders:
    def __init__(self, folders: Iterable[str], inventory: Inventory) -> None:
        self._folders, self._inventory = sorted(folders), inventory
        self._by_subject = defaultdict(list)
        for folder in self._folders:
            self._by_subject[subject_of(folder)].append(folder)

    def related_to(self, companion: str) -> list[str]:
        return self._by_subject.get(subject_of(companion), [])

    def pairs_for(self, companion: str, shared_keys: Callable[[str, str], set[str]]) -> list[Pair]:
        """With the folders of its subject or, failing those, with the nearest that share keys with it."""
        for candidates in self._ever_further(companion):
            if pairs := [Pair(companion, url, keys) for url in candidates if (keys := shared_keys(companion, url))]:
                return pairs
        return []

    def _ever_further(self, companion: str) -> Iterator[list[str]]:
        yield self.related_to(companion)
        split, above, tried = self._inventory.split_of(companion), companion, set[str]()
        while len(tried) < len(self._folders):
            above = above.rpartition("/")[0]
            near = self._folders[bisect_left(self._folders, above) : bisect_left(self._folders, f"{above}0")]
            fresh = [folder for folder in (near if above else self._folders) if folder not in tried]
            tried.update(fresh)
            yield [folder for folder in fresh if not split or self._inventory.split_of(folder) in (None, split)]


def closest(pairs: Iterable[Pair], side: Callable[[Pair], str], tie: Callable[[Pair, Pair], Exception]) -> list[Pair]:
    """Where one folder's keys are claimed by several pairs, keep the closest."""
    kept: dict[str, list[Pair]] = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: pair.closeness, reverse=True):
        rival = next((other for other in kept[side(pair)] if not other.keys.isdisjoint(pair.keys)), None)
        if rival is None:
            kept[side(pair)].append(pair)
        elif rival.closeness == pair.closeness:
            raise tie(rival, pair)
    return [pair for some in kept.values() for pair in some]


def images_twice(first: Pair, second: Pair) -> str:
    return (
        f"{paths.join(first.companion, min(first.keys & second.keys))} may belong to an image in {first.images} "
        f"or to one in {second.images}.\n"
    )
