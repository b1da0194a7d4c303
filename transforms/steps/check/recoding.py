"""The bytes to store for an image: its own where they will do, else turned, converted or resized."""

import math
from typing import NamedTuple

from shardwright.formats.images import decoding, lossless, soundness
from shardwright.formats.images.check import format_of
from shardwright.formats.images.headers import BadImage, Header, Size
from shardwright.formats.images.resampling import shrunk
from shardwright.formats.images.signature import LEAST_DECODED_SIDE
from shardwright.formats.outputs import holds_image
from shardwright.formats.sample import Reason, Remark
from shardwright.transforms.steps.settings import IMAGE_FORMATS, Settings


class Recoded(NamedTuple):
    format: str
    data: bytes
    #: The header that it had and the size that it has, if it was written anew.
    change: tuple[Header, Size] | None = None
    remarks: tuple[tuple[Remark, str], ...] = ()
    #: With --near-duplicates.
    signature: bytes | None = None


def recode(data: bytes, settings: Settings, turn: int | None = None) -> Recoded:
    """turn: the orientation to apply to the stored pixels, for an image that must lose its tag. Raises BadImage."""
    source = format_of(data)
    readable = holds_image(settings.formats, source)
    if settings.reencodes:
        recoded = _as_asked(data, source, readable, settings, turn)
    elif turn or not readable:
        recoded = without_loss(data, source, turn)
    else:
        recoded = Recoded(source, data)
    lacks_signature = bool(settings.near_duplicates) and not recoded.signature
    if (settings.check == "decode" or settings.near_duplicates) and recoded.data is data:
        if signature := soundness.check_sound(data, source, signs=lacks_signature):
            return Recoded(recoded.format, data, signature=signature)
    elif lacks_signature:
        return recoded._replace(signature=decoding.decoded_signature(data))
    return recoded


def without_loss(data: bytes, source: str, turn: int | None, shorter_side: int | None = None) -> Recoded:
    """Turned, and as a PNG unless it is a JPEG. Only making it smaller loses anything. Raises BadImage."""
    header = decoding.header_of(data)
    turn = turn or header.orientation
    size = Header(header.stored, turn).upright
    if source == "jpeg":
        return Recoded(source, lossless.turned_jpeg(data, turn), (header, size))
    try:
        pixels = lossless.read_pixels(data).turned(turn)
    except BadImage as bad:
        if bad.reason == Reason.UNCONVERTIBLE:
            bad.detail += ". --image-format png takes its first page in 8 bits, and a plain --to tar keeps it as it is"
        raise
    how, small = f"with {pixels.loss}" if pixels.loss else "without loss", decoding.reduced(size, shorter_side)
    if small != size:
        how = f"resized and {how}" if pixels.loss else "resized"
        stored = decoding.encode(shrunk(pixels.plain(), size, small), "png")
    else:
        stored = pixels.as_png()
    remarks = ((Remark.CONVERTED, f"{source} to png, {how}"),) if source != "png" or pixels.loss else ()
    return Recoded("png", stored, (header, small), remarks)


def _as_asked(data: bytes, source: str, readable: bool, settings: Settings, turn: int | None) -> Recoded:
    target = settings.image_format or (source if readable and source in IMAGE_FORMATS else "png")
    if target != source and not settings.image_format:
        # The user did not ask for this conversion, so it has to be lossless apart from the resizing.
        return without_loss(data, source, turn, settings.resize)
    picture = decoding.decode(data, settings.resize, keep_depth=target == "png", is_turned=turn != 1)
    # Pillow gives a format only to an image that is still as it was read, though perhaps read at a reduced size.
    untouched = (
        picture.image.format is not None and picture.image.size == picture.stored_size and picture.orientation == 1
    )
    if untouched and target == source and (settings.quality is None or target == "png"):
        return Recoded(target, data)
    change = Header(picture.stored_size, picture.orientation), picture.image.size
    signature = None
    if settings.near_duplicates and turn != 1 and min(picture.image.size) >= LEAST_DECODED_SIDE:
        signature = decoding.signature(picture.image, math.prod(picture.stored_size))
    return Recoded(target, decoding.encode(picture.image, target, settings.quality), change, signature=signature)
