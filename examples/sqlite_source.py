"""A source of your own: each table of an SQLite file is a part.

shardmill ingest shop.db --label churned --set source.format=sqlite_source:SqliteSource
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

import shardmill


class SqliteSource(shardmill.Source):
    """Rows from an SQLite file."""

    def parts(self) -> Iterator[tuple[str, str]]:
        status = os.stat(self.location)
        with closing(sqlite3.connect(self.location)) as database:
            for (table,) in database.execute("select name from sqlite_master where type = 'table'"):
                yield table, f"{status.st_size} {status.st_mtime_ns}"

    def read(self, part: str) -> Iterator[pa.Table]:
        quoted = part.replace('"', '""')
        with closing(sqlite3.connect(self.location)) as database:
            database.row_factory = sqlite3.Row
            cursor = database.execute(f'select * from "{quoted}" order by rowid')
            while rows := cursor.fetchmany(10_000):
                yield pa.Table.from_pylist([dict(row) for row in rows])
