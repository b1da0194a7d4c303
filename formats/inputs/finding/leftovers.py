"""Where some files of a folder are the inputs: its other files, and the folders of images that no input lists."""

from collections.abc import Iterator, Mapping, Sequence

from shardwright.formats.dataset.description import is_build
from shardwright.formats.inputs import INPUT_KINDS
from shardwright.formats.inputs.base import InputFile, ReadPlan
from shardwright.formats.inputs.finding.searching import Search
from shardwright.formats.inputs.paired.inventory import key_of, lies_in
from shardwright.formats.inputs.reading.files import extension_of, read_heads, stem_of, with_parent
from shardwright.formats.inputs.reading.unused import NOT_READ, holds_no_data
from shardwright.formats.split_names import TRAIN, nearest_split, split_of_file, split_of_folder
from shardwright.formats.spread import spread
from shardwright.formats.text import preview_text
from shardwright.storage import Entry, paths, store_for
from shardwright.storage.errors import UsageError

_PLAIN_TEXT = ("csv", "tsv", "tab", "lst", "txt", "json", "jsonl", "ndjson", "manifest", "xml")
# Beyond these, the inputs are taken to list every folder that their splits allow.
_SEARCHED_FILES, _SEARCHED_BYTES = 16, 64 << 20
_NAMES_TRIED, _READ_BYTES = 8, 4 << 20


def leftovers_of(search: Search, plan: ReadPlan, inputs: Sequence[InputFile]) -> dict[str, str]:
    """Why each is not used, by its URL."""
    used = {*plan.locations, *(file.url for file in plan.companions)}
    is_packed = all(INPUT_KINDS[kind].is_archive or kind == "laion" for kind in plan.kinds)
    stems, said = {stem_of(file.url) for file in inputs if is_packed}, "\n".join(plan.notes)
    built = tuple(f"{folder}/" for folder in search.folders if is_packed and _is_format_folder(folder))
    reasons = {
        entry.url: _why(entry)
        for entry in search.passed_over
        if not (entry.url in used or holds_no_data(paths.name(entry.url)) or stem_of(entry.url) in stems)
        and entry.url not in said
        and not entry.url.startswith(built)
    }
    if inputs and not is_packed and not search.options.kind and not any(file.split for file in inputs):
        _refuse_lists_of_splits(list(reasons), search, inputs[0])
    if inputs and not search.options.images:
        unlisted = search.images if is_packed else _unlisted(search, plan, inputs)
        reasons |= dict.fromkeys(unlisted, "no input lists the images in it; name it as another input to add them")
    return reasons


def _is_format_folder(folder: str) -> bool:
    """Such as OUT/tfrecord, whose other files only repeat dataset.json."""
    return paths.name(folder) in INPUT_KINDS and any(map(is_build, with_parent(folder)[1:]))


def _refuse_lists_of_splits(unused: list[str], search: Search, file: InputFile) -> None:
    """Splitting anew would put the listed test images in train."""
    lists = [
        url for url in unused if extension_of(url) == "txt" and split_of_file(paths.name(url)) not in (None, TRAIN)
    ]
    keys = {key_of(name) for names in search.images.values() for name in names} if lists else set()
    for url, head in zip(lists, read_heads(lists)):
        if not keys.isdisjoint(key_of(word.rpartition("/")[2]) for word in preview_text(head).split()):
            raise UsageError(
                f"{url} seems to list the images of a split, and such lists are not read beside {file.name}.\n"
                f"Put the splits into {file.name}. To build without the lists, name {file.url} as the input."
            )


def _why(entry: Entry) -> str:
    if entry.irregular or not entry.size:
        return f"it is {entry.irregular or 'empty'}"
    if extension_of(entry.url) in ("xlsx", "xls", "ods"):
        return "it is a spreadsheet; save it as CSV"
    return "it is packed; unpack it" if extension_of(entry.url) in ("zip", "7z", "rar") else NOT_READ


def _unlisted(search: Search, plan: ReadPlan, inputs: Sequence[InputFile]) -> Iterator[str]:
    """The inputs are not parsed here, so their text is searched for the folder's name and for some of its images."""
    proven = set(plan.locations) - set(search.folders)
    holding = proven & search.images.keys()
    splits = {file.split and split_of_folder(file.split) for file in inputs}
    homes = {paths.parent(file.url) for file in inputs}
    wanted: dict[str, list[bytes]] = {}
    of_other_splits = []
    for folder, names in search.images.items():
        top = max((top for top in search.folders if lies_in(folder, top)), key=len, default=folder)
        split = nearest_split(folder[len(top) :].split("/"), {})
        if (split and split in splits) or (folder in homes and folder != top) or folder in proven:
            continue
        # train.csv may well have a 1.jpg of its own.
        is_elsewhere = holding and not any(lies_in(folder, url) for url in holding)
        may_be_bare = not split or (None in splits and not is_elsewhere)
        of_other_splits += [] if may_be_bare else [folder]
        stems = [name.rpartition(".")[0] for name in spread(names, _NAMES_TRIED)] if may_be_bare else []
        words = [*stems, *(paths.name(folder) + slash for slash in ("/", "\\") if folder != top)]
        wanted[folder] = [word.encode(errors="replace") for word in words]
    is_searchable = len(inputs) <= _SEARCHED_FILES and sum(file.size for file in inputs) <= _SEARCHED_BYTES
    if is_searchable and all(extension_of(file.name) in _PLAIN_TEXT for file in inputs):
        return _unmentioned(wanted, inputs)
    return iter(of_other_splits)


def _unmentioned(wanted: Mapping[str, list[bytes]], inputs: Sequence[InputFile]) -> Iterator[str]:
    left = {folder: words for folder, words in wanted.items() if all(map(bytes.isascii, words))}
    for file in inputs:
        for offset in range(0, file.size, _READ_BYTES):
            block = store_for(file.url).read(file.url, offset, _READ_BYTES + 1024) if left else b""
            left = {folder: words for folder, words in left.items() if not any(word in block for word in words)}
    return iter(left)
