"""The task that decides what the next version holds."""

from shardmill.execution.pools import on_worker
from shardmill.ingest.plan.planner import Plan, plan_version
from shardmill.ingest.plan.tiles import TileJob, regrouped, write_tile
from shardmill.ingest.read.scan import Scan
from shardmill.orchestration.cluster import for_each
from shardmill.orchestration.decorators import task


@task("plan")
def plan(found: Scan, encoded: list[str], accept: bool = False) -> Plan:
    """Match the items with the last version, give them their splits, and cut what changed into `shards` to write.

    Arrivals that are unlike the last version stop it, unless `accept` takes them as meant.
    """
    planned = plan_version(found, encoded, accept)
    return regrouped(planned, lambda tiles: for_each(tiles, regroup, title="Regroup the spools"))


@task("regroup {tile.name}")
def regroup(tile: TileJob) -> None:
    """Bring together what some shards need of some spools, for the `plan` of a very large source."""
    on_worker(write_tile, tile, workers=tile.workers)
