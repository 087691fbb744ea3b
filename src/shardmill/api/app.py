"""The routes. A request is checked and weighed here, before anything of it reaches the model."""

import asyncio
import base64
import contextlib
import hmac
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from shardmill.api import batch, limits
from shardmill.api.document import page_of
from shardmill.api.in_use import InUse
from shardmill.api.waiting import RequestQueue
from shardmill.errors import ConfigError, DataError, ShardmillError, TooLargeError


class _Body(msgspec.Struct):
    rows: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]


class _Flags(msgspec.Struct, forbid_unknown_fields=True):
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    probabilities: bool = False
    explain: bool = False


class _MalformedError(DataError):
    code = "malformed"


class _BusyError(ShardmillError):
    code = "busy"


class _InMemory(MultiPartParser):
    spool_max_size = limits.BODY_BYTES
    has_ended = False

    def on_end(self) -> None:
        self.has_ended = True


_STATUSES = {TooLargeError: 413, _MalformedError: 400, _BusyError: 503, DataError: 422, ConfigError: 422}
_HOW = 'Send JSON such as {"rows": [{"column": 1}]}, or multipart parts named files'


def app_for(model: InUse, token: str | None) -> Starlette:
    """The application. With a `token`, every route but /health needs it."""
    door = _Admission(model)

    async def predict(request: Request) -> Response:
        started = time.perf_counter()
        response = _refusal_of(request, token) or await door.respond(request)
        model.metrics.requests.labels(response.status_code).inc()
        model.metrics.seconds.observe(time.perf_counter() - started)
        return response

    async def health(request: Request) -> Response:
        return _json({"run": model.run})

    async def metrics(request: Request) -> Response:
        registry = model.metrics.registry
        return _refusal_of(request, token) or Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def openapi(request: Request) -> Response:
        return _refusal_of(request, token) or _json(model.openapi)

    def docs(request: Request) -> Response:
        return _refusal_of(request, token) or HTMLResponse(page_of(model.openapi))

    pages = {"/health": health, "/metrics": metrics, "/openapi.json": openapi, "/docs": docs}
    return Starlette(routes=[Route("/predict", predict, methods=["POST"]), *map(Route, pages, pages.values())])


class _Admission:
    """The limit on the requests, and the bytes, that may wait. Only the event loop's thread uses it."""

    def __init__(self, model: InUse) -> None:
        self._waiting, self._requests, self._bytes = RequestQueue(model.answer), 0, 0
        model.metrics.waiting.set_function(lambda: self._requests)

    async def respond(self, request: Request) -> Response:
        try:
            async with self._admitted(request) as body:
                reply = await self._waiting.reply(await _parsed(request, body))
        except ShardmillError as error:
            reply = batch.Reply(error=error)
        if reply.error is None:
            return _json(reply.body)
        status = next((status for kind, status in _STATUSES.items() if isinstance(reply.error, kind)), 500)
        said = {"code": "internal", "message": "The server's log has the cause."}
        if isinstance(reply.error, ShardmillError) and status != 500:
            said = {"code": reply.error.code, "message": str(reply.error)}
        return _json({"error": said, "rejected": reply.rejected}, status, {"Retry-After": "1"} if status == 503 else {})

    @contextlib.asynccontextmanager
    async def _admitted(self, request: Request) -> AsyncIterator[bytearray]:
        body = bytearray()
        self._requests += 1
        try:
            self._check_room(int(request.headers.get("content-length", 0)))
            try:
                async with asyncio.timeout(limits.BODY_SECONDS):  # A client that has died must not keep its place.
                    async for chunk in request.stream():
                        body += chunk
                        self._bytes += len(chunk)
                        self._check_room(len(body))
            except (ClientDisconnect, TimeoutError):
                raise _MalformedError(f"The body ends early, or takes over {limits.BODY_SECONDS} s.") from None
            yield body
        finally:
            self._requests -= 1
            self._bytes -= len(body)

    def _check_room(self, size: int) -> None:
        if size > limits.BODY_BYTES:
            raise TooLargeError(f"A request may have {limits.BODY_BYTES >> 20} MB. Send less at a time.")
        if self._requests > limits.WAITING_REQUESTS or self._bytes > limits.WAITING_BYTES:
            raise _BusyError("Too many requests wait. Try again.")


async def _parsed(request: Request, body: bytearray) -> batch.PredictRequest:
    try:
        flags = msgspec.structs.asdict(msgspec.convert(dict(request.query_params), _Flags, strict=False))
    except msgspec.ValidationError as error:
        raise ConfigError(f"The query may have threshold, probabilities and explain: {error}.") from None
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        return batch.PredictRequest(files=await _files(request, body), **flags)
    try:
        return batch.PredictRequest(rows=msgspec.json.decode(body, type=_Body).rows, **flags)
    except msgspec.ValidationError as error:
        raise DataError(f"{_HOW}: {error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _MalformedError(f"{_HOW}: {error}.") from None


async def _files(request: Request, body: bytearray) -> list[tuple[str, bytes]]:
    async def chunks() -> Any:
        yield bytes(body)

    try:
        form = await (parser := _InMemory(request.headers, chunks(), max_files=limits.ITEMS)).parse()
    except (MultiPartException, ValueError) as error:
        raise _MalformedError(f"{_HOW}: {error}") from None
    if not parser.has_ended:
        raise _MalformedError("The body ends before its last part does.")
    files = [part for part in form.getlist("files") if isinstance(part, UploadFile)]
    if not files or len(files) < len(form.multi_items()):
        raise DataError("Every part must be named files and have a filename, as with curl -F files=@photo.jpg.")
    return [(file.filename or "file", file.file.read()) for file in files]


def _refusal_of(request: Request, token: str | None) -> Response | None:
    """The reply to a request that lacks the token, which is a bearer's, or for a browser the password of any user."""
    if token is None:
        return None
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    secret = given.encode("latin-1")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            secret = base64.b64decode(given).partition(b":")[2]
    if hmac.compare_digest(secret, token.encode()):
        return None
    error = {"code": "unauthorized", "message": "Send the token, in the header Authorization: Bearer TOKEN."}
    return _json({"error": error}, 401, {"WWW-Authenticate": 'Basic realm="Shardmill"'})


def _json(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")
