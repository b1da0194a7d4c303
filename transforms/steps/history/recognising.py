"""Finding rows in other builds by their images' fingerprints. The rows stay in their buckets while questions travel.

An earlier build knows the split of an image as it stored it, and an input build knows the group of each sample.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.transforms.steps.batch import Batch, scatter, scatter_by_hash
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.fetching import with_fingerprints
from shardwright.transforms.steps.rows.hashing import Hashes, hash_rows, hash_texts
from shardwright.transforms.steps.rows.routing import Group, Joined, both_sides, to_join


def newest_first(ledger: pa.Table) -> pa.Table:
    """Sorted so that the first entry wins where entries disagree."""
    return columns.take(ledger, np.lexsort((columns.split_ranks(ledger["split"]), columns.numbers(ledger["age"]))))


def _hashes(table: pa.Table) -> Hashes:
    return hash_rows([table["fingerprint"]])


def scatter_known(table: pa.Table, buckets: int) -> Iterator[tuple[int, Joined]]:
    """The images have a split and the age of that entry, or a group and the identity and place of that sample."""
    return to_join(scatter_by_hash(table, _hashes(table), buckets))


def ask(rows: pa.Table, where: columns.Mask, buckets: int) -> Iterator[tuple[int, Batch]]:
    """Send out the selected rows' fingerprints, of both the input image and the stored one."""
    if not where.any():
        return
    rows = columns.select(rows, where)
    rows = with_fingerprints(rows, np.ones(len(rows), bool))
    homes = (columns.numbers(rows["sketch"]) % np.uint64(buckets)).astype(np.int64)
    names = {name: hash_texts(rows[name]) for name in ("identity", "place")}
    questions = pa.table({"uid": rows["uid"], "home": homes, "name": names["identity"], "spot": names["place"]})
    forms = [columns.put(questions, fingerprint=rows[name]) for name in ("origin_fingerprint", "fingerprint")]
    questions = pa.concat_tables(form.filter(columns.present(form["fingerprint"])) for form in forms)
    yield from scatter_by_hash(questions, _hashes(questions), buckets)


def answer(item: Group) -> Iterator[tuple[int, Joined]]:
    questions, known = both_sides(item)
    if questions is None or known is None:
        return
    known = columns.with_at_least(known, ["split", "group"])
    found = {"split": _splits(questions, known), "group": _groups(questions, known)}
    answers = columns.put(questions.select(["uid", "home"]), **found)
    answers = answers.filter(columns.present(answers["split"]) | columns.present(answers["group"]))
    yield from to_join(scatter(answers, columns.numbers(answers["home"])))


def _splits(questions: pa.Table, known: pa.Table) -> pa.Array | None:
    known = known.filter(columns.present(known["split"]))
    if not len(known):
        return None
    known = newest_first(known)
    return known["split"].take(pc.index_in(questions["fingerprint"], value_set=columns.flat(known["fingerprint"])))


def _groups(questions: pa.Table, known: pa.Table) -> pa.Array | None:
    """Copies may be in different groups. Tar and TFRecord keep a sample's identity, and RecordIO has its place."""
    known = known.filter(columns.present(known["group"])).sort_by("group")
    if not len(known):
        return None
    entry = np.full(len(questions), -1)
    for name in ("name", "spot"):
        keys = (_hashes(table) + columns.numbers(table[name]) for table in (questions, known))
        entry = np.where(entry < 0, columns.look_up(*keys), entry)
    return known["group"].take(pa.array(entry, mask=entry < 0))


def with_answers(item: Group) -> pa.Table:
    """The rows of a bucket. As with an input image, a known stored image outranks the name."""
    rows, answers = both_sides(item)
    rows = columns.with_at_least(rows, stage_columns.COPIES)
    if answers is not None:
        answers = answers.take(np.argsort(columns.split_ranks(answers["split"])))
        for name, column in (("split", "earlier_split"), ("group", "group")):
            some = answers.filter(columns.present(answers[name]))
            entry = columns.look_up(columns.numbers(rows["uid"]), columns.numbers(some["uid"]))
            known = (entry >= 0) & columns.live(rows)
            rows = columns.update(rows, known, **{column: some[name].take(entry[known])})
    return rows
