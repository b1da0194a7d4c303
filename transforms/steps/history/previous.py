"""--previous. A ledger remembers the split of every sample, image and group that any earlier build had."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.dataset.description import HISTORY_FOLDER
from shardwright.formats.dataset.index import encode_parquet
from shardwright.formats.dataset.stored import FINGERPRINT_COLUMNS, stored_fingerprints
from shardwright.formats.inputs.base import ReadPlan
from shardwright.formats.outputs import output_format
from shardwright.storage.errors import UsageError
from shardwright.transforms.steps.batch import Batch, pack, scatter_by_hash, unpack
from shardwright.transforms.steps.history import recognising
from shardwright.transforms.steps.history.indexes import IndexJob, index_jobs, row_count
from shardwright.transforms.steps.history.pairing import numbered_among_equals
from shardwright.transforms.steps.history.series import (
    Series,
    earlier_builds,
    grouped_alike,
    input_builds,
    settle_series,
)
from shardwright.transforms.steps.history.signing import signatures_from_shards
from shardwright.transforms.steps.out.drafts import Draft, draft_bytes
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.fetching import with_fingerprints
from shardwright.transforms.steps.rows.hashing import Hashes, hash_rows, hash_texts, keyed, mix
from shardwright.transforms.steps.rows.routing import (
    Group,
    Joined,
    both_sides,
    input_sketches,
    scatter_by_image,
    to_join,
)
from shardwright.transforms.steps.rows.work import Tagged
from shardwright.transforms.steps.settings import Settings

#: An entry whose sketch is 0 is of an image as it was stored, where that differs from the input's.
_LEDGER = ["identity_hash", "uid", "sketch", "fingerprint", "group_hash", "split"]
_FROM_INDEX = ["identity", "uid", "sketch", *FINGERPRINT_COLUMNS, "group", "split"]


@dataclass(frozen=True)
class History:
    """What a build knows of other builds while its graph is made."""

    #: As the user gave them. series.settings also has the inherited ones.
    settings: Settings
    series: Series
    #: The ledgers of the earlier builds, and how many entries they have.
    ledger: list[IndexJob]
    entries: int
    #: The indexes of the input builds that were grouped by the same field as this one.
    input_groups: list[IndexJob]

    def series_for(self, settings: Settings) -> Series:
        if settings.recorded() != self.settings.recorded():
            raise UsageError("ResolveIdentities, FindCopies and AssignSplits have to be given the same settings.")
        return self.series


def find_history(settings: Settings, inputs: Sequence[ReadPlan]) -> History:
    earlier, packed = earlier_builds(settings), input_builds(inputs)
    series = settle_series(settings, earlier, packed, inputs)
    ledger = index_jobs(earlier, settings.scratch, HISTORY_FOLDER)
    input_groups = index_jobs(grouped_alike(packed, series.settings), settings.scratch)
    return History(settings, series, ledger, row_count(earlier, HISTORY_FOLDER), input_groups)


def group_hashes(groups: pa.ChunkedArray, field: str | None) -> Hashes:
    """0 for no group. Keyed by the field, since groups made by another field say nothing of these."""
    return np.where(columns.present(groups), keyed(hash_texts(groups), f"group {field}", 0), np.uint64(0))


def scatter_ledger(job: IndexJob, buckets: int, *, by: str, signs: bool | None = None) -> Iterator[tuple[int, Joined]]:
    for ledger in read_ledgers(job, signs=signs):
        yield from _scattered(ledger, buckets, by)


def with_gone_names(ledger: pa.Table, rows: pa.Table | None) -> Batch:
    """`is_gone` marks the samples of the previous build whose identities are no longer in the input."""
    is_gone = columns.numbers(ledger["age"]) == 0
    if rows is not None:
        names = columns.numbers(rows["uid"])[columns.live(rows)]
        is_gone &= columns.look_up(columns.numbers(ledger["identity_hash"]), names) < 0
    return pack(columns.put(ledger, is_gone=is_gone))


def scatter_images(entries: Batch, buckets: int, *, reencodes: bool) -> Iterator[tuple[int, Joined] | Tagged]:
    """Input images by sketch and, by fingerprint, those that a sketch of today's input would not find."""
    ledger = entries.table()
    yield from _scattered(ledger, buckets, "sketch")
    known = ledger if reencodes else ledger.filter(columns.numbers(ledger["sketch"]) == 0)
    yield from map(Tagged, recognising.scatter_known(known.select(["fingerprint", "split", "age"]), buckets))


def _scattered(ledger: pa.Table, buckets: int, by: str) -> Iterator[tuple[int, Joined]]:
    ledger = columns.select(ledger, columns.numbers(ledger[by]) != 0)
    return to_join(scatter_by_hash(ledger, columns.numbers(ledger[by]), buckets))


def read_ledgers(
    job: IndexJob, *, signs: bool | None = None, note: Callable[[str], object] = lambda _: None
) -> Iterator[pa.Table]:
    """Ledger tables with a column `age`. Where entries disagree, the lowest age wins.

    signs: None leaves signatures out, False gives those that are there, and True makes those that an index lacks.
    """
    names = _LEDGER if signs is None else [*_LEDGER, "signature"]
    for split, _, fetched in job.fetch():
        if split is None:
            ledger = fetched.read(names)
        else:
            index = fetched.read([*_FROM_INDEX, *names[len(_LEDGER) :]])
            if signs and index["signature"].null_count:
                index = columns.put(index, signature=signatures_from_shards(job, split, fetched, note))
            ledger = _ledger_of_index(index, job.dataset.settings["group_by"], names)
        yield columns.put(ledger, age=np.full(len(ledger), 2 * job.rank + (split is None), np.int8))


def _ledger_of_index(index: pa.Table, group_by: str | None, names: list[str]) -> pa.Table:
    groups = group_hashes(index["group"], group_by)
    index = columns.put(index, identity_hash=hash_texts(index["identity"]), group_hash=groups)
    stored = index.filter(columns.present(index["stored_fingerprint"]))
    sketches = np.zeros(len(stored), np.uint64)
    stored = columns.put(stored, fingerprint=stored["stored_fingerprint"], sketch=sketches, signature=None)
    return pa.concat_tables([index.select(names), stored.select(names)])


def scatter_packed_groups(job: IndexJob, buckets: int) -> Iterator[tuple[int, Joined]]:
    """The index of an input build has each sample's group, also where its shards lack the field."""
    # A sample that is read from a format without keys is known by its offset.
    offsets = [f"{name}_offset" for name in job.dataset.formats if not output_format(name).holds_keys]
    for _, _, fetched in job.fetch():
        index = fetched.read(["identity", "group", *FINGERPRINT_COLUMNS, *offsets])
        names = spots = hash_texts(index["identity"])
        if offsets:
            spots = hash_texts(pc.binary_join_element_wise("byte", index[offsets[0]].cast(pa.string()), " "))
        known = {"fingerprint": stored_fingerprints(index), "group": index["group"], "name": names, "spot": spots}
        yield from recognising.scatter_known(pa.table(known), buckets)


def rows_and_ledger(group: Group) -> tuple[pa.Table | None, pa.Table | None]:
    rows, ledger = both_sides(group)
    return rows, None if ledger is None else recognising.newest_first(ledger)


def recall_by_identity(rows: pa.Table, ledger: pa.Table) -> pa.Table:
    entry = columns.look_up(columns.numbers(rows["uid"]), columns.numbers(ledger["uid"]))
    known = (entry >= 0) & columns.live(rows)
    found = ledger.take(entry[known])
    return columns.update(rows, known, earlier_split=found["split"], was_in_previous=pc.equal(found["age"], 0))


def recall_by_image(
    item: Group, buckets: int, known_images: Sequence[bool], *, asks_all: bool
) -> Iterator[tuple[int, Batch] | Tagged]:
    """An image keeps its split under any name. This outranks the name's own split: leaks are a matter of pixels.

    known_images: empty if no image can be found by its fingerprint, so that new ones need not be read whole to ask.
    """
    rows, ledger = rows_and_ledger(item)
    if rows is None:
        return
    is_new = live = columns.live(rows)
    if ledger is not None:
        to_confirm = live & _may_be_in_other_split(rows, ledger)
        rows = with_fingerprints(rows, to_confirm)
        images = columns.input_fingerprints(rows)
        entry = columns.places_in(images, columns.flat(ledger["fingerprint"]))
        known = to_confirm & (entry >= 0)
        rows = columns.update(rows, known, earlier_split=ledger["split"].take(entry[known]))
        rows = columns.put(rows, was_renamed=_renamed(rows, known, ledger))
        if known_images:
            unseen = columns.look_up(input_sketches(rows), columns.numbers(ledger["sketch"])) < 0
            is_new = live & ~known & (to_confirm | unseen)
    if known_images:
        yield from map(Tagged, recognising.ask(rows, live if asks_all else is_new, buckets))
    yield from scatter_by_image(rows, buckets)


def _renamed(rows: pa.Table, known: columns.Mask, ledger: pa.Table) -> columns.Mask:
    """Pairs new samples one to one with removed ones of the same image. known: rows whose images are in the ledger."""
    new = known & ~columns.mask(rows["was_in_previous"])
    if not new.any():
        return new
    gone = ledger.filter(ledger["is_gone"])
    # A sample that was written twice has two entries.
    gone = gone.take(np.unique(columns.numbers(gone["uid"]), return_index=True)[1])
    some = columns.select(rows, new)
    images = columns.input_fingerprints(some)
    new_keys, gone_keys = [
        numbered_among_equals(hash_rows([fingerprints]), columns.numbers(table["uid"]))
        for table, fingerprints in ((some, images), (gone, gone["fingerprint"]))
    ]
    return columns.within(new, np.isin(new_keys, gone_keys))


def _may_be_in_other_split(rows: pa.Table, ledger: pa.Table) -> columns.Mask:
    """An image whose sketch the ledger has only in the split that it already holds needs no second read."""
    sketches, to_confirm = input_sketches(rows), np.zeros(len(rows), bool)
    for split in pc.unique(ledger["split"]):
        there = columns.numbers(ledger["sketch"].filter(pc.equal(ledger["split"], split)))
        to_confirm |= (columns.look_up(sketches, there) >= 0) & ~columns.mask(pc.equal(rows["earlier_split"], split))
    return to_confirm


def write_history(item: tuple[int, Iterable[Joined]], *, settings: Settings) -> Iterator[Draft]:
    """The earlier builds' index and history, each entry once, become this build's history."""
    ledger = recognising.newest_first(columns.with_at_least(unpack(value.batch for value in item[1]), ["signature"]))
    uids, groups, sketches = (columns.numbers(ledger[name]) for name in ("uid", "group_hash", "sketch"))
    entries = mix(mix(uids + groups) + sketches) + hash_texts(ledger["fingerprint"])
    newest = np.unique(entries, return_index=True)[1]
    history, signed = ledger.select(_LEDGER).take(newest), columns.present(ledger["signature"])
    if signed.any():
        # The newest entry may be of a build without --near-duplicates.
        newest_signed = columns.best_of_each(entries, ~signed)[newest]
        history = columns.put(history, signature=ledger["signature"].take(newest_signed))
    yield draft_bytes(settings, f"{HISTORY_FOLDER}/{item[0]:05d}.parquet", encode_parquet(history), len(history))
