"""Which of a folder's pictures are the masks of which images."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwright.formats.inputs.masks.attach import Naming
from shardwright.formats.inputs.masks.pixels import LOOKED_AT, look_at
from shardwright.formats.inputs.paired.partners import MASK_WORDS
from shardwright.formats.inputs.reading.files import extension_of
from shardwright.formats.spread import spread

JPEG = ("jpg", "jpeg", "jpe", "jfif")
_MASK_WORD = re.compile(rf"[-_. ]({MASK_WORDS}|gtfine|gtcoarse)(?![a-z])", re.IGNORECASE)
_MASK_BESIDE = re.compile(rf".+{_MASK_WORD.pattern}(?:[-_][a-z]+|[-_]\d\d?)?\.\w+", re.IGNORECASE)
_MASK_FIRST = re.compile(rf"/(?:{MASK_WORDS})[-_]")
_PREFIX, _SUFFIX = re.compile(r"[A-Za-z]+[-_ ]?"), re.compile(r"[-_. ][A-Za-z][A-Za-z0-9]*$")
_CUT = re.compile(r"[-_. ]+(?=\d*[A-Za-z])|\.(?=\w+$)")
# Where the pixels have the last word, an ending may start wherever a word or a number does.
_ANY_CUT = re.compile(r"[-_. ]|(?<=\d)[A-Za-z]|(?<=[a-z])[A-Z]")
_RUNS, _RUN, _MOST_ENDINGS = 64, 8, 16


class Match(NamedTuple):
    naming: Naming
    #: For each ending, the keys of the images that have a mask with it.
    keys: dict[str, set[str]]


def shows_masks(folder: str, names: Sequence[str]) -> bool:
    """Whether some of a folder's pictures may be masks of the others. The names may have folders of their own."""
    return bool(masks_among([name.rpartition("/")[2] for name in names]) or match_by_look(folder, names))


def masks_among(names: Sequence[str]) -> list[str]:
    """Those that may be masks of the others: 1_mask.png, 1.png if nearly all have a JPEG twin, or label_1.png."""
    # One search of all the names is much quicker than one for each.
    joined = "/" + "/".join(names).lower()
    if _MASK_WORD.search(joined) and (named := list(filter(_MASK_BESIDE.fullmatch, names))):
        return named
    pngs = [name for name in names if name.endswith(".png")]
    photos = {name.rpartition(".")[0] for name in names if extension_of(name) in JPEG} if pngs else set()
    if sum(name[:-4] in photos for name in pngs) > 0.8 * len(pngs):
        return pngs
    return [name for name in names if _MASK_FIRST.match(f"/{name.lower()}")] if _MASK_FIRST.search(joined) else []


def match_by_look(folder: str, names: Sequence[str], *, drawings: bool = False) -> Match | None:
    """For masks among their images under any ending, as 1_ah.png beside 1.jpg or 1_rgb.jpg. Few files are opened."""
    keys = _usual_endings(names)
    known = set(names) if len(keys) > 1 else set()
    found: dict[Naming, list[str]] = defaultdict(list)
    for ending, some in keys.items():
        partners = {
            other: shared
            for other in keys
            if _may_follow(ending, other) and (shared := [key for key in some if key + other in known])
        }
        chosen = _image_ending(folder, ending, partners, drawings=drawings)
        if chosen is not None:
            found[Naming(image_suffix=chosen.rpartition(".")[0])].append(ending)
    if not found:
        return None
    naming = min(found)
    return Match(
        naming, {end: {name.removesuffix(end) for name in names if name.endswith(end)} for end in found[naming]}
    )


def _usual_endings(names: Sequence[str]) -> dict[str, list[str]]:
    """With the keys before them, in a sample. It is of runs, since evenly spaced names might all be of one sort."""
    sample = sorted({name for at in spread(range(0, len(names), _RUN), _RUNS) for name in names[at : at + _RUN]})
    keys = defaultdict(list)
    for name in sample:
        for cut in _ANY_CUT.finditer(name, name.rfind("/") + 2):
            keys[name[cut.start() :]].append(name[: cut.start()])
    counts = Counter({end: len(some) for end, some in keys.items() if len(some) > 1 or len(sample) <= _RUN})
    return {ending: keys[ending] for ending, _ in counts.most_common(_MOST_ENDINGS)}


def _may_follow(ending: str, image_ending: str) -> bool:
    """Masks are told by their ending alone, so it must be one that images lack, unlike the _1.png of a frame."""
    suffix, _, extension = ending.rpartition(".")
    if any(map(str.isalpha, suffix)):
        return not image_ending.endswith(ending)
    return image_ending.rfind(".") == 0 and image_ending[1:] != extension


def _image_ending(folder: str, ending: str, partners: dict[str, list[str]], *, drawings: bool) -> str | None:
    """That of the images whose masks have this ending: a bare extension, else that of the busiest pictures."""
    bare = {other: keys for other, keys in partners.items() if other.rfind(".") == 0}
    busy_shares = {}
    for other, keys in (bare or partners).items():
        for key in spread(keys, LOOKED_AT):
            mask = look_at(f"{folder}/{key}{ending}")
            if not (mask and mask.is_flat) or (mask.is_drawing and not drawings):
                return None
            image = look_at(f"{folder}/{key}{other}")
            if not (image and mask.fits(image)):
                break
            if mask.is_made_from(image):
                return None
            busy_share = image.busy_share
        else:
            busy_shares[other] = busy_share
    return max(busy_shares, key=busy_shares.__getitem__, default=None)


def match(images: Sequence[str], masks: Sequence[str]) -> Match | None:
    for naming in _namings(images, masks):
        keys, found = set(map(naming.key, images)), defaultdict(set)
        for name in masks:
            rest = name.removeprefix(naming.mask_prefix)
            cuts = [cut.start() for cut in _CUT.finditer(rest) if cut.start() and rest[: cut.start()] in keys]
            if cuts:
                found[rest[cuts[-1] :]].add(rest[: cuts[-1]])
        # An ending that hardly any mask has is the rest of another image's name.
        most = max(map(len, found.values()), default=0)
        usual = {
            ending: some
            for ending, some in found.items()
            if ending.rfind(".") == 0 or _MASK_WORD.search(ending) or len(some) > most // 2
        }
        if usual:
            return Match(naming, usual)
    return None


def share_matched(images: Sequence[str], others: Sequence[str]) -> float:
    """Of the others, those named after one of the images. A prefix is no sign: cat_1.jpg is not about dog_1.jpg."""
    found = match(images, others) if images and others else None
    if not found or found.naming.image_prefix or found.naming.mask_prefix:
        return 0
    return sum(map(len, found.keys.values())) / len(others)


def _namings(images: Sequence[str], masks: Sequence[str]) -> Iterator[Naming]:
    yield Naming()
    stems = [name.rpartition(".")[0] for name in images]
    suffix = found[0] if (found := _SUFFIX.search(stems[0])) and all(stem.endswith(found[0]) for stem in stems) else ""
    if suffix:
        yield Naming(image_suffix=suffix)
    prefixes = [found[0] if (found := _PREFIX.match(os.path.commonprefix(names))) else "" for names in (stems, masks)]  # noqa: RUF071
    if prefixes[0] != prefixes[1]:
        yield Naming(prefixes[0], suffix, prefixes[1])
