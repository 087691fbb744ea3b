"""MySQL and MariaDB, through PyMySQL. ConnectorX is quicker, but cannot be held to a read-only transaction."""

import contextlib
import os
from collections.abc import Iterator
from datetime import date, datetime
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa

from shardmill.errors import ConfigError
from shardmill.sources.fetch.databases.base import Database, DatabaseColumn, batches_of, driver, truth

# The protocol's numbers for types.
_TINY, _TIMESTAMP, _DATE, _TIME, _DATETIME, _BIT, _JSON = 1, 7, 10, 11, 12, 16, 245
_INTEGERS, _FLOATS, _DECIMALS = (_TINY, 2, 3, 8, 9, 13), (4, 5), (0, 246)
_UNSIGNED, _BINARY = 32, 63  # A flag, and a character set.
_OPTIONS = ("ssl_ca", "ssl_cert", "ssl_key", "unix_socket")


class MySql(Database):
    """A MySQL or MariaDB database. A password that the URL leaves out is taken from MYSQL_PWD."""

    quote = "`"

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        pymysql, parts = driver("pymysql", "mysql"), urlsplit(self.url)
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        password = options.pop("password", None) or unquote(parts.password or "") or os.environ.get("MYSQL_PWD", "")
        if unknown := sorted(options.keys() - set(_OPTIONS)):
            raise ConfigError(f"A MySQL URL has no option {unknown[0]}. It takes {', '.join(_OPTIONS)}.")
        if "ssl_ca" in options:
            options |= {"ssl_verify_cert": True, "ssl_verify_identity": True}
        self._link = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or "") or None,
            password=password.encode(),
            database=unquote(parts.path[1:]) or None,
            cursorclass=pymysql.cursors.SSCursor,
            **options,
        )
        with contextlib.closing(self._link):
            self._run("SET time_zone = '+00:00'")
            self._run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            yield

    def tables(self) -> list[tuple[str, ...]]:
        return sorted((name,) for name, kind in self._run("SHOW FULL TABLES").fetchall() if kind != "VIEW")

    def primary_key(self, table: tuple[str, ...]) -> list[str]:
        return [row[4] for row in self._run(f"SHOW KEYS FROM {self.quoted(*table)}").fetchall() if row[2] == "PRIMARY"]

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """The query's rows. It is tried as a subquery first, so that no other statement can end the transaction."""
        self._run(f"SELECT * FROM ({query}\n) AS given LIMIT 0").fetchall()
        cursor = self._run(query)
        return batches_of(cursor, [_column(field) for field in cursor._result.fields])

    def at_least(self, column: str, value: Any) -> str:
        return super().at_least(column, value.replace(tzinfo=None) if isinstance(value, datetime) else value)

    def _run(self, query: str) -> Any:
        cursor = self._link.cursor()
        cursor.execute(query)
        return cursor


def _column(field: Any) -> DatabaseColumn:
    """How a column is read. The zero date, 0000-00-00, comes as text, and is a null. A BOOLEAN is a TINYINT(1)."""
    name, code = field.name, field.type_code
    if code == _BIT:
        return (
            DatabaseColumn(name, pa.uint64(), int.from_bytes)
            if field.length > 1
            else DatabaseColumn(name, pa.bool_(), any)
        )
    if code == _TINY and field.length == 1:
        return DatabaseColumn(name, pa.bool_(), truth)
    if code in _INTEGERS:
        return DatabaseColumn(name, pa.uint64() if field.flags & _UNSIGNED else pa.int64())
    if code in _FLOATS:
        return DatabaseColumn(name, pa.float64())
    if code in _DECIMALS:
        return DatabaseColumn(
            name, (pa.decimal128(38, field.scale) if field.length <= 38 else pa.decimal256(76, field.scale))
        )
    if code in (_DATE, _DATETIME, _TIMESTAMP):
        kind = pa.date32() if code == _DATE else pa.timestamp("us", "UTC" if code == _TIMESTAMP else None)
        return DatabaseColumn(name, kind, lambda value: value if isinstance(value, date) else None)
    if code == _TIME:
        return DatabaseColumn(name, pa.duration("us"))
    return DatabaseColumn(
        name, pa.large_binary() if field.charsetnr == _BINARY and code != _JSON else pa.large_string()
    )
