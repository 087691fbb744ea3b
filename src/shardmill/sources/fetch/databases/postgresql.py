"""PostgreSQL, through ADBC, which streams its binary COPY as Arrow batches."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources.fetch.databases.base import Database, driver

_AS_THEY_ARE = re.compile(
    r"(smallint|integer|bigint|real|double precision|boolean|text|character varying)(\[\])?|bytea|time without .*"
)
_CASTS = {"money": "{}::numeric::float8", "interval": "extract(epoch FROM {})::float8", "numeric[]": "{}::float8[]"}
_CASTS |= dict.fromkeys(  # Infinity would come as an arbitrary day.
    ["date", "timestamp with time zone", "timestamp without time zone"], "CASE WHEN isfinite({0}) THEN {0} END"
)
_EXACT = 2**53


class PostgreSql(Database):
    """A PostgreSQL database. libpq reads the URL, and what that leaves out from PGPASSWORD and its kin."""

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        with driver("adbc_driver_postgresql.dbapi", "postgresql").connect(self.url) as self._link:
            self._rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY", wanted=False)
            self._rows("SET LOCAL TIME ZONE 'UTC'", wanted=False)
            yield

    def tables(self) -> list[tuple[str, ...]]:
        return self._rows(
            "SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)' "
            "ORDER BY 1, 2"
        )

    def primary_key(self, table: tuple[str, ...]) -> list[str]:
        rows = self._rows(
            "SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey) "
            "WHERE indisprimary AND indrelid = $1::text::regclass ORDER BY attnum",
            self.quoted(*table),
        )
        return [name for (name,) in rows]

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """A type that Arrow lacks, such as uuid or inet, would come in the server's binary form, so it is cast."""
        with self._link.cursor() as cursor:
            names = cursor.adbc_execute_schema(f"SELECT * FROM ({query}\n) AS given").names
            if len(set(names)) < len(names):
                raise DataError(f"The query has two columns named {max(names, key=names.count)}. Rename one with AS.")
            asked = ", ".join(f"pg_typeof({self.quoted(name)})::text AS t{at}" for at, name in enumerate(names))
            no_rows = f"(SELECT * FROM ({query}\n) AS whole LIMIT 0) AS given"
            [types] = self._rows(f"SELECT {asked} FROM (SELECT) AS one LEFT JOIN {no_rows} ON true")
            selected = (self._selected(name, kind) for name, kind in zip(names, types, strict=True))
            cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(4 << 20)})
            cursor.execute(f"SELECT {', '.join(selected)} FROM ({query}\n) AS given")
            reader, is_empty = cursor.fetch_record_batch(), True
            for batch in reader:
                is_empty = False
                yield _with_numbers(batch, types)
            if is_empty:
                yield _with_numbers(pa.RecordBatch.from_pylist([], reader.schema), types)

    def at_least(self, column: str, value: Any) -> str:
        """An infinite time is a null, and those are always fetched."""
        infinite = f" OR NOT isfinite({self.quoted(column)})" if isinstance(value, date) else ""
        return super().at_least(column, value) + infinite

    def _selected(self, name: str, kind: str) -> str:
        cast = "{}" if _AS_THEY_ARE.fullmatch(kind) else _CASTS.get(kind, "{}::text")
        return f"{cast.format(self.quoted(name))} AS {self.quoted(name)}"

    def _rows(self, query: str, *parameters: Any, wanted: bool = True) -> list[Any]:
        with self._link.cursor() as cursor:
            cursor.execute(query, parameters or None)
            return list(cursor.fetchall()) if wanted else []


def _with_numbers(batch: pa.RecordBatch, type_names: Sequence[str]) -> pa.RecordBatch:
    """The batch, with `numeric` turned from text of any precision to numbers. Two long ids must not become one."""
    columns = list(batch.columns)
    for at in (at for at, name in enumerate(type_names) if name == "numeric"):
        columns[at] = columns[at].cast(pa.float64())
        if _EXACT <= (pc.max(pc.abs(columns[at])).as_py() or 0) < float("inf"):
            name = batch.schema.names[at]
            raise DataError(f"{name} has numbers too long to keep exactly. In source.query, cast it to text or float8.")
    return pa.record_batch(columns, batch.schema.names)
