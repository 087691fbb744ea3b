"""Intervals and the automatic tolerance, by simulation."""

from dataclasses import replace

import numpy as np
import pytest
from support.predictions import classified, noisy_probabilities, regressed

from shardmill.evaluation.chance import interval
from shardmill.evaluation.comparison import RISK_IN_SETS, ComparisonTerms, compare
from shardmill.targets.classes import Classes
from shardmill.versions.slices import Slice


def drawn(rng, count, metric):
    if metric == "rmse":
        labels = rng.normal(size=count)
        return regressed(labels, labels + rng.normal(0, 0.5, count))
    labels = (rng.random(count) < 0.2).astype(int)
    return classified(labels, noisy_probabilities(rng, labels, 2))


@pytest.mark.parametrize(
    "metric",
    [*(pytest.param(one, marks=() if one == "accuracy" else pytest.mark.slow) for one in Classes.metrics), "rmse"],
)
def test_an_interval_holds_the_true_score_in_about_95_of_100_samples_and_is_no_wider_than_needed(metric):
    rng = np.random.default_rng(0)
    truth = drawn(rng, 300_000, metric).score(metric)
    samples = [drawn(rng, 300, metric) for _ in range(60)]
    lows, highs = np.array([interval(sample, metric) for sample in samples]).T
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.87
    spread = np.std([sample.score(metric) for sample in samples])
    assert np.mean(highs - lows) == pytest.approx(2 * 1.96 * spread, rel=0.3)


def test_an_interval_holds_where_whole_groups_are_right_or_wrong_together():
    rng, groups, held = np.random.default_rng(0), np.repeat(np.arange(12), 40), {True: 0, False: 0}
    for _ in range(60):
        labels, right = rng.integers(2, size=480), rng.random(480) < rng.uniform(0.5, 1, 12)[groups]
        sample = classified(labels, np.eye(2)[np.where(right, labels, 1 - labels)])
        for grouped in held:
            low, high = interval(replace(sample, groups=groups if grouped else None), "accuracy")
            held[grouped] += low <= 0.75 <= high
    assert (held[True] >= 54, held[False] <= 45) == (True, True), held


def test_a_perfect_score_on_a_few_records_is_not_given_as_certain():
    labels = np.arange(10) % 2
    perfect = classified(labels, np.eye(2)[labels])
    assert interval(perfect, "accuracy") == pytest.approx((0.7225, 1), abs=1e-4)  # Wilson's, for 10 of 10.
    assert all(interval(perfect, metric).low < 0.8 for metric in set(Classes.metrics) - {"loss"})


def refused(candidate, promoted, metric, earlier, slices=()):
    sets = {"test": np.ones(len(earlier), bool), "earlier test": earlier}
    terms = ComparisonTerms(metric, "auto", slices=slices)
    return any(found.is_worse for found in compare(candidate, promoted, sets, sets["test"], terms, RISK_IN_SETS))


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "roc_auc"])
def test_auto_lets_through_9_in_10_equally_good_candidates_on_60_records(metric):
    rng, earlier = np.random.default_rng(0), np.arange(60) < 45
    labels = (np.arange(60) % 3 == 0).astype(int)
    pairs = [[classified(labels, noisy_probabilities(rng, labels, 2)) for _ in range(2)] for _ in range(100)]
    assert sum(not refused(*pair, metric, earlier) for pair in pairs) >= 90
    assert sum(one.score(metric) >= other.score(metric) for one, other in pairs) < 70  # With no tolerance.


@pytest.mark.slow
def test_auto_lets_as_many_through_where_they_are_judged_by_slice_too():
    rng, earlier = np.random.default_rng(0), np.arange(60) < 45
    labels, slices = np.arange(60) % 2, [Slice("shop", str(at), np.arange(60) % 5 == at, "accuracy") for at in range(5)]
    pairs = [[classified(labels, noisy_probabilities(rng, labels, 2)) for _ in range(2)] for _ in range(100)]
    assert sum(not refused(*pair, "accuracy", earlier, slices) for pair in pairs) >= 90


def test_auto_refuses_a_model_that_learnt_a_mislabelled_batch():
    """Three records in five are new and have the wrong label, so the candidate has the better test score."""
    rng, earlier, truth = np.random.default_rng(0), np.arange(60) < 24, np.arange(60) % 2
    labels = np.where(earlier, truth, 1 - truth)
    for _ in range(20):
        promoted = classified(labels, noisy_probabilities(rng, truth, 2, signal=2))
        candidate = classified(labels, noisy_probabilities(rng, 1 - truth, 2, signal=1))
        assert refused(candidate, promoted, "accuracy", earlier)


@pytest.mark.parametrize(("rare", "is_refused"), [(3, False), (300, True)])
def test_auto_holds_false_alarms_against_a_candidate_only_if_the_rare_class_has_enough_records(rare, is_refused):
    """Both catch every record of the rare class. On three of them, that does not show that they catch as many."""
    labels = (np.arange(1000) < rare).astype(int)
    with_alarms = labels | (np.arange(1000) >= 900)
    candidate, promoted = (classified(labels, np.eye(2)[guesses]) for guesses in (with_alarms, labels))
    assert refused(candidate, promoted, "balanced_accuracy", np.zeros(1000, bool)) == is_refused


def test_earlier_records_without_the_rare_class_do_not_favour_a_model_that_never_answers_it():
    labels, earlier = (np.arange(1000) >= 990).astype(int), np.arange(1000) < 500
    useful, blind = (
        classified(labels, np.eye(2)[guesses] * 0.8 + 0.1) for guesses in (labels | (np.arange(1000) < 50), labels * 0)
    )
    assert not refused(useful, blind, "balanced_accuracy", earlier)
    assert refused(blind, useful, "balanced_accuracy", earlier)
