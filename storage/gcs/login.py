"""Finding Google credentials, or finding that there are none."""

import os
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import google.auth
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from google.cloud.storage import Client

from shardwright.storage.remote.login import Login
from shardwright.storage.remote.retries import ROLE_SECONDS, Failure

LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_PRODUCT_FILE = "/sys/class/dmi/id/product_name"
# Where the firmware does not tell that the machine is Google's: a named service, and Cloud Run.
_METADATA_SIGNS = ("GCE_METADATA_HOST", "GCE_METADATA_IP", "K_SERVICE", "CLOUD_RUN_JOB")


class Public(AnonymousCredentials):  # type: ignore[misc]
    """No credentials, until the store refuses a request or something is to be written."""

    def __init__(self, login: Login[Any]) -> None:
        super().__init__()
        self.login = login

    def before_request(self, request: Any, method: str, url: str, headers: MutableMapping[str, str]) -> None:
        if found := self.login.found if method == "GET" else self.login.for_writing():
            found.before_request(request, method, url, headers)
            self.token = found.token

    def refresh(self, request: Any) -> None:
        """The answer to a refusal."""
        self.login.after_refusal().refresh(request)


def log_in(token_request: Any) -> Any:
    """Credentials that are configured but broken or expired raise. They never count as none."""
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    has_login = os.path.isfile(f"{gcloud}/application_default_credentials.json")
    if has_login or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return _default()
    has_service = any(map(os.environ.get, _METADATA_SIGNS))
    # The library pings the metadata service, and takes one bad answer for there being none. A pod may be GKE's.
    seconds = ROLE_SECONDS * (has_service or "KUBERNETES_SERVICE_HOST" in os.environ)
    # Outside Google Cloud the pings take ten seconds, so they are sent only when the store needs credentials.
    found = _machine_credentials() if has_service or _is_gce() else None
    lack = Failure("no Google credentials were found", LOG_IN)
    if found and not _has_account(found, token_request):
        return Public(Login(None, lambda: None, 0, lack))
    return found or Public(Login(None, _machine_credentials, seconds, lack))


def _default() -> Any:
    return google.auth.default(scopes=Client.SCOPE)[0]


def _machine_credentials() -> Any:
    with suppress(DefaultCredentialsError):
        return _default()
    return None


def _has_account(credentials: Any, token_request: Any) -> bool:
    """The library gives every Google machine credentials, even one without a service account."""
    try:
        credentials.refresh(token_request)
    except RefreshError as error:
        if any(getattr(reply, "status", 0) == 404 for reply in getattr(error.__cause__, "args", ())):
            return False
        raise
    return True


def _is_gce() -> bool:
    try:
        return Path(_PRODUCT_FILE).read_text().startswith("Google")
    except OSError:
        return False
