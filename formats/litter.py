"""Files that nobody meant to be part of a dataset."""

_FILE_MANAGERS = (".DS_Store", "Thumbs.db", "desktop.ini")
_ENDINGS = (*_FILE_MANAGERS, "~", "_$folder$")
_SYSTEM_NAMES = frozenset({"__MACOSX", "lost+found", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Icon\r"})


def is_litter(name: str, *, in_archive: bool = False) -> bool:
    """Of a file's or folder's bare name, or of an archive member's path.

    A folder loses its hidden files and editors' backups too. In an archive those are samples, or are listed.
    """
    if in_archive:
        return name.endswith(_FILE_MANAGERS) or ("_" in name and ("/._" in f"/{name}" or "__MACOSX/" in name))
    return name.endswith(_ENDINGS) or name.startswith((".", "~$")) or name in _SYSTEM_NAMES
