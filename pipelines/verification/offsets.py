"""Checking the text files by which other readers find samples: RecordIO's .idx, and DALI's indexes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow.compute as pc

from shardwright.formats.dataset.description import File
from shardwright.formats.dataset.stored import place_columns, read_index_part
from shardwright.formats.limits import MAX_LINE_BYTES
from shardwright.formats.outputs import output_format
from shardwright.pipelines.verification.files import Problem
from shardwright.pipelines.verification.parts import Part
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError


class OffsetsJob(NamedTuple):
    format: str
    shard: File
    offsets: File
    index_files: list[File]


def offsets_jobs(parts: list[Part], present: dict[str, File]) -> Iterator[OffsetsJob]:
    index = defaultdict(list)
    for part in parts:
        for shard in part.shards:
            index[shard.file.path].append(part.index_file)
            if not (kind := output_format(shard.format).offsets_file):
                continue
            offsets = present.get(kind.path(shard.file.path))
            if shard.is_last_part and offsets and all(file.path in present for file in index[shard.file.path]):
                yield OffsetsJob(shard.format, shard.file, offsets, index[shard.file.path])


def check_offsets(job: OffsetsJob, out: str) -> Iterator[Problem]:
    """Each line of an offsets file has to lead to its sample. Another job checks the file's checksum."""
    kind, url = output_format(job.format).offsets_file, paths.join(out, job.offsets.path)
    assert kind is not None
    header, word = kind.header(job.shard.samples), kind.words.start
    number = header.count(b"\n")
    with store_for(url).open(url) as lines:
        if lines.read(len(header)) != header:
            yield Problem(job.offsets.path, f"does not start with {header.decode().strip()!r}")
            return
        for file in job.index_files:
            try:
                column = read_index_part(paths.join(out, file.path), file, place_columns(job.format)[1:2])[0]
            except DataError:  # The job that reads its samples reports it.
                return
            for offset in pc.add(column, kind.lead).to_numpy().tolist():
                number += 1
                if lines.readline(MAX_LINE_BYTES).split(None, word + 1)[word : word + 1] != [b"%d" % offset]:
                    cause = f"is damaged at line {number:,}: it does not lead to byte {offset:,} of {job.shard.path}"
                    yield Problem(job.offsets.path, cause)
                    return
        if lines.read(1):
            yield Problem(job.offsets.path, f"goes on after line {number:,}, that of the shard's last sample")
