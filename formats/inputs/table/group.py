"""Tables that have the same columns, and what their image files show about them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from shardwright.formats.images.check import BadImage
from shardwright.formats.images.decoding import header_of
from shardwright.formats.inputs.reading.files import is_image_name
from shardwright.formats.inputs.table.image_columns import holds_images
from shardwright.formats.inputs.table.profile import Profile, count_distinct
from shardwright.formats.inputs.table.source import Row, Table, path_of
from shardwright.formats.sample import SampleRow
from shardwright.storage import WHOLE_FILE, read_spans, store_for

_TRIED_RULES = 8
_MOST_FOLDERS, _MOST_NAMES = 8, 200_000


@dataclass
class Group:
    """Tables with the same columns, which are one table in several files."""

    tables: list[Table]
    image: str
    profile: Profile = field(default_factory=Profile)
    #: For each table: its rows, and how many of them fill each column.
    counts: list[tuple[int, Counter[str]]] = field(default_factory=list)

    @property
    def where(self) -> str:
        return self.tables[0].file.url

    @property
    def is_embedded(self) -> bool:
        return holds_images(self.tables[0], self.image)

    def counts_in(self, *, test: bool) -> tuple[int, Counter[str]]:
        chosen = [counts for counts, table in zip(self.counts, self.tables) if table.is_test == test]
        return sum(rows for rows, _ in chosen), sum((filled for _, filled in chosen), Counter())


def unlisted_images(groups: Sequence[Group]) -> list[str]:
    """A note, if the tables' image folders hold more images than the tables name. All rows must have been compared."""
    groups = [group for group in groups if not group.is_embedded]
    rules = (table.locators.get(group.image) for group in groups for table in group.tables)
    folders = sorted({rule.folder for rule in rules if rule and rule.nearby})
    if not 0 < len(folders) <= _MOST_FOLDERS:
        return []
    names = (name for folder in folders for name in islice(store_for(folder).file_names(folder), _MOST_NAMES))
    present = sum(map(is_image_name, names))
    listed = count_distinct(np.concatenate([group.profile.images for group in groups]))
    if present <= listed:
        return []
    return [f"{present - listed:,} or more of the images in {', '.join(folders)} have no row, and are not built."]


def image_sizes(group: Group, rows: Sequence[Row]) -> list[tuple[float, float] | None]:
    """The sizes of these rows' images, after any EXIF rotation. None for an image that cannot be read."""
    image = group.image
    written = [path_of(row.get(image)) or "" for row in rows]
    sizes: dict[str, tuple[float, float]] = {}
    rules = dict.fromkeys(table.locators[image] for table in group.tables if image in table.locators)
    for rule in list(rules)[:_TRIED_RULES]:
        samples = [rule.attach(SampleRow(path, "", ""), path) for path in dict.fromkeys(written) if path not in sizes]
        rule.add_extensions(samples := [sample for sample in samples if sample.path])
        for sample, data in zip(samples, read_spans([(str(sample.path), WHOLE_FILE, 0, 0) for sample in samples])):
            with suppress(BadImage):
                sizes[sample.identity] = header_of(data or b"").upright
    return list(map(sizes.get, written))
