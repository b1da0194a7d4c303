"""The checks of `shardwright verify` that need no look inside a shard: counts, listings and checksums."""

from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

from shardwright.formats.containers import crc
from shardwright.formats.dataset.description import (
    CLASSES_FILE,
    DATASET_FILE,
    INDEX_FOLDER,
    REJECTS_FILE,
    Dataset,
    File,
)
from shardwright.formats.dataset.index import read_parquet
from shardwright.formats.inputs.reading.side_by_side import side_by_side
from shardwright.formats.outputs import OUTPUT_FORMATS
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError

REBUILD = "Delete each damaged file and run the build again, or copy the file again."
BUILD_ANEW = "Run the build again into a new folder: replacing single files cannot fix this."
MOVE_AWAY = "Move away the files that do not belong to the dataset."
_BLOCK = 1 << 20


class Problem(Struct, frozen=True):
    #: Relative to the dataset's folder.
    file: str
    #: What is wrong and where, as the rest of a sentence that starts with the file's name.
    cause: str
    #: What the user should do.
    way_out: str = REBUILD


def problem_from(error: DataError, path: str, name: str) -> Problem:
    """A reader's error, without the name that it starts with and the advice that it ends with."""
    told = str(error).removeprefix(name).lstrip(": ")
    return Problem(path, told.rpartition(". ")[0] or told)


def contradiction(cause: str) -> Problem:
    return Problem(DATASET_FILE, cause, BUILD_ANEW)


def check_counts(dataset: Dataset, in_transit: set[str]) -> Iterator[Problem]:
    """Whether the counts in dataset.json agree with each other."""
    for name, split in dataset.splits.items():
        listed = {"index files": split.index} | {
            f"{kind} shards": split.shards.get(kind, []) for kind in dataset.formats
        }
        for what, files in listed.items():
            if (total := sum(file.samples for file in files)) != split.samples:
                yield contradiction(f"gives {name} {split.samples:,} samples, but its {what} {total:,}")
        if split.shard_counts != {kind: len(shards) for kind, shards in split.shards.items()}:
            yield contradiction(f"lists other numbers of shards for {name} than its shard_counts")
    written, rejects = sum(split.samples - split.repeats for split in dataset.splits.values()), dataset.rejects
    if dataset.inputs != written + rejects.total:
        yield contradiction(f"counts {dataset.inputs:,} inputs, but {written:,} written and {rejects.total:,} left out")
    in_file = sum(file.samples for file in dataset.files if file.path == REJECTS_FILE)
    if not rejects.total == sum(rejects.by_reason.values()) == in_file and REJECTS_FILE not in in_transit:
        yield contradiction(
            f"counts {rejects.total:,} rejects in all, which differs from by_reason or from rejects.jsonl"
        )
    for kind in sorted(set(dataset.formats) - set(OUTPUT_FORMATS)):
        yield contradiction(f"names the unknown format {kind!r}")


def check_classes(out: str, dataset: Dataset) -> Iterator[Problem]:
    """Nothing holds a checksum of dataset.json, so its class names are compared with a file that has one."""
    table = read_parquet(paths.join(out, CLASSES_FILE), ["id", "name"])
    names = dict(zip(map(str, table["id"].to_pylist()), table["name"].to_pylist()))
    if not dataset.bare_labels and names != dataset.classes:
        number = next(key for key in names | dataset.classes if names.get(key) != dataset.classes.get(key))
        ours, theirs = dataset.classes.get(number), names.get(number)
        yield contradiction(f"calls class {number} {ours!r}, but {CLASSES_FILE} calls it {theirs!r}")


def check_listing(out: str, dataset: Dataset, in_transit: set[str]) -> Iterator[Problem]:
    """Files that are missing or have another size, and unlisted files among the shards and the index."""
    store, listed = store_for(out), {file.path: file.bytes for file in dataset.all_files()}
    top = paths.join(out, "")
    folders = {paths.parent(top + path) for path in listed}
    sizes = {entry.url: entry.size for folder in folders for entry in store.children(folder) if not entry.is_dir}
    for path, expected in listed.items():
        if (size := sizes.get(top + path)) is None:
            yield Problem(path, "is missing")
        elif size != expected:
            fault = "is cut off" if size < expected else "has grown"
            yield Problem(path, f"{fault}: it ends at byte {size:,}, and was written with {expected:,} bytes")
    for folder in (*OUTPUT_FORMATS, INDEX_FOLDER):
        for url in store.walk(top + folder):
            path = url.removeprefix(top)
            if path not in listed and path not in in_transit and "/." not in path:
                yield Problem(path, "does not belong to the dataset, but readers could load it", MOVE_AWAY)


def check_checksum(file: File, checksum: int) -> Iterator[Problem]:
    if f"{checksum:08x}" != file.crc32c:
        yield Problem(file.path, f"has changed: its CRC-32C is {checksum:08x}, and was {file.crc32c} when written")


def check_files(files: list[File], out: str) -> Iterator[Problem]:
    by_url = {paths.join(out, file.path): file for file in files}
    return chain.from_iterable(side_by_side(lambda url: _check_file(url, by_url[url]), list(by_url)))


def _check_file(url: str, file: File) -> list[Problem]:
    checksum = lines = 0
    with store_for(url).open(url) as stream:
        while block := stream.read(_BLOCK):
            checksum = crc.extend(checksum, block)
            lines += block.count(b"\n") if file.path == REJECTS_FILE else 0
    if file.path == REJECTS_FILE and lines != file.samples:
        return [Problem(file.path, f"has {lines:,} lines for {file.samples:,} rejects")]
    return list(check_checksum(file, checksum))
