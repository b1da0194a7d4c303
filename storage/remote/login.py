"""Doing without credentials for as long as the store allows it."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from shardwright.storage.remote.retries import FIRST_PAUSE, LONGEST_PAUSE, Failure, retry_seconds
from shardwright.storage.tasks import cancellation

# Where a bucket hides its listing, refusals are routine, and must not each cost a search.
_SECONDS_BETWEEN_SEARCHES = 300

Credentials = TypeVar("Credentials")


class Login(Generic[Credentials]):
    """Without credentials reads go unsigned, which a public bucket accepts.

    A metadata service that is busy looks like none at all. So a refusal, or a write, starts a longer search.
    """

    def __init__(
        self, found: Credentials | None, search: Callable[[], Credentials | None], seconds: float, lack: Failure
    ) -> None:
        """seconds: for how long the search is repeated. lack: what the user reads if it finds nothing."""
        self.found = found
        self._search, self._seconds, self._failure = search, seconds, lack
        self._searching = threading.Lock()
        self._next_search = 0.0

    def after_refusal(self) -> Credentials:
        return self._require("the bucket does not let the public read or list this, or it does not exist")

    def for_writing(self) -> Credentials:
        """A bucket that anyone may write to is no place for a dataset, and could be a misspelling."""
        return self._require("writing needs some")

    def _require(self, why: str) -> Credentials:
        with self._searching:
            if self.found is None and time.monotonic() >= self._next_search:
                deadline, pause = time.monotonic() + min(self._seconds, retry_seconds()), FIRST_PAUSE
                while (found := self._search()) is None and (left := deadline - time.monotonic()) > 0:
                    if cancellation().wait(min(pause, left)):
                        break
                    pause = min(2 * pause, LONGEST_PAUSE)
                else:
                    self.found, self._next_search = found, time.monotonic() + _SECONDS_BETWEEN_SEARCHES
        if self.found is None:
            raise Failure(f"{self._failure.cause}, and {why}", self._failure.advice, 403, lacks_credentials=True)
        return self.found
