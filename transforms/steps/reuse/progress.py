"""What an attempt has checked and re-encoded stays in OUT/_work/checked until a build is published there.

Each batch leaves a file of entries. It is named by its hash, and the images are known by their fingerprints, so
nothing has to be flushed.
"""

from collections.abc import Iterator
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from shardwright.storage import WHOLE_FILE, paths, read_spans, store_for
from shardwright.storage.round_trips import cached_at_launch
from shardwright.storage.tasks import in_background
from shardwright.transforms.steps.batch import write_stream
from shardwright.transforms.steps.reuse.facts import entries_of
from shardwright.transforms.steps.reuse.kept import places_in_files
from shardwright.transforms.steps.reuse.sources import is_remote
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.settings import WORK_FOLDER, Settings

_SUFFIX = ".entries"
_COPY_STEP = 8 << 20


def progress_folder(out: str) -> str:
    return paths.join(out, WORK_FOLDER, "checked")


def staging_folder(settings: Settings) -> str:
    """Where the check puts images that are to outlast the attempt. From scratch outside OUT they have to be copied."""
    is_in_out = settings.scratch_folder.startswith(f"{settings.work_folder}/")
    return progress_folder(settings.out) if is_in_out else settings.scratch_folder


def keep_progress(rows: pa.Table, is_new: columns.Mask, staged: list[str], settings: Settings) -> None:
    """Save entries for the newly checked rows. staged: the files that hold their re-encoded images."""
    if columns.is_empty(rows["source_version"]):
        return
    # A look at the ends of a file on this disk is as quick as finding its entry.
    was_slow = columns.present(rows["origin_path"]) | columns.present(rows["pictures"]) | is_remote(rows["path"])
    wanted = is_new & columns.live(rows) & columns.present(rows["source_version"]) & (was_slow | settings.decodes)
    if not wanted.any():
        return
    rows, folder = columns.select(rows, wanted), progress_folder(settings.out)
    copies = {url: paths.join(folder, paths.name(url)) for url in staged if paths.parent(url) != folder}
    files, members = rows["path"], rows["members"]
    for url, copy in copies.items():
        files, members = (pc.replace_substring(column, url, copy) for column in (files, members))
    kept = places_in_files(files, rows["offset"], rows["size"], columns.mask(pc.starts_with(files, folder)))
    entries = columns.put(entries_of(rows), stamp=rows["stamp"], kept=kept, members=members)
    write_stream(entries, out := pa.BufferOutputStream())
    data = bytes(out.getvalue())
    with in_background(1) as start:
        start(store_for(folder).put, paths.join(folder, f"{xxh3_64_hexdigest(data)}.{settings.attempt}{_SUFFIX}"), data)
        for url, copy in copies.items():
            with store_for(url).open(url) as source, store_for(copy).create(copy) as sink:
                while step := source.read(_COPY_STEP):
                    sink.write([step])


@cached_at_launch
def has_progress(out: str, attempt: str) -> bool:
    return any(_files_of_others(out, attempt))


def _files_of_others(out: str, attempt: str, start: str = "") -> Iterator[str]:
    """The files of entries that other attempts left, whose names start so."""
    folder = progress_folder(out)
    for name in takewhile(lambda name: name.startswith(start), store_for(folder).file_names(folder, start)):
        if name.endswith(_SUFFIX) and not name.endswith(f".{attempt}{_SUFFIX}"):
            yield paths.join(folder, name)


def read_progress(settings: Settings, start: str) -> Iterator[pa.Table]:
    urls = list(_files_of_others(settings.out, settings.attempt, start))
    for url, data in zip(urls, read_spans([(url, WHOLE_FILE, 0, 0) for url in urls])):
        if data and paths.name(url).startswith(xxh3_64_hexdigest(data)):
            yield pa.ipc.open_stream(data).read_all()
