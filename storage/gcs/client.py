"""The connection to Google Cloud Storage: its client, a lean path for GETs, and the meaning of their errors."""

import json
import os
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import certifi
import requests
from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from urllib3 import BaseHTTPResponse

from shardwright.storage.gcs.login import LOG_IN, Public, log_in
from shardwright.storage.remote.connections import Connections, small_body
from shardwright.storage.remote.retries import (
    FIRST_PAUSE,
    LONGEST_PAUSE,
    Failure,
    explain_common,
    network_failure,
    retry_seconds,
    status_failure,
    timeouts,
)
from shardwright.storage.tasks import THREADS, cancellation


class GcsClient:
    def __init__(self) -> None:
        # The library would otherwise ask for each bucket's metadata in the background, to label traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        emulated = os.environ.get("STORAGE_EMULATOR_HOST")
        self._renewing = threading.Lock()
        self._token_request = partial(Request(), timeout=timeouts()[1])
        self._credentials = AnonymousCredentials() if emulated else log_in(self._token_request)
        #: The answers on which credentials are renewed, or looked for.
        self._refusals = () if emulated else (401, 403) if isinstance(self._credentials, Public) else (401,)
        session = AuthorizedSession(self._credentials, self._refusals, auth_request=Request())
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * THREADS))
        self.library = Client(project=None, credentials=self._credentials, _http=session)
        self._endpoint: str = self.library.api_endpoint.rstrip("/")
        if not self._endpoint.startswith(("http://", "https://")):
            raise Failure("the GCS endpoint has no scheme", "Write STORAGE_EMULATOR_HOST as http://host:port.")
        settings = session.merge_environment_settings(self._endpoint, {}, None, True, None)
        ca_bundle = settings["verify"] if isinstance(settings["verify"], str) else certifi.where()
        proxy = requests.utils.select_proxy(self._endpoint, settings["proxies"])
        self._connections = Connections(self._endpoint, proxy, ca_bundle)
        #: Buckets that were seen to exist.
        self.buckets: set[str] = set()

    def get(self, path: str, headers: Mapping[str, str]) -> BaseHTTPResponse:
        """Send with credentials, which are renewed when they expire or the store turns them down."""
        url = self._endpoint + path
        response = self._connections.get(url, signed := self._authorise(url, headers))
        if response.status in self._refusals:
            small_body(response)
            if isinstance(self._credentials, Public):
                self._credentials.login.after_refusal()
            response = self._connections.get(url, self._authorise(url, headers, signed.get("authorization", "")))
        return response

    def _authorise(self, url: str, headers: Mapping[str, str], refused: str = "") -> dict[str, str]:
        signed = dict(headers)
        # One thread renews the token for all. If it is stuck, the others do not queue up to be stuck in turn.
        if not self._renewing.acquire(timeout=timeouts()[1]):
            raise Failure("the Google credentials could not be renewed in time", transient=True)
        try:
            if refused == f"Bearer {self._credentials.token}":
                self._credentials.refresh(self._token_request)
            self._credentials.before_request(self._token_request, "GET", url, signed)
        finally:
            self._renewing.release()
        return signed


def retrying() -> dict[str, Any]:
    """The options of every library call. By default, it would retry only those that have a precondition."""
    retry = DEFAULT_RETRY.with_delay(FIRST_PAUSE, LONGEST_PAUSE).with_timeout(retry_seconds())
    return {"retry": retry.with_predicate(_is_worth_retrying), "timeout": timeouts()}


def _is_worth_retrying(error: Exception) -> bool:
    """The library's own rule gives up on a metadata outage, and keeps trying an untrusted certificate."""
    failure = explain(error)
    return failure is not None and failure.transient and not cancellation().is_set()


def reply_failure(status: int, body: str) -> Failure:
    if status == 401:
        return Failure("the Google credentials were not accepted", LOG_IN, status)
    try:
        words = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        words = "" if body.lstrip().startswith("<") else body
    advice = "Check which Google identity is in use, and its roles on this bucket." if status == 403 else ""
    failure = status_failure(status, words, advice)
    failure.missing = status == 404
    return failure


def explain(error: Exception) -> Failure | None:
    if isinstance(error, RetryError):
        return explain(error.cause)
    if isinstance(error, DataCorruption):
        return Failure("the stored bytes do not match their checksum", "Run the command again.")
    if isinstance(error, GoogleAPICallError | InvalidResponse):
        # Not the exception's own text, which quotes the request's URL.
        return reply_failure(error.response.status_code, error.response.text)
    if isinstance(error, requests.RequestException | auth_errors.TransportError | auth_errors.TimeoutError):
        return network_failure(error)
    if isinstance(error, auth_errors.DefaultCredentialsError):
        return Failure("no usable Google credentials were found", LOG_IN)
    if isinstance(error, auth_errors.GoogleAuthError):
        # An outage of the metadata service is not marked as retryable. Only a refusal comes with the reply.
        is_outage = isinstance(error.__cause__, auth_errors.TransportError) and len(error.__cause__.args) < 2
        return Failure("the Google credentials could not be renewed", LOG_IN, transient=error.retryable or is_outage)
    if isinstance(error, ValueError) and "Bucket names" in str(error):
        return Failure("this is not a valid bucket name", "Check the location.")
    return explain_common(error)
