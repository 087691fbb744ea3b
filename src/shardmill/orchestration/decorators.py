"""`@flow` and `@task`: Prefect's own objects, or under `--direct` plain functions with the same bodies."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypeVar, cast

from pydantic import Field

from shardmill.execution.pools import child_processes
from shardmill.execution.retries import retried
from shardmill.orchestration.mode import uses_prefect
from shardmill.schema.settings import Config

if TYPE_CHECKING:
    from prefect import Flow, Task

P = ParamSpec("P")
R = TypeVar("R")

Accept = Annotated[
    bool, Field(description="Take the change that stopped the last run as meant. It does not stay for a later one.")
]
"""The parameter `accept` of the flows that ingest."""


def task(run_name: str) -> Callable[[Callable[P, R]], "Task[P, R]"]:
    """A task that is tried again after a transient fault. `run_name` may name its arguments, in braces."""

    def decorate(function: Callable[P, R]) -> "Task[P, R]":
        if uses_prefect():
            from shardmill.orchestration.task_run import prefect_task

            return prefect_task(function, run_name)

        @functools.wraps(function)
        def direct(*arguments: P.args, **options: P.kwargs) -> R:
            return retried(function.__name__, lambda: function(*arguments, **options))

        return cast("Task[P, R]", direct)

    return decorate


def flow(name: str, trains: bool = False) -> Callable[[Callable[..., Any]], "Flow[..., Any]"]:
    """A flow whose first argument is a Config. Its tasks share one set of child processes.

    The form of one that `trains` asks for the epochs and the model.
    """

    def decorate(function: Callable[..., Any]) -> "Flow[..., Any]":
        @functools.wraps(function)
        def with_children(config: Config, *arguments: Any, **options: Any) -> Any:
            with child_processes(config.ingest.workers):
                return function(config, *arguments, **options)

        if uses_prefect():
            from shardmill.orchestration.flow_run import prefect_flow

            return prefect_flow(with_children, name, trains)
        return cast("Flow[..., Any]", with_children)

    return decorate
