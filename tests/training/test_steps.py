"""The loop's dealings with a device that works while the loop goes on."""

import threading
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardmill.errors import TrainingError
from shardmill.models.specs.base import Phase, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.training.backends.base import Step
from shardmill.training.backends.criterion import Criterion
from shardmill.training.backends.registry import backend_of
from shardmill.training.fit import in_flight
from shardmill.training.fit.batches import CommonShape, on_devices
from shardmill.training.fit.loop import Loop


class Squares:
    """An objective whose labels are lists."""

    def __init__(self):
        self.traced = []

    def for_training(self, model):
        return model, self.losses

    def losses(self, outputs, labels):
        self.traced.append(labels["labels"].shape[1])
        losses = keras.ops.square(outputs[:, 0] - keras.ops.max(labels["labels"], axis=1))
        return losses, losses

    def epoch_scores(self, loss, measure):
        return {"loss": loss}


def batch(width, rows=2):
    return np.ones((rows, 3), np.float32), {"labels": np.ones((rows, width), np.float32)}


@pytest.fixture
def loop():
    return Loop(
        criterion=Criterion(keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]), Squares()),
        network=None,
        schedule=Schedule(1, 0.1),
        backend=backend_of(TrainSettings(device="cpu")),
        xla=False,
        steps=12,
        batches=lambda step: [batch(width) for width in range(1, 13)],
        metric="loss",
        save=lambda checkpoint: None,
        checkpoint_seconds=1000,
        after_epoch=lambda state: None,
    )


def run(loop):
    return loop.run([Phase(range(1), 0.1)], None)


class Behind(Step):
    """A device that finishes a step only once it has been given two more, or the last."""

    xla = False

    def __init__(self, losses):
        self.losses, self.given, self.changed = losses, 0, threading.Condition()

    def __call__(self, batch):
        with self.changed:
            number, self.given = self.given, self.given + 1
            self.changed.notify_all()
        return Sums(self, number)


class Sums:
    def __init__(self, device, number):
        self.device, self.number = device, number

    def __array__(self, dtype=None, copy=None):
        device = self.device
        with device.changed:
            enough = min(self.number + 3, len(device.losses))
            assert device.changed.wait_for(lambda: device.given >= enough, 20), "The loop waited for the device."
        return np.array([device.losses[self.number], 0, 1])


def test_steps_are_started_without_a_wait_and_every_loss_counts(loop):
    loop.backend.step = lambda *_: Behind(range(12))
    assert run(loop).history == [{"loss": 5.5}]


def test_a_nan_that_is_seen_late_is_named_by_its_step_and_never_saved(loop):
    loop.backend.step, saved = lambda *_: Behind([1] * 9 + [np.nan, 1, 1]), []
    loop.save = saved.append
    with pytest.raises(TrainingError, match="NaN or infinite at step 10,"):
        run(loop)
    assert saved == []


def test_only_the_time_in_which_the_device_is_idle_counts_as_waiting(monkeypatch):
    ends = iter([10, 20, 35])
    monkeypatch.setattr(in_flight, "time", SimpleNamespace(perf_counter=lambda: next(ends)))
    steps = in_flight.InFlight()
    for asked, fetched in ((0, 1), (1, 9), (9, 25)):  # The second batch comes while the first step runs.
        steps.add([0], asked, fetched)
    assert [(step.seconds, step.waited) for step in steps.drained()] == [(10, 1), (10, 0), (15, 5)]


def test_lists_of_labels_come_in_few_widths_and_between_hosts_in_one(loop):
    widths = [labels["labels"].shape[1] for _, labels, _ in on_devices(loop.batches(0), loop.criterion, loop.backend)]
    assert widths == [8] * 8 + [32] * 4
    run(loop)
    assert len(loop.criterion.objective.traced) == 2

    common = CommonShape(rows=3, longest_list=9, spare=batch(1))
    short, empty = on_devices([batch(2), batch(1, rows=0)], loop.criterion, loop.backend, common)
    assert short[1]["labels"].numpy().tolist() == [[1, 1, *[-1] * 30]] * 3
    assert (short[2].numpy().tolist(), empty[2].numpy().tolist(), empty[0].shape) == ([1, 1, 0], [0, 0, 0], (3, 3))


@pytest.mark.parametrize("error", ["InternalError", "UnavailableError", "InvalidArgumentError"])
def test_a_step_that_xla_cannot_compile_trains_without(loop, monkeypatch, caplog, error):
    function = tf.function

    def without_libdevice(batch):
        raise getattr(tf.errors, error)(None, None, "libdevice not found at ./libdevice.10.bc")

    monkeypatch.setattr(
        tf,
        "function",
        lambda step, **options: without_libdevice if options["jit_compile"] else function(step, **options),
    )
    loop.xla = True
    assert (run(loop).step, loop.xla) == (12, False)
    assert "trains without: libdevice not found" in caplog.text
