"""The task that makes a source readable."""

from shardmill.ingest.read.source import LocatedSource, locate_source
from shardmill.orchestration.decorators import task
from shardmill.schema.settings import Config


@task("download")
def download(config: Config) -> LocatedSource:
    """Fetch the source into the cache if it is behind a URL or in the catalog. Any other is read where it lies."""
    return locate_source(config)
