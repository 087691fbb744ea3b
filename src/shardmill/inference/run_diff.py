"""Compare two runs: the settings that differ, the scores, and the records on which their models disagree."""

import heapq
import math
from typing import Any

import numpy as np

from shardmill.config.load import validated
from shardmill.errors import ConfigError, DataError
from shardmill.evaluation.fairness import fair_records
from shardmill.evaluation.run_history import settings_of
from shardmill.inference.answers import Answers
from shardmill.inference.jobs import with_model
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.predict import answers_of
from shardmill.inference.stored_input import split_named
from shardmill.schema.settings import Config
from shardmill.schema.splits import SPLITS
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import trainable_target_of
from shardmill.training.scoring.held_out import held_out

MOST_LISTED = 100


def diff_runs(
    first: tuple[DatasetStore, Run], second: tuple[DatasetStore, Run], config: Config, split: str | None = None
) -> dict[str, Any]:
    """What `diff RUN RUN --json` prints. Each pair in it has the first run's value and then the second's."""
    (dataset, one), (other_dataset, other) = first, second
    result: dict[str, Any] = {
        "from": one.run,
        "to": other.run,
        "versions": [f"{dataset.name}@{one.version}", f"{other_dataset.name}@{other.version}"],
        "settings": _differing(settings_of(dataset, one), settings_of(other_dataset, other)),
        "scores": _paired(one.metrics, other.metrics),
        "same_records": None,
        "disagreements": None,
        "notes": [],
    }
    if dataset.name != other_dataset.name:
        return result | {"notes": ["The runs are of two datasets, so they share no records."]}
    if len({dataset.manifest_or_remainder(run.version).layout.task for run in (one, other)}) > 1:
        return result | {"notes": ["The runs are for different tasks, so their answers cannot be compared."]}

    later, versions = max(one.version, other.version), dataset.versions()
    manifest = dataset.manifest(later if later in versions else versions[-1])
    if later not in versions and "@" not in (split or ""):
        result["notes"].append(f"Version {later} is erased, so they are compared on {manifest.reference}.")
    split = split or next(name for name in reversed(SPLITS) if manifest.count(name))
    manifest, split = split_named(dataset, split if "@" in split else f"{split}@{manifest.version}")
    config = validated(config.model_dump(exclude_unset=True) | {"predict": {"split": f"{split}@{manifest.version}"}})
    try:
        with answers_of(dataset, one.run, config) as ours, answers_of(dataset, other.run, config) as theirs:
            result["disagreements"] = _disagreements(ours, theirs, manifest, split)
        if split in SPLITS:
            result["same_records"] = _on_the_same_records(dataset, one, other, manifest, split, config)
    except (DataError, ConfigError) as error:
        result["notes"].append(f"They cannot both be run on {manifest.reference}. {error}")
    return result


def _differing(one: dict[str, Any], other: dict[str, Any]) -> dict[str, list[Any]]:
    """A setting that only one of the runs records is no difference."""
    return {key: [value, other[key]] for key, value in one.items() if other.get(key, value) != value}


def _paired(one: dict[str, dict[str, Any]], other: dict[str, dict[str, Any]]) -> dict[str, dict[str, list[Any]]]:
    scores = {split: (one.get(split, {}), other.get(split, {})) for split in one | other}
    return {
        split: {metric: [ours.get(metric), theirs.get(metric)] for metric in ours | theirs}
        for split, (ours, theirs) in scores.items()
    }


def _disagreements(ours: Answers, theirs: Answers, manifest: Manifest, split: str) -> dict[str, Any]:
    """Their number, and the widest of them."""
    if unanswered := ours.rejected or theirs.rejected:
        raise DataError("{source}: {reason}.".format(**unanswered[0]))
    target, count = ours.columns.target, 0
    widest: list[tuple[float, int, dict[str, Any]]] = []
    for at, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        if gap := target.disagreement(one, other, manifest):
            count += 1
            answers = {"from": target.in_brief(one), "to": target.in_brief(other)}
            heapq.heappush(widest, (gap, -at, {"source": one["source"], "label": one.get("label"), **answers}))
            if len(widest) > MOST_LISTED:
                heapq.heappop(widest)
    examples = [example for *_, example in sorted(widest, reverse=True)]
    return {"version": manifest.reference, "split": split, "records": ours.count, "count": count, "examples": examples}


def _on_the_same_records(
    dataset: DatasetStore, one: Run, other: Run, manifest: Manifest, split: str, config: Config
) -> dict[str, Any] | None:
    """Both models' scores on those of a split's records that neither trained on, if there are any."""
    fair = np.ones(manifest.count(split), bool)
    for run in (one, other):
        held = held_out(dataset, manifest, split, run.trained_since)
        if held.no_score:
            return None
        fair &= fair_records(dataset, manifest, held, run, run.version).unseen
    if not fair.any():
        return None
    metrics = trainable_target_of(manifest).metrics
    scores: dict[str, list[float | None]] = {metric: [] for metric in metrics}
    for run in (one, other):
        with leased(dataset, "read", manifest.version, run.run):
            predictions = with_model(
                LoadedRun.predictions, LoadedRun(dataset, run.run, config), dataset, manifest, split
            )
        for metric, score in predictions.among(fair).scores(metrics).items():
            scores[metric].append(score if math.isfinite(score) else None)
    return {"version": manifest.reference, "split": split, "records": int(fair.sum()), "scores": scores}
