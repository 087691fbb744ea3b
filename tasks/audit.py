"""The tasks that look for wrong labels, near-duplicates and outliers."""

from typing import Any

from shardmill.audit.run import Review, audit_version, review_run
from shardmill.evaluation.runs import FinishedRun
from shardmill.ingest.publish.version import Version
from shardmill.orchestration.dashboard import show_report
from shardmill.orchestration.decorators import task
from shardmill.schema.settings import Config


@task("audit")
def audit(config: Config, version: Version | None = None) -> dict[str, Any]:
    """Audit a version, or else the one that `config` names. Returns what `audit --json` prints."""
    report = audit_version(version.named_in(config) if version else config)
    show_report(report.result["dataset"], "audit", report.result["report"], report.sections)
    return report.result


@task("audit the new records")
def audit_new_records(finished: FinishedRun) -> Review:
    """Name the suspect labels among a run's new records, and measure the drift of their features."""
    review = review_run(finished)
    if report := review.report:
        show_report(finished.dataset.name, "new-records", report.result["report"], report.sections)
    return review
