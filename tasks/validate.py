"""The task that checks a shard."""

from functools import partial

from shardmill.execution.pools import on_worker
from shardmill.ingest.write.convert import WrittenShard
from shardmill.ingest.write.validate import ValidShard, validate_shard
from shardmill.orchestration.decorators import task


@task("validate {written.job.name}")
def validate(written: WrittenShard) -> ValidShard:
    """Read a shard back from the store, check every record, and write its index."""
    return validate_shard(written, partial(on_worker, workers=written.job.workers))
