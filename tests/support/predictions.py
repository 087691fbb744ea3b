"""Predictions made from arrays, as the scorer makes them from a model's outputs."""

from types import SimpleNamespace

import numpy as np

from shardmill.targets.base import ScoredBatch
from shardmill.targets.classes import Classes
from shardmill.targets.number import Number


def classified(labels, probabilities, classes=None, model_classes=None):
    classes = classes or tuple(map(str, range(probabilities.shape[1])))
    version = SimpleNamespace(
        reference="d@1",
        classes=classes,
        layout=SimpleNamespace(task="classification"),
        class_counts={"train": np.bincount(labels, minlength=len(classes)).tolist()},
    )
    batches = [ScoredBatch(labels[rows], probabilities[rows]) for rows in np.array_split(np.arange(len(labels)), 2)]
    return Classes(classes).predictions(batches, version, model_classes or classes)


def regressed(labels, guesses):
    return Number().predictions([ScoredBatch(labels, guesses[:, None])], None, ())


def noisy_probabilities(rng, labels, classes, signal=1.5):
    """Of a model whose scores favour the right class by `signal` deviations."""
    scores = np.exp(rng.normal(size=(len(labels), classes)) + signal * np.eye(classes)[labels])
    return (scores / scores.sum(axis=1, keepdims=True)).astype(np.float32)
