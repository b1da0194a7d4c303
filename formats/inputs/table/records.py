"""Tables whose values have types of their own: JSON Lines, a JSON array of objects, and Parquet."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.reading.lines import Block, LineRange, sampled_objects
from shardwright.formats.inputs.table.source import Record, Section, Table, by_lines, columns_in, rows_in, unnamed_cells
from shardwright.formats.json.stream import read_elements
from shardwright.formats.json.values import parse_json
from shardwright.formats.spread import spread
from shardwright.storage import store_for
from shardwright.storage.errors import DataError

_NOT_AN_OBJECT = "it is not a JSON object"
_SAMPLED_ROWS, _SAMPLED_GROUPS = 512, 4
_BATCH_BYTES, _SECTION_BYTES, _SECTION_ROWS = 4 << 20, 64 << 20, 100_000


def _record(place: str, value: Any) -> Record:
    return place, value if isinstance(value, dict) else _NOT_AN_OBJECT


def _json_lines(lines: LineRange, skipped: Collection[str]) -> Iterator[Record]:
    return (_record(place, parse_json(line, lines.url, place)) for place, line in lines.lines())


def open_json_lines(file: InputFile, blocks: Sequence[Block]) -> Table:
    sample = sampled_objects(blocks, file.url)
    return Table(file, columns_in(sample), sample, cut=partial(by_lines, _json_lines))


def _json_array(url: str, skipped: Collection[str]) -> Iterator[Record]:
    values = chain.from_iterable(elements.values() for elements in read_elements(url))
    rows = (unnamed_cells(value) if isinstance(value, list) else value for value in values)
    return (_record(f"element {number}", row) for number, row in enumerate(rows, 1))


def open_json_array(file: InputFile) -> Table:
    section = Section(file.size, partial(_json_array, file.url))
    sample = rows_in(islice(section.records(), 4 * _SAMPLED_ROWS))
    return Table(file, columns_in(sample), sample, [section])


@contextmanager
def _parquet(url: str) -> Iterator[Any]:
    with store_for(url).open(url) as stream:
        try:
            # With a buffer, a row group's images stream through instead of being read whole.
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise DataError(f"{url} is cut off, damaged or not Parquet ({error}). Fetch it again.") from None


def _rows(parquet: Any, group: int, columns: list[str]) -> Iterator[dict[str, Any]]:
    about = parquet.metadata.row_group(group)
    size = min(max(_BATCH_BYTES * about.num_rows // max(about.total_byte_size, 1), 1), 1024)
    for batch in parquet.iter_batches(size, [group], columns, use_threads=False):
        # Python's own types cannot hold nanoseconds.
        cells = [column.cast(pa.string()) if pa.types.is_temporal(column.type) else column for column in batch.columns]
        yield from (pa.record_batch(cells, names=batch.schema.names) if cells else batch).to_pylist()


def _row_groups(url: str, groups: range, first_row: int, skipped: Collection[str]) -> Iterator[Record]:
    with _parquet(url) as parquet:
        columns = [name for name in parquet.schema_arrow.names if name not in skipped]
        rows = chain.from_iterable(_rows(parquet, group, columns) for group in groups)
        yield from ((f"row {number}", row) for number, row in enumerate(rows, first_row))


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def open_parquet(file: InputFile) -> Table:
    with _parquet(file.url) as parquet:
        schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
        binary = [field.name for field in schema if _holds_bytes(field.type)]
        light = [name for name in schema.names if name not in binary]
        looked_at = spread(groups, _SAMPLED_GROUPS)
        sample = [row for group in looked_at for row in islice(_rows(parquet, group, light), _SAMPLED_ROWS)]
        for group in looked_at[:1] if binary else ():
            # Only the start of each cell is kept: enough to tell an image from a hash.
            for row, cells in zip(sample, islice(_rows(parquet, group, binary), 16)):
                row.update({name: _shortened(cell) for name, cell in cells.items()})
        sizes = [(about.num_rows, about.total_byte_size) for about in map(parquet.metadata.row_group, groups)]
    sections, rows = _sections(file, sizes), sum(rows for rows, _ in sizes)
    return Table(file, schema.names, sample, sections, binary=binary, class_names=_class_names(schema), rows=rows)


def _shortened(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {**cell, "bytes": _shortened(cell["bytes"])}
    return cell and cell[:64]


def _sections(file: InputFile, sizes: Sequence[tuple[int, int]]) -> list[Section]:
    sections, start, first_row, rows, size = [], 0, 1, 0, 0
    enough = min(sum(size for _, size in sizes) // 16, _SECTION_BYTES)
    for end, (group_rows, group_size) in enumerate(sizes, 1):
        rows, size = rows + group_rows, size + group_size
        if size >= enough or rows >= _SECTION_ROWS or end == len(sizes):
            sections.append(Section(size, partial(_row_groups, file.url, range(start, end), first_row)))
            start, first_row, rows, size = end, first_row + rows, 0, 0
    return sections


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face keeps the names of each ClassLabel in the schema, also of one in a list or an object."""
    with suppress(msgspec.DecodeError, RecursionError, LookupError, TypeError, AttributeError):
        return dict(_class_labels("", msgspec.json.decode(schema.metadata[b"huggingface"])["info"]["features"]))
    return {}


def _class_labels(name: str, feature: Any) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):
        yield from _class_labels(name, feature[0])
    elif "_type" not in feature:
        yield from chain.from_iterable(_class_labels(key, inner) for key, inner in feature.items())
    elif feature["_type"] == "ClassLabel" and feature.get("names"):
        yield name, list(map(str, feature["names"]))
    elif "feature" in feature:
        yield from _class_labels(name, feature["feature"])
