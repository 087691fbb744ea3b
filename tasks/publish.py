"""The task that commits a version."""

import contextlib

from shardmill.ingest.plan.planner import Plan
from shardmill.ingest.publish.commit import publish_version
from shardmill.ingest.publish.version import Version
from shardmill.ingest.write.validate import ValidShard
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.orchestration.owed_events import announcing, send_owed_events
from shardmill.versions.report import artifacts


@task("publish")
def publish(planned: Plan, shards: list[ValidShard]) -> Version:
    """Publish the planned version with its report. If nothing changed, the result is the last version."""
    dataset = planned.scan.dataset
    with announcing(dataset, "versions") if planned.splits is not None else contextlib.nullcontext():
        version = publish_version(planned, shards)
    send_owed_events(dataset)
    if version.changed:
        for page, sections in artifacts(dataset, version.manifest).items():
            show(dataset.name, page, sections)
    return version
