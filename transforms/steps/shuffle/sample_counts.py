"""What has to be known of all the samples together before any is written."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers.example import value_kinds
from shardwright.formats.images.mask_layouts import LAYOUTS
from shardwright.formats.members import member_spans
from shardwright.formats.outputs import output_formats
from shardwright.formats.outputs.base import utf8
from shardwright.formats.sample import decode_fields
from shardwright.transforms.steps.copies.finding import count_copies
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic, Trait
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.accounts import count_annotations
from shardwright.transforms.steps.shuffle.keys import needs_hashed_key
from shardwright.transforms.steps.split.split_counts import count_splits

_ROWS_AT_ONCE = 8192
# Between a float and its JSON text.
_BYTES_OF_AN_EDGE = 10


def count_samples(rows: pa.Table, tally: Tally, settings: Settings) -> None:
    count_annotations(rows, tally)
    live, outputs = columns.live(rows), output_formats(settings.formats)
    if not live.all():
        _count_rejects(columns.select(rows, ~live), tally)
        rows = columns.select(rows, live)
    rows = columns.put(rows, split=pc.dictionary_encode(columns.flat(rows["split"])))
    sizes = columns.numbers(rows["size"])
    tally.add(Topic.IMAGE_BYTES, rows["split"], amount=sizes)
    _count_other_bytes(rows, tally)
    count_splits(rows, tally)
    tally.add(Topic.IMAGE_FORMATS, rows["format"])
    tally.add(Topic.SIZES, index=np.frexp(sizes)[1])
    renamed, remembered = columns.mask(rows["was_renamed"]), columns.present(rows["earlier_split"])
    stays = columns.mask(rows["was_in_previous"]) | renamed
    found = {
        Trait.CAPTIONS: np.count_nonzero(columns.lengths(rows["captions"])),
        Trait.FIELDS: len(rows) - rows["fields"].null_count,
        Trait.HASHED_KEY: needs_hashed_key(rows).sum() if any(output.has_json_member for output in outputs) else 0,
        Trait.KEPT: stays.sum(),
        Trait.RENAMED: renamed.sum(),
        Trait.REMEMBERED: (remembered & ~stays).sum(),
    }
    tally.add(Topic.TRAITS, list(found), amount=list(found.values()))
    count_copies(rows, tally)
    _count_for_readers(rows, tally)
    if any(output.has_typed_fields for output in outputs):
        _count_fields(rows["fields"], tally)


def _count_other_bytes(rows: pa.Table, tally: Tally) -> None:
    if not columns.is_empty(rows["fields"]):
        tally.add(Topic.FIELD_BYTES, rows["split"], amount=columns.numbers(pc.binary_length(rows["fields"])))
    if not columns.is_empty(rows["captions"]):
        captions = columns.flat(rows["captions"])
        splits = rows["split"].take(pc.list_parent_indices(captions))
        tally.add(Topic.CAPTION_BYTES, splits, amount=columns.numbers(pc.binary_length(captions.flatten())))
    if not columns.is_empty(rows["boxes"]):
        tally.add(Topic.OTHER_BYTES, rows["split"], amount=_BYTES_OF_AN_EDGE * columns.lengths(rows["boxes"]))
    if not columns.is_empty(rows["members"]):
        listed = [member_spans(members) if members else () for members in utf8(rows["members"])]
        tally.add(Topic.OTHER_BYTES, rows["split"], amount=[sum(span[2] for _, span in spans) for spans in listed])
        tally.add(Topic.MEMBERS, [name for spans in listed for name, _ in spans])


def _count_for_readers(rows: pa.Table, tally: Tally) -> None:
    """What the formats' readers need to be alike in all samples."""
    if not columns.is_empty(rows["members"]):
        found = [columns.mask(pc.match_substring(rows["members"], f',"{layout}"]')).sum() for layout in LAYOUTS]
        tally.add(Topic.MASKS, list(LAYOUTS), amount=found)
    if not columns.is_empty(rows["target_field"]):
        tally.add(Topic.TARGETS, names := pc.drop_null(rows["target_field"]))
        kinds = value_kinds(pc.drop_null(rows["target"]).to_pylist())
        tally.add(Topic.FIELD_KINDS, names[0].as_py(), sorted(kinds))
    if not columns.is_empty(rows["captions"]):
        firsts = pc.utf8_trim_whitespace(pc.list_flatten(pc.list_slice(rows["captions"], 0, 1)))
        tally.add(Topic.TRAITS, Trait.CAPTION_TEXT, amount=np.count_nonzero(columns.numbers(pc.binary_length(firsts))))
    for topic, name in ((Topic.LABEL_COUNTS, "labels"), (Topic.BOX_COUNTS, "box_labels")):
        if not columns.is_empty(rows[name]):
            tally.add(topic, index=columns.lengths(rows[name]))


def _count_rejects(rejects: pa.Table, tally: Tally) -> None:
    tally.add(Topic.REJECTS, rejects["reason"])
    firsts = columns.best_of_each(columns.coded(rejects["reason"])[0], columns.numbers(rejects["position"]))
    for row in rejects.take(np.unique(firsts)).to_pylist():
        example = f"{row['source']}, {row['place']}: {row['detail'] or row['reason']}"
        tally.add_example(Topic.REJECT_EXAMPLES, row["reason"], example, row["position"])


def _count_fields(fields: pa.ChunkedArray, tally: Tally) -> None:
    """For the formats in which a field has to have one type in every sample."""
    for some in pa.table({"fields": pc.drop_null(fields)}).to_batches(_ROWS_AT_ONCE):
        values = defaultdict(list)
        for described in map(decode_fields, utf8(some["fields"])):
            for name, value in described.items():
                if value is not None:
                    values[name].append(value)
        kinds = [(name, kind) for name, found in values.items() for kind in value_kinds(found)]
        tally.add(Topic.FIELDS, list(values), amount=list(map(len, values.values())))
        tally.add(Topic.FIELD_KINDS, [name for name, _ in kinds], [kind for _, kind in kinds])
