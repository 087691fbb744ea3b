"""The runner that makes a Prefect task of each step."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from prefect import Task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.states import State
from prefect.utilities.annotations import quote

from shardmill.config.resolve import dataset_name
from shardmill.errors import TransientError
from shardmill.execution.runner import RETRY_DELAYS, Runner
from shardmill.orchestration import events
from shardmill.orchestration.connection import finished_tasks
from shardmill.orchestration.dashboard import artifact_key
from shardmill.orchestration.training_pool import train_on_pool
from shardmill.reports.markdown import render_markdown
from shardmill.reports.sections import Section
from shardmill.schema.settings import Config

T = TypeVar("T")


def _is_passing(task: object, run: object, state: State[Any]) -> bool:
    """Bad data and bad settings would fail again."""
    return isinstance(state.data, TransientError)


def _call(name: str, work: Callable[[], T]) -> T:
    return work()


@cache
def _task(kind: str) -> Task[..., Any]:
    return Task(
        _call,
        name=kind,
        task_run_name="{name}",
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=list(RETRY_DELAYS),
        retry_condition_fn=_is_passing,
    )


def task_for(name: str) -> Task[..., Any]:
    """One task for each kind of step: `Shard 3/8 (train)` is a run of `Shard`."""
    return _task(re.sub(r" \d+/\d+.*", "", name))


class PrefectRunner(Runner):
    def __init__(self, config: Config, trains_elsewhere: bool = False) -> None:
        super().__init__(config)
        context = FlowRunContext.get()
        assert context and context.flow_run, "A PrefectRunner works inside a flow."
        self._flow_run, self._dataset = context.flow_run, dataset_name(config).partition("@")[0]
        self.settle_seconds = config.deploy.settle_seconds if self._flow_run.deployment_id else 0
        self.trains_elsewhere = trains_elsewhere

    def step(self, name: str, work: Callable[[], T]) -> T:
        try:  # Quoted, since Prefect would otherwise walk through all that the step refers to.
            return task_for(name)(name, quote(work))
        finally:
            finished_tasks[self._flow_run.id] += 1

    def train_elsewhere(self, config: Config, run: str) -> None:
        train_on_pool(self._dataset, config, run)

    def show(self, key: str, sections: Callable[[], Sequence[Section]]) -> None:
        page = render_markdown(sections())
        create_markdown_artifact(page, artifact_key(self._dataset, key), key.replace("-", " ").capitalize())

    def announce(self, event: str, dataset: str, details: dict[str, Any]) -> None:
        events.announce(event, dataset, details)
