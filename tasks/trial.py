"""The task that tries some settings."""

from shardmill.orchestration.decorators import task
from shardmill.tuning.search import Search, score
from shardmill.tuning.trials import Trial


@task("trial {trial.number}")
def run_trial(search: Search, trial: Trial) -> Trial:
    """Train a model that is not kept, and score it on records outside the test split."""
    return score(search, trial)
