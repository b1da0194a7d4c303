"""Rows that claim one identity meet here, and leave as one sample, as several, or as rejects."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from shardwright.formats.outputs.base import values
from shardwright.transforms.steps.batch import Batch, pack, scatter_by_hash, unpack
from shardwright.transforms.steps.history import previous
from shardwright.transforms.steps.identities import merging
from shardwright.transforms.steps.identities.merging import Row
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.dictionaries import dictionary_encoded
from shardwright.transforms.steps.rows.fetching import with_fingerprints
from shardwright.transforms.steps.rows.hashing import hash_rows, hash_texts
from shardwright.transforms.steps.rows.routing import Group, scatter_by_image
from shardwright.transforms.steps.rows.work import Tagged
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shaping.map_planning import ClassPlan
from shardwright.transforms.steps.shaping.mapping import leave_out_emptied, with_mapped_classes

_CHANGED = (*merging.CHANGED, "uid", "shares_identity")
_NEEDED = (*merging.NEEDED, "uid", "shares_identity", "identity")
_ROWS_AT_ONCE = 20_000


def scatter_by_identity(batches: list[Batch], buckets: int) -> Iterator[tuple[int, Batch]]:
    rows = dictionary_encoded(columns.with_at_least(unpack(batches), stage_columns.CHECK | stage_columns.IDENTITIES))
    uids = hash_texts(rows["identity"])
    rows = columns.put(rows, uid=uids)
    # Rejects are spread by position, since a broken input may give all of them one identity.
    return scatter_by_hash(
        rows, np.where(_claims_identity(rows), uids, columns.numbers(rows["position"]).view("u8")), buckets
    )


def resolve_identities(
    item: Group, buckets: int, class_plan: ClassPlan | None = None, *, settings: Settings
) -> Iterator[tuple[int, Batch] | Tagged]:
    """Gives the rows by their images or, if the classes are yet to be capped, as one batch. Passes the ledger on."""
    rows, ledger = previous.rows_and_ledger(item)
    if ledger is not None:
        yield Tagged(previous.with_gone_names(ledger, rows))
    if rows is None:
        return
    rows = leave_out_emptied(_resolve(with_mapped_classes(rows, class_plan))) if class_plan else _resolve(rows)
    if ledger is not None:
        rows = previous.recall_by_identity(rows, ledger)
    if settings.max_per_class:
        yield item[0], pack(rows)
    else:
        yield from scatter_by_image(rows, buckets, as_input=settings.previous is not None)


def _resolve(rows: pa.Table) -> pa.Table:
    uids = columns.numbers(rows["uid"])
    shared = columns.repeated(uids, _claims_identity(rows))
    if not shared.any():
        return rows
    rows = with_fingerprints(rows, _may_be_other_images(rows, shared & columns.live(rows)))
    places = np.flatnonzero(shared)
    places = places[np.argsort(uids[places], kind="stable")]
    starts = np.flatnonzero(columns.run_starts(uids[places]))
    cuts = starts[columns.run_starts(starts // _ROWS_AT_ONCE)][1:]
    resolved = [_resolve_some(columns.take(rows, some)) for some in np.split(places, cuts)]
    return pa.concat_tables([columns.select(rows, ~shared), *resolved])


def _claims_identity(rows: pa.Table) -> columns.Mask:
    """A row with one of an image's boxes does so even as a reject, since the image must not go on without that box."""
    return columns.live(rows) | columns.mask(rows["adds_up"])


def _may_be_other_images(rows: pa.Table, among: columns.Mask) -> columns.Mask:
    """Rows of one identity that all point at the same place need no read to show that they have one image."""
    some = columns.select(rows, among)
    uids, places = columns.numbers(some["uid"]), hash_rows([some["path"], some["offset"]])
    is_hashed = columns.present(some["fingerprint"])
    first = columns.best_of_each(uids, places)
    return columns.within(among, np.isin(uids, uids[(places != places[first]) | (is_hashed != is_hashed[first])]))


def _resolve_some(rows: pa.Table) -> pa.Table:
    images = columns.input_fingerprints(rows).to_pylist()
    listed = [dict(zip(_NEEDED, row)) for row in zip(*(values(rows, name) for name in _NEEDED))]
    claims: dict[int, dict[tuple[str, bytes], list[Row]]] = defaultdict(lambda: defaultdict(list))
    last_first = sorted((row for row in listed if row["reason"]), key=lambda row: -row["position"])
    spoiled = {(row["identity"], row["source"]): row for row in last_first}
    for row, image in zip(listed, images):
        if bad := spoiled.get((row["identity"], row["source"])):
            _reject_with(row, bad)
        else:
            claims[row["uid"]][row["identity"], image or b""].append(row)
    for samples in claims.values():
        for (identity, image), lines in samples.items():
            if len(samples) > 1:  # One name for different images: ids that restart in each file, say.
                uid = xxh3_64_intdigest(identity.encode() + image)
                for line in lines:
                    line["uid"], line["shares_identity"] = uid, True
            if len(lines) > 1:
                merging.merge(lines)
    changed = {name: [row[name] for row in listed] for name in _CHANGED}
    return columns.put(
        rows, **{name: None if some.count(None) == len(some) else some for name, some in changed.items()}
    )


def _reject_with(row: Row, bad: Row) -> None:
    if not row["reason"]:
        row["reason"], row["detail"] = bad["reason"], f"its image would lack what {merging.where(bad)} gives"
