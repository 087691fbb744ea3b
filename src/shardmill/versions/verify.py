"""Read everything that a version lists, and check it against its manifest."""

from typing import Any

from shardmill.errors import DamageError
from shardmill.execution.parallel import map_on_workers
from shardmill.records.shards import verify_shard
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.storage.store import DatasetStore
from shardmill.versions.history import load_history


def _damage_in(folder: Folder, shard: Shard) -> str | None:
    try:
        verify_shard(folder, shard)
    except DamageError as error:
        return str(error)
    return None


def verify(dataset: DatasetStore, manifest: Manifest) -> dict[str, Any]:
    """Raise an error that names each damaged shard, or return what `verify --json` prints."""
    shards = manifest.shards
    found = map_on_workers("Verify shards", _damage_in, [(dataset.folder, shard) for shard in shards])
    damaged = [(shard, damage) for shard, damage in zip(shards, found, strict=True) if damage]
    if damaged:
        others = ", ".join(shard.path for shard, _ in damaged[1:])
        raise DamageError(damaged[0][1] + (f" Damaged too: {others}." if others else ""))
    if manifest.history:
        load_history(dataset, manifest)
    return {
        "dataset": dataset.name,
        "version": manifest.version,
        "ok": True,
        "shards": len(shards),
        "records": manifest.count(),
        "bytes": sum(shard.size for shard in shards),
    }
