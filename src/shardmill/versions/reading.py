"""Read records without TensorFlow: all in their stored order, or a few chosen ones."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.records import shards
from shardmill.records.decode import as_written, decode_records
from shardmill.records.framing import HEADER, OVERHEAD, check_crcs, record_bounds
from shardmill.records.index import read_index, source_name
from shardmill.records.tables import tables_in
from shardmill.schema.features import Layout
from shardmill.storage.folder import Folder, Range
from shardmill.storage.manifest import Manifest, Shard


def read_records(folder: Folder, manifest: Manifest, split: str) -> Iterator[dict[str, Any]]:
    """A split's records, each as Python values by feature name."""
    for table in tables_in(folder, manifest, split):
        yield from table.to_pylist()


def checked_index(folder: Folder, shard: Shard, columns: Sequence[str]) -> pa.Table:
    """Some columns of a shard's index. An error names the shard, and says how to mend it."""
    with shards.reporting_damage(folder, shard):
        return read_index(folder, shard, columns)


def records_at(folder: Folder, shard: Shard, layout: Layout, index: pa.Table) -> pa.Table:
    """The records, checked, that some rows of a shard's index place by their `offset` and `length`."""
    offsets, sizes = (index[name].to_numpy().astype(np.int64) for name in ("offset", "length"))
    ends = offsets + sizes + OVERHEAD
    firsts = np.flatnonzero(offsets != np.append(-1, ends[:-1])).tolist()  # Neighbours share a request.
    runs = pairwise([*firsts, len(offsets)])
    ranges = [Range(shard.path, int(offsets[first]), int(ends[stop - 1] - offsets[first])) for first, stop in runs]
    data = np.empty(sum(wanted.size for wanted in ranges), np.uint8)
    with shards.reporting_damage(folder, shard):
        folder.read_into(ranges, data.data)
        check_crcs(data, bounds := record_bounds(data))
    return decode_records(data, bounds[:-1] + HEADER, layout.features)


def pick_records(folder: Folder, shard: Shard, layout: Layout, rows: Sequence[int]) -> list[tuple[str, dict[str, Any]]]:
    """Some of a shard's records, each with its place in the source."""
    index = checked_index(folder, shard, ["offset", "length", "source", "position"]).take(list(rows))
    records = as_written(records_at(folder, shard, layout, index), layout.features).to_pylist()
    sources = [source_name(entry["source"], entry["position"]) for entry in index.to_pylist()]
    return list(zip(sources, records, strict=True))


def pick_from_split(
    folder: Folder, manifest: Manifest, split: str, rows: Sequence[int]
) -> list[tuple[str, dict[str, Any]]]:
    """The records at these places of a split's stored order."""
    found: dict[int, tuple[str, dict[str, Any]]] = {}
    start = 0
    for shard in manifest.splits[split]:
        if mine := [row for row in rows if start <= row < start + shard.records]:
            picked = pick_records(folder, shard, manifest.layout.in_split(split), [row - start for row in mine])
            found.update(zip(mine, picked, strict=True))
        start += shard.records
    return [found[row] for row in rows if row in found]
