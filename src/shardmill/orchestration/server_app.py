"""Prefect's web application, as the servers that Shardmill starts run it."""

import re
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar

from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction
from starlette.datastructures import Headers
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shardmill.orchestration.report_links import REPORT_PATH
from shardmill.orchestration.report_route import serve_report

_in_request: ContextVar[bool] = ContextVar("in_request", default=False)


class _WaitingSqlite(AioSqliteConfiguration):
    """An SQLite database in which a request waits its turn to write.

    Prefect begins a transaction without the write lock, reads, and then writes. If anything else has written in
    between, SQLite refuses at once, whatever its busy timeout, and the answer is 503. Prefect's client then tries
    again, and the dashboard does not. Taking the lock at the beginning is what the timeout applies to.
    """

    def begin_transaction(  # type: ignore[override]
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AbstractAsyncContextManager[AsyncSessionTransaction]:
        return super().begin_transaction(session, with_for_update or _in_request.get())


def _newest_first(receive: Receive) -> Receive:
    """A request that sorts artifacts by time, not by their random ids, so that a run's summary leads."""

    async def receive_changed() -> Message:
        message = await receive()
        if "body" in message:
            message["body"] = message["body"].replace(b'"sort":"ID_DESC"', b'"sort":"UPDATED_DESC"')
        return message

    return receive_changed


def server_app(dashboard: bool) -> ASGIApp:
    """Prefect's API, and with `dashboard` its pages and the reports that they link to."""
    database = PREFECT_API_DATABASE_CONNECTION_URL.value()
    if database.startswith("sqlite"):
        set_database_config(_WaitingSqlite(database))
    prefect = create_app(ephemeral=not dashboard, final=True)
    if dashboard:
        prefect.router.routes.insert(0, Route(REPORT_PATH, serve_report))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            _in_request.set(True)
            from_a_page = "referer" in Headers(scope=scope)
            if from_a_page and re.search("/artifacts/(latest/)?filter$", scope["path"]):
                receive = _newest_first(receive)
        await prefect(scope, receive, send)

    return app
