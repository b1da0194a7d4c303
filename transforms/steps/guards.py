"""What keeps a build from harming its inputs, OUT or another build, however it was started."""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from shardwright.formats.dataset.description import Dataset, find_dataset, read_dataset
from shardwright.formats.inputs.base import ReadOptions, ReadPlan
from shardwright.formats.inputs.discovery import discover
from shardwright.storage import paths, store_for
from shardwright.storage.errors import ShardwrightError, StorageError, UsageError
from shardwright.storage.patterns import expand
from shardwright.transforms.steps.history.series import is_out
from shardwright.transforms.steps.out import commit
from shardwright.transforms.steps.read.builds import with_index
from shardwright.transforms.steps.settings import OFF, Settings


def find_inputs(
    locations: Sequence[str], options: ReadOptions, settings: Settings, say: Callable[[str], object]
) -> ReadPlan:
    """Find the inputs, say what was chosen, and make sure that OUT is no danger to them."""
    inputs = with_index(discover(locations, options))
    for note in inputs.notes:
        say(note)
    refuse_inputs_in_out(inputs.locations, settings)
    return inputs


def refuse_inputs_in_out(locations: Iterable[str], settings: Settings) -> None:
    previous = [settings.previous] if settings.previous not in (None, OFF, settings.out) else []
    for location in map(str, [*locations, *previous]):
        if paths.contains(settings.out, location):
            raise UsageError(f"OUT ({settings.out}) may not hold an input or --previous: {location}. Choose another.")


@contextmanager
def claimed(out: str) -> Iterator[None]:
    """Lock and check OUT for a build, after finishing any interrupted commit."""
    with _locked(out):
        found = commit.survey(out)
        if found.journal:
            commit.finish_interrupted_commit(out)
            found = commit.survey(out)
        if found.dataset is None:
            _refuse_file(out)
        commit.refuse_foreign_files(out, found)
        yield


def _refuse_file(out: str) -> None:
    if (entry := store_for(out).stat(out)) and not entry.is_dir:
        raise UsageError(f"OUT ({out}) is a file. Choose a folder.")


@contextmanager
def _locked(out: str) -> Iterator[None]:
    """Stops a second local build at its start. The commit's journal keeps builds apart wherever they run."""
    if paths.is_remote(out):
        yield
        return
    _refuse_file(out)
    is_new = not os.path.isdir(out)
    os.makedirs(out, exist_ok=True)
    folder = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(f"Another build is writing to {out}. Wait for it, or choose another folder.") from None
        except OSError:
            pass  # Some network disks have no locks.
        try:
            yield
        finally:
            if is_new and not os.listdir(out):
                os.rmdir(out)
            # A process that was forked meanwhile would keep the lock alive.
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_UN)
    finally:
        os.close(folder)


def remove_scratch(settings: Settings) -> None:
    """After a failure only finished parts stay, for the next attempt."""
    with suppress(ShardwrightError, OSError):
        store = store_for(settings.scratch_folder)
        store.delete(list(store.walk(settings.scratch_folder)))
        if not paths.is_remote(settings.out):
            store.tidy(settings.scratch or settings.work_folder)


def settle_previous(settings: Settings, say: Callable[[str], object]) -> str | None:
    """The folder that settings.previous resolves to, after finishing any interrupted commit there."""
    if settings.previous is None or settings.previous == OFF:
        return settings.out if settings.append else settings.previous
    folder = _find_previous(settings.previous.replace("{date}", "*"), settings.out, say)
    if not settings.dry_run and commit.find_journal(folder):
        with claimed(folder):
            pass
    return folder


def settle_near_duplicates(settings: Settings, say: Callable[[str], object]) -> bool:
    """A series inherits the flag, which the check needs. settings.previous must be resolved already."""
    if settings.near_duplicates is not None or settings.previous == OFF:
        return bool(settings.near_duplicates)
    for folder in filter(None, dict.fromkeys([settings.previous, settings.out])):
        # The guards of OUT say what is wrong with it.
        with suppress(ShardwrightError, OSError):
            build = _published(folder)
            is_in_series = build and (folder == settings.previous or settings.append or build.has_history())
            if build and is_in_series and build.settings.get("near_duplicates"):
                say(f"--near-duplicates is carried over from {folder}. --no-near-duplicates switches it off.")
                return True
    return False


def with_series(settings: Settings, say: Callable[[str], object]) -> Settings:
    """The settings with --previous and --near-duplicates resolved, as the graph needs them."""
    settings = replace(settings, previous=settle_previous(settings, say))
    return replace(settings, near_duplicates=settle_near_duplicates(settings, say))


def _find_previous(url: str, out: str, say: Callable[[str], object]) -> str:
    """The folder itself or, of a pattern, the newest build other than OUT. Without one, the series starts with OUT."""
    if is_out(url, out):
        return out
    if not any(sign in url for sign in "*?[{") or store_for(url).stat(url):
        if not _published(url):
            read_dataset(url)
        return url
    folders = [entry.url for entry in expand(url, missing_ok=True) if entry.is_dir and not is_out(entry.url, out)]
    builds = [(dataset.created, folder) for folder in folders if (dataset := _published(folder))]
    say(f"Previous build: {max(builds)[1]}" if builds else f"Previous build: none other than OUT at {url}")
    return max(builds)[1] if builds else out


def _published(folder: str) -> Dataset | None:
    """A build that was killed while it was published counts, or the next would forget all that it added."""
    return find_dataset(folder) or ((journal := commit.find_journal(folder)) and journal.dataset) or None
