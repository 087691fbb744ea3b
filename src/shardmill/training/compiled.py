"""Train a user's compiled model with its own loss, optimiser and metrics.

Keras's metrics keep sums, which is how Keras itself merges those of several devices. So a step gives what it would add
to each, after the target's sums, and they are totalled and checkpointed as those are.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from shardmill.errors import ConfigError
from shardmill.models.inputs import as_tensors, fitted_to
from shardmill.models.networks.base import Compiled
from shardmill.models.objectives.base import Objective
from shardmill.targets.base import Batch
from shardmill.training.criterion import Criterion, in_float32, target_sums
from shardmill.training.optimizers import unscaled


class OwnCriterion(Criterion):
    """The compiled loss is lowered. The target's is still measured, so that it compares with the validation loss.

    `pads` says whether a batch may have rows that are no records. `sample` is a batch to try the loss and metrics on.
    """

    def __init__(self, model: keras.Model, objective: Objective, compiled: Compiled, sample: Any, pads: bool) -> None:
        super().__init__(model, objective)
        self._own, self._pads, self.raw = compiled.model, pads, compiled.raw
        self._both = keras.Model(compiled.raw.input, [compiled.raw.outputs[0], model.outputs[0]])
        self._has_loss = self._own.loss is not None or _overrides(self._own, "compute_loss")
        self.optimizer = self._own.optimizer and unscaled(self._own.optimizer)
        self.ignored = list(self._ignored())
        """What of the user's is not used."""
        try:
            self.metrics = self._tried_on(*sample)
        except (TypeError, ValueError) as error:
            shapes = keras.tree.map_structure(lambda labels: f"{labels.dtype} {list(labels.shape)}", sample[1])
            raise ConfigError(
                f"train.model: the compiled loss or a metric of {objective.card.model} cannot take the labels, "
                f"which are {shapes} for one batch. Class ids need a sparse loss. {type(error).__name__}: {error}"
            ) from error

    def __call__(self, inputs: Any, labels: Any, shares: Any, replicas: int) -> tuple[Any, Any]:
        raw, outputs = map(in_float32, self._both(inputs, training=True))
        losses, measures = self.objective.losses(outputs, labels)
        sums = target_sums(losses, measures, shares)
        if self._has_loss:
            loss = self._own.compute_loss(inputs, labels, raw, self._weights(labels, shares, replicas))
        else:
            loss = ops.sum(losses * shares) + sum(self._both.losses) / replicas
        real = _by_record(ops.sign(shares), labels) if self._pads else None
        added = [
            ops.reshape(part, [-1]) for metric in self.metrics.values() for part in _added(metric, labels, raw, real)
        ]
        return loss, ops.concatenate([sums, *(ops.cast(part, "float32") for part in (ops.reshape(loss, [1]), *added))])

    def epoch_scores(self, sums: list[float], steps: int) -> dict[str, float]:
        own_loss = {"own_loss": sums[3] / steps} if self._has_loss else {}
        return super().epoch_scores(sums, steps) | own_loss | self._results(np.array(sums[4:]))

    def is_finite(self, sums: list[float]) -> bool:
        return super().is_finite(sums) and math.isfinite(sums[3])

    def metrics_on(self, batches: Iterable[Batch], usable: np.ndarray) -> dict[str, float]:
        """The compiled metrics on the `usable` records of a split, from what `raw` gives for it."""
        sums, at = np.zeros(()), 0
        for labels, outputs in batches:
            rows, at = np.flatnonzero(usable[at : at + len(outputs)]), at + len(outputs)
            if len(rows):
                kept = as_tensors(keras.tree.map_structure(lambda column: column[rows], (labels, outputs)))  # noqa: B023
                sums = sums + _flat(part for metric in self.metrics.values() for part in _added(metric, *kept))
        return self._results(sums)

    def _weights(self, labels: Any, shares: Any, replicas: int) -> Any:
        """Keras divides by the rows of the whole batch, of which some may only pad."""
        weights = self.objective.record_weights(labels)
        if self._pads:
            weights = (
                shares * ops.cast(ops.shape(shares)[0] * replicas, "float32") * (1 if weights is None else weights)
            )
        return None if weights is None else _by_record(weights, labels)

    def _results(self, sums: np.ndarray) -> dict[str, float]:
        results, at = {}, 0
        for name, metric in self.metrics.items():
            values = []
            for variable in metric.variables:
                size = math.prod(variable.shape)
                values.append(
                    ops.convert_to_tensor(sums[at : at + size].reshape(variable.shape).astype(variable.dtype))
                )
                at += size
            result = metric.stateless_result(values)
            for key, value in result.items() if isinstance(result, dict) else [(name, result)]:
                results[self._free_name(key)] = float(np.mean(value))
        return results

    def _free_name(self, name: str) -> str:
        return f"own_{name}" if name in self.objective.target.metrics else name

    def _tried_on(self, inputs: Any, labels: Any) -> dict[str, keras.Metric]:
        """The metrics by name. Keras makes them when it first sees labels and outputs."""
        inputs, labels = as_tensors((fitted_to(self.raw, inputs), labels))
        raw = in_float32(self.raw(inputs))
        if self._has_loss:
            self._own.compute_loss(inputs, labels, raw)
        metrics: dict[str, keras.Metric] = {}
        for compiled in self._own.metrics:
            if compiled.name != "compile_metrics":
                continue
            compiled.build(labels, raw)
            for metric in compiled.metrics:
                metric.update_state(labels, raw)  # Some make their variables only now.
                once = _added(metric, labels, raw)
                if np.allclose(
                    _flat(metric.stateless_update_state(once, labels, raw)), 2 * _flat(once), equal_nan=True
                ):
                    metrics[metric.name] = metric
                else:
                    self.ignored.append(f"its metric {metric.name}, whose variables are not sums")
        return metrics

    def _ignored(self) -> Iterator[str]:
        if _overrides(self._own, "train_step"):
            yield "its train_step"
        if self.optimizer and self.optimizer.use_ema and not self.optimizer.ema_overwrite_frequency:
            yield "its optimiser's moving average, as the best epoch's own weights are kept"


def _overrides(model: keras.Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


def _by_record(weights: Any, labels: Any) -> Any:
    """The weights in the shape that Keras wants: for a mask, each pixel has a loss."""
    return weights[:, None, None] if not isinstance(labels, dict) and len(labels.shape) == 3 else weights


def _added(metric: keras.Metric, labels: Any, outputs: Any, weights: Any = None) -> list[Any]:
    zeros = [ops.zeros(tuple(variable.shape), variable.dtype) for variable in metric.variables]
    return list(metric.stateless_update_state(zeros, labels, outputs, sample_weight=weights))


def _flat(parts: Iterable[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(part).astype(np.float64) for part in parts])
