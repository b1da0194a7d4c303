import os
import signal
import sys

import pytest
from hypothesis import settings

pytest_plugins = ["tests.servers"]

# No test may find real credentials or ask a cloud's metadata service for some.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy-key",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    # Google's library warns of Python's age by today's date, and some tests assert that nothing is printed.
    PYTHONWARNINGS="ignore::FutureWarning:google.api_core._python_version_support",
)

# Tests that a shell runs in the background ignore Ctrl-C, and would hand that down to the builds that they interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def refuse_real_stores(event, arguments):
    """A placeholder bucket that is opened by mistake fails the test, before its host is looked up."""
    if event == "socket.getaddrinfo" and str(arguments[0]).endswith((".googleapis.com", ".amazonaws.com")):
        pytest.fail(f"The test tried to reach {arguments[0]}.")


sys.addaudithook(refuse_real_stores)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
