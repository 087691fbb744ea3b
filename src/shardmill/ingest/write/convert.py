"""A worker's second job: gather one shard's bodies, add their labels, and write them to the store."""

import contextlib
from collections.abc import Iterator

import attrs
import numpy as np

from shardmill.errors import MissingError
from shardmill.ingest.plan.shard_job import ShardJob
from shardmill.records import shards
from shardmill.records.arrays import offsets_of, whole
from shardmill.records.checksums import running_checksum
from shardmill.records.encode import feature_pieces
from shardmill.records.framing import OVERHEAD, frame_examples
from shardmill.storage.manifest import Shard, shard_path

_FRAME_BYTES = 2 << 20


@attrs.frozen
class WrittenShard:
    """A shard that is in the store, but not yet checked. It is `resumed` if an earlier run wrote it."""

    job: ShardJob
    shard: Shard
    resumed: bool = False


def write_shard(job: ShardJob) -> WrittenShard:
    """Write the job's shard, unless an earlier run finished it."""
    with contextlib.suppress(MissingError, ValueError):
        finished = Shard.model_validate_json(job.folder.read(job.receipt_path))
        return WrittenShard(job, finished.model_copy(update={"cohort": job.cohort}), resumed=True)
    return WrittenShard(job, write_records(job))


def bounds_path(job: ShardJob) -> str:
    """Where the scratch folder has the offsets of the records as they were written. Checking beats finding them."""
    return f"plans/{job.key}-0.bin"


def write_records(job: ShardJob) -> Shard:
    """Frame the job's records and write them. The shard that is returned has no index yet, and may not be synced."""
    digest, sizes = running_checksum(), []

    def chunks() -> Iterator[memoryview]:
        for data, bounds in _framed(job):
            digest.update(data.data)
            sizes.append(np.diff(bounds))
            yield data.data

    job.folder.stream_then_name("shards", chunks(), lambda: shard_path(digest.hexdigest()))
    bounds = offsets_of(np.concatenate(sizes))
    job.scratch.write(bounds_path(job), bounds.data, durable=False)
    size, records = int(bounds[-1]), len(bounds) - 1
    return Shard(
        checksum=digest.hexdigest(),
        index_checksum="",
        records=records,
        size=size,
        block_records=shards.records_in_a_block(size, records),
        cohort=job.cohort,
    )


def _framed(job: ShardJob) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The shard's bytes, as many at a time as stay in the processor's cache, with the bounds of their records."""
    plan = job.plan()
    layout, bodies, annotations = job.layout, job.bodies(plan), job.annotations(plan)
    source = [feature for feature in layout.features[len(layout.body) :] if feature.name == "source"]
    label = [feature for feature in layout.target_features if feature.name == "label"]
    sources = whole(plan["source"])
    labels = feature_pieces(label, {"label": plan["classes" if "classes" in plan.column_names else "label"]})
    step = max(1, _FRAME_BYTES // (int(plan["body_length"].to_numpy().mean()) + OVERHEAD))
    for at in range(0, len(plan), step):
        rows = slice(at, at + step)
        pieces = [bodies.take(rows)]
        pieces += feature_pieces(source, {"source": sources[rows].dictionary_decode()}) if source else []
        pieces += [annotations.take(rows)] if annotations else []
        pieces += [piece if isinstance(piece, bytes) else piece[rows] for piece in labels]
        yield frame_examples(pieces)
