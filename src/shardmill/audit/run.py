"""Have a version audited, from outside the processes that do the work."""

import attrs

from shardmill.audit import jobs
from shardmill.audit.jobs import AuditJob, Report
from shardmill.audit.kept import is_complete
from shardmill.config.resolve import dataset_name, located, open_store
from shardmill.evaluation.runs import FinishedRun
from shardmill.execution.pools import in_training_process, on_worker
from shardmill.execution.progress import log
from shardmill.modalities.registry import modality_of
from shardmill.models.image_defaults import holds_photos
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased
from shardmill.storage.runs import Verdict


def audit_version(config: Config) -> Report:
    """Audit the version that `config` names."""
    config = located(config)
    dataset, manifest = open_store(config).version(dataset_name(config))
    dataset.folder.check_writable()
    with leased(dataset, "read", manifest.version):
        job, embedded = _with_features(AuditJob(dataset, manifest, config))
        report = on_worker(jobs.examine, job)
    return attrs.evolve(report, result=report.result | {"embedded": embedded})


def review_run(finished: FinishedRun, verdict: Verdict) -> Report | None:
    """Audit the records that a run has and the model that it was judged against had not, if there are any.

    It is advice beside a verdict that already stands, so whatever goes wrong in it is only a warning.
    """
    dataset, manifest = finished.dataset, finished.manifest
    try:
        against = dataset.run(verdict.against) if verdict.against else None
        since = against.version if against else manifest.parent
        if since is None or since >= manifest.version or since not in dataset.versions():
            return None
        with leased(dataset, "read", manifest.version):
            return on_worker(jobs.review, AuditJob(dataset, manifest, finished.config, finished.run.features), since)
    except Exception as error:
        log.warning("The new records of %s could not be audited: %s", manifest.reference, error)
        return None


def _with_features(job: AuditJob) -> tuple[AuditJob, int]:
    """Where the model in use has left features for every photo, no backbone is even loaded."""
    dataset, manifest, settings = job.dataset, job.manifest, job.config.train
    if modality_of(manifest.layout).image_shape(manifest) is None or not (holds_photos(manifest) or job.backbone):
        return job, 0
    run = job.run_to_share_with()
    if run and run.features and is_complete(dataset.folder, manifest, run.features):
        return attrs.evolve(job, features=run.features), 0
    key, embedded = in_training_process(jobs.embed, job, backend=settings.backend)
    return attrs.evolve(job, features=key), embedded
