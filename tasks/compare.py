"""The task that spares a machine with an empty cache the reading of a source that has not changed."""

from shardmill.ingest.publish.unchanged import unchanged_version
from shardmill.ingest.publish.version import Version
from shardmill.orchestration.decorators import task
from shardmill.orchestration.owed_events import send_owed_events
from shardmill.schema.settings import Config


@task("compare")
def compare(config: Config) -> Version | None:
    """The latest version, if the source's listing has the fingerprint that the store keeps. No file is read."""
    if version := unchanged_version(config):
        send_owed_events(version.dataset)  # As `publish` would have.
    return version
