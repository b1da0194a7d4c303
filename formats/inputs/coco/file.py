"""One COCO file, indexed by image. Its text waits in a scratch file; memory holds only where each entry lies."""

import os
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import Any

import msgspec
import numpy as np

from shardwright.formats.inputs.base import InputFile
from shardwright.formats.inputs.labels import class_list, tidy
from shardwright.formats.inputs.locating.locate import Locator
from shardwright.formats.inputs.reading.files import is_folder
from shardwright.formats.json.stream import Elements, open_json
from shardwright.formats.json.values import decode
from shardwright.formats.sample import Reason, SampleRow, note, reject
from shardwright.storage import Flush, paths
from shardwright.storage.errors import DataError, UsageError
from shardwright.storage.local.store import FileSink

#: The key under which an image's panoptic annotation is among its others.
SEGMENTS = "segments_info"


def is_caption(annotation: dict[str, Any]) -> bool:
    return "caption" in annotation and not annotation.get("bbox")


def segments_of(annotation: dict[str, Any]) -> list[dict[str, Any]]:
    """A panoptic annotation holds all of its image's objects. Any other is one."""
    if not isinstance(segments := annotation.get(SEGMENTS), list):
        return [annotation]
    return [segment if isinstance(segment, dict) else {} for segment in segments]


def id_text(value: Any) -> str:
    """7, 7.0 and "7" are one id. Empty for what is none."""
    if type(value) is int or type(value) is str:
        return str(value)
    return str(int(value)) if type(value) is float and value.is_integer() else ""


def written_path(image: Any) -> str | None:
    """LVIS gives only the URL."""
    path = (image.get("file_name") or image.get("coco_url")) if isinstance(image, dict) else None
    return path if isinstance(path, str) else None


def _may_be_fractions(box: Any) -> bool:
    """An empty box is made from its polygon, which is in pixels."""
    try:
        return bool(box) and max(map(float, box)) <= 1
    except (TypeError, ValueError, OverflowError):
        return False


class Spool:
    """A scratch file that holds the text of several files end to end."""

    def __init__(self, fd: int) -> None:
        self.fd, self.end = fd, 0

    def write(self, position: int, text: bytes) -> None:
        FileSink(self.fd, "the temporary folder (TMPDIR)", position, Flush.NEVER).write([text])
        self.end = position + len(text)


class Description(msgspec.Struct, gc=False):
    """What one file says about one image."""

    file: "CocoFile"
    image_id: str
    path: str
    image: dict[str, Any]
    annotations: list[dict[str, Any]]

    @classmethod
    def of(cls, file: "CocoFile", image: dict[str, Any], annotations: list[dict[str, Any]]) -> "Description":
        return cls(file, id_text(image["id"]), written_path(image) or "", image, annotations)


class CocoFile:
    """What holds for all of one file."""

    def __init__(self, file: InputFile, locator: Locator, masks: str | None) -> None:
        self.file, self.locator, self._masks = file, locator, masks
        #: Names by id, as text.
        self.categories: dict[str, str] = {}
        self.has_boxes = self.is_panoptic = False
        #: Some box reaches beyond 1, so they are not fractions.
        self.in_pixels = False
        #: The keys that any object has.
        self.object_keys: set[str] = set()
        #: Ids that several different images claim.
        self.ambiguous: set[str] = set()
        self._supercategories: dict[str, Any] = {}
        self._numbers: dict[str, int] = {}

    @cached_property
    def mask_locator(self) -> Locator:
        """panoptic_val2017.json has its PNGs in panoptic_val2017/."""
        name = paths.name(self.file.url).partition(".")[0]
        beside = paths.join(paths.parent(self.file.url), name)
        nearby = [beside, paths.join(paths.parent(paths.parent(self.file.url)), name)]
        folders = [paths.join(self._masks, name), self._masks] if self._masks else nearby
        if (folder := next(filter(is_folder, folders), None)) is None:
            raise UsageError(
                f"{self.file.url} holds panoptic annotations, but there is no folder {self._masks or beside} "
                "with their PNG files.\n"
                "Give their folder with --masks."
            )
        return Locator(folder, confined=True)

    def take_classes(self, elements: Elements) -> None:
        for start, category in zip(elements.starts.tolist(), elements.values()):
            fields = category if isinstance(category, dict) else {}
            number, name = id_text(fields.get("id")), tidy(id_text(fields.get("name")))
            if not number or not name or self.categories.setdefault(number, name) != name:
                raise DataError(
                    f"{self.file.url}, byte {start:,}: a category needs a name and an id that no other has, "
                    f"and this one is {category!r:.120}. Correct it."
                )
            self._supercategories[number] = fields.get("supercategory")
            if number.isdecimal() and len(number) < 18:
                self._numbers[number] = int(number)

    def learn_from(self, annotations: list[dict[str, Any]]) -> None:
        keys = set[str]().union(*annotations)
        if SEGMENTS in keys:
            self.is_panoptic |= any(isinstance(each.get(SEGMENTS), list) for each in annotations)
        objects = list(filterfalse(is_caption, annotations)) if "caption" in keys else annotations
        if self.is_panoptic:
            objects = [segment for each in objects for segment in segments_of(each)]
        self.object_keys |= keys if objects is annotations else set().union(*objects)
        if self.has_boxes and self.in_pixels:
            return
        boxes = [each["bbox"] for each in objects if each.get("bbox") is not None]
        self.has_boxes = self.has_boxes or any(boxes) or bool(boxes and "segmentation" in self.object_keys)
        self.in_pixels = self.in_pixels or not all(map(_may_be_fractions, boxes))

    def declarations(self) -> Iterator[SampleRow]:
        """The classes, and what a user should know of them and of the boxes."""
        url, parents = self.file.url, list(self._supercategories.values())
        # Roboflow puts a category named after the project above the real ones.
        roots = [n for n, name in self.categories.items() if self._supercategories[n] == "none" and name in parents]
        classes = {number: name for number, name in self.categories.items() if number not in roots}
        if classes:
            yield class_list(url, "categories", list(classes.values()), self.class_ids(classes))
        for number in roots:
            yield note(url, f"The category {self.categories[number]} only groups the others; unused, it is no class.")
        if shared := sorted(name for name, count in Counter(classes.values()).items() if count > 1):
            yield note(url, f"Categories of one name are one class: {', '.join(shared[:10])}. See category_id.")
        if self.has_boxes and not self.in_pixels:
            yield note(url, f"No bbox in {self.file.name} reaches beyond 1, so they are read as fractions.")

    def class_ids(self, categories: Iterable[str]) -> list[int] | None:
        """None unless all are whole numbers."""
        numbers: list[Any] = list(map(self._numbers.get, categories))
        return None if None in numbers else numbers


class CocoIndex:
    """Where each image's entry and annotations lie. Reading the file also fills in the CocoFile."""

    def __init__(self, file: CocoFile, spool: Spool) -> None:
        self.file, self._url = file, file.file.url
        #: By id: where the entry starts and ends, and its path.
        self.images: dict[str, tuple[int, int, str]] = {}
        self._spool, self._base = spool, spool.end
        #: Entries of "images" that cannot be used.
        self.rejects: list[SampleRow] = []
        # For each annotation: the number of its image id in _numbers, where it starts, and where it ends.
        self._numbers: dict[str, int] = {}
        self._owners, self._starts, self._ends = array("q"), array("q"), array("q")
        self._read()
        self._sort_by_image()

    def _read(self) -> None:
        takers = {
            "images": self._take_images,
            "annotations": self._take_annotations,
            "categories": self.file.take_classes,
        }
        seen = set()
        with open_json(self._url) as stream:
            for key in stream.keys():  # noqa: SIM118
                if key in takers and stream.peek() != b"n":
                    seen.add(key)
                    for elements in stream.elements(b"["):
                        takers[key](elements)
            stream.finish()
        if "images" not in seen:
            raise DataError(f'{self._url} has no "images" at its top level. Check that it is the right file.')

    def _sort_by_image(self) -> None:
        """Afterwards the annotations of image number n are those from _firsts[n] up to _firsts[n + 1]."""
        order = np.argsort(self._owners, kind="stable")
        for column in (self._owners, self._starts, self._ends):
            np.asarray(column)[:] = np.take(column, order)
        self._firsts = array("q", np.searchsorted(self._owners, np.arange(len(self._numbers) + 1)).tolist())

    def _spooled(self, elements: Elements) -> tuple[list[int], list[int]]:
        """Where the elements start and end."""
        # With a comma in place of the bracket, neighbours can be read as one text.
        self._spool.write(self._base + elements.offset, b"," + elements.text[1:])
        starts = elements.starts.tolist()
        return starts, [*(elements.starts[1:] - 1).tolist(), elements.offset + len(elements.text) - 1]

    def _text(self, start: int, end: int) -> bytes:
        return os.pread(self._spool.fd, end - start, self._base + start)

    def _take_images(self, elements: Elements) -> None:
        for image, start, end in zip(elements.values(), *self._spooled(elements)):
            image_id, path = id_text(image.get("id")) if isinstance(image, dict) else "", written_path(image)
            if not image_id or not path:
                self._reject(image_id or path or "", start, Reason.BAD_RECORD, "an image needs an id and a file_name")
            elif (first := self.images.setdefault(image_id, (start, end, path)))[0] == start:
                continue
            elif first[2] == path:
                self._reject(image_id, start, Reason.REPEATED, f"the image is also listed at byte {first[0]}")
            else:
                self.file.ambiguous.add(image_id)
                self._reject(image_id, start, Reason.BAD_RECORD, f"another image has the same id as {path!r:.120}")

    def _take_annotations(self, elements: Elements) -> None:
        annotations = [value if isinstance(value, dict) else {} for value in elements.values()]
        self.file.learn_from(annotations)
        ids = [id_text(annotation.get("image_id")) for annotation in annotations]
        numbers = self._numbers
        self._owners.extend([numbers.setdefault(image_id, len(numbers)) for image_id in ids])
        starts, ends = self._spooled(elements)
        self._starts.extend(starts)
        self._ends.extend(ends)

    def _reject(self, identity: str, start: int, reason: Reason, detail: str) -> None:
        self.rejects.append(reject(SampleRow(identity, self._url, f"byte {start}"), reason, detail))

    def _spans(self, image_id: str) -> tuple[Sequence[int], Sequence[int]]:
        """Where the image's annotations start, and where they end."""
        if (number := self._numbers.get(image_id)) is None:
            return (), ()
        first, end = self._firsts[number], self._firsts[number + 1]
        return self._starts[first:end], self._ends[first:end]

    def orphans(self) -> Iterator[tuple[str, int, Any]]:
        """Annotations that belong to no image, after their image_id and their place."""
        for image_id in filterfalse(self.images.__contains__, self._numbers):
            for start, end in zip(*self._spans(image_id)):
                yield image_id, start, decode(self._text(start, end), self._url, start)

    def paths(self) -> Iterator[tuple[tuple[str, int], str]]:
        """Each image's id, after a key that it has in every file: its path, and how often that has come so far."""
        turns: Counter[str] = Counter()
        for image_id, (_, _, written) in self.images.items():
            path = self.file.locator.url_of(written) or written
            turns[path] += 1
            yield (path, turns[path]), image_id

    def text_of(self, image_id: str) -> bytes:
        """The image's entry and then its annotations, with commas between them."""
        start, end, _ = self.images[image_id]
        starts, ends = self._spans(image_id)
        if starts and sum(ends) - sum(starts) + len(starts) - 1 == ends[-1] - starts[0]:
            return b"%b,%b" % (self._text(start, end), self._text(starts[0], ends[-1]))
        return b",".join([self._text(start, end), *map(self._text, starts, ends)])
