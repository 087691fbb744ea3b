"""A run's last step: make the trained model's probabilities true, and settle the class that it answers."""

from collections.abc import Iterable

import numpy as np

from shardmill.features.batches import among, joined
from shardmill.targets.base import ScoredBatch
from shardmill.targets.calibration import Calibration, fit_calibration, undoing
from shardmill.targets.classes import Classes, balancing_weights
from shardmill.targets.decisions import Decision, best_threshold, by_weights, positive_class
from shardmill.targets.registry import trainable_target_of
from shardmill.training.plan.job import TrainingJob

_MOST_PROBABILITIES = 2_000_000


def first_decision(job: TrainingJob) -> Decision:
    """What the settings ask for. Where they leave a rare class's threshold open, `calibrate` chooses it."""
    manifest, settings, target = job.manifest, job.config.train, trainable_target_of(job.manifest)
    if not isinstance(target, Classes):
        return Decision()
    in_use = job.dataset.run_in_use()
    positive = positive_class(manifest, in_use.positive_class if in_use else None)
    if settings.threshold and positive is not None:
        return Decision(positive=positive, threshold=settings.threshold)
    weights = target.loss_weights(manifest, settings)
    if weights is None and job.metric.name == "balanced_accuracy":
        weights = balancing_weights(manifest)
    return by_weights(weights, positive, manifest)


def first_calibration(job: TrainingJob) -> Calibration | None:
    """What is known before any record is looked at: what the class weights do to the probabilities."""
    weights = _trained_weights(job)
    return None if weights is None else undoing(weights)


def _trained_weights(job: TrainingJob) -> np.ndarray | None:
    """The classes' weights in the loss, which only the loop has. For other models they move the answers alone."""
    target = trainable_target_of(job.manifest)
    is_weighed = target.rates_each_class and not job.setup.spec.fits_in_one_call
    return target.loss_weights(job.manifest, job.config.train) if is_weighed else None


def calibrate(
    job: TrainingJob, decision: Decision, batches: Iterable[ScoredBatch], usable: np.ndarray
) -> tuple[Calibration, Decision]:
    """The calibration and the decision that suit the model's answers for the `usable` validation records."""
    labels, outputs = joined(among(batches, _spread_over(usable, _MOST_PROBABILITIES // len(job.manifest.classes))))
    calibration = fit_calibration(outputs, labels, _trained_weights(job))
    if decision.positive is not None and _leaves_threshold_open(job):
        threshold = best_threshold(calibration.applied(outputs)[:, decision.positive])
        decision = decision.model_copy(update={"threshold": threshold})
    return calibration, decision


def without_validation(job: TrainingJob, decision: Decision) -> Decision:
    """The decision where there are no records to choose on: a rare class, wherever it is likelier than usual."""
    is_open = _leaves_threshold_open(job)
    return by_weights(balancing_weights(job.manifest), decision.positive, job.manifest) if is_open else decision


def _leaves_threshold_open(job: TrainingJob) -> bool:
    """Where neither class is rare, and for accuracy, true probabilities make 0.5 the best threshold."""
    settings, manifest = job.config.train, job.manifest
    is_rare = trainable_target_of(manifest).suitable_metric(manifest).because and positive_class(manifest) is not None
    is_settled = settings.threshold or settings.class_weights or job.metric.name in ("accuracy", "balanced_accuracy")
    return bool(is_rare and not is_settled)


def _spread_over(usable: np.ndarray, most: int) -> np.ndarray:
    """A mask of some usable records, from all over the split: its newest ones lie at its end."""
    rows = np.flatnonzero(usable)
    wanted = np.zeros(len(usable), bool)
    wanted[rows[:: len(rows) // most + 1]] = True
    return wanted
