"""Read a user's own source class as a table."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.config.user_code import load_user_code
from shardmill.errors import ConfigError, DataError, ShardmillError
from shardmill.records.checksums import checksum
from shardmill.schema.secrets import with_secret_options
from shardmill.sources.base import Problem
from shardmill.sources.custom import Source
from shardmill.sources.parts import PART_BYTES, Part
from shardmill.sources.tables.frames import Frame, TableFormat, columns_of


@dataclass(frozen=True)
class UserClass(TableFormat):
    """The table that a subclass of `shardmill.Source` gives."""

    reads_files = False

    reference: str
    location: str
    code_dir: str | None
    code: str = field(init=False)
    """A checksum of the class's module, so that an edit to it outdates what was cached."""
    options: dict[str, Any] = field(init=False, repr=False)
    """With their secrets, which the workers do not have otherwise."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", with_secret_options(self.settings.options))
        with self._source() as source:
            file = inspect.getsourcefile(type(source))
        object.__setattr__(self, "code", checksum(Path(file).read_bytes()) if file else "")

    @contextlib.contextmanager
    def _source(self) -> Iterator[Source]:
        name = self.reference
        kind = load_user_code(name, self.code_dir, "source.format")
        if not (isinstance(kind, type) and issubclass(kind, Source)):
            raise ConfigError(f"source.format: {name} is not a subclass of shardmill.Source.")
        try:
            yield kind(self.location, **self.options)
        except ShardmillError:
            raise
        except Exception as error:
            raise DataError(f"{name} failed on {self.location}: {type(error).__name__}: {error}") from error

    def files(self) -> list[Part]:
        """The parts that the class names."""
        with self._source() as source:
            return [Part(str(name), PART_BYTES, str(fingerprint)) for name, fingerprint in source.parts()]

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        row = 1
        with self._source() as source:
            for rows in source.read(part.path):
                table = pa.table(rows)
                yield Frame(columns_of(table), np.arange(len(table)) + row)
                row += len(table)
