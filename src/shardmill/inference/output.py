"""Write predictions as CSV, JSON or Parquet, a few at a time, to a disk or to S3."""

import contextlib
import csv
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.errors import ConfigError
from shardmill.inference.answers import Answers
from shardmill.reports.spreadsheet import inert
from shardmill.storage.folder import Folder
from shardmill.storage.local import explained
from shardmill.storage.locations import absolute, is_url, open_folder


def text_rows(answers: Answers) -> Iterator[Sequence[Any]]:
    """The header and then the rows, with lists joined by `|`. Bytes, such as a mask's, have no place in them."""
    for number, table in enumerate(answers.columns.tables(answers.batches())):
        table = table.drop_columns([field.name for field in table.schema if pa.types.is_binary(field.type)])
        if number == 0:
            yield table.column_names
        yield from zip(*map(_cells_of, table.columns), strict=True)


def csv_lines(answers: Answers) -> Iterator[str]:
    """A CSV file that a spreadsheet can open without running any of it."""
    return as_csv([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in text_rows(answers))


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


def write_parquet(answers: Answers, file: Path) -> None:
    """Its metadata names the run."""
    import pyarrow.parquet as pq

    tables = answers.columns.tables(answers.batches())
    first = next(tables)
    with pq.ParquetWriter(file, first.schema.with_metadata({"shardmill.run": answers.run})) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def check_destination(location: str) -> None:
    """Fail before the work on a file that cannot be written."""
    if location.endswith("/") or os.path.isdir(location):
        raise ConfigError(f"--output: {location} is a folder. Name a file.")
    if not _is_device(location):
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
    location = absolute(location)
    above, _, name = (location if is_url(location) else os.path.realpath(location)).rpartition("/")
    return open_folder(above or "/"), name


def _cells_of(column: pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = column.to_pylist()
    if pa.types.is_map(column.type):
        return ["|".join(f"{name} {share:.1%}" for name, share in cell) for cell in cells]
    return ["|".join(map(str, cell)) for cell in cells] if pa.types.is_list(column.type) else cells
