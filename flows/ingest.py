"""download → scan → encode → plan → convert → validate → publish"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from shardmill.ingest.attempts import NoVersion, until_source_is_still
from shardmill.ingest.plan.planner import Plan, plan_version
from shardmill.ingest.publish.unchanged import starts_cold
from shardmill.ingest.publish.version import Version
from shardmill.ingest.read.source import LocatedSource, locate_source
from shardmill.ingest.scratch import local_scratch, scratch_lock
from shardmill.orchestration.cluster import cluster_for, for_each
from shardmill.orchestration.decorators import Accept, flow
from shardmill.orchestration.mode import uses_prefect
from shardmill.schema.settings import Config
from shardmill.targets.registry import trainable_target_of
from shardmill.tasks import convert, download, encode, plan, publish, scan, validate
from shardmill.tasks.compare import compare


@flow("ingest")
def ingest(config: Config, accept: Accept = False) -> Any:
    """Convert a source into validated shards, and publish a version unless nothing changed."""
    version = ingest_source(config, accept)
    if not uses_prefect():
        return version.describe()
    from shardmill.orchestration.outcomes import ingested  # It loads all that can tell of a model.

    return ingested(version.describe(), version)


def ingest_source(
    config: Config, accept: bool, before_encoding: Callable[[], None] = lambda: None, to_train: bool = False
) -> Version | NoVersion:
    """The ingest of every flow. `before_encoding` is called only if there is something new to read."""

    def steps(source: LocatedSource) -> Version:
        found = scan(source)
        if to_train:
            trainable_target_of(found.survey, found.listing.location)
        if found.batches or found.has_read:
            before_encoding()
        encoded = for_each(found.batches, encode, title="Read and encode")
        planned = plan(found, encoded, accept)
        with planned.safe_from_gc():
            shards = for_each(planned.shards, convert, validate, title="Write and verify shards", wait_for_disk=True)
            return publish(planned, shards)

    if not config.ingest.guess_again and starts_cold(config) and (unchanged := compare(config)):
        return unchanged
    with cluster_for(config.ingest):
        return until_source_is_still(download(config), steps)


@contextlib.contextmanager
def plan_only(config: Config, accept: bool = False) -> Iterator[Plan]:
    """The same up to the plan, for a dry run. Its bodies can be read within the block."""
    source = locate_source(config, dry_run=True)
    with scratch_lock(local_scratch(source.config, source.dataset)):
        found = scan(source)
        yield plan_version(found, for_each(found.batches, encode, title="Read and encode"), accept, whole=True)
