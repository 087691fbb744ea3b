"""A worker's third job: read a shard back from the store, check every record, and index it."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np

from shardmill.errors import DamageError, MissingError, TransientError
from shardmill.ingest.plan.shard_job import ShardJob
from shardmill.ingest.write.convert import WrittenShard, bounds_path, write_records
from shardmill.modalities.registry import modality_of
from shardmill.records import shards
from shardmill.records.arrays import offsets_of
from shardmill.records.checksums import checksum
from shardmill.records.framing import OVERHEAD
from shardmill.records.index import index_bytes
from shardmill.records.statistics import SAMPLE, measure
from shardmill.storage.manifest import Shard


@attrs.frozen
class ValidShard:
    """A shard that may be published. `key` is its job's, and `converted` counts the records that this run converted."""

    key: str
    shard: Shard
    converted: int


def validate_shard(written: WrittenShard, call: Callable[..., ValidShard] = operator.call) -> ValidShard:
    """Check a shard as the store has it, and make it last. A damaged one is written again, for the next try to check.

    `call` may hand the checking to a worker, which then need not wait for the disk.
    """
    job = written.job
    with ThreadPoolExecutor(1) as disk:  # The disk works while the processor checks.
        synced = disk.submit(job.folder.sync, [] if written.resumed else [written.shard.path])
        valid = call(_checked, written)
        synced.result()
    job.folder.sync(valid.shard.paths)
    job.folder.write(job.receipt_path, valid.shard.model_dump_json().encode(), durable=False)
    return valid


def _checked(written: WrittenShard) -> ValidShard:
    job, shard = written.job, written.shard
    if written.resumed:
        with contextlib.suppress(DamageError):
            shards.verify_shard(job.folder, shard)
            return ValidShard(job.key, shard, converted=0)
        shard = write_records(job)
    try:
        return ValidShard(job.key, _check_and_index(job, shard), job.new_records)
    except DamageError as error:
        write_records(job)
        raise TransientError(f"The store gave back other bytes than were written. {error}") from error


def _expected_bounds(job: ShardJob, shard: Shard) -> np.ndarray | None:
    with contextlib.suppress(MissingError):
        bounds = np.frombuffer(job.scratch.read(bounds_path(job)), np.int64)
        return bounds if len(bounds) == shard.records + 1 else None
    return None


def _check_and_index(job: ShardJob, shard: Shard) -> Shard:
    sizes, tables = [], []

    def runs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for data, bounds in shards.checked_runs(job.folder, shard, _expected_bounds(job, shard), SAMPLE):
            sizes.append(np.diff(bounds))
            tables.append(shards.block_table(data, bounds, shard.block_records))
            tables[-1][:, 0] += start  # A run counts its blocks' ends from its own start.
            start += len(data)
            yield data, bounds

    opaque = modality_of(job.layout).opaque(job.layout)
    opaque |= {feature.name for feature in job.layout.annotation if feature.type == "bytes"}
    statistics = measure(runs(), shard.records, job.layout.features, opaque)
    bounds = offsets_of(np.concatenate(sizes))
    index = job.index_rows()
    index = index.add_column(0, "length", [np.diff(bounds) - OVERHEAD]).add_column(0, "offset", [bounds[:-1]])
    encoded = index_bytes(index, statistics)
    shard = shard.model_copy(update={"index_checksum": checksum(encoded)})
    job.folder.stream(shard.index_path, [encoded])

    blocks = np.concatenate(tables)
    job.folder.stream(shard.blocks_path, [blocks.tobytes()])
    shards.check_companions(job.folder, shard, bounds, blocks)
    return shard
