"""Every image is looked at once before any shard is planned, so that the counts are final.

Pillow and the code that uses it are imported where they are needed. They take 40 ms in every process, and most builds
of class labels never get there.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.formats.images.check import fingerprint_of, format_by_ends, format_of, sketch_of
from shardwright.formats.images.headers import START_OF_SCAN, BadImage, Header, jpeg_segments, plain_header
from shardwright.formats.sample import Reason
from shardwright.formats.scratch_file import NAME_PATTERN, ScratchFile
from shardwright.storage import WHOLE_FILE, Ends, paths
from shardwright.storage.local.capacity import free_disk
from shardwright.storage.local.irregular import why_no_file
from shardwright.transforms.steps.batch import Batch, pack
from shardwright.transforms.steps.check.frames import Findings, Waiting, sum_findings
from shardwright.transforms.steps.reuse import matching
from shardwright.transforms.steps.reuse.earlier import Reuse, plan_reuse
from shardwright.transforms.steps.reuse.facts import Checked, encode_checked
from shardwright.transforms.steps.reuse.progress import keep_progress, staging_folder
from shardwright.transforms.steps.reuse.recalling import ENTRY, recall_unchanged, with_kept
from shardwright.transforms.steps.reuse.sources import (
    first_versions,
    may_have_geometry,
    needs_converting,
    source_versions,
    worth_reusing,
)
from shardwright.transforms.steps.rows import columns, stage_columns
from shardwright.transforms.steps.rows.fetching import with_fingerprints
from shardwright.transforms.steps.rows.work import Count, Counter, Step, Tagged
from shardwright.transforms.steps.settings import Settings

# Turning a photo is slow, so the images that waited are dealt out in small batches.
_WAITING_IMAGES = 48
_SCAN_HEADER_BYTES = 16
_NO_REUSE = Reuse()
_CHECKED = ("format", "size", "sketch", "fingerprint", "stamp", "path", "offset", "length", "codec", "origin_path")


def checking_step(settings: Settings) -> Step:
    """The one that CheckImages will run on each batch as it is read."""
    reuse = plan_reuse(settings)
    return matching.first_step(settings) if reuse.jobs else batch_check(settings, reuse)


def batch_check(settings: Settings, reuse: Reuse) -> Step:
    # Images fetched from an object store may fill a tenth of the free disk, to save fetching them twice.
    scratch = settings.scratch_folder
    keep_free = None if paths.is_remote(scratch) else free_disk(scratch) * 9 // 10
    return partial(check_batch, settings=settings, keep_free=keep_free, reuse=reuse)


def check_batch(
    batch: Batch, *, settings: Settings, keep_free: int | None, reuse: Reuse = _NO_REUSE
) -> Iterator[Batch | Tagged | Count]:
    """The second output has the rows that wait for steps.frames.

    keep_free: fetched images are kept for the writers while the scratch disk has more free bytes than this.
    """
    rows = given = columns.with_at_least(batch.table(), stage_columns.CHECK | stage_columns.SOURCES)
    headers: dict[str, Header] = {}
    versions = {} if reuse.jobs else first_versions(rows, settings)
    waiting: list[tuple[list[int], Findings]] = []
    to_measure, to_fit = may_have_geometry(rows), np.zeros(len(rows), bool)
    if ENTRY in rows.column_names:
        rows, to_fit = recall_unchanged(rows, headers)
    elif settings.decodes:
        to_fit = columns.live(rows)
    else:
        has_room = keep_free is not None and free_disk(settings.scratch_folder) > keep_free
        with _scratch_file(settings, reuse) as copies:
            wanted = headers if to_measure.any() else None
            rows = _check_each_file_once(rows, copies if has_room else None, wanted, versions)
    if headers and not settings.decodes:
        rows, fitting = _with_fitting_boxes(rows, headers, to_measure & ~to_fit)
        to_measure &= ~fitting
    to_fit = columns.live(rows) & (to_fit | to_measure | needs_converting(rows, settings))
    with _scratch_file(settings, reuse) as scratch:
        if to_fit.any():
            from shardwright.transforms.steps.check.fitting import fit_images

            rows, waiting = fit_images(rows, to_fit, headers, None, settings, scratch, versions)
    rows = _with_source_versions(rows, given, versions, settings)
    findings = sum_findings(found for _, found in waiting)
    for start in range(0, len(waiting), _WAITING_IMAGES):
        some = columns.take(rows, np.concatenate([places for places, _ in waiting[start : start + _WAITING_IMAGES]]))
        yield Tagged(Waiting(pack(some), [findings] if findings and not start else []))
    if waiting:
        rows = columns.select(rows, ~columns.at(rows, (place for places, _ in waiting for place in places)))
    if len(rows):
        rows, counts = _finished(rows, scratch, settings, reuse)
        yield batch if rows is given else pack(rows)
        yield from counts


def check_waiting(
    item: Waiting, findings: Iterable[Findings], *, settings: Settings, reuse: Reuse = _NO_REUSE
) -> Iterator[Batch | Count]:
    from shardwright.transforms.steps.check.fitting import fit_images

    rows = item.rows.table()
    with _scratch_file(settings, reuse) as scratch:
        rows, _ = fit_images(rows, columns.live(rows), {}, sum_findings(findings), settings, scratch)
    rows, counts = _finished(rows, scratch, settings, reuse)
    yield pack(rows)
    yield from counts


def _scratch_file(settings: Settings, reuse: Reuse) -> ScratchFile:
    return ScratchFile(staging_folder(settings) if reuse.keeps_progress else settings.scratch_folder)


def _with_source_versions(rows: pa.Table, given: pa.Table, versions: storage.Versions, settings: Settings) -> pa.Table:
    """As the files were read. The quick check gets none for a small local file, but a series has asked for it."""
    if ENTRY in rows.column_names or not (wanted := worth_reusing(given, settings)).any():
        return rows
    given = columns.select(given, wanted)
    found = source_versions(given, versions, settings)
    if settings.append or settings.previous:
        found = pc.coalesce(found, given["source_version"])
    return columns.update(rows, wanted, source_version=found)


def _finished(rows: pa.Table, scratch: ScratchFile, settings: Settings, reuse: Reuse) -> tuple[pa.Table, list[Count]]:
    rows, reused = with_kept(_with_final_reasons(rows))
    # Of a row that is rejected here, not all has been found out.
    rows = columns.update(rows, ~columns.live(rows) & columns.present(rows["source_version"]), source_version=None)
    if reuse.hashes_all:
        rows = with_fingerprints(rows, columns.live(rows))
    if reuse.keeps_progress:
        keep_progress(rows, ~reused, scratch.urls, settings)
    # An image may have a row for each box.
    samples_reused = pc.count_distinct(rows["identity"].filter(reused)).as_py()
    return rows, [
        Count(Counter.SAMPLES_CHECKED, len(rows)),
        Count(Counter.BYTES_CHECKED, int(columns.numbers(rows["size"]).sum())),
        *([Count(Counter.SAMPLES_REUSED, samples_reused)] if samples_reused else []),
    ]


def _with_final_reasons(rows: pa.Table) -> pa.Table:
    if not columns.is_empty(rows["detail"]):
        # A scratch file has another name in each run, and the details count towards the digest.
        details = pc.replace_substring_regex(rows["detail"], rf"(^| )(/|\w+://)[^:]*{NAME_PATTERN}", r"\1(staged)")
        rows = columns.put(rows, detail=details)
    missing = columns.has_reason(rows, Reason.MISSING)
    return columns.update(rows, missing & columns.mask(rows["may_be_absent"]), reason=Reason.NOT_DOWNLOADED.value)


def _with_fitting_boxes(
    rows: pa.Table, headers: dict[str, Header], among: columns.Mask
) -> tuple[pa.Table, columns.Mask]:
    """Finds the images whose boxes need at most scaling, as most do, without going row by row."""
    files, urls = columns.coded(rows["path"])
    found = [
        header.stored if header and header.orientation == 1 else (-1, -1)
        for header in map(headers.get, urls.to_pylist())
    ]
    sizes = np.array([*found, (-1, -1)])[files]
    stated = np.stack([columns.numbers(rows[name]) for name in ("stated_width", "stated_height")], axis=1)
    has_size = stated.all(axis=1)
    fits = np.where(has_size, (stated == sizes).all(axis=1), sizes[:, 0] > 0)
    in_pixels = columns.mask(rows["boxes_in_pixels"]) & ~has_size
    boxes = columns.flat(rows["boxes"])
    owners, scales = columns.owners(boxes)[::4], np.where(in_pixels[:, None], 1 / sizes, 1)
    corners = columns.numbers(boxes.flatten()).reshape(-1, 2, 2) * scales[owners, None]
    starts, ends = corners.transpose(1, 0, 2)
    fits[owners[~((starts >= 0) & (starts < ends) & (ends <= 1)).all(axis=1)]] = False
    fits &= ~np.isin(files, files[~fits | columns.present(rows["pictures"])])
    fits &= among
    if (scaled := fits & in_pixels & columns.present(boxes)).any():
        offsets = np.append(0, columns.lengths(boxes)[scaled].cumsum())
        edges = corners[scaled[owners]].ravel().astype(np.float32)
        rows = columns.update(rows, scaled, boxes=pa.ListArray.from_arrays(offsets, edges))
    facts = {size: encode_checked(Checked(Header(size, 1))) for size in set(found)}
    rows = columns.update(rows, fits, checked=pa.array(map(facts.get, found), pa.binary()).take(files[fits]))
    stating = fits & has_size
    return columns.update(rows, stating, box_aspect=stated[stating, 0] / stated[stating, 1]), fits


def _check_each_file_once(
    rows: pa.Table, scratch: ScratchFile | None, headers: dict[str, Header] | None, versions: storage.Versions
) -> pa.Table:
    """Check the loose files. Images inside archives were checked when the archive was scanned."""
    unchecked = columns.live(rows) & ~columns.present(rows["format"])
    if not unchecked.any():
        return rows
    if columns.is_empty(rows["adds_up"]):
        return _check_files(rows, unchecked, scratch, headers, versions)
    some = columns.select(rows, unchecked)
    _, firsts, files = np.unique(columns.coded(some["path"])[0], return_index=True, return_inverse=True)
    checked = _check_files(columns.take(some, firsts), np.ones(len(firsts), bool), scratch, headers, versions)
    return columns.update(
        rows, unchecked, **{name: checked[name].take(files) for name in (*_CHECKED, "reason", "detail")}
    )


def _check_files(
    rows: pa.Table,
    unchecked: columns.Mask,
    scratch: ScratchFile | None,
    headers: dict[str, Header] | None,
    versions: storage.Versions,
) -> pa.Table:
    """headers: gets those of the files, if they are wanted."""
    urls = rows["path"].filter(unchecked).to_numpy().tolist()
    places = np.flatnonzero(unchecked).tolist()
    found: list[tuple[Any, ...]] = []
    problems: dict[int, BadImage] = {}
    kept: dict[int, tuple[str, int]] = {}
    for row, url, seen in zip(places, urls, storage.peek_files(urls, versions)):
        try:
            if type(seen) is Ends:
                head, tail, size, stamp, _ = seen
                if image_format := format_by_ends(head, tail, size, url):
                    if headers is not None and (header := _header_by_ends(seen, image_format, url)):
                        headers[url] = header
                    found.append((image_format, size, sketch_of(head, tail, size), None, stamp))
                    continue
                seen = next(storage.read_spans([(url, WHOLE_FILE, 0, 0)]))
            if not isinstance(seen, bytes):
                raise BadImage(Reason.MISSING, why_no_file(url))
            size = len(seen)
            image_format = format_by_ends(seen, seen, size) or format_of(seen)
            if headers is not None and (header := plain_header(seen, size)):
                headers[url] = header
            found.append((image_format, size, sketch_of(seen, seen, size), fingerprint_of(seen), 0))
            if scratch and url.startswith(paths.REMOTE_SCHEMES):
                kept[row] = scratch.add(seen)
        except BadImage as bad:
            problems[row] = bad
    rows = _with_problems(rows, problems)
    if found:
        checked = dict(zip(("format", "size", "sketch", "fingerprint", "stamp"), zip(*found)))
        rows = columns.update(rows, unchecked & columns.live(rows), length=checked["size"], **checked)
    return _moved_to_scratch(rows, kept)


def _header_by_ends(ends: Ends, image_format: str, url: str) -> Header | None:
    """None if it takes the whole file to tell."""
    header = plain_header(ends.head, ends.size)
    if header or image_format != "jpeg":
        return header
    from shardwright.formats.images.decoding import header_of

    *_, (marker, scan, _) = jpeg_segments(ends.head, url)
    return (
        header_of(storage.store_for(url).read(url, 0, scan + _SCAN_HEADER_BYTES)) if marker == START_OF_SCAN else None
    )


def _with_problems(rows: pa.Table, problems: dict[int, BadImage]) -> pa.Table:
    where = columns.at(rows, problems)
    details = [f"{url}: {bad.detail}" for url, bad in zip(rows["path"].filter(where).to_pylist(), problems.values())]
    return columns.update(rows, where, reason=[bad.reason.value for bad in problems.values()], detail=details)


def _moved_to_scratch(rows: pa.Table, places: dict[int, tuple[str, int]]) -> pa.Table:
    if not places:
        return rows
    where = columns.at(rows, places)
    urls, offsets = zip(*places.values())
    origin = pc.coalesce(rows["origin_path"], rows["path"]).filter(where)
    return columns.update(
        rows, where, origin_path=origin, path=urls, offset=offsets, length=rows["size"].filter(where), codec=0
    )
