"""The corrections that a dataset keeps. Each version refers to all of them, so no later ingest needs the CSV."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.errors import DamageError, MissingError
from shardmill.ingest.corrections.marks import Mark
from shardmill.ingest.corrections.sheet import write_sheet
from shardmill.records.checksums import checksum
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest


class Correction(NamedTuple):
    """A new label for one item, or with none, its exclusion.

    `mark`, `source` and `label` are the item as the source had it then. `given_as` is the mark of the row that asked
    for it, by which that row is known when it is given again. It was `applied` if the last ingest found its item.
    """

    mark: Mark
    given_as: Mark
    source: str
    label: str | None
    new_label: str | None
    applied: bool = True


def load_corrections(folder: Folder, manifest: Manifest | None) -> list[Correction]:
    """A version's corrections. To go on without them would undo them, so damage is an error."""
    path = manifest.corrections.path if manifest else None
    if path is None:
        return []
    try:
        data = folder.read(path)
    except MissingError:
        data = b""
    if path != _path_of(data):
        raise DamageError(
            f"{folder.url(path)}, the dataset's corrections, is missing or damaged. Restore it from a copy."
        )
    rows = pq.ParquetFile(pa.BufferReader(data)).read().to_pylist()
    return [Correction(**row | {name: Mark.parsed(row[name]) for name in ("mark", "given_as")}) for row in rows]


def save_corrections(folder: Folder, corrections: Sequence[Correction]) -> str:
    """Store them for the next ingest, and return the path."""
    rows = [one._asdict() | {"mark": one.mark.text, "given_as": one.given_as.text} for one in corrections]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink)
    data = sink.getvalue().to_pybytes()
    folder.create(_path_of(data), data)
    return _path_of(data)


def list_corrections(folder: Folder, corrections: Sequence[Correction]) -> str:
    """Store them as a CSV in which the user can undo them, and return the path."""
    header = ("source", "label_in_source", "correction", "applied", "action", "new_label", "record")
    rows = [
        (
            one.source,
            one.label,
            "excluded" if one.new_label is None else f"relabelled {one.new_label}",
            "yes" if one.applied else "no",
            *("", "", one.given_as.text),
        )
        for one in corrections
    ]
    return write_sheet(folder, "reports/", header, rows)


def _path_of(data: bytes) -> str:
    return f"history/{checksum(data)}.parquet"
