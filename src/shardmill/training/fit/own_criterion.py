"""Train a user's compiled model with its own loss, optimiser and metrics.

Keras's metrics keep sums, which is how Keras itself merges those of several devices. So a step gives what it would add
to each, after the target's sums, and they are totalled and checkpointed as those are.

A mask is 255 where it is padded, which a loss such as `binary_crossentropy` would take for a label to learn. So the
loss and each metric are tried on a made-up mask, and get masks in a form in which those pixels do not count.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from shardmill.errors import ConfigError
from shardmill.models.inputs import as_tensors, fitted_to
from shardmill.models.layers.stacks import Stacked
from shardmill.models.networks.base import Compiled
from shardmill.models.objectives.base import Objective
from shardmill.targets.base import ScoredBatch
from shardmill.targets.masks import IGNORED, Masks
from shardmill.training.backends.criterion import Criterion, in_float32, target_sums
from shardmill.training.fit.optimizers import unscaled

_Form = Literal["as fed", "weighted", "as class 0"]
"""What becomes of ignored pixels: nothing; class 0 with no weight; or class 0, where weights are of no use."""


class OwnCriterion(Criterion):
    """The criterion of a model that its user has compiled.

    The compiled loss is lowered. The target's is still measured, so that it compares with the validation loss.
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
        self._loss_form: _Form = "as fed"
        self._metric_forms: dict[str, _Form] = {}
        try:
            self.metrics = self._tried_on(*sample)
        except (TypeError, ValueError) as error:
            shapes = keras.tree.map_structure(lambda labels: f"{labels.dtype} {list(labels.shape)}", sample[1])
            raise ConfigError(
                f"train.model: the compiled loss or a metric of {objective.card.model} cannot take the labels, "
                f"which are {shapes} for one batch. Class ids need a sparse loss. {type(error).__name__}: {error}"
            ) from error

    def _stack(self, model: keras.Model) -> Stacked:
        """The user's `compute_loss` is given the inputs as they are."""
        return Stacked(model)

    def __call__(self, inputs: Any, labels: Any, shares: Any, replicas: int) -> tuple[Any, Any]:
        raw, outputs = map(in_float32, self._both(inputs, training=True))
        losses, measures = self.objective.losses(outputs, labels)
        sums = target_sums(losses, measures, shares)
        if self._has_loss:
            loss = self._own_loss(inputs, self._loss_form, labels, raw, self._weights(labels, shares, replicas))
        else:
            loss = ops.sum(losses * shares) + sum(self._both.losses) / replicas
        real = _by_record(ops.sign(shares), labels) if self._pads else None
        added = [ops.reshape(part, [-1]) for part in self._added_to_metrics(labels, raw, real)]
        return loss, ops.concatenate([sums, *(ops.cast(part, "float32") for part in (ops.reshape(loss, [1]), *added))])

    def epoch_scores(self, sums: list[float], steps: int) -> dict[str, float]:
        own_loss = {"own_loss": sums[3] / steps} if self._has_loss else {}
        return super().epoch_scores(sums, steps) | own_loss | self._results(np.array(sums[4:]))

    def is_finite(self, sums: list[float]) -> bool:
        return super().is_finite(sums) and math.isfinite(sums[3])

    def metrics_on(self, batches: Iterable[ScoredBatch], usable: np.ndarray) -> dict[str, float]:
        """The compiled metrics on the `usable` records of a split, from what `raw` gives for it."""
        sums, at = np.zeros(()), 0
        for labels, outputs in batches:
            rows, at = np.flatnonzero(usable[at : at + len(outputs)]), at + len(outputs)
            if len(rows):
                kept = as_tensors(keras.tree.map_structure(lambda column: column[rows], (labels, outputs)))  # noqa: B023
                sums = sums + _flat(self._added_to_metrics(*kept))
        return self._results(sums)

    def _own_loss(self, inputs: Any, form: _Form, labels: Any, raw: Any, weights: Any = None) -> Any:
        if form == "weighted":  # A record's loss is the mean over its known pixels, as the target's is.
            share = ops.mean(_known(labels), axis=(1, 2), keepdims=True)
            weights = (1 if weights is None else weights) / ops.maximum(share, 1e-12)
        return self._own.compute_loss(inputs, *_in_form(form, labels, raw, weights))

    def _added_to_metrics(self, labels: Any, raw: Any, weights: Any = None) -> Iterator[Any]:
        for name, metric in self.metrics.items():
            yield from _added(metric, *_in_form(self._metric_forms[name], labels, raw, weights))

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
            loss = partial(self._own_loss, inputs)
            self._loss_form = self._form_for("its loss", ("as fed", "weighted"), loss, labels, raw)
            loss(self._loss_form, labels, raw)
        metrics: dict[str, keras.Metric] = {}
        for compiled in self._own.metrics:
            if compiled.name != "compile_metrics":
                continue
            compiled.build(labels, raw)
            for metric in compiled.metrics:
                # Weights come first, since an accuracy counts a pixel of 255 as wrong whatever the model says.
                form = self._metric_forms[metric.name] = self._form_for(
                    f"its metric {metric.name}", ("weighted", "as fed"), partial(_measured, metric), labels, raw
                )
                once = _measured(metric, form, labels, raw)
                *given, weights = _in_form(form, labels, raw)
                twice = metric.stateless_update_state(once, *given, sample_weight=weights)
                if np.allclose(_flat(twice), 2 * _flat(once), equal_nan=True):
                    metrics[metric.name] = metric
                else:
                    self.ignored.append(f"its metric {metric.name}, whose variables are not sums")
        return metrics

    def _form_for(self, what: str, forms: Iterable[_Form], measure: Callable[..., Any], labels: Any, raw: Any) -> _Form:
        """The first form in which `measure` does not depend on what the model says of ignored pixels."""
        if not isinstance(self.objective.target, Masks):
            return "as fed"
        mask = np.zeros(tuple(labels.shape), np.uint8)
        mask[..., ::2] = 1
        mask[:, mask.shape[1] // 2 :] = IGNORED
        usual = np.full(tuple(raw.shape), 0.1, np.float32)
        usual[..., 0] = 0.9
        changed = usual.copy()
        changed[:, -1] = 1 - usual[:, -1]
        for form in forms:
            with contextlib.suppress(Exception):  # Each back end has its own errors for a class id that is too high.
                found = (measure(form, *as_tensors((mask, outputs))) for outputs in (usual, changed))
                one, other = map(_flat, map(keras.tree.flatten, found))
                if np.allclose(one, other, rtol=1e-6, atol=0):
                    return form
        self.ignored.append(f"leaving padding and pixels of {IGNORED} out of {what}, which gets them as class 0")
        return "as class 0"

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


def _known(masks: Any) -> Any:
    return ops.cast(masks != IGNORED, "float32")


def _in_form(form: _Form, labels: Any, outputs: Any, weights: Any = None) -> tuple[Any, Any, Any]:
    """The arguments of a loss or a metric."""
    if form == "as fed":
        return labels, outputs, weights
    if form == "weighted":
        weights = _known(labels) * (1 if weights is None else weights)
    ids = ops.where(labels == IGNORED, ops.zeros_like(labels), labels)
    # Without an axis of channels, a binary loss would take its mean along the rows, before it applies the weights.
    return ids[..., None] if outputs.shape[-1] == 1 else ids, outputs, weights


def _measured(metric: keras.Metric, form: _Form, labels: Any, outputs: Any) -> list[Any]:
    *given, weights = arguments = _in_form(form, labels, outputs)
    metric.update_state(*given, sample_weight=weights)  # Some make their variables only now.
    return _added(metric, *arguments)


def _added(metric: keras.Metric, labels: Any, outputs: Any, weights: Any = None) -> list[Any]:
    zeros = [ops.zeros(tuple(variable.shape), variable.dtype) for variable in metric.variables]
    return list(metric.stateless_update_state(zeros, labels, outputs, sample_weight=weights))


def _flat(parts: Iterable[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(part).astype(np.float64) for part in parts])
