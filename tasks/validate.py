"""The task that checks a shard."""

from shardmill.execution.pools import on_worker
from shardmill.ingest.write.convert import WrittenShard
from shardmill.ingest.write.validate import ValidShard, validate_shard
from shardmill.orchestration.decorators import task


@task("validate {written.job.name}")
def validate(written: WrittenShard) -> ValidShard:
    """Read a shard back from the store, check every record, and write its index."""
    return on_worker(validate_shard, written, workers=written.job.workers)
