"""One run, from its start or its checkpoint to a trained model."""

import functools
from dataclasses import replace

import attrs
import keras
import numpy as np

from shardmill.errors import ExportError, TrainingError
from shardmill.execution.progress import log
from shardmill.features.backbone import embedder_of, head_of, trunk_of
from shardmill.features.store import FeatureStore
from shardmill.feed.feed import Feed
from shardmill.feed.images import large_batches, scaling_for
from shardmill.feed.request import Request
from shardmill.modalities.audio import cut_recordings
from shardmill.modalities.base import AudioShape
from shardmill.modalities.registry import modality_of
from shardmill.models.any_size import for_default_batches
from shardmill.models.card import Card
from shardmill.models.leaks import label_leaks
from shardmill.models.networks.base import Network, network_of
from shardmill.models.objectives.base import Objective, objective_of
from shardmill.models.profile import learn_profile, train_sample
from shardmill.models.unused import unused_setting, unused_settings
from shardmill.schema.notice import Notice
from shardmill.schema.splits import SPLITS
from shardmill.targets.registry import trainable_target_of
from shardmill.training import saving
from shardmill.training.architecture import settled_recipe
from shardmill.training.backends.base import Backend, backend_of
from shardmill.training.batches import Labelled
from shardmill.training.checkpoints import TrainingState, clear_checkpoints, load_checkpoint, order_of, save_checkpoint
from shardmill.training.compiled import OwnCriterion
from shardmill.training.criterion import Criterion
from shardmill.training.feeding import Feeding, partitions_for
from shardmill.training.head import HeadFeeding, fit_head, standardise
from shardmill.training.held_out import held_out
from shardmill.training.jobs import TrainedModel, TrainingJob
from shardmill.training.loop import Loop
from shardmill.training.scorer import HeadScorer, Scorer, feed_for
from shardmill.training.waiting import explain_wait
from shardmill.training.warm_start import WarmStart, load_warm_start


def train_model(job: TrainingJob) -> TrainedModel:
    """Train from the start or from a checkpoint, and save the model."""
    backend = backend_of(job.config.train, job.hosts)
    training = _Training(job, backend)
    try:
        return training.run()
    except Exception as error:
        if not any(isinstance(one, MemoryError) or backend.is_out_of_memory(one) for one in (error, error.__cause__)):
            raise
        raise TrainingError(
            f"Training ran out of memory with a batch size of {training.job.recipe.batch_size}. "
            "Lower train.batch_size, or for images train.image_size."
        ) from error


class _Training:
    """The steps of one run, and the notes that they leave for its report."""

    def __init__(self, job: TrainingJob, backend: Backend) -> None:
        self.job, self.settings, self.backend = job, job.settings, backend
        self.modality, self.target = modality_of(job.manifest.layout), trainable_target_of(job.manifest)
        self.notes = [job.recipe.note]
        self.warnings: list[Notice] = []
        self.devices = backend.devices
        log.info("Training on the %s.", self.devices.name)
        self._warn("unused_gpu", self.devices.warning)
        self.checkpoint = load_checkpoint(job.folder)
        self._choose_recipe()
        for notice in unused_settings(job.manifest, self.settings, self.job.recipe):
            self._warn(notice.code, notice.message)
        if not self.job.recipe.image_size:
            self._warn("large_batches", large_batches(job.manifest, self.job.recipe.batch_size, "train.image_size"))
        if job.metric.because:
            self._note(f"The best epoch and the verdict go by {job.metric.name}, since {job.metric.because}.")
        if self.settings.class_weights != job.config.train.class_weights:
            self._note(
                "Each class weighs the same in training, so rare ones get higher probabilities than their shares. "
                "train.class_weights={} turns that off."
            )
        self.earlier = self._warm_start()
        self.trained_since = self._trained_since()
        self.card = self._card()
        self.features: FeatureStore | None = None

    @property
    def _device_batch(self) -> int:
        return max(1, self.job.recipe.batch_size // self.devices.count)

    def run(self) -> TrainedModel:
        job, policy = self.job, self._policy()
        with self.backend.scope():
            network, model = self._build(policy)
        if self.earlier:
            known = self.earlier.card.classes_as_in(job.manifest)
            self.earlier.copy_into(model, self.card.classes, known, network.output_layers)
        if job.recipe.spec.stores_features:
            self._prepare_head(network, model, policy)
        state = self._fit(network, model)
        files = self._save(model, policy, state) if self.backend.hosts.leads else []
        return TrainedModel(
            job=self.job,
            state=state,
            device=self.devices.name,
            device_batch=self._device_batch,
            trained_since=self.trained_since,
            notes=tuple(self.notes),
            warnings=tuple(self.warnings),
            files=tuple(files),
            embedded=self.features.embedded if self.features else 0,
        )

    def _plain(self, model: keras.Model, policy: str) -> keras.Model:
        """The model in float32 and on one device, as it runs on any machine."""
        if policy == "float32" and self.devices.count == 1:
            return model
        _, plain = self._build("float32")
        plain.set_weights(model.get_weights())
        return plain

    def _prepare_head(self, network: Network, model: keras.Model, policy: str) -> None:
        """Have the backbone's features in the store. If the epochs go through the backbone, fit the head first."""
        job, head = self.job, head_of(model)
        trunk = trunk_of(self._plain(model, policy))
        embedder = embedder_of(trunk, self.backend.forward(trunk), self.card.scaling, self.devices.are_gpus)
        store = FeatureStore(job.dataset.folder, job.manifest, embedder)
        self.features = store
        if not self.settings.unfreeze:
            self.card = self.card.model_copy(update={"features": store.embedder.key})
        if self.checkpoint and self.checkpoint.state.features != store.embedder.key:
            log.warning("The backbone has changed since the checkpoint, so training starts over.")
            if job.hosts.leads:
                clear_checkpoints(job.folder)
            self.checkpoint = None
        store.compute(SPLITS if self.card.features else ["train"], (job.hosts.index, job.hosts.count))
        if not (self.checkpoint or self.earlier):
            standardise(head, store)
        if job.recipe.head_schedule:
            self._note("The head is first fitted on stored features. The epochs then go through the backbone.")
            if not self.checkpoint:
                fit_head(job, network, head, self._objective(), store, job.recipe.head_schedule, self.backend)

    def _save(self, model: keras.Model, policy: str, state: TrainingState) -> list[str]:
        model = self._plain(model, policy)
        files = saving.save_model(self.job.claim, for_default_batches(model, self.card, self.job.manifest), self.card)
        if keras.config.backend() == "tensorflow":
            from shardmill.training.export.saved_model import export_model

            try:
                files += export_model(self.job.claim, model, self.card)
            except ExportError as error:
                self._warn("no_saved_model", f"The SavedModel was left out. {error}")
        return files + saving.save_tensorboard(self.job.claim, state.history)

    def _choose_recipe(self) -> None:
        """The default batch grows with the devices, but a run keeps the one that it began with."""
        settings, devices = self.job.config.train, self.devices.count
        if self.checkpoint:  # In format 1, it did not grow.
            settings = settings.model_copy(
                update={"batch_size": self.checkpoint.state.batch_size or settings.batch_size}
            )
            devices = 1
        resumed = self.checkpoint.state if self.checkpoint else None
        recipe = settled_recipe(
            self.job.dataset,
            self.job.manifest,
            settings,
            devices=devices,
            on_gpu=self.devices.are_gpus,
            resumed=resumed,
        )
        if recipe.note != self.job.recipe.note:
            self.notes[0] = recipe.note
            log.info("%s", recipe.note)
        if recipe.batch_size != self.job.recipe.batch_size:
            self._note(f"A batch has {recipe.batch_size:,} records, over all devices.")
        self.job = attrs.evolve(self.job, recipe=recipe)

    def _note(self, note: str) -> None:
        self.notes.append(note)
        log.info("%s", note)

    def _warn(self, code: str, message: str | None) -> None:
        if message:
            self.notes.append(message)
            self.warnings.append(Notice(code=code, message=message))
            log.warning("%s", message)

    def _unused(self, key: str, reason: str) -> None:
        notice = unused_setting(key, reason)
        self._warn(notice.code, notice.message)

    def _warm_start(self) -> WarmStart | None:
        """A resumed run goes on from the model that it began with, even if another is in use by now."""
        job, earlier = self.job, None
        if self.checkpoint and self.checkpoint.state.trained_since is not None:
            if (began_with := self.checkpoint.state.warm_start) is None:
                return None
            if (earlier := load_warm_start(job, began_with)) is None:
                log.warning("%s, which the checkpoint started from, is gone, so training starts over.", began_with)
                if job.hosts.leads:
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

    def _feeding(self, partitions: int | None) -> Feeding:
        recipe, hosts = self.job.recipe, self.job.hosts
        request = Request(
            "train",
            recipe.batch_size,
            shuffle=True,
            seed=self.settings.seed,
            epochs=recipe.schedule.epochs,
            augment=recipe.augment,
            partitions=partitions,
        )
        feeding = Feeding(request, hosts, self._feed)
        if not feeding.is_shared_out:
            self._warn(
                "slow_input",
                f"Each host reads all the records, since {hosts.count} hosts do not divide both the batch of "
                f"{recipe.batch_size} and the run's {partitions or 1} partitions.",
            )
        return feeding

    def _first_batch(self) -> Labelled:
        batch: Labelled = next(self._feed(Request("train", self._device_batch, shuffle=True)).batches())
        return batch

    def _build(self, policy: str) -> tuple[Network, keras.Model]:
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(self.settings.seed)
        try:
            network = network_of(self.job.recipe.spec, self.card)
            return network, network.build(lambda: self._first_batch()[0], self.job.config.code_dir)
        finally:
            keras.config.set_dtype_policy("float32")

    def _policy(self) -> str:
        wanted = self.settings.mixed_precision
        if self.job.recipe.trains_head_alone:
            return "float32"
        if self.modality.numeric and (self.devices.fast_half if wanted is None else wanted):
            self._note(f"It trains in {self.devices.half}.")
            return self.devices.half
        return "float32"

    def _wants_xla(self) -> bool:
        if self.backend.compiles_always:
            if self.settings.xla is False:
                self._unused("xla", f"{self.settings.backend} always compiles with it")
            return True
        if self.devices.count > 1:
            if self.settings.xla:
                self._unused("xla", "several devices train without it")
            return False
        if self.settings.xla is not None:
            return self.settings.xla
        return self.modality.numeric and self.devices.are_gpus

    def _objective(self) -> Objective:
        return objective_of(self.card, self.target.loss_weights(self.job.manifest, self.settings))

    def _criterion(self, network: Network, model: keras.Model) -> Criterion:
        job, objective = self.job, self._objective()
        if network.compiled is None:
            return Criterion(model, objective)
        if self.checkpoint and self.checkpoint.state.batch_size is None:
            self._note("The run began before a model's own loss and optimiser were used, and goes on without them.")
            return Criterion(model, objective)
        own = OwnCriterion(model, objective, network.compiled, self._first_batch(), pads=self.devices.count > 1)
        self._note("The model is compiled, so it trains with its own loss, optimiser and metrics.")
        for part in own.ignored:
            self._warn("unused_setting", f"{job.recipe.model} trains without {part}.")
        if own.optimizer:
            rate = float(f"{keras.ops.convert_to_numpy(own.optimizer.learning_rate):g}")
            if self.settings.learning_rate not in (None, rate):
                self._unused("learning_rate", f"{job.recipe.model} is compiled with an optimiser of its own")
            schedule = replace(job.recipe.schedule, learning_rate=rate or job.recipe.schedule.learning_rate)
            self.job = attrs.evolve(job, recipe=replace(job.recipe, schedule=schedule))
        return own

    def _held_out(self) -> np.ndarray | None:
        """The validation records that can tell the best epoch, if any can."""
        job = self.job
        held = held_out(job.dataset, job.manifest, "validation", self.trained_since)
        if held.no_score:
            return None
        if reason := self.target.why_no_best_epoch(job.manifest):
            self._note(f"{reason}, so they cannot tell the best epoch, and the last is kept.")
            return None
        return held.usable

    def _validator(self, model: keras.Model) -> Scorer:
        """Validation runs on one device."""
        return Scorer(model, self.card, self._feed(Request("validation", self._device_batch)), self.backend)

    def _fit(self, network: Network, model: keras.Model) -> TrainingState:
        criterion = self._criterion(network, head_of(model) if self.job.recipe.trains_head_alone else model)
        job, recipe, features = self.job, self.job.recipe, self.features
        feeding: Feeding | HeadFeeding
        if features and recipe.trains_head_alone:
            partitions, feeding = None, HeadFeeding(job, features, recipe.schedule.epochs)
            common = feeding.common_shape()
        else:
            partitions = self.checkpoint.state.partitions if self.checkpoint else partitions_for(job.hosts.count)
            feeding = self._feeding(partitions)
            common = feeding.common_shape(self._first_batch)
        loop = Loop(
            criterion=criterion,
            network=network,
            schedule=recipe.schedule,
            backend=self.backend,
            xla=self._wants_xla(),
            steps=feeding.steps,
            batches=feeding.batches,
            common=common,
            metric=job.metric.name,
            save=functools.partial(save_checkpoint, job.claim),
            checkpoint_seconds=self.settings.checkpoint_seconds,
            after_epoch=lambda state: saving.save_tensorboard(job.claim, state.history),
            state=TrainingState(
                warm_start=self.earlier.run if self.earlier else None,
                trained_since=self.trained_since,
                batch_size=recipe.batch_size,
                partitions=partitions,
                order=order_of(partitions),
                model=recipe.model,
                image_size=recipe.image_size,
                features=features.embedder.key if features else None,
            ),
        )
        if (usable := self._held_out()) is not None:
            scorer = (
                HeadScorer(head_of(model), self.card, features, "validation", self.backend)
                if features and self.card.features
                else self._validator(model)
            )
            loop.validate = lambda: scorer.predictions().among(usable)
            if isinstance(criterion, OwnCriterion) and criterion.metrics:
                raw = self._validator(criterion.raw)
                loop.more_validation = lambda: criterion.metrics_on(raw.batches(), usable)
        state = loop.run(recipe.phases, self.checkpoint)
        if loop.xla:
            self._note("XLA compiled the training step.")
        if isinstance(feeding, Feeding):
            self._warn("slow_input", explain_wait(state, feeding.feeds, self.modality.slow_decoding_remedy))
        return state
