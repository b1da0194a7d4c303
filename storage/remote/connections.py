"""Plain pooled HTTP for GETs, the one request that a build makes by the million.

An 80 kB image takes 0.20 ms of CPU this way, against 0.55 ms through boto3 and 0.52 ms through google-cloud-storage.
A build from S3 by benchmarks/latency.py (3,000 images) takes 1.9 ms of CPU an image, and 2.9 ms through boto3.
"""

import os
import ssl
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse

from shardwright.storage.remote.retries import Failure, timeouts
from shardwright.storage.remote.spans import MOST_FETCHES

_ERROR_BODY_BYTES = 1 << 16


class Connections:
    """Kept-alive connections to one host, by the proxy and with the CA bundle that its client library would use."""

    def __init__(self, url: str, proxy: str | None, ca_bundle: str) -> None:
        parts = urlsplit(url)
        connect, read = timeouts()
        options = {
            "maxsize": 2 * MOST_FETCHES,
            "retries": False,
            "timeout": urllib3.Timeout(connect=connect, read=read),
        }
        # One context for all: loading the certificates for each connection would cost more than the handshake.
        context = _ssl_context(ca_bundle) if parts.scheme == "https" else None
        manager = _proxy_manager(proxy) if proxy else urllib3.PoolManager()
        manager.connection_pool_kw.update(options, ssl_context=context)
        self._pool = manager.connection_from_url(url)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        # A proxy is told the whole URL, unless the request goes through a tunnel.
        self._forwarded = bool(proxy) and context is None
        self.host = parts.netloc.rpartition("@")[2]
        self._headers = {"Host": self.host, "User-Agent": "shardwright"}

    def get(self, url: str, headers: Mapping[str, str]) -> BaseHTTPResponse:
        """Send once. The body of the reply is left unread, and is never decoded."""
        return self._pool.urlopen(
            "GET",
            url if self._forwarded else url.removeprefix(self._origin),
            headers={**self._headers, **headers},
            redirect=False,
            assert_same_host=False,
            preload_content=False,
            decode_content=False,
        )


def small_body(response: BaseHTTPResponse) -> str:
    """The text of a reply that carries no object. Reading it frees the connection."""
    text = response.read(_ERROR_BODY_BYTES).decode(errors="replace")
    response.close()
    return text


def _ssl_context(ca_bundle: str) -> ssl.SSLContext:
    try:
        if os.path.isdir(ca_bundle):
            return ssl.create_default_context(capath=ca_bundle)
        return ssl.create_default_context(cafile=ca_bundle)
    except OSError:
        raise Failure(f"the CA bundle {ca_bundle} cannot be read", "Name a file of PEM certificates.") from None


def _proxy_manager(proxy: str) -> urllib3.ProxyManager:
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    return urllib3.ProxyManager(proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login and unquote(login)))
