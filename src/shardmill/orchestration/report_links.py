"""Links from the dashboard to the full reports. A browser follows none into a store, so the server passes them on."""

import os
from collections.abc import Callable
from urllib.parse import quote

REPORT_PATH = "/shardmill/report"
SERVES_REPORTS = "x-shardmill-reports"
"""A header of every answer from a server that Shardmill has started."""

LinkTo = Callable[[str], str | None]


def report_link(location: str) -> str:
    """Where `ui` and `serve` show the report that lies at `location`."""
    return f"{REPORT_PATH}?at={quote(os.fsencode(location))}"


def report_links() -> LinkTo:
    """`report_link`, or a function that gives no link if the server in use would not know it."""
    from prefect import get_client

    with get_client(sync_client=True) as client:
        return report_link if SERVES_REPORTS in client.hello().headers else lambda location: None
