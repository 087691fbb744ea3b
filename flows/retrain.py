"""ingest → train and evaluate, unless that is done → promote if no worse, unless that is judged → audit what is new"""

from typing import Any

from shardmill.evaluation.retrain import work_left
from shardmill.execution.progress import log
from shardmill.flows.ingest import ingest_source
from shardmill.flows.train import check_training, train_and_evaluate
from shardmill.ingest.attempts import NoVersion
from shardmill.ingest.publish import Version
from shardmill.orchestration.dashboard import in_background
from shardmill.orchestration.decorators import flow
from shardmill.orchestration.deployment import deployment_id, drop_missed_runs
from shardmill.orchestration.outcomes import ingested, trained
from shardmill.schema.settings import Config
from shardmill.tasks import promote
from shardmill.tasks.audit import audit_new_records
from shardmill.tasks.track import track_if_asked


@flow("retrain", trains=True)
def retrain(config: Config) -> Any:
    """Ingest. Unless this version is already trained and judged, train, and promote the model if it is no worse."""
    if deployment := deployment_id():
        in_background("the removal of missed runs", lambda: drop_missed_runs(deployment))

    version = ingest_source(config, before_encoding=lambda: check_training(config))
    if isinstance(version, NoVersion):
        return _nothing_new(version, "The source is still arriving.")
    left = work_left(version.named_in(config))
    if left.idle:
        return _nothing_new(version, left.idle)
    finished = left.unjudged or train_and_evaluate(config, version, config.retrain.warm_start)
    if not finished.leads:
        result = {"ingest": version.describe(), "train": finished.describe(), "promoted": False, "verdict": None}
        return result | {"reason": "The first host judges the run.", "audit": None}
    verdict = promote(finished)
    finished = track_if_asked(finished)
    audited = audit_new_records(finished, verdict)

    result = {
        "ingest": version.describe(),
        "train": finished.describe() | {"promoted": verdict.promoted},
        "promoted": verdict.promoted,
        "verdict": verdict.model_dump(mode="json", include={"against", "metric", "scores", "slices", "warnings"}),
        "reason": verdict.reason,
        "audit": audited,
    }
    return trained(result, finished, verdict)


def _nothing_new(version: Version | NoVersion, reason: str) -> Any:
    log.info("%s", reason)
    result = {"ingest": version.describe(), "train": None, "promoted": False, "verdict": None, "reason": reason}
    return ingested(result | {"audit": None}, version, reason)
