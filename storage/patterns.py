"""Globs and brace patterns, on any store."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

from braceexpand import braceexpand

from shardwright.storage import Entry, paths, store_for
from shardwright.storage.errors import UsageError
from shardwright.storage.local.irregular import BROKEN_LINK, broken_link, require_regular

#: The most names that one brace pattern may expand to.
MAX_BRACE_MEMBERS = 1_000_000
_WILDCARD = re.compile(r"[*?[]")
_SPECIAL = re.compile(r"[*?[{]")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
# From this many names in one folder of an object store, a listing is cheaper than a request for each.
_WORTH_LISTING = 16


def expand(location: str, *, missing_ok: bool = False) -> list[Entry]:
    """The files and folders that a name, glob or brace pattern stands for; `::` joins several.

    A name that exists is never read as a pattern. Brace members keep their order, and a glob's matches are sorted.
    Raises UsageError for a member that is missing or a glob that matches nothing, unless missing_ok. A name that is
    spelled out must be a file or a folder; a wildcard also matches pipes and broken links (Entry.irregular).
    """
    return [entry for _, entries in expand_with_roots(location, missing_ok=missing_ok) for entry in entries]


def expand_with_roots(location: str, *, missing_ok: bool = False) -> list[tuple[str, list[Entry]]]:
    """As expand(), for each part between `::`, with the folder above its first wildcard, or the name itself."""
    if not location:
        raise UsageError("An input's name is empty.")
    url = paths.normalise(location)
    if (paths.is_remote(url) and _SPECIAL.search(url.split("/")[2])) or not (entry := _literal(url)):
        if "::" in location:
            parts = filter(None, location.split("::"))
            return [found for part in parts for found in expand_with_roots(part, missing_ok=missing_ok)]
        special = _SPECIAL.search(url)
        root = paths.parent(url[: special.start()]) if special else url
        return [(root, list(dict.fromkeys(_matches(url, missing_ok))))]
    return [(url, [entry])]


def real_location(url: str) -> str:
    """One name for a file or folder, whichever links lead to it."""
    return url if paths.is_remote(url) else os.path.realpath(url)


def _literal(url: str) -> Entry | None:
    # A long pattern is no possible file name, and asking for it would be an error.
    too_long = len(url) > 1024 or any(len(part) > 255 for part in url.split("/"))
    entry = None if too_long and _SPECIAL.search(url) else _entry(url)
    return entry and require_regular(entry)


def _entry(url: str) -> Entry | None:
    return store_for(url).stat(url) or (None if paths.is_remote(url) else broken_link(url))


def _matches(pattern: str, missing_ok: bool) -> Iterator[Entry]:
    members = [member.rstrip("/") for member in brace_members(pattern)]
    listed: dict[str, Entry] = {}
    folders = {paths.parent(member) for member in members}
    if paths.is_remote(pattern) and len(members) >= _WORTH_LISTING * len(folders):
        listed = {entry.url: entry for folder in folders for entry in store_for(folder).children(folder)}
    any_found = False
    for member in members:
        if entry := listed.get(member) or (_literal(member) if member != pattern else None):
            found = [entry]
        elif _WILDCARD.search(member):
            found = sorted(_glob(member, missing_ok))
        elif missing_ok:
            found = []
        else:
            part_of = f", which {pattern} names" if member != pattern else ""
            raise UsageError(f"There is no file or folder {member}{part_of}.")
        any_found = any_found or bool(found)
        yield from found
    if not any_found and not missing_ok:
        raise UsageError(f"Nothing matches {pattern}.")


def brace_members(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    # braceexpand builds each range whole before it yields anything.
    ranges = _RANGE.findall(pattern)
    if all(len(low + high) < 40 and abs(int(high) - int(low)) < MAX_BRACE_MEMBERS for low, high in ranges):
        try:
            members = list(islice(braceexpand(pattern, escape=False), MAX_BRACE_MEMBERS + 1))
        except ValueError:
            raise UsageError(f"There is no file or folder {pattern}, and its braces do not pair up.") from None
        if len(members) <= MAX_BRACE_MEMBERS:
            return members
    raise UsageError(f"{pattern} stands for more than the limit of {MAX_BRACE_MEMBERS:,} names. Give their folder.")


def _glob(pattern: str, missing_ok: bool) -> Iterator[Entry]:
    wildcard = _WILDCARD.search(pattern)
    assert wildcard
    root = paths.parent(pattern[: wildcard.start()])
    if f"{root}/" in paths.REMOTE_SCHEMES:
        raise UsageError(f"{pattern}: a bucket's name cannot hold a wildcard.")
    for entry in _below(root, pattern[len(root) :].strip("/").split("/"), frozenset()):
        if not _is_lost_folder(entry):
            yield entry
        elif not missing_ok:
            require_regular(entry)


def _is_lost_folder(entry: Entry) -> bool:
    """A broken link without an extension may stand for a whole class or split."""
    return entry.irregular == BROKEN_LINK and "." not in paths.name(entry.url)


def _below(folder: str, parts: list[str], above: frozenset[str]) -> Iterator[Entry]:
    store, (part, *rest) = store_for(folder), parts
    if part == "**":
        if (real := real_location(folder)) in above:  # A link back to one of its own parents.
            return
        yield from (entry for entry in _below(folder, rest or ["*"], above) if rest or not entry.is_dir)
        for entry in store.children(folder):
            if entry.is_dir and not paths.name(entry.url).startswith("."):
                yield from _below(entry.url, parts, above | {real})
            elif _is_lost_folder(entry):
                yield entry
        return
    if _WILDCARD.search(part):
        found = [entry for entry in store.children(folder) if _name_matches(paths.name(entry.url), part)]
    else:
        found = list(filter(None, [_entry(paths.join(folder, part))]))
    for entry in found:
        if not rest or _is_lost_folder(entry):
            yield entry
        elif entry.is_dir:
            yield from _below(entry.url, rest, above)


def _name_matches(name: str, pattern: str) -> bool:
    # As in a shell, a wildcard does not match a leading dot. A folder may really be called "photos [2024]".
    return name == pattern or (fnmatchcase(name, pattern) and (pattern.startswith(".") or not name.startswith(".")))
