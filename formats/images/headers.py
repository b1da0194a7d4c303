"""What the header of a JPEG or PNG says: its size, and whether trainers' decoders take it. Needs no Pillow."""

import re
import struct
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from shardwright.formats.images import png
from shardwright.formats.limits import MAX_IMAGE_PIXELS
from shardwright.formats.sample import Reason
from shardwright.storage import store_for

Size = tuple[int, int]
JPEG_START = b"\xff\xd8\xff"
#: The EXIF orientations that exchange width and height.
SIDEWAYS = (5, 6, 7, 8)
#: The marker of the segments that hold EXIF and XMP.
METADATA = 0xE1
START_OF_SCAN = 0xDA

_READABLE_FRAMES, _ARITHMETIC_FRAMES = (0xC0, 0xC1, 0xC2), (0xC9, 0xCA)
_UNREADABLE_FRAMES = {
    **dict.fromkeys((0xC3, 0xCB), "lossless JPEG"),
    **dict.fromkeys((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF), "hierarchical JPEG"),
    0xF7: "JPEG-LS",
}
_FRAMES = {*_READABLE_FRAMES, *_ARITHMETIC_FRAMES, *_UNREADABLE_FRAMES}
_FRAMES_AND_SCAN = {*_FRAMES, START_OF_SCAN}
_FRAMES_AND_METADATA = {*_FRAMES_AND_SCAN, METADATA}
_FRAME = struct.Struct(">BB2xBHHB")
_READ_ON_BYTES = 8192
# The limits of libjpeg and libpng.
_LONGEST_JPEG_SIDE, _LONGEST_PNG_SIDE = 65_500, 1_000_000
# Huffman coding spends at least a bit on each block of 64 pixels, and deflate packs no better than this.
_MOST_JPEG_PIXELS_PER_BYTE, _MOST_DEFLATE_RATIO = 512, 1032

# One match passes most images, for a fraction of what a walk costs: 8 bits, and sides from 1 to 4,095.
_SIDE = rb"(?:[\x01-\x0f].|\0[^\0])"
_USUAL_JPEG = (
    rb"\xff\xd8\xff\xe0\0\x10JFIF.{10}(?:\xff\xdb\0\x43.{65}(?:\xff\xdb\0\x43.{65})?+|\xff\xdb\0\x84.{130})"
    rb"\xff[\xc0\xc2]\0[\x0b\x11]\x08(" + 2 * _SIDE + rb")[\x01\x03]"
)
is_usual_jpeg = re.compile(_USUAL_JPEG, re.DOTALL).match
# Only Huffman tables follow the frame header.
_is_bare_jpeg = re.compile(_USUAL_JPEG + rb"[^\xff]*+(?:\xff\xc4[^\xff]*+)++\xff\xda", re.DOTALL).match
is_usual_png = re.compile(
    rb".{8}\0\0\0\x0dIHDR" + 2 * (rb"\0\0" + _SIDE) + rb"\x08[\0\x02\x03\x04\x06]\0\0[\0\x01]", re.DOTALL
).match
_is_png_metadata = re.compile(rb"eXIf|[tzi].Xt(?:exif|Raw profile type exif|XML:com.adobe.xmp)").match


class BadImage(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Header(NamedTuple):
    stored: Size
    #: EXIF's, from 1 (upright) to 8.
    orientation: int

    @property
    def upright(self) -> Size:
        return self.stored[::-1] if self.orientation in SIDEWAYS else self.stored


def jpeg_segments(head: bytes, url: str | None = None) -> Iterator[tuple[int, int, bytes]]:
    """Each segment's marker, offset and first bytes, up to the scan's. With a url it reads on where the head ends."""
    at, start = 2, 0
    while True:
        if url and at + _FRAME.size > start + len(head):
            head, start = store_for(url).read(url, at, _READ_ON_BYTES), at
        segment = head[at - start : at - start + _FRAME.size]
        if len(segment) < _FRAME.size or segment[0] != 0xFF:
            return
        yield segment[1], at, segment
        if segment[1] == START_OF_SCAN:
            return
        at += 1 if segment[1] == 0xFF else 2 + (segment[2] << 8 | segment[3])


def _walk(head: bytes, at: int, stops: Container[int]) -> int:
    """From one segment to the first with one of these markers. If head ends first, the place that was reached."""
    last = len(head) - 4
    while at <= last and head[at] == 0xFF and (marker := head[at + 1]) not in stops:
        at += 1 if marker == 0xFF else 2 + (head[at + 2] << 8 | head[at + 3])
    return at


def jpeg_scan_start(head: bytes, at: int = 2) -> int:
    """Where the picture's own data starts, past any thumbnail. If head ends first, the place that was reached."""
    return _walk(head, at, (START_OF_SCAN,))


def jpeg_frame_start(head: bytes) -> int:
    return _walk(head, 2, _FRAMES_AND_SCAN)


def jpeg_size(head: bytes, at: int, file_size: int, url: str | None = None) -> Size | None:
    """at: from jpeg_frame_start. None if only a decoder can find the frame header. Raises BadImage."""
    if at + _FRAME.size > len(head):
        head, at = b"".join(start for marker, _, start in jpeg_segments(head, url) if marker in _FRAMES), 0
        if not head:
            return None
    lead, marker, bits, height, width, channels = _FRAME.unpack_from(head, at)
    if lead != 0xFF or marker == START_OF_SCAN:
        return None
    if marker in _UNREADABLE_FRAMES:
        raise _unreadable(_UNREADABLE_FRAMES[marker])
    if bits != 8 or channels not in (1, 3, 4):
        raise _unreadable(f"{bits}-bit JPEG" if bits != 8 else f"JPEG with {channels} channels")
    least_bytes = 0 if marker in _ARITHMETIC_FRAMES else width * height // _MOST_JPEG_PIXELS_PER_BYTE
    return _believable(width, height, _LONGEST_JPEG_SIDE, file_size, least_bytes)


def png_size(head: bytes, file_size: int) -> Size | None:
    """None if the file ends inside its header. Raises BadImage."""
    if len(head) < png.HEADER_END:
        return None
    if head[12:16] != b"IHDR":
        raise _unreadable(f"PNG that starts with the chunk {head[12:16]!r}")
    header = png.header_of(head)
    if not header.is_valid:
        raise _unreadable(f"PNG of colour type {header.colour} with {header.bits} bits")
    least_bytes = header.row_bytes(header.width) * header.height // _MOST_DEFLATE_RATIO
    return _believable(header.width, header.height, _LONGEST_PNG_SIDE, file_size, least_bytes)


def _unreadable(kind: str) -> BadImage:
    return BadImage(Reason.UNDECODABLE, f"it is a {kind}, which trainers' decoders do not read")


def _believable(width: int, height: int, longest_side: int, file_size: int, least_bytes: int) -> Size:
    is_in_limits = width * height <= MAX_IMAGE_PIXELS and width <= longest_side and height <= longest_side
    if width and height and is_in_limits and file_size >= least_bytes:
        return width, height
    claim = f"its header gives {width:,} x {height:,} pixels"
    if not width or not height:
        raise BadImage(Reason.UNDECODABLE, claim)
    if not is_in_limits:
        raise BadImage(Reason.TOO_LARGE, f"{claim}; the limit is {MAX_IMAGE_PIXELS:,}, and {longest_side:,} a side")
    raise BadImage(Reason.CUT_OFF, f"{claim}, which its {file_size:,} bytes cannot hold")


def plain_header(head: bytes, file_size: int) -> Header | None:
    """The header of a JPEG or PNG that plainly has no metadata, and so no turn. Raises BadImage."""
    if (bare := _is_bare_jpeg(head)) and file_size >= (known := _bare_header(bare[1]))[1]:
        return known[0]
    size = None
    if head.startswith(JPEG_START):
        frame = _walk(head, 2, _FRAMES_AND_METADATA)
        scan = _walk(head, frame, (METADATA, START_OF_SCAN))
        if head[scan : scan + 2] == b"\xff\xda":
            size = jpeg_size(head, frame, file_size)
    elif head.startswith(png.START) and _lacks_png_metadata(head):
        size = png_size(head, file_size)
    return Header(size, 1) if size else None


@lru_cache(maxsize=1 << 14)
def _bare_header(sides: bytes) -> tuple[Header, int]:
    """With the fewest bytes that such an image can have."""
    height, width = struct.unpack(">HH", sides)
    return Header((width, height), 1), width * height // _MOST_JPEG_PIXELS_PER_BYTE


def _lacks_png_metadata(data: bytes) -> bool:
    """It may follow the pixels, so only a whole file can tell."""
    at = len(png.START)
    while at < len(data) and not _is_png_metadata(data, at + 4):
        if data.startswith(b"IEND", at + 4):
            return True
        at += 12 + int.from_bytes(data[at : at + 4])
    return False
