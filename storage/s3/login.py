"""Finding AWS credentials, or finding that there are none."""

import os
from pathlib import Path
from typing import Any

from botocore.credentials import CredentialResolver
from botocore.session import Session

from shardwright.storage.remote.login import Login
from shardwright.storage.remote.retries import ROLE_SECONDS, Failure

LOG_IN = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or log in again with the AWS CLI."
_VENDOR_FILE = "/sys/class/dmi/id/sys_vendor"


def log_in(session: Session) -> Login[Any]:
    """Credentials that are configured but broken or expired raise. They never count as none."""
    chain = session.get_component("credential_provider")
    is_instance = bool(session.get_config_variable("ec2_metadata_service_endpoint")) or _is_ec2()
    # Outside EC2 the metadata address times out after two seconds, so it is asked only when credentials are needed.
    quick = CredentialResolver([one for one in chain.providers if is_instance or one.METHOD != "iam-role"])
    session.register_component("credential_provider", quick)
    try:
        found = session.get_credentials()
    except ValueError:
        raise Failure("the AWS credential helper's output is not valid", LOG_IN) from None
    # Making a client would search again.
    quick.providers.clear()
    # botocore asks the instance's metadata service once, for a second, and takes silence for having no role.
    is_disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    seconds = 0 if is_disabled else ROLE_SECONDS if is_instance else 2
    return Login(found, chain.load_credentials, seconds, Failure("no AWS credentials were found", LOG_IN))


def _is_ec2() -> bool:
    try:
        return Path(_VENDOR_FILE).read_text().strip() in ("Amazon EC2", "Xen")
    except OSError:
        return False
