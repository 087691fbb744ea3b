"""One run, from its start or its checkpoint to a trained model."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.errors import TrainingError
from shardmill.execution.progress import log
from shardmill.feed.feed import Feed
from shardmill.feed.images import feed_shape
from shardmill.models import backbone, columns, small_images
from shardmill.models.card import Card
from shardmill.models.own import own_model
from shardmill.models.profile import learn_profile
from shardmill.training import saving
from shardmill.training.augment import augmented
from shardmill.training.batches import training_batches
from shardmill.training.checkpoints import TrainingState
from shardmill.training.devices import choose_devices
from shardmill.training.jobs import TrainedModel, TrainingJob
from shardmill.training.loop import Loop, phases_of
from shardmill.training.scorer import Scorer, feed_errors, feed_for
from shardmill.training.step import Objective
from shardmill.training.waiting import explain_wait

BUILDERS = {
    "softmax": small_images.softmax,
    "cnn": small_images.cnn,
    "backbone": backbone.backbone,
    "table": columns.table,
    "text": columns.text,
}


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
    def __init__(self, job: TrainingJob) -> None:
        self.job, self.settings = job, job.config.train
        self.images = job.manifest.layout.holds_images
        self.notes = [job.recipe.note]
        self.devices = choose_devices(self.settings)
        log.info("Training on the %s.", self.devices.name)
        self._note(self.devices.warning, warning=True)
        self.earlier = self._earlier()
        self.card = self._card()
        self.feeds: list[Feed] = []

    def run(self) -> TrainedModel:
        policy = self._policy()
        with self.devices.strategy.scope():
            model = self._build(policy)
        if self.earlier:
            _carry_over(self.earlier[0], model)
        state = self._fit(model)
        if policy != "float32" or self.devices.strategy.num_replicas_in_sync > 1:
            weights = model.get_weights()
            model = self._build("float32")  # What is published runs on any machine.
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
        shape = None
        if self.images:
            shape = feed_shape(manifest, recipe.image_size, 3 if recipe.family == "backbone" else None)
        # Earlier weights only make sense with the vocabularies and scales that they were trained with.
        profile = (
            self.earlier[1].profile if self.earlier else learn_profile(self.job.dataset.folder, manifest, self.settings)
        )
        if profile.left_out and recipe.family != "own":
            listed = ", ".join(f"{name} ({reason})" for name, reason in profile.left_out.items())
            self._note(f"The model leaves out these columns: {listed}. train.include keeps an id.")
        return Card(
            model=recipe.model,
            classes=manifest.classes,
            layout=manifest.layout,
            image_shape=self.earlier[1].image_shape if self.earlier and not self.settings.image_size else shape,
            profile=profile,
            format=manifest.format,
            reading=manifest.reading,
            settings=manifest.settings,
        )

    def _feed(self, **options: int) -> Feed:
        job = self.job
        feed = feed_for(
            self.card, job.dataset.folder, job.manifest, job.config, "train", job.recipe.batch_size, **options
        )
        self.feeds.append(feed)
        return feed

    def _first_batch(self) -> Any:
        with feed_errors(feed := self._feed()):
            return next(iter(feed.dataset()))[0]

    def _build(self, policy: str) -> keras.Model:
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(self.settings.seed)
        try:
            if self.job.recipe.family == "own":
                return own_model(self.card, self._first_batch(), self.job.config.code_dir)
            return BUILDERS[self.job.recipe.family](self.card)
        finally:
            keras.config.set_dtype_policy("float32")

    def _policy(self) -> str:
        wanted = self.settings.mixed_precision
        if self.images and (self.devices.fast_half if wanted is None else wanted):
            self._note(f"It trains in {self.devices.half}.")
            return self.devices.half
        if wanted:
            self._note("Mixed precision is for images only.")
        return "float32"

    def _wants_xla(self) -> bool:
        if self.devices.strategy.num_replicas_in_sync > 1:
            return False
        return bool(self.images and self.devices.single_gpu) if self.settings.xla is None else self.settings.xla

    def _fit(self, model: keras.Model) -> TrainingState:
        job, recipe = self.job, self.job.recipe

        def batches(start_step: int) -> Any:
            feed = self._feed(seed=self.settings.seed, epochs=recipe.epochs, start_step=start_step)
            return training_batches(feed, model, recipe.augment, self.devices)

        validation = None
        if job.manifest.count("validation"):
            validation = Scorer(
                model, self.card, job.dataset.folder, job.manifest, "validation", recipe.batch_size, job.config
            )
        loop = Loop(
            model,
            recipe,
            Objective(self.card, _class_weights(job)),
            self.devices,
            xla=self._wants_xla(),
            steps=self._feed().steps,
            folder=job.folder,
            checkpoint_seconds=self.settings.checkpoint_seconds,
            batches=batches,
            validate=(lambda: validation.answers().metrics()) if validation else None,
            after_epoch=lambda state: saving.save_tensorboard(job.folder, state.history),
        )
        state = loop.run(phases_of(recipe, self.settings.unfreeze))
        if loop.xla:
            self._note("XLA compiled the training step.")
        self._note(self._cause_of_waiting(state), warning=True)
        return state

    def _cause_of_waiting(self, state: TrainingState) -> str | None:
        reading, kinds = sum(feed.reader.waited for feed in self.feeds), self.job.recipe.augment
        sample = functools.cache(self._first_batch)
        augment = (lambda: augmented(sample(), kinds, 0, tf.constant(0))) if kinds else None
        return explain_wait(state, reading, augment, self.images)


def _class_weights(job: TrainingJob) -> np.ndarray | None:
    weights, manifest = job.config.train.class_weights, job.manifest
    if not weights or not manifest.classes:
        return None
    if isinstance(weights, dict):
        return np.array([weights.get(name, 1.0) for name in manifest.classes])
    counts = np.array(manifest.class_counts["train"])
    return counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)


def _carry_over(earlier: keras.Model, model: keras.Model) -> None:
    """Copy what overlaps. A class keeps its id, so the head's first outputs are the old classes."""
    for old, new in zip(earlier.weights, model.weights, strict=False):
        if len(old.shape) == len(new.shape):
            overlap = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
            values = np.array(new.numpy())
            values[overlap] = old.numpy()[overlap]
            new.assign(values)
