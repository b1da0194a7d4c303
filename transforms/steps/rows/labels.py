"""A row's labels, from the input's names to the build's class ids."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.formats.sample import LabelKind, Numbers
from shardwright.transforms.steps.rows import columns, stage_columns


class Mentions(NamedTuple):
    """Every label of every row, in row order."""

    rows: Numbers
    #: Places in a list of classes.
    classes: Numbers

    def distinct(self) -> "Mentions":
        """Each class once in a row, in ascending order."""
        if columns.run_starts(self.rows).all():
            return self
        order = np.lexsort((self.classes, self.rows))
        order = order[columns.run_starts(self.rows[order], self.classes[order])]
        return Mentions(self.rows[order], self.classes[order])


def class_names(rows: pa.Table) -> pa.Array:
    """A bare integer label is named by its digits."""
    bare = ~columns.present(rows["classes"]) & columns.present(rows["class_ids"])
    digits = rows["class_ids"].filter(bare).cast(stage_columns.TYPES["classes"])
    return columns.flat(columns.update(rows.select(["classes"]), bare, classes=digits)["classes"])


def mentions(rows: pa.Table) -> tuple[Mentions, pa.Array]:
    """The labels, and the names that their places refer to."""
    labels = columns.flat(rows["class_ids"]) if columns.is_empty(rows["classes"]) else class_names(rows)
    codes, distinct = columns.coded(labels.flatten())
    return Mentions(columns.owners(labels), codes), distinct.cast(pa.string())


def class_places(names: pa.Array, classes: pa.ChunkedArray) -> Numbers:
    """Each name's place among all classes, or -1."""
    # Probing the few names with all classes is much faster than hashing all classes.
    here, places = columns.places_in(classes, names), np.full(len(names), -1)
    places[here[here >= 0]] = np.flatnonzero(here >= 0)
    return places


def with_label_ids(rows: pa.Table, found: Mentions, ids: Numbers, kind: LabelKind) -> pa.Table:
    """Fill label, or labels and box_labels. ids must ascend with the places in found."""
    if kind == LabelKind.SINGLE:
        firsts = columns.run_starts(found.rows)
        return columns.update(rows, columns.at(rows, found.rows), label=ids[found.classes[firsts]])
    if kind == LabelKind.NONE:
        return rows
    rows = columns.put(rows, labels=_lists(found.distinct(), ids, len(rows)))
    if kind == LabelKind.LIST:
        return rows
    place_in_row = np.arange(len(found.rows)) - np.searchsorted(found.rows, found.rows)
    has_box = place_in_row < columns.lengths(rows["boxes"])[found.rows] // 4
    return columns.put(rows, box_labels=_lists(Mentions(found.rows[has_box], found.classes[has_box]), ids, len(rows)))


def _lists(found: Mentions, ids: Numbers, rows: int) -> pa.Array:
    offsets = np.searchsorted(found.rows, np.arange(rows + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.array(ids[found.classes], pa.int64()))
