"""Read a database's table, or a query, into one Parquet file."""

import contextlib
import filecmp
import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from shardmill.errors import ConfigError, DataError, ShardmillError
from shardmill.execution.progress import log
from shardmill.schema.names import column_named, find_column
from shardmill.schema.secrets import database_scheme, passwords_in, with_secrets
from shardmill.schema.settings import SourceSettings
from shardmill.sources.fetch.databases.base import BATCH_ROWS, Database
from shardmill.sources.fetch.databases.cursor import BASE, SNAPSHOT, Cut, highest_of, published_snapshot
from shardmill.sources.fetch.databases.mysql import MySql
from shardmill.sources.fetch.databases.postgresql import PostgreSql
from shardmill.sources.fetch.databases.sqlite import Sqlite
from shardmill.sources.files.listing import is_clutter
from shardmill.sources.parts import some_of
from shardmill.sources.tables.formats.parquet import KEY_METADATA
from shardmill.storage.local import explained
from shardmill.storage.manifest import Manifest

_SERVERS: dict[str, type[Database]] = {
    "postgresql": PostgreSql,
    "postgres": PostgreSql,
    "mysql": MySql,
    "mariadb": MySql,
}
_SQLITE = b"SQLite format 3\0"
_SQLITES_OWN = ("-wal", "-shm", "-journal")


def database_at(location: str) -> str | None:
    """The URL of a server, or the path of an SQLite file, which may be all that a folder holds."""
    if database_scheme(location):
        return location
    if os.path.isdir(location):
        with os.scandir(location) as entries:
            files = (
                one.path
                for one in entries
                if not (is_clutter(f"{one.name}{'/' * one.is_dir()}") or one.name.endswith(_SQLITES_OWN))
            )
            location, *others = [*islice(files, 2)] or [location]
        if others:
            return None
    if not (os.path.isfile(location) and os.access(location, os.R_OK)):
        return None
    with open(location, "rb") as file:
        return location if file.read(len(_SQLITE)) == _SQLITE else None


def take_snapshot(location: str, source: SourceSettings, folder: Path, latest: Manifest | None, afresh: bool) -> str:
    """Returns the file's path. If the rows are as they were, so is the file, which then need not be read again.

    With a cursor, the rows of the dataset's `latest` version are not fetched again.
    """
    url, cursor, file = with_secrets(location), source.cursor, folder / SNAPSHOT
    database = _SERVERS.get(database_scheme(location) or "", Sqlite)(url)
    fresh, newer = file.with_name(".partial"), file.with_name(".newer")
    with explained("write", str(file)):
        file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(".lock")), contextlib.ExitStack() as afterwards:
        for scratch in (fresh, newer):
            afterwards.callback(scratch.unlink, missing_ok=True)
        base = published_snapshot(file, latest)
        try:
            with database.opened():
                query, key = _query_and_key(database, source.query, location)
                if cursor and base and not afresh:
                    batches = _old_and_new(database, query, key, source, base, newer)
                else:
                    batches = _keyed(database.batches(query), key)
                _write(batches, cursor, fresh, location)
        except ShardmillError:
            raise
        except Exception as error:  # Each driver has errors of its own, and some quote the URL.
            cause = str(error).replace(url, location).strip()
            for password in filter(None, passwords_in(url)):
                cause = cause.replace(password, "…")
            raise DataError(f"{location} cannot be read: {cause[:600]}") from None
        if not (file.exists() and filecmp.cmp(fresh, file, shallow=False)):
            if base == file:
                file.replace(file.with_name(BASE))
            fresh.replace(file)
    return str(file)


def _query_and_key(database: Database, query: str | None, location: str) -> tuple[str, list[str]]:
    """The SQL for a query or a table's name, and its key. Only a table has one, and its rows come in that order."""
    tables, query = database.tables(), (query or "").strip().rstrip("; \t\r\n")
    named = [table for table in tables if query in (table[-1], ".".join(table))] if query else tables
    if query and not named and not re.fullmatch(r"[\w.]+", query):
        return query, []
    if len(named) != 1:
        listed = some_of([".".join(table).removeprefix("public.") for table in tables], 30) if tables else "none"
        raise ConfigError(
            f"source.query: give the SQL, or the name of one table. The tables of {location} are: {listed}."
        )
    key = database.primary_key(named[0])
    return f"SELECT * FROM {database.quoted(*named[0])}{_order_by(database, key)}", key


def _order_by(database: Database, key: list[str]) -> str:
    return f" ORDER BY {', '.join(map(database.quoted, key))}" if key else ""


def _keyed(batches: Iterator[pa.RecordBatch], key: list[str]) -> Iterator[pa.RecordBatch]:
    """The batches, with the key in their metadata. A key of several columns gets a column, such as `order+line`."""
    name = "+".join(key)
    for batch in batches:
        if len(key) > 1:
            parts = (pc.replace_substring(batch[one].cast(pa.string()), "+", "++") for one in key)
            batch = batch.append_column(name, pc.binary_join_element_wise(*parts, " + "))
        yield batch.replace_schema_metadata({KEY_METADATA: name} if key else None)


def _old_and_new(
    database: Database, query: str, key: list[str], source: SourceSettings, file: Path, newer: Path
) -> Iterator[pa.RecordBatch]:
    """The last snapshot's rows below its highest cursor, and the database's from there on. Those replace their keys."""
    old = pq.ParquetFile(file)
    cursor = find_column(source.cursor or "", old.schema_arrow.names, "source.cursor", "the query")
    id_name = "+".join(key) or column_named(source.id, old.schema_arrow.names)
    compared = list({cursor, id_name or cursor})
    was = old.read(compared)
    highest = highest_of(was[cursor], file)
    if not highest.is_valid:
        yield from _keyed(database.batches(query), key)
        return
    condition = f"{database.at_least(cursor, highest.as_py())} OR {database.quoted(cursor)} IS NULL"
    since = f"SELECT * FROM ({query}\n) AS whole WHERE {condition}{_order_by(database, key)}"
    _write(_keyed(database.batches(since), key), None, newer, "")
    new, cut = pq.ParquetFile(newer), Cut(cursor, highest)
    reason: str | None = "The columns have changed"
    if new.schema_arrow.equals(old.schema_arrow, check_metadata=True):
        now = cut.later(new.read(compared))
        reason = cut.why_to_fetch_all(was, now, id_name, bool(key), database.count(query))
    if reason:
        log.info("%s, so all rows are fetched.", reason)
        yield from _keyed(database.batches(query), key)
        return
    log.info("Fetched the %s rows whose %s is at least %s.", f"{new.metadata.num_rows:,}", cursor, highest.as_py())
    replaced = now[id_name].combine_chunks() if key else None
    for batch in map(cut.earlier, old.iter_batches(BATCH_ROWS)):
        yield batch if replaced is None else batch.filter(pc.invert(pc.is_in(batch[id_name], replaced)))
    yield from map(cut.later, new.iter_batches(BATCH_ROWS))


def _write(batches: Iterator[pa.RecordBatch], cursor: str | None, file: Path, location: str) -> None:
    first = next(batches)
    if cursor:
        kind = first.schema.field(find_column(cursor, first.schema.names, "source.cursor", location)).type
        if not (pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
            raise ConfigError(f"source.cursor: {cursor} holds {kind}, and a cursor is a whole number or a time.")
    with pq.ParquetWriter(
        file, first.schema, compression="lz4", use_dictionary=False, write_statistics=False
    ) as writer:
        for batch in chain([first], batches):
            if len(batch):
                writer.write_batch(batch)
