"""Hand a run to the work pool that trains, as one flow run for each host."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import cast

from shardmill.errors import ConfigError, HostLostError, TrainingError, TransientError
from shardmill.execution.progress import log
from shardmill.schema.settings import Config

TRAINING_FLOW = "train-step"


def run_on_training_pool(dataset: str, config: Config, run: str) -> None:
    """Launch the flows that train, and wait for their end.

    The result is read from the store: Prefect's own would lie on another worker's disk.
    """
    with _launched(dataset, config, run, config.train.hosts) as all_completed:
        while not all_completed():
            time.sleep(1)


def other_hosts_launched(
    dataset: str, config: Config, run: str
) -> contextlib.AbstractContextManager[Callable[[], bool]]:
    """Launch the hosts that join this flow's own. Gives a function that raises an error if one has failed."""
    return _launched(dataset, config, run, config.train.hosts - 1)


@contextlib.contextmanager
def _launched(dataset: str, config: Config, run: str, count: int) -> Iterator[Callable[[], bool]]:
    """Launch flows, and give a function that says whether all have completed. An error cancels the rest."""
    from prefect import get_client
    from prefect.client.schemas.objects import FlowRun
    from prefect.deployments import run_deployment
    from prefect.exceptions import ObjectNotFound
    from prefect.states import Cancelled, Cancelling

    parameters = {"config": config.model_dump(mode="json", exclude_unset=True), "run": run}
    pool, several = config.deploy.train_pool or config.deploy.pool, config.train.hosts > 1
    launched: list[FlowRun] = []

    def all_completed() -> bool:
        states = [client.read_flow_run(one.id).state for one in launched]
        failed = [state for state in states if state and state.is_final() and not state.is_completed()]
        if failed:  # run_deployment itself never raises.
            message = f"The training run on {pool} ended as {failed[0].name}: {failed[0].message}"
            lost = all(state.is_crashed() or HostLostError.OPENING in (state.message or "") for state in failed)
            raise TransientError(message) if several and lost else TrainingError(message)
        return all(state and state.is_completed() for state in states)

    with get_client(sync_client=True) as client:
        try:
            for _ in range(count):
                name = f"{TRAINING_FLOW}/{dataset}"
                try:
                    launched.append(cast(FlowRun, run_deployment(name, parameters=parameters, timeout=0)))
                except ObjectNotFound:
                    raise ConfigError(
                        f"There is no deployment {name}. Run `shardmill deploy` with these train.hosts and "
                        "deploy.train_pool."
                    ) from None
            log.info("Training runs on the work pool %s.", pool)
            yield all_completed
        except BaseException:
            for one in launched:
                with contextlib.suppress(Exception):
                    if (state := client.read_flow_run(one.id).state) and not state.is_final():
                        client.set_flow_run_state(one.id, Cancelled() if state.is_scheduled() else Cancelling())
            raise
