"""The groups of a split's records, as `split.group` defines them."""

import contextlib
import re

import numpy as np
import pyarrow as pa

from shardmill.errors import ColumnError
from shardmill.records.arrays import whole
from shardmill.records.hashes import caseless_group_keys, mixed
from shardmill.records.index import read_index
from shardmill.records.tables import tables_in
from shardmill.schema.names import find_column
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest


def groups_of(folder: Folder, manifest: Manifest, split: str) -> np.ndarray | None:
    """A number for each record, in the stored order, or None if there are no groups. One in no group has its own."""
    wanted, shards = manifest.settings.split.group, manifest.splits[split]
    if not wanted or not shards:
        return None
    features = {column.name: column.feature.name for column in manifest.reading.columns}
    features = {
        name: stored for name, stored in features.items() if stored in [one.name for one in manifest.layout.body]
    }
    try:
        name = features[find_column(wanted, list(features), "split.group", manifest.reference)]
        keys = caseless_group_keys(whole(pa.concat_tables(tables_in(folder, manifest, split, [name]))[name]))
    except ColumnError:
        paths = [path for shard in shards for path in read_index(folder, shard, ["source"])["source"].to_pylist()]
        keys = np.zeros(len(paths), np.uint64)
        with contextlib.suppress(re.error):  # It named a column that is not stored.
            found = map(re.compile(wanted).search, paths)
            names = [one and one[min(1, len(one.groups()))] for one in found]
            keys = caseless_group_keys(pa.array(names, pa.string()))
    return np.unique(np.where(keys > 0, keys, mixed(np.arange(len(keys)))), return_inverse=True)[1]
