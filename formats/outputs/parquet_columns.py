"""The columns of a Parquet shard, which follow from what the dataset's samples hold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers.parquet import RowGroup, offsets_in
from shardwright.formats.dataset.description import Contents
from shardwright.formats.members import MASK, MASK_MEMBER
from shardwright.formats.outputs import base
from shardwright.formats.outputs.hugging_face import CLASS_IDS, IMAGE
from shardwright.formats.sample import decode_fields

MEMBERS = "members"
_IDS, _TEXTS = pa.list_(pa.int64()), pa.list_(pa.string())
_FIELD_TYPES = {"int": pa.int64(), "float": pa.float64(), "text": pa.string(), "json": pa.string()}


class Column(NamedTuple):
    name: str
    type: pa.DataType
    #: For the dataset card.
    about: str
    holds_class_ids: bool = False


def columns_of(contents: Contents) -> Iterator[Column]:
    yield Column("image", IMAGE, "the image")
    if contents.mask:
        yield Column(MASK, IMAGE, "the segmentation mask, as a PNG of the image's size")
    if contents.label_kind == "single":
        yield Column("label", pa.int64(), "the class, or -1 for none", True)
    elif contents.label_kind != "none":
        yield Column("labels", _IDS, "the image's classes", True)
    if contents.label_kind == "boxes":
        yield Column("boxes", pa.list_(pa.list_(pa.float32())), "xmin, ymin, xmax, ymax as fractions of the image")
        yield Column("box_labels", _IDS, "the class of each box", True)
    if contents.has_captions:
        yield Column("caption", pa.string(), "the first caption")
        yield Column("captions", _TEXTS, "all captions")
    yield Column("key", pa.string(), "the sample's name, the same in every format")
    yield Column("identity", pa.string(), "its id or path in the input")
    for name, column in field_columns(contents).items():
        element, _, is_list = contents.fields[name].type.partition("-")
        about = "the regression target" if name == contents.target else "a field of the input"
        kind = pa.list_(_FIELD_TYPES[element]) if is_list else _FIELD_TYPES[element]
        yield Column(column, kind, about + ", as JSON text" * (element == "json"))
    if contents.has_members:
        member = pa.struct({"name": pa.string(), "bytes": pa.binary()})
        yield Column(MEMBERS, pa.list_(member), "further pictures and other files of the sample")


def schema_of(contents: Contents) -> pa.Schema:
    return pa.schema(
        pa.field(name, kind, metadata=CLASS_IDS if holds_class_ids else None)
        for name, kind, _, holds_class_ids in columns_of(contents)
    )


def field_columns(contents: Contents) -> dict[str, str]:
    """Each field's column, by the field's name."""
    return {
        name: base.prefixed(name, contents.fields) if name in (MEMBERS, "") else base.field_name(name, contents)
        for name in sorted(contents.fields)
    }


def annotations(rows: pa.Table, contents: Contents) -> dict[str, Any]:
    """The rows' values by column, for all but the image, the mask and the members."""
    found = {"key": rows["key"], "identity": rows["identity"]}
    if contents.label_kind == "single":
        found["label"] = pa.array(base.single_labels(rows))
    elif contents.label_kind != "none":
        found["labels"] = _lists(rows["labels"], _IDS)
    if contents.label_kind == "boxes":
        edges = _lists(rows["boxes"], pa.list_(pa.float32()))
        boxes = pa.ListArray.from_arrays(np.arange(0, len(edges.values) + 1, 4, dtype=np.int32), edges.values)
        found["boxes"] = pa.ListArray.from_arrays(pc.divide(edges.offsets, 4).cast(pa.int32()), boxes)
        found["box_labels"] = _lists(rows["box_labels"], _IDS)
    if contents.has_captions:
        found["caption"] = pa.array([some[0] if some else None for some in base.values(rows, "captions")], pa.string())
        found["captions"] = _lists(rows["captions"], _TEXTS)
    if contents.fields:
        schema, fields = schema_of(contents), list(map(decode_fields, base.values(rows, "fields")))
        for name, column in field_columns(contents).items():
            cells = base.values(rows, "target") if name == contents.target else [each.get(name) for each in fields]
            if contents.fields[name].type == "json":
                cells = [None if cell is None else msgspec.json.encode(cell) for cell in cells]
            found[column] = _typed(cells, schema.field(column).type)
    return found


def members_in(group: RowGroup, contents: Contents) -> list[list[tuple[str, int, bytes]]]:
    """Each row's members, its mask among them, as name, offset in the file and bytes. Raises ValueError."""
    listed: list[tuple[int, str, bytes]] = []
    if contents.mask:
        masks = group.rows[MASK].to_pylist()
        listed += [(row, MASK_MEMBER, mask["bytes"]) for row, mask in enumerate(masks) if mask]
    if contents.has_members:
        others = group.rows[MEMBERS].to_pylist()
        listed += [(row, member["name"], member["bytes"]) for row, some in enumerate(others) for member in some]
    found: list[list[tuple[str, int, bytes]]] = [[] for _ in range(len(group.rows))]
    for (row, name, data), offset in zip(listed, offsets_in(group.data, (data for *_, data in listed))):
        found[row].append((name, group.offset + offset, data))
    return list(map(sorted, found)) if listed else found


def stored_in(group: RowGroup, contents: Contents) -> list[base.Stored]:
    rows = group.rows
    labels = base.label_lists(rows, contents)
    members = [[(name, data) for name, _, data in some] for some in members_in(group, contents)]
    targets: list[Any] = [None] * len(rows)
    if contents.target:
        targets = pc.fill_null(rows[field_columns(contents)[contents.target]], np.nan).to_pylist()
    return list(map(base.Stored, images_in(group), rows["key"].to_pylist(), labels, members, targets))


def images_in(group: RowGroup) -> list[bytes]:
    images = group.rows["image"].flatten()[0]
    if images.null_count:
        raise ValueError("A row has no image.")
    return list(images.to_pylist())


def _lists(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    """Empty in place of null."""
    return pc.fill_null(column.cast(kind).combine_chunks(), pa.scalar([], kind))


def _typed(cells: list[Any], kind: pa.DataType) -> pa.Array:
    """True and false count as numbers, as in TFRecord, which Arrow does not do by itself."""
    if kind in (pa.int64(), pa.float64()):
        cells = [None if cell is None else +cell for cell in cells]
    elif kind in (_IDS, pa.list_(pa.float64())):
        cells = [cell and [+item for item in cell] for cell in cells]
    return pa.array(cells, kind)
