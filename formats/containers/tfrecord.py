"""TFRecord framing, with both checksums checked."""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from shardwright.formats.containers import crc
from shardwright.formats.containers.framing import cut_off, damaged, too_large
from shardwright.formats.limits import MAX_TFRECORD_BYTES

#: Before a record's data: its length, and that length's masked CRC.
FRAME = struct.Struct("<QI")
_CRC_BYTES = 4
# The high half of a length is zero, and its CRC is not.
_POSSIBLE_FRAME = re.compile(rb"\0\0\0\0(?!\0\0\0\0)")
_SEARCH_STEP = 64 << 10


def starts_like_tfrecord(head: bytes) -> bool:
    if len(head) < FRAME.size:
        return False
    length, length_crc = FRAME.unpack_from(head)
    return bool(length_crc == crc_of_length(length))


def crc_of_length(length: int) -> int:
    return int(crc.masked(crc.value(length.to_bytes(8, "little"))))


def find_record(stream: BinaryIO, start: int, end: int) -> int | None:
    """Move to the first place in the range where a length has its right CRC.

    The format has no magic, so this is a record's start only if the records before it lead there.
    """
    for position in range(start, end, _SEARCH_STEP):
        stream.seek(position)
        block, at = stream.read(_SEARCH_STEP + FRAME.size), 4
        while (match := _POSSIBLE_FRAME.search(block, at)) and position + (frame := match.start() - 4) < end:
            if starts_like_tfrecord(block[frame : frame + FRAME.size]):
                return stream.seek(position + frame)
            at = match.start() + 1
    return None


def read_records(stream: BinaryIO, name: str, start: int = 0, end: int | None = None) -> Iterator[tuple[int, bytes]]:
    """(offset, data) of each record that starts before the end. The stream stands at start. Raises DataError.

    The frame after the last record is checked too, so that no damage can hide between two ranges.
    """
    position = start
    while frame := stream.read(FRAME.size):
        if len(frame) < FRAME.size:
            raise cut_off(name, f"inside the header of the record at byte {position:,}")
        length, length_crc = FRAME.unpack(frame)
        if length_crc != crc_of_length(length):
            raise damaged(name, position, "a TFRecord length does not match its checksum")
        if end is not None and position >= end:
            return
        if length > MAX_TFRECORD_BYTES:
            raise too_large(name, f"the record at byte {position:,}", length, MAX_TFRECORD_BYTES)
        data, stated = stream.read(length), stream.read(_CRC_BYTES)
        if len(stated) < _CRC_BYTES:
            raise cut_off(name, f"inside the record that starts at byte {position:,}")
        if int.from_bytes(stated, "little") != crc.masked(crc.value(data)):
            raise damaged(name, position, "a record's data does not match its checksum")
        yield position, data
        position += stored_size(data)


def stored_size(data: bytes) -> int:
    return FRAME.size + len(data) + _CRC_BYTES
