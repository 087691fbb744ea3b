"""Calibration and thresholds, on probabilities whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, log_loss

from shardmill.targets.calibration import fit_calibration
from shardmill.targets.decisions import best_threshold


def drawn(count, seed, classes=4):
    """True logits, and labels that follow them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (count, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize(("factor", "weights"), [(3, None), (0.4, None), (1, [1, 1, 30, 0.2])])
def test_thousands_of_records_mend_a_model(factor, weights):
    logits, labels = drawn(5000, 0)
    said = softmax(factor * logits + np.log(weights or 1), axis=1)
    calibration = fit_calibration(said, labels, weights and np.array(weights))
    assert np.abs(calibration.applied(said) - softmax(logits, axis=1)).mean() < 0.01


def test_fifty_records_hardly_move_a_true_model():
    logits, labels = drawn(20_000, 0)
    true, harms = softmax(logits, axis=1), []
    for seed in range(1, 31):
        few, their_labels = drawn(50, seed)
        calibration = fit_calibration(softmax(few, axis=1), their_labels)
        harms.append(log_loss(labels, calibration.applied(true)) - log_loss(labels, true))
    assert np.mean(harms) < 0.015


def test_tags_are_calibrated_each_on_its_own():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 2, (5000, 3))
    said = expit(2 * logits + [1, 0, -1])
    calibration = fit_calibration(said, rng.random(logits.shape) < expit(logits))
    assert np.abs(calibration.applied(said) - expit(logits)).mean() < 0.015


def test_the_threshold_is_nearly_the_best_for_f1_without_a_look_at_the_labels():
    rng = np.random.default_rng(0)
    probabilities = expit(rng.normal(-5, 2, 100_000))
    labels = rng.random(len(probabilities)) < probabilities
    best = max(f1_score(labels, probabilities >= one) for one in np.linspace(0.02, 0.6, 30))
    assert f1_score(labels, probabilities >= best_threshold(probabilities[:2000])) > best - 0.01
