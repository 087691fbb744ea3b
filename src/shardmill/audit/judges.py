"""Judge each label by a model that has not seen its record. There is a judge for each target that has one."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from shardmill.audit.records import sampled
from shardmill.audit.vectors import Vectors
from shardmill.config.resolve import usable_cores
from shardmill.records.hashes import mixed

FEWEST_IN_A_CLASS = 5
_FOLDS, _FEWEST_LEARNT, _MOST_LEARNT, _ROWS_AT_ONCE = 5, 20, 50_000, 10_000
_MOST_CLASSES_FOR_TREES = 100
_TREES = {"n_estimators": 100, "min_samples_leaf": 3, "max_leaf_nodes": 2000, "random_state": 0}
_MANY_MORE, _BEYOND_CHANCE = 0.1, 3.5  # A share of the new labels, and standard deviations.
_WILD = 5  # An error of so many usual ones has the score 0.5.


class JudgedFold(NamedTuple):
    """The rows that a model learns from, and those that it then judges."""

    learnt: np.ndarray
    judged: np.ndarray


class Suspects(NamedTuple):
    """Rows whose labels look wrong, the likeliest first, with the labels that they seem to have and scores from 0 to 1.

    `judged` counts the records that were looked at, and `skill` says in words how well the models did on them. If
    new labels were judged against old ones, `usual` has the old rows that were judged too, and which were suspect.
    """

    rows: np.ndarray
    suggested: np.ndarray
    scores: np.ndarray
    judged: int
    skill: str
    usual: tuple[np.ndarray, np.ndarray] | None = None


class LabelJudge(ABC):
    """A judge of the stored `labels` of the records that `vectors` stand for."""

    def __init__(self, vectors: Vectors, labels: np.ndarray) -> None:
        self.vectors, self.labels = vectors, labels

    @property
    def strata(self) -> np.ndarray:
        """A small whole number for each record: its class, if it has one."""
        return np.zeros(len(self.labels), int)

    def out_of_fold(self, rows: np.ndarray, groups: np.ndarray) -> Suspects | str:
        """The suspects among these rows, or why there is no telling. Copies share a fold, or they would vouch."""
        rows = self._in_common_strata(rows, rows)
        _, firsts, group_of = np.unique(groups[rows], return_index=True, return_inverse=True)
        fold_of = np.empty(len(firsts), int)
        fold_of[np.lexsort((mixed(firsts), self.strata[rows[firsts]]))] = np.arange(len(firsts)) % _FOLDS
        folds = [JudgedFold(rows[fold_of[group_of] != at], rows[fold_of[group_of] == at]) for at in range(_FOLDS)]
        return self._judged(folds)

    def against(self, old: np.ndarray, new: np.ndarray, groups: np.ndarray) -> Suspects | str:
        """The suspects among new rows, by a model of the old ones: a whole batch of wrong labels cannot vouch.

        Some old ones are judged beside them, which shows how well the model does where nothing is amiss. Like the new
        ones, they have no other record of their `groups` among those that it learns from.
        """
        old = self._in_common_strata(old, old)
        aside = mixed(groups[old]) % _FOLDS == 0
        new = self._in_common_strata(new, old[~aside], 1)
        found = self._judged([JudgedFold(old[~aside], np.union1d(old[aside], new))], usual=old[aside])
        if isinstance(found, str):
            return found
        kept = np.isin(found.rows, new)
        usual = old[aside], np.isin(old[aside], found.rows)
        return Suspects(found.rows[kept], found.suggested[kept], found.scores[kept], len(new), found.skill, usual)

    def are_too_many(self, found: Suspects, rows: np.ndarray, groups: np.ndarray) -> bool:
        """Whether far more of these new rows are suspect than of old ones of the same classes. Some always are."""
        assert found.usual
        (old, was_suspect), size = found.usual, self.strata.max() + 1
        seen, new = (np.bincount(self.strata[some], minlength=size) for some in (old, rows))
        overall = (was_suspect.sum() + 1) / (len(old) + 2)
        rates = (np.bincount(self.strata[old], was_suspect, size) + 2 * overall) / (seen + 2)
        excess = np.isin(rows, found.rows).sum() - rates @ new
        deviation = np.sqrt((new * rates * (1 - rates) * (1 + new / (seen + 2))).sum())
        errors = was_suspect - rates[self.strata[old]]  # The records of a group are suspect together.
        by_group = np.bincount(groups[old], errors)
        deviation *= np.sqrt(max(1, (by_group @ by_group) / (errors @ errors)))
        return bool(excess >= max(3, _MANY_MORE * len(rows), _BEYOND_CHANCE * deviation))

    def _in_common_strata(self, rows: np.ndarray, among: np.ndarray, least: int = FEWEST_IN_A_CLASS) -> np.ndarray:
        counts = np.bincount(self.strata[among], minlength=self.strata.max(initial=0) + 1)
        return np.asarray(rows[counts[self.strata[rows]] >= least])

    def _judged(self, folds: Sequence[JudgedFold], usual: np.ndarray | None = None) -> Suspects | str:
        folds = [JudgedFold(sampled(fold.learnt, _MOST_LEARNT), fold.judged) for fold in folds if len(fold.judged)]
        if (
            not folds
            or any(len(fold.learnt) < _FEWEST_LEARNT for fold in folds)
            or (usual is not None and not len(usual))
        ):
            return f"there are too few different records to learn from (a class needs {FEWEST_IN_A_CLASS})"
        if any(len(np.unique(self.labels[fold.learnt])) < 2 for fold in folds):
            return "nearly all records have one label"
        rows = np.concatenate([fold.judged for fold in folds])
        return self._suspects(folds, rows, np.ones(len(rows), bool) if usual is None else np.isin(rows, usual))

    def _fitted(self, model: Any, folds: Sequence[JudgedFold]) -> Iterator[np.ndarray]:
        """The judged rows in batches, each while the model is fitted to its fold."""
        for fold in folds:
            fit(model, self.vectors.inputs[fold.learnt], self.labels[fold.learnt])
            yield from np.split(fold.judged, range(_ROWS_AT_ONCE, len(fold.judged), _ROWS_AT_ONCE))

    @abstractmethod
    def _suspects(self, folds: Sequence[JudgedFold], rows: np.ndarray, usual: np.ndarray) -> Suspects | str:
        """The suspects among the `rows` of all folds. The `usual` ones show what to expect of a right label."""


class ClassJudge(LabelJudge):
    """A judge of classes. It suspects a label that gets under half of its usual chance, and of another class's."""

    def __init__(self, vectors: Vectors, labels: np.ndarray) -> None:
        super().__init__(vectors, labels.astype(int))

    @property
    def strata(self) -> np.ndarray:
        return self.labels

    def _suspects(self, folds: Sequence[JudgedFold], rows: np.ndarray, usual: np.ndarray) -> Suspects | str:
        model, classes, pieces = classifier(self.vectors, len(np.unique(self.labels))), self.labels.max() + 1, []
        for some in self._fitted(model, folds):
            probabilities = np.zeros((len(some), classes), np.float32)
            probabilities[:, model.classes_] = model.predict_proba(self.vectors.inputs[some])
            of_label = probabilities[np.arange(len(some)), self.labels[some]]
            pieces.append((probabilities.argmax(axis=1), probabilities.max(axis=1), of_label))
        suggested, of_suggested, of_label = map(np.concatenate, zip(*pieces, strict=True))

        labels = self.labels[rows]
        counts = np.bincount(labels[usual], minlength=classes)
        present = counts > 0
        recalls = np.bincount(labels[usual], (suggested == labels)[usual], classes)[present] / counts[present]
        chance = 1 / present.sum()
        noise = np.sqrt(chance * (1 - chance) * (1 / counts[present]).sum()) * chance
        skill = f"balanced accuracy {recalls.mean():.2f}"
        if recalls.mean() <= chance + max(0.02, 2 * noise):
            return f"a model of {self.vectors.origin} does no better than a guess ({skill})"
        expected = np.full(classes, of_label[usual].mean())
        expected[present] = np.bincount(labels[usual], of_label[usual], classes)[present] / counts[present]
        suspect = (of_label < of_suggested / 2) & (of_label < expected[labels] / 2)
        return _ranked(rows, suggested, (1 + of_suggested - of_label) / 2, suspect, skill)


class NumberJudge(LabelJudge):
    """A judge of numbers. It suspects a label that is five times as far from the model's answer as is usual."""

    def _suspects(self, folds: Sequence[JudgedFold], rows: np.ndarray, usual: np.ndarray) -> Suspects | str:
        labels = self.labels[rows]
        low, high = np.quantile(labels[usual], [0.05, 0.95])
        # One label in the wrong unit would drag the answers for all its neighbours along.
        bounded = self.labels.clip(2 * low - high, 2 * high - low) if high > low else self.labels
        model = ExtraTreesRegressor(n_jobs=usable_cores(), max_features=0.5, **_TREES)
        model = model if self.vectors.tabular else Ridge(alpha=30)
        batches = NumberJudge(self.vectors, bounded)._fitted(model, folds)
        guesses = np.concatenate([model.predict(self.vectors.inputs[some]) for some in batches]).astype(float)
        errors = np.abs(guesses - labels)
        deviation = np.quantile(errors[usual], 0.8) / 1.28  # As for a normal distribution.
        guessed = np.quantile(np.abs(labels[usual] - labels[usual].mean()), 0.8) / 1.28
        skill = f"usual error {deviation:.3g}"
        if deviation >= 0.95 * guessed:
            return f"a model of {self.vectors.origin} does no better than a guess ({skill})"
        wild = _WILD * max(deviation, 0.01 * guessed)
        suggested = np.round(guesses, 2 - int(np.floor(np.log10(wild))))
        return _ranked(rows, suggested, errors / (errors + wild), errors > wild, skill)


JUDGES: dict[str | None, type[LabelJudge]] = {"classification": ClassJudge, "regression": NumberJudge}
"""By the name of the target."""


def classifier(vectors: Vectors, classes: int) -> Any:
    """A model that a few wrong labels do not mislead."""
    if vectors.tabular and classes <= _MOST_CLASSES_FOR_TREES:
        return ExtraTreesClassifier(n_jobs=usable_cores(), max_features=0.5, **_TREES)
    return LogisticRegression(C=0.3, tol=1e-3)


def fit(model: Any, inputs: Any, labels: np.ndarray | None) -> None:
    """Fit a model without scikit-learn's advice: one that has nearly converged ranks as well as one that has."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model.fit(inputs, labels)


def _ranked(rows: np.ndarray, suggested: np.ndarray, scores: np.ndarray, suspect: np.ndarray, skill: str) -> Suspects:
    order = np.flatnonzero(suspect)[np.argsort(-scores[suspect], kind="stable")]
    return Suspects(rows[order], suggested[order], scores[order], len(rows), skill)
