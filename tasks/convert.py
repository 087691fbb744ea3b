"""The task that writes a shard."""

from shardmill.execution.pools import on_worker
from shardmill.ingest.plan.shard_job import ShardJob
from shardmill.ingest.write.convert import WrittenShard, write_shard
from shardmill.orchestration.decorators import task


@task("convert {shard.name}")
def convert(shard: ShardJob) -> WrittenShard:
    """Write one of a plan's `shards` to the store as TFRecords, unless an earlier run did."""
    return on_worker(write_shard, shard, workers=shard.workers)
