"""The members of the blend. Each is fitted by its own library, and leaves plain arrays that layers can run.

A member gives *scores*: a logit for each class, one logit for two classes, or a number in the label's deviations.
"""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import layers, ops
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from shardmill.models.blend import trees
from shardmill.models.blend.features import EMBEDDED_LENGTH, Features
from shardmill.models.blend.folds import Fold
from shardmill.models.blend.perceptron import Perceptron, activations
from shardmill.models.layers.columns import looked_up, side_by_side
from shardmill.schema.settings import TrainSettings

_LARGE = 150_000  # Rows. A linear model gains little from more.
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Task:
    """The `labels` of all rows: class ids from 0 without a gap, or standardised numbers if there are no `classes`."""

    labels: np.ndarray
    classes: int
    settings: TrainSettings
    threads: int

    @property
    def width(self) -> int:
        """How many scores a row has."""
        return self.classes if self.classes > 2 else 1

    @property
    def is_large(self) -> bool:
        """Whether there are so many rows that long strides lose next to nothing, and short ones take minutes."""
        return len(self.labels) > _LARGE

    def sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        """About so many of the rows, among which is every class that they have."""
        if len(rows) <= most:
            return rows
        firsts = np.unique(self.labels[rows], return_index=True)[1] if self.classes else np.empty(0, int)
        return np.union1d(np.random.default_rng(self.settings.seed).choice(rows, most, replace=False), rows[firsts])

    def slopes(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The derivative of each row's cross-entropy, or of half its squared error, by its scores."""
        labels = self.labels[rows, None]
        if self.classes > 2:
            return np.asarray(special.softmax(scores, axis=1) - (labels == np.arange(self.classes)), np.float32)
        return np.asarray((special.expit(scores) if self.classes else scores) - labels, np.float32)

    def loss(self, scores: np.ndarray, rows: np.ndarray) -> float:
        """The mean cross-entropy, or the mean squared error."""
        labels = self.labels[rows]
        if self.classes > 2:
            return float(np.mean(special.logsumexp(scores, axis=1) - scores[np.arange(len(rows)), labels]))
        if self.classes:
            return float(np.mean(np.logaddexp(0, scores[:, 0]) - labels * scores[:, 0]))
        return float(np.mean((scores[:, 0] - labels) ** 2))


class Fit(NamedTuple):
    """One member on one fold. `effort` is how far it went: its rounds, its epochs or its penalty."""

    held_scores: np.ndarray
    effort: float
    arrays: list[np.ndarray]


class BlendMember(ABC):
    """A way to learn. `reads` names the features that it takes, of which a table may lack some."""

    reads: tuple[str, ...]
    uses_threads: ClassVar[bool] = False
    outgrows_samples: ClassVar[bool] = False
    """Whether it may find in all the rows what no sample shows, and ends soon by itself where it finds nothing."""

    def __init__(self, name: str, embedded: bool = False) -> None:
        """Some members go without a backbone's features, so that those do no harm where they say nothing."""
        self.name, self.reads = name, (*self.reads, *["embedded"] * embedded)

    def can_learn(self, rows: Features, task: Task) -> bool:
        """Whether it has anything to go by."""
        return "embedded" in rows if "embedded" in self.reads else any(name in rows for name in self.reads)

    @abstractmethod
    def fit(self, rows: Features, task: Task, fold: Fold, effort: float | None) -> Fit:
        """Learn from a fold, with the effort that its held rows show to be best, or else with the one given."""

    @abstractmethod
    def scores(self, features: Features, fits: Sequence[Fit], width: int) -> Any:
        """Layers that give the mean score of the fits."""

    def _matrix(self, rows: Features, some: np.ndarray) -> np.ndarray:
        blocks = [rows[name] for name in self.reads if name in rows]
        matrix = np.empty((len(some), sum(block.shape[1] for block in blocks)), np.float32)
        for stretch in (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(some), _ROWS_AT_ONCE)):
            np.concatenate([block.take(some[stretch], axis=0) for block in blocks], axis=1, out=matrix[stretch])
        return matrix

    def _tensor(self, features: Features) -> Any:
        return side_by_side([features[name] for name in self.reads if name in features])


class TreesMember(BlendMember):
    """LightGBM's boosted trees. `random` ones split at random points, which suits smooth or noisy labels."""

    reads = ("numbers", "flags", "encoded")
    uses_threads = outgrows_samples = True
    _MOST_CLASSES, _MOST_TREES = 40, 2000

    def __init__(self, name: str, random: bool) -> None:
        super().__init__(name)
        self._random = random

    def can_learn(self, rows: Features, task: Task) -> bool:
        is_spare = self._random and task.is_large
        return super().can_learn(rows, task) and task.classes <= self._MOST_CLASSES and not is_spare

    def fit(self, rows: Features, task: Task, fold: Fold, effort: float | None) -> Fit:
        import lightgbm

        count, given = len(fold.learnt), task.settings
        settings = {
            "objective": "multiclass" if task.classes > 2 else "binary" if task.classes else "l2",
            "num_class": task.width,
            "learning_rate": (0.06 if count < 50_000 else 0.1) * (1.5 if task.width > 4 else 1),
            "num_leaves": given.leaves or int(np.clip(count**0.5 / 4, 6, 96)) * (2 if self._random else 1),
            "max_depth": trees.DEPTH,
            "min_data_in_leaf": given.leaf_records or int(np.clip(count / 200, 4, 20)),
            "feature_fraction": given.column_share or (0.8 if self._random else 0.5),
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "lambda_l2": 3 * given.penalty,
            "extra_trees": self._random,
            "seed": given.seed + int(fold.held[:1].sum()),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": task.threads,
            "verbosity": -1,
        }
        if task.is_large:
            settings |= {"learning_rate": min(0.25, 0.1 * (len(task.labels) / _LARGE) ** 0.5), "bagging_freq": 0}
        learnt, held = self._matrix(rows, fold.learnt), self._matrix(rows, fold.held)
        data = lightgbm.Dataset(learnt, task.labels[fold.learnt], params={"feature_pre_filter": False, "verbosity": -1})
        if effort is not None:
            booster = lightgbm.train(settings, data, max(1, round(effort)))
        else:
            stop = _stop_when_flat(len(task.labels)) if task.is_large else lightgbm.early_stopping(60, verbose=False)
            watched = [data.create_valid(held, task.labels[fold.held])]
            booster = lightgbm.train(
                settings, data, max(150, self._MOST_TREES // task.width), watched, callbacks=[stop]
            )
        scores = booster.predict(held, raw_score=True, num_threads=task.threads) if len(held) else np.empty(0)
        rounds = booster.best_iteration or booster.current_iteration()
        return Fit(np.reshape(scores, (-1, task.width)), rounds, trees.flattened(booster.dump_model()))

    def scores(self, features: Features, fits: Sequence[Fit], width: int) -> Any:
        models = [fit.arrays for fit in fits]
        return trees.walked(self._tensor(features), models, width, int(self._random)) / float(len(fits))


class LinearMember(BlendMember):
    """A penalised linear model, with a weight for every category."""

    reads = ("scaled", "ids")
    _PENALTIES = (1000, 200, 40, 8, 1.6, 0.3, 0.06)

    def fit(self, rows: Features, task: Task, fold: Fold, effort: float | None) -> Fit:
        learnt = task.sample(fold.learnt, _LARGE)
        inputs, held = self._sparse(rows, learnt), self._sparse(rows, fold.held)
        model = LogisticRegression(max_iter=150, tol=3e-4, warm_start=True) if task.classes else Ridge(solver="lsqr")
        best: tuple[float, Fit] | None = None
        for penalty in np.multiply(self._PENALTIES, task.settings.penalty) if effort is None else [effort]:
            model.set_params(**{"C": 4 / penalty} if task.classes else {"alpha": penalty})
            model.fit(inputs, task.labels[learnt])
            weights, offsets = np.atleast_2d(model.coef_).T.copy(), np.atleast_1d(model.intercept_).copy()
            fit = Fit(np.asarray(held @ weights + offsets), penalty, [weights, offsets])
            loss = task.loss(fit.held_scores, fold.held) if len(fold.held) else 0
            if best and loss > best[0] * 0.999:
                break
            best = loss, fit
        assert best
        return best[1]

    def scores(self, features: Features, fits: Sequence[Fit], width: int) -> Any:
        weights, offsets = _mean_arrays(fits)
        blocks = [features[name] for name in self.reads if name in features and name != "ids"]
        dense = sum(block.shape[1] for block in blocks)
        scores = _dense(side_by_side(blocks), weights[:dense], offsets) if blocks else offsets
        return (
            scores if "ids" not in features else ops.sum(looked_up(weights[dense:], features["ids"]), axis=1) + scores
        )

    def _sparse(self, rows: Features, some: np.ndarray) -> Any:
        blocks = [sparse.csr_matrix(rows[name][some]) for name in self.reads if name in rows and name != "ids"]
        if "ids" in rows:
            ids = rows["ids"][some]
            starts = np.arange(len(ids) + 1) * ids.shape[1]
            blocks.append(
                sparse.csr_matrix(((ids > 0).ravel(), ids.ravel(), starts), (len(ids), rows["ids"].max() + 1))
            )
        matrix = sparse.hstack(blocks, "csr", np.float64)
        return (
            matrix.toarray() if "embedded" in self.reads and matrix.shape[1] < 4 * rows["embedded"].shape[1] else matrix
        )


class NgramsMember(BlendMember):
    """A linear model on the texts' n-grams, and on the features `beside` them, each with its scale.

    Classes are told apart by margins, which on so many terms is far quicker than a logistic regression. Its effort is
    the factor that makes logits of those. For a number, it is the penalty.
    """

    reads = ("words",)
    _LIBLINEAR = threading.Lock()  # Its random numbers are shared by all threads.

    def __init__(self, name: str, beside: Mapping[str, float]) -> None:
        super().__init__(name)
        self._beside = beside

    def can_learn(self, rows: Features, task: Task) -> bool:
        has_more = any(name in rows for name in self._beside) and len(task.labels) <= _LARGE / 3
        return "words" in rows and (has_more or not self._beside)

    def fit(self, rows: Features, task: Task, fold: Fold, effort: float | None) -> Fit:
        learnt, held = self._sparse(rows, fold.learnt), self._sparse(rows, fold.held)
        labels, settings = task.labels[fold.learnt], task.settings
        if task.classes:
            model = LinearSVC(C=0.4 / settings.penalty, dual=True, tol=0.03, max_iter=100, random_state=settings.seed)
            with self._LIBLINEAR:
                weights, offsets = model.fit(learnt, labels).coef_.T, model.intercept_
            margins = held @ weights + offsets
            factor = (
                effort or optimize.minimize_scalar(lambda by: task.loss(by * margins, fold.held), bounds=(0.01, 12)).x
            )
            return Fit(margins * factor, factor, [np.float32(factor) * weights.astype(np.float32), offsets * factor])
        fits = []
        for penalty in [effort] if effort else np.multiply((10, 2, 0.4), settings.penalty):
            ridge = Ridge(penalty, solver="lsqr", tol=1e-3).fit(learnt, labels)
            weights, offsets = ridge.coef_[:, None].astype(np.float32), np.atleast_1d(ridge.intercept_)
            fits.append(Fit(held @ weights + offsets, penalty, [weights, offsets]))
        return fits[0] if effort else min(fits, key=lambda fit: task.loss(fit.held_scores, fold.held))

    def scores(self, features: Features, fits: Sequence[Fit], width: int) -> Any:
        weights, offsets = _mean_arrays(fits)
        ngrams = features["words"]
        of_terms = looked_up(weights[: ngrams.count + 1], ngrams.terms) * ops.expand_dims(ngrams.weights, 2)
        blocks = [features[name] * scale for name, scale in self._beside.items() if name in features]
        rest = _dense(side_by_side(blocks), weights[ngrams.count + 1 :], offsets) if blocks else offsets
        return ops.sum(of_terms, axis=1) + rest

    def _sparse(self, rows: Features, some: np.ndarray) -> Any:
        blocks = [sparse.csr_matrix(rows[name][some] * scale) for name, scale in self._beside.items() if name in rows]
        return sparse.hstack([rows["words"][some], *blocks], "csr", np.float64)


class NetworkMember(BlendMember):
    """Two hidden layers, which learn smooth interactions that trees need many steps for."""

    reads = ("scaled", "flags", "encoded")
    _HIDDEN, _MOST_STEPS, _PATIENCE = (96, 48), 6000, 8

    def fit(self, rows: Features, task: Task, fold: Fold, effort: float | None) -> Fit:
        inputs, held = self._matrix(rows, fold.learnt), self._matrix(rows, fold.held)
        batch, rates = self._schedule(len(inputs), task.is_large)
        random = np.random.RandomState(task.settings.seed + int(fold.held[:1].sum()))
        penalty = task.settings.penalty * batch / len(inputs)
        model = Perceptron((inputs.shape[1], *self._HIDDEN, task.width), penalty, random)
        best: tuple[float, Fit] | None = None
        smoothed = model.arrays
        for epoch, its_rates in enumerate(rates[: None if effort is None else max(1, round(effort))], start=1):
            model.learn(inputs, lambda scores, some: task.slopes(scores, fold.learnt[some]), batch, its_rates)
            # Where the learning rate does not fall, a running mean of the weights takes the place of that.
            share = 1 if task.is_large else max(0.3, 1 / epoch**0.5)
            smoothed = [old + share * (new - old) for old, new in zip(smoothed, model.arrays, strict=True)]
            fit = Fit(activations(held, smoothed)[-1], epoch, smoothed)
            loss = task.loss(fit.held_scores, fold.held) if len(fold.held) else -epoch
            if best is None or loss < best[0]:
                best = loss, fit
            elif epoch - best[1].effort >= self._PATIENCE:
                break
        assert best
        return best[1]

    def _schedule(self, count: int, is_large: bool) -> tuple[int, np.ndarray]:
        """The batch size, and the learning rates by epoch and step.

        A small table has a low rate until its held rows stop it. A large one has a few epochs, over which a high rate
        falls to nothing.
        """
        batch = int(np.clip(count // (150 if is_large else 30), 16, 512))
        steps, affordable = math.ceil(count / batch), self._MOST_STEPS * batch / count
        if not is_large:
            return batch, np.full((int(np.clip(affordable, 3, 100)), steps), 2e-3)
        epochs = min(8, math.ceil(affordable))
        return batch, np.interp(np.linspace(0, 1, epochs * steps), (0, 0.05, 1), (0, 1e-2, 0)).reshape(epochs, steps)

    def scores(self, features: Features, fits: Sequence[Fit], width: int) -> Any:
        inputs, total = self._tensor(features), None
        for first, first_offsets, second, second_offsets, last, last_offsets in (fit.arrays for fit in fits):
            hidden = _dense(_dense(inputs, first, first_offsets, "relu"), second, second_offsets, "relu")
            scores = _dense(hidden, last / len(fits), last_offsets / len(fits))
            total = scores if total is None else total + scores
        return total


MEMBERS: tuple[BlendMember, ...] = (
    TreesMember("trees", False),
    TreesMember("random trees", True),
    LinearMember("linear model"),
    NetworkMember("network"),
    LinearMember("linear model with the backbone", embedded=True),
    NetworkMember("network with the backbone", embedded=True),
    NgramsMember("n-grams", {}),
    NgramsMember(
        "n-grams with the rest", {"embedded": 1 / EMBEDDED_LENGTH, "scaled": 0.2, "flags": 0.3, "encoded": 0.1}
    ),
)


def _stop_when_flat(rows: int) -> Callable[[Any], None]:
    """LightGBM's callback that ends the boosting once ten rounds have hardly cut the held rows' loss.

    The loss would creep down for hundreds of rounds more, and every prediction would pay for those trees. Rounds cost
    more on more `rows`, and so must gain more: up to a thousandth.
    """
    least_gain = min(1e-3, 1e-9 * rows)
    losses: list[float] = []

    def check(state: Any) -> None:
        import lightgbm

        losses.append(state.evaluation_result_list[0][2])
        if len(losses) > 10 and min(losses[-10:]) >= (1 - least_gain) * min(losses[:-10]):
            raise lightgbm.EarlyStopException(int(np.argmin(losses)), state.evaluation_result_list)

    return check


def _mean_arrays(fits: Sequence[Fit]) -> list[np.ndarray]:
    return [np.asarray(np.mean(some, axis=0), np.float32) for some in zip(*(fit.arrays for fit in fits), strict=True)]


def _dense(inputs: Any, weights: np.ndarray, offsets: np.ndarray, activation: str | None = None) -> Any:
    layer = layers.Dense(len(offsets), activation, kernel_initializer="zeros")
    outputs = layer(inputs)
    layer.set_weights([weights, offsets])
    return outputs
