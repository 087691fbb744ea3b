"""A card among a run's artifacts for each step that takes a while. It goes when the step ends."""

import time
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from shardmill.execution.progress import Progress
from shardmill.orchestration import background
from shardmill.reports.markdown import escaped

_SECONDS = 2


class _ProgressCard:
    """One step's progress artifact. At most one update is under way, so a slow server gets fewer."""

    def __init__(self) -> None:
        self._artifact: UUID | None = None
        self._shown = time.monotonic()
        self._under_way = False

    def advance(self, percent: float, description: str) -> None:
        if not self._under_way and time.monotonic() - self._shown > _SECONDS:
            self._under_way = True
            background.progress.send("the progress", lambda: self._show(percent, description))

    def remove(self) -> None:
        if self._under_way or self._artifact:
            background.progress.send("the progress", self._delete)

    def _show(self, percent: float, description: str) -> None:
        try:
            if self._artifact:
                update_progress_artifact(self._artifact, percent, description, _sync=True)  # type: ignore[call-arg]
            else:
                self._artifact = create_progress_artifact(percent, description=description, _sync=True)  # type: ignore[call-arg, assignment]
        finally:
            self._shown, self._under_way = time.monotonic(), False

    def _delete(self) -> None:
        if self._artifact:
            with get_client(sync_client=True) as client:
                client.delete_artifact(self._artifact)


class ProgressCards:
    """The cards of one flow run or task run."""

    def __init__(self) -> None:
        self._cards: dict[str, _ProgressCard] = {}

    def advance(self, progress: Progress) -> None:
        """Show how far a step has come. It never waits for the server."""
        if not progress.total:
            return
        card = self._cards.setdefault(progress.title, _ProgressCard())
        if progress.done < progress.total:
            card.advance(100 * progress.done / progress.total, escaped(f"{progress.title} {progress.detail}"))
        else:
            self._cards.pop(progress.title).remove()

    def remove(self) -> None:
        """Remove those that are left, as after training that stopped early."""
        while self._cards:
            self._cards.popitem()[1].remove()
