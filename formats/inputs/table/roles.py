"""What each column of a table is for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardwright.formats.inputs.table.box_roles import BoxRole
from shardwright.formats.inputs.table.image_columns import Picture
from shardwright.formats.inputs.table.label_roles import LabelRole
from shardwright.formats.inputs.table.split_roles import SplitRole


@dataclass(frozen=True)
class Roles:
    image: str
    id: str | None = None
    pictures: tuple[Picture, ...] = ()
    split: SplitRole | None = None
    captions: tuple[str, ...] = ()
    boxes: BoxRole | None = None
    label: LabelRole | None = None
    #: The splits, as the split column gives them, in which no row has a label.
    unlabelled_splits: frozenset[str | None] = frozenset()
    #: The fields that are lists, with an item for each box or row of the image.
    listed: tuple[str, ...] = ()
    #: The fields of text that become numbers.
    numbers: Mapping[str, type] = field(default_factory=dict)
    fields: tuple[str, ...] = ()
    #: The fields that resizing would make wrong.
    in_pixels: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [
            f"image from {self.image}",
            self.id and f"id from {self.id}",
            *(f"{'mask' if x.is_mask else 'extra image'} from {x.column}" for x in self.pictures),
            self.boxes and f"boxes from {self.boxes}",
            self.label or ("no class, so each box is an object" if self.boxes else "no label"),
            self.captions and f"caption from {', '.join(self.captions)}",
            self.split and f"split from {self.split}",
            self.listed and f"a list for each image of {_shown(self.listed)}",
            (plain := [name for name in self.fields if name not in self.listed]) and f"fields {_shown(plain)}",
        ]
        return "; ".join(map(str, filter(None, parts)))


def _shown(columns: Sequence[str]) -> str:
    return ", ".join(columns[:20]) + (f" and {len(columns) - 20:,} more" if columns[20:] else "")
