"""Making one sample of the rows that describe one image. No value is discarded, and their order has no bearing."""

from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec

from shardwright.formats.sample import CLASS_REMARKS, LabelKind, Reason, decode_fields, encode_fields
from shardwright.formats.split_names import held_out_rank

Row = dict[str, Any]
_LABELS = ("label_kind", "classes", "class_ids", "boxes")
_CONTENT = (*_LABELS, "captions", "fields", "given_split", "members_hash", "target")
_content_of = itemgetter(*_CONTENT)
# A sample takes each of these groups whole, from the first row that has its first column.
_FROM_ONE_ROW = (
    ("members", "members_hash"),
    ("target", "target_field"),
    ("box_aspect",),
    ("record_id", "record_id2"),
)
_NAME_LISTS = ("listed_fields", "pixel_fields")
#: The columns that merge() may change, and all that it reads.
CHANGED = tuple(dict.fromkeys(chain(_CONTENT, *_FROM_ONE_ROW, _NAME_LISTS, ("remarks", "reason", "detail"))))
NEEDED = (*CHANGED, "adds_up", "source", "place", "position")


def merge(rows: list[Row]) -> None:
    """One row becomes the sample. The others are listed, and keep only annotations that the sample has without them."""
    rows.sort(key=_precedence)
    kept, distinct = rows[0], _without_repeats(rows)
    if len(distinct) == 1:
        return
    if conflict := _conflict(distinct):
        for row in rows:
            row["reason"], row["detail"] = Reason.CONFLICTING_LABELS.value, conflict
        return
    merged = Reason.MERGED.value, f"is part of the sample from {where(kept)}"
    for row in distinct[1:]:
        row["reason"], row["detail"] = merged
        for names in _FROM_ONE_ROW:
            if row[names[0]] is not None and kept[names[0]] is None:
                kept.update({name: row[name] for name in names})
    kept["given_split"] = min(filter(None, [row["given_split"] for row in rows]), key=held_out_rank, default=None)
    distinct.sort(key=_place_in_lists)
    fields, is_listed = _merged_fields(distinct)
    captions = _take_captions(distinct, is_listed)
    name_lists = {name: sorted(set(_joined(distinct, name))) or None for name in _NAME_LISTS}
    remarks = _joined(distinct, "remarks", take=True)
    kept.update(_take_labels(distinct), **name_lists, fields=fields, captions=captions, remarks=_once_each(remarks))


def where(row: Row) -> str:
    return f"{row['source']}, {row['place']}"


def _precedence(row: Row) -> tuple[Any, ...]:
    row["content"] = msgspec.msgpack.encode(_content_of(row))
    if row["remarks"]:  # Rows do not repeat each other just because --class-map has emptied both.
        row["content"] += "".join(text for text in row["remarks"] if text.startswith(CLASS_REMARKS)).encode()
    split = row["given_split"]
    records = row["record_id"] or 0, row["record_id2"] or 0
    # Only a row with geometry has had its image turned upright.
    is_bare = not row["boxes"] and not row["members"]
    return is_bare, split is None, held_out_rank(split or ""), row["content"], records, row["position"]


def _place_in_lists(row: Row) -> tuple[Any, ...]:
    """Rows that lack a box or a caption come last, so that the others' items stay in step."""
    captions = row["captions"] or [""]
    return not row["boxes"], row["boxes"] or [], not captions[0], captions, _class_names(row), row["content"]


def _without_repeats(rows: list[Row]) -> list[Row]:
    """One file may well list two equal boxes, as drawn by two people. It is a second file that only repeats them."""
    seen: dict[tuple[bytes, int], Row] = {}
    earlier: dict[tuple[bytes, str], int] = {}
    for row in rows:
        turn = earlier.get(key := (row["content"], row["source"]), 0)
        first = seen.setdefault((row["content"], turn), row)
        earlier[key] = turn + bool(row["adds_up"] and row["boxes"])
        if first is not row:
            row["reason"], row["detail"] = Reason.REPEATED.value, f"repeats {where(first)}"
    return list(seen.values())


def _class_names(row: Row) -> list[str]:
    return row["classes"] or [str(number) for number in row["class_ids"] or ()]


def _is_labelled(row: Row) -> bool:
    return bool(row["label_kind"])


def _conflict(rows: list[Row]) -> str | None:
    """Boxes may come from one source and the labels of the whole image from another, but neither from two."""
    for name, what in (("members_hash", "has different masks or members in"), ("target", "has different targets in")):
        if len(givers := {row[name]: row for row in rows if row[name] is not None}) > 1:
            return f"{what} {' and '.join(sorted(map(where, givers.values()))[:4])}"
    for are_boxes in () if all(row["adds_up"] for row in rows) else (True, False):
        labelled = [row for row in rows if _is_labelled(row) and (row["label_kind"] == LabelKind.BOXES) == are_boxes]
        claims = {None if row["adds_up"] else _claim(row): row for row in reversed(labelled)}
        if len(claims) > 1:
            shown = sorted(f"{', '.join(sorted(set(_class_names(x)))) or 'none'} ({where(x)})" for x in claims.values())
            advice = "" if are_boxes else "; in a table, --multi-label keeps all"
            return f"labelled {' and '.join(shown[:4])}{advice}"
    return None


def _claim(row: Row) -> tuple[Any, ...]:
    names, edges = _class_names(row), iter(row["boxes"] or ())
    return frozenset(names), *sorted(zip(names, edges, edges, edges, edges))


def _joined(rows: list[Row], name: str, *, take: bool = False) -> list[Any]:
    items: list[Any] = []
    for row in rows:
        items += row[name] or ()
        if take:
            row[name] = None
    return items


def _once_each(remarks: list[str]) -> list[str] | None:
    """Every row of an image tells that the image was turned or converted. Each box or label counts by itself."""
    counted = [text for text in remarks if text.startswith(("box-", "label-"))]
    return sorted([*counted, *set(remarks).difference(counted)]) or None


def _take_labels(rows: list[Row]) -> Row:
    """The classes of the boxes come first, then those of the whole image."""
    labelled = list(filter(_is_labelled, rows))
    agreeing = {row["label_kind"] == LabelKind.BOXES: row for row in reversed(labelled) if not row["adds_up"]}
    givers = [row for row in labelled if row["adds_up"]] + list(agreeing.values())
    givers.sort(key=lambda row: not row["boxes"])
    names = [name for row in givers for name in _class_names(row)]
    are_named = any(row["classes"] for row in givers)
    labels = {name: _joined(givers, name, take=True) for name in ("class_ids", "boxes")}
    for row in givers:
        row["classes"] = None
    kind = max(row["label_kind"] for row in rows)
    return {
        "label_kind": kind,
        "classes": names if are_named else None,
        "class_ids": labels["class_ids"] if names and len(labels["class_ids"]) == len(names) else None,
        "boxes": labels["boxes"] if kind == LabelKind.BOXES else None,
    }


def _take_captions(rows: list[Row], in_step: bool) -> list[str] | None:
    """Captions that stand beside listed fields are all kept. Otherwise each is kept once."""
    if not (givers := [row for row in rows if row["captions"]]):
        return None
    has_boxes = any(row["boxes"] for row in givers)
    if all(row["captions"] == givers[0]["captions"] for row in givers) and (has_boxes or not in_step):
        return _joined(givers[:1], "captions", take=True) or None
    if in_step or has_boxes:
        return _joined(givers, "captions", take=True)
    seen: set[str] = set()
    for row in givers:
        own, row["captions"] = row["captions"], [text for text in row["captions"] if text in seen]
        seen.update(own)
    return sorted(seen, key=lambda text: (not text, text))


def _merged_fields(rows: list[Row]) -> tuple[bytes | None, bool]:
    """With them, whether any is a list in step with the rows."""
    if not (described := [(decode_fields(x["fields"]), x["listed_fields"] or ()) for x in rows if x["fields"]]):
        return None, False
    merged: dict[str, Any] = {}
    listed: dict[str, list[Any]] = {}
    differing = set()
    for fields, names in described:
        for name, value in fields.items():
            if name in names:
                listed.setdefault(name, []).extend(value)
            elif merged.get(name) is None:
                merged[name] = value
            elif value is not None and value != merged[name]:
                differing.add(name)
    givers = [fields for fields, _ in described if not differing.isdisjoint(fields)]
    merged |= {name: [fields.get(name) for fields in givers] for name in differing}
    for name, items in listed.items():
        merged[name] = [*items, merged[name]] if merged.get(name) is not None else items
    return encode_fields(merged), bool(listed or differing)
