"""Every metric, against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics
from support.predictions import classified, noisy_probabilities, regressed

from shardmill.errors import DataError
from shardmill.targets.classes import Classes
from shardmill.targets.number import Number
from shardmill.targets.ranking import curve_of


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("shares", [(0.93, 0.07), (0.1, 0.9), (0.5, 0.3, 0.15, 0.05)])
def test_the_metrics_of_classes_are_scikit_learns(shares, ties, weighted):
    rng = np.random.default_rng(0)
    labels = rng.choice(len(shares), 400, p=shares)
    probabilities = noisy_probabilities(rng, labels, len(shares))
    if ties:
        probabilities = (probabilities[:12] / 2 + probabilities[12:24] / 2)[rng.integers(12, size=400)]
    weights = rng.integers(0, 4, 400) if weighted else None
    guesses, options = probabilities.argmax(axis=1), {"sample_weight": weights}
    rare = np.argmin(shares)
    ranked = (labels == rare, probabilities[:, rare]) if len(shares) == 2 else (np.eye(4)[labels], probabilities)
    expected = {
        "accuracy": metrics.accuracy_score(labels, guesses, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses, **options),
        "macro_f1": metrics.f1_score(labels, guesses, average="macro", **options),
        "loss": metrics.log_loss(labels, probabilities, **options),
        "roc_auc": metrics.roc_auc_score(*ranked, **options),
        "average_precision": metrics.average_precision_score(*ranked, **options),
    }
    predictions = classified(labels, probabilities)
    assert {name: predictions.score(name, weights) for name in Classes.metrics} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_metrics_of_numbers_are_scikit_learns(weighted):
    rng = np.random.default_rng(0)
    labels = rng.normal(50, 10, 200)
    guesses, weights = labels + rng.normal(1, 4, 200), rng.integers(0, 4, 200) if weighted else None
    functions = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
        "loss": metrics.mean_squared_error,
    }
    expected = {name: function(labels, guesses, sample_weight=weights) for name, function in functions.items()}
    assert {name: regressed(labels, guesses).score(name, weights) for name in Number.metrics} == pytest.approx(expected)


def test_the_roc_curve_is_scikit_learns():
    rng = np.random.default_rng(0)
    true, scores = rng.random(100) < 0.3, rng.integers(0, 20, 100) / 20
    caught, false_alarms = curve_of(true, scores)
    false_rate, recall, _ = metrics.roc_curve(true, scores, drop_intermediate=False)
    np.testing.assert_allclose([caught / true.sum(), false_alarms / (~true).sum()], [recall[1:], false_rate[1:]])


def test_a_class_with_no_records_is_left_out_of_the_means_and_one_class_alone_has_no_roc():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 3], 100)
    probabilities = noisy_probabilities(rng, labels, 4)
    predictions = classified(labels, probabilities)
    expected = metrics.roc_auc_score(np.eye(4)[labels][:, [0, 1, 3]], probabilities[:, [0, 1, 3]])
    assert predictions.score("roc_auc") == pytest.approx(expected)
    assert np.isnan(predictions.among(labels == 1).score("roc_auc"))


def test_one_answer_of_nan_leaves_no_score_at_all():
    probabilities = np.array([[0.9, 0.1], [0.2, 0.8], [np.nan, np.nan], [0.1, 0.9]])
    scores = classified(np.array([0, 1, 0, 1]), probabilities).scores(Classes.metrics)
    assert np.isnan(list(scores.values())).all()


def test_a_models_classes_are_matched_by_name():
    labels, outputs = np.array([0, 1, 2, 0]), np.eye(3)[[2, 0, 0, 1]]  # It answers cat, dog, dog and fox.
    predictions = classified(labels, outputs, ("cat", "dog", "owl"), model_classes=("dog", "fox", "cat"))
    assert (predictions.labels == predictions.guesses).tolist() == [True, True, False, False]
    assert predictions.label_probability.tolist() == [1, 1, 0, 0]
    with pytest.raises(DataError, match="knows none of the classes"):
        classified(labels, outputs, ("cat", "dog", "owl"), model_classes=("a", "b", "c"))


def test_only_a_column_that_tells_nearly_every_label_gives_it_away():
    rng = np.random.default_rng(0)
    labels, rare = np.repeat([0, 1], 500), (np.arange(1000) % 100 == 0).astype(int)
    one_typo = np.append(1, labels[1:])
    assert Classes().is_given_away(one_typo, labels)
    assert Classes().is_given_away(rng.integers(0, 50, 1000) + 50 * rare, rare)
    assert not Classes().is_given_away(rng.integers(0, 2, 1000), labels)
    assert not Classes().is_given_away(rng.permutation(1000), rare)
    assert not Classes().is_given_away(np.where(rng.random(1000) < 0.05, 1 - labels, labels), labels)
    prices = rng.lognormal(size=1000)
    assert Number().is_given_away((-np.log(prices)).argsort().argsort(), prices)
    assert not Number().is_given_away((prices + rng.normal(0, 0.1, 1000)).argsort().argsort(), prices)
