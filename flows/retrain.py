"""ingest → train and evaluate, unless that is done → audit what is new → promote if no worse, unless that is judged"""

from typing import Any

from shardmill.config.tuned import InheritedSettings, from_model_in_use
from shardmill.evaluation.retrain import VERDICT_FIELDS, with_leaks_accepted, work_left
from shardmill.execution.progress import log
from shardmill.flows.ingest import ingest_source
from shardmill.flows.train import check_training, train_and_evaluate
from shardmill.ingest.attempts import NoVersion
from shardmill.ingest.publish.version import Version
from shardmill.orchestration.decorators import Accept, flow
from shardmill.orchestration.deployment import catch_up
from shardmill.orchestration.outcomes import ingested, trained
from shardmill.schema.settings import Config
from shardmill.tasks import promote
from shardmill.tasks.audit import audit_new_records
from shardmill.tasks.evaluate import score_arrivals
from shardmill.tasks.track import track_if_asked


@flow("retrain", trains=True)
def retrain(config: Config, accept: Accept = False) -> Any:
    """Ingest. Unless this version is already trained and judged, train, and promote the model if it is no worse."""
    catch_up()

    version = ingest_source(config, accept, before_encoding=lambda: check_training(config), to_train=True)
    inherited = from_model_in_use(config)
    if isinstance(version, NoVersion):
        return _nothing_new(version, inherited, "The source is still arriving.")
    accept = accept and not version.has_accepted  # It holds for one change.
    if accept and (with_leaks := with_leaks_accepted(config, inherited)) != config:
        config, inherited, accept = with_leaks, from_model_in_use(with_leaks), False
    with inherited.named_in_errors():
        left = work_left(version.named_in(config), inherited, accept)
        if left.idle:
            if version.changed:
                score_arrivals(inherited.within(config), version)
            return _nothing_new(version, inherited, left.idle, left.waits)
        if inherited.settings:
            log.info("%s", inherited)
        config = inherited.within(config)
        finished = left.unjudged or train_and_evaluate(config, version, config.retrain.warm_start)
    if not finished.leads:
        return _unjudged(version, inherited, "The first host judges the run.") | {"train": finished.describe()}
    score_arrivals(config, version)  # Only now: the training has stored the new records' features.
    review = audit_new_records(finished)
    verdict = promote(finished, accept, review)
    finished = track_if_asked(finished)

    result = {
        "ingest": version.describe(),
        "train": finished.describe() | {"promoted": verdict.promoted},
        "promoted": verdict.promoted,
        "waits": verdict.waits,
        "verdict": verdict.model_dump(mode="json", include=VERDICT_FIELDS),
        "reason": verdict.reason,
        "audit": review.result,
        "inherited": inherited.describe(),
    }
    return trained(result, finished, verdict, remark=str(inherited))


def _nothing_new(version: Version | NoVersion, inherited: InheritedSettings, reason: str, waits: bool = False) -> Any:
    log.info("%s", reason)
    return ingested(_unjudged(version, inherited, reason) | {"waits": waits}, version, reason, waits)


def _unjudged(version: Version | NoVersion, inherited: InheritedSettings, reason: str) -> dict[str, Any]:
    result = {"ingest": version.describe(), "train": None, "promoted": False, "verdict": None, "reason": reason}
    return result | {"waits": False, "audit": None, "inherited": inherited.describe()}
