"""The task that reads new items."""

from shardmill.execution.pools import on_worker
from shardmill.ingest.read.encode import EncodeJob, encode_parts
from shardmill.orchestration.decorators import task


@task("encode {batch.name}")
def encode(batch: EncodeJob) -> str:
    """Read, check and encode one of a scan's `batches`. Returns the key under which `plan` finds the result."""
    return on_worker(encode_parts, batch, workers=batch.workers)
