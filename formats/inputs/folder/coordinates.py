"""Telling files of boxes from captions and other text, so that an image folder is not built without them."""

import re
from collections.abc import Collection, Iterable

from shardwright.formats.inputs.paired.inventory import key_of
from shardwright.formats.inputs.reading.files import extension_of, is_image_name, printable, read_heads
from shardwright.formats.spread import spread
from shardwright.formats.text import preview_text
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

ANNOTATION_NAME = re.compile(
    r"anno|label|ground.?truth|b?box|(?<![a-z])gt(?![a-z])|caption|landmark|question", re.IGNORECASE
)
# BBox-Label-Tool starts with the number of boxes, and DOTA with lines such as gsd:0.15.
_PREAMBLE = re.compile(rb"\A(\d+\s*\n|(\w+:\S*\s*\n)+)")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_POINTS = re.compile(rb"([\d.]+[ \t,]+[\d.]+\s*\n){2}")
_BOX_KEY = re.compile(rb'"(bbox(es)?|boxes|bndbox|bounding_?box(es)?|x_?min)"\s*:\s*[\[{\d]', re.IGNORECASE)
_FILES_TRIED, _LINES_TRIED, _FEW_FILES = 8, 8, 32


def holds_coordinates(text: bytes) -> bool:
    """Boxes and polygons, in any format, have four or more numbers on a line and few words. Captions do not."""
    text = _PREAMBLE.sub(b"", text[:256].lstrip())
    words = text.partition(b"\n")[0].replace(b",", b" ").split()
    if len(words) < 4 or not (words[2][-1:].isdigit() and words[3][-1:].isdigit()):
        return _POINTS.match(text) is not None
    return sum(_NUMBER.fullmatch(word) is not None for word in words) >= max(4, len(words) - 2)


def _holds_boxes(head: bytes) -> bool:
    """Lines that start with an image's name are a list beside the classes, such as Tiny ImageNet's."""
    lines = [line.replace(b",", b" ").split() for line in head.splitlines()[:_LINES_TRIED] if holds_coordinates(line)]
    return bool(_BOX_KEY.search(head)) or any(
        not is_image_name(preview_text(words[0])) and not set(words[1:]) <= {b"0", b"1", b"-1"} for words in lines
    )


def refuse_unread_boxes(root: str, names: Iterable[str], images: Collection[str]) -> None:
    """`names` are unused files below the root. Of a few, only those named for an image or as labels count."""
    texts = sorted(name for name in names if extension_of(name) in ("txt", "csv", "json"))
    keys = {key_of(paths.name(image)) for image in images} if texts else set()
    named = [name for name in texts if key_of(paths.name(name)) in keys or ANNOTATION_NAME.search(name)]
    tried = [root + name for name in spread(named or (texts if len(texts) > _FEW_FILES else []), _FILES_TRIED)]
    for url, head in zip(tried, read_heads(tried)):
        if _holds_boxes(head):
            raise UsageError(
                f"{printable(url)} seems to hold boxes, which are not read as part of an image folder.\n"
                "If its rows name the images, give it as the input; if not, convert it to a table, VOC, YOLO or COCO. "
                "To build the images without the boxes, give --from folder."
            )
