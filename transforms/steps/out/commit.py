"""Replacing what OUT holds, so that a kill or a power cut at any moment, or a second build, can do no harm.

The journal is created only if there is none, so one build at a time commits. It lists all that is to be removed and
moved, so any later run can finish an interrupted commit:

    drafts -> journal -> remove dataset.json -> remove the old files -> mark "cleared" -> move -> dataset.json
        -> clean up

An append always leaves a dataset in OUT. Side files such as rejects.jsonl keep their names, so they cannot change at
the same moment as dataset.json, which leaves them out meanwhile:

    drafts -> journal -> mark "cleared" -> move the files with new names -> dataset.json without the side files
        -> move those -> dataset.json -> remove the old files -> clean up

A disk may store changes in any order, so each arrow is a flush. A run that takes over flushes again what it relies on,
since the killed one may not have.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from shardwright.formats.dataset.description import (
    CLASSES_FILE,
    DALI_FOLDER,
    DATASET_FILE,
    HISTORY_FOLDER,
    INDEX_FOLDER,
    LEFT_OUT_FOLDER,
    REJECTS_FILE,
    REPORT_FILE,
    Appended,
    Dataset,
    File,
    encode_dataset,
    find_dataset,
)
from shardwright.formats.outputs import OUTPUT_FORMATS
from shardwright.storage import Flush, paths, store_for
from shardwright.storage.errors import DataError, NotPublic, StorageError, UsageError
from shardwright.storage.local.flushing import folders_above
from shardwright.storage.round_trips import cached_at_launch, end_launch_cache, threads_for
from shardwright.transforms.steps.out.drafts import DRAFTS_FOLDER, draft_in
from shardwright.transforms.steps.settings import WORK_FOLDER, Settings

#: A path in OUT, the name of its draft, and its size.
Move = tuple[str, str, int]
_SIDE_FOLDERS = (DALI_FOLDER, INDEX_FOLDER, HISTORY_FOLDER, LEFT_OUT_FOLDER)
_JOURNAL_FILE = "commit.json"
# The prefixes of our own paths in _work.
_LEFTOVERS = (f"{DRAFTS_FOLDER}/", "attempt-", "checked/", f"{_JOURNAL_FILE}.")
_MOVES_AT_ONCE = 64


class Journal(msgspec.Struct):
    dataset: Dataset
    #: The old dataset's files, except those that an append keeps.
    old_files: list[str]
    moves: dict[str, str]

    def moves_in_order(self) -> tuple[list[Move], list[Move]]:
        """The early ones, and the late ones, which replace a file of a dataset that is appended to."""
        replaced = set(self.old_files if self.dataset.appended else ())
        sizes = {file.path: file.bytes for file in self.dataset.all_files()}
        moves = [(path, name, sizes.get(path, 0)) for path, name in self.moves.items()]
        return [move for move in moves if move[0] not in replaced], [move for move in moves if move[0] in replaced]


class OutListing(NamedTuple):
    """What OUT holds."""

    dataset: Dataset | None
    journal: Journal | None
    #: The size of each file in the folders and under the names that a dataset uses, by its path in OUT.
    sizes: dict[str, int]

    def missing(self, files: Iterable[File]) -> set[str]:
        """The paths of those that are not there with their size."""
        return {file.path for file in files if self.sizes.get(file.path) != file.bytes}

    def is_published(self, digest: str) -> bool:
        return self.dataset is not None and self.dataset.digest == digest and not self.missing(self.dataset.all_files())


def _journal_url(out: str) -> str:
    return paths.join(out, WORK_FOLDER, _JOURNAL_FILE)


def _cleared_url(out: str, journal: Journal) -> str:
    return draft_in(out, f"{journal.dataset.digest}-{journal.dataset.created.replace(':', '')}.cleared")


def _drop_journal(out: str) -> None:
    # If the journal came back after a power cut, it would commit drafts that have been rewritten since.
    store_for(out).delete([_journal_url(out)])
    store_for(out).flush([paths.join(out, WORK_FOLDER)])


def _folders_of(out: str, files: Iterable[str]) -> list[str]:
    """OUT and every folder between it and these paths."""
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
    return [out, *(paths.join(out, folder) for folder in sorted(folders))]


def _drafts_folder(out: str) -> str:
    return paths.join(out, WORK_FOLDER, DRAFTS_FOLDER)


@cached_at_launch
def find_journal(out: str) -> Journal | None:
    url = _journal_url(out)
    try:
        journal = msgspec.json.decode(store_for(url).read(url), type=Journal)
    except (FileNotFoundError, NotADirectoryError, NotPublic):  # Without credentials nobody could finish it.
        return None
    except msgspec.DecodeError as error:
        raise DataError(f"{url} is damaged ({error}). Remove it and run the build again.") from None
    if not all(map(paths.stays_inside, [*journal.old_files, *journal.moves, *journal.moves.values()])):
        raise DataError(f"{url} lists files outside {out}. Remove it and run the build again.")
    return journal


def files_in_transit(out: str, existing: Dataset) -> set[str]:
    """The files that an unfinished append has yet to list, replace or remove. They are not part of the dataset."""
    journal = find_journal(out)
    if journal is None or not journal.dataset.appended:
        return set()
    return {*journal.old_files, *journal.moves} - {file.path for file in existing.all_files()}


@cached_at_launch
def survey(out: str) -> OutListing:
    store, own_names = store_for(out), (*OUTPUT_FORMATS, *_SIDE_FOLDERS, CLASSES_FILE, REJECTS_FILE, REPORT_FILE)
    with threads_for(out) as threads:
        dataset, journal = threads.submit(find_dataset, out), threads.submit(find_journal, out)
        entries = [entry for entry in store.children(out) if paths.name(entry.url) in own_names]
        found = threads.map(lambda entry: store.sizes(entry.url) if entry.is_dir else {entry.url: entry.size}, entries)
    sizes = {url.removeprefix(paths.join(out, "")): size for some in found for url, size in some.items()}
    return OutListing(dataset.result(), journal.result(), sizes)


def is_whole(dataset: Dataset, out: str) -> bool:
    return not survey(out).missing(dataset.all_files())


def refuse_to_replace(existing: Dataset | None, digest: str, appended: Appended | None, settings: Settings) -> None:
    if appended and (existing is None or existing.digest != appended.to):
        raise StorageError(f"The dataset in {settings.out} was replaced while this build appended to it. Run it again.")
    if existing is not None and existing.digest != digest and not appended and not settings.overwrite:
        raise UsageError(
            f"{settings.out} holds a finished dataset that was built from other samples, sources or settings. "
            "Add --append to update it or --overwrite to replace it, or choose another folder."
        )


def refuse_foreign_files(out: str, found: OutListing) -> None:
    """Foreign files in our folders would be overwritten, or be taken for shards by readers that use a pattern."""
    ours = {file.path for file in found.dataset.all_files()} if found.dataset else set()
    if foreign := [path for path in found.sizes if path not in ours and "/." not in path]:
        raise UsageError(
            f"{paths.join(out, foreign[0])} was not written by Shardwright, and is where the dataset goes. "
            "Move it away, or choose another folder."
        )


def begin(settings: Settings, dataset: Dataset, moves: dict[str, str], found: OutListing) -> Journal:
    """Create the journal, which only one build can do. `found` may be out of date, so OUT is checked again."""
    out, url, existing = settings.out, _journal_url(settings.out), found.dataset
    busy = StorageError(f"Another build was publishing to {out} at the same time. Run this one again when it is done.")
    refuse_to_replace(existing, dataset.digest, dataset.appended, settings)
    if found.journal:
        raise busy
    refuse_foreign_files(out, found)
    kept = {file.path for file in dataset.all_files()} - moves.keys()
    old_files = [file.path for file in existing.all_files() if file.path not in kept] if existing else []
    journal = Journal(dataset, old_files, moves)
    parents = [_drafts_folder(out), paths.parent(url), out, *(() if paths.is_remote(out) else folders_above(out))]
    store_for(out).flush([*(draft_in(out, name) for name in moves.values()), *parents])
    try:
        store_for(out).put(url, msgspec.json.encode(journal), exclusive=True, flush=Flush.BEFORE_NAMING)
    except FileExistsError:
        raise busy from None
    with threads_for(out) as threads:
        now, has_drafts = threads.submit(find_dataset, out), threads.submit(_has_all_drafts, out, journal)
    # A build that finished meanwhile has replaced the dataset, and has deleted our drafts.
    if now.result() != existing or not has_drafts.result():
        _drop_journal(out)
        raise busy
    return journal


def _has_all_drafts(out: str, journal: Journal) -> bool:
    sizes = store_for(out).sizes(_drafts_folder(out))
    return all(sizes.get(draft_in(out, name)) == size for moves in journal.moves_in_order() for _, name, size in moves)


def _remove(out: str, files: list[str]) -> None:
    store_for(out).delete(paths.join(out, path) for path in files)
    store_for(out).flush(_folders_of(out, files))


def prepare_moves(out: str, journal: Journal) -> Iterator[list[Move]]:
    """Remove the old dataset unless it is appended to, and give the moves that put the new one in its place."""
    store, cleared = store_for(out), _cleared_url(out, journal)
    store.flush([paths.join(out, WORK_FOLDER)])
    if not journal.dataset.appended and store.stat(cleared) is None:
        _remove(out, [DATASET_FILE])
        _remove(out, journal.old_files)
    store.put(cleared, b"")
    # A file that was moved into a folder would be lost with it.
    folders = [] if paths.is_remote(out) else _folders_of(out, journal.moves)
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
    store.flush([cleared, _drafts_folder(out), *folders])
    moves = journal.moves_in_order()[0]
    for start in range(0, len(moves), _MOVES_AT_ONCE):
        yield moves[start : start + _MOVES_AT_ONCE]


def move_files(moves: list[Move], *, out: str) -> Iterator[int]:
    def move(path: str, name: str, size: int) -> None:
        # An earlier try may have moved it. seal checks that every file is there.
        with suppress(FileNotFoundError):
            store_for(out).promote(draft_in(out, name), paths.join(out, path), size)

    with threads_for(out) as threads:
        yield len(list(threads.map(move, *zip(*moves))))


def seal(out: str, digest: str) -> None:
    """Write dataset.json once every file is in place, then clean up."""
    found = survey(out)
    if found.journal and found.journal.dataset.digest == digest:
        _replace_dataset(out, found.journal, found)
    elif found.journal or not found.is_published(digest):
        raise StorageError(f"Another build has replaced this one in {out}.")
    _clean_up(out)


def _replace_dataset(out: str, journal: Journal, found: OutListing) -> None:
    dataset, (early, late) = journal.dataset, journal.moves_in_order()
    late_paths = {path for path, _, _ in late}
    interim = replace(dataset, files=[file for file in dataset.files if file.path not in late_paths])
    is_replaced = dataset.appended and found.dataset and found.dataset.created == dataset.created
    if not is_replaced and found.missing(interim.all_files()):
        # Roll back to an unfinished build, because this commit can never finish.
        _remove(out, [*([] if dataset.appended else [DATASET_FILE]), *(path for path, _, _ in early)])
        store_for(out).flush([_drafts_folder(out)])
        store_for(out).delete([_cleared_url(out, journal)])
        _drop_journal(out)
        raise StorageError(f"Files vanished from {out} while they were being published. Run the build again.")
    if late:
        _write_description(out, interim, journal)
        list(move_files(late, out=out))
    _write_description(out, dataset, journal)
    if dataset.appended:
        _remove(out, [path for path in journal.old_files if path not in late_paths])


def _write_description(out: str, dataset: Dataset, journal: Journal) -> None:
    """Put dataset.json in place, after all that was moved."""
    store, url, data = store_for(out), paths.join(out, DATASET_FILE), encode_dataset(dataset)
    if paths.is_remote(out):
        return store.put(url, data)
    # A kill during a put would leave its temporary file in OUT.
    store.put(draft := draft_in(out, DATASET_FILE), data)
    store.flush([draft, _drafts_folder(out), *_folders_of(out, journal.moves)])
    store.promote(draft, url, len(data))
    store.flush([out, _drafts_folder(out)])


def _clean_up(out: str) -> None:
    store, work = store_for(out), paths.join(out, WORK_FOLDER)
    store.delete([url for url in store.walk(work) if url.startswith(_LEFTOVERS, len(work) + 1)])
    _drop_journal(out)
    folders = [paths.join(out, name) for name in (WORK_FOLDER, *OUTPUT_FORMATS, *_SIDE_FOLDERS)]
    with threads_for(out) as threads:
        purged = threads.submit(store.purge, work, (*_LEFTOVERS, _JOURNAL_FILE))
        list(threads.map(store.tidy, folders))
    purged.result()


def finish_interrupted_commit(out: str) -> None:
    """Complete the commit of a build that was killed during it."""
    journal = find_journal(out)
    if journal is None:
        return
    end_launch_cache()
    if find_dataset(out) != journal.dataset:
        if store_for(out).stat(_cleared_url(out, journal)) is None and not _has_all_drafts(out, journal):
            _drop_journal(out)
            return
        for moves in prepare_moves(out, journal):
            list(move_files(moves, out=out))
    seal(out, journal.dataset.digest)
