"""The names that inputs give to splits.

Readers keep a word such as `eval` or `dev`, since what it means depends on the input's other splits. settle_splits
decides that once all are known. test1 is test, unless told_apart finds test2 among the same names.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

TRAIN, VALID, TEST = "train", "valid", "test"
TRAIN_AND_VALID = "trainval"
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trn"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "validate", "validating"), VALID),
    **dict.fromkeys(("test", "testing", "tst"), TEST),
    "evaluation": "eval",
}
_PARTS_OF_TEST = ("test_dev", "test_challenge", "test_public", "test_private", "public_test", "private_test")
# Each stands for a usual split, if nothing else does.
_STAND_INS = {"dev": VALID, "eval": TEST, TRAIN_AND_VALID: TRAIN, **dict.fromkeys(_PARTS_OF_TEST, TEST)}
_KNOWN = {name.replace("_", ""): name for name in (*_STAND_INS, "holdout", "heldout")} | _SPELLINGS
_WORD = re.compile(r"[a-z]+")
_IMAGES = r"(?:images?|imgs?|jpe?g|png|data(?:set)?)"
#: Between the words of trainLabels and of testset.
CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_END = re.compile(rf"(?<=[a-z])(?=(?:set|list|labels?|annotations?|{_IMAGES})(?![a-z]))")
_FOLDER = re.compile(
    rf"(?:(?:{_IMAGES}|x)[-_ ])?([a-z]+?(?:[-_ ][a-z]+?)??)(?:[-_ ]?(?:set|{_IMAGES})|_x)?"
    r"(?:[-_ ]v\d+|[-_ ]?\d+)?"
)
_HELD_OUT = r"(?<![a-z])(test(?:ing)?|tst|val(?:id(?:at(?:ion|e|ing))?)?|dev|eval(?:uation)?|h[oe]ld[-_ ]?out)"
# The A of testA, and the hard of test_hard. testa is a word of its own.
_LETTERED = re.compile(rf"(?i:{_HELD_OUT})(?:(?<=[a-z])([A-D])|[-_ ](?i:([a-d]|easy|hard|seen|unseen)))(?![A-Za-z\d])")
_NUMBERED = re.compile(
    rf"{_HELD_OUT}(?:[-_ ]?(?:set|list|labels?|dev|challenge|public|private|{_IMAGES}))?(?![a-z])"
    r"(?:([-_ .]?v?)(\d{1,20})(.*))?"
)
_AFTER_SHARD_NUMBER = re.compile(r"[-_]?of[-_]?\d|.*\.(tar|tgz|tfrec|rec)")
# A split's name becomes a folder beside "classes", and TFDS keeps "all" for itself.
_USABLE = re.compile(r"(?!(?:classes|all)$)[a-z][a-z0-9_]{0,39}")


def split_named(value: str) -> str | None:
    """The split that a field's value or an option names, or None if it cannot be the name of one."""
    word = re.sub(r"[- ]", "_", value.strip().lower())
    return _SPELLINGS.get(word) or (word if _USABLE.fullmatch(word) else None)


@lru_cache(maxsize=4096)
def split_of_folder(name: str) -> str | None:
    """train, Val, train2017, test_set and hold-out are split folders; test_tube is not."""
    match = _FOLDER.fullmatch(_without_letter(name))
    return _KNOWN.get(re.sub("[-_ ]", "", match[1])) if match else None


def _without_letter(name: str) -> str:
    return _LETTERED.sub(lambda found: found[1], name).lower()


def nearest_split(folders: Sequence[str], apart: Mapping[str, str]) -> str | None:
    """The split of the innermost split folder. `apart` is from told_apart."""
    return next((split for name in reversed(folders) if (split := apart.get(name) or split_of_folder(name))), None)


def split_of_file(relative: str) -> str | None:
    """The split of a manifest or archive: by its nearest split folder, else by the one split word in its name."""
    *folders, name = relative.split("/")
    if split := nearest_split(folders, {}):
        return split
    spaced = _WORD_END.sub(" ", _without_letter(CAPITAL.sub("_", name)))
    return _split_among(_WORD.findall(_without_letter(name))) or _split_among(_WORD.findall(spaced))


def _split_among(words: list[str]) -> str | None:
    pairs = {_KNOWN.get(first + second) for first, second in pairwise(words)} - {None, TRAIN_AND_VALID}
    named = pairs or {_KNOWN[word] for word in words if word in _KNOWN}
    return named.pop() if len(named) == 1 else None


def told_apart(paths: Iterable[str]) -> dict[str, str]:
    """By name, a split of its own for each file or folder that would share a held-out split with a different one.

    test1 and test2 differ wherever they lie. val and valid, or test and test2, differ if they lie in one folder.
    """
    by_split = defaultdict(list)
    for folder, _, name in {path.rpartition("/") for path in paths}:
        if (split := split_of_folder(name) or split_of_file(name)) and split not in (TRAIN, TRAIN_AND_VALID):
            by_split[split].append((folder, name))
    apart: dict[str, str] = {}
    for split, found in by_split.items():
        words = _words_and_marks({name for _, name in found}, split)
        in_folders = {(folder, words[name]) for folder, name in found}
        if len(in_folders) > len(dict(in_folders)) or len({mark for _, mark in words.values() if mark}) > 1:
            apart |= {name: word + mark for name, (word, mark) in words.items()}
    return apart


def _words_and_marks(names: set[str], split: str) -> dict[str, tuple[str, str]]:
    """How each name spells the split, and the number or letter after that. The numbers of shards are no marks."""
    parts = {name: found.groups("") for name in names if (found := _NUMBERED.search(_without_letter(name)))}
    shard_separators = {
        separator
        for _, separator, number, rest in parts.values()
        if re.fullmatch(r"0+|0\d\d+", number) or (separator and _AFTER_SHARD_NUMBER.match(rest))
    }
    words = dict.fromkeys(names, (split, ""))
    for name, (word, separator, number, _) in parts.items():
        mark = "" if separator in shard_separators else "_v" * separator.endswith("v") + number
        if letter := _LETTERED.search(name):
            mark = f"_{letter[2] or letter[3]}".lower()
        words[name] = word if word in _SPELLINGS else split, mark
    return words


def usual_split(split: str) -> str:
    """What a split is called when it has no rival: test for eval and test2, valid for dev."""
    word = split_of_folder(split) or split
    return split if word == TRAIN else _STAND_INS.get(word, word)


def settle_splits(given: Iterable[str]) -> dict[str, str]:
    """The name in the dataset of each of the input's splits. No two get the same."""
    usual = {split: usual_split(split) for split in given}
    claims = Counter(usual.values())
    renamed = {split for split in usual if claims[usual[split]] == 1 and (split in _STAND_INS or split in _SPELLINGS)}
    return {split: name if split in renamed else split for split, name in usual.items()}


@lru_cache(maxsize=256)
def held_out_rank(split: str) -> tuple[int, str]:
    """Sorts splits by their claim to an image that two of them hold: test, valid, any others, train."""
    usual = usual_split(split)
    return {TEST: 0, VALID: 1, TRAIN: 3}.get(usual, 2), split if usual == split else f"{usual} {split}"


def display_rank(split: str) -> tuple[int, str]:
    return {TRAIN: 0, VALID: 1, TEST: 2}.get(split, 3), split
