"""The training loop. It counts steps, so that it can stop and go on at any one of them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import keras
import numpy as np

from shardmill.errors import TrainingError
from shardmill.execution.progress import advance, log
from shardmill.models.networks.base import Network
from shardmill.models.specs.base import Phase, Schedule
from shardmill.targets.predictions import Predictions
from shardmill.training.backends.base import Backend
from shardmill.training.backends.criterion import Criterion
from shardmill.training.files.checkpoints import Checkpoint, TrainingState, Weights
from shardmill.training.files.history import is_better
from shardmill.training.fit.batches import CommonShape, LabelledBatch, on_devices
from shardmill.training.fit.in_flight import Finished, InFlight
from shardmill.training.fit.optimizers import restore_optimizer, scheduled_adam


@dataclass(kw_only=True)
class Loop:
    """Trains the criterion's model, `steps` batches to an epoch.

    `batches(step)` gives NumPy inputs and labels from that step on. `validate` is None if there is nothing to validate
    on; else the epoch that is best by `best_by` is kept, and `metric` is noted too. `save` is given a checkpoint after
    each epoch, and every `checkpoint_seconds`. Every host runs the loop, with a `common` shape, but only the first
    validates and saves.
    """

    criterion: Criterion
    network: Network
    schedule: Schedule
    backend: Backend
    xla: bool
    steps: int
    batches: Callable[[int], Iterable[LabelledBatch]]
    common: CommonShape | None = None
    validate: Callable[[], Predictions] | None = None
    more_validation: Callable[[], dict[str, float]] = dict
    metric: str
    best_by: str = "loss"
    save: Callable[[Checkpoint], object]
    checkpoint_seconds: float
    after_epoch: Callable[[TrainingState], object]
    state: TrainingState = field(default_factory=TrainingState)
    _best: Weights = field(default_factory=list)
    _saved: float = field(default_factory=time.monotonic)

    @property
    def model(self) -> keras.Model:
        """What is trained."""
        return self.criterion.model

    def run(self, phases: Sequence[Phase], checkpoint: Checkpoint | None) -> TrainingState:
        """Train to the end, from the checkpoint if it fits, and leave the model with its best epoch's weights."""
        checkpoint = self._restore(checkpoint) if checkpoint else None
        with closing(on_devices(self.batches(self.state.step), self.criterion, self.backend, self.common)) as batches:
            for phase in phases:
                if not self._goes_on(phase):
                    continue
                optimizer = self._optimizer(phase)
                if checkpoint and checkpoint.state.step > phase.epochs.start * self.steps:
                    restore_optimizer(optimizer, checkpoint.optimizer)
                checkpoint = None
                self._train(phase, optimizer, batches)
        _assign(self.model.variables, self._best)
        advance("Train", self.state.step, self.state.step)
        return self.state

    def _restore(self, checkpoint: Checkpoint) -> Checkpoint | None:
        if [array.shape for array in checkpoint.model] != [tuple(variable.shape) for variable in self.model.variables]:
            log.warning("The checkpoint is of another model than this one, so training starts over.")
            return None
        lineage = self.state.model_dump(include={"warm_start", "trained_since"})
        self.state, self._best = checkpoint.state.model_copy(update=lineage, deep=True), checkpoint.best
        _assign(self.model.variables, checkpoint.model)
        log.info("Resuming at step %s, in epoch %s.", self.state.step, self.state.step // self.steps + 1)
        return checkpoint

    def _goes_on(self, phase: Phase) -> bool:
        return self.state.step < phase.epochs.stop * self.steps and not self.backend.leaders(self._out_of_patience())

    def _optimizer(self, phase: Phase) -> keras.Optimizer:
        if phase.unfrozen:
            self.network.unfreeze(self.model, phase.unfrozen)
        with self.backend.scope():
            optimizer = self.criterion.optimizer or scheduled_adam(self.schedule, phase, self.steps)
            if any(layer.compute_dtype == "float16" for layer in self.model.layers):
                optimizer = self.backend.loss_scaled(optimizer)
            optimizer.build(self.model.trainable_weights)
        return optimizer

    def _train(self, phase: Phase, optimizer: keras.Optimizer, batches: Iterator[Any]) -> None:
        """Train through one phase.

        `state` counts the steps that have finished. The devices are waited for only to save or to validate.
        """
        state, first = self.state, self.state.step
        step = self.backend.step(self.criterion, optimizer, self.xla)
        with closing(InFlight()) as in_flight:
            while True:
                asked = time.perf_counter()
                batch = next(batches)
                fetched = time.perf_counter()
                in_flight.add(step(batch), asked, fetched)
                self.xla = step.xla
                ends_epoch = (state.step + len(in_flight)) % self.steps == 0
                saves = self.backend.hosts.leads and (
                    ends_epoch or time.monotonic() - self._saved >= self.checkpoint_seconds
                )
                for finished in in_flight.drained() if ends_epoch or saves else in_flight.finished():
                    self._count(finished, timed=state.step > first)  # The first step is mostly compiling.
                if ends_epoch or saves:
                    step.write_back()
                if ends_epoch:
                    self._end_epoch()
                if saves:
                    self.save(Checkpoint(state, _values(self.model), _values(optimizer), self._best))
                    self._saved = time.monotonic()
                if ends_epoch and not self._goes_on(phase):
                    return

    def _count(self, finished: Finished, timed: bool) -> None:
        state = self.state
        if not self.criterion.is_finite(finished.sums):
            raise self._diverged()
        if timed:
            state.waited += finished.waited
            state.seconds += finished.seconds
        state.step += 1
        state.sums = [total + more for total, more in zip_longest(state.sums, finished.sums, fillvalue=0.0)]
        detail = f"epoch {len(state.history) + 1}/{self.schedule.epochs}, loss {state.sums[0] / state.sums[2]:.3f}"
        advance("Train", state.step - 1, self.schedule.epochs * self.steps, detail)

    def _diverged(self) -> TrainingError:
        rate = "the learning rate that it is compiled with" if self.criterion.optimizer else "train.learning_rate"
        return TrainingError(
            f"The loss became NaN or infinite at step {self.state.step + 1}, so no model is published. Lower "
            f"{rate} (now {self.schedule.learning_rate:g}), and look for extreme values in the data."
        )

    def _end_epoch(self) -> None:
        state, leads = self.state, self.backend.hosts.leads
        epoch = self.criterion.epoch_scores(state.sums, self.steps)
        if self.validate and leads:
            objective, predictions = self.criterion.objective, self.validate()
            known = [name for name in objective.epoch_scores(0, 0) if name in objective.target.metrics]
            scores = predictions.scores((*known, self.metric)) | self.more_validation()
            if not predictions.answered.all() or not math.isfinite(scores.get("loss", 0)):
                raise self._diverged()
            epoch |= {f"validation_{name}": score for name, score in scores.items()}
        state.history.append({name: score for name, score in epoch.items() if math.isfinite(score)})
        state.sums = [0.0, 0.0, 0.0]
        if not (self.validate and leads) or self._is_best():
            state.best_epoch, self._best = len(state.history), _values(self.model)
        figures = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in state.history[-1].items())
        log.info("Epoch %s/%s: %s", len(state.history), self.schedule.epochs, figures)
        if leads:
            self.after_epoch(state)

    def _is_best(self) -> bool:
        """Whether the last epoch beats the best so far, which is the only one whose weights are at hand."""
        history, kept = self.state.history, self.state.best_epoch
        return not kept or is_better(history[-1], history[kept - 1], self.best_by)

    def _out_of_patience(self) -> bool:
        """Whether too many epochs have brought no progress.

        A small validation split's accuracy moves in jumps, so a falling loss counts as progress too.
        """
        history = self.state.history
        if not (self.schedule.patience and self.validate and history and self.backend.hosts.leads):
            return False
        lowest = int(np.argmin([epoch.get("validation_loss", math.inf) for epoch in history])) + 1
        return len(history) - max(self.state.best_epoch, lowest) >= self.schedule.patience


def _values(holder: keras.Model | keras.Optimizer) -> Weights:
    """All variables, the states of random generators too."""
    return [np.array(variable.numpy()) for variable in holder.variables]


def _assign(variables: list[keras.Variable], values: Weights) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
