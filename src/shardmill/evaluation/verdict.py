"""Score a candidate and the promoted model on the same records, and say which should be in use."""

from collections.abc import Callable

import numpy as np

from shardmill.errors import ConfigError
from shardmill.schema.settings import RetrainSettings
from shardmill.schema.splits import SPLITS
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run, Verdict
from shardmill.storage.store import DatasetStore
from shardmill.targets.predictions import LOWER_IS_BETTER, Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.versions.diff import compare_versions


def judging_settings(settings: RetrainSettings) -> dict[str, object]:
    return settings.model_dump(include={"metric", "tolerance", "floor"})


def chosen_metric(manifest: Manifest, settings: RetrainSettings) -> str:
    metrics = trainable_target_of(manifest, manifest.reference).metrics
    if settings.metric and settings.metric not in metrics:
        raise ConfigError(
            f"retrain.metric: {manifest.layout.task} is scored by {', '.join(metrics)}, not {settings.metric}."
        )
    return settings.metric or metrics[0]


def judge(
    dataset: DatasetStore,
    manifest: Manifest,
    candidate: Run,
    promoted: Run | None,
    settings: RetrainSettings,
    answer: Callable[[str, str], Predictions],
) -> Verdict:
    """`answer(run, split)` gives a run's answers on this version."""
    metric, split = chosen_metric(manifest, settings), "test" if manifest.count("test") else "validation"
    sign = -1 if metric in LOWER_IS_BETTER else 1
    scores: dict[str, dict[str, float]] = {}

    def verdict(wins: bool, reason: str) -> Verdict:
        against, judged = promoted.run if promoted else None, judging_settings(settings)
        return Verdict(
            run=candidate.run,
            against=against,
            promoted=wins,
            reason=reason,
            metric=metric,
            settings=judged,
            scores=scores,
        )

    if not manifest.count(split):
        first = promoted is None and settings.floor is None
        return verdict(
            first, "It is the first model." if first else "There is no test or validation split to judge it on."
        )
    score = candidate.metrics[split][metric]
    scores[split] = {"records": manifest.count(split), "candidate": score}
    earlier = dataset.manifest(promoted.version) if promoted else None
    comparable = earlier and (earlier.layout.kind, earlier.layout.task) == (manifest.layout.kind, manifest.layout.task)
    if promoted and earlier and comparable:
        new, old = answer(candidate.run, split), answer(promoted.run, split)
        for name, rows in _fair_records(dataset, earlier, manifest, split).items():
            if len(rows):
                pair = (answers.among(rows).score(metric) for answers in (new, old))
                scores[name] = {"records": len(rows)} | dict(zip(("candidate", "promoted"), pair, strict=True))

    if settings.floor is not None and sign * (score - settings.floor) < 0:
        return verdict(False, f"Its {metric} of {score:.4g} misses retrain.floor, {settings.floor:g}.")
    if promoted is None:
        return verdict(True, f"It is the first model, with {metric} {score:.4g}.")
    if "promoted" not in scores[split]:
        return verdict(
            False, f"It cannot be compared with {promoted.run}. To use it, run `shardmill promote {candidate.run}`."
        )
    for name, found in scores.items():
        if sign * (found["candidate"] - found["promoted"]) < -settings.tolerance - 1e-9:
            return verdict(
                False,
                f"Worse on the {name} records: {metric} {found['candidate']:.4g} against {found['promoted']:.4g}.",
            )
    return verdict(
        True, f"It is no worse: {metric} {scores[split]['candidate']:.4g} against {scores[split]['promoted']:.4g}."
    )


def _fair_records(dataset: DatasetStore, earlier: Manifest, manifest: Manifest, split: str) -> dict[str, np.ndarray]:
    """The split's records that the promoted model never trained on, and of those the ones that it knew.

    A mislabelled batch reaches the test split too, and there rewards the model that learnt the wrong labels.
    """
    both = compare_versions((dataset, earlier), (dataset, manifest))
    rows = np.flatnonzero(both.new.split == SPLITS.index(split))
    matched = both.matched[rows]
    unseen = (matched < 0) | (both.old.split[matched] != 0)
    familiar = unseen & (matched >= 0) & ~both.relabelled[rows]
    return {split: np.flatnonzero(unseen), f"earlier {split}": np.flatnonzero(familiar)}
