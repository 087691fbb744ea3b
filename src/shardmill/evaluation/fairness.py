"""Which of a candidate's held-out records an earlier model can be scored on, and whose labels can be trusted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardmill.schema.splits import SPLITS, TRAIN, UNLABELLED
from shardmill.storage.manifest import Change, Manifest
from shardmill.storage.runs import RUN_ID, Run, Verdict
from shardmill.storage.store import DatasetStore
from shardmill.training.scoring.held_out import HeldOut
from shardmill.versions.diff import MatchedVersions, compare_versions
from shardmill.versions.history import load_history, unseen


class FairRecords(NamedTuple):
    """Masks over a split. Neither model is known to have trained on the `unseen` records, which hold the others.

    A mislabelled batch reaches the test split too, and there rewards the model that learnt the wrong labels. The
    `familiar` records were in a trusted version with the label that they have now, so they do not. The `added` ones
    had no label there. The `doubtful` ones may be train records of the earlier model in a new guise.
    """

    unseen: np.ndarray
    familiar: np.ndarray
    added: np.ndarray
    doubtful: np.ndarray
    since_trusted: MatchedVersions
    """All records of the trusted version and of the candidate's."""

    @property
    def relabelled(self) -> np.ndarray:
        """The records that the trusted version had with another label."""
        return np.asarray(self.unseen & ~self.familiar & ~self.added)


def fair_records(dataset: DatasetStore, manifest: Manifest, held: HeldOut, earlier: Run, trusted: int) -> FairRecords:
    """Narrow the candidate's held-out records. The labels of the version `trusted` are taken as right."""
    its_version, since = dataset.manifest_or_remainder(earlier.version), earlier.trained_since
    both = compare_versions((dataset, its_version), (dataset, manifest))
    rows = np.flatnonzero(both.new.split == SPLITS.index(held.split))
    matched = both.matched[rows]
    # The history knows contents. The match also knows a record that was edited since it was trained on.
    edited_since = (matched >= 0) & (both.old.split[matched] == TRAIN)
    fair = held.usable & unseen(dataset, manifest, held.split, since) & ~edited_since
    if earlier.version > manifest.version:  # Only the later history knows what happened in between.
        fair &= load_history(dataset, its_version).last_trained(both.new.identity[rows]) < since
    # By time, the test records are later than all that was ever trained on.
    doubtful = fair & ~both.sure[rows] & (both.has_lost_track and not manifest.settings.split.time)
    if trusted != earlier.version:
        both = compare_versions((dataset, dataset.manifest_or_remainder(trusted)), (dataset, manifest))
    known = both.sure[rows] & (both.old.split[both.matched[rows]] != UNLABELLED)
    return FairRecords(fair, fair & known & ~both.relabelled[rows], fair & ~known, doubtful, both)


def accepted_since(dataset: DatasetStore, manifest: Manifest, promoted: Run) -> list[Change]:
    """The changes of meaning that a person has accepted at ingest, after which the model in use may no longer work."""
    since = _rolled_back_from(dataset, promoted)
    return [change for change in manifest.accepted if change.alters_meaning and change.version > since]


def _rolled_back_from(dataset: DatasetStore, promoted: Run) -> int:
    """The latest version whose model has been in use. To go back from it revokes all that was accepted until then."""
    runs = filter(None, (RUN_ID.fullmatch(promotion.run) for promotion in dataset.promotions(last=20)))
    return max([promoted.version, *(int(run["version"]) for run in runs)])


def trusted_version(dataset: DatasetStore, manifest: Manifest, promoted: Run) -> int:
    """The version of the model in use, or the latest since then whose labels a person has accepted.

    A change to the labels that was accepted at ingest does not answer a verdict that waited before it.
    """
    verdicts = list(_verdicts(dataset, _rolled_back_from(dataset, promoted), manifest))
    latest = max([promoted.version, *(version for version, verdict in verdicts if verdict.accepted)])
    for change in accepted_since(dataset, manifest, promoted):
        is_waiting = any(verdict.waits and latest < version < change.version for version, verdict in verdicts)
        if (change.kind == "one_class" or change.subject == "label") and not is_waiting:
            latest = max(latest, change.version)
    return min((version for version in dataset.comparable_versions() if version >= latest), default=latest)


def has_been_refused(dataset: DatasetStore, manifest: Manifest, promoted: Run, has_doubts: bool) -> bool:
    """Whether a person has seen a refusal to accept. Doubts take one on this version, or a verdict that waits."""
    return any(
        verdict.against == promoted.run
        and not verdict.promoted
        and (not has_doubts or verdict.waits or version == manifest.version)
        for version, verdict in _verdicts(dataset, promoted.version - 1, manifest)
    )


def first_wait(dataset: DatasetStore, manifest: Manifest, trusted: int) -> int | None:
    """The first version since the trusted one whose verdict waits. Later arrivals must not drown out its labels."""
    kept = dataset.comparable_versions()
    waited = (version for version, verdict in _verdicts(dataset, trusted, manifest) if verdict.waits)
    return min((version for version in waited if version in kept), default=None)


def _verdicts(dataset: DatasetStore, after: int, manifest: Manifest) -> Iterator[tuple[int, Verdict]]:
    for run in filter(None, map(RUN_ID.fullmatch, dataset.run_ids())):
        if after < int(run["version"]) <= manifest.version and (verdict := dataset.verdict(run[0])):
            yield int(run["version"]), verdict
