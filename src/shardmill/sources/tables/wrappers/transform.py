"""The user's own step, `source.transform`: a function from an Arrow table to an Arrow table, called on each frame."""

import importlib.util
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError
from shardmill.records.checksums import checksum
from shardmill.schema.reading import Column
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.columns.cells import convert, misfit_reasons, natural
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import Frame, WrappedFormat, columns_of

LEFT_OUT = "left out by source.transform"
_ROW = "shardmill row"


@dataclass(frozen=True)
class UserFunction:
    """A function with the text of its module, so that every worker runs the code that the checksum stands for.

    An import would not do: a worker that is reused keeps the module as it was, and one on Dask may not have the file.
    """

    reference: str
    code_dir: str | None
    file: str
    checksum: str
    code: bytes = field(repr=False)

    @classmethod
    def find(cls, reference: str, code_dir: str | None) -> Self:
        """Read the module of `module:function`, and see that it has the function."""
        module = reference.partition(":")[0]
        try:
            file = _module_file(module, code_dir)
            code = file.read_bytes()
        except (ImportError, OSError, ValueError) as error:
            raise ConfigError(
                f"source.transform: cannot load {reference} ({error}). "
                f"The module must be installed, or lie in {code_dir} (the setting code_dir)."
            ) from error
        function = cls(reference, code_dir, str(file), checksum(code), code)
        _loaded(function)
        return function

    def __call__(self, table: pa.Table, part: Part) -> pa.Table:
        """The function's result. Its faults are the user's settings' and not the data's, so they stop the ingest."""
        function, where = _loaded(self), f"source.transform: {self.reference} on {part.name}"
        try:
            result = function(table)
        except Exception as error:
            raise ConfigError(f"{where} failed{self._line(error)}: {type(error).__name__}: {error}") from error
        if not isinstance(result, pa.Table | pa.RecordBatch):
            raise ConfigError(f"{where} returned {type(result).__name__}, and must return a pyarrow.Table.")
        if len(result) > len(table) or not result.num_columns:
            raise ConfigError(
                f"{where} made {len(result):,} rows of {result.num_columns} columns from {len(table):,} rows. It may "
                "leave out rows and change columns. To make rows, write a shardmill.Source."
            )
        return pa.table(result)

    def _line(self, error: Exception) -> str:
        trace, line = error.__traceback__, ""
        while trace:
            line = f" in line {trace.tb_lineno}" if trace.tb_frame.f_code.co_filename == self.file else line
            trace = trace.tb_next
        return line


def _module_file(module: str, code_dir: str | None) -> Path:
    base = Path(code_dir or ".", *module.split("."))
    if file := next((file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()), None):
        return file
    spec = importlib.util.find_spec(module)
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise ImportError(f"there is no Python file for the module {module}")
    return Path(spec.origin or "")


@lru_cache(maxsize=4)
def _loaded(function: UserFunction) -> Callable[[pa.Table], Any]:
    name, _, attribute = function.reference.partition(":")
    if function.code_dir and function.code_dir not in sys.path:  # For the module's own imports.
        sys.path.insert(0, function.code_dir)
    module = types.ModuleType(f"{name}_{function.checksum[:8]}")
    module.__file__ = function.file
    module.__package__ = name if function.file.endswith("__init__.py") else name.rpartition(".")[0]
    sys.modules[module.__name__] = module
    try:
        exec(compile(function.code, function.file, "exec"), module.__dict__)
        found: Callable[[pa.Table], Any] = getattr(module, attribute)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).replace(module.__name__, name)}"
        raise ConfigError(f"source.transform: cannot load {function.reference} ({cause}).") from error
    return found


def as_given(frame: Frame, given: tuple[Column, ...], untyped: bool) -> tuple[pa.Table, dict[int, str]]:
    """A frame's rows with the types in which a function gets them, and the reason for each that does not fit."""
    columns = {}
    reasons: dict[int, str] = {}
    for column in given:
        cells = frame.columns.get(column.name, pa.nulls(len(frame.positions), TEXT))
        cells = _with_class_names(cells, frame.declared, column.name)
        values, misfits = convert(cells, column, untyped)
        columns[column.name] = natural(values, column)
        reasons = misfit_reasons(cells, column, misfits) | reasons
    return pa.table(columns), reasons


@dataclass(frozen=True)
class Transformed(WrappedFormat):
    """A format whose frames pass through the user's function, which gets the `given` columns with their types.

    Rows that it leaves out count as dropped, or are each named if `rejects_left_out`. Unless `numbered`, the rows'
    positions are not needed, and are not found.
    """

    function: UserFunction
    given: tuple[Column, ...]
    rejects_left_out: bool = False
    numbered: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "untyped", False)
        object.__setattr__(self, "text_dates", False)

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        for frame in self.inner.frames(part):
            if isinstance(frame, Problem):
                yield frame
                continue
            table, reasons = self._typed(frame)
            yield from (Problem(f"{part.name}:{frame.positions[at]}", reasons[at]) for at in sorted(reasons))
            positions = np.delete(frame.positions, list(reasons))
            if len(table):
                made = self._transformed(table, positions, part)
                yield from (one._replace(origin=frame) if isinstance(one, Frame) else one for one in made)

    def _transformed(self, table: pa.Table, positions: np.ndarray, part: Part) -> Iterator[Frame | Problem]:
        result = self.function(table, part)
        if not self.numbered:
            yield Frame(columns_of(result), positions[: len(result)])
            return
        origins = self._origins(table, result, part)
        kept = positions[origins]
        if self.rejects_left_out:
            yield from (Problem(f"{part.name}:{at}", LEFT_OUT) for at in np.setdiff1d(positions, kept).tolist())
        elif len(result) < len(table):
            yield Problem(part.name, None, dropped=len(table) - len(result))
        yield Frame(columns_of(result), kept, untransformed=Frame(columns_of(table.take(origins)), kept))

    def _typed(self, frame: Frame) -> tuple[pa.Table, dict[int, str]]:
        """The frame's sound rows as the function gets them, and the reason for each of the others."""
        table, reasons = as_given(frame, self.given, self.inner.untyped)
        return table.take(np.delete(np.arange(len(table)), list(reasons))) if reasons else table, reasons

    def _origins(self, table: pa.Table, result: pa.Table, part: Part) -> np.ndarray:
        """The row of `table` that each row of `result` came from.

        A column of row numbers would tell, but could end up in the function's sums or upset its renaming. So the
        values never come from a call with one, and that call is made only if rows went or may have moved.
        """
        if not len(result) or (len(result) == len(table) and _stands_still(table, result)):
            return np.arange(len(result))
        try:
            marked = self.function(table.append_column(_ROW, [np.arange(len(table))]), part)
            if _ROW in marked.column_names and len(marked) == len(result):
                rows = marked[_ROW].to_numpy()
                if len(np.intersect1d(rows, np.arange(len(table)))) == len(rows):
                    return rows.astype(int)
        except ConfigError:
            pass  # It was the extra column that the function could not take.
        return np.array(self._kept(table, len(result), part), int)

    def _kept(self, table: pa.Table, count: int, part: Part) -> list[int]:
        """Which `count` rows the function keeps, by asking it how many it keeps of each half."""
        if count in (0, len(table)):
            return list(range(count))
        half = len(table) // 2
        left = len(self.function(table.slice(0, half), part))
        left = min(max(left, count - (len(table) - half)), count)  # It may not judge each row alone.
        right = self._kept(table.slice(half), count - left, part)
        return self._kept(table.slice(0, half), left, part) + [half + at for at in right]


def _stands_still(table: pa.Table, result: pa.Table) -> bool:
    """Whether the columns that kept their names kept their values, and so the rows their order."""
    shared = [name for name in table.column_names if result.column_names.count(name) == 1]
    return all(table[name].equals(result[name]) for name in shared)


def _with_class_names(cells: pa.Array, declared: Mapping[str, Evidence], name: str) -> pa.Array:
    """Declared class ids as their names: once a function has changed ids, the names would no longer fit them."""
    if name not in declared or not declared[name].classes or not pa.types.is_integer(cells.type):
        return cells
    names = pa.array(declared[name].classes, TEXT)
    return names.take(pc.index_in(cells.cast(pa.int64()), pa.array(range(len(names)), pa.int64())))
