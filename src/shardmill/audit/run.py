"""Have a version audited, from outside the processes that do the work."""

from typing import Any

import attrs

from shardmill.audit.job import AuditJob, AuditReport
from shardmill.audit.records import is_complete
from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, located, open_store
from shardmill.evaluation.fairness import accepted_since, trusted_version
from shardmill.evaluation.new_records import NewRecordsCheck
from shardmill.evaluation.runs import FinishedRun
from shardmill.execution.pools import in_training_process, on_worker
from shardmill.execution.progress import log
from shardmill.modalities.registry import modality_of
from shardmill.models.specs.images import holds_photos
from shardmill.schema.notice import WarningCode
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased


def audit_version(config: Config) -> AuditReport:
    """Audit the version that `config` names."""
    config = located(config)
    dataset, manifest = open_store(config).version(dataset_name(config))
    dataset.folder.check_writable()
    with leased(dataset, "read", manifest.version):
        job, embedded = _with_features(AuditJob(dataset, manifest, config))
        report = on_worker(_examine, job)
    return attrs.evolve(report, result=report.result | {"embedded": embedded})


@attrs.frozen
class Review:
    """The audit of a run's new records, if there were any and it could be made."""

    report: AuditReport | None = None

    @property
    def result(self) -> dict[str, Any] | None:
        """What a retrain's JSON has of it."""
        return self.report.result if self.report else None

    @property
    def suspicions(self) -> list[str]:
        """The findings of an audit that count in the verdict."""
        warnings = self.report.result["warnings"] if self.report else ()
        return [warning["message"] for warning in warnings if warning["code"] == WarningCode.SUSPECT_LABELS]


def review_run(finished: FinishedRun) -> Review:
    """Audit the records that a run has, and that have come since the labels were last trusted.

    The verdict has checks of its own, so a fault in this one is only a warning.
    """
    dataset, manifest, run = finished.dataset, finished.manifest, finished.run
    try:
        in_use = dataset.run_in_use() if finished.leads else None
        since = trusted_version(dataset, manifest, in_use) if in_use and in_use.run != run.run else manifest.parent
        if since is None or since >= manifest.version or since not in dataset.comparable_versions():
            return Review()
        # A column that has changed its meaning would make right labels look wrong.
        altered = {change.subject for change in accepted_since(dataset, manifest, in_use)} if in_use else set()
        hidden = [one.name for one in manifest.layout.body if one.name in {*altered, *run.new_leaks}]
        config = changed(finished.config, {"train.exclude": [*finished.config.train.exclude, *hidden]})
        with leased(dataset, "read", manifest.version):
            report = on_worker(_review, AuditJob(dataset, manifest, config, run.features), since)
        if report:
            _in_brief(report).keep(dataset, run.run)
        return Review(report)
    except Exception as error:
        log.warning("The new records of %s could not be audited: %s", manifest.reference, error)
        return Review()


def _in_brief(report: AuditReport) -> NewRecordsCheck:
    found = report.result
    suspects = found["counts"]["suspect_labels"] if found["checks"]["suspect_labels"]["done"] else None
    return NewRecordsCheck(
        since=found["since"],
        records=found["new_records"],
        suspects=suspects,
        report=report.path,
        warnings=found["warnings"],
    )


def _with_features(job: AuditJob) -> tuple[AuditJob, int]:
    """Where the model in use has left features for every record, no backbone is even loaded.

    Photos cannot be audited without features. Texts can, and get them only if the model in use has an encoder.
    """
    dataset, manifest, settings = job.dataset, job.manifest, job.config.train
    modality, run = modality_of(manifest.layout), job.run_to_share_with()
    are_photos = modality.subject == "images" and (holds_photos(manifest) or job.backbone)
    if not (are_photos or (run and modality.profiled(manifest.layout))):
        return job, 0
    if run and run.features and is_complete(dataset.folder, manifest, run.features):
        return attrs.evolve(job, features=run.features), 0
    key, embedded = in_training_process(_embed, job, backend=settings.backend)
    return attrs.evolve(job, features=key), embedded


# These run in child processes, and import their libraries only there.


def _embed(job: AuditJob) -> tuple[str, int]:
    from shardmill.audit.backbone import embed_records

    return embed_records(job)


def _examine(job: AuditJob) -> AuditReport:
    from shardmill.audit.examine import examine

    return examine(job)


def _review(job: AuditJob, since: int) -> AuditReport | None:
    from shardmill.audit.review import review

    return review(job, since)
