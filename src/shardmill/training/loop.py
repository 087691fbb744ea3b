"""The training loop. It counts steps, so that it can stop and go on at any one of them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.errors import TrainingError
from shardmill.execution.progress import advance, log
from shardmill.models.networks.base import Network
from shardmill.models.objectives.base import Objective
from shardmill.models.spec import Phase, Schedule
from shardmill.targets.predictions import Predictions
from shardmill.training.checkpoints import Checkpoint, TrainingState, Weights
from shardmill.training.devices import Devices
from shardmill.training.history import is_better
from shardmill.training.step import training_step

_WARM_UP = 0.15


@dataclass(kw_only=True)
class Loop:
    """Trains one model, `steps` batches to an epoch.

    `batches(step)` iterates from that step on. `validate` is None if there is nothing to validate on; else the epoch
    with the best `metric` is kept. `save` is given a checkpoint after each epoch, and every `checkpoint_seconds`.
    """

    model: keras.Model
    network: Network
    objective: Objective
    schedule: Schedule
    devices: Devices
    xla: bool
    steps: int
    batches: Callable[[int], Iterator[Any]]
    validate: Callable[[], Predictions] | None
    metric: str
    save: Callable[[Checkpoint], object]
    checkpoint_seconds: float
    after_epoch: Callable[[TrainingState], object]
    state: TrainingState = field(default_factory=TrainingState)
    _best: Weights = field(default_factory=list)
    _saved: float = field(default_factory=time.monotonic)

    def run(self, phases: Sequence[Phase], checkpoint: Checkpoint | None) -> TrainingState:
        """Train to the end, from the checkpoint if it fits, and leave the model with its best epoch's weights."""
        checkpoint = self._restore(checkpoint) if checkpoint else None
        batches = self.batches(self.state.step)
        for phase in phases:
            if self.state.step >= phase.epochs.stop * self.steps or self._out_of_patience():
                continue
            optimizer = self._optimizer(phase)
            if checkpoint and checkpoint.state.step > phase.epochs.start * self.steps:
                _assign(optimizer.variables, checkpoint.optimizer)
            checkpoint = None
            self._train(phase, optimizer, batches)
        _assign(self.model.variables, self._best)
        advance("Train", self.state.step, self.state.step)
        return self.state

    def _restore(self, checkpoint: Checkpoint) -> Checkpoint | None:
        if [array.shape for array in checkpoint.model] != [tuple(variable.shape) for variable in self.model.variables]:
            log.warning("The checkpoint is of another model than this one, so training starts over.")
            return None
        lineage = {"warm_start": self.state.warm_start, "trained_since": self.state.trained_since}
        self.state, self._best = checkpoint.state.model_copy(update=lineage, deep=True), checkpoint.best
        _assign(self.model.variables, checkpoint.model)
        log.info("Resuming at step %s, in epoch %s.", self.state.step, self.state.step // self.steps + 1)
        return checkpoint

    def _optimizer(self, phase: Phase) -> keras.Optimizer:
        rate: Any = phase.learning_rate
        if self.schedule.anneals:
            total = len(phase.epochs) * self.steps
            warm_up = int(total * _WARM_UP)
            rate = keras.optimizers.schedules.CosineDecay(
                rate / 25 if warm_up else rate,
                total - warm_up,
                warmup_target=rate if warm_up else None,
                warmup_steps=warm_up,
            )
        if phase.unfrozen:
            self.network.unfreeze(self.model, phase.unfrozen)
        with self.devices.strategy.scope():
            optimizer = keras.optimizers.Adam(rate, weight_decay=self.schedule.weight_decay or None)
            optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
            if any(layer.compute_dtype == "float16" for layer in self.model.layers):
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            optimizer.build(self.model.trainable_weights)
        return optimizer

    def _train(self, phase: Phase, optimizer: keras.Optimizer, batches: Iterator[Any]) -> None:
        state, first = self.state, self.state.step
        step = training_step(self.model, optimizer, self.objective, self.devices, self.xla)
        while state.step < phase.epochs.stop * self.steps and not self._out_of_patience():
            started = time.perf_counter()
            batch = next(batches)
            fetched = time.perf_counter()
            try:
                sums = step(batch).numpy().tolist()
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                if not self.xla or state.step > first:
                    raise
                log.warning("XLA cannot compile this model, so it trains without.")
                self.xla = False
                step = training_step(self.model, optimizer, self.objective, self.devices, xla=False)
                sums = step(batch).numpy().tolist()
            self._require_finite(sums[0])
            if state.step > first:  # The first step is mostly compiling.
                state.waited += fetched - started
                state.seconds += time.perf_counter() - started
            state.step += 1
            state.sums = [total + more for total, more in zip(state.sums, sums, strict=True)]
            loss = state.sums[0] / state.sums[2]
            detail = f"epoch {len(state.history) + 1}/{self.schedule.epochs}, loss {loss:.3f}"
            advance("Train", state.step - 1, self.schedule.epochs * self.steps, detail)
            if state.step % self.steps == 0:
                self._end_epoch()
            if state.step % self.steps == 0 or time.monotonic() - self._saved >= self.checkpoint_seconds:
                self.save(Checkpoint(state, _values(self.model), _values(optimizer), self._best))
                self._saved = time.monotonic()

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise TrainingError(
                f"The loss became NaN or infinite at step {self.state.step + 1}, so no model is published. Lower "
                f"train.learning_rate (now {self.schedule.learning_rate:g}), and look for extreme values in the data."
            )

    def _end_epoch(self) -> None:
        state = self.state
        loss, measure, records = state.sums
        epoch = self.objective.epoch_scores(loss / records, measure / records)
        if self.validate:
            scores = self.validate().scores((*epoch, self.metric))
            self._require_finite(scores["loss"])
            epoch |= {f"validation_{name}": score for name, score in scores.items() if math.isfinite(score)}
        state.history.append(epoch)
        state.sums = [0.0, 0.0, 0.0]
        if not self.validate or self._is_best():
            state.best_epoch, self._best = len(state.history), _values(self.model)
        figures = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in epoch.items())
        log.info("Epoch %s/%s: %s", len(state.history), self.schedule.epochs, figures)
        self.after_epoch(state)

    def _is_best(self) -> bool:
        """Only the weights of the best epoch so far are at hand, so the last epoch is held against that one."""
        history, kept = self.state.history, self.state.best_epoch
        return not kept or is_better(history[-1], history[kept - 1], self.metric)

    def _out_of_patience(self) -> bool:
        """A small validation split's accuracy moves in jumps, so a falling loss counts as progress too."""
        history = self.state.history
        if not (self.schedule.patience and self.validate and history):
            return False
        lowest = int(np.argmin([epoch["validation_loss"] for epoch in history])) + 1
        return len(history) - max(self.state.best_epoch, lowest) >= self.schedule.patience


def _values(holder: keras.Model | keras.Optimizer) -> Weights:
    """All variables, the states of random generators too."""
    return [np.asarray(variable.numpy()) for variable in holder.variables]


def _assign(variables: list[keras.Variable], values: Weights) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
