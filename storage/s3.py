"""A folder in S3. Every call is one request, retried within bounds; nothing is cached."""

import io
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, count
from typing import Any, BinaryIO, TypeVar

from shardmill.errors import ConfigError, DamageError, MissingError, StoreError, TransientError
from shardmill.storage.folder import Bytes, Entry, Folder, Range, stamp_of

T = TypeVar("T")

_TRIES = 8
_TRIES_TO_CONNECT = 3  # An endpoint that has never answered is most likely wrong, not busy.
_BUSY = {"SlowDown", "RequestTimeout", "ConditionalRequestConflict", "IncompleteBody", "BadDigest"}
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_answered: set[int] = set()


class _Taken(Exception):
    """A create-only write found the key in use."""


@cache
def _connect(process: int, environment: tuple[tuple[str, str], ...]) -> Any:
    """One client for each set of credentials that the process has had. A forked process cannot use its parent's."""
    import s3fs

    timeout = float(dict(environment).get("SHARDMILL_S3_TIMEOUT", 15))
    client = s3fs.S3FileSystem(
        skip_instance_cache=True,
        use_listings_cache=False,
        config_kwargs={"retries": {"total_max_attempts": 1}, "max_pool_connections": 64},
    )
    client.retries, client.connect_timeout, client.read_timeout = 1, min(3, timeout), timeout
    return client


def _client() -> Any:
    names = [name for name in os.environ if name.startswith(("AWS_", "SHARDMILL_S3_"))]
    return _connect(os.getpid(), tuple((name, os.environ[name]) for name in sorted(names)))


class S3Folder(Folder):
    """The keys under `s3://bucket/prefix`, as a `Folder`."""

    remote = True

    def __init__(self, location: str) -> None:
        super().__init__(location.rstrip("/"))
        self._bucket, _, self._prefix = location.removeprefix("s3://").rstrip("/").partition("/")
        if not self._bucket or "@" in self._bucket or ":" in self._bucket:
            raise ConfigError(f"An S3 location is s3://bucket/prefix, with no credentials. {_CREDENTIALS}")

    def _key(self, path: str) -> str:
        return "/".join(part for part in (self._prefix, path) if part)

    def _retried(self, path: str, request: Callable[[Any], T]) -> T:
        for attempt in count(1):
            client = _client()
            try:
                result = request(client)
            except Exception as error:
                cause = self._transient_cause(error, path, client)
                if attempt >= (_TRIES if id(client) in _answered else _TRIES_TO_CONNECT):
                    raise TransientError(
                        f"S3 gave no usable answer for {self.url(path)} in {attempt} tries: {cause}. "
                        "Check the network and the endpoint (AWS_ENDPOINT_URL)."
                    ) from None
                time.sleep(min(2.0, 0.05 * 2**attempt) * random.uniform(0.5, 1))
            else:
                _answered.add(id(client))
                return result
        raise AssertionError("unreachable")

    def _transient_cause(self, error: Exception, path: str, client: Any) -> str:
        """Raise if another try cannot help. The server's own words are left out: they may hold keys."""
        origin = error.__cause__ if hasattr(error.__cause__, "response") else error
        response = getattr(origin, "response", None)
        kind, url = type(origin).__name__, self.url(path)
        if "Credential" in kind or "Profile" in kind or "Token" in kind:
            raise StoreError(f"No usable AWS credentials for {url} ({kind}). {_CREDENTIALS}") from None
        if isinstance(origin, ValueError) or "ParamValidation" in (kind + type(error.__cause__).__name__):
            raise ConfigError(f"Cannot use {url}: check the bucket's name and AWS_ENDPOINT_URL.") from None
        if not isinstance(response, dict) or "Error" not in response:
            if "Connect" not in kind or kind == "ConnectionClosedError":
                _answered.add(id(client))
            return "cannot connect" if id(client) not in _answered else kind
        _answered.add(id(client))
        code = response["Error"].get("Code", "")
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        if code == "NoSuchBucket":
            raise StoreError(f"The bucket {self._bucket} does not exist. Create it, or fix {url}.") from None
        if status == 404:
            raise MissingError(f"{url} is missing.") from None
        if status == 412:
            raise _Taken from None
        if status == 416:
            raise DamageError(f"{url} is cut short.") from None
        if status in (401, 403):
            raise StoreError(f"S3 denied access to {url} ({code}). {_CREDENTIALS}") from None
        if status == 507 or (status < 500 and status not in (408, 429) and code not in _BUSY):
            raise StoreError(f"S3 refused a request for {url}: HTTP {status}, {code}.") from None
        return f"HTTP {status}, {code}"

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        return self._retried(path, lambda client: client.call_s3(method, Bucket=self._bucket, **arguments))

    def _get(self, path: str, **arguments: str) -> bytes:
        from fsspec.asyn import sync

        # Not cat_file: it would take "?versionId=" in a user's key for a version.
        def fetch(client: Any) -> bytes:
            reply = client.call_s3("get_object", Bucket=self._bucket, Key=self._key(path), **arguments)
            return sync(client.loop, _drain, reply["Body"])

        return self._retried(path, fetch)

    def read(self, path: str) -> bytes:
        return self._get(path)

    def read_into(self, ranges: Sequence[Range], out: memoryview) -> None:
        def fill(wanted: Range, at: int) -> None:
            path, offset, size = wanted
            data = self._get(path, Range=f"bytes={offset}-{offset + size - 1}") if size else b""
            if len(data) != size:
                raise DamageError(f"{self.url(path)} is cut short: it has no byte {offset + len(data):,}.")
            out[at : at + size] = data

        if len(ranges) == 1:
            fill(ranges[0], 0)
            return
        places = accumulate((wanted.size for wanted in ranges), initial=0)
        list(self.fetch_each(lambda pair: fill(*pair), zip(ranges, places, strict=False)))

    def open(self, path: str) -> BinaryIO:
        entry = self.stat(path)
        if entry is None:
            raise MissingError(f"{self.url(path)} is missing.")
        return io.BufferedReader(_RangedStream(self, entry), buffer_size=4 << 20)

    def write(self, path: str, *chunks: Bytes, durable: bool = True) -> None:
        self._call("put_object", path, Key=self._key(path), Body=b"".join(chunks))

    def create(self, path: str, data: bytes) -> bool:
        token = os.urandom(16).hex()
        key = self._key(path)
        try:
            self._call("put_object", path, Key=key, Body=data, IfNoneMatch="*", Metadata={"writer": token})
        except _Taken:
            # An earlier try may have been stored although its reply was lost.
            stored = self._call("head_object", path, Key=key)["Metadata"]
            return token in stored.values()
        return True

    def stat(self, path: str) -> Entry | None:
        if not self._key(path):
            return None
        # A listing, unlike HEAD, tells a missing bucket and wrong credentials from a missing key.
        found = self._call("list_objects_v2", path, Prefix=self._key(path), MaxKeys=1).get("Contents", [])
        return _entry(path, found[0]) if found and found[0]["Key"] == self._key(path) else None

    def _pages(self, path: str, **arguments: str) -> Iterator[Any]:
        prefix = f"{self._key(path)}/".lstrip("/")
        while True:
            page = self._call("list_objects_v2", path, Prefix=prefix, **arguments)
            yield page
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def names(self, path: str = "") -> list[str]:
        keys = []
        for page in self._pages(path, Delimiter="/"):
            keys += [found["Key"] for found in page.get("Contents", [])]
            keys += [found["Prefix"][:-1] for found in page.get("CommonPrefixes", [])]
        return sorted({key.rpartition("/")[2] for key in keys} - {""})

    def walk(self, path: str = "") -> Iterator[Entry]:
        skip = len(self._prefix) + 1 if self._prefix else 0
        for page in self._pages(path):
            for found in page.get("Contents", []):
                if not found["Key"].endswith("/"):
                    yield _entry(found["Key"][skip:], found)

    def delete(self, paths: Iterable[str]) -> None:
        list(self.fetch_each(lambda path: self._call("delete_object", path, Key=self._key(path)), paths))

    def check_writable(self) -> None:
        self._call("list_objects_v2", "", Prefix=self._prefix, MaxKeys=1)


async def _drain(body: Any) -> bytes:
    """A reply's bytes. Its stream belongs to the client's event loop, and can be read only there."""
    try:
        return await body.read()
    finally:
        body.close()


def _entry(path: str, found: dict[str, Any]) -> Entry:
    return Entry(path, found["Size"], found["LastModified"].timestamp(), stamp_of(found["Size"], found["ETag"]))


class _RangedStream(io.RawIOBase):
    """A seekable stream over one object, which fetches each range as it is read."""

    def __init__(self, folder: Folder, entry: Entry) -> None:
        self._folder, self._entry, self._at = folder, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._entry.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._entry.size - self._at))
        self._folder.read_into([Range(self._entry.path, self._at, size)], memoryview(buffer))
        self._at += size
        return size

    def readall(self) -> bytes:
        return self.read(max(0, self._entry.size - self._at)) or b""
