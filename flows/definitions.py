"""The flows. Their steps are the core's, which `--direct` runs too; the runner makes a task of each."""

from typing import Any

from prefect.states import Completed

from shardmill.evaluation import retrain as retraining
from shardmill.ingest import steps as ingesting
from shardmill.orchestration.flow_run import rename_run, running, shardmill_flow
from shardmill.orchestration.training_pool import TRAINING_FLOW
from shardmill.schema.settings import Config
from shardmill.training import runs as training


@shardmill_flow("ingest")
def ingest(config: Config) -> dict[str, Any]:
    """Convert a source into validated shards, and publish a version unless nothing changed."""
    with running(config) as runner:
        result = ingesting.ingest(config, runner)
    rename_run(f"ingest {result['dataset']}" + (f"@{result['version']}" if result["changed"] else ": nothing new"))
    return result


@shardmill_flow("train")
def train(config: Config) -> dict[str, Any]:
    """Train on a version, evaluate the model, and write its report."""
    with running(config, converts=False) as runner:
        return training.train(config, runner)


@shardmill_flow("pipeline")
def pipeline(config: Config) -> dict[str, Any]:
    """Ingest, then train."""
    with running(config) as runner:
        if not runner.trains_elsewhere:
            runner.trainer.start(1)
        return training.pipeline(config, runner)


@shardmill_flow("retrain")
def retrain(config: Config) -> Any:
    """Ingest. Unless this version is already trained and judged, train, and promote the model if it is no worse."""
    with running(config, covers_missed_runs=True) as runner:
        result = retraining.retrain(config, runner)
    dataset, version = result["ingest"]["dataset"], result["ingest"]["version"]
    if result["train"] is None:
        rename_run(f"retrain {dataset}: nothing new")
        return Completed(name="NothingNew", message=result["reason"], data=result)
    rename_run(f"retrain {dataset}@{version}: {'promoted' if result['promoted'] else 'not promoted'}")
    return Completed(message=result["reason"], data=result)


@shardmill_flow(TRAINING_FLOW)
def train_step(config: Config, run: str) -> None:
    """The training of a pipeline or a retrain, on the work pool that trains. It is not meant to be run by hand."""
    with running(config, converts=False) as runner:
        training.train_here(config, run, runner)
