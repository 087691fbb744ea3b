"""A source behind any other URL that fsspec reads, such as gs://, az://, hf:// or ftp://. It is only read.

Errors never quote the driver, whose messages may hold a password or a signature.
"""

import contextlib
import copy
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, BinaryIO, Self, TypeVar

from shardmill.errors import ConfigError, DamageError, DeniedError, MissingError, TransientError
from shardmill.schema.secrets import with_secrets
from shardmill.storage.folder import FileEntry, Range, ReadOnlyFolder, stamp_of
from shardmill.storage.ranged_stream import open_ranged

T = TypeVar("T")

_EXTRAS = {"gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure", "hf": "hf"}
_VERSIONS = ("generation", "etag", "ETag", "blob_id", "sha", "CRC")
_TIMES = ("mtime", "updated", "last_modified", "LastModified", "modify", "created")
"""What drivers call the two things that show that a file has changed."""
_CHAIN = re.compile(r"(?P<before>(\w+::)*)(?P<link>.*?)(?P<after>::.*)?")
"""In simplecache::zip://photos::gs://bucket/a.zip, the link that paths are added to is zip://photos."""


class DriverFolder(ReadOnlyFolder):
    """The files under a URL, as its fsspec driver gives them. Credentials are the driver's own to find."""

    remote = True

    def __init__(self, location: str, requester_pays: bool = False) -> None:
        bare, whole = _CHAIN.fullmatch(location), _CHAIN.fullmatch(with_secrets(location))
        assert bare and whole
        super().__init__(bare["link"] if bare["link"].endswith("://") else bare["link"].rstrip("/"))
        self._before, self._after = bare["before"], bare["after"] or ""
        self._scheme = self.location.partition("://")[0]
        self._options = {"requester_pays": True} if requester_pays and self._scheme in ("gs", "gcs") else {}
        self._whole_url = whole[0]  # It goes to the workers with this folder, and is in no repr or message.
        self._opening = os.urandom(8).hex()
        self._lock = threading.RLock()
        self._driver: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_lock": None, "_driver": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": threading.RLock()}

    def __repr__(self) -> str:
        return f"Folder({self.url()!r})"

    def url(self, path: str = "") -> str:
        return f"{self._before}{self._link(path)}{self._after}"

    def _link(self, path: str) -> str:
        return self.location + path if self.location.endswith("://") else super().url(path)

    def at(self, location: str) -> Self:
        other = copy.copy(self)
        other.location = location
        return other

    def child(self, path: str) -> Self:
        return self.at(self._link(path))

    def _connect(self) -> Any:
        import fsspec

        for scheme in re.findall(r"(?:^|::)([\w+.-]+)(?=://|::)", self.url()):
            try:
                fsspec.get_filesystem_class(scheme)
            except ImportError as error:
                remedy = f"Run: pip install 'shardmill[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else error
                raise ConfigError(f"{scheme}:// needs a driver that is not installed. {remedy}") from None
            except ValueError:
                raise ConfigError(f"fsspec has no driver for {scheme}://. Check the URL, or install one.") from None
        # A driver keeps its listings, so one that outlived this folder would hide later changes.
        return fsspec.url_to_fs(self._whole_url, skip_instance_cache=True, **self._options)[0]

    def _ask(self, path: str, request: Callable[[Any, str], T]) -> T:
        """Call `request` with the driver and its own name for the path."""
        url = self.url(path)
        try:
            with self._lock:
                driver = self._driver = self._driver or self._connect()
            # Most drivers that are not asynchronous have one connection, which threads must not share.
            with contextlib.nullcontext() if driver.async_impl or self._scheme == "hf" else self._lock:
                return request(driver, driver._strip_protocol(self._link(path)))
        except ConfigError:
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise MissingError(f"{url} is missing.") from None
        except Exception as error:  # Each driver has errors of its own, which do not say whether they will pass.
            if _is_denial(error):
                raise DeniedError(f"Access to {url} is denied. Check the credentials of its driver.") from None
            self._driver = None
            raise TransientError(
                f"Cannot read {url} ({type(error).__name__}). Check the URL, the network and the credentials."
            ) from None

    def read(self, path: str) -> bytes:
        return self._ask(path, lambda driver, name: bytes(driver.cat_file(name)))

    def _read_range(self, wanted: Range) -> bytes:
        path, start, size = wanted
        data = self._ask(path, lambda driver, name: driver.cat_file(name, start=start, end=start + size))
        if len(data) != size:
            raise DamageError(f"{self.url(path)} is cut short: it has no byte {start + len(data):,}.")
        return bytes(data)

    def read_into(self, ranges: Sequence[Range], out: memoryview) -> None:
        data = b"".join(self._read_range(wanted) for wanted in ranges if wanted.size)
        out[: len(data)] = data

    def open(self, path: str) -> BinaryIO:
        return open_ranged(self, path)

    def stat(self, path: str) -> FileEntry | None:
        try:
            info = self._ask(path, lambda driver, name: driver.info(name))
        except MissingError:
            return None
        return self._entry(path, info) if info["type"] != "directory" else None

    def names(self, path: str = "") -> list[str]:
        try:
            top, found = self._ask(path, lambda driver, name: (name, driver.ls(name, detail=False)))
        except MissingError:
            return []
        return sorted({name.rstrip("/").rpartition("/")[2] for name in found if name.strip("/") != top.strip("/")})

    def walk(self, path: str = "") -> Iterator[FileEntry]:
        top, found = self._ask(path, _find)
        for name, info in found.items():
            inner = name.lstrip("/").removeprefix(top.strip("/")).lstrip("/")
            if inner and info["type"] != "directory" and not name.endswith("/"):
                yield self._entry(f"{path}/{inner}" if path else inner, info)

    def _entry(self, path: str, info: dict[str, Any]) -> FileEntry:
        """Where nothing would show a change, each opening of the source has new stamps, and reads it all again."""
        version = next((str(info[key]).strip('"') for key in _VERSIONS if info.get(key)), None)
        modified = next((_timestamp(info[key]) for key in _TIMES if info.get(key)), 0.0)
        if info["type"] != "file":  # A link, whose own size and time say nothing of its target.
            return FileEntry(path, 0, modified, stamp_of(self._opening))
        size = int(info["size"] or 0)
        return FileEntry(path, size, modified, stamp_of(size, version or modified or self._opening))


def _is_denial(error: Exception) -> bool:
    """Whether access was refused. Azure gives a `status_code`, Google a `code` or Forbidden, and FTP 530."""
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return isinstance(error, PermissionError) or status in (401, 403) or str(error).startswith(("Forbidden", "530 "))


def _find(driver: Any, top: str) -> tuple[str, dict[str, Any]]:
    """Every file below. fsspec's own `find` skips a folder that it fails to list, as if its files were gone."""
    import fsspec

    if type(driver).find is not fsspec.AbstractFileSystem.find or driver.async_impl:  # A bucket's, in one listing.
        return top, driver.find(top, detail=True)
    found, folders = {}, [top]
    while folders:
        folder = folders.pop()
        for info in driver.ls(folder, detail=True):
            if info["type"] != "directory":
                found[info["name"]] = info
            elif info["name"].strip("/") != folder.strip("/"):
                folders.append(info["name"])
    return top, found


def _timestamp(value: float | str | datetime) -> float:
    """A time as any driver gives it. FTP's is 20240131235959, and one that cannot be read is none."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(re.sub(r"^(\d{8})(?=\d{6})", r"\1T", value))
    except ValueError:
        return 0.0
    return value.replace(tzinfo=value.tzinfo or UTC).timestamp() if isinstance(value, datetime) else float(value)
