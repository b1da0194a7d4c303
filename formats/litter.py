"""Files that nobody meant to be part of a dataset."""

from itertools import filterfalse

_FILE_MANAGERS = (".DS_Store", "Thumbs.db", "desktop.ini")
_ENDINGS = (*_FILE_MANAGERS, "~", "_$folder$")
_SYSTEM_NAMES = frozenset({"__MACOSX", "lost+found", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Icon\r"})
_STARTS = (".", "~$")
_SIGNS = (*_ENDINGS, *_SYSTEM_NAMES, *(f"/{start}" for start in _STARTS))


def without_litter(names: list[str]) -> list[str]:
    """Of a folder's bare names. Most folders have none, which one search of all the names shows."""
    joined = f"/{'/'.join(names)}/"
    return list(filterfalse(is_litter, names)) if any(sign in joined for sign in _SIGNS) else names


def is_litter(name: str, *, in_archive: bool = False) -> bool:
    """Of a file's or folder's bare name, or of an archive member's path.

    A folder loses its hidden files and editors' backups too. In an archive those are samples, or are listed.
    """
    if in_archive:
        return name.endswith(_FILE_MANAGERS) or ("_" in name and ("/._" in f"/{name}" or "__MACOSX/" in name))
    return name.endswith(_ENDINGS) or name.startswith(_STARTS) or name in _SYSTEM_NAMES
