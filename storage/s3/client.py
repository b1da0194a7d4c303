"""The connection to S3: boto3's client, a lean path for GETs, and the meaning of their errors."""

import base64
import hashlib
import math
import os
import re
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

import boto3
from botocore import UNSIGNED, exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.httpsession import get_cert_path
from botocore.loaders import create_loader
from botocore.parsers import ResponseParserError
from botocore.session import get_session
from botocore.utils import get_environ_proxies
from urllib3 import BaseHTTPResponse

from shardwright.storage.remote.connections import Connections, small_body
from shardwright.storage.remote.retries import (
    Failure,
    explain_common,
    missing_bucket,
    network_failure,
    retry_seconds,
    status_failure,
    timeouts,
)
from shardwright.storage.remote.spans import MOST_FETCHES
from shardwright.storage.s3.login import LOG_IN, log_in
from shardwright.storage.tasks import cancellation

_PLAIN_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=.*/\d{8}/([^/]+)/s3/aws4_request")
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")
_FIRST_GET_SECONDS = 2
_IS_UNSIGNED = "shardwright_unsigned"
# botocore's names for the providers that ask a metadata service.
_ROLE_PROVIDERS = ("iam-role", "container-role", "Ec2InstanceMetadata", "EcsContainer")
# It keeps the service model, so that a forked worker need not parse it again: 0.07 s each.
_shared_loader = cache(create_loader)
_CREDENTIAL_CODES = {
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidToken",
    "InvalidTokenId",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
# Answers to a request that has to be signed. A HEAD has only its status, and R2 and KMS call it invalid.
_UNSIGNED_CODES = {"401", "403", "AccessDenied", "AllAccessDisabled", "InvalidArgument", "InvalidRequest"}
_ADVICE = {
    "InvalidObjectState": "Restore the object from its archive storage class first.",
    "NotImplemented": "The store has to support conditional writes and multipart copies.",
    "RequestTimeTooSkewed": "Set this machine's clock.",
}


class _Route(NamedTuple):
    """Where boto3 sends a bucket's GETs, and for which region it signs them, if it does."""

    prefix: str
    region: str
    connections: Connections


class S3Client:
    def __init__(self) -> None:
        session = get_session()
        connect, read = timeouts()
        # The pauses average 0.5 s, 1 s, 2 s and so on, and add up to about retry_seconds().
        self._attempts = 1 + round(math.log2(2 * retry_seconds() + 1))
        config = Config(
            connect_timeout=connect,
            read_timeout=read,
            max_pool_connections=2 * MOST_FETCHES,
            # The standard mode allows a client only some dozens of retries in all, which one outage would use up.
            retries={"mode": "legacy", "total_max_attempts": self._attempts},
            # Uploads carry Content-MD5 instead, which every S3-compatible store understands.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        session.register_component("data_loader", _shared_loader(session.get_config_variable("data_path")))
        self.login = log_in(session)
        try:
            self.boto = boto3.Session(botocore_session=session).client("s3", config=config)
        except ValueError:
            raise Failure("the S3 endpoint or region is not valid", "Check AWS_ENDPOINT_URL and AWS_REGION.") from None
        host = urlsplit(self.boto.meta.endpoint_url).hostname or ""
        self.is_amazon = host.endswith((".amazonaws.com", ".amazonaws.com.cn"))
        bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        self._ca_bundle = get_cert_path(bundle or True)
        self._routes: dict[str, _Route] = {}
        self._first_gets: dict[str, threading.Event] = {}
        self._sent = threading.local()
        self.boto.meta.events.register("before-send.s3.GetObject", self._remember_request)
        self.boto.meta.events.register("before-parse.s3.ListObjectsV2", _parse_objects)
        self.boto.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
        self.boto.meta.events.register_first("needs-retry.s3", self._amend_retries)
        if self.login.found is None:
            self.boto.meta.events.register_first("choose-signer.s3", self._choose_signer)

    @property
    def credentials(self) -> Any:
        return self.login.found

    def get(self, bucket: str, key: str, byte_range: str | None) -> BaseHTTPResponse | None:
        """A bucket's first GET goes through boto3, which finds its endpoint and region. The rest copy that one."""
        if bucket not in self._routes:
            mine = threading.Event()
            first_get = self._first_gets.setdefault(bucket, mine)
            if first_get is mine:
                try:
                    return self._get_by_boto(bucket, key, byte_range)
                finally:
                    mine.set()
            first_get.wait(_FIRST_GET_SECONDS)
        if route := self._routes.get(bucket):
            url = route.prefix + quote(key, safe="/~")
            # Told the host, the signer spares itself a quarter of its work.
            headers = {"Host": route.connections.host} | ({"Range": byte_range} if byte_range else {})
            request = AWSRequest("GET", url, headers)
            if route.region:
                S3SigV4Auth(self.credentials.get_frozen_credentials(), "s3", route.region).add_auth(request)
            response = route.connections.get(url, dict(request.headers.items()))
            if response.status in (200, 206):
                return response
            code = _ERROR_CODE.search(small_body(response))
            if response.status == 416:
                return None
            failure = coded_failure(response.status, code[1] if code else "")
            if failure.missing or failure.transient:
                raise failure
        # Also for any unusual answer: boto3 follows redirects and reads error documents.
        return self._get_by_boto(bucket, key, byte_range)

    def _get_by_boto(self, bucket: str, key: str, byte_range: str | None) -> BaseHTTPResponse | None:
        try:
            reply = self.boto.get_object(Bucket=bucket, Key=key, **({"Range": byte_range} if byte_range else {}))
        except exceptions.ClientError as error:
            failure = _reply_failure(error.response)
            if failure.status == 416:
                return None
            if failure.missing:
                self._learn_route(bucket, key)
            raise failure from None
        self._learn_route(bucket, key)
        # Entering the body gives the urllib3 response inside it, which the caller closes.
        response: BaseHTTPResponse = reply["Body"].__enter__()
        return response

    def _choose_signer(self, event_name: str, context: dict[str, Any], **_: object) -> Any:
        """Sign only writes until credentials are found. None leaves the choice to boto3."""
        operation = event_name.rpartition(".")[2]
        context[_IS_UNSIGNED] = self.credentials is None and operation.startswith(("Get", "Head", "List"))
        if context[_IS_UNSIGNED]:
            return UNSIGNED
        context.setdefault("signing", {})["request_credentials"] = self.login.for_writing()
        return None

    def _amend_retries(
        self, response: Any, caught_exception: Any, attempts: int, operation: Any, request_dict: Any, **_: object
    ) -> Any:
        """Raising ends boto3's retries, a number of seconds asks for one more, and None leaves it to boto3."""
        # Cleaning up after a failure must not keep the user from reading about it.
        gives_up = cancellation().is_set() or (operation.name == "AbortMultipartUpload" and attempts > 2)
        if caught_exception:
            if gives_up or not network_failure(caught_exception).transient:
                raise caught_exception
            return None
        if gives_up and response[0].status_code >= 400:
            raise _reply_failure(response[1])
        if request_dict["context"].get(_IS_UNSIGNED) and response[1].get("Error", {}).get("Code") in _UNSIGNED_CODES:
            self.login.after_refusal()
            return 0
        # 409 is the answer to one of two conditional writes that meet.
        return 1 if response[0].status_code in (408, 409) and attempts < self._attempts else None

    def _remember_request(self, request: Any, **_: object) -> None:
        self._sent.request = request

    def _learn_route(self, bucket: str, key: str) -> None:
        request, path = self._sent.request, quote(key, safe="/~")
        authorization = request.headers.get("Authorization", b"")
        signature = _PLAIN_SIGNATURE.match(
            authorization.decode() if isinstance(authorization, bytes) else authorization
        )
        # Directory buckets and multi-region access points sign in other ways, and stay with boto3.
        if (signature or not authorization) and request.url.endswith(f"/{path}"):
            prefix, region = request.url.removesuffix(path), signature[1] if signature else ""
            if not (known := self._routes.get(bucket)) or known[:2] != (prefix, region):
                proxy = get_environ_proxies(prefix).get(prefix.partition(":")[0])
                self._routes[bucket] = _Route(prefix, region, Connections(prefix, proxy, self._ca_bundle))


def _parse_objects(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """Take a listing's objects out before botocore's own parser sees them, which takes 17 times as long."""
    if response_dict["status_code"] != 200:
        return
    try:
        page = ElementTree.fromstring(response_dict["body"])
    except ElementTree.ParseError:
        return
    contents, key, size, etag = (
        page.tag.removesuffix("ListBucketResult") + name for name in ("Contents", "Key", "Size", "ETag")
    )
    customized_response_dict["Contents"] = [
        {"Key": one.findtext(key), "Size": int(one.findtext(size, 0)), "ETag": one.findtext(etag, "")}
        for one in page.findall(contents)
    ]
    page[:] = [child for child in page if child.tag != contents]
    response_dict["body"] = ElementTree.tostring(page)


def _add_md5(request: Any, **_: object) -> None:
    """S3-compatible stores from before 2025 accept no other checksum on a batch of deletes."""
    if "Content-MD5" not in request.headers:
        request.headers["Content-MD5"] = content_md5(request.body)


def content_md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def coded_failure(status: int, code: str, message: str = "") -> Failure:
    if code == "NoSuchBucket":
        return missing_bucket()
    if code in _CREDENTIAL_CODES:  # Their messages can quote the credentials.
        return Failure(f"the AWS credentials were not accepted ({code})", LOG_IN, status)
    advice = "Check which AWS identity is in use, and its permissions on this bucket." if status == 403 else ""
    words = message if code.isdigit() else f"{code}: {message}".strip(": ")
    failure = status_failure(status, words, _ADVICE.get(code, advice))
    failure.transient |= status == 409 or code in ("BadDigest", "RequestTimeout")
    failure.missing = code == "NoSuchKey"
    return failure


def _reply_failure(reply: Mapping[str, Any]) -> Failure:
    error, status = reply.get("Error", {}), reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return coded_failure(status, error.get("Code") or "", error.get("Message") or "")


def explain(error: Exception) -> Failure | None:
    if isinstance(error, exceptions.ClientError):
        failure = _reply_failure(error.response)
        # The reply to a HEAD has no body and so no code; nor has some stores' reply to a copy.
        is_bare = error.response.get("Error", {}).get("Code") == "404"
        failure.missing |= is_bare and error.operation_name in ("HeadObject", "UploadPartCopy")
        return failure
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError):
        return network_failure(error)
    if isinstance(error, ResponseParserError):
        return Failure("the reply could not be parsed", transient=True)
    if isinstance(error, exceptions.MetadataRetrievalError) or (
        isinstance(error, exceptions.CredentialRetrievalError) and error.kwargs.get("provider") in _ROLE_PROVIDERS
    ):
        return Failure("the metadata service gave no AWS credentials", transient=True)
    if type(error) is RuntimeError and "still expired" in str(error):
        return Failure("the AWS credentials have expired", LOG_IN)
    if isinstance(error, exceptions.ParamValidationError):
        return Failure("this is not a valid bucket and key", "Check the location.")
    if isinstance(error, exceptions.ProfileNotFound):
        return Failure(str(error), "Check AWS_PROFILE.")
    if isinstance(error, exceptions.BotoCoreError):  # Its text can quote the output of a credential helper.
        return Failure(f"the AWS settings or credentials could not be loaded ({type(error).__name__})", LOG_IN)
    return explain_common(error)
