"""Inspecting an input with the readers that a build uses: all of it, or a part that is quick to read."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.inputs.base import Chunk, ReadOptions
from shardwright.formats.inputs.tar.scan import TarFile
from shardwright.formats.members import member_spans
from shardwright.formats.sample import SCHEMA, LabelKind, Reason, SampleRow, decode_fields, table_from_samples
from shardwright.formats.scratch_file import ScratchFile
from shardwright.pipelines.inspection.findings import TILES, Findings, Request, Tile
from shardwright.pipelines.inspection.plan import TAR_START_BYTES, plan_anyway, spread_order, start_of_tar
from shardwright.pipelines.previews import Preview
from shardwright.pipelines.scratch import scratch_folder
from shardwright.storage import paths
from shardwright.storage.errors import DataError, StorageError, UsageError
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.fetching import read_images
from shardwright.transforms.steps.rows.labels import mentions

# Without --all, no further chunk is begun beyond any of these, and one that takes twice as much is left unfinished.
_ENOUGH_ROWS, _ENOUGH_BYTES = 60_000, 64 << 20
_ENOUGH_CHUNKS, _ENOUGH_REMOTE_CHUNKS = 2000, 48
_GATHERED_ROWS = 512


def inspect_input(locations: Sequence[str], options: ReadOptions, request: Request) -> Findings:
    with scratch_folder() as scratch:
        plan, problems, has_images = plan_anyway(locations, options, Path(scratch, "images"))
        findings = Findings(list(map(paths.normalise, locations)), plan.kinds, notes=plan.notes, problems=problems)
        reading = _Reading(findings, request, options.drop_fields, Path(scratch, "chunk"))
        try:
            reading.read(plan.chunks)
        except (DataError, UsageError) as error:
            findings.complete, findings.failure = False, error
        reading.open_images(has_images, [*findings.locations, options.images or ""])
    return findings


@dataclass
class _Pick:
    """A randomly chosen sample, whose image will be opened."""

    priority: float
    row: dict[str, Any]
    #: Set where the bytes lay in a scratch file, which does not outlast its chunk.
    data: bytes | None = None


def _images_of(samples: Sequence[_Pick]) -> Iterator[bytes | None]:
    return read_images(pa.Table.from_pylist([pick.row for pick in samples], SCHEMA)) if samples else iter(())


class _Reading:
    def __init__(self, findings: Findings, request: Request, dropped: Sequence[str], scratch: Path) -> None:
        self._findings, self._request, self._dropped, self._scratch = findings, request, dropped, scratch
        self._random = np.random.default_rng(0)
        self._picks: list[_Pick] = []
        self._rows = self._image_bytes = 0
        #: The tar whose start is being read from a copy.
        self._copied: str | None = None

    def read(self, chunks: Sequence[Chunk]) -> None:
        findings = self._findings
        most_chunks = _ENOUGH_REMOTE_CHUNKS if any(map(paths.is_remote, findings.locations)) else _ENOUGH_CHUNKS
        total, covered, is_measurable = sum(chunk.size for chunk in chunks), 0, True
        may_cut_tars = not self._request.everything and total > _ENOUGH_BYTES
        for number, chunk in enumerate(self._reading_order(chunks)):
            work = max(self._rows / _ENOUGH_ROWS, max(covered, self._image_bytes) / _ENOUGH_BYTES, number / most_chunks)
            if work >= 1 and not self._request.everything:
                findings.complete = False
                break
            rows_before, size = self._rows, self._read_chunk(chunk, may_cut_tars)
            if self._rows == rows_before:  # A list of classes says nothing of how many samples there are.
                total -= chunk.size
            else:
                covered, is_measurable = covered + (size or TAR_START_BYTES), is_measurable and size is not None
        if not findings.complete and is_measurable and covered:
            findings.estimated_samples = int(float(f"{findings.samples_read * total / covered:.2g}"))

    def _reading_order(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        """In order until the first samples are known, then spread over the input."""
        done = 0
        while done < len(chunks) and (self._request.everything or self._samples_wanted()):
            yield chunks[done]
            done += 1
        yield from spread_order(chunks[done:])

    def _samples_wanted(self) -> int:
        return self._request.first_samples - len(self._findings.first_samples)

    def _read_chunk(self, chunk: Chunk, may_cut_tars: bool) -> int | None:
        """How many of the chunk's bytes were read, if that is known."""
        self._scratch.mkdir()
        size: int | None = chunk.size
        self._copied = None
        if may_cut_tars and isinstance(chunk, TarFile) and (start := start_of_tar(chunk, self._scratch / "tar")):
            self._copied, self._findings.complete = chunk.file.url, False
            chunk, size = start
        most_rows, most_bytes = self._rows + 2 * _ENOUGH_ROWS, self._image_bytes + 2 * _ENOUGH_BYTES
        with ScratchFile(str(self._scratch)) as scratch:
            for rows in _tables(chunk.read(scratch)):
                if (self._rows > most_rows or self._image_bytes > most_bytes) and not self._request.everything:
                    self._findings.complete, size = False, None
                    break
                self._count(rows)
        staged = [one for one in self._picks if one.data is None and one.row["path"].startswith(f"{self._scratch}/")]
        for pick, data in zip(staged, _images_of(staged)):
            pick.data = data
        shutil.rmtree(self._scratch)
        return size

    def _count(self, rows: pa.Table) -> None:
        findings = self._findings
        declares = columns.has_reason(rows, Reason.DECLARATION)
        self._rows += int((~declares).sum())
        self._image_bytes += int(columns.numbers(rows["size"]).sum())
        live = columns.live(rows)
        found, names = mentions(rows)
        once = found.distinct()
        counts = np.bincount(once.classes[live[once.rows]], minlength=len(names))
        findings.classes.update(dict(zip(names.to_pylist(), counts.tolist())))
        findings.unlabelled += int((live & ~columns.at(rows, found.rows)).sum())
        self._count_rejects(rows.filter(~live & ~declares))
        if not len(rows := rows.filter(live)):
            return
        kind = max(LabelKind[findings.label_kind.upper()], pc.max(rows["label_kind"]).as_py())
        findings.label_kind = LabelKind(kind).name.lower()
        findings.splits.update(rows["given_split"].drop_null().to_pylist())
        findings.count_annotations(rows)
        for name in self._dropped:
            findings.fields.pop(name, None)
        for members in rows["members"].drop_null().to_pylist():
            for member in filter(None, (findings.field_named(name) for name, _ in member_spans(members))):
                member.samples += 1
                member.types.add("bytes")
        findings.first_samples += map(self._preview, rows.slice(0, self._samples_wanted()).to_pylist())
        self._pick(rows)

    def _count_rejects(self, rows: pa.Table) -> None:
        reasons = rows["reason"].to_pylist()
        self._findings.rejects.update(reasons)
        for reason in set(reasons) - self._findings.reject_examples.keys():
            row = rows.slice(reasons.index(reason), 1).to_pylist()[0]
            example = f"{self._copied or row['source']}, {row['place']}: {row['detail'] or reason}"
            self._findings.reject_examples[reason] = example

    def _pick(self, rows: pa.Table) -> None:
        """Reservoir sampling: the rows with the lowest random priorities stay."""
        priorities = self._random.random(len(rows))
        best = np.argsort(priorities)[:TILES]
        if len(self._picks) == TILES:
            best = best[priorities[best] < self._picks[-1].priority]
        self._picks += map(_Pick, priorities[best].tolist(), rows.take(best).to_pylist())
        self._picks = sorted(self._picks, key=lambda pick: pick.priority)[:TILES]

    def _preview(self, row: dict[str, Any]) -> Preview:
        names = row["classes"] or [str(number) for number in row["class_ids"] or ()]
        boxes = row["boxes"] or []
        return Preview(
            identity=row["identity"],
            split=row["given_split"],
            labels=list(dict.fromkeys(names)),
            captions=row["captions"] or [],
            boxes=boxes,
            box_labels=names[: len(boxes) // 4],
            box_aspect=row["box_aspect"] or (row["stated_width"] and row["stated_width"] / row["stated_height"]),
            boxes_in_pixels=bool(row["boxes_in_pixels"] and not row["stated_width"]),
            fields={name: value for name, value in decode_fields(row["fields"]).items() if name not in self._dropped},
        )

    def open_images(self, are_found: bool, locations: Sequence[str]) -> None:
        """A local manifest may name a bucket. Only a sheet is worth asking a store that the user did not name."""
        findings, named = self._findings, {location[:5] for location in locations}
        unfetched = [pick for pick in self._picks if pick.data is None]
        elsewhere = [url for pick in unfetched if paths.is_remote(url := pick.row["path"]) and url[:5] not in named]
        if not are_found:
            findings.tiles = [Tile(self._preview(pick.row), "not found") for pick in self._picks]
        elif elsewhere and not self._request.for_sheet:
            findings.notes.append(f"No image was opened, as they are in {elsewhere[0][:5]}. --sheet fetches some.")
        else:
            try:
                images = _images_of(unfetched)
                for pick in self._picks:
                    data = next(images) if pick.data is None else pick.data
                    findings.open_image(self._preview(pick.row), data, self._request)
            except (StorageError, OSError) as error:
                findings.problems.append(str(error))


def _tables(items: Iterable[SampleRow | pa.Table]) -> Iterator[pa.Table]:
    """Few samples at a time, so that reading can stop early. Those before a fault in the input are still given."""
    samples: list[SampleRow] = []
    try:
        for item in items:
            if isinstance(item, SampleRow):
                samples.append(item)
            if samples and (len(samples) == _GATHERED_ROWS or not isinstance(item, SampleRow)):
                yield table_from_samples(samples)
                samples = []
            if not isinstance(item, SampleRow):
                yield item
    except DataError:
        yield table_from_samples(samples)
        raise
    if samples:
        yield table_from_samples(samples)
