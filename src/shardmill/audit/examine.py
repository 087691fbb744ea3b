"""Audit a whole version."""

import numpy as np

from shardmill.audit.findings import MOST_LISTED, AuditFindings, Check, Outlier, Suspect
from shardmill.audit.job import AuditJob, AuditReport
from shardmill.audit.judges import FEWEST_IN_A_CLASS, JUDGES, Suspects
from shardmill.audit.measure import RowsToMeasure, vectors_of
from shardmill.audit.neighbours import FEWEST_FOR_OUTLIERS, Outliers, equal_pairs, groups_of, search
from shardmill.audit.records import VersionRecords
from shardmill.audit.report import TITLES, write_report
from shardmill.audit.vectors import Vectors
from shardmill.execution.progress import log
from shardmill.records.grouping import occurrences
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.splits import UNLABELLED
from shardmill.versions.records import load_records

_MOST_IN_A_GROUP = 100


def examine(job: AuditJob) -> AuditReport:
    """Look at every record, and store the page and the CSV."""
    folder, manifest, findings = job.dataset.folder, job.manifest, AuditFindings()
    records = VersionRecords(folder, manifest, load_records(folder, manifest))
    vectors = vectors_of(RowsToMeasure(records, np.arange(len(records)), job.config.train, job.features))
    groups, outliers = _search(records, vectors, findings)
    suspects = _judge(records, vectors, groups)
    list_suspects(suspects, records, np.arange(len(records)), int(records.labelled.sum()), findings)
    _list_groups(groups, records, findings)
    findings.counts["outliers"] = len(outliers.rows) if outliers else 0
    if outliers:
        listed = zip(outliers.rows[:MOST_LISTED].tolist(), outliers.scores.tolist(), strict=False)
        findings.outliers = [Outlier(row, round(score, 2)) for row, score in listed]
    findings.entries = records.entries(np.array(findings.rows))
    findings.checks = {kind: findings.checks[kind] for kind in TITLES if kind in findings.checks}
    findings.warnings = _warnings(findings)
    return write_report(f"Audit of {manifest.reference}", records, findings, {"records": len(records)})


def list_suspects(
    suspects: Suspects | str, records: VersionRecords, rows: np.ndarray, labelled: int, findings: AuditFindings
) -> None:
    """Add what a judge says of the vectors of these rows, of which so many were `labelled` and to be judged."""
    if isinstance(suspects, str):
        findings.counts["suspect_labels"], findings.checks["suspect_labels"] = 0, Check(False, suspects)
        return
    listed = zip(rows[suspects.rows[:MOST_LISTED]].tolist(), suspects.suggested, suspects.scores, strict=False)
    findings.suspects = [
        Suspect(row, records.target.shown(suggested.item()), round(float(score), 4)) for row, suggested, score in listed
    ]
    detail = f"{suspects.judged:,} labels, each by a model that had not seen its record ({suspects.skill})"
    if left := labelled - suspects.judged:
        detail += f"; not {left:,} more, whose classes have under {FEWEST_IN_A_CLASS} records to learn from"
    findings.counts["suspect_labels"], findings.checks["suspect_labels"] = len(suspects.rows), Check(True, detail)


def why_no_judge(records: VersionRecords) -> str | None:
    """Why these labels cannot be judged, whatever the records hold."""
    task = records.target.task
    if task in JUDGES:
        return None
    return f"the audit judges classes and numbers, and the task is {task}" if task else "there are no labels"


def _search(
    records: VersionRecords, vectors: Vectors | str, findings: AuditFindings
) -> tuple[np.ndarray, Outliers | None]:
    if isinstance(vectors, str):
        findings.checks["near_duplicates"] = Check(False, f"{vectors}, so only exact copies are listed")
        findings.checks["outliers"] = Check(False, vectors)
        return groups_of(len(records), equal_pairs(records.index.identity)), None
    log.info("Searching %s records for their nearest neighbours.", f"{len(records):,}")
    groups, outliers = search(vectors.space(), records.index.identity)
    done = Check(True, f"{len(records):,} records, by {vectors.origin}")
    findings.checks["near_duplicates"] = done
    findings.checks["outliers"] = (
        done if outliers else Check(False, f"it takes {FEWEST_FOR_OUTLIERS} different records")
    )
    return groups, outliers


def _judge(records: VersionRecords, vectors: Vectors | str, groups: np.ndarray) -> Suspects | str:
    if reason := why_no_judge(records):
        return reason
    if isinstance(vectors, str):
        return vectors
    log.info("Judging the labels.")
    return JUDGES[records.target.task](vectors, records.index.label).out_of_fold(
        np.flatnonzero(records.labelled), groups
    )


def _list_groups(groups: np.ndarray, records: VersionRecords, findings: AuditFindings) -> None:
    """List the groups: first those across splits, which flatter scores, and then those whose labels disagree."""
    splits, scored = records.index.split, records.index.split != UNLABELLED
    across = _disagreeing(groups[scored], splits[scored], groups.max() + 1)
    conflicting = _disagreeing(groups[records.labelled], records.index.label[records.labelled], groups.max() + 1)
    copied = np.flatnonzero(np.bincount(groups)[groups] > 1)
    ids = groups[copied]
    turn = occurrences(ids.astype(np.uint64) * np.uint64(4) + splits[copied].astype(np.uint64))  # Each split shows.
    copied = copied[np.lexsort((splits[copied], turn, ids, ~conflicting[ids], ~across[ids]))]
    starts = np.flatnonzero(np.diff(groups[copied], prepend=-1))
    findings.counts |= {"near_duplicates": len(starts), "across_splits": int(across.sum())}
    room = MOST_LISTED
    for start, stop in zip(starts, [*starts[1:], len(copied)], strict=False):
        members = copied[start:stop][:_MOST_IN_A_GROUP].tolist()
        if (room := room - len(members)) < 0:
            break
        findings.groups.append(members)


def _disagreeing(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    some = np.zeros(count, values.dtype)
    some[groups] = values
    return np.bincount(groups[values != some[groups]], minlength=count) > 0


def _warnings(findings: AuditFindings) -> list[Notice]:
    warnings = [
        Notice(code=WarningCode.NOT_CHECKED, message=f"{TITLES[kind]} were not looked for: {check.detail}.")
        for kind, check in findings.checks.items()
        if not check.done
    ]
    if across := findings.counts["across_splits"]:
        example = " and ".join(
            f"{one.source} ({one.split})" for one in map(findings.entries.__getitem__, findings.groups[0][:2])
        )
        message = f"Groups of near-duplicates that lie in several splits: {across:,}, such as {example}."
        warnings.append(
            Notice(code=WarningCode.NEAR_LEAKS, message=f"{message} They flatter scores. Exclude all but one of each.")
        )
    return warnings
