"""Audit what a retrain has gained. It reads samples, and of photos only the features that training has kept."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from shardmill.audit.examine import list_suspects, why_no_judge
from shardmill.audit.findings import AuditFindings, Check
from shardmill.audit.job import AuditJob, AuditReport
from shardmill.audit.judges import JUDGES, Suspects, classifier, fit
from shardmill.audit.measure import RowsToMeasure, vectors_of
from shardmill.audit.records import VersionRecords, sampled
from shardmill.audit.report import write_report
from shardmill.audit.vectors import Vectors
from shardmill.evaluation.fairness import first_wait
from shardmill.records.stretches import differing
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.splits import SPLITS
from shardmill.sources.parts import some_of
from shardmill.versions.diff import compare_versions
from shardmill.versions.groups import groups_of

_MOST_OLD, _MOST_NEW = 5000, 20_000
_FEWEST_COMPARED, _MOST_COMPARED, _FOLDS = 20, 600, 3


class FeatureDrift(NamedTuple):
    """How well a model tells new records from old: 0 is not at all, 1 is always. `chance` may explain so much of it."""

    score: float
    chance: float


class _Doubted(NamedTuple):
    """A batch of so many new labels, of which too many are suspect. The `suspects` are rows of the version."""

    size: int
    suspects: np.ndarray


def review(job: AuditJob, since: int) -> AuditReport | None:
    """Judge the records that are added, changed or relabelled since a version, if there are any."""
    dataset, manifest, findings = job.dataset, job.manifest, AuditFindings()
    both = compare_versions((dataset, dataset.manifest_or_remainder(since)), (dataset, manifest))
    records = VersionRecords(dataset.folder, manifest, both.new)
    is_row = both.sure & ~differing(both.old.identity, both.matched, both.new.identity)  # Only some cells differ.
    arrived = (~both.sure | (both.changed & ~is_row)) & records.labelled
    fresh = arrived | (both.relabelled & records.labelled)
    if not fresh.any():
        return None
    rows = np.union1d(
        sampled(np.flatnonzero(records.labelled & ~fresh), _MOST_OLD), sampled(np.flatnonzero(fresh), _MOST_NEW)
    )
    old, new = np.flatnonzero(~fresh[rows]), np.flatnonzero(fresh[rows])
    vectors = vectors_of(RowsToMeasure(records, rows, job.config.train, job.features, compared=True))

    reason, strata, doubted = why_no_judge(records), np.zeros(len(rows), int), None
    if reason or isinstance(vectors, str):
        list_suspects(reason or str(vectors), records, rows, len(new), findings)
    else:
        judge = JUDGES[records.target.task](vectors, records.index.label[rows])
        groups = _groups(records, rows)
        found, strata = judge.against(old, new, groups), judge.strata
        list_suspects(found, records, rows, len(new), findings)
        # Where a row's cells and its label have both changed, it is a later state of the same thing.
        counted = new[~(both.changed & is_row)[rows[new]]]
        if isinstance(found, Suspects):
            batches = (some for some in _batches(job, since, rows, counted) if judge.are_too_many(found, some, groups))
            doubted = next((_Doubted(len(some), rows[np.intersect1d(some, found.rows)]) for some in batches), None)
    findings.entries = records.entries(np.array(findings.rows))
    if doubted:
        wrong = set(doubted.suspects.tolist())
        named = some_of([findings.entries[one.row].source for one in findings.suspects if one.row in wrong])
        message = f"{len(wrong):,} of {doubted.size:,} new labels look wrong: {named}."
        findings.warnings.append(Notice(code=WarningCode.SUSPECT_LABELS, message=message))

    drift = vectors if isinstance(vectors, str) else feature_drift(vectors, old, np.flatnonzero(arrived[rows]), strata)
    described = _report_drift(drift, since, job.config.quality.max_drift, findings)
    summary = {"since": since, "new_records": int(fresh.sum()), "drift": described}
    return write_report(f"New in {manifest.reference} since version {since}", records, findings, summary)


def _groups(records: VersionRecords, rows: np.ndarray) -> np.ndarray:
    """For each of some rows, the place among them of the first of its `split.group`, or its own."""
    numbers = np.arange(len(records))
    for at, split in enumerate(SPLITS):
        if (groups := groups_of(records.folder, records.manifest, split)) is not None:
            members = np.flatnonzero(records.index.split == at)
            numbers[members] = members[groups]
    _, firsts, group_of = np.unique(numbers[rows], return_index=True, return_inverse=True)
    return np.asarray(firsts[group_of])


def _batches(job: AuditJob, since: int, rows: np.ndarray, new: np.ndarray) -> Iterator[np.ndarray]:
    """The places of the new rows: all, and then those that a verdict already waits for."""
    yield new
    waited = first_wait(job.dataset, job.manifest, since)
    if waited and waited < job.manifest.version:
        then = compare_versions((job.dataset, job.dataset.manifest_or_remainder(waited)), (job.dataset, job.manifest))
        yield new[then.sure[rows[new]]]


def feature_drift(vectors: Vectors, old: np.ndarray, new: np.ndarray, strata: np.ndarray) -> FeatureDrift | str:
    """The drift of new rows from old ones of the same classes. Class counts have a drift score of their own."""
    new = sampled(new[np.isin(strata[new], strata[old])], _MOST_COMPARED)
    has, wants = (np.bincount(strata[rows], minlength=strata.max() + 1) for rows in (old, new))
    wants = np.minimum(wants, has)
    if wants.sum() < _FEWEST_COMPARED:
        return f"it takes {_FEWEST_COMPARED} new records, of classes that had as many before"
    present = np.flatnonzero(wants)
    times = int(min(_MOST_COMPARED / wants.sum(), (has[present] / wants[present]).min()))
    sides = [
        np.concatenate([sampled(rows[strata[rows] == at], wants[at] * factor) for at in present])
        for rows, factor in ((old, times), (new, 1))
    ]
    rows, is_new = np.concatenate(sides), np.repeat([False, True], [len(side) for side in sides])
    model, folds, areas = classifier(vectors, 2), np.arange(len(rows)) % _FOLDS, []
    for fold in range(_FOLDS):
        learnt, judged = folds != fold, folds == fold
        fit(model, vectors.inputs[rows[learnt]], is_new[learnt])
        areas.append(roc_auc_score(is_new[judged], model.predict_proba(vectors.inputs[rows[judged]])[:, 1]))
    error = 2 * np.sqrt((len(rows) + 1) / (12 * len(sides[0]) * len(sides[1])))  # Mann and Whitney's.
    return FeatureDrift(max(0.0, 2 * float(np.mean(areas)) - 1), 2.5 * float(error))


def _report_drift(
    drift: FeatureDrift | str, since: int, most: float, findings: AuditFindings
) -> dict[str, object] | None:
    if isinstance(drift, str):
        findings.checks["drift"] = Check(False, drift)
        return None
    detail = (
        f"a model tells the new records from those of version {since} with a score of {drift.score:.2f}, "
        f"where 1 is always and chance explains up to {drift.chance:.2f}"
    )
    findings.checks["drift"] = Check(True, detail)
    if drifted := drift.score - drift.chance > most:
        findings.warnings.append(Notice(code=WarningCode.FEATURE_DRIFT, message=f"Drift in the features: {detail}."))
    return {"score": round(drift.score, 3), "chance": round(drift.chance, 3), "drifted": drifted}
