"""Reading a byte range of a Ground Truth manifest, on a worker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import UNSET, UnsetType

from shardwright.formats.inputs.groundtruth.labels import LabelRule
from shardwright.formats.inputs.groundtruth.masks import METADATA, SOURCE
from shardwright.formats.inputs.locating.locate import Locator
from shardwright.formats.inputs.reading.alike import AlikeRows, with_columns
from shardwright.formats.inputs.reading.lines import Block, LineRange
from shardwright.formats.json.values import parse_json
from shardwright.formats.sample import Reason, SampleRow, reject, table_from_samples
from shardwright.formats.scratch_file import ScratchFile
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

_SHORTEST_LINE = len('{"source-ref":""}')


class _Metadata(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="kebab"):
    """All that LabelRule reads from the metadata of a single class."""

    class_name: str | None = None
    type: str | None = None
    failure_reason: str | None = None
    class_map: None = None


@cache
def _plain_line_decoder(attribute: str, extras: tuple[str, ...]) -> "msgspec.json.Decoder[Any]":
    """For lines that hold an image, at most one class, and no more than these extras, each a text or a whole number."""
    keys = {f"key{number}": key for number, key in enumerate((attribute, *extras))}
    fields: list[Any] = [("source", str), ("metadata", _Metadata | UnsetType, UNSET)]
    fields += [(name, int | str | UnsetType | None, UNSET) for name in keys]
    names = {"source": SOURCE, "metadata": attribute + METADATA, **keys}
    return msgspec.json.Decoder(msgspec.defstruct("Line", fields, rename=names, forbid_unknown_fields=True, gc=False))


@dataclass(frozen=True)
class ManifestChunk:
    lines: LineRange
    locator: Locator
    rule: LabelRule
    #: The label attribute that most lines are expected to have.
    usual: str | None
    #: The other keys that were seen.
    extras: tuple[str, ...]
    split: str | None

    @property
    def size(self) -> int:
        return self.lines.size

    def read(self, scratch: ScratchFile) -> Iterator[pa.Table]:
        alike = AlikeRows()
        for block in self.lines.filled_blocks():
            table = self._read_plain(block, alike)
            yield table_from_samples([self._read(*line) for line in block.lines()]) if table is None else table
        self.rule.reading.refuse_late_tags(self.lines.url)

    def _read(self, place: str, text: bytes) -> SampleRow:
        line = parse_json(text, self.lines.url, place)
        sample = SampleRow("", self.lines.url, place, given_split=self.split)
        if not isinstance(line, dict):
            reject(sample, Reason.BAD_RECORD, "the line is not a JSON object")
        elif not isinstance(written := line.get(SOURCE), str):
            reject(sample, Reason.NO_IMAGE, f"the line has no {SOURCE}")
        else:
            sample.identity = paths.redact(written)
            self.rule.annotate(self.locator.attach(sample, written), line)
        return sample

    def _read_plain(self, block: Block, alike: AlikeRows) -> pa.Table | None:
        """The same rows as _read gives, by columns: the rule runs once for each distinct label, not for each line.

        For 500,000 thumbnails it takes 0.9 s of CPU in place of 6.9 s, which saves two fifths of the build's time.
        """
        attribute, texts = self.usual or "label", block.data.removesuffix(b"\n").split(b"\n")
        numbers: Sequence[int] = range(len(texts))
        if min(map(len, texts)) < _SHORTEST_LINE:
            numbers = [index for index, text in enumerate(texts) if text.strip()]
        try:
            decoder = _plain_line_decoder(attribute, self.extras)
            decoded = list(map(decoder.decode, texts if len(numbers) == len(texts) else (texts[n] for n in numbers)))
        except (ValueError, RecursionError, msgspec.MsgspecError):
            return None
        columns = self.locator.plain_columns([line.source for line in decoded]) if decoded else None
        if not columns or self.rule.masks.attributes:
            return None

        labels = map(attrgetter(*decoded[0].__struct_fields__[1:]), decoded)
        table = alike.table(labels, lambda first: self._annotated(decoded[first]))
        return None if table is None else with_columns(table, {**columns, "place": block.places(texts, numbers)})

    def _annotated(self, line: Any) -> SampleRow | None:
        sample = SampleRow("", self.lines.url, "", given_split=self.split)
        try:
            self.rule.annotate(sample, msgspec.to_builtins(line))
        except UsageError:  # It has to name its line.
            return None
        # Metadata that is kept as a field would lack what the decoder skipped.
        return None if sample.fields and b'-metadata"' in sample.fields else sample
