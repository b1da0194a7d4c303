"""The tallies for the census. They are taken here because the rows are in hand, which saves a pass over them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.sample import Reason
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import hash_rows, mix
from shardwright.transforms.steps.rows.labels import mentions
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.settings import Settings

# All that a build can take from a checked row, apart from its image, which Digests.with_images adds.
_SOURCE = (
    *("uid", "source", "place", "label_kind", "classes", "class_ids"),
    *("boxes", "captions", "target", "fields", "members_hash", "record_id", "record_id2", "given_split", "group"),
    *("remarks", "reason", "detail"),
)


def count_classes(rows: pa.Table, tally: Tally) -> None:
    """Rejects name classes too, so that ids do not shift when a class loses its images."""
    live = columns.live(rows)
    is_input = ~columns.has_reason(rows, Reason.DECLARATION)
    tally.add(Topic.NOTES, pc.drop_null(rows["detail"].filter(~is_input)))
    found, names = mentions(rows)
    once = found.distinct()
    for topic, counted in ((Topic.CLASS_SAMPLES, live), (Topic.CLASS_INPUTS, is_input)):
        tally.add(topic, names, amount=np.bincount(once.classes[counted[once.rows]], minlength=len(names)))
    has_ids, has_names = columns.present(rows["class_ids"]), columns.present(rows["classes"])
    numbered = (has_ids & has_names)[found.rows]
    ids = columns.numbers(pc.list_flatten(rows["class_ids"].filter(has_ids & has_names)))
    tally.add(Topic.INPUT_IDS, names.take(found.classes[numbered]), ids)
    named = has_names[found.rows]
    tally.add(Topic.NAMING, ["named", "bare"], amount=[named.sum(), (~named & live[found.rows]).sum()])
    kinds = np.bincount(columns.numbers(rows["label_kind"])[live])
    tally.add(Topic.LABEL_KINDS, index=np.flatnonzero(kinds), amount=kinds[kinds > 0])
    tally.add(Topic.UNLABELLED, amount=(live & ~columns.at(rows, found.rows)).sum())
    tally.add(Topic.GIVEN_SPLITS, pc.drop_null(rows["given_split"].filter(live)))
    tally.add(Topic.EARLIER_SPLITS, pc.drop_null(rows["earlier_split"].filter(live)))


def count_sources(rows: pa.Table, tally: Tally, settings: Settings) -> None:
    names = _SOURCE if settings.shuffle else (*_SOURCE, "position")
    tally.add(Topic.SOURCES, amount=mix(hash_rows(rows[name] for name in names)).view(np.int64))
