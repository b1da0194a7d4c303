"""An unconverted LAION folder: split_N.json with split_N.tsv.

Files are assigned to ranks by their number. Where the ranks do not divide them evenly, neighbours share a file, so that
no file is left out and no rank has to repeat much.
"""

import re
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from shardwright.formats.containers import laion_index
from shardwright.formats.containers.base64_row import decode_image, image_column
from shardwright.formats.dataset.description import Contents
from shardwright.formats.limits import MAX_LINE_BYTES
from shardwright.formats.outputs.base import Stored
from shardwright.loader.exchange import all_counts
from shardwright.loader.ranks import Padding, Rank
from shardwright.loader.shared_rows import SharedRows
from shardwright.loader.source import Place
from shardwright.storage import Entry, paths, store_for
from shardwright.storage.errors import DataError

_INDEX_NAME = re.compile(r"split_\d{1,18}\.json")
#: The most that is read of a row before looking for its end.
_FIRST_READ = 256 << 10
_tsv_url = lru_cache(maxsize=4096)(laion_index.tsv_url)


class _Row(msgspec.Struct, array_like=True, gc=False):
    key: str
    captions: list[str] | None
    fields: bytes | None
    tsv: int
    offset: int
    length: int


_unpack = msgspec.msgpack.Decoder(_Row).decode


class _Piece(NamedTuple):
    """A rank's positions in one file, which may run past its samples and into their padding."""

    file: int
    positions: range
    padding: Padding


def find_indexes(folder: str) -> list[Entry]:
    """The split_N.json files, in the order of their numbers."""
    indexes = [entry for entry in store_for(folder).children(folder) if _INDEX_NAME.fullmatch(paths.name(entry.url))]
    return sorted(indexes, key=lambda entry: (laion_index.own_number(entry.url), entry.url))


def _positions(file: int, count: int, files: int, rank: int, world_size: int) -> range:
    """A rank's positions in one file. Each rank takes files / world_size files, which may be a fraction."""
    start, stop = (min(max(edge * files - file * world_size, 0), world_size) for edge in (rank, rank + 1))
    return range(start * count // world_size, stop * count // world_size)


def _files_of(rank: int, world_size: int, files: int) -> range:
    return range(rank * files // world_size, -(-(rank + 1) * files // world_size))


class LaionFolder:
    contents = Contents("none", has_captions=True, has_json=False, image_extension="jpg", fields={})
    advice = "`shardwright build --check decode` converts the folder, and lists such rows instead of stopping."

    def __init__(self, indexes: list[Entry], rank: Rank, seed: int, samples_per_file: int | None) -> None:
        self.classes: dict[int, str] = {}
        self._urls, self._most = [entry.url for entry in indexes], samples_per_file
        self._rows = SharedRows(len(indexes))
        files, (number, world_size, _) = len(indexes), rank
        counts = {file: self._load(file) for file in _files_of(number, world_size, files)}
        if samples_per_file is None:
            sizes = all_counts(indexes, counts, rank, _count)
        elif empty := [self._urls[file] for file, count in counts.items() if not count]:
            raise DataError(
                f"{empty[0]} has no entry with an image, so it cannot give {samples_per_file:,}. Remove it."
            )
        else:
            sizes = [samples_per_file] * files
        if not any(sizes):
            raise DataError(f"{paths.parent(self._urls[0])}: no entry of its split_N.json files has a lineidx_ptr.")

        def share(rank: int) -> dict[int, range]:
            own = _files_of(rank, world_size, files)
            return {file: taken for file in own if (taken := _positions(file, sizes[file], files, rank, world_size))}

        self._length = max(sum(map(len, share(other).values())) for other in range(world_size))
        if not (own := share(number)):
            # A rank without samples needs the same length, so it repeats those of the nearest file that has some.
            file = min((file for file in range(files) if sizes[file]), key=lambda file: abs(file - min(counts)))
            own, counts[file] = {file: range(sizes[file])}, counts.get(file) or self._load(file)
        self._pieces = [_Piece(file, taken, Padding(counts[file], seed, "file", file)) for file, taken in own.items()]
        self._starts = [0, *accumulate(len(piece.positions) for piece in self._pieces)]
        self._padding = Padding(self._starts[-1], seed, number)

    def __len__(self) -> int:
        return self._length

    def locate(self, position: int) -> Place:
        position = self._padding(position)
        at = bisect_right(self._starts, position) - 1
        file, taken, padding = self._pieces[at]
        row = _unpack(self._rows.row(file, padding(taken[position - self._starts[at]]), self._decode))
        # The byte before a row shows that one starts there.
        start = max(row.offset - 1, 0)
        return Place(
            {"key": row.key, "offset": row.offset, "captions": row.captions, "fields": row.fields},
            (_tsv_url(self._urls[file], row.tsv), start, row.offset + row.length - start, 0),
        )

    def unpack(self, place: Place, data: bytes | None, *more: bytes | None) -> Stored:
        url, key = place.span[0], place.row["key"]
        if data is None:
            raise DataError(f"{url} is missing, and holds the image of {key}. Put it beside its index.")
        try:
            return Stored(_image(data, url, place.row["offset"]), key, [])
        except ValueError as error:
            raise DataError(f"{place}: {key} has no image there: {error}. {self.advice}") from None

    def _load(self, file: int) -> int:
        if len(rows := self._decode(file)):
            self._rows.put(file, rows)
        return len(rows)

    def _decode(self, file: int) -> pa.Array:
        """Each row as one MessagePack value, which is several times quicker to get at than a row of columns."""
        url, encode = self._urls[file], msgspec.msgpack.Encoder().encode
        stem = paths.name(url).removesuffix(".json")
        rows = []
        for key, tsv, offset, entry in islice(_entries(url), self._most):
            captions = laion_index.captions_of(entry)
            if entry.pop("caption", None) is None:
                entry.pop("img_caption", None)
            fields = msgspec.json.encode(entry) if entry else None
            rows.append(_Row(laion_index.identity_of(stem, key), captions, fields, tsv, offset, _FIRST_READ))
        # A row ends no later than where the next one that is pointed at starts.
        for row, following in pairwise(sorted(rows, key=attrgetter("tsv", "offset"))):
            if row.offset < following.offset < row.offset + _FIRST_READ:
                row.length = following.offset - row.offset
        return pa.array(list(map(encode, rows)), pa.large_binary())


def _entries(url: str) -> Iterator[tuple[str, int, int, dict[str, Any]]]:
    """Those that have an image."""
    for entry in laion_index.entries(url):
        if entry[2] >= 0:
            yield entry
        elif entry[2] == laion_index.BAD_POINTER:
            warnings.warn(f"{url}: entries whose lineidx_ptr is not a whole number are left out.", stacklevel=1)


def _count(url: str) -> int:
    return sum(1 for _ in _entries(url))


def _image(data: bytes, url: str, offset: int) -> bytes:
    """The image in a row. The data starts one byte before the row, unless that is the first. Raises ValueError."""
    start = min(offset, 1)
    if len(data) <= start:
        raise ValueError("the file is cut off before it")
    if start and data[:1] != b"\n":
        raise ValueError("no row starts there; were the file's line ends or rows changed?")
    if end := data.find(b"\n", start) + 1:
        line = data[start:end]
    else:
        with store_for(url).open(url, offset) as stream:
            line = stream.readline(MAX_LINE_BYTES + 1)
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"the row is over the limit of {MAX_LINE_BYTES:,} bytes")
    first, last = image_column(line)
    return decode_image(memoryview(line)[first:last])
