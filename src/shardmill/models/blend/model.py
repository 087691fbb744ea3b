"""Fit the blend's members, learn their weights on rows that they have not seen, and make one Keras model of them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from scipy import optimize
from threadpoolctl import threadpool_limits

from shardmill.config.resolve import usable_cores
from shardmill.errors import DataError
from shardmill.execution.progress import advance
from shardmill.models.blend.encoding import encode
from shardmill.models.blend.features import Features, learnt_features, many_valued, plain_features
from shardmill.models.blend.folds import Fold, dealt, folds_for
from shardmill.models.blend.members import MEMBERS, BlendMember, Fit, Task
from shardmill.models.blend.ngrams import Ngrams
from shardmill.models.inputs import FEATURES, as_tensors, fitted_to
from shardmill.models.layers.columns import inputs_of, looked_up, picked
from shardmill.models.layers.endings import between
from shardmill.models.networks.base import Fitted, OneCall, TrainingRows, as_taken
from shardmill.models.profile import require_inputs
from shardmill.targets.base import ScoredBatch

_FEWEST_ROWS = 20
_CELLS_AT_ONCE = 4_000_000
_LEAST_WEIGHT, _PULL = 0.04, 2  # The pull toward equal weights is worth so many rows.
_NEVER = -30  # The logit of a class that no train row has.


class Blend(OneCall):
    """Boosted trees, a linear model and a small network. A member that earns no weight is left out."""

    def fit(self, data: TrainingRows) -> Fitted:
        if not data.trunk:
            require_inputs(self.card.profile)
        if data.train < _FEWEST_ROWS:
            raise DataError(f"The blend needs {_FEWEST_ROWS} train records, and has {data.train}. Use another --model.")
        inputs = inputs_of(self.card.profile.inputs)
        inputs = data.trunk.inputs | inputs | data.trunk.inputs if data.trunk else inputs
        features, rows = self._features(inputs | ({FEATURES: data.trunk.features} if data.trunk else {}), data)
        task, present, kept = self._task(data)
        rows = {name: values[kept] for name, values in rows.items()}
        strata = task.labels[: data.train] if task.classes else np.zeros(data.train, int)
        numbers = dealt(data.train, strata, data.groups, data.settings.seed)
        if many := many_valued(rows["ids"]) if "ids" in rows else []:
            table, rows["encoded"] = encode(rows["ids"][:, many], task, numbers)
            features["encoded"] = layers.Flatten()(looked_up(table, picked(features["ids"], many)))
        folds, are_kept = folds_for(numbers, strata, data.times, len(task.labels) - data.train)

        members = [member for member in MEMBERS if member.can_learn(rows, task)]
        if not members:
            raise DataError("No value of any column occurs twice, so there is nothing to learn from.")
        fits = {}
        for at, member in enumerate(members):
            advance("Train", at, len(members), member.name)
            fits[member] = _fits(member, rows, task, folds, None, data)
        held = np.concatenate([fold.held for fold in folds])
        held_scores = {member: np.concatenate([fit.held_scores for fit in some]) for member, some in fits.items()}
        weights = _weights(held_scores, task, held, needs_backbone=bool(self.card.inputs.files))
        for member in () if are_kept else weights:
            effort = float(np.median([fit.effort for fit in fits[member]]))
            fits[member] = _fits(member, rows, task, [Fold(np.arange(data.train), np.empty(0, int))], effort, data)
        advance("Train", len(members), len(members))

        parts = [member.scores(features, fits[member], task.width) * weight for member, weight in weights.items()]
        scores = self._for_all_classes(layers.Add()(parts) if len(parts) > 1 else parts[0], present)
        model = keras.Model(as_taken(self.card, inputs), self.objective.last_layer(scores), name="blend")
        blended = np.sum([held_scores[member] * weight for member, weight in weights.items()], 0, np.float32)
        outputs = np.asarray(self.objective.last_layer(self._for_all_classes(blended, present)))
        crossed = ScoredBatch(data.labels[kept][held], outputs) if len(folds) > 1 else None
        return Fitted(model, _described(weights, folds, are_kept), crossed)

    def _features(self, inputs: dict[str, Any], data: TrainingRows) -> tuple[Features, Features]:
        """The layers' outputs, and their values for all the rows."""
        train = {name: values[: data.train] for name, values in data.columns.items()}
        plain = plain_features(self.card, inputs, train, data.labels[: data.train])
        unread = {*self.card.inputs.files, *self.card.texts}
        read = {name: tensor for name, tensor in inputs.items() if name not in unread}
        features = learnt_features(
            plain, _computed(read, {name: plain[name] for name in plain.keys() - {"embedded"}}, train)
        )
        rows = _computed(read, features, data.columns)
        if texts := {name: inputs[name] for name in self.card.texts}:
            features["words"] = Ngrams(texts, train, max(1, len(self.card.classes)))
            rows["words"] = features["words"].matrix(data.columns)
        return features, rows

    def _task(self, data: TrainingRows) -> tuple[Task, np.ndarray, np.ndarray]:
        """With it come the classes that the train rows have, and the rows of those classes."""
        profile, everything = self.card.profile, np.arange(len(data.labels))
        if not self.card.classes:
            labels = (data.labels.astype(np.float64) - profile.label_mean) / profile.label_deviation
            return Task(labels, 0, data.settings, usable_cores()), np.empty(0, int), everything
        present = np.unique(data.labels[: data.train])
        if len(present) < 2:
            raise DataError(
                f"All train records are of the class {self.card.classes[present[0]]}, and training needs two."
            )
        kept = everything[np.isin(data.labels, present)]
        return (
            Task(np.searchsorted(present, data.labels[kept]), len(present), data.settings, usable_cores()),
            present,
            kept,
        )

    def _for_all_classes(self, scores: Any, present: np.ndarray) -> Any:
        if not len(present):
            return scores
        if len(present) == 2:
            scores = ops.pad(scores, [[0, 0], [1, 0]])
        places = np.full(len(self.card.classes), len(present))
        places[present] = np.arange(len(present))
        return picked(ops.pad(scores, [[0, 0], [0, 1]], constant_values=_NEVER), places)


def _computed(inputs: dict[str, Any], features: Features, columns: Mapping[str, np.ndarray]) -> Features:
    """The features of some rows."""
    if not features:
        return {}
    model, count = between(inputs, features), len(next(iter(columns.values())))
    step = max(1, _CELLS_AT_ONCE // sum(one.shape[1] for one in features.values()))
    pieces: dict[str, list[Any]] = {name: [] for name in features}
    for start in range(0, count, step):
        batch = fitted_to(model, {name: values[start : start + step] for name, values in columns.items()})
        for name, values in model(as_tensors(batch)).items():
            pieces[name].append(np.asarray(values))
    return {name: np.concatenate(some) for name, some in pieces.items()}


def _fits(
    member: BlendMember, rows: Features, task: Task, folds: Sequence[Fold], effort: float | None, data: TrainingRows
) -> list[Fit]:
    """A member's fit on each fold. Several folds run side by side, and one alone gets all the cores."""

    def fitted() -> list[np.ndarray]:
        each = task if len(folds) == 1 else replace(task, threads=1)
        with (
            warnings.catch_warnings(action="ignore"),
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(task.threads if member.is_thread_safe else 1) as pool,
        ):
            fits = list(pool.map(lambda fold: member.fit(rows, each, fold, effort), folds))
        return [array for fit in fits for array in (fit.held_scores, np.array(fit.effort), *fit.arrays)]

    arrays = data.kept(fitted)
    size = len(arrays) // len(folds)
    return [Fit(arrays[at], float(arrays[at + 1]), arrays[at + 2 : at + size]) for at in range(0, len(arrays), size)]


def _weights(
    scores: Mapping[BlendMember, np.ndarray], task: Task, held: np.ndarray, needs_backbone: bool
) -> dict[BlendMember, float]:
    """Those under which the held-out scores have the least loss. They need not add up to 1.

    A model of files `needs_backbone`, so that it takes the same inputs from run to run.
    """

    def best_for(members: Iterable[BlendMember]) -> dict[BlendMember, float]:
        stacked = np.array([scores[member] for member in members], np.float64)
        even = np.full(len(stacked), 1 / len(stacked))

        def loss(weights: np.ndarray) -> float:
            blended = task.loss(np.tensordot(weights, stacked, 1), held) / unit
            return float(blended + _PULL * np.sum((weights - even) ** 2) / len(held))

        unit = max(1e-9, min(task.loss(one, held) for one in stacked)) * 2 if not task.classes else 1
        found = optimize.minimize(loss, even, bounds=[(0, 2)] * len(even))
        return dict(zip(members, found.x.tolist(), strict=True))

    weights = best_for(scores)
    useful = [member for member, weight in weights.items() if weight >= _LEAST_WEIGHT * sum(weights.values())]
    if needs_backbone and not any("embedded" in member.reads for member in useful):
        useful.append(max((member for member in weights if "embedded" in member.reads), key=weights.__getitem__))
    return weights if len(useful) == len(weights) else best_for(useful)


def _described(weights: Mapping[BlendMember, float], folds: Sequence[Fold], are_kept: bool) -> str:
    total = sum(weights.values()) or 1
    shares = ", ".join(f"{member.name} {weight / total:.0%}" for member, weight in weights.items())
    how = (
        "on held-out records"
        if len(folds) == 1
        else f"on {len(folds)} folds"
        if are_kept
        else "on the latest train records"
    )
    return f"The blend is {shares}, by weights that were learnt {how}."
