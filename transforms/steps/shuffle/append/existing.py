"""The dataset that is appended to, as the launcher finds it."""

from typing import Any

from shardwright.formats.dataset.description import HISTORY_FOLDER, Dataset, find_dataset
from shardwright.storage import paths
from shardwright.storage.errors import DataError, UsageError
from shardwright.transforms.steps.out.commit import survey
from shardwright.transforms.steps.settings import OFF, Settings

# All shards of a dataset have to agree on these. Leaving one off by mistake would rewrite every shard.
_FIXED = ("formats", "features", "name", "world_size", "shuffle", "resize", "image_format", "quality")


def appended_to(settings: Settings) -> Dataset | None:
    """The dataset to append to, or None if all shards are to be written. Raises UsageError."""
    if not settings.append or (existing := find_dataset(settings.out)) is None:
        return None
    recorded = settings.recorded()
    for name in _FIXED:
        before, now = (_as_option(name, values.get(name)) for values in (existing.settings, recorded))
        if before != now and settings.overwrite:
            return None
        if before != now:
            raise UsageError(
                f"{settings.out} was built with {before}, and this build has {now}. "
                "Give --append the same options, or add --overwrite to rewrite all shards."
            )
    for path in sorted(survey(settings.out).missing(existing.index_files() + existing.files_in(HISTORY_FOLDER))):
        raise DataError(
            f"{paths.join(settings.out, path)} is missing or truncated, and it is the record of its samples' splits. "
            f"Copy it again, or reassign all splits with --overwrite --previous {OFF} in place of --append."
        )
    return existing


def _as_option(name: str, value: Any) -> str:
    if name == "shuffle":
        return "shuffling" if value else "--no-shuffle"
    option = "--to" if name == "formats" else f"--{name.replace('_', '-')}"
    return f"no {option}" if value is None else f"{option} {','.join(value) if name == 'formats' else value}"
