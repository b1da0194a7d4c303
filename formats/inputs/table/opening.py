"""Detecting a table's file format, and opening it on the launcher."""

import re
from collections.abc import Iterator, Sequence

from shardwright.formats.inputs.base import InputFile, ReadOptions
from shardwright.formats.inputs.reading import lines
from shardwright.formats.inputs.reading.files import HEAD_BYTES, unpacked_extension
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.inputs.reading.side_by_side import side_by_side
from shardwright.formats.inputs.table.box_lines import open_box_lines
from shardwright.formats.inputs.table.delimited import open_delimited
from shardwright.formats.inputs.table.json_object import open_json_object
from shardwright.formats.inputs.table.records import open_json_array, open_json_lines, open_parquet
from shardwright.formats.inputs.table.source import Table, names_image
from shardwright.formats.text import preview_text

_TEXT_TABLES = ("csv", "tsv", "tab", "lst", "jsonl", "ndjson")
_PARQUET = ("parquet", "pq")


def is_table(file: InputFile, head: bytes) -> bool:
    extension = unpacked_extension(file.name)
    if head.startswith(b"PAR1") or extension in (*_TEXT_TABLES, *_PARQUET):
        return bool(head)
    text = lines.text_head(file, head).strip()
    if extension == "json":
        return text[1:].lstrip().startswith(b"{") if text[:1] == b"[" else _has_json_lines(text)
    words = re.split(r'[\s,;|"]+', preview_text(text[:4096]))
    return extension in ("txt", "list", "token") and any(map(names_image, words))


def _has_json_lines(text: bytes) -> bool:
    first, _, rest = text.strip().partition(b"\n")
    return bool(rest) and first.rstrip()[-1:] == b"}"


def sampled(files: Sequence[InputFile]) -> Iterator[tuple[InputFile, list[Block] | Table]]:
    """Blocks from all over a file of lines, or else the opened table."""
    opened = side_by_side(_open_unless_lines, files)
    texts = lines.sample_blocks([file for file, table in zip(files, opened) if not table])
    return ((file, table or next(texts)) for file, table in zip(files, opened))


def _open_unless_lines(file: InputFile) -> Table | None:
    if (extension := unpacked_extension(file.name)) != "json":
        return open_parquet(file) if extension in _PARQUET else None
    head = next(LineRange.whole(file).pieces(step=HEAD_BYTES), b"").removeprefix(lines.BOM).lstrip()
    if head.startswith(b"["):
        return open_json_array(file)
    return open_json_object(file) if head.startswith(b"{") and not _has_json_lines(head) else None


def open_table(file: InputFile, blocks: list[Block] | Table, options: ReadOptions) -> Table:
    if isinstance(blocks, Table):
        return blocks
    if blocks and blocks[0].data.startswith(b"PAR1"):
        return open_parquet(file)
    extension, start = unpacked_extension(file.name), b"".join(block.data[:4096] for block in blocks[:1]).lstrip()[:1]
    if not start:
        return Table(file, [], [])
    if start == b"[" and extension == "jsonl":
        return open_json_array(file)
    if extension in ("json", "jsonl", "ndjson") or (start == b"{" and extension not in _TEXT_TABLES):
        return open_json_lines(file, blocks)
    box_lines = open_box_lines(file, blocks) if extension not in _TEXT_TABLES else None
    return box_lines or open_delimited(file, blocks, options.image_field)
