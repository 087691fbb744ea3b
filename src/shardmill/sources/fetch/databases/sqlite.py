"""SQLite, whose values each have their own type. A column's type comes from all of them, and its declaration."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.sources.fetch.databases.base import Database, DatabaseColumn, batches_of, truth

_NUMERIC = re.compile(r"INT|REAL|FLOA|DOUB|NUM|DEC|BOOL", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


class Sqlite(Database):
    """An SQLite database. Its `url` is a file's path. Rows in the write-ahead log count."""

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        address = f"{Path(self.url).absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, timeout=30, isolation_level=None, uri=True)) as self._link:
            self._link.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            self._link.execute("BEGIN")
            yield

    def tables(self) -> list[tuple[str, ...]]:
        found = "SELECT name FROM sqlite_master WHERE type = 'table' AND substr(name, 1, 7) != 'sqlite_' ORDER BY 1"
        return self._link.execute(found).fetchall()

    def primary_key(self, table: tuple[str, ...]) -> list[str]:
        rows = self._link.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", table)
        return [name for (name,) in rows]

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """The query runs once, into a temporary table on the disk. Only a view of it tells the declared types."""
        self._link.execute("DROP VIEW IF EXISTS temp.shardmill_query")
        self._link.execute("DROP TABLE IF EXISTS temp.shardmill_rows")
        self._link.execute(f"CREATE TEMP VIEW shardmill_query AS {query}")
        self._link.execute("CREATE TEMP TABLE shardmill_rows AS SELECT * FROM shardmill_query")
        declared = self._link.execute("SELECT name, type FROM pragma_table_info('shardmill_query')").fetchall()
        kinds = (f"group_concat(DISTINCT typeof(nullif({self.quoted(name)}, '')))" for name, _ in declared)
        found = self._link.execute(f"SELECT {', '.join(kinds)} FROM shardmill_rows").fetchone()
        seen = (set((some or "null").split(",")) - {"null"} for some in found)
        columns = [_column(name, kind, some) for (name, kind), some in zip(declared, seen, strict=True)]
        return batches_of(self._link.execute("SELECT * FROM shardmill_rows"), columns)

    def at_least(self, column: str, value: Any) -> str:
        """The SQL condition that a column has reached a value.

        Times are text, which is spelt in several ways. SQLite rounds them to milliseconds, and cannot read all.
        """
        if isinstance(value, datetime):
            return f"coalesce(julianday({self.quoted(column)}) >= julianday('{value.isoformat()}'), 1)"
        return super().at_least(column, value)


def _column(name: str, declared: str, kinds: set[str]) -> DatabaseColumn:
    """How a column is read. An empty text among numbers or dates is a null, as an imported CSV leaves them."""
    if kinds <= {"text"} and re.match("DATE|TIMESTAMP", declared, re.IGNORECASE):
        return DatabaseColumn(name, pa.timestamp("us", "UTC"), _moment)
    if kinds <= {"integer"} and declared.upper().startswith("BOOL"):
        return DatabaseColumn(name, pa.bool_(), lambda value: None if value == "" else truth(value))
    if kinds == {"integer"} or (not kinds and "INT" in declared.upper()):
        return DatabaseColumn(name, pa.int64(), lambda value: None if value == "" else value)
    if kinds & {"integer", "real"} or (not kinds and _NUMERIC.search(declared)):
        return DatabaseColumn(name, pa.float64(), _number)
    return DatabaseColumn(name, pa.large_binary() if "blob" in kinds else pa.large_string())


def _number(value: float | str) -> float | None:
    """Python would read the code 007 and the word 1_0 as numbers, and round a long integer."""
    if isinstance(value, int) and float(value) != value:
        raise ValueError(f"{value} has too many digits")
    if isinstance(value, str) and value and not _PLAIN_NUMBER.fullmatch(value):
        raise ValueError(repr(value))
    return None if value == "" else float(value)


def _moment(text: str) -> datetime | None:
    """The time that a text gives. One with no zone is in UTC, as SQLite's own functions take it."""
    moment = datetime.fromisoformat(text) if text else None
    return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
