"""dataset.json: what a finished build holds. Its presence is what makes a folder a finished build."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from shardwright.formats.dataset.near_duplicates import NearDuplicates
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError
from shardwright.storage.round_trips import cached_at_launch

FORMAT_VERSION = 1
DATASET_FILE = "dataset.json"
REJECTS_FILE = "rejects.jsonl"
CLASSES_FILE = "classes.parquet"
REPORT_FILE = "report.html"
DALI_FOLDER = "dali"
INDEX_FOLDER = "index"
HISTORY_FOLDER = "history"
LEFT_OUT_FOLDER = "left-out"
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class File(Struct, omit_defaults=True):
    #: Relative to the dataset's folder.
    path: str
    bytes: int
    #: CRC-32C of the whole file, as eight hex digits.
    crc32c: str
    samples: int = 0
    #: For an index file, the number of the append that wrote its samples. 0 for the first build.
    addition: int = 0


class Split(Struct):
    #: What a reader gets, repeats included.
    samples: int
    #: Samples written twice to make the shards equal for --world-size.
    repeats: int
    image_bytes: int
    #: How many shards each format has.
    shard_counts: dict[str, int]
    shards: dict[str, list[File]] = {}
    #: The index files, whose rows are in the order of the samples in every format.
    index: list[File] = []


class FieldType(Struct, frozen=True):
    #: "int", "float", "text" or "json"; the first three also with "-list".
    type: str
    #: Whether every sample has the field.
    always: bool


class Masks(Struct, frozen=True):
    #: "grey8" or "grey16" for class ids, "rgb" or "rgba" for colours: the narrowest that holds them all.
    layout: str
    #: Whether every sample has one.
    always: bool


class Contents(Struct, frozen=True, omit_defaults=True):
    """What the samples hold as a whole. Every sample is written with the same fields, since readers need that.

    It is part of the digest, so a new field needs a default that other builds keep.
    """

    #: "none", "single", "list" or "boxes".
    label_kind: str
    has_captions: bool
    #: Whether tar samples have a .json member.
    has_json: bool
    image_extension: str
    #: The other fields, as TFRecord features. Empty in a build without TFRecord.
    fields: dict[str, FieldType]
    mask: Masks | None = None
    #: The field that holds the regression target.
    target: str | None = None
    #: Some tar samples have no caption, and so no .txt member.
    lacks_captions: bool = False
    #: RecordIO's label arrays are padded to at least this many values.
    label_width: int = 0
    #: The --features naming of TFRecord's features. None for our own.
    features: str | None = None
    #: Some samples have members other than a mask. Only set in a build with Parquet, which has a column for them.
    has_members: bool = False
    #: The names of those members, for the card of tar shards. Of very many, only the first.
    member_names: tuple[str, ...] = ()
    #: The float fields that 32 bits would round. TFRecord also has their exact values.
    exact_fields: tuple[str, ...] = ()


class Rejects(Struct):
    total: int
    #: The rejects that count against --max-rejects.
    unexpected: int
    by_reason: dict[str, int]
    #: The first reject of each reason.
    examples: dict[str, str]


class Annotations(Struct):
    read: int
    written: int
    #: The ones not written, by their sample's reject reason or by their own remark.
    left_out: dict[str, int]


class Remarks(Struct):
    count: int
    first: str


class Copies(Struct):
    """Byte-identical images among the written samples."""

    sets: int = 0
    samples: int = 0
    sets_with_different_labels: int = 0


class Changes(Struct):
    """The samples compared with those of --previous, or of the dataset that was appended to."""

    previous: str
    kept: int
    added: int
    removed: int
    #: Added samples that got an earlier split: copies, and samples that came back.
    remembered: int
    #: Kept samples with a new identity, such as files that moved to another class folder.
    renamed: int = 0


class Appended(Struct, kw_only=True):
    """The state that --append carries from one update to the next."""

    #: The digest that it had before, and how many appends there have been.
    to: str = ""
    count: int = 0
    #: The samples in shards that the last append did not touch.
    samples_kept: int = 0
    #: By split: the number of its next shard, and the shard counts of its first build, which stay in the names.
    next_shards: dict[str, int]
    first_counts: dict[str, dict[str, int]]


class Dataset(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    #: UTC, ISO 8601.
    created: str = ""
    #: Equal for two builds with the same samples, sources and settings.
    digest: str = ""
    settings: dict[str, Any]
    formats: list[str]
    #: Each split's share, or None where the input gave the splits.
    shares: dict[str, float] | None
    #: Always equal to the samples written, less repeats, plus the rejects.
    inputs: int
    splits: dict[str, Split]
    rejects: Rejects
    copies: Copies
    near_duplicates: NearDuplicates | None = None
    changes: Changes | None = None
    appended: Appended | None = None
    #: Samples in excess of their class's exact share of a split, because of copies, groups or --previous.
    beyond_exact_shares: int = 0
    #: In a series: the digests of the builds that its history covers, newest first.
    ancestors: list[str] = []
    #: In a series: equal for two builds with the same checked rows and settings, whatever splits they recalled.
    source_digest: str = ""
    #: How the input was read: the choices that the build printed at its start.
    reading: list[str] = []
    #: By kind: boxes, labels and captions.
    annotations: dict[str, Annotations] = {}
    #: What was changed in the written samples, by formats.sample.Remark.
    remarks: dict[str, Remarks] = {}
    #: Things that a user should know of this build, a sentence each.
    notes: list[str] = []
    #: Samples by the bit length of their image's size in bytes.
    size_histogram: dict[int, int] = {}
    contents: Contents
    label_kind: str
    #: The labels were integers without names, and were not renumbered.
    bare_labels: bool
    classes: dict[str, str] = {}
    #: Every file but the shards, the index and dataset.json itself.
    files: list[File] = []

    def all_files(self) -> Iterator[File]:
        for split in self.splits.values():
            for shards in split.shards.values():
                yield from shards
            yield from split.index
        yield from self.files

    def index_files(self) -> list[File]:
        return [file for split in self.splits.values() for file in split.index]

    def files_in(self, folder: str) -> list[File]:
        return [file for file in self.files if file.path.startswith(f"{folder}/")]

    def has_history(self) -> bool:
        return bool(self.files_in(HISTORY_FOLDER))


class _Version(Struct):
    format_version: int


class _ContentsSummary(Struct):
    fields: dict[str, FieldType] = {}
    target: str | None = None


class Summary(_Version):
    """What a reader of the shards alone needs from dataset.json. The long lists of files are not decoded."""

    label_kind: str = ""
    classes: dict[str, str] = {}
    bare_labels: bool = False
    contents: _ContentsSummary = msgspec.field(default_factory=_ContentsSummary)


def summary_of(data: bytes) -> Summary | None:
    """None for a dataset.json that another program wrote."""
    with suppress(*_UNREADABLE):
        return msgspec.json.decode(data, type=Summary)
    return None


@cached_at_launch
def read_description(folder: str) -> bytes | None:
    """The bytes of a folder's dataset.json, if it has one."""
    url = paths.join(folder, DATASET_FILE)
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return store_for(url).read(url)
    return None


def is_build(folder: str) -> bool:
    """Whether the folder holds a finished Shardwright build."""
    return summary_of(read_description(folder) or b"") is not None


def encode_dataset(dataset: Dataset) -> bytes:
    return msgspec.json.format(msgspec.json.encode(dataset), indent=1) + b"\n"


def find_dataset(folder: str) -> Dataset | None:
    """The finished build in a folder, if there is one."""
    url = paths.join(folder, DATASET_FILE)
    if (text := read_description(folder)) is None:
        return None
    try:
        version = msgspec.json.decode(text, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise DataError(f"{url} has format version {version}, from a later Shardwright. Upgrade to open it.")
        dataset = msgspec.json.decode(text, type=Dataset)
    except _UNREADABLE as error:
        raise DataError(f"{url} is damaged, or was not written by Shardwright: {error}") from None
    for file in dataset.all_files():
        if not paths.stays_inside(file.path):
            raise DataError(f"{url} lists {file.path!r}, which is outside its folder.")
    return dataset


@lru_cache(maxsize=4)
def dataset_as_of(folder: str, created: str) -> Dataset:
    """Cached, so do not modify it. Workers are sent a build's creation time instead of its long lists of files."""
    dataset = read_dataset(folder)
    if dataset.created != created:
        raise DataError(f"The dataset in {folder} was replaced during this build. Run the build again.")
    return dataset


def read_dataset(folder: str) -> Dataset:
    dataset = find_dataset(folder)
    if dataset is None:
        raise DataError(f"{folder} holds no finished build: it has no {DATASET_FILE}.")
    return dataset
