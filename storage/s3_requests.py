"""One request to S3: who signs it, when it has stalled, what its failure means, and for how long it is tried."""

import asyncio
import io
import os
import random
import ssl
import time
from collections.abc import Awaitable, Callable
from functools import cache, lru_cache
from itertools import count
from typing import Any, TypeVar

from shardmill.errors import ConfigError, DamageError, DeniedError, MissingError, StoreError, TransientError
from shardmill.storage.folder import stamp_of
from shardmill.storage.s3_credentials import CREDENTIALS, AccessKeys, Credentials, ProviderAway

T = TypeVar("T")

_FIRST_CONTACT_SECONDS = 8  # An endpoint that has never answered is most likely wrong, but it may be restarting.
_LEAST_TRIES = 3
_BUSY = {"SlowDown", "RequestTimeout", "ConditionalRequestConflict", "IncompleteBody", "BadDigest"}
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
_PUBLIC_SECONDS = 30  # A public bucket may deny each missing key, which is not worth a search for credentials each.
_REGION = "its bucket is in another region. Set AWS_DEFAULT_REGION to the bucket's."
_EXPIRED = "the temporary credentials have expired. Renew them, and AWS_SESSION_TOKEN with them."
_CAUSES = {
    "RequestTimeTooSkewed": "this machine's clock differs from the server's by more than 15 minutes. Set the clock.",
    "InvalidObjectState": "it is archived. Restore it, and keep lifecycle rules from archiving what is still read.",
    "ExpiredToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "AuthorizationHeaderMalformed": _REGION,
    "IllegalLocationConstraintException": _REGION,
    "PermanentRedirect": _REGION,
}
"""Refusals that have nothing to do with who asks, though some come as a 403."""


class ConditionFailed(Exception):
    """A create-only write found the key in use."""


class Unsupported(StoreError):
    """The server does not implement something that the request asked for."""


class _PassingFault(Exception):
    """A fault that another try may not meet."""


class _Unsigned(DeniedError):
    """A request was denied that had no signature."""


class Endpoint:
    """The S3 server that the environment names, and what this process has learnt of it."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.timeout = _seconds(environment, "SHARDMILL_S3_TIMEOUT", 15)
        self._patience = _seconds(environment, "SHARDMILL_S3_PATIENCE", 60)
        self.has_answered = False
        self.credentials = Credentials()
        self.stamp = stamp_of(environment)
        self._is_public = False
        self._client = lru_cache(maxsize=2)(self._new_client)

    def _new_client(self, keys: AccessKeys | None) -> Any:
        import s3fs

        if (bundle := os.environ.get("AWS_CA_BUNDLE")) and not os.path.isfile(bundle):
            raise ConfigError(f"AWS_CA_BUNDLE names {bundle}, which is no file.")

        client = s3fs.S3FileSystem(
            **({"key": keys.access, "secret": keys.secret, "token": keys.token} if keys else {"anon": True}),
            skip_instance_cache=True,
            use_listings_cache=False,
            config_kwargs={"retries": {"total_max_attempts": 1}, "max_pool_connections": 64},
        )
        client.retries, client.connect_timeout, client.read_timeout = 1, min(3, self.timeout), self.timeout
        return client

    def request(self, url: str, send: Callable[[Any], Awaitable[T]]) -> T:
        """What `send` gets with an s3fs client. Passing faults are tried again, for long enough to span a restart."""
        started = time.monotonic()
        for attempt in count(1):
            try:
                return self._try(url, send)
            except (_PassingFault, ProviderAway) as fault:
                waited, of_s3 = time.monotonic() - started, isinstance(fault, _PassingFault)
                limit = _FIRST_CONTACT_SECONDS if of_s3 and not self.has_answered else self._patience
                if attempt >= _LEAST_TRIES and waited >= min(limit, self._patience):
                    raise TransientError(
                        f"S3 gave no usable answer for {url} in {waited:.0f} s: {fault}. Check the network and the "
                        "endpoint (AWS_ENDPOINT_URL)."
                        if of_s3
                        else f"The provider of AWS credentials gave none for {url} in {waited:.0f} s. Check that this "
                        "machine or container has a role, and can reach what gives out its keys."
                    ) from None
            time.sleep(min(2.0, 0.05 * 2 ** min(attempt, 6)) * random.uniform(0.5, 1))
        raise AssertionError("unreachable")

    def _try(self, url: str, send: Callable[[Any], Awaitable[T]]) -> T:
        from fsspec.asyn import sync

        keys = self.credentials.keys()
        client, started = self._client(keys), time.monotonic()
        try:
            result: T = sync(client.loop, send, client)
        except Exception as error:
            failure = self._failure(error, url, signed=keys is not None)
        else:
            self.has_answered = True
            self._is_public |= keys is None
            return result
        if isinstance(failure, _Unsigned) and self.credentials.search(started - _PUBLIC_SECONDS * self._is_public):
            return self._try(url, send)
        raise failure

    def _failure(self, error: Exception, url: str, signed: bool) -> Exception:
        """What an error means. The server's own words are left out: they may hold keys."""
        origin = error.__cause__ if hasattr(error.__cause__, "response") else error
        response, kind = getattr(origin, "response", None), type(origin).__name__
        if refusal := _tls_refusal(error, url):
            return refusal
        if isinstance(origin, ValueError) or "ParamValidation" in (kind + type(error.__cause__).__name__):
            return ConfigError(f"Cannot use {url}: check the bucket's name and AWS_ENDPOINT_URL.")
        if not isinstance(response, dict) or "Error" not in response:
            if "Connect" in kind and kind != "ConnectionClosedError":
                return _PassingFault("cannot connect")
            self.has_answered = True
            return _PassingFault(f"it stalled for {self.timeout:g} s" if "Timeout" in kind else kind)
        self.has_answered = True
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        return _meaning(status, response["Error"].get("Code", ""), url, signed)


def _meaning(status: int, code: str, url: str, signed: bool) -> Exception:
    if code == "NoSuchBucket":
        return StoreError(f"The bucket {url.split('/')[2]} does not exist. Create it, or fix {url}.")
    if code in _CAUSES:
        return StoreError(f"S3 refused a request for {url} ({code}): {_CAUSES[code]}")
    if status == 404:
        return MissingError(f"{url} is missing.")
    if status == 412:
        return ConditionFailed()
    if status == 416:
        return DamageError(f"{url} is cut short.")
    if not signed and (status in (401, 403) or code == "InvalidArgument"):  # The last is for an object under KMS.
        return _Unsigned(f"No AWS credentials were found, and S3 denied access to {url} without. {CREDENTIALS}")
    if status in (401, 403):
        payer = " A source in a requester-pays bucket needs download.requester_pays." * (code == "AccessDenied")
        return DeniedError(f"S3 denied access to {url} ({code}). {CREDENTIALS}{payer}")
    if status in (501, 507) or (status < 500 and status not in (408, 429) and code not in _BUSY):
        kind = Unsupported if status == 501 else StoreError
        return kind(f"S3 refused a request for {url}: HTTP {status}, {code}.")
    return _PassingFault(f"HTTP {status}, {code}")


def _tls_refusal(error: BaseException | None, url: str) -> StoreError | None:
    """OpenSSL's refusal, if that is the cause. Three libraries wrap it, each in its own error."""
    while error is not None:
        if reason := isinstance(error, ssl.SSLCertVerificationError) and getattr(error, "verify_message", None):
            return StoreError(
                f"The certificate of the S3 server of {url} is not trusted ({reason.rstrip('.')}). If it is from an "
                "authority of your own, name that one's PEM file in AWS_CA_BUNDLE."
            )
        if isinstance(error, ssl.SSLError) and getattr(error, "reason", None) in _NOT_TLS:
            return StoreError(f"The S3 server of {url} does not speak TLS. Begin AWS_ENDPOINT_URL with http://.")
        error = error.__cause__ or error.__context__
    return None


def current_endpoint() -> Endpoint:
    """The endpoint for the process's present credentials. A forked process cannot use its parent's."""
    names = [name for name in os.environ if name.startswith(("AWS_", "SHARDMILL_S3_"))]
    return _endpoint_for(os.getpid(), tuple((name, os.environ[name]) for name in sorted(names)))


@cache
def _endpoint_for(process: int, environment: tuple[tuple[str, str], ...]) -> Endpoint:
    return Endpoint(dict(environment))


def _seconds(environment: dict[str, str], name: str, default: float) -> float:
    try:
        return float(environment.get(name) or default)
    except ValueError:
        raise ConfigError(f"{name} should be a number of seconds, not {environment[name]!r}.") from None


class WatchedUpload(io.BytesIO):
    """A request's body, which notices when the connection stops taking it.

    aiohttp's own timer starts only once the body is sent, and a limit on the whole would end a slow upload too.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._last_read = time.monotonic()

    def read(self, size: int | None = -1) -> bytes:
        self._last_read = time.monotonic()
        return super().read(size)

    async def sent_by(self, request: Awaitable[T], stall_seconds: float) -> T:
        """The reply to the request that has this body, or TimeoutError."""
        sending = asyncio.ensure_future(request)
        while not (await asyncio.wait([sending], timeout=stall_seconds / 4))[0]:
            # After the last read, the socket's buffer must still drain and the reply must come.
            if time.monotonic() - self._last_read > 2 * stall_seconds:
                sending.cancel()
                raise TimeoutError
        return sending.result()
