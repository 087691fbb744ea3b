"""Fetch many links at once, within a limit for each host. One event loop serves all the tasks of an ingest.

A failure never quotes the HTTP library, whose messages hold the URL's query.
"""

import asyncio
import contextlib
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from shardmill import __version__
from shardmill.schema.settings import DownloadSettings, LimitSettings
from shardmill.sources.fetch.download import url_as_given
from shardmill.sources.fetch.links.addresses import PrivateAddress, check_address
from shardmill.sources.fetch.links.files import LinkFailure
from shardmill.sources.files.text_chunks import too_long

_MOST_RETRIES = 2  # The next run tries again too, so one bad link must not hold up the rest for long.
_LONGEST_PAUSE = 10
_TIMEOUTS_FOR_A_FILE = 20  # A server that drips its bytes is never silent.
_REQUESTS_BEFORE_KEEPING = 4  # An idle connection to each of many thousand hosts would use up the open files.
_FAULTS_OF_A_DOWN_HOST = 100
_LATER = "not downloaded, and tried again in the next run"

KeepImage = Callable[[str, bytes], None]


class _LinkFault(Exception):
    """One try failed, and another may not. `pause` is how long the server asked to be left alone."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        self.cause, self.pause = cause, min(pause, _LONGEST_PAUSE)


@dataclass
class _Host:
    """What is known of one host. `unreached` counts the tries in a row that got no connection."""

    turns: asyncio.Semaphore
    requests: int = 0
    unreached: int = 0


class LinkClient:
    """A client for links, which `link_client` makes. Any thread may call `fetch`."""

    def __init__(self, settings: DownloadSettings, limits: LimitSettings) -> None:
        self._settings, self._limits, self._loop = settings, limits, asyncio.get_running_loop()
        self._turns = asyncio.Semaphore(settings.connections)
        self._hosts: dict[str | None, _Host] = defaultdict(lambda: _Host(asyncio.Semaphore(settings.per_host)))
        self.closing = asyncio.Event()
        # No proxy is taken from the environment: it would connect in this process's stead, unchecked.
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                limit_per_host=settings.per_host,  # For the hosts that redirects lead to.
                socket_factory=self._checked_socket,
                happy_eyeballs_delay=None,
                keepalive_timeout=2,
            ),
            timeout=aiohttp.ClientTimeout(sock_connect=settings.timeout, sock_read=settings.timeout),
            headers={"User-Agent": f"shardmill/{__version__}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            requote_redirect_url=False,
        )

    def _checked_socket(self, target: Any) -> socket.socket:
        """A socket for an address that is allowed. Every connection starts here, a redirect's too."""
        family, kind, protocol, _, address = target
        check_address(address[0], self._settings.allow_private)
        return socket.socket(family, kind, protocol)

    def fetch(self, urls: Mapping[str, str], keep: KeepImage) -> dict[str, LinkFailure]:
        """Call `keep` with each URL's key and bytes, as they come. Returns the failures by key."""
        return asyncio.run_coroutine_threadsafe(self._fetch_all(urls, keep), self._loop).result()

    def close(self) -> None:
        """End the loop, and with it the downloads that are under way."""
        self._loop.call_soon_threadsafe(self.closing.set)

    async def _fetch_all(self, urls: Mapping[str, str], keep: KeepImage) -> dict[str, LinkFailure]:
        fetches = [asyncio.ensure_future(self._fetch(key, url, keep)) for key, url in urls.items()]
        try:
            failures = await asyncio.gather(*fetches)
        finally:
            for fetch in fetches:
                fetch.cancel()
        return {key: failure for key, failure in zip(urls, failures, strict=True) if failure}

    async def _fetch(self, key: str, text: str, keep: KeepImage) -> LinkFailure | None:
        try:
            url = url_as_given(text)
            host = self._hosts[url.host]
        except ValueError:
            return LinkFailure("not a valid URL", lasting=True)
        for tries_left in reversed(range(min(self._settings.retries, _MOST_RETRIES) + 1)):
            try:
                async with host.turns, self._turns:
                    if host.unreached >= _FAULTS_OF_A_DOWN_HOST:
                        return LinkFailure(f"{_LATER}: its host does not answer")
                    found = await self._try(url, host)
                    if isinstance(found, LinkFailure):
                        return found
                    await asyncio.to_thread(keep, key, found)
                    return None
            except _LinkFault as fault:
                if not tries_left:
                    return LinkFailure(f"{_LATER}: {fault.cause}")
                await asyncio.sleep(max(fault.pause, 1 / tries_left))
        raise AssertionError("unreachable")

    async def _try(self, url: URL, host: _Host) -> bytes | LinkFailure:
        host.requests += 1
        headers = {"Connection": "close"} if host.requests <= _REQUESTS_BEFORE_KEEPING else {}
        try:
            async with (
                asyncio.timeout(self._settings.timeout * _TIMEOUTS_FOR_A_FILE),
                self.session.get(url, headers=headers) as reply,
            ):
                host.unreached = 0
                return await self._body(reply) if reply.status == 200 else _refusal(reply)
        except PrivateAddress:
            return LinkFailure("leads to a private address that download.allow_private does not name")
        except aiohttp.ClientSSLError:
            return LinkFailure(f"{_LATER}: its certificate is not trusted")
        except (aiohttp.TooManyRedirects, aiohttp.RedirectClientError):
            return LinkFailure("dead link: its redirects lead nowhere", lasting=True)
        except ValueError:
            return LinkFailure("not a valid URL", lasting=True)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            host.unreached += 1
            raise _LinkFault("cannot connect") from None
        except TimeoutError:
            raise _LinkFault("it timed out (download.timeout)") from None
        except aiohttp.ClientError:
            raise _LinkFault("the connection closed early") from None

    async def _body(self, reply: aiohttp.ClientResponse) -> bytes | LinkFailure:
        largest, data = self._limits.record_mb * 2**20, bytearray()
        if (reply.content_length or 0) > largest:
            return LinkFailure(too_long(self._limits))
        async for chunk in reply.content.iter_any():
            data += chunk
            if len(data) > largest:
                return LinkFailure(too_long(self._limits))
        return bytes(data)


def _refusal(reply: aiohttp.ClientResponse) -> LinkFailure:
    cause = f"HTTP {reply.status}"
    if reply.status in (408, 425, 429) or reply.status >= 500:
        pause = reply.headers.get("Retry-After", "")
        raise _LinkFault(cause, int(pause) if pause.isdecimal() else 0)
    if reply.status in (400, 401, 403, 407):  # Access may be granted later, or the link signed anew.
        return LinkFailure(f"{_LATER}: {cause}")
    return LinkFailure(f"dead link: {cause}", lasting=True)


@contextlib.contextmanager
def link_client(settings: DownloadSettings, limits: LimitSettings) -> Iterator[LinkClient]:
    """A client whose event loop runs on a thread of its own, within this block."""
    started: Future[LinkClient] = Future()

    async def serve() -> None:
        # Names are resolved on these threads, and the default few would be the limit for a list of many hosts.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(settings.connections))
        try:
            client = LinkClient(settings, limits)
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(client)
        async with client.session:
            await client.closing.wait()
            for fetch in asyncio.all_tasks() - {asyncio.current_task()}:
                fetch.cancel()

    threading.Thread(target=lambda: asyncio.run(serve()), name="shardmill-links", daemon=True).start()
    with contextlib.closing(started.result()) as client:
        yield client
