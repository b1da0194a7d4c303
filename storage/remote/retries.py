"""How long requests are retried, and what the user reads when that does not help.

The client libraries retry their own calls. The loop here is for GETs, which bypass them, and for finding credentials.
"""

import errno
import math
import os
import random
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from typing import TypeVar

import urllib3

from shardwright.storage.errors import NotPublic, StorageError, UsageError
from shardwright.storage.paths import redact
from shardwright.storage.tasks import cancellation

RETRY_VARIABLE = "SHARDWRIGHT_RETRY_SECONDS"
_DEFAULT_RETRY_SECONDS = 120.0
#: How long a cloud machine's metadata service may stay silent before the machine is taken to have no role.
ROLE_SECONDS = 30
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 10.0
_MIN_READ_TIMEOUT = 5.0
_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
# Not the module's generator, which belongs to the user's seed and is the same in every forked worker.
_JITTER = random.SystemRandom()

T = TypeVar("T")


@dataclass
class Failure(Exception):
    """One request that failed, in words that hold no secret."""

    cause: str
    advice: str = ""
    status: int = 0
    transient: bool = False
    missing: bool = False
    lacks_credentials: bool = False


class Refused(StorageError):
    """The store answered, and would answer the same again."""

    status = 0


class _RefusedWithoutCredentials(Refused, NotPublic):
    pass


def retry_seconds() -> float:
    """Seconds for which one request is repeated."""
    text = os.environ.get(RETRY_VARIABLE) or _DEFAULT_RETRY_SECONDS
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= threading.TIMEOUT_MAX:
        raise UsageError(f"{RETRY_VARIABLE} is {text!r}. Set it to a number of seconds, such as 120.")
    return seconds


def timeouts() -> tuple[float, float]:
    """Seconds to connect, and seconds of silence after which a connection counts as broken."""
    silence = max(retry_seconds() / 4, _MIN_READ_TIMEOUT)
    return min(silence, 10), silence


def status_failure(status: int, words: str = "", advice: str = "") -> Failure:
    cause = f"the store answered {status} {' '.join(redact(words).split())[:300]}".rstrip(" .")
    advice = advice or "Check the location and the endpoint."
    return Failure(cause, advice, status, transient=status in _TRANSIENT_STATUSES)


def missing_bucket() -> Failure:
    return Failure("the bucket does not exist", "Check its name and the endpoint, or create it.", 404)


def network_failure(error: BaseException) -> Failure:
    """Names the innermost cause only: the libraries' own texts quote URLs, and some of those are credentials."""
    while not isinstance(error, ssl.SSLError) and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return Failure(
            f"the server's certificate is not trusted ({error.verify_message})",
            "Name your CA bundle in AWS_CA_BUNDLE (S3) or REQUESTS_CA_BUNDLE (GCS).",
        )
    return Failure(f"the connection failed ({getattr(error, 'strerror', '') or type(error).__name__})", transient=True)


def explain_common(error: Exception) -> Failure | None:
    """The errors that are not particular to a client library. None for an exception that is no failed request."""
    if isinstance(error, urllib3.exceptions.HTTPError | HTTPException | ConnectionError | TimeoutError):
        return network_failure(error)
    if isinstance(error, OSError):  # A token file that is gone must not pass for a missing object.
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return Failure(f"the client could not be set up ({cause})", "Check the credential and CA settings.")
    return None


def retry(url: str, request: Callable[[], T], explain: Callable[[Exception], Failure | None], limit: float) -> T:
    """Repeat a request until it works, fails permanently, or `limit` or retry_seconds() has passed."""
    started, pause = time.monotonic(), FIRST_PAUSE
    while True:
        try:
            return request()
        except Exception as error:
            failure = error if isinstance(error, Failure) else explain(error)
            if failure is None:
                raise
        # Raised out here, where the library's exception is no longer attached.
        if failure.missing:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        waited = time.monotonic() - started
        left = min(limit, retry_seconds()) - waited if failure.transient else 0
        if left <= 0 or cancellation().wait(min(_JITTER.uniform(pause / 2, pause), left)):
            if not failure.transient:
                kind = _RefusedWithoutCredentials if failure.lacks_credentials else Refused
                refusal = kind(f"{redact(url)}: {failure.cause}.\n{failure.advice}")
                refusal.status = failure.status
                raise refusal
            raise StorageError(
                f"{redact(url)}: {failure.cause}, and retrying for {waited:.0f} s did not help.\n"
                f"Check the network and the endpoint, then run the command again. {RETRY_VARIABLE} sets the wait."
            )
        pause = min(pause * 2, LONGEST_PAUSE)
