"""Lists for the Keras and PyTorch ports of YOLO: a path, then xmin,ymin,xmax,ymax,class for each box."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from shardwright.formats.inputs.archives.surroundings import read_if_present
from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.inputs.table.source import Record, Table, by_lines, names_image, rows_in, text_lines
from shardwright.formats.text import decode_text, preview_text
from shardwright.storage import paths

_BOX = re.compile(r"\s+(-?[\d.]+),(-?[\d.]+),(-?[\d.]+),(-?[\d.]+),(\d+)(?!\S)")
_KEYS = ("xmin", "ymin", "xmax", "ymax", "class")


def _records(block: Block, url: str) -> Iterator[Record]:
    for place, text in text_lines(block, url):
        if names_image(path := _BOX.sub("", text)):
            yield place, {"image": path, "objects": [dict(zip(_KEYS, box)) for box in _BOX.findall(text)]}
        else:
            yield place, "it is not a path and then xmin,ymin,xmax,ymax,class for each box"


def _read(lines: LineRange, skipped: Collection[str]) -> Iterator[Record]:
    return (record for block in lines.filled_blocks() for record in _records(block, lines.url))


def open_box_lines(file: InputFile, blocks: Sequence[Block]) -> Table | None:
    """None for any other kind of list."""
    if not _BOX.search(preview_text(blocks[0].data[:65536])):
        return None
    sample = rows_in(records := [record for block in blocks for record in _records(block, file.url)])
    if 2 * len(sample) <= len(records) or not any(row["objects"] for row in sample):
        return None
    beside = (paths.join(paths.parent(file.url), name) for name in ("_classes.txt", "classes.txt"))
    class_file, listed = next(((url, data) for url in beside if (data := read_if_present(url))), (None, b""))
    classes = [line.strip() for line in decode_text(listed, class_file or file.url).strip().splitlines()]
    return Table(
        file,
        ["image", "objects"],
        sample,
        cut=partial(by_lines, _read),
        class_names={"class": classes} if classes else {},
        side_files=[class_file] if class_file else [],
    )
