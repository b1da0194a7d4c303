"""What an output format offers, and helpers that the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.formats.dataset.description import DALI_FOLDER, Contents, Dataset
from shardwright.formats.members import MASK
from shardwright.formats.sample import Numbers, decode_fields

UNLABELLED = -1
#: The column or feature that holds the class ids, by the dataset's kind of label.
LABEL_COLUMNS = {"single": "label", "list": "labels", "boxes": "box_labels"}
_SMALL_BUFFER = 8192
_OWN_NAMES = {"image", "key", "identity", "label", "labels", "boxes", "box_labels", "caption", "captions"}
#: A sample's pass-through members, as (extension, bytes).
Members = Sequence[tuple[str, bytes]]


class Stored(msgspec.Struct, gc=False):
    """A sample as it is read back from a shard."""

    image: bytes
    #: None where the format holds no keys.
    key: str | None
    #: The one label (or UNLABELLED), the label list or each box's label, by the dataset's kind of label.
    labels: list[int]
    members: Members = ()
    #: As a 32-bit float; NaN for a sample without one. None in a dataset without one, or where RecordIO holds classes.
    target: float | None = None


class Run(NamedTuple):
    """A byte range of a shard, and the samples in it."""

    offset: int
    data: bytes
    samples: list[Stored]


class Places(NamedTuple):
    """Where some samples lie in their file, for the index."""

    offsets: Numbers
    lengths: Numbers
    #: Their lines of the format's offsets file.
    lines: bytes = b""
    #: In a columnar format: the name, offset and length of each one's members.
    members: pa.Array | None = None


class Writer(ABC):
    """Makes the bytes of one part of a file, and does no I/O. The calls come in this order:

        header?  (begin_rows  encode*  end_rows)*  footer?

    Only the first part of a file is asked for a header, and only the last for a footer. A writer may hold bytes back
    until a later call. Offsets count from the part's first byte plus the start that the writer was made with.
    """

    def name_classes(self, names: Mapping[str, str]) -> None:  # noqa: B027
        """Take the classes' names by their ids. It is called first, if the format holds_class_names."""

    def header(self) -> bytes:
        return b""

    @abstractmethod
    def begin_rows(self, rows: pa.Table) -> None:
        """Take a few thousand rows, which have their key, class ids and number_in_file."""

    @abstractmethod
    def encode(self, start: int, images: Sequence[bytes], members: list[Members] | None) -> tuple[list[bytes], int]:
        """Take the images of those rows from start on. Gives the next bytes of the file, and their total size."""

    @abstractmethod
    def end_rows(self) -> Places: ...

    def footer(self) -> bytes:
        return b""


class ShardName(NamedTuple):
    dataset: str
    split: str
    number: int
    total: int

    def digits(self, value: int) -> str:
        """Wide enough that file names sort in shard order."""
        return str(value).zfill(max(5, len(str(self.total))))


class OffsetsFile(NamedTuple):
    """A text file with a line for each sample of a shard, by which the format's readers find them."""

    #: From the shard's path.
    path: Callable[[str], str]
    #: Which words of a line are offsets.
    words: slice
    #: From the shard's number of samples.
    header: Callable[[int], bytes] = lambda samples: b""
    #: How far into its sample the first offset of a line points.
    lead: int = 0


class SampleCounts(NamedTuple):
    """What was counted in all samples before any is written."""

    samples: int
    without_caption: int
    #: How many samples have a label list, or boxes, of each length.
    label_counts: Mapping[int, int]
    #: Of the members other than a mask.
    member_names: Sequence[str] = ()
    #: The fields with a value that a 32-bit float would round.
    double_fields: Sequence[str] = ()


class Faces(NamedTuple):
    """What a build takes over from an InsightFace dataset."""

    #: Of the images as they are written.
    size: tuple[int, ...] | None
    #: The URLs of its verification sets.
    companions: Sequence[str]


class OutputFormat(ABC):
    """A format declares what it can hold. The steps use that, and never its name."""

    name: str
    #: Takes the offset in its file at which the part is expected.
    writer: Callable[[Contents, int], Writer]
    holds_keys = True
    holds_masks = True
    #: A sample's other tar members and pictures.
    holds_members = True
    holds_class_names = False
    #: A sample is not one byte range. The index has the range of its image, and those of its members.
    is_columnar = False
    #: None for any. Other images are converted.
    image_formats: tuple[str, ...] | None = None
    #: The reader that sets that limit, for messages.
    image_reader = ""
    largest_label: int | None = None
    #: A field needs one type in all samples, which Contents.fields then gives.
    has_typed_fields = False
    #: An identity that the key does not show goes into a JSON description, which every sample then needs.
    has_json_member = False
    #: Parts from different writers can be concatenated. Otherwise one writer gets the whole of each file.
    is_joinable = False
    #: Applies unless a shard size is given. Such a format has to be joinable and to implement expected_lengths.
    one_file_a_split = False
    offsets_file: OffsetsFile | None = None
    #: What verify expects after the last sample of a file.
    trailer = b""

    @abstractmethod
    def read_back(self, data: bytes, contents: Contents, name: str, offset: int) -> Stored:
        """Parse a sample's bytes. The shard's name and the offset are for errors. Raises DataError."""

    def read_whole(self, url: str, size: int) -> Iterator[Run]:
        """Of a columnar format: a shard from end to end, as the format's readers see it. Raises DataError."""
        raise NotImplementedError

    @abstractmethod
    def shard_path(self, shard: ShardName) -> str: ...

    @abstractmethod
    def usage(self, dataset: Dataset, folder: str, split: str) -> str:
        """A line of Python that opens a split of the dataset in that folder."""

    def side_files(self, dataset: Dataset, faces: Faces) -> Mapping[str, bytes | str]:
        """Further files that the format's readers want, by path: their bytes, or the URL of a file to copy."""
        return {}

    def settle(self, contents: Contents, counts: SampleCounts) -> Contents:
        """Add what the format's writers have to agree on."""
        return contents

    def notes(self, contents: Contents, counts: SampleCounts) -> Iterable[str]:
        """What users of the format's readers should know about this dataset."""
        return ()

    def overhead(self, contents: Contents, samples: int, caption_bytes: int) -> int:
        """About how many bytes the format adds to those of the samples, for the default shard size."""
        return 0

    def can_mix(self, old: Contents, new: Contents) -> bool:
        """Whether shards that were written for the old contents may stay beside those for the new."""
        return old == new

    def expected_lengths(self, rows: pa.Table, contents: Contents) -> Numbers:
        """Each sample's bytes, so that the parts of one file can be written in place. A wrong guess costs a copy."""
        raise NotImplementedError


def gathered(buffers: list[bytes], size: int) -> list[bytes]:
    """Small buffers are copied together, which costs less than handling each."""
    return [b"".join(buffers)] if size < _SMALL_BUFFER * len(buffers) else buffers


def values(rows: pa.Table, name: str) -> list[Any]:
    column = rows[name]
    found: list[Any] = [None] * len(column) if column.null_count == len(column) else column.to_pylist()
    return found


def utf8(column: pa.ChunkedArray) -> list[Any]:
    found: list[Any] = column.cast(pa.binary()).to_numpy(zero_copy_only=False).tolist()
    return found


def changed_identities(rows: pa.Table) -> pa.ChunkedArray:
    """The identity where the key does not show it."""
    return pc.if_else(pc.equal(rows["key"], rows["identity"]), None, rows["identity"])


def single_labels(rows: pa.Table) -> Numbers:
    labels: Numbers = pc.fill_null(rows["label"], UNLABELLED).to_numpy()
    return labels


def label_lists(rows: pa.Table, contents: Contents) -> list[list[int]]:
    """Each row's Stored.labels."""
    if contents.label_kind == "single":
        return list(single_labels(rows).reshape(-1, 1).tolist())
    column = LABEL_COLUMNS.get(contents.label_kind)
    return [ids or [] for ids in values(rows, column)] if column else [[]] * len(rows)


def number_lines(left: Numbers, separator: str, right: Numbers) -> bytes:
    """A line for each pair."""
    lines = pc.binary_join_element_wise(
        pa.array(left).cast(pa.string()), separator, pa.array(right).cast(pa.string()), "\n", ""
    )
    return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def targets(rows: pa.Table) -> NDArray[np.float32]:
    found: NDArray[np.float32] = pc.fill_null(rows["target"], np.nan).to_numpy().astype(np.float32)
    return found


def field_name(name: str, contents: Contents | None = None, others: Container[str] = ()) -> str:
    """The name under which one of the input's other fields is written, clear of reserved names and other fields."""
    if contents and name == contents.target and name in ("label", "labels") and contents.label_kind == "none":
        return name
    if name in _OWN_NAMES or (name == MASK and contents and contents.mask):
        return prefixed(name, others or (contents.fields if contents else ()))
    return name


def prefixed(name: str, others: Container[str]) -> str:
    while (name := f"field_{name}") in others:
        pass
    return name


def dali_index_path(shard_path: str) -> str:
    """Outside the split folders, whose every file some trainers take for a shard."""
    return f"{DALI_FOLDER}/{shard_path.rpartition('.')[0]}.idx"


def renamed_fields(fields: pa.ChunkedArray, contents: Contents) -> list[bytes | None]:
    """Each row's fields as JSON, under the names that field_name gives."""
    texts = utf8(fields)
    suspects = pc.match_substring_regex(
        fields, rf'"({"|".join([*_OWN_NAMES, *[MASK] * bool(contents.mask)])})"\s*:|^{{\s*}}'
    )
    for row in pc.indices_nonzero(suspects).to_pylist():
        given = decode_fields(texts[row])
        renamed = {field_name(name, contents, given): value for name, value in given.items()}
        texts[row] = msgspec.json.encode(renamed) if renamed else None
    return texts
