"""The task that decides what the next version holds."""

from shardmill.ingest.plan import Plan, plan_version
from shardmill.ingest.scan import Scan
from shardmill.orchestration.decorators import task


@task("plan")
def plan(found: Scan, encoded: list[str], accept: bool = False) -> Plan:
    """Match the items with the last version, give them their splits, and cut what changed into `shards` to write.

    Arrivals that are unlike the last version stop it, unless `accept` takes them as meant.
    """
    return plan_version(found, encoded, accept)
