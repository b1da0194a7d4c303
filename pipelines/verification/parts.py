"""Which shards hold the samples of each index file, going by the counts in dataset.json."""

from collections.abc import Iterator
from typing import NamedTuple

from shardwright.formats.dataset.description import Dataset, File
from shardwright.formats.outputs import OUTPUT_FORMATS
from shardwright.pipelines.verification.files import Problem, contradiction


class Shard(NamedTuple):
    """The shard that holds an index file's samples in one format."""

    format: str
    number: int
    file: File
    #: Whether these samples are its last.
    is_last_part: bool


class Part(NamedTuple):
    split: str
    index_file: File
    #: Without the shards that are known to be missing or of another size.
    shards: list[Shard]
    #: Its number among the index files of all splits.
    number: int


def parts_of(dataset: Dataset, present: dict[str, File]) -> list[Part]:
    """present: the files that exist and have the right size."""
    parts: list[Part] = []
    for name, split in dataset.splits.items():
        by_format = [_shards_by_part(x, split.shards[x], split.index) for x in split.shards if x in OUTPUT_FORMATS]
        for file in split.index:
            found = filter(None, (next(shards, None) for shards in by_format))
            parts.append(Part(name, file, [shard for shard in found if shard.file.path in present], len(parts)))
    return parts


def _shards_by_part(format_name: str, shards: list[File], index: list[File]) -> Iterator[Shard]:
    """It stops early where the counts do not fit each other."""
    files = iter(index)
    for number, shard in enumerate(shards):
        left = shard.samples
        while left > 0:
            if (file := next(files, None)) is None or (left := left - file.samples) < 0:
                return
            yield Shard(format_name, number, shard, left == 0)


def check_fit(dataset: Dataset) -> Iterator[Problem]:
    for name, split in dataset.splits.items():
        for kind, shards in split.shards.items():
            if sum(shard.is_last_part for shard in _shards_by_part(kind, shards, split.index)) != len(shards):
                yield contradiction(f"gives the {kind} shards of {name} sample counts that do not fit the index files")
