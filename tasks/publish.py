"""The task that commits a version."""

from shardmill.ingest.plan import Plan
from shardmill.ingest.publish import Version, publish_version
from shardmill.ingest.validate import ValidShard
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.orchestration.events import announce
from shardmill.versions.report import artifacts


@task("publish")
def publish(planned: Plan, shards: list[ValidShard]) -> Version:
    """Publish the planned version with its report. If nothing changed, the result is the last version."""
    version = publish_version(planned, shards)
    if version.changed:
        dataset, manifest = version.dataset, version.manifest
        for page, sections in artifacts(dataset, manifest).items():
            show(dataset.name, page, sections)
        details = {"version": manifest.version, "records": manifest.count()}
        announce("shardmill.version.published", dataset.name, details)
    return version
