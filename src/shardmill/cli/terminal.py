"""Show logs and progress on standard error: as bars on a terminal, and as plain lines anywhere else."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from shardmill.cli.text import safe, safe_lines
from shardmill.execution.progress import Progress, log, progress_in


class _LinePrinter(logging.Handler):
    """Prints each log line, and the end of each step."""

    def emit(self, record: logging.LogRecord) -> None:
        if progress := progress_in(record):
            self.advance(progress)
        else:
            self.print(("Warning: " if record.levelno >= logging.WARNING else "") + safe_lines(record.getMessage()))

    def print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def advance(self, progress: Progress) -> None:
        if progress.done == progress.total:
            self.print(f"{safe(progress.title)}: done.")


class _Bars(_LinePrinter):
    """Prints each log line above a progress bar for each step."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        self._bars = progress.Progress(
            progress.TextColumn("{task.description:<24}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._tasks: dict[str, Any] = {}

    def print(self, line: str) -> None:
        self._bars.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def advance(self, progress: Progress) -> None:
        if progress.title not in self._tasks:
            self._bars.start()
            self._tasks[progress.title] = self._bars.add_task(safe(progress.title), total=None, detail="")
        self._bars.update(
            self._tasks[progress.title], completed=progress.done, total=progress.total, detail=progress.detail
        )

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()
            self._tasks.clear()
        super().close()


@contextlib.contextmanager
def on_terminal() -> Iterator[None]:
    """Within this block, what Shardmill logs shows on standard error."""
    handler = _Bars() if sys.stderr.isatty() else _LinePrinter()
    log.setLevel(logging.DEBUG)
    log.propagate = False
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
