"""One request to S3: who signs it, when it has stalled, what its failure means, and for how long it is tried."""

import asyncio
import io
import os
import random
import time
from collections.abc import Awaitable, Callable
from functools import cache, cached_property
from itertools import count
from typing import Any, TypeVar

from shardmill.errors import ConfigError, DamageError, DeniedError, MissingError, StoreError, TransientError

T = TypeVar("T")

CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_FIRST_CONTACT_SECONDS = 8  # An endpoint that has never answered is most likely wrong, but it may be restarting.
_LEAST_TRIES = 3
_BUSY = {"SlowDown", "RequestTimeout", "ConditionalRequestConflict", "IncompleteBody", "BadDigest"}


class ConditionFailed(Exception):
    """A create-only write found the key in use."""


class Unsupported(StoreError):
    """The server does not implement something that the request asked for."""


class Endpoint:
    """The S3 server that the environment names, and what this process has learnt of it."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.timeout = _seconds(environment, "SHARDMILL_S3_TIMEOUT", 15)
        self._patience = _seconds(environment, "SHARDMILL_S3_PATIENCE", 60)
        self.has_answered = False
        self._anonymous = False

    @cached_property
    def _signed(self) -> Any:
        return self._client(anonymous=False)

    @cached_property
    def _unsigned(self) -> Any:
        return self._client(anonymous=True)

    def _client(self, anonymous: bool) -> Any:
        import s3fs

        client = s3fs.S3FileSystem(
            anon=anonymous,
            skip_instance_cache=True,
            use_listings_cache=False,
            config_kwargs={"retries": {"total_max_attempts": 1}, "max_pool_connections": 64},
        )
        client.retries, client.connect_timeout, client.read_timeout = 1, min(3, self.timeout), self.timeout
        return client

    def request(self, url: str, send: Callable[[Any], Awaitable[T]]) -> T:
        """What `send` gets with an s3fs client. Passing faults are tried again, for long enough to span a restart."""
        from fsspec.asyn import sync

        started = time.monotonic()
        for attempt in count(1):
            client = self._unsigned if self._anonymous else self._signed
            try:
                result: T = sync(client.loop, send, client)
            except Exception as error:
                cause, waited = self._transient_cause(error, url), time.monotonic() - started
                patience = self._patience if self.has_answered else min(self._patience, _FIRST_CONTACT_SECONDS)
                if attempt >= _LEAST_TRIES and waited >= patience:
                    raise TransientError(
                        f"S3 gave no usable answer for {url} in {waited:.0f} s: {cause}. Check the network and the "
                        "endpoint (AWS_ENDPOINT_URL)."
                    ) from None
                time.sleep(min(2.0, 0.05 * 2 ** min(attempt, 6)) * random.uniform(0.5, 1))
            else:
                self.has_answered = True
                return result
        raise AssertionError("unreachable")

    def _transient_cause(self, error: Exception, url: str) -> str:
        """Raise if another try cannot help. The server's own words are left out: they may hold keys."""
        origin = error.__cause__ if hasattr(error.__cause__, "response") else error
        response, kind = getattr(origin, "response", None), type(origin).__name__
        if kind == "NoCredentialsError":  # A public bucket needs none.
            self._anonymous = True
            return "no credentials"
        if "Credential" in kind or "Profile" in kind or "Token" in kind:
            raise StoreError(f"No usable AWS credentials for {url} ({kind}). {CREDENTIALS}") from None
        if isinstance(origin, ValueError) or "ParamValidation" in (kind + type(error.__cause__).__name__):
            raise ConfigError(f"Cannot use {url}: check the bucket's name and AWS_ENDPOINT_URL.") from None
        if not isinstance(response, dict) or "Error" not in response:
            if "Connect" in kind and kind != "ConnectionClosedError":
                return "cannot connect"
            self.has_answered = True
            return f"it stalled for {self.timeout:g} s" if "Timeout" in kind else kind
        self.has_answered = True
        code = response["Error"].get("Code", "")
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        if refusal := self._refusal(status, code, url):
            raise refusal from None
        return f"HTTP {status}, {code}"

    def _refusal(self, status: int, code: str, url: str) -> Exception | None:
        if code == "NoSuchBucket":
            return StoreError(f"The bucket {url.split('/')[2]} does not exist. Create it, or fix {url}.")
        if status == 404:
            return MissingError(f"{url} is missing.")
        if status == 412:
            return ConditionFailed()
        if status == 416:
            return DamageError(f"{url} is cut short.")
        if status in (401, 403) and self._anonymous:
            return DeniedError(f"No AWS credentials were found, and S3 denied access to {url} without. {CREDENTIALS}")
        if status in (401, 403):
            payer = " A source in a requester-pays bucket needs download.requester_pays." * (code == "AccessDenied")
            return DeniedError(f"S3 denied access to {url} ({code}). {CREDENTIALS}{payer}")
        if status in (501, 507) or (status < 500 and status not in (408, 429) and code not in _BUSY):
            kind = Unsupported if status == 501 else StoreError
            return kind(f"S3 refused a request for {url}: HTTP {status}, {code}.")
        return None


def current_endpoint() -> Endpoint:
    """One for each set of credentials that the process has had. A forked process cannot use its parent's."""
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
