"""The tasks that put a model into use."""

from shardmill.evaluation.promotion import FIRST_RUN, promote_if_first, promote_if_no_worse
from shardmill.evaluation.runs import FinishedRun
from shardmill.evaluation.verdict_report import verdict_section
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.orchestration.events import announce
from shardmill.storage.runs import Verdict


@task("promote")
def promote(finished: FinishedRun) -> Verdict:
    """Score the run's model and the one in use on the same records, and promote it if it is no worse."""
    verdict = promote_if_no_worse(finished)
    if verdict.promoted and verdict.against != verdict.run:
        _announce(finished, verdict.against, verdict.reason)
    show(finished.dataset.name, "verdict", lambda: [verdict_section(verdict, finished.run)])
    return verdict


@task("promote if first")
def promote_first(finished: FinishedRun) -> None:
    """Promote the run's model if its dataset has none in use. Only a verdict replaces one."""
    if promote_if_first(finished):
        _announce(finished, None, FIRST_RUN)


def _announce(finished: FinishedRun, replaced: str | None, reason: str) -> None:
    details = {"run": finished.run.run, "replaced": replaced, "reason": reason}
    announce("shardmill.model.promoted", finished.dataset.name, details)
