"""What the check does with the entry that a row brings, in place of reading its image."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.images.headers import Header
from shardwright.storage import WHOLE_FILE
from shardwright.transforms.steps.reuse.facts import Checked, decode_checked
from shardwright.transforms.steps.reuse.kept import NOWHERE
from shardwright.transforms.steps.reuse.sources import is_remote
from shardwright.transforms.steps.rows import columns

#: The column in which a row brings its entry to the check. It is null once the entry has proved of no use.
ENTRY = "entry"


class Known(NamedTuple):
    checked: Checked
    #: These two describe the stored image.
    format: str
    size: int
    #: These two describe the input image.
    sketch: int
    fingerprint: bytes
    stored_fingerprint: bytes
    signature: bytes | None
    #: Where an earlier build or attempt has its members, if they lie apart from the image.
    members: bytes | None


def _field(rows: pa.Table, name: str) -> pa.Array:
    return columns.flat(pc.struct_field(rows[ENTRY], name))


def recall_unchanged(rows: pa.Table, headers: dict[str, Header]) -> tuple[pa.Table, columns.Mask]:
    """The rows whose images are stored as they came get what the quick check would give them. Also gives the others."""
    as_it_came = ~columns.present(_field(rows, "stored_fingerprint"))
    codes, distinct = columns.coded(_field(rows, "checked").filter(as_it_came))
    if len(distinct):
        facts = [decode_checked(data) for data in (*distinct.to_pylist(), None)]
        is_loose = columns.numbers(rows["offset"]) == WHOLE_FILE
        urls, listed = rows["path"].filter(as_it_came & is_loose).to_pylist(), codes[is_loose[as_it_came]].tolist()
        headers.update((url, header) for url, code in zip(urls, listed) if (header := facts[code].header))
        as_it_came = columns.within(as_it_came, np.array([checked.turn is None for checked in facts])[codes])
    names = "format", "size", "sketch", "fingerprint", "stamp", "signature"
    recalled = {name: _field(rows, name).filter(as_it_came) for name in names}
    lengths = columns.numbers(rows["length"])[as_it_came]
    lengths = np.where(lengths, lengths, columns.numbers(recalled["size"]))
    return columns.update(rows, as_it_came, length=lengths, **recalled), ~as_it_came


def known_of(rows: pa.Table) -> list[Known | None]:
    if ENTRY not in rows.column_names:
        return [None] * len(rows)
    found: Any = zip(*(_field(rows, name).to_pylist() for name in Known._fields))
    return [Known(decode_checked(checked), kind, *rest) if kind else None for checked, kind, *rest in found]


def without_entries(rows: pa.Table, where: columns.Mask) -> pa.Table:
    return columns.put(rows, **{ENTRY: rows[ENTRY].take(pa.array(np.arange(len(rows)), mask=where))})


def with_kept(rows: pa.Table) -> tuple[pa.Table, columns.Mask]:
    """The checked rows without their entries, and those that were reused. A file on this disk is its own best copy."""
    if ENTRY not in rows.column_names:
        return rows, np.zeros(len(rows), bool)
    reused = columns.present(rows[ENTRY]) & columns.live(rows)
    is_costly = (
        columns.present(rows["origin_fingerprint"]) | columns.present(rows["pictures"]) | is_remote(rows["path"])
    )
    rows = columns.update(rows, reused & is_costly, kept=_field(rows, "kept").filter(reused & is_costly))
    is_nowhere = reused & columns.present(rows["origin_fingerprint"]) & ~columns.present(rows["kept"])
    rows = columns.update(rows, is_nowhere, kept=[NOWHERE] * int(is_nowhere.sum()))
    return rows.drop_columns(ENTRY), reused
