"""Keep a summary of a model's work, and tell Prefect what it shows."""

import time
from dataclasses import dataclass

from shardmill.execution.progress import log
from shardmill.orchestration.events import announce
from shardmill.orchestration.models_page import show_models
from shardmill.storage.store import DatasetStore
from shardmill.watch.summaries import Summary, event_for, keep

_PAGE_SECONDS = 3600


@dataclass
class Watcher:
    """A server keeps a summary each minute, and makes a new edition of the models page only each hour, or on news."""

    _page_due: float = 0

    def keep(self, dataset: DatasetStore, summary: Summary, name: str | None = None) -> None:
        """One with the `name` of an earlier one of that day replaces it."""
        keep(dataset, summary, name)
        if event := event_for(dataset, summary) if summary.work else None:
            announce(event[0], dataset.name, event[1])
            if summary.writer == "api":  # Any other has the warning in its result.
                log.warning("%s", event[1]["message"])
        if event or time.monotonic() >= self._page_due:
            self._page_due = time.monotonic() + _PAGE_SECONDS
            show_models(dataset)
