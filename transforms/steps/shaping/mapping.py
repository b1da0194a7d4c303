"""--class-map on the rows. It comes before an image's rows are merged, so that merged classes do not conflict."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.images.geometry import keep_in_step
from shardwright.formats.outputs.base import values
from shardwright.formats.sample import CLASS_REMARKS, Reason, Remark, SampleRow, decode_fields, remark
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.labels import class_names
from shardwright.transforms.steps.shaping.map_planning import ClassPlan

_CHANGED = ("classes", "boxes", "fields", "remarks")
_NEEDED = (*_CHANGED, "listed_fields", "adds_up")
_ROWS_AT_ONCE = 20_000
# A bad image does not count towards --max-rejects if its class is dropped anyway.
_BAD_IMAGE_REASONS = (
    *(Reason.MISSING, Reason.EMPTY, Reason.CUT_OFF, Reason.NOT_AN_IMAGE),
    *(Reason.UNDECODABLE, Reason.TOO_LARGE, Reason.UNCONVERTIBLE),
)


def with_mapped_classes(rows: pa.Table, plan: ClassPlan) -> pa.Table:
    """Rejects and declarations are mapped too, since the census counts their classes."""
    classes = plan.classes.table()
    rows = columns.put(rows, classes=class_names(rows))
    dropped = classes["mention"].filter(~columns.present(classes["name"]))
    names = columns.flat(rows["classes"])
    losing = columns.at(rows, columns.owners(names)[columns.mask(pc.is_in(names.flatten(), columns.flat(dropped)))])
    if losing.any():
        some, gone = columns.select(rows, losing), set(dropped.to_pylist())
        parts = [
            _without(some.slice(start, _ROWS_AT_ONCE), gone, plan.image_fields)
            for start in range(0, len(some), _ROWS_AT_ONCE)
        ]
        changed = pa.concat_tables(parts)
        rows = columns.update(rows, losing, **{name: changed[name] for name in _CHANGED})
    names = columns.flat(rows["classes"])
    places = columns.places_in(names.flatten(), columns.flat(classes["mention"]))
    offsets = np.append(0, np.cumsum(columns.lengths(names))).astype(np.int32)

    def lists_of(column: str) -> pa.Array:
        return pa.ListArray.from_arrays(offsets, columns.flat(classes[column]).take(places), mask=pc.is_null(names))

    return columns.put(
        rows,
        classes=None if plan.bare else lists_of("name"),
        class_ids=None if columns.is_empty(classes["id"]) else lists_of("id"),
    )


def _without(rows: pa.Table, dropped: set[str], image_fields: frozenset[str]) -> pa.Table:
    samples = [SampleRow("", "", "", **dict(zip(_NEEDED, row))) for row in zip(*(values(rows, x) for x in _NEEDED))]
    for sample in samples:
        _drop_classes(sample, dropped, image_fields)
    return columns.put(rows.select([]), **{name: [getattr(sample, name) for sample in samples] for name in _CHANGED})


def _drop_classes(sample: SampleRow, dropped: set[str], image_fields: frozenset[str]) -> None:
    """The classes of the boxes come first, then those of the whole image."""
    names, edges = sample.classes or [], sample.boxes or []
    boxes = [edges[start : start + 4] for start in range(0, len(edges), 4)]
    kept = [name not in dropped for name in names] + [True] * (len(boxes) - len(names))
    for place, name in enumerate(names):
        if name in dropped and place < len(boxes):
            remark(
                sample,
                Remark.BOX_CLASS_DROPPED,
                "{} at ({:.4g}, {:.4g}) to ({:.4g}, {:.4g})".format(name, *boxes[place]),
            )
        elif name in dropped:
            remark(sample, Remark.LABEL_CLASS_DROPPED, name)
    if boxes:
        # A Sample that a pipeline made does not say which of its fields have an item for each box.
        listed = sample.listed_fields or (() if sample.adds_up else decode_fields(sample.fields))
        sample.listed_fields = [name for name in listed if name not in image_fields]
        sample.boxes = [edge for box, stays in zip(boxes, kept) if stays for edge in box]
        keep_in_step(sample, kept[: len(boxes)])
    sample.classes = [name for name in names if name not in dropped]


def leave_out_emptied(rows: pa.Table) -> pa.Table:
    """The samples that have lost their last class. Those that never had one stay."""
    remarks = columns.flat(rows["remarks"])
    texts, pattern = remarks.flatten(), f"(?s)^(?:{'|'.join(CLASS_REMARKS)}): (.*?)(?: at \\(.*\\))?$"
    is_drop = columns.mask(pc.match_substring_regex(texts, pattern))
    owners, firsts = np.unique(columns.owners(remarks)[is_drop], return_index=True)
    may_go = columns.live(rows) | columns.has_reason(rows, *_BAD_IMAGE_REASONS)
    emptied = columns.at(rows, owners) & may_go & (columns.lengths(class_names(rows)) == 0)
    names = pc.replace_substring_regex(texts.filter(is_drop).take(firsts[emptied[owners]]), pattern, r"\1")
    detail = pc.binary_join_element_wise("--class-map drops ", names, ", and leaves it no class", "")
    return columns.reject(rows, emptied, Reason.CLASS_DROPPED, detail)
