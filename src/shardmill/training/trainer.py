"""One run, from its start or its checkpoint to a trained model."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.errors import TrainingError
from shardmill.execution.progress import log
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.models.networks.base import Network, network_of
from shardmill.models.objectives.base import objective_of
from shardmill.models.profile import learn_profile
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.training import saving
from shardmill.training.augment import augmented
from shardmill.training.batches import training_batches
from shardmill.training.checkpoints import TrainingState, load_checkpoint, save_checkpoint
from shardmill.training.devices import choose_devices
from shardmill.training.jobs import TrainedModel, TrainingJob
from shardmill.training.loop import Loop
from shardmill.training.scorer import Scorer, feed_errors, feed_for
from shardmill.training.waiting import explain_wait


def train_model(job: TrainingJob) -> TrainedModel:
    """Train from the start or from a checkpoint, and save the model."""
    try:
        return _Training(job).run()
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise TrainingError(
            f"Training ran out of memory with a batch size of {job.recipe.batch_size}. "
            "Lower train.batch_size, or for images train.image_size."
        ) from error


class _Training:
    """The steps of one run, and the notes that they leave for its report."""

    def __init__(self, job: TrainingJob) -> None:
        self.job, self.settings = job, job.config.train
        self.modality, self.target = modality_of(job.manifest.layout), trainable_target_of(job.manifest)
        self.notes = [job.recipe.note]
        self.devices = choose_devices(self.settings)
        log.info("Training on the %s.", self.devices.name)
        self._note(self.devices.warning, warning=True)
        self.earlier = self._earlier()
        self.card = self._card()
        self.train_feeds: list[Feed] = []

    def run(self) -> TrainedModel:
        policy = self._policy()
        with self.devices.strategy.scope():
            network, model = self._build(policy)
        if self.earlier:
            _carry_over(self.earlier[0], model)
        state = self._fit(network, model)
        if policy != "float32" or self.devices.strategy.num_replicas_in_sync > 1:
            weights = model.get_weights()
            _, model = self._build("float32")  # What is published runs on any machine.
            model.set_weights(weights)
        files = saving.save_model(self.job.folder, model, self.card)
        files += saving.save_tensorboard(self.job.folder, state.history)
        return TrainedModel(self.job, state, self.devices.name, tuple(self.notes), tuple(files))

    def _note(self, note: str | None, warning: bool = False) -> None:
        if note:
            self.notes.append(note)
            (log.warning if warning else log.info)("%s", note)

    def _earlier(self) -> tuple[keras.Model, Card] | None:
        job = self.job
        if job.warm_start is None:
            return None
        model, card = saving.load_model(job.dataset.run_folder(job.warm_start), job.config.code_dir)
        fits = (card.model, card.layout) == (job.recipe.model, job.manifest.layout)
        self._note(
            f"It starts from the weights of {job.warm_start}."
            if fits
            else f"It starts afresh: {job.warm_start} has another model or schema."
        )
        return (model, card) if fits else None

    def _card(self) -> Card:
        manifest, recipe = self.job.manifest, self.job.recipe
        # Earlier weights only make sense with the vocabularies and scales that they were trained with.
        profile = (
            self.earlier[1].profile if self.earlier else learn_profile(self.job.dataset.folder, manifest, self.settings)
        )
        if profile.left_out and recipe.spec.uses_profile:
            listed = ", ".join(f"{name} ({reason})" for name, reason in profile.left_out.items())
            self._note(f"The model leaves out these columns: {listed}. train.include keeps an id.")
        keeps_shape = self.earlier and not self.settings.image_size
        return Card(
            model=recipe.model,
            classes=manifest.classes,
            layout=manifest.layout,
            image_shape=self.earlier[1].image_shape if self.earlier and keeps_shape else recipe.image_shape,
            profile=profile,
            format=manifest.format,
            reading=manifest.reading,
            settings=manifest.settings,
        )

    def _feed(self, request: Request) -> Feed:
        return feed_for(self.card, self.job.dataset.folder, self.job.manifest, request, self.job.config)

    def _train_feed(self, start_step: int = 0) -> Feed:
        recipe = self.job.recipe
        request = Request(
            "train",
            recipe.batch_size,
            shuffle=True,
            seed=self.settings.seed,
            epochs=recipe.schedule.epochs,
            start_step=start_step,
        )
        self.train_feeds.append(self._feed(request))
        return self.train_feeds[-1]

    def _first_batch(self) -> Any:
        feed = self._feed(Request("train", self.job.recipe.batch_size, shuffle=True))
        with feed_errors(feed):
            inputs, _ = next(iter(feed.dataset()))
        return inputs

    def _build(self, policy: str) -> tuple[Network, keras.Model]:
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(self.settings.seed)
        try:
            network = network_of(self.job.recipe.spec, self.card)
            return network, network.build(self._first_batch, self.job.config.code_dir)
        finally:
            keras.config.set_dtype_policy("float32")

    def _policy(self) -> str:
        wanted = self.settings.mixed_precision
        if self.modality.numeric and (self.devices.fast_half if wanted is None else wanted):
            self._note(f"It trains in {self.devices.half}.")
            return self.devices.half
        if wanted:
            self._note("Mixed precision is for images only.")
        return "float32"

    def _wants_xla(self) -> bool:
        if self.devices.strategy.num_replicas_in_sync > 1:
            return False
        if self.settings.xla is not None:
            return self.settings.xla
        return self.modality.numeric and self.devices.single_gpu is not None

    def _validation(self, model: keras.Model) -> Callable[[], Predictions] | None:
        if not self.job.manifest.count("validation"):
            return None
        return Scorer(model, self.card, self._feed(Request("validation", self.job.recipe.batch_size))).predictions

    def _fit(self, network: Network, model: keras.Model) -> TrainingState:
        job, recipe = self.job, self.job.recipe

        def batches(start_step: int) -> Iterator[Any]:
            return training_batches(self._train_feed(start_step), model, recipe.augment, self.devices)

        loop = Loop(
            model=model,
            network=network,
            objective=objective_of(self.card, self.target.loss_weights(job.manifest, self.settings)),
            schedule=recipe.schedule,
            devices=self.devices,
            xla=self._wants_xla(),
            steps=self._train_feed().steps,
            batches=batches,
            validate=self._validation(model),
            metric=self.target.metrics[0],
            save=functools.partial(save_checkpoint, job.folder),
            checkpoint_seconds=self.settings.checkpoint_seconds,
            after_epoch=lambda state: saving.save_tensorboard(job.folder, state.history),
        )
        state = loop.run(recipe.phases, load_checkpoint(job.folder))
        if loop.xla:
            self._note("XLA compiled the training step.")
        self._note(self._cause_of_waiting(state), warning=True)
        return state

    def _cause_of_waiting(self, state: TrainingState) -> str | None:
        reading, kinds = sum(feed.reader.waited for feed in self.train_feeds), self.job.recipe.augment
        sample = functools.cache(self._first_batch)
        augment = (lambda: augmented(sample(), kinds, 0, tf.constant(0))) if kinds else None
        return explain_wait(state, reading, augment, self.modality.slow_decoding_remedy)


def _carry_over(earlier: keras.Model, model: keras.Model) -> None:
    """Copy what overlaps. A class keeps its id, so the head's first outputs are the old classes."""
    for old, new in zip(earlier.weights, model.weights, strict=False):
        if len(old.shape) == len(new.shape):
            overlap = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
            values = np.array(new.numpy())
            values[overlap] = old.numpy()[overlap]
            new.assign(values)
