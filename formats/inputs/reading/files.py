"""Small questions about files: what their names say, and whether they exist."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from shardwright.formats.images.check import IMAGE_EXTENSIONS
from shardwright.formats.json.stream import read_elements
from shardwright.formats.litter import is_litter, without_litter
from shardwright.formats.text import decode_text
from shardwright.storage import paths, read_spans, store_for

NEVER_INPUTS = re.compile(
    r".*(\.(idx|index|lineidx|bin|txt|md|py|sh|ipynb|html|pdf|log|xml|ya?ml|npy|tmp|crc|md5|sha256)|_stats\.json)"
    r"|property|licen[sc]e|readme|sample_?(sub|solution).*|(.*_)?(submission|predictions?)\.(csv|tsv|jsonl?)",
    re.IGNORECASE | re.DOTALL,
)
HEAD_BYTES = 64 << 10
# Pictures that cannot be read are still inputs, so that they are listed rather than lost.
_PICTURES = IMAGE_EXTENSIONS | {"heic", "heif", "jxl", "svg", "psd", "dng", "cr2", "cr3", "nef", "arw", "dcm", "exr"}
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def extension_of(name: str) -> str:
    """In lower case, without the dot; empty if there is none."""
    _, dot, extension = name.rpartition(".")
    return extension.lower() if dot and "/" not in extension else ""


def unpacked_extension(name: str) -> str:
    """csv, of a.csv and of a.CSV.gz."""
    return extension_of(name.lower().removesuffix(".gz"))


def is_image_name(name: str) -> bool:
    return extension_of(name) in IMAGE_EXTENSIONS


def is_picture_name(name: str) -> bool:
    return extension_of(name) in _PICTURES


def is_folder_name(name: str) -> bool:
    """Of an InputFile: a folder's name is empty or ends in a slash."""
    return not name or name.endswith("/")


def printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace") if _NOT_UTF8.search(name) else name


def stem_of(url: str) -> str:
    """Up to the first dot of the file's name: what a file and its side files share."""
    folder, slash, name = url.rpartition("/")
    return folder + slash + name.partition(".")[0]


def with_parent(folder: str) -> list[str]:
    """The folder, and the one above it unless it is a bucket."""
    return [folder] if paths.is_remote(folder) and folder.count("/") == 2 else [folder, paths.parent(folder)]


def size_of(url: str) -> int | None:
    """None if there is no such file."""
    entry = store_for(url).stat(url)
    return entry.size if entry and not entry.is_dir else None


def is_folder(url: str) -> bool:
    entry = store_for(url).stat(url)
    return entry is not None and entry.is_dir


def read_heads(urls: Sequence[str]) -> Iterator[bytes]:
    """Each file's first bytes; none for a missing one."""
    return (head or b"" for head in read_spans([(url, 0, HEAD_BYTES, 0) for url in urls])) if urls else iter(())


def head_of(url: str) -> bytes:
    return next(read_heads([url]))


def read_text(url: str) -> str:
    return decode_text(store_for(url).read(url), url)


def walk(root: str, folder: str) -> Iterator[str]:
    """The files below a folder, by their path below the root, without litter."""
    return (inner + name for inner, names in walk_runs(root, folder) for name in names)


def walk_runs(root: str, folder: str) -> Iterator[tuple[str, list[str]]]:
    """The same, as runs of bare names after their folder's path below the root, which is empty or ends in a slash."""

    @lru_cache(maxsize=256)
    def is_passed_over(inner: str) -> bool:
        if not inner:
            return False
        above, _, name = inner.rpartition("/")
        # A link back to the top would bring in every image again, under a wrong class.
        leads_back = os.path.islink(root + inner) and paths.contains(root + inner, root)
        return is_litter(name) or name == "_work" or leads_back or is_passed_over(above)

    url = (root + folder).rstrip("/") or "/"
    for found, names in store_for(url).walk_runs(url):
        inner = found[len(root) :]
        if not is_passed_over(inner[:-1]) and (names := without_litter(names)):
            yield inner, names


def json_elements(url: str, key: str | None = None) -> Iterator[tuple[str, Any]]:
    """The place and value of each element of the file's top-level array, or of the array under a key."""
    for run in read_elements(url, key):
        yield from zip((f"byte {start}" for start in run.starts.tolist()), run.values())
