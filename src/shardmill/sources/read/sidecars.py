"""Sidecar files: `a.cls`, `a.txt` or `a.json` beside `a.jpg`. Those of one name are one row."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError, StoreError
from shardmill.sources.base import Problem
from shardmill.sources.columns.texts import stacked
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.kinds import extension_of
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.selection import Matched
from shardmill.sources.parts import Part, printable, stretches
from shardmill.sources.read.rows import EntryRows
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.formats.json_lines import columns_from, json_fields
from shardmill.storage.folder import Folder

EXTENSIONS = ("cls", "txt", "json")
LARGEST = 1 << 20
"""The most bytes that a sidecar may have."""


@dataclass(frozen=True)
class _ReadText:
    """A job that gives one sidecar's text."""

    folder: Folder
    encoding: str | None

    def __call__(self, file: Part) -> str:
        if file.size > LARGEST:
            raise DataError("is too large for a sidecar file")
        try:
            return decode_text(self.folder.read(file.path), self.encoding, "replace")
        except StoreError as error:
            raise DataError(printable(str(error))) from error


def read_sidecars(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """The workers read the files, and only those that have changed."""
    look = _ReadText(listing.folder, surveyor.config.source.encoding)

    def texts() -> Iterable[tuple[int, str, str | Problem]]:
        for some in stretches(len(matched.files)):
            files = list(matched.files.take(some))
            found = surveyor.examine("Read sidecar files", look, str, files)
            yield from zip(some.tolist(), (file.name for file in files), found, strict=True)

    origin, fields, problems = [], Fields(), []
    for _, group in groupby(texts(), lambda one: one[1].rpartition(".")[0]):
        own = list(group)
        row = sidecar_row({name: text for _, name, text in own}, matched.entry.name)
        problems += [row] if isinstance(row, Problem) else []
        origin.append(own[0][0])
        fields.add({} if isinstance(row, Problem) else row)
    rows = EntryRows.within_files(matched, np.array(origin, np.int32), None)
    rows.add_columns(fields.columns(matched.entry.drop), typed=True)
    rows.problems = problems
    return rows


def sidecar_row(texts: dict[str, str | Problem], name: str | None = None) -> dict[str, Any] | Problem:
    """An item's row, from the texts of its sidecars by their paths: `cls`, `text` or `name`, and each field of JSON."""
    row: dict[str, Any] = {}
    for path, text in sorted(texts.items(), key=lambda pair: extension_of(pair[0]) == "json"):
        kind = extension_of(path)
        if isinstance(text, Problem):
            return Problem(path, text.reason)
        if kind != "json":
            row[name or ("text" if kind == "txt" else kind)] = text.strip().replace("\r\n", "\n") or None
            continue
        try:
            fields = json_fields(json.loads(text), name or "json")
        except (ValueError, RecursionError):
            return Problem(path, "not valid JSON")
        row |= {f"json.{key}" if key in row else key: inner for key, inner in fields.items()}
    return row


class Fields:
    """Gathers rows of fields into columns, some thousands at a time."""

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._pieces: list[tuple[int, dict[str, pa.Array]]] = []

    def add(self, row: dict[str, Any]) -> None:
        """Take in one row."""
        self._rows.append(row)
        if len(self._rows) == 1 << 14:
            self._pack()

    def columns(self, drop: Sequence[str]) -> dict[str, pa.Array]:
        """All that was added, but for the columns to `drop`."""
        self._pack()
        names = dict.fromkeys(name for _, piece in self._pieces for name in piece if name not in drop)
        return {name: stacked([piece.get(name, pa.nulls(count)) for count, piece in self._pieces]) for name in names}

    def _pack(self) -> None:
        self._pieces.append((len(self._rows), columns_from(self._rows)))
        self._rows = []
