"""Images that passed the check and were left out later, as duplicates are, have their entries beside the index."""

from collections.abc import Iterator

import pyarrow as pa

from shardwright.formats.dataset.description import LEFT_OUT_FOLDER
from shardwright.formats.dataset.index import encode_parquet
from shardwright.formats.sample import Reason
from shardwright.transforms.steps.out.drafts import Draft, draft_bytes
from shardwright.transforms.steps.reuse.facts import entries_of
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.settings import Settings

# The row that they were merged into has the entry.
_SECOND_ROWS = Reason.MERGED, Reason.REPEATED


def draft_left_out(rejects: pa.Table, part: int, settings: Settings) -> Iterator[Draft]:
    rejects = columns.with_at_least(rejects, stage_columns.SOURCES)
    wanted = columns.present(rejects["source_version"]) & columns.present(rejects["fingerprint"])
    if (wanted := wanted & ~columns.has_reason(rejects, *_SECOND_ROWS)).any():
        entries = entries_of(columns.select(rejects, wanted))
        yield draft_bytes(settings, f"{LEFT_OUT_FOLDER}/{part:05d}.parquet", encode_parquet(entries), len(entries))
