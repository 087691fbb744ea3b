"""Read the features that training keeps, by their key alone: with no backbone, and no Keras."""

from collections.abc import Iterator

import numpy as np

from shardmill.audit.records import VersionRecords
from shardmill.errors import TransientError
from shardmill.features.chunks import CHUNK_RECORDS, ChunkAddress, ChunkFiles, places_in
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest


def is_complete(folder: Folder, manifest: Manifest, key: str) -> bool:
    """Whether the store has these features for every record of a version."""
    files = ChunkFiles(folder, key, 0)
    return {files.path(place) for place in places_in(manifest.shards)} <= files.sizes().keys()


def kept_features(records: VersionRecords, key: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The features of some sorted rows, up to 256 at a time."""
    files = None
    for shard, _, places in records.by_shard(rows):
        numbers, starts = np.unique(places // CHUNK_RECORDS, return_index=True)
        for number, within in zip(numbers.tolist(), np.split(places % CHUNK_RECORDS, starts[1:]), strict=True):
            place = ChunkAddress(shard, number)
            files = files or ChunkFiles.as_wide_as(records.folder, key, place)
            chunk = files.read(files.path(place))
            if chunk is None:
                raise TransientError(f"The features in {records.folder.url(files.path(place))} are gone or damaged.")
            yield chunk.features[within]
