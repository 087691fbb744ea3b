"""Hashes of some columns' values, by which records are compared across schemas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import whole
from shardmill.records.hashes import keys_of, mixed, row_hashes, with_plain_line_ends
from shardmill.records.tables import tables_in
from shardmill.schema.features import Feature
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest


def value_hashes(folder: Folder, manifest: Manifest, split: str, names: Sequence[str]) -> np.ndarray:
    """One hash of the named features for each record of a split, in the stored order."""
    features, found = {feature.name: feature for feature in manifest.layout.body}, [np.empty(0, np.uint64)]
    for table in tables_in(folder, manifest, split):
        hashes = np.zeros(len(table), np.uint64)
        for name in names:
            hashes = mixed(hashes ^ _bits(whole(table[name]), features[name]))
        found.append(hashes)
    return np.concatenate(found)


def _bits(column: pa.Array, feature: Feature) -> np.ndarray:
    """The same for 2 and 2.0, for a decimal that has been through a float32, and for a text that was saved anew."""
    if feature.repeated or feature.type == "bytes":
        return row_hashes([feature], {feature.name: column})
    if feature.type == "string":
        return keys_of(pc.ascii_trim_whitespace(with_plain_line_ends(column)))
    numbers = column.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy()
    rounded = numbers.clip(-3e38, 3e38).astype(np.float32)
    return np.asarray(np.where(numbers == np.floor(numbers), numbers, rounded).view(np.uint64))
