"""Compute a version's stored features on `ingest.cluster`, if that is set. Its workers write the chunks themselves."""

import threading
from collections.abc import Sequence

from shardmill.execution.cluster import Probe, on_cluster
from shardmill.execution.progress import advance
from shardmill.features.backbone import BackboneEmbedder
from shardmill.features.chunks import CHUNK_RECORDS, ChunkAddress
from shardmill.features.store import FeatureStore
from shardmill.schema.settings import Config
from shardmill.training.backends.base import Backend
from shardmill.training.files.saving import from_bytes, to_bytes
from shardmill.training.scoring.scorer import scoring_backend

_FEW_RECORDS = 2 * CHUNK_RECORDS
"""So many are done before a cluster's workers have loaded the backbone."""
_opening = threading.Lock()


class _SentStore:
    """A store of features on its way to a worker, which opens it once."""

    def __init__(self, store: FeatureStore, config: Config) -> None:
        embedder = store.embedder
        assert isinstance(embedder, BackboneEmbedder)
        self._folder, self._manifest, self._config = store.folder, store.manifest, config
        self._key, self._width, self._card = embedder.key, embedder.width, embedder.card
        self._trunk = to_bytes(embedder.trunk())
        self._stores: dict[int, FeatureStore] = {}

    def __getstate__(self) -> dict[str, object]:
        """Its state without the open stores. Dask may copy it from a worker that has opened it."""
        return vars(self) | {"_stores": {}}

    def opened(self) -> FeatureStore:
        """This thread's store."""
        with _opening:
            if (thread := threading.get_ident()) not in self._stores:
                embedder = next((store.embedder for store in self._stores.values()), None) or self._new_embedder()
                self._stores[thread] = FeatureStore(self._folder, self._manifest, embedder)
            return self._stores[thread]

    def _new_embedder(self) -> BackboneEmbedder:
        backend, trunk = scoring_backend(self._config), from_bytes(self._trunk)
        return BackboneEmbedder(self._key, self._width, self._card, self._manifest, lambda: trunk, backend)


def compute_features(
    store: FeatureStore, splits: Sequence[str], config: Config, backend: Backend, host: tuple[int, int] = (0, 1)
) -> None:
    """Compute what the store lacks, or host i of n's share. A GPU keeps the work, since processors are no match."""
    lacking = store.lacking(splits, host)
    done, total = 0, sum(len(place.rows) for _, place in lacking)
    if not config.ingest.cluster or backend.devices.are_gpus or total <= _FEW_RECORDS:
        store.compute(splits, host)
        return
    probes = [Probe("store", store.folder, lacking[0][1].shard.path)]
    for at, embedded in on_cluster(_embedded, _SentStore(store, config), lacking, config, probes):
        store.embedded += embedded
        advance("Embed", done := done + len(lacking[at][1].rows), total)


def _embedded(sent: _SentStore, chunk: tuple[str, ChunkAddress]) -> int:
    """Compute one chunk, and tell how many of its records went through the backbone."""
    store = sent.opened()
    before = store.embedded
    store.read(*chunk)
    return store.embedded - before
