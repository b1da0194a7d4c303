"""Failures that are shown to the user as a few plain lines, never as a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

_ADVICE = {
    errno.ENOSPC: "Free some space and run the same command again.",
    errno.EDQUOT: "Free some space and run the same command again.",
    errno.EMFILE: "Use fewer --workers, or raise the limit on open files (ulimit -n).",
    errno.EACCES: "Check its permissions.",
}


class ShardwrightError(Exception):
    """The message names the file, the place, the cause and the remedy."""

    exit_status = 1


class DataError(ShardwrightError):
    """An input, or a dataset being read, is not what it has to be."""


class StorageError(ShardwrightError):
    """A disk or an object store refused, or stayed down past the retries."""


class NotPublic(StorageError):
    """There are no credentials, and the bucket does not allow this without."""


class UsageError(ShardwrightError):
    """The options do not fit each other or the input."""

    exit_status = 2


@contextmanager
def typed_errors() -> Iterator[None]:
    """Raise what the machine refuses as one of the errors above."""
    try:
        yield
    except OSError as error:
        place, advice = f"{error.filename}: " if error.filename else "", _ADVICE.get(error.errno or 0, "")
        raise StorageError(f"{place}{error.strerror or error}. {advice}".strip()) from error
    except RuntimeError as error:
        if "can't start new thread" not in str(error):
            raise
        raise ShardwrightError(
            "No more threads can be started. Use fewer --workers, or raise the limit (ulimit -u)."
        ) from error
    except MemoryError as error:
        raise ShardwrightError("Out of memory. Run the same command again with fewer --workers.") from error
