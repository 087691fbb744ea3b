"""A source of your own: a web server's access logs, of which each file is a part.

shardmill ingest logs --label status --set source.format=log_source:AccessLogs --set source.task=classification
"""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path

import pyarrow as pa

import shardmill

LINE = re.compile(r'\S+ \S+ \S+ \[(?P<time>.+?)\] "(?P<method>\S+) (?P<path>\S+).*?" (?P<status>\d{3}) ')


class AccessLogs(shardmill.Source):
    """A row for each line in the Common Log Format. The client's address is left out."""

    def parts(self) -> Iterator[tuple[str, str]]:
        for file in sorted(Path(self.location).glob("*.log")):
            yield file.name, f"{file.stat().st_size} {file.stat().st_mtime_ns}"

    def read(self, part: str) -> Iterator[pa.Table]:
        with Path(self.location, part).open(encoding="utf-8") as lines:
            while some := list(islice(lines, 10_000)):
                yield pa.Table.from_pylist([row_of(line) for line in some])


def row_of(line: str) -> dict[str, object]:
    """A line that does not fit stops the ingest, so that none is lost unseen."""
    if (found := LINE.match(line)) is None:
        raise ValueError(f"this is no line of an access log: {line[:80]!r}")
    return found.groupdict() | {"time": datetime.strptime(found["time"], "%d/%b/%Y:%H:%M:%S %z")}
