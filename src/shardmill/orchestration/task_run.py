"""What surrounds every Prefect task: retries of transient faults alone, and logs that reach its run."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.states import State

from shardmill.errors import TransientError
from shardmill.execution.retries import RETRY_DELAYS
from shardmill.orchestration.connection import expect_task_run
from shardmill.orchestration.run_logs import logging_to_run

P = ParamSpec("P")
R = TypeVar("R")


def prefect_task(function: Callable[P, R], run_name: str) -> Task[P, R]:
    """The function as a task. Prefect neither caches nor keeps its results: the store makes work resumable."""

    @functools.wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> R:
        with _task_run():
            return function(*arguments, **options)

    return Task(
        run,
        name=function.__name__,
        task_run_name=run_name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=list(RETRY_DELAYS),
        retry_condition_fn=_is_transient,
    )


def _is_transient(task: object, run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


@contextlib.contextmanager
def _task_run() -> Iterator[None]:
    try:
        with logging_to_run():
            yield
    finally:
        if context := TaskRunContext.get():
            expect_task_run(context.task_run.id)
