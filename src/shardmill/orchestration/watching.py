"""Keep a summary of a model's work, and tell Prefect what it shows."""

import time

from shardmill.execution.progress import log
from shardmill.orchestration import background
from shardmill.orchestration.events import DRIFT_CLEARED, DRIFT_DETECTED, announce
from shardmill.orchestration.mode import uses_prefect
from shardmill.orchestration.models_page import show_models
from shardmill.storage.store import DatasetStore
from shardmill.watch.summaries import Summary, keep, news_in

_PAGE_SECONDS = 3600


def keep_and_tell(dataset: DatasetStore, summary: Summary) -> None:
    """Keep a task's summary, and announce any news in it."""
    keep(dataset, summary)
    _tell(dataset, summary, news_in(dataset, summary))


class ServersKeeper:
    """What keeps a server's summary each minute. It renews the models page each hour, or on news.

    It looks for Prefect each time, since it may outlive any `serve`, and never starts a server for itself.
    """

    def __init__(self) -> None:
        self._page_due = 0.0
        if uses_prefect():  # The import would hold up requests.
            import shardmill.orchestration.connection  # noqa: F401

    def __call__(self, dataset: DatasetStore, summary: Summary, name: str) -> None:
        keep(dataset, summary, name)
        if news := news_in(dataset, summary):
            log.warning("%s", news)
        if not uses_prefect() or not (news or time.monotonic() >= self._page_due):
            return
        from prefect.settings import PREFECT_API_URL, temporary_settings

        from shardmill.orchestration.connection import running_api_url

        if url := running_api_url():
            self._page_due = time.monotonic() + _PAGE_SECONDS
            with temporary_settings({PREFECT_API_URL: url}):
                _tell(dataset, summary, news)
                background.pages.wait()


def _tell(dataset: DatasetStore, summary: Summary, news: str | None) -> None:
    if news and summary.work:
        event = DRIFT_DETECTED if summary.work.alarm else DRIFT_CLEARED
        announce(event, dataset.name, {"run": summary.run, "message": news})
    show_models(dataset)
