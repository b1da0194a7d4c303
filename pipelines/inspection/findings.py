"""What `inspect` is asked for, and what it finds."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.dataset.description import Dataset
from shardwright.formats.images.check import BadImage, format_of
from shardwright.formats.images.decoding import stored_size
from shardwright.formats.sample import decode_fields
from shardwright.pipelines.previews import Preview, Thumbnail, thumbnail
from shardwright.storage.errors import ShardwrightError

#: Images that are opened, and the longer side of each on the sheet.
TILES, TILE_SIDE = 24, 200
MOST_FIELDS, MOST_VALUES = 200, 1000
_LONGEST_VALUE = 500
_TYPES = {str: "text", int: "int", float: "float", bool: "bool", list: "list", dict: "object"}


class Request(NamedTuple):
    first_samples: int
    everything: bool
    for_sheet: bool


class Tile(NamedTuple):
    sample: Preview
    #: The picture, or why there is none.
    picture: Thumbnail | str


@dataclass
class Field:
    samples: int = 0
    types: set[str] = field(default_factory=set)
    #: Of text, whole numbers and booleans. None once there are more than MOST_VALUES.
    values: Counter[Any] | None = field(default_factory=Counter)
    example: Any = None

    def add(self, value: Any, samples: int) -> None:
        self.samples += samples
        self.types.add(_TYPES[type(value)])
        self.example = value if self.example is None else self.example
        if self.values is not None and isinstance(value, str | int):
            self.values[value[:_LONGEST_VALUE] if isinstance(value, str) else value] += samples
            self.values = self.values if len(self.values) <= MOST_VALUES else None


@dataclass
class Findings:
    locations: list[str]
    kinds: list[str]
    #: Set for a build, whose counts of samples, classes, splits and rejects are always exact.
    dataset: Dataset | None = None
    #: Whether every sample was read, and how many were. Fields and captions are counted among those.
    complete: bool = True
    samples_read: int = 0
    #: Where the part that was read allows a guess at the whole.
    estimated_samples: int | None = None
    label_kind: str = "none"
    classes: Counter[str] = field(default_factory=Counter)
    unlabelled: int = 0
    splits: Counter[str] = field(default_factory=Counter)
    captioned: int = 0
    fields: dict[str, Field] = field(default_factory=dict)
    rejects: Counter[str] = field(default_factory=Counter)
    reject_examples: dict[str, str] = field(default_factory=dict)
    first_samples: list[Preview] = field(default_factory=list)
    #: The images that were opened: by format or fault, and their sizes in pixels.
    images: Counter[str] = field(default_factory=Counter)
    image_sizes: list[tuple[int, int]] = field(default_factory=list)
    tiles: list[Tile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The errors that a build of this input would stop with.
    problems: list[str] = field(default_factory=list)
    #: What ended the reading early.
    failure: ShardwrightError | None = None

    def count_annotations(self, rows: pa.Table) -> None:
        """From samples with the columns captions and fields."""
        self.samples_read += len(rows)
        self.captioned += pc.sum(pc.greater(pc.list_value_length(rows["captions"]), 0)).as_py() or 0
        counted = pc.value_counts(rows["fields"].drop_null())
        for encoded, samples in zip(counted.field("values").to_pylist(), counted.field("counts").to_pylist()):
            self.count_fields(decode_fields(encoded), samples)

    def count_fields(self, fields: Mapping[str, Any], samples: int) -> None:
        for name, value in fields.items():
            if value is not None and (known := self.field_named(name)):
                known.add(value, samples)

    def field_named(self, name: str) -> Field | None:
        if name not in self.fields and len(self.fields) < MOST_FIELDS:
            self.fields[name] = Field()
        return self.fields.get(name)

    def open_image(self, sample: Preview, data: bytes | None, request: Request) -> None:
        picture: Thumbnail | str = "missing"
        outcome = "missing"
        if data is not None:
            try:
                outcome, size = format_of(data), stored_size(data)
                picture = thumbnail(sample, data, TILE_SIDE) if request.for_sheet else ""
                self.image_sizes.append(size)
            except BadImage as bad:
                outcome = picture = bad.reason.value
        self.images[outcome] += 1
        self.tiles.append(Tile(sample, picture))
