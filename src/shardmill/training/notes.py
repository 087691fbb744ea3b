"""What a run has to say, in the log and in its report."""

from shardmill.execution.progress import log
from shardmill.models.unused import unused_setting
from shardmill.schema.notice import Notice


class Notes:
    """A warning is one of the `lines` too."""

    def __init__(self, *lines: str) -> None:
        self.lines = list(lines)
        self.warnings: list[Notice] = []

    def add(self, note: str) -> None:
        """Say what was chosen or done."""
        self.lines.append(note)
        log.info("%s", note)

    def warn(self, code: str, message: str | None) -> None:
        """Warn, if there is a message."""
        if message:
            self.lines.append(message)
            self.warnings.append(Notice(code=code, message=message))
            log.warning("%s", message)

    def unused(self, key: str, reason: str) -> None:
        """Warn that a train setting has no effect."""
        notice = unused_setting(key, reason)
        self.warn(notice.code, notice.message)
