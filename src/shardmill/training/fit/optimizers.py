"""The optimiser of a phase, and its variables in a checkpoint."""

from typing import Any

import keras

from shardmill.models.specs.base import Phase, Schedule
from shardmill.training.files.checkpoints import Weights

_WARM_UP = 0.15


def scheduled_adam(schedule: Schedule, phase: Phase, steps: int) -> keras.Optimizer:
    """The optimiser of every model that brings none of its own. An epoch has `steps`."""
    rate: Any = phase.learning_rate
    if schedule.anneals:
        total = len(phase.epochs) * steps
        warm_up = int(total * _WARM_UP)
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 25 if warm_up else rate,
            total - warm_up,
            warmup_target=rate if warm_up else None,
            warmup_steps=warm_up,
        )
    optimizer = keras.optimizers.Adam(rate, weight_decay=schedule.weight_decay or None)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer


def unscaled(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimiser without the loss scale that float16 puts around it."""
    return optimizer.inner_optimizer if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) else optimizer


def restore_optimizer(optimizer: keras.Optimizer, values: Weights) -> None:
    """The variables of a loss scale come first. If only one side has them, it was another kind of device."""
    variables = optimizer.variables if len(optimizer.variables) == len(values) else unscaled(optimizer).variables
    for variable, value in zip(variables, values[-len(variables) :], strict=True):
        variable.assign(value)
