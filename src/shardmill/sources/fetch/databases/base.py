"""What a snapshot asks of each kind of database."""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from shardmill.errors import ConfigError, DataError

BATCH_ROWS = 20_000


class Database(ABC):
    """One connection, in one read-only transaction. `url` has its password."""

    quote: ClassVar[str] = '"'

    def __init__(self, url: str) -> None:
        self.url = url

    @abstractmethod
    def opened(self) -> contextlib.AbstractContextManager[Any]:
        """Within this block the other methods work."""

    @abstractmethod
    def tables(self) -> list[tuple[str, ...]]:
        """The users' tables, each as the parts of its name."""

    @abstractmethod
    def primary_key(self, table: tuple[str, ...]) -> list[str]:
        """The columns of a table's key."""

    @abstractmethod
    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """The query's rows, in at least one batch, all of one schema."""

    def count(self, query: str) -> int:
        """How many rows a query has."""
        (batch,) = filter(len, self.batches(f"SELECT count(*) AS counted FROM ({query}\n) AS whole"))
        return int(batch[0][0].as_py())

    def quoted(self, *parts: str) -> str:
        """A name, as SQL has it."""
        return ".".join(self.quote + part.replace(self.quote, self.quote * 2) + self.quote for part in parts)

    def at_least(self, column: str, value: Any) -> str:
        """The condition for the values of a column from a number, or a time in UTC, on. It may let others pass too."""
        written = repr(value) if isinstance(value, int | float) else f"'{value.isoformat(' ')}'"
        return f"{self.quoted(column)} >= {written}"


class DatabaseColumn(NamedTuple):
    """How a column of Python values is made. `convert` is for each value that is not null."""

    name: str
    type: pa.DataType
    convert: Callable[[Any], Any] | None = None


def batches_of(cursor: Any, columns: Sequence[DatabaseColumn]) -> Iterator[pa.RecordBatch]:
    """The rows of a DB-API cursor."""
    rows = cursor.fetchmany(BATCH_ROWS)
    while True:
        by_column = zip(*rows, strict=True) if rows else [()] * len(columns)
        arrays = [_array(column, values) for column, values in zip(columns, by_column, strict=True)]
        yield pa.record_batch(arrays, [column.name for column in columns])
        if not (rows := cursor.fetchmany(BATCH_ROWS)):
            return


def _array(column: DatabaseColumn, values: Sequence[Any]) -> pa.Array:
    try:
        if convert := column.convert:
            values = [None if value is None else convert(value) for value in values]
        return pa.array(values, column.type)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise DataError(
            f"The column {column.name} has a value that is no {column.type} ({str(error)[:200]}). Mend it. Or in "
            "source.query, make it a null with NULLIF, or cast the column to text: a cast to a number may make it 0."
        ) from None


def truth(value: int) -> bool:
    """A boolean of a database that keeps those as whole numbers, and so lets any other in too."""
    if value not in (0, 1):
        raise ValueError(f"{value} is not 0 or 1")
    return bool(value)


def driver(module: str, extra: str) -> ModuleType:
    """A server's driver, which is an extra."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"Reading this database needs a driver: pip install 'shardmill[{extra}]'.") from None
