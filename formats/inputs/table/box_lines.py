"""Lists of a path and then its boxes: on one line for the Keras and PyTorch ports of YOLO, below it for WIDER FACE."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from shardwright.formats.inputs.archives.surroundings import read_if_present
from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.labels import as_integer
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.inputs.table.source import Record, Table, by_lines, names_image, rows_in, text_lines
from shardwright.formats.text import decode_text, preview_text
from shardwright.storage import paths

_BOX = re.compile(r"\s+(-?[\d.]+),(-?[\d.]+),(-?[\d.]+),(-?[\d.]+),(\w[^\s,]*)(?!\S)")
_KEYS = ("xmin", "ymin", "xmax", "ymax", "class")
_COUNTED = re.compile(r"\s*(.*\S)\s*\n\d+\s*\n([-\d.]+[ \t]+){3}[-\d.]")
_FACE_KEYS = ("left", "top", "width", "height", "blur", "expression", "illumination", "invalid", "occlusion", "pose")


def _records(block: Block, url: str) -> Iterator[Record]:
    for place, text in text_lines(block, url):
        if names_image(path := _BOX.sub("", text)):
            yield place, {"image": path, "objects": [dict(zip(_KEYS, box)) for box in _BOX.findall(text)]}
        else:
            yield place, "it is not a path and then xmin,ymin,xmax,ymax,class for each box"


def _read(lines: LineRange, skipped: Collection[str]) -> Iterator[Record]:
    return (record for block in lines.filled_blocks() for record in _records(block, lines.url))


def _faces(blocks: Iterable[Block], url: str) -> Iterator[Record]:
    lines = (line for block in blocks for line in text_lines(block, url))
    for place, path, below in _by_image(lines):
        count, *rows = [list(map(as_integer, text.split())) for text in below] or [[]]
        rows = [row for row in rows if count != [0] or set(row) != {0}]  # No faces are written as one of zeros.
        if count == [len(rows)] and all(len(row) == len(_FACE_KEYS) and None not in row for row in rows):
            yield place, {"image": path, "objects": [{"class": "face", **dict(zip(_FACE_KEYS, row))} for row in rows]}
        else:
            yield place, f"{path} is not followed by a count and so many lines of ten whole numbers, as in WIDER FACE"


def _by_image(lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str, list[str]]]:
    entry = None
    for place, text in lines:
        if entry and not names_image(text):
            entry[2].append(text)
        else:
            yield from [entry] if entry else ()
            entry = place, text, list[str]()
    yield from [entry] if entry else ()


def _read_faces(lines: LineRange, skipped: Collection[str]) -> Iterator[Record]:
    return _faces(lines.filled_blocks(), lines.url)


def open_box_lines(file: InputFile, blocks: Sequence[Block]) -> Table | None:
    """None for any other kind of list."""
    head = preview_text(blocks[0].data[:65536])
    if (counted := _COUNTED.match(head[:4096])) and names_image(counted[1]):
        sections = by_lines(_read_faces, [LineRange.whole(file)])
        return Table(file, ["image", "objects"], rows_in(_faces(blocks, file.url)), sections)
    if not _BOX.search(head):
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
