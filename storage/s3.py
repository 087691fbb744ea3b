"""A folder in S3. Nothing is cached."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, BinaryIO, Self

from shardmill.errors import (
    ConfigError,
    DamageError,
    DeniedError,
    MissingError,
    ShardmillError,
    StoreError,
    TransientError,
)
from shardmill.storage.folder import Bytes, FileEntry, Folder, Range, stamp_of, temporary_name
from shardmill.storage.local import explained
from shardmill.storage.ranged_stream import open_ranged
from shardmill.storage.s3_credentials import CREDENTIALS, Loan
from shardmill.storage.s3_requests import ConditionFailed, Endpoint, Unsupported, WatchedUpload, current_endpoint

_PART_BYTES, _MOST_PARTS = 64 << 20, 10_000


class S3Folder(Folder):
    """The keys under `s3://bucket/prefix`, as a `Folder`.

    It lists nothing outside `prefix/`, so a policy that allows only `prefix/*` is enough.
    """

    remote = True
    _pinned: Endpoint | None = None

    def __init__(self, location: str, requester_pays: bool = False) -> None:
        super().__init__(location.rstrip("/"))
        self._bucket, _, self._prefix = location.removeprefix("s3://").rstrip("/").partition("/")
        if not self._bucket or "@" in self._bucket or ":" in self._bucket:
            raise ConfigError(f"An S3 location is s3://bucket/prefix, with no credentials. {CREDENTIALS}")
        self._requester_pays = requester_pays

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        """A worker's first request may meet a restart, so it is told that the endpoint has answered before."""
        return self.__dict__, current_endpoint().has_answered

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        self.__dict__.update(state[0])
        current_endpoint().has_answered |= state[1]

    def at(self, location: str) -> Self:
        return type(self)(location, self._requester_pays)

    def pinned(self) -> Self:
        other = self.at(self.location)
        other._pinned = current_endpoint()
        return other

    def _key(self, path: str) -> str:
        return "/".join(part for part in (self._prefix, path) if part)

    def _call(self, method: str, path: str, body: bytes | None = None, **arguments: Any) -> Any:
        """The reply to one request. If it has a `Body`, that is bytes."""
        endpoint = self._pinned or current_endpoint()
        arguments |= {"Bucket": self._bucket} | ({"RequestPayer": "requester"} if self._requester_pays else {})

        async def send(client: Any) -> Any:
            if body is not None:
                upload = WatchedUpload(body)
                return await upload.sent_by(client._call_s3(method, Body=upload, **arguments), endpoint.timeout)
            reply = await client._call_s3(method, **arguments)
            return reply | {"Body": await _drain(reply["Body"])} if "Body" in reply else reply

        return endpoint.request(self.url(path), send)

    def _get(self, path: str, **arguments: Any) -> Any:
        try:  # Not cat_file: it would take "?versionId=" in a user's key for a version.
            return self._call("get_object", path, Key=self._key(path), **arguments)
        except DeniedError:
            if self._listed(path) is None:
                raise MissingError(f"{self.url(path)} is missing.") from None
            raise

    def _listed(self, path: str) -> FileEntry | None:
        """A file's entry, found by listing.

        A policy that lists only a prefix may deny a missing key, which a listing tells from a forbidden one.
        """
        found = self._call("list_objects_v2", path, Prefix=self._key(path), MaxKeys=1).get("Contents", [])
        return _entry(path, found[0]) if found and found[0]["Key"] == self._key(path) else None

    def read(self, path: str) -> bytes:
        return bytes(self._get(path)["Body"])

    def read_stamped(self, path: str) -> tuple[bytes, str | None]:
        reply = self._get(path)
        return reply["Body"], _stamp(len(reply["Body"]), reply.get("ETag", ""))

    def read_into(self, ranges: Sequence[Range], out: memoryview) -> None:
        def fill(wanted: Range, at: int) -> None:
            path, offset, size = wanted
            data = self._get(path, Range=f"bytes={offset}-{offset + size - 1}")["Body"] if size else b""
            if len(data) != size:
                raise DamageError(f"{self.url(path)} is cut short: it has no byte {offset + len(data):,}.")
            out[at : at + size] = data

        if len(ranges) == 1:
            fill(ranges[0], 0)
            return
        places = accumulate((wanted.size for wanted in ranges), initial=0)
        list(self.fetch_each(lambda pair: fill(*pair), zip(ranges, places, strict=False)))

    def open(self, path: str) -> BinaryIO:
        return open_ranged(self, path)

    def write(self, path: str, *chunks: Bytes, durable: bool = True) -> None:
        views = [memoryview(chunk).cast("B") for chunk in chunks if len(chunk)]
        *starts, total = accumulate(map(len, views), initial=0)

        def read(offset: int, size: int) -> bytes:
            cuts = ((view, offset - start) for view, start in zip(views, starts, strict=True))
            return b"".join(view[max(0, at) : max(0, at + size)] for view, at in cuts)

        self._upload(path, total, read)

    def copy_in(self, path: str, file: Path) -> None:
        with explained("read", str(file)), file.open("rb") as source:
            self._upload(path, file.stat().st_size, lambda _, size: source.read(size))

    def _upload(self, path: str, total: int, read: Callable[[int, int], bytes]) -> None:
        """Upload in parts, which `read` gives by offset and size. AWS takes no more than 5 GB in one request."""
        key, size = self._key(path), max(_PART_BYTES, -(-total // _MOST_PARTS))
        if total <= size:
            self._call("put_object", path, read(0, total), Key=key)
            return
        token = os.urandom(16).hex()
        begun = self._call("create_multipart_upload", path, Key=key, Metadata={"writer": token})
        upload = {"Key": key, "UploadId": begun["UploadId"]}
        try:
            parts = []
            for number, offset in enumerate(range(0, total, size), start=1):
                stored = self._call("upload_part", path, read(offset, size), PartNumber=number, **upload)
                parts.append({"PartNumber": number, "ETag": stored["ETag"]})
            self._call("complete_multipart_upload", path, MultipartUpload={"Parts": parts}, **upload)
        except BaseException as error:
            if isinstance(error, MissingError):  # The upload is gone, as it is once it is complete.
                if self.stat(path) and self._was_written_by(token, path):
                    return
                raise TransientError(f"S3 dropped the unfinished upload of {self.url(path)}.") from None
            with contextlib.suppress(ShardmillError):  # Its parts cost money, and no listing shows them.
                self._call("abort_multipart_upload", path, **upload)
            raise

    def create(self, path: str, data: bytes) -> bool:
        token = os.urandom(16).hex()
        try:
            self._call("put_object", path, data, Key=self._key(path), IfNoneMatch="*", Metadata={"writer": token})
        except ConditionFailed:
            return self._was_written_by(token, path)
        return True

    def _was_written_by(self, token: str, path: str) -> bool:
        """Whether a file has this write's token. An earlier try may have been stored although its reply was lost."""
        return token in self._call("head_object", path, Key=self._key(path))["Metadata"].values()

    def stat(self, path: str) -> FileEntry | None:
        if not self._key(path):
            return None
        try:
            reply = self._call("head_object", path, Key=self._key(path))
        except MissingError:
            return None
        except DeniedError:
            return self._listed(path)
        return _entry(path, reply | {"Size": reply["ContentLength"]})

    def _pages(self, path: str, **arguments: Any) -> Iterator[Any]:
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

    def walk(self, path: str = "") -> Iterator[FileEntry]:
        skip = len(self._prefix) + 1 if self._prefix else 0
        for page in self._pages(path):
            for found in page.get("Contents", []):
                if not found["Key"].endswith("/"):
                    yield _entry(found["Key"][skip:], found)

    def delete(self, paths: Iterable[str]) -> None:
        list(self.fetch_each(lambda path: self._call("delete_object", path, Key=self._key(path)), paths))

    def refresh(self, path: str, data: bytes) -> None:
        if self._call("put_object", path, data, Key=self._key(path)).get("VersionId"):
            self._delete_past(path)

    def discard(self, path: str) -> None:
        if self._call("delete_object", path, Key=self._key(path)).get("DeleteMarker"):
            self._delete_past(path)

    def _delete_past(self, path: str) -> None:
        """Delete a file's earlier versions, and then the markers that hide them. Where that is refused, they stay."""
        key = self._key(path)
        try:
            page = self._call("list_object_versions", path, Prefix=key)
            past = [version for version in page.get("Versions", []) if not version["IsLatest"]]
            past += [] if page.get("IsTruncated") else page.get("DeleteMarkers", [])
            for version in past:
                if version["Key"] == key:
                    self._call("delete_object", path, Key=key, VersionId=version["VersionId"])
        except StoreError:
            return

    def check_writable(self) -> None:
        self._call("list_objects_v2", "", Prefix=f"{self._prefix}/".lstrip("/"), MaxKeys=1)

    def check_create_only(self) -> None:
        probe = f"work/{temporary_name()}"
        try:  # Three times, since a gc may free the probe between two of them.
            refused = not all(self.create(probe, b"probe") for _ in range(3))
        except Unsupported:
            refused = False
        self.delete([probe])
        if not refused:
            raise StoreError(
                f"The S3 server of {self.url()} does not honour If-None-Match, so one writer could replace another's "
                "version. Upgrade the server, or keep the store on a disk."
            )


def _with_loan(folder: S3Folder) -> tuple[Any, ...]:
    """A folder as it is pickled for a child process.

    Keys go along only on a pipe to a child process, and into no pickle that may be stored or sent elsewhere.
    """
    endpoint = current_endpoint()
    return _borrowing, (endpoint.stamp, endpoint.credentials.lend()), folder.__getstate__()


def _borrowing(stamp: str, loan: Loan | None) -> S3Folder:
    endpoint = current_endpoint()
    if loan and stamp == endpoint.stamp:
        endpoint.credentials.borrow(loan)
    return S3Folder.__new__(S3Folder)


ForkingPickler.register(S3Folder, _with_loan)


async def _drain(body: Any) -> bytes:
    """A reply's bytes. Its stream belongs to the client's event loop, and can be read only there."""
    try:
        return await body.read()
    finally:
        body.close()


def _entry(path: str, found: dict[str, Any]) -> FileEntry:
    return FileEntry(path, found["Size"], found["LastModified"].timestamp(), _stamp(found["Size"], found["ETag"]))


def _stamp(size: int, etag: str) -> str:
    """A file's stamp. Some servers quote an ETag in a header and not in a listing."""
    return stamp_of(size, etag.removeprefix("W/").strip('"'))
