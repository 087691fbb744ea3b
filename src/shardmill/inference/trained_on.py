"""Which of some records, which need be in no version, a model has trained on."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.inference.labelled import SPLIT, Labelled
from shardmill.inference.loaded import LoadedRun
from shardmill.records.arrays import whole
from shardmill.records.encode import encode_features
from shardmill.records.hashes import contents_of, keys_of, mixed
from shardmill.records.tables import tables_of
from shardmill.schema.features import Feature
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.history import load_history
from shardmill.versions.records import Records, load_shards

_TELLING = 0.9
"""Columns tell rows apart if so many of the train rows differ in them."""


def known_by_content(loaded: LoadedRun, labelled: Labelled) -> np.ndarray:
    """A mask of those whose content, or `source.id`, has been in a train split of the model or of its ancestors."""
    version, since = loaded.version, loaded.finished.trained_since
    ours = _records(loaded.dataset.folder, version, "train")
    theirs = _records(labelled.holder.folder, labelled.manifest, SPLIT)
    seen = np.isin(theirs.identity, ours.identity)
    seen |= load_history(loaded.dataset, version).last_trained(theirs.identity) >= since
    if version.settings.source.id:
        seen |= np.isin(theirs.key, ours.key[ours.key > 0])
    return seen


def trained_on(loaded: LoadedRun, labelled: Labelled) -> np.ndarray:
    """The same, with the rows that have a train row's values.

    Another export of the same rows may number them anew, or have a column more. So the columns that the model reads
    are enough, if those tell its train rows apart. Else all count that both sides have.
    """
    version, seen = loaded.version, known_by_content(loaded, labelled)
    if loaded.card.inputs.files:
        return seen
    shared = [one.name for one in version.layout.body if one.name in {f.name for f in labelled.manifest.layout.body}]
    read = [one.name for one in version.layout.body if one.name in {*loaded.features, *loaded.card.trunk_inputs}]
    if lacking := [name for name in read if name not in shared]:
        raise DataError(f"The model needs the column {lacking[0]}, which the input lacks.")
    hashes = _hashes(loaded.dataset.folder, version, "train", read)
    if len(np.unique(hashes)) < _TELLING * len(hashes):
        read, hashes = shared, _hashes(loaded.dataset.folder, version, "train", shared)
    return seen | np.isin(_hashes(labelled.holder.folder, labelled.manifest, SPLIT, read), hashes)


def _records(folder: Folder, manifest: Manifest, split: str) -> Records:
    return load_shards(folder, [(0, shard) for shard in manifest.splits[split]])


def _hashes(folder: Folder, manifest: Manifest, split: str, names: Sequence[str]) -> np.ndarray:
    features, found = {feature.name: feature for feature in manifest.layout.body}, []
    for table in (table for shard in manifest.splits[split] for table in tables_of(folder, shard, manifest.layout)):
        hashes = np.zeros(len(table), np.uint64)
        for name in names:
            hashes = mixed(hashes ^ _bits(whole(table[name]), features[name]))
        found.append(hashes)
    return np.concatenate(found)


def _bits(column: pa.Array, feature: Feature) -> np.ndarray:
    """The same for 2 and 2.0."""
    if feature.repeated or feature.type == "bytes":
        return contents_of(encode_features([feature], {feature.name: column}))[:, 0]
    if feature.type == "string":
        return keys_of(column)
    return np.asarray(column.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy().view(np.uint64))
