"""trial 1 → the other trials, side by side → train and evaluate the best → audit what is new → promote if no worse"""

from functools import partial
from typing import Any

from shardmill.config.tuned import from_model_in_use
from shardmill.evaluation.retrain import VERDICT_FIELDS, is_waiting, trained_afresh, why_not_to_judge
from shardmill.execution.parallel import on_threads
from shardmill.execution.pools import training_processes
from shardmill.execution.progress import log
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import Accept, flow
from shardmill.orchestration.outcomes import trained
from shardmill.schema.settings import Config
from shardmill.tasks import evaluate, promote, train
from shardmill.tasks.audit import audit_new_records
from shardmill.tasks.track import track_if_asked
from shardmill.tasks.trial import run_trial
from shardmill.tuning.search import Search, opened_search
from shardmill.tuning.trials import trials_section


@flow("tune", trains=True)
def tune(config: Config, accept: Accept = False) -> Any:
    """Try settings on a version, train with the best, and promote that model if it is no worse."""
    inherited = from_model_in_use(config)
    with inherited.named_in_errors(), opened_search(config, inherited) as search:
        if inherited.settings:
            log.info("%s", inherited)
        _run_trials(search)
        ranking = search.ranking()
        result = ranking.describe() | {"inherited": inherited.describe()}
        section = trials_section(result)
        show(search.dataset.name, "trials", lambda: [section])
        best = search.config_of(ranking.trials[0].settings)
        finished = trained_afresh(best, ranking.trials[0].used["train.model"]) or evaluate(train(best))

    reason = why_not_to_judge(finished, accept)
    verdict = None if reason else promote(finished, accept, audit_new_records(finished))
    finished = track_if_asked(finished)
    described = finished.describe()
    result |= {
        "run": finished.run.run,
        "train": described,
        "promoted": described["promoted"],
        "waits": is_waiting(finished.dataset, finished.run),
        "verdict": verdict and verdict.model_dump(mode="json", include=VERDICT_FIELDS),
        "reason": verdict.reason if verdict else reason,
    }
    return trained(result, finished, verdict, remark=reason or "")


def _run_trials(search: Search) -> None:
    at_once = search.at_once()
    with training_processes(at_once, search.fixed.train.backend):
        for trials in search.rounds():
            list(on_threads(partial(search.attempt, run=run_trial), trials, threads=at_once))
