"""Read a whole shard or split as Arrow tables."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardmill.records import shards
from shardmill.records.decode import as_written, decode_records
from shardmill.records.framing import HEADER, record_bounds
from shardmill.schema.features import Layout
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest, Shard

_BLOCKS_AT_ONCE = 8


def tables_of(folder: Folder, shard: Shard, layout: Layout, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """A shard's records, checked, a few blocks at a time. With `names`, they have only those features."""
    known = {feature.name: feature for feature in layout.features}
    wanted = layout.features if names is None else [known[name] for name in names]
    with shards.reporting_damage(folder, shard):
        table = shards.read_block_table(folder, shard)
    for first in range(0, len(table), _BLOCKS_AT_ONCE):
        data = shards.read_blocks(folder, shard, table, range(first, min(first + _BLOCKS_AT_ONCE, len(table))))
        records = decode_records(data, record_bounds(data)[:-1] + HEADER, layout.features)
        yield as_written(records if names is None else records.select(names), wanted)


def tables_in(folder: Folder, manifest: Manifest, split: str, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """`tables_of` each shard of a split, in turn."""
    for shard in manifest.splits[split]:
        yield from tables_of(folder, shard, manifest.layout.in_split(split), names)
