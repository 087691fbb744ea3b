"""Encode a category by the labels that it has had, and by how common it is, without telling a row its own label."""

import numpy as np

from shardmill.models.blend.folds import FOLDS
from shardmill.models.blend.members import Task

_MOST_CLASSES = 8
_SMOOTHING = 10  # Rows of the overall mean that each category is given.


def encode(ids: np.ndarray, task: Task, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table with a row for each id, and the rows' own features, of which the first `len(folds)` are train rows.

    A train row gets what the other folds say, as a new row will get what all of them say.
    """
    train, labels = ids[: len(folds)], task.labels[: len(folds)]
    commonest = (
        np.argsort(-np.bincount(labels), kind="stable")[: min(task.width, _MOST_CLASSES)] if task.classes else None
    )
    targets = labels[:, None] if commonest is None else labels[:, None] == commonest
    targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-6)
    size = int(ids.max()) + 1
    counts = np.bincount(train.ravel(), minlength=size) * (np.arange(size) > 0)

    def table_of(some: np.ndarray) -> np.ndarray:
        flat, repeats = train[some].ravel(), ids.shape[1]
        sums = np.array([np.bincount(flat, np.repeat(target, repeats), size) for target in targets[some].T]).T
        means = sums / (np.bincount(flat, minlength=size)[:, None] + _SMOOTHING) * (counts > 0)[:, None]
        return np.hstack([2 * means, np.log1p(counts)[:, None] / np.log1p(len(train))], dtype=np.float32)

    table = table_of(np.ones(len(folds), bool))
    encoded = table[ids]
    for fold in range(FOLDS):
        encoded[np.flatnonzero(folds == fold)] = table_of(folds != fold)[train[folds == fold]]
    return table, encoded.reshape(len(ids), -1)
