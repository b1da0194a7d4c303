"""Getting samples back out of a build's shards, by their places in the index."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardwright.formats.containers import crc
from shardwright.formats.containers.framing import cut_off
from shardwright.formats.dataset.description import Contents, Dataset, File
from shardwright.formats.dataset.index import LATER_COLUMNS
from shardwright.formats.outputs import output_format
from shardwright.formats.outputs.base import Stored
from shardwright.storage import WHOLE_FILE, Span, paths, read_spans, store_for
from shardwright.storage.errors import DataError

#: Gives the URL of a dataset's file from its path in dataset.json.
Locate = Callable[[str], str]
FINGERPRINT_COLUMNS = ("stored_fingerprint", "fingerprint")
_ADVICE = "Copy it again, or delete it and run the build again."


def place_columns(format_name: str) -> list[str]:
    """The index columns with a sample's shard number, offset and length."""
    return [f"{format_name}_{column}" for column in ("shard", "offset", "length")]


def members_column(format_name: str) -> str:
    """The index column in which a columnar format has the name, offset and length of each of a sample's members."""
    return f"{format_name}_members"


def all_place_columns(format_name: str) -> list[str]:
    """All index columns that locate a sample in a format."""
    return [*place_columns(format_name), *[members_column(format_name)] * output_format(format_name).is_columnar]


class Fetched(NamedTuple):
    """A Parquet file that dataset.json lists."""

    url: str
    file: File
    #: None if it is missing.
    data: bytes | None

    def read(self, columns: Sequence[str], *, fill: bool = True) -> pa.Table:
        """Raises DataError unless it is the file that was listed.

        fill: those of LATER_COLUMNS that it lacks are nulls. Otherwise they are left out.
        """
        url, file, data = self
        if data is None:
            raise DataError(f"{url} is missing. Copy it again or, if the dataset was being updated, try again.")
        if f"{crc.value(data):08x}" != file.crc32c:
            raise DataError(f"{url} does not match its checksum in dataset.json. {_ADVICE}")
        try:
            rows = pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)
            lacking = set(columns) - set(rows.column_names)
            for name in lacking:
                rows = rows.append_column(name, pa.nulls(len(rows), LATER_COLUMNS[name]))
            rows = rows.select([name for name in columns if fill or name not in lacking])
        except (pa.ArrowException, KeyError, OSError):
            raise DataError(f"{url} is not an index with the columns {', '.join(columns)}. {_ADVICE}") from None
        if len(rows) != file.samples:
            raise DataError(f"{url} has {len(rows):,} rows, but dataset.json gives it {file.samples:,}. {_ADVICE}")
        return rows


def read_index_part(url: str, file: File, columns: Sequence[str], *, fill: bool = True) -> pa.Table:
    """Fetched.read for one file. A missing one raises FileNotFoundError."""
    return Fetched(url, file, store_for(url).read(url)).read(columns, fill=fill)


def fetch_files(folder: str, files: Sequence[File]) -> Iterator[Fetched]:
    """From an object store, several are downloaded at once."""
    urls = [paths.join(folder, file.path) for file in files]
    return map(Fetched, urls, files, read_spans([(url, WHOLE_FILE, file.bytes, 0) for url, file in zip(urls, files)]))


def stored_fingerprints(index_rows: pa.Table) -> pa.Array:
    """The fingerprints of the images as stored in the shards. The rows need FINGERPRINT_COLUMNS."""
    return pc.coalesce(*(index_rows[column] for column in FINGERPRINT_COLUMNS)).combine_chunks()


def read_images(dataset: Dataset, split: str, index_rows: pa.Table, locate: Locate) -> Iterator[bytes]:
    """Each row's image, from the first format. The rows need only its place_columns. Raises DataError."""
    format_name = dataset.formats[0]
    shards = dataset.splits[split].shards[format_name]
    places = zip(*(index_rows[column].to_pylist() for column in place_columns(format_name)))
    spans = [(locate(shards[shard].path), offset, length, 0) for shard, offset, length in places]
    for span, data in zip(spans, read_spans(spans)):
        yield sample_in(span, data, format_name, dataset.contents).image


def read_sample(url: str, index_row: Mapping[str, Any], format_name: str, contents: Contents) -> Stored:
    """A sample with its members, from its shard at that URL. The row needs all_place_columns. Raises DataError."""
    _, offset, length = (index_row[column] for column in place_columns(format_name))
    members = index_row.get(members_column(format_name)) or []
    spans = [(url, offset, length, 0), *((url, member["offset"], member["length"], 0) for member in members)]
    data, *more = read_spans(spans)
    sample = sample_in(spans[0], data, format_name, contents)
    sample.members = [*sample.members, *((member["name"], found or b"") for member, found in zip(members, more))]
    return sample


def sample_in(span: Span, data: bytes | None, format_name: str, contents: Contents) -> Stored:
    """The sample in what was read from a span. Raises DataError."""
    url, offset, length, _ = span
    if data is None:
        raise DataError(f"{url} is missing. Copy it again, or run the build again.")
    if len(data) < length:
        raise cut_off(url, f"before the end of the sample at byte {offset:,}")
    return output_format(format_name).read_back(data, contents, url, offset)
