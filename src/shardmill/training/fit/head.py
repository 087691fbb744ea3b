"""Train a head on its backbone's stored features. It shares its weights with the whole model."""

import math
from collections.abc import Iterator

import keras
import numpy as np

from shardmill.features.batches import FeatureBatches
from shardmill.features.store import FeatureStore
from shardmill.models.inputs import named_inputs
from shardmill.models.networks.base import Network
from shardmill.models.objectives.base import Objective
from shardmill.models.specs.base import Phase, Schedule
from shardmill.training.backends.base import Backend
from shardmill.training.backends.criterion import Criterion
from shardmill.training.fit.batches import CommonShape, LabelledBatch
from shardmill.training.fit.loop import Loop
from shardmill.training.plan.job import TrainingJob

_LEAST_VARIANCE = 0.05  # Of the mean variance. A feature that hardly varies in the train split must not be blown up.


class HeadFeeding:
    """This host's part of a job's batches of features. They are small, so every host reads all and keeps its rows."""

    def __init__(self, job: TrainingJob, head: keras.Model, store: FeatureStore, epochs: int) -> None:
        self._job, self._epochs, self._train = job, epochs, FeatureBatches(store, "train", named_inputs(head) or ())
        self.steps = self._train.steps(job.setup.batch_size)

    def batches(self, start_step: int) -> Iterator[LabelledBatch]:
        """The batches from `start_step` to the last epoch's end."""
        job = self._job
        rows, size = slice(job.hosts.index, None, job.hosts.count), job.setup.batch_size
        whole = self._train.shuffled(size, job.config.train.seed, self._epochs, start_step, job.config.feed.window)
        return (keras.tree.map_structure(lambda values: values[rows], batch) for batch in whole)

    def common_shape(self) -> CommonShape | None:
        """What the hosts must agree on, if there are several."""
        if self._job.hosts.count == 1:
            return None
        return CommonShape(
            math.ceil(self._job.setup.batch_size / self._job.hosts.count), 0, next(self._train.in_order())
        )


def standardise(head: keras.Model, store: FeatureStore) -> None:
    """Give a head's normalisation, if it has one, the mean and variance of the train split's features."""
    for layer in head.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            sums = np.zeros((2, store.embedder.width))
            for features in store.stream("train"):
                sums += [features.sum(axis=0, dtype=np.float64), np.square(features, dtype=np.float64).sum(axis=0)]
            mean, square = sums / store.manifest.count("train")
            variance = np.maximum(square - mean**2, 0)
            layer.set_weights([mean, np.maximum(variance, _LEAST_VARIANCE * variance.mean())])


def fit_head(
    job: TrainingJob,
    network: Network,
    head: keras.Model,
    objective: Objective,
    store: FeatureStore,
    schedule: Schedule,
    backend: Backend,
) -> None:
    """Fit a head before epochs that go through the backbone. That is quick, so it has no checkpoints."""
    feeding = HeadFeeding(job, head, store, schedule.epochs)
    loop = Loop(
        criterion=Criterion(head, objective),
        network=network,
        schedule=schedule,
        backend=backend,
        xla=False,
        steps=feeding.steps,
        batches=feeding.batches,
        common=feeding.common_shape(),
        metric=job.metric.name,
        save=lambda checkpoint: None,
        checkpoint_seconds=math.inf,
        after_epoch=lambda state: None,
    )
    loop.run([Phase(range(schedule.epochs), schedule.learning_rate)], None)
