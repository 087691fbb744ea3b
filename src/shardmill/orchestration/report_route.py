"""Serve the reports that the dashboard links to, and nothing else of any store."""

import base64
import hmac
import re
from urllib.parse import parse_qs

import sqlalchemy
from prefect.server.database import provide_database_interface
from prefect.settings import get_current_settings
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from shardmill.errors import MissingError, ShardmillError
from shardmill.orchestration.report_links import report_link
from shardmill.storage.locations import open_folder
from shardmill.storage.runs import RUN_ID

_REPORT = re.compile(r".*/datasets/[^/]+/(runs/(?P<run>[^/]+)/report|(reports/|audits/\d+-)[0-9a-f]{32})\.html")
_LINKING_PAGES = ("summary", "models", "audit", "new-records")
# Whoever can write to the store can change a report, and must not thereby run scripts beside the dashboard.
_NO_SCRIPTS = {"Content-Security-Policy": "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"}


async def serve_report(request: Request) -> Response:
    """The report that lies `at` a location, read with this server's own credentials."""
    if not _has_the_password(request):
        return PlainTextResponse("Give the server's password.", 401, {"WWW-Authenticate": 'Basic realm="Prefect"'})
    location = parse_qs(request.url.query, errors="surrogateescape").get("at", [""])[0]
    if not (_is_a_report(location) and await _is_linked(location)):
        return PlainTextResponse("No page of this dashboard links to such a report.", 404)
    folder, _, name = location.rpartition("/")
    try:
        return HTMLResponse(await run_in_threadpool(lambda: open_folder(folder).read(name)), headers=_NO_SCRIPTS)
    except MissingError:
        return PlainTextResponse("The report is not in the store. `shardmill gc` may have freed its run.", 404)
    except ShardmillError as error:
        return PlainTextResponse(f"The server cannot read the report. {error}".encode(errors="replace"), 502)


def _has_the_password(request: Request) -> bool:
    password = get_current_settings().server.api.auth_string
    if password is None:
        return True
    wanted = b"Basic " + base64.b64encode(password.get_secret_value().encode())
    return hmac.compare_digest(request.headers.get("authorization", "").encode(), wanted)


def _is_a_report(location: str) -> bool:
    found = _REPORT.fullmatch(location)
    return bool(found and (not found["run"] or RUN_ID.fullmatch(found["run"])))


async def _is_linked(location: str) -> bool:
    database = provide_database_interface()
    page = database.Artifact
    linking = sqlalchemy.select(page.id).where(
        sqlalchemy.or_(*(page.key.endswith(f"-{name}") for name in _LINKING_PAGES)),
        sqlalchemy.cast(page.data, sqlalchemy.Text).contains(f"]({report_link(location)})", autoescape=True),
    )
    async with database.session_context() as session:
        return await session.scalar(linking.limit(1)) is not None
