"""im2rec's .lst: index, one or more labels, and path, separated by tabs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardwright.formats.inputs.base import Chunk, InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.labels import NO_LABEL, as_integer
from shardwright.formats.inputs.locating.locate import Finder, Locator
from shardwright.formats.inputs.reading import lines
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.inputs.recordio import labels as recordio_labels
from shardwright.formats.inputs.recordio.labels import Label, Style
from shardwright.formats.inputs.table.rows import in_tables
from shardwright.formats.inputs.table.source import text_lines
from shardwright.formats.sample import Reason, SampleRow, reject
from shardwright.formats.scratch_file import ScratchFile
from shardwright.storage import paths


def _parse(text: str) -> tuple[int, Label, str] | None:
    try:
        index, *values, path = text.split("\t") if "\t" in text else text.split(None, 2)
        number, label = as_integer(index), tuple(map(float, filter(str.strip, values)))
    except ValueError:
        return None
    if number is None or number < 0 or not label:
        return None
    return number, label if len(label) > 1 else label[0], path.strip()


def _entries(blocks: Sequence[Block], url: str) -> Iterator[tuple[int, Label, str] | None]:
    return (_parse(line) for block in blocks for _, line in text_lines(block, url))


def is_lst(blocks: Sequence[Block], url: str) -> bool:
    """Other lists go by this extension too, and are read like any table."""
    entries = list(_entries(blocks[:1], url))
    return 2 * entries.count(None) <= len(entries) > 0


def plan_lists(lists: Sequence[tuple[InputFile, list[Block]]], finder: Finder, options: ReadOptions) -> ReadPlan:
    samples = [list(filter(None, _entries(blocks, file.url))) for file, blocks in lists]
    style = recordio_labels.style_of([label for sample in samples for _, label, _ in sample])
    if options.label == NO_LABEL:
        style = Style.NONE
    elif options.target:
        style = Style.TARGET
    chunks: list[Chunk] = []
    for (file, _), sample, ranges in zip(lists, samples, lines.cut_files([file for file, _ in lists])):
        locator = finder.settle(file.url, [path for _, _, path in sample])
        chunks += [LstChunk(section, locator, style, file.split) for section in ranges]
    return ReadPlan(chunks, [f"{lists[0][0].url}: {style.value}."] if style.value else [])


@dataclass(frozen=True)
class LstChunk:
    lines: LineRange
    locator: Locator
    style: Style
    split: str | None

    @property
    def size(self) -> int:
        return self.lines.size

    def read(self, scratch: ScratchFile) -> Iterator[pa.Table]:
        found = (line for block in self.lines.filled_blocks() for line in text_lines(block, self.lines.url))
        return in_tables((self._sample(*line) for line in found), self.locator)

    def _sample(self, place: str, line: str) -> SampleRow:
        sample = SampleRow("", self.lines.url, place, given_split=self.split)
        if not (entry := _parse(line)):
            return reject(sample, Reason.BAD_RECORD, "it is not index, label and path, separated by tabs")
        sample.record_id, label, written = entry
        sample.identity = paths.redact(written)
        recordio_labels.apply_label(sample, label, self.style, {})
        return self.locator.attach(sample, written)
