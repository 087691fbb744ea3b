"""Write predictions as CSV, JSON or Parquet, a few at a time, to a disk or to S3."""

import contextlib
import csv
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError
from shardmill.inference.answers import Answers
from shardmill.records.arrays import whole
from shardmill.reports.values import inert
from shardmill.storage.folder import Folder
from shardmill.storage.local import explained
from shardmill.storage.locations import absolute, is_url, open_folder

_USUAL_TEXT = r'^([^-=+@\t\r\n ",][^\r\n",]*)?$'
_USUAL_DECIMAL = r"^-?([1-9]\d*\.\d+|0\.0{0,3}[1-9]\d*)$"


def text_rows(tables: Iterable[pa.Table]) -> Iterator[Sequence[Any]]:
    """The header and then the rows, with lists joined by `|`."""
    for number, table in enumerate(map(_without_bytes, tables)):
        if number == 0:
            yield table.column_names
        yield from zip(*map(_cells_of, table.columns), strict=True)


def csv_lines(tables: Iterable[pa.Table]) -> Iterator[str]:
    """A CSV file that a spreadsheet can open without running any of it, many lines at a time."""
    for number, table in enumerate(map(_without_bytes, tables)):
        if number == 0:
            yield from as_csv([[*map(inert, table.column_names)]])
        lines = pc.binary_join_element_wise(*(_csv_cells(whole(column)) for column in table.columns), ",")
        yield pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\r\n")[0].as_py() + "\r\n"


def write_csv(tables: Iterator[pa.Table], run: str, file: Path) -> None:
    """As a `Writer`."""
    write_text(csv_lines(tables), file)


def as_csv(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Each row as a line."""
    line = io.StringIO()
    writer = csv.writer(line)
    for row in rows:
        writer.writerow(row)
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def json_pieces(answers: Answers) -> Iterator[str]:
    """One JSON object, which is never in memory as a whole."""
    rest = dict(answers.summary)
    start = {key: rest.pop(key) for key in ("run", "classes")}
    yield json.dumps(start).removesuffix("}") + ', "predictions": ['
    yield from (", " * bool(number) + json.dumps(prediction) for number, prediction in enumerate(answers))
    yield f"], {json.dumps(rest).removeprefix('{')}\n"


def write_text(pieces: Iterable[str], file: Path) -> None:
    """In UTF-8, with the line ends that the pieces have."""
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as out:
        out.writelines(pieces)


def write_parquet(tables: Iterator[pa.Table], run: str, file: Path) -> None:
    """A `Writer` whose file's metadata names the run."""
    import pyarrow.parquet as pq

    first = next(tables)
    with pq.ParquetWriter(file, first.schema.with_metadata({"shardmill.run": run})) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def check_destination(location: str, inputs: Sequence[str]) -> None:
    """Fail before the work on a file that cannot be written, or that is one of the `inputs`."""
    if location.endswith("/") or os.path.isdir(location):
        raise ConfigError(f"--output: {location} is a folder. Name a file.")
    if not _is_device(location):
        if _real(location) in map(_real, inputs):
            raise ConfigError(f"--output: {location} is the input, which the answers would replace. Name another file.")
        _place_of(location)[0].check_writable()


@contextlib.contextmanager
def staged(location: str, scratch: Path) -> Iterator[Path]:
    """A file to write within this block. If all goes well, it then replaces the one at `location`."""
    file = scratch / "output"
    with explained("write", str(file)):
        yield file
    if _is_device(location):
        with explained("write", location), file.open("rb") as source, open(location, "wb") as device:
            shutil.copyfileobj(source, device)
    else:
        folder, name = _place_of(location)
        folder.copy_in(name, file)


def _is_device(location: str) -> bool:
    """Such as /dev/stdout, which must be written to and not replaced."""
    return location.startswith("/dev/std") or (os.path.exists(location) and not os.path.isfile(location))


def _place_of(location: str) -> tuple[Folder, str]:
    above, _, name = _real(location).rpartition("/")
    return open_folder(above or "/"), name


def _real(location: str) -> str:
    location = absolute(location)
    return location if is_url(location) else os.path.realpath(location)


def _without_bytes(table: pa.Table) -> pa.Table:
    """Bytes, such as a mask's, have no place in text."""
    return table.drop_columns([field.name for field in table.schema if pa.types.is_binary(field.type)])


def _csv_cells(column: pa.Array) -> pa.Array:
    """As `csv` writes them. Arrow spells the usual cells, and Python those few on which the two might differ."""
    if pa.types.is_nested(column.type):
        column = pa.array(_cells_of(column), pa.string())
    texts = column.cast(pa.string()).fill_null("")
    usual = _USUAL_TEXT if pa.types.is_string(column.type) else _USUAL_DECIMAL
    is_other = pc.and_(column.is_valid(), pc.invert(pc.match_substring_regex(texts, usual)))
    if pa.types.is_integer(column.type) or not is_other.true_count:
        return texts
    others = column.filter(is_other).dictionary_encode()
    lines = as_csv([inert(cell) if isinstance(cell, str) else cell] for cell in others.dictionary.to_pylist())
    spelled = pa.array([line.removesuffix("\r\n") for line in lines], pa.string())
    return pc.replace_with_mask(texts, is_other, spelled.take(others.indices))


def _cells_of(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = column.to_pylist()
    if pa.types.is_map(column.type):
        return ["|".join(f"{name} {share:.1%}" for name, share in cell) for cell in cells]
    return ["|".join(map(str, cell)) for cell in cells] if pa.types.is_list(column.type) else cells
