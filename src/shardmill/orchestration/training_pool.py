"""Hand a run to the work pool that trains, and wait for it."""

import contextlib
import time
from typing import cast

from shardmill.errors import TrainingError
from shardmill.execution.progress import log
from shardmill.schema.settings import Config

TRAINING_FLOW = "train-step"


def run_on_training_pool(dataset: str, config: Config, run: str) -> None:
    """Launch the flow that trains, and wait for its end.

    Its result is read from the store: Prefect's own would lie on the other worker's disk.
    """
    from prefect import get_client
    from prefect.client.schemas.objects import FlowRun
    from prefect.deployments import run_deployment
    from prefect.states import Cancelled, Cancelling

    parameters = {"config": config.model_dump(mode="json", exclude_unset=True), "run": run}
    launched = cast(FlowRun, run_deployment(f"{TRAINING_FLOW}/{dataset}", parameters=parameters, timeout=0))
    log.info("Training runs on the work pool %s.", config.deploy.train_pool)
    with get_client(sync_client=True) as client:
        state = launched.state
        try:
            while not (state and state.is_final()):
                time.sleep(1)
                state = client.read_flow_run(launched.id).state
        except BaseException:
            with contextlib.suppress(Exception):
                client.set_flow_run_state(launched.id, Cancelled() if state and state.is_scheduled() else Cancelling())
            raise
    if not state.is_completed():  # run_deployment itself never raises.
        raise TrainingError(f"The training run on {config.deploy.train_pool} ended as {state.name}: {state.message}")
