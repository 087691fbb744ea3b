"""The tasks that put a model into use."""

from shardmill.audit.run import Review, review_run
from shardmill.evaluation.promotion import promote_if_first, promote_if_no_worse, verdict_section
from shardmill.evaluation.runs import FinishedRun
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.orchestration.models_page import show_models
from shardmill.orchestration.owed_events import announcing, send_owed_events
from shardmill.storage.runs import Verdict


@task("promote")
def promote(finished: FinishedRun, accept: bool = False, review: Review | None = None) -> Verdict:
    """Score the run's model and the one in use on the same records, and promote it if it is no worse.

    It waits if its new labels look wrong, unless `accept` takes them as meant. `review` is their audit, if made.
    """
    review = review or review_run(finished)
    with announcing(finished.dataset, "promotions"):
        verdict = promote_if_no_worse(finished, review.suspicions, accept)
    send_owed_events(finished.dataset)
    show(finished.dataset.name, "verdict", lambda: [verdict_section(verdict, finished.run)])
    show_models(finished.dataset)
    return verdict


@task("promote if first")
def promote_first(finished: FinishedRun) -> None:
    """Promote the run's model if its dataset has none in use. Only a verdict replaces one."""
    if finished.leads:
        with announcing(finished.dataset, "promotions"):
            promote_if_first(finished)
        send_owed_events(finished.dataset)
        show_models(finished.dataset)
