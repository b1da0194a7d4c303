"""Locations as strings: absolute local paths, s3://bucket/key and gs://bucket/key."""

import os
import re

from shardwright.storage.errors import UsageError

#: A store is imported on first use, since boto3 takes 0.11 s to load and google-cloud-storage 0.17 s.
#: Each scheme must start with a different letter, because read_spans groups millions of URLs by it.
STORES = {"s3://": "shardwright.storage.s3.store:S3Store", "gs://": "shardwright.storage.gcs.store:GcsStore"}
REMOTE_SCHEMES = tuple(STORES)
_ANY_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# Neither pattern crosses a quote or an escape, so redacted JSON is still JSON.
_URL_USER = re.compile(r"""(?<=://)[^/@\s:"'[\\]*:(?!\d{1,5}/)[^@\s"'\\]*@(?:[^/@\s"'\\]*@)*""")
_SIGNED_QUERY = re.compile(
    r"""(://[^\s"'?\\]+)\?[^\s"'\\]*?(?:signature|credential|token|accesskeyid|googleaccessid|sig)=[^\s"'\\]*""",
    re.IGNORECASE,
)


def is_remote(url: str) -> bool:
    return url.startswith(REMOTE_SCHEMES)


def has_scheme(text: str) -> bool:
    return _ANY_SCHEME.match(text) is not None


def redact(text: str) -> str:
    """Remove passwords and signatures from every URL in the text."""
    if "@" in text:
        text = _URL_USER.sub("", text)
    return _SIGNED_QUERY.sub(r"\1", text) if "?" in text else text


def normalise(location: str | os.PathLike[str]) -> str:
    """The one spelling of a location that a user typed."""
    text = os.fspath(location).removeprefix("file://")
    if not has_scheme(text):
        return os.path.abspath(os.path.expanduser(text))
    if not is_remote(text) or redact(text) != text:
        raise UsageError(
            f"{redact(text)}: give a local path, s3://bucket/key or gs://bucket/key, with no credentials in it."
        )
    return text.rstrip("/")


def join(url: str, *parts: str) -> str:
    return "/".join((url.rstrip("/"), *parts))


def parent(url: str) -> str:
    return url.rpartition("/")[0] or "/"


def name(url: str) -> str:
    return url.rpartition("/")[2]


def contains(folder: str, url: str) -> bool:
    """Whether url is the folder or lies below it. Local links are followed first."""
    if not is_remote(folder) and not is_remote(url):
        folder, url = os.path.realpath(folder), os.path.realpath(url)
    return url == folder or url.startswith(join(folder, ""))


def stays_inside(relative: str) -> bool:
    """Whether a relative path taken from data can safely be put below a folder."""
    return bool(relative) and relative[0] != "/" and "\0" not in relative and ".." not in relative.split("/")
