"""One run, from its start or its checkpoint to a trained model."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from shardmill.errors import TrainingError
from shardmill.execution.progress import log
from shardmill.feed.feed import Feed
from shardmill.feed.images import scaling_for
from shardmill.feed.request import Request
from shardmill.modalities.audio import cut_recordings
from shardmill.modalities.base import AudioShape
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.models.leaks import label_leaks
from shardmill.models.networks.base import Network, network_of
from shardmill.models.objectives.base import objective_of
from shardmill.models.profile import learn_profile, train_sample
from shardmill.models.unused import unused_setting, unused_settings
from shardmill.schema.notice import Notice
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.training import saving
from shardmill.training.batches import training_batches
from shardmill.training.checkpoints import TrainingState, clear_checkpoints, load_checkpoint, save_checkpoint
from shardmill.training.devices import choose_devices
from shardmill.training.held_out import held_out
from shardmill.training.jobs import TrainedModel, TrainingJob
from shardmill.training.loop import Loop
from shardmill.training.scorer import Scorer, feed_errors, feed_for
from shardmill.training.waiting import explain_wait
from shardmill.training.warm_start import WarmStart, load_warm_start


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
        self.job, self.settings = job, job.settings
        self.modality, self.target = modality_of(job.manifest.layout), trainable_target_of(job.manifest)
        self.notes = [job.recipe.note]
        self.warnings: list[Notice] = []
        self.devices = choose_devices(self.settings)
        log.info("Training on the %s.", self.devices.name)
        self._warn("unused_gpu", self.devices.warning)
        for notice in unused_settings(job.manifest, self.settings, job.recipe):
            self._warn(notice.code, notice.message)
        if job.metric.because:
            self._note(f"The best epoch and the verdict go by {job.metric.name}, since {job.metric.because}.")
        if self.settings.class_weights != job.config.train.class_weights:
            self._note(
                "Each class weighs the same in training, so rare ones get higher probabilities than their shares. "
                "train.class_weights={} turns that off."
            )
        self.checkpoint = load_checkpoint(job.folder)
        self.earlier = self._warm_start()
        self.trained_since = self._trained_since()
        self.card = self._card()
        self.train_feeds: list[Feed] = []

    def run(self) -> TrainedModel:
        job, policy = self.job, self._policy()
        with self.devices.strategy.scope():
            network, model = self._build(policy)
        if self.earlier:
            known = self.earlier.card.classes_as_in(job.manifest)
            self.earlier.copy_into(model, self.card.classes, known, network.output_layers)
        state = self._fit(network, model)
        if policy != "float32" or self.devices.strategy.num_replicas_in_sync > 1:
            weights = model.get_weights()
            _, model = self._build("float32")  # What is published runs on any machine.
            model.set_weights(weights)
        files = saving.save_model(job.claim, model, self.card) + saving.save_tensorboard(job.claim, state.history)
        return TrainedModel(
            job=job,
            state=state,
            device=self.devices.name,
            trained_since=self.trained_since,
            notes=tuple(self.notes),
            warnings=tuple(self.warnings),
            files=tuple(files),
        )

    def _note(self, note: str) -> None:
        self.notes.append(note)
        log.info("%s", note)

    def _warn(self, code: str, message: str | None) -> None:
        if message:
            self.notes.append(message)
            self.warnings.append(Notice(code=code, message=message))
            log.warning("%s", message)

    def _warm_start(self) -> WarmStart | None:
        """A resumed run goes on from the model that it began with, even if another is in use by now."""
        job, earlier = self.job, None
        if self.checkpoint and self.checkpoint.state.trained_since is not None:
            if (began_with := self.checkpoint.state.warm_start) is None:
                return None
            if (earlier := load_warm_start(job, began_with)) is None:
                log.warning("%s, which the checkpoint started from, is gone, so training starts over.", began_with)
                clear_checkpoints(job.folder)
                self.checkpoint = None
        if earlier is None and job.warm_start:
            earlier = load_warm_start(job, job.warm_start)
        if earlier is None:
            return None
        if reason := earlier.why_unusable(job):
            self._note(f"It starts afresh: {earlier.run} {reason}.")
            return None
        self._note(f"It starts from the weights of {earlier.run}.")
        return earlier

    def _trained_since(self) -> int:
        """A checkpoint of format 1 does not say what it started from, so a warm one may have seen any version."""
        version = self.job.manifest.version
        if self.checkpoint:
            return self.checkpoint.state.trained_since or (1 if self.job.warm_start else version)
        return min(version, self.earlier.trained_since) if self.earlier else version

    def _card(self) -> Card:
        manifest, recipe = self.job.manifest, self.job.recipe
        sample, image_shape = train_sample(self.job.dataset.folder, manifest), recipe.image_shape
        if self.earlier:  # Its weights only make sense with the vocabularies and scales that they were trained with.
            profile = self.earlier.card.profile
            image_shape = image_shape if self.settings.image_size else self.earlier.card.image_shape
        else:
            profile = learn_profile(sample, manifest, self.settings)
        if profile.left_out and recipe.spec.uses_profile:
            listed = ", ".join(f"{name} ({reason})" for name, reason in profile.left_out.items())
            self._note(f"The model leaves out these columns: {listed}. train.include keeps an id or the time.")
        for notice in label_leaks(sample, profile, self.target):
            self._warn(notice.code, notice.message)
        return Card(
            model=recipe.model,
            classes=manifest.classes,
            layout=manifest.layout,
            image_shape=image_shape,
            audio_shape=self._audio_shape(),
            scaling=scaling_for(manifest),
            profile=profile,
            format=manifest.format,
            reading=manifest.reading,
            settings=manifest.settings,
        )

    def _audio_shape(self) -> AudioShape | None:
        shape = self.job.recipe.audio_shape
        if shape is None:
            return None
        if self.earlier and (known := self.earlier.card.audio_shape):  # Its weights know the pitches of one rate.
            shape = AudioShape(known.sample_rate, round(shape.seconds * known.sample_rate))
        self._note(f"The model hears {shape.seconds:.3g} s of each recording, at {shape.sample_rate:,} Hz.")
        for notice in cut_recordings(self.job.manifest.statistics["duration_ms"].maximum or 0, shape):
            self._warn(notice.code, notice.message)
        return shape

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
            augment=recipe.augment,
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
        return "float32"

    def _wants_xla(self) -> bool:
        if self.devices.strategy.num_replicas_in_sync > 1:
            if self.settings.xla:
                unused = unused_setting("xla", "several devices train without it")
                self._warn(unused.code, unused.message)
            return False
        if self.settings.xla is not None:
            return self.settings.xla
        return self.modality.numeric and self.devices.single_gpu is not None

    def _validation(self, model: keras.Model) -> Callable[[], Predictions] | None:
        job = self.job
        held = held_out(job.dataset, job.manifest, "validation", self.trained_since)
        if held.no_score:
            return None
        if reason := self.target.why_no_best_epoch(job.manifest):
            self._note(f"{reason}, so they cannot tell the best epoch, and the last is kept.")
            return None
        scorer = Scorer(model, self.card, self._feed(Request("validation", job.recipe.batch_size)))
        return lambda: scorer.predictions().among(held.usable)

    def _fit(self, network: Network, model: keras.Model) -> TrainingState:
        job, recipe = self.job, self.job.recipe

        def batches(start_step: int) -> Iterator[Any]:
            return training_batches(self._train_feed(start_step), model, self.devices)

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
            metric=job.metric.name,
            save=functools.partial(save_checkpoint, job.claim),
            checkpoint_seconds=self.settings.checkpoint_seconds,
            after_epoch=lambda state: saving.save_tensorboard(job.claim, state.history),
            state=TrainingState(
                warm_start=self.earlier.run if self.earlier else None, trained_since=self.trained_since
            ),
        )
        state = loop.run(recipe.phases, self.checkpoint)
        if loop.xla:
            self._note("XLA compiled the training step.")
        self._warn("slow_input", self._cause_of_waiting(state))
        return state

    def _cause_of_waiting(self, state: TrainingState) -> str | None:
        return explain_wait(state, self.train_feeds, self.modality.slow_decoding_remedy)
