"""The blend from end to end: a table's features, its members' fits and weights, and the one Keras model of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.config.resolve import usable_cores
from shardmill.errors import DataError
from shardmill.execution.progress import advance
from shardmill.models.blend.encoding import encode
from shardmill.models.blend.features import Features, learnt_features, many_valued, plain_features
from shardmill.models.blend.fitting import Fitter, blended, held_scores
from shardmill.models.blend.folds import Fold, dealt, folds_for
from shardmill.models.blend.members import MEMBERS, BlendMember, Task
from shardmill.models.blend.ngrams import Ngrams
from shardmill.models.inputs import FEATURES, as_tensors, as_wanted
from shardmill.models.layers.columns import inputs_of, looked_up, picked
from shardmill.models.layers.stacks import Stacked
from shardmill.models.networks.base import Fitted, OneCall, TrainingRows, as_taken
from shardmill.models.profile import require_inputs
from shardmill.targets.base import ScoredBatch

_FEWEST_ROWS = 20
_CELLS_AT_ONCE = 4_000_000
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
        if len(kept) < len(data.labels):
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
        fitter = Fitter(rows, task, data.kept, needs_backbone=bool(self.card.inputs.files))
        if task.is_large and len(members) > 1:
            members = fitter.promising(members, folds[0])
        fits = fitter.fits("with records held out", dict.fromkeys(members), folds)
        held = np.concatenate([fold.held for fold in folds])
        of_held = held_scores(fits)
        weights = fitter.weights(of_held, held)
        if not are_kept:
            efforts = {member: float(np.median([fit.effort for fit in fits[member]])) for member in weights}
            fits = fitter.fits("on all records", efforts, [Fold(np.arange(data.train), np.empty(0, int))])
        advance("Train", len(members), len(members))

        parts = [member.scores(features, fits[member], task.width) * weight for member, weight in weights.items()]
        scores = self._for_all_classes(layers.Add()(parts) if len(parts) > 1 else parts[0], present)
        model = keras.Model(as_taken(self.card, inputs), self.objective.last_layer(scores), name="blend")
        outputs = np.asarray(self.objective.last_layer(self._for_all_classes(blended(of_held, weights), present)))
        crossed = ScoredBatch(data.labels[kept][held], outputs) if len(folds) > 1 else None
        return Fitted(model, _described(weights, folds, are_kept), crossed)

    def _features(self, inputs: dict[str, Any], data: TrainingRows) -> tuple[Features, Features]:
        """The layers' outputs, and their values for all the rows."""
        train = {name: values[: data.train] for name, values in data.columns.items()}
        plain = plain_features(self.card, inputs, train, data.labels[: data.train])
        unread = {*self.card.inputs.files, *self.card.texts}
        read = {name: tensor for name, tensor in inputs.items() if name not in unread}
        plain_rows = _computed(read, plain, data.columns)
        features = learnt_features(plain, {name: values[: data.train] for name, values in plain_rows.items()})
        rows = _computed(plain, {name: one for name, one in features.items() if name != "embedded"}, plain_rows)
        rows |= {name: plain_rows[name] for name in plain.keys() & {"embedded"}}
        if texts := {name: inputs[name] for name in self.card.texts}:
            features["words"] = Ngrams(texts, train, max(1, len(self.card.classes)))
            rows["words"] = features["words"].matrix(data.columns)
        return features, rows

    def _task(self, data: TrainingRows) -> tuple[Task, np.ndarray, np.ndarray]:
        """What the members are to learn, the classes that the train rows have, and the rows of those classes."""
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
    stacked, count = Stacked.between(inputs, features), len(next(iter(columns.values())))
    step = max(1, _CELLS_AT_ONCE // sum(one.shape[1] for one in features.values()))
    found = {name: np.empty((count, one.shape[1]), one.dtype) for name, one in features.items()}
    for start in range(0, count, step):
        batch = as_wanted(inputs, {name: values[start : start + step] for name, values in columns.items()})
        for name, values in stacked.model(as_tensors(stacked.arrays(batch))).items():
            found[name][start : start + step] = values
    return found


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
