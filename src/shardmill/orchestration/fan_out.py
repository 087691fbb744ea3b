"""Run tasks over many jobs at once.

Prefect's own `map` would start a thread for every job, and show them all as running while they wait for a worker.
It also could not follow `ingest.cluster`, since a flow's task runner is fixed before its settings are known.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardmill.execution.parallel import gathered, on_threads
from shardmill.orchestration.cluster import current_cluster

if TYPE_CHECKING:
    from prefect import Task


def for_each(jobs: Sequence[Any], *tasks: "Task[..., Any]", title: str) -> list[Any]:
    """Put each job through the tasks in turn, many jobs side by side. The results come in the jobs' order."""

    def through_all(value: Any) -> Any:
        for task in tasks:
            value = task(value)
        return value

    cluster = current_cluster.get()
    return gathered(title, len(jobs), cluster.run(jobs, tasks) if cluster else on_threads(through_all, jobs))
