"""The Parquet index beside each shard: a row for each record, and the shard's statistics."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from shardmill.errors import DamageError
from shardmill.records.arrays import whole
from shardmill.records.checksums import checksum
from shardmill.records.statistics import Statistics
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Shard

_HASHES = ("content", "key", "check", "identity")  # They do not compress.
_PLACES = ("offset", "length", "position", "body_length")  # Packed into the bits that their differences need.
_STATISTICS = TypeAdapter(Statistics)


def index_bytes(table: pa.Table, statistics: Statistics) -> bytes:
    """An index as its file."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        use_dictionary=["source", "label"],
        column_encoding=dict.fromkeys(_PLACES, "DELTA_BINARY_PACKED"),
        compression={name: "none" if name in _HASHES + _PLACES else "snappy" for name in table.column_names},
        write_statistics=False,
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"shardmill.statistics": _STATISTICS.dump_json(statistics)})
    return sink.getvalue().to_pybytes()


def _open(folder: Folder, shard: Shard) -> pq.ParquetFile:
    data = folder.read(shard.index_path)
    if checksum(data) != shard.index_checksum:
        raise DamageError(f"{folder.url(shard.index_path)}, the index of {shard.path}, fails its checksum.")
    return pq.ParquetFile(pa.BufferReader(data), read_dictionary=["source"])


def read_index(folder: Folder, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
    """A shard's index, once it has passed its checksum. Columns that it lacks are left out."""
    return _open(folder, shard).read(columns, use_threads=False)


def read_statistics(folder: Folder, shard: Shard) -> Statistics:
    """A shard's statistics."""
    return _STATISTICS.validate_json(_open(folder, shard).metadata.metadata[b"shardmill.statistics"])


def content_column(contents: np.ndarray) -> pa.Array:
    """Contents as an Arrow column."""
    return pa.Array.from_buffers(pa.binary(16), len(contents), [None, pa.py_buffer(np.ascontiguousarray(contents))])


def contents_in(table: pa.Table) -> np.ndarray:
    """The inverse of `content_column`, for a table's column of that name."""
    column = whole(table["content"])
    return np.frombuffer(column.buffers()[1], "<u8").reshape(-1, 2)[column.offset : column.offset + len(column)]


def source_names(paths: pa.Array, positions: np.ndarray) -> pa.Array:
    """The `source_name` of many items."""
    text = pa.large_string()
    numbers = pa.array(positions, mask=positions == 0).cast(text)
    return pc.binary_join_element_wise(paths.cast(text), numbers, pa.scalar(":", text), null_handling="skip")


def source_name(path: str, position: int) -> str:
    """An item's place in the source: a file's path, or `file:number` for a line or a row."""
    return f"{path}:{position}" if position else path
