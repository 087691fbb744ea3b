"""Read a whole shard as Arrow tables."""

from collections.abc import Iterator

import pyarrow as pa

from shardmill.records import shards
from shardmill.records.decode import as_written, decode_records
from shardmill.records.framing import HEADER, record_bounds
from shardmill.schema.features import Layout
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Shard

_BLOCKS_AT_ONCE = 8


def tables_of(folder: Folder, shard: Shard, layout: Layout) -> Iterator[pa.Table]:
    """A shard's records, checked, a few blocks at a time."""
    with shards.reporting_damage(folder, shard):
        table = shards.read_block_table(folder, shard)
    for first in range(0, len(table), _BLOCKS_AT_ONCE):
        data = shards.read_blocks(folder, shard, table, range(first, min(first + _BLOCKS_AT_ONCE, len(table))))
        yield as_written(decode_records(data, record_bounds(data)[:-1] + HEADER, layout.features), layout.features)
