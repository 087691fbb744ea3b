"""What a run has to say, in the log and in its report."""

from shardmill.execution.progress import log
from shardmill.models.unused import unused_setting
from shardmill.schema.notice import Notice, WarningCode


class Notes:
    """A warning is one of the `lines` too."""

    def __init__(self, *lines: str) -> None:
        self.lines = list(lines)
        self.warnings: list[Notice] = []

    def add(self, note: str) -> None:
        """Say what was chosen or done."""
        self.lines.append(note)
        log.info("%s", note)

    def warn(self, code: WarningCode, message: str | None) -> None:
        """Warn, if there is a message."""
        if message:
            self.repeat(Notice(code=code, message=message))

    def repeat(self, notice: Notice) -> None:
        """Give a warning that was found elsewhere."""
        self.lines.append(notice.message)
        self.warnings.append(notice)
        log.warning("%s", notice.message)

    def unused(self, key: str, reason: str) -> None:
        """Warn that a train setting has no effect."""
        self.repeat(unused_setting(key, reason))
