"""Download one file. It has its final name only once it is whole and has passed its checksum.

Errors never quote the HTTP library, whose messages hold the URL's query.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from filelock import FileLock
from yarl import URL

from shardmill import __version__
from shardmill.errors import DataError
from shardmill.execution.progress import advance, log
from shardmill.schema.secrets import with_secrets
from shardmill.schema.settings import DownloadSettings
from shardmill.storage.local import explained

T = TypeVar("T")

_MOST_REDIRECTS, _LONGEST_HEADER = 30, 1 << 16
_FAULTS = (aiohttp.ClientError, TimeoutError, ValueError)


class _FailedTry(Exception):
    """One try failed, and another may not."""


class NotFound(DataError):
    """The server has no such file."""


def download(url: str, target: Path, sha256: str | None, settings: DownloadSettings) -> None:
    """Bring `target` up to date. Without a checksum, the server is asked whether the file has changed."""
    with explained("write", str(target)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if not (sha256 and target.exists() and sha256_of(target) == sha256.lower()):
                _FileDownload(url, target, sha256, settings).run()


def etag_kept(url: str, target: Path) -> str | None:
    """The ETag that came with the file at `target`."""
    return _FileDownload(url, target, None, DownloadSettings()).noted().get("whole")


def etag_served(url: str, settings: DownloadSettings) -> str | None:
    """The file's ETag today, if the server gives one. It asks for a byte, since a signed URL may allow only GET."""

    async def ask() -> str | None:
        async with _reply_to(url, {"Range": "bytes=0-0"}, settings.timeout) as reply:
            return reply.headers.get("ETag") if reply.ok else None

    try:
        return _awaited(ask())
    except _FAULTS:  # The download that follows will try again, and say what is wrong.
        return None


def url_as_given(text: str) -> URL:
    """A URL for a request. Spelling a signed one anew would break its signature."""
    return URL(text, encoded=text.isascii() and " " not in text)


def sha256_of(path: Path) -> str:
    """A file's SHA-256, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _FileDownload:
    """One file's download: its tries, and the partial file that they add to."""

    def __init__(self, url: str, target: Path, sha256: str | None, settings: DownloadSettings) -> None:
        self._url, self._target, self._sha256, self._settings = url, target, sha256, settings
        self._partial = target.with_name(f".{target.name}.part")
        self._notes = target.with_name(f".{target.name}.json")
        self._request = hashlib.sha256(with_secrets(url).encode()).hexdigest()

    def run(self) -> None:
        """Try until the file is whole, or `download.retries` tries in a row have brought nothing new."""
        failures, furthest = 0, self._have()
        while True:
            try:
                return _awaited(self._try())
            except _FailedTry as failure:
                cause = str(failure)
            except _FAULTS as error:
                cause = _cause(error, self._settings.timeout)
            failures = 0 if self._have() > furthest else failures + 1
            furthest = max(furthest, self._have())
            if failures > self._settings.retries:
                raise DataError(
                    f"Cannot download {self._url}: {cause}. Run the command again to resume. On a closed "
                    "network, give a local copy as the source, or set download.mirror for a catalog name."
                )
            log.warning("%s: %s. Trying again.", self._url, cause)
            time.sleep(min(10, 0.2 * 2**failures))

    def _have(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def noted(self) -> dict[str, str | None]:
        """The server's tags for what is here. Another query may mean another file, so they do not carry over."""
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(self._notes.read_text()).get(self._request, {}))
        return {}

    def _note(self, **tags: str | None) -> None:
        self._notes.write_text(json.dumps({self._request: tags}))

    async def _try(self) -> None:
        headers, noted = dict[str, str](), self.noted()
        version = noted.get("partial")
        if self._have() and (version or self._sha256):  # Else nothing would show that the file changed meanwhile.
            headers |= {"Range": f"bytes={self._have()}-"} | ({"If-Range": version} if version else {})
        elif self._target.exists() and not self._sha256 and (tag := noted.get("whole")):
            headers["If-None-Match"] = tag
        async with _reply_to(self._url, headers, self._settings.timeout) as reply:
            if reply.status == 304:
                return
            await self._receive(reply, *self._accept(reply))
        if self._sha256 and (found := sha256_of(self._partial)) != self._sha256.lower():
            self._partial.unlink()
            raise _FailedTry(f"its checksum is wrong (SHA-256 {found}, not {self._sha256})")
        self._notes.unlink(missing_ok=True)
        os.replace(self._partial, self._target)
        self._note(whole=reply.headers.get("ETag"))

    def _accept(self, reply: aiohttp.ClientResponse) -> tuple[int, int | None]:
        """Where the reply's bytes start in the file, and the file's size if the server says."""
        status = reply.status
        if status in (408, 429) or status >= 500:
            raise _FailedTry(f"HTTP {status}")
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
        if status == 416 or (status == 206 and not (span and int(span[1]) == self._have())):
            self._partial.unlink(missing_ok=True)
            raise _FailedTry("the server sent another range than was asked for")
        if status not in (200, 206):
            error = NotFound if status == 404 else DataError
            raise error(f"Cannot download {self._url}: HTTP {status}. Check the URL, and that it has not expired.")
        if status == 206 and span:
            return self._have(), None if span[2] == "*" else int(span[2])
        size = reply.headers.get("Content-Length", "")
        return 0, int(size) if size.isdecimal() else None

    async def _receive(self, reply: aiohttp.ClientResponse, done: int, total: int | None) -> None:
        title, tag = f"Download {self._target.name}", reply.headers.get("ETag", "W/")
        with self._partial.open("ab" if done else "wb") as file:
            version = reply.headers.get("Last-Modified") if tag.startswith("W/") else tag
            self._note(partial=version)
            async for data in reply.content.iter_any():
                done += file.write(data)
                advance(title, done, total, f"{done / 1e6:.1f} MB")
            file.flush()
            os.fsync(file.fileno())
        if total is not None and done != total:
            raise _FailedTry("the connection closed early")
        advance(title, done, done, f"{done / 1e6:.1f} MB")


@contextlib.asynccontextmanager
async def _reply_to(url: str, headers: dict[str, str], timeout: float) -> AsyncIterator[aiohttp.ClientResponse]:
    """A GET of a file's own bytes. The user named this URL, so unlike a link it goes through their proxy."""
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout),
        headers={"User-Agent": f"shardmill/{__version__}", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.CookieJar(
            unsafe=True, quote_cookie=False
        ),  # A redirect may set one, for a bare address too.
        auto_decompress=False,
        requote_redirect_url=False,
        middlewares=[_with_valid_url],
        trust_env=True,
        max_field_size=_LONGEST_HEADER,
    ) as session:
        yield await session.get(url_as_given(with_secrets(url)), headers=headers, max_redirects=_MOST_REDIRECTS)


async def _with_valid_url(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Send a request, whose URL may be that of a redirect with spaces in it."""
    request.url = url_as_given(str(request.url))
    return await send(request)


def _awaited(work: Coroutine[Any, Any, T]) -> T:
    """A coroutine's result. It gets a thread of its own, since the caller's may have a loop, as in a notebook."""
    with contextlib.closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # On Ctrl-C.


def _cause(error: Exception, timeout: float) -> str:
    if isinstance(error, TimeoutError):
        return f"it timed out after {timeout:g} s of silence (download.timeout)"
    if isinstance(error, aiohttp.ClientSSLError):
        return "its certificate is not trusted (SSL_CERT_FILE may name an authority of your own)"
    if isinstance(error, aiohttp.TooManyRedirects | aiohttp.RedirectClientError):
        return "its redirects lead nowhere"
    if isinstance(error, ValueError):
        return "it is not a valid URL"
    return "the connection closed early" if isinstance(error, aiohttp.ClientPayloadError) else "cannot connect"
