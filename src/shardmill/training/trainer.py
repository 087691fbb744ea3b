"""One run, from its start or its checkpoint to a trained model."""

import contextlib
import functools
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import attrs
import keras
import numpy as np

from shardmill.errors import ExportError, TrainingError
from shardmill.execution.progress import log
from shardmill.features.backbone import has_trunk, head_of, trunk_of
from shardmill.features.store import FeatureStore
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.modalities.registry import modality_of
from shardmill.models.any_size import for_default_batches
from shardmill.models.networks.base import Network
from shardmill.models.networks.registry import network_of
from shardmill.models.objectives.base import Objective
from shardmill.models.objectives.registry import objective_of
from shardmill.schema.notice import WarningCode
from shardmill.schema.splits import SPLITS
from shardmill.targets.base import ScoredBatch
from shardmill.targets.registry import trainable_target_of
from shardmill.training.backends.base import Backend
from shardmill.training.backends.criterion import Criterion
from shardmill.training.backends.registry import backend_of
from shardmill.training.files import saving
from shardmill.training.files.checkpoints import Checkpoint, TrainingState, order_of, save_checkpoint
from shardmill.training.fit.batches import LabelledBatch
from shardmill.training.fit.calibration import calibrate, first_calibration, without_validation
from shardmill.training.fit.feeding import Feeding, explain_wait, partitions_for
from shardmill.training.fit.head import HeadFeeding, fit_head, standardise
from shardmill.training.fit.loop import Loop
from shardmill.training.fit.one_call import fit_in_one_call, rows_to_fit
from shardmill.training.fit.own_criterion import OwnCriterion
from shardmill.training.fit.precision import dtype_policy, wants_xla
from shardmill.training.plan.job import Notes, TrainedModel, TrainingJob, TriedModel
from shardmill.training.scoring.held_out import held_out
from shardmill.training.scoring.scorer import Scorer, feed_for, gathered, quickest
from shardmill.training.scoring.spread_features import compute_features
from shardmill.training.scoring.stored_features import features_of_trunk, published_trunk
from shardmill.training.start.new_card import new_card
from shardmill.training.start.starting_point import StartingPoint


def train_model(job: TrainingJob) -> TrainedModel:
    """Train from the start or from a checkpoint, and save the model."""
    training = _Training(job, backend_of(job.config.train, job.hosts))
    with _lack_of_memory_explained(training):
        return training.run()


def try_model(job: TrainingJob) -> TriedModel:
    """Train a model that is not kept, and score it."""
    training = _Training(job, backend_of(job.config.train))
    with _lack_of_memory_explained(training):
        return training.try_out()


@contextlib.contextmanager
def _lack_of_memory_explained(training: "_Training") -> Iterator[None]:
    backend = training.backend
    try:
        yield
    except Exception as error:
        if not any(isinstance(one, MemoryError) or backend.is_out_of_memory(one) for one in (error, error.__cause__)):
            raise
        raise TrainingError(
            f"Training ran out of memory with a batch size of {training.job.setup.batch_size}. "
            "Lower train.batch_size, or for images train.image_size."
        ) from error


class _Training:
    """The steps of one run, and the notes that they leave for its report."""

    def __init__(self, job: TrainingJob, backend: Backend) -> None:
        self.job, self.settings, self.backend = job, job.settings, backend
        self.modality, self.target = modality_of(job.manifest.layout), trainable_target_of(job.manifest)
        self.notes = Notes()
        self.devices = backend.devices
        log.info("Training on the %s.", self.devices.name)
        self.notes.warn(WarningCode.UNUSED_GPU, self.devices.warning)
        self.start = StartingPoint(job, self.devices, self.notes)
        self.job = self.start.job
        self.card, self.new_leaks = new_card(self.job, self.start.earlier, self.notes)
        self.calibration = first_calibration(self.job)
        self.features: FeatureStore | None = None
        self.cross_validated: ScoredBatch | None = None

    @property
    def _device_batch(self) -> int:
        return max(1, self.job.setup.batch_size // self.devices.count)

    def run(self) -> TrainedModel:
        model, state = self._fitted_in_one_call() if self.job.setup.spec.fits_in_one_call else self._trained()
        files = self._save(model, state) if self.backend.hosts.leads else []
        return TrainedModel(
            job=self.job,
            state=state,
            device=self.devices.name,
            device_batch=self._device_batch,
            trained_since=self.start.trained_since,
            notes=tuple(self.notes.lines),
            warnings=tuple(self.notes.warnings),
            files=tuple(files),
            embedded=self.features.embedded if self.features else 0,
            decision=self.card.decision,
            new_leaks=self.new_leaks,
            awaits_export=self.backend.hosts.leads and not self.backend.can_export,
        )

    def try_out(self) -> TriedModel:
        model, _ = self._fitted_in_one_call() if self.job.setup.spec.fits_in_one_call else self._trained()
        usable, crossed = self._held_out(), self.cross_validated
        return TriedModel(
            setup=self.job.setup,
            profile=self.card.profile,
            validation=None
            if usable is None
            else self._scorer(model, is_finished=True).predictions(self.calibration).among(usable),
            cross_validated=gathered(iter([crossed]), self.card, self.job.manifest, None) if crossed else None,
            embedded=self.features.embedded if self.features else 0,
        )

    def _trained(self) -> tuple[keras.Model, TrainingState]:
        job, policy = self.job, dtype_policy(self.job, self.devices, self.notes)
        with self.backend.scope():
            network, model = self._build(policy)
        if self.start.earlier:
            known = self.start.earlier.card.classes_as_in(job.manifest)
            self.start.earlier.copy_into(model, self.card.classes, known, network.output_layers)
        if job.setup.spec.stores_features:
            self._prepare_head(network, model, policy)
        state = self._fit(network, model)
        return self._plain(model, policy) if self.backend.hosts.leads else model, state

    def _fitted_in_one_call(self) -> tuple[keras.Model, TrainingState]:
        job, setup, usable, started = self.job, self.job.setup, self._held_out(), time.perf_counter()
        trunk = published_trunk(setup.spec.backbone, self.card) if setup.spec.backbone else None
        if trunk:
            self._embed(keras.Model(*trunk))
        state = self._first_state(None)
        checkpoint = self.start.checkpoint or Checkpoint(state, [], [], [])
        data = rows_to_fit(job, self.card, self.features or self._feed, usable, self.notes)
        model, note, self.cross_validated = fit_in_one_call(job, self.card, data._replace(trunk=trunk), checkpoint)
        self.notes.add(note)
        if not has_trunk(model):
            self.card = self.card.model_copy(update={"features": None})
        if self.target.rates_each_class:
            self._calibrate(self._scorer(model, is_finished=True).batches() if usable is not None else (), usable)
        return model, state.model_copy(update={"seconds": time.perf_counter() - started})

    def _first_state(self, partitions: int | None) -> TrainingState:
        setup = self.job.setup
        return TrainingState(
            warm_start=self.start.earlier.run if self.start.earlier else None,
            trained_since=self.start.trained_since,
            batch_size=setup.batch_size,
            partitions=partitions,
            order=order_of(partitions),
            model=setup.model,
            revision=setup.revision,
            image_size=setup.image_size,
            features=self.features.embedder.key if self.features else None,
        )

    def _plain(self, model: keras.Model, policy: str) -> keras.Model:
        """The model in float32 and on one device, as it runs on any machine."""
        if policy == "float32" and self.devices.count == 1:
            return model
        _, plain = self._build("float32")
        plain.set_weights(model.get_weights())
        return plain

    def _embed(self, trunk: keras.Model) -> FeatureStore:
        """Have the backbone's features in the store."""
        job = self.job
        self.features = store = features_of_trunk(trunk, self.card, job.dataset, job.manifest, self.backend)
        if not self.settings.unfreeze:
            self.card = self.card.model_copy(update={"features": store.embedder.key})
        if self.start.checkpoint and self.start.checkpoint.state.features != store.embedder.key:
            log.warning("The backbone has changed since the checkpoint, so training starts over.")
            self.start.start_over()
        splits = SPLITS if self.card.features else ["train"]
        compute_features(store, splits, job.config, self.backend, (job.hosts.index, job.hosts.count))
        return store

    def _prepare_head(self, network: Network, model: keras.Model, policy: str) -> None:
        """Store the backbone's features, and standardise a new head by them.

        If the epochs go through the backbone, the head is fitted first.
        """
        job, head = self.job, head_of(model, self.card)
        store = self._embed(trunk_of(self._plain(model, policy), self.card))
        if not (self.start.checkpoint or self.start.earlier):
            standardise(head, store)
        if job.setup.head_schedule:
            self.notes.add("The head is first fitted on stored features. The epochs then go through the backbone.")
            if not self.start.checkpoint:
                fit_head(job, network, head, self._objective(), store, job.setup.head_schedule, self.backend)

    def _save(self, model: keras.Model, state: TrainingState) -> list[str]:
        if self.calibration:
            model = self._objective().calibrated(model, self.calibration)
        files = saving.save_model(self.job.claim, for_default_batches(model, self.card, self.job.manifest), self.card)
        if self.backend.can_export:
            from shardmill.training.export.saved_model import export_model

            try:
                files += export_model(self.job.claim, model, self.card)
            except ExportError as error:
                self.notes.warn(WarningCode.NO_SAVED_MODEL, f"The SavedModel was left out. {error}")
        return files + saving.save_tensorboard(self.job.claim, state.history)

    def _feed(self, request: Request) -> Feed:
        return feed_for(self.card, self.job.dataset.folder, self.job.manifest, request, self.job.config)

    def _feeding(self, partitions: int | None) -> Feeding:
        setup, hosts = self.job.setup, self.job.hosts
        request = Request(
            "train",
            setup.batch_size,
            shuffle=True,
            seed=self.settings.seed,
            epochs=setup.schedule.epochs,
            augment=setup.augment,
            partitions=partitions,
        )
        feeding = Feeding(request, hosts, self._feed)
        if not feeding.is_shared_out:
            self.notes.warn(
                WarningCode.SLOW_INPUT,
                f"Each host reads all the records, since {hosts.count} hosts do not divide both the batch of "
                f"{setup.batch_size} and the run's {partitions or 1} partitions.",
            )
        return feeding

    def _first_batch(self) -> LabelledBatch:
        batch: LabelledBatch = next(self._feed(Request("train", self._device_batch, shuffle=True)).batches())
        return batch

    def _build(self, policy: str) -> tuple[Network, keras.Model]:
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(self.settings.seed)
        try:
            network = network_of(self.job.setup.spec, self.card)
            return network, network.build(lambda: self._first_batch()[0], self.job.config.code_dir)
        finally:
            keras.config.set_dtype_policy("float32")

    def _objective(self) -> Objective:
        return objective_of(self.card, self.target.loss_weights(self.job.manifest, self.settings))

    def _criterion(self, network: Network, model: keras.Model) -> Criterion:
        job, objective = self.job, self._objective()
        if network.compiled is None:
            return Criterion(model, objective)
        own = OwnCriterion(model, objective, network.compiled, self._first_batch(), pads=self.devices.count > 1)
        self.notes.add("The model is compiled, so it trains with its own loss, optimiser and metrics.")
        for part in own.ignored:
            self.notes.warn(WarningCode.UNUSED_SETTING, f"{job.setup.model} trains without {part}.")
        if own.optimizer:
            rate = float(f"{keras.ops.convert_to_numpy(own.optimizer.learning_rate):g}")
            if self.settings.learning_rate not in (None, rate):
                self.notes.unused("learning_rate", f"{job.setup.model} is compiled with an optimiser of its own")
            schedule = replace(job.setup.schedule, learning_rate=rate or job.setup.schedule.learning_rate)
            self.job = attrs.evolve(job, setup=replace(job.setup, schedule=schedule))
        return own

    def _held_out(self) -> np.ndarray | None:
        """The validation records that can tell the best epoch, if any can."""
        job = self.job
        held = held_out(job.dataset, job.manifest, "validation", self.start.trained_since)
        if held.no_score:
            return None
        if reason := self.target.why_no_best_epoch(job.manifest):
            if not job.setup.spec.fits_in_one_call:
                self.notes.add(f"{reason}, so they cannot tell the best epoch, and the last is kept.")
            return None
        return held.usable

    def _validator(self, model: keras.Model) -> Scorer:
        """Validation runs on one device."""
        return Scorer(model, self.card, self._feed(Request("validation", self._device_batch)), self.backend)

    def _scorer(self, model: keras.Model, is_finished: bool = False) -> Scorer:
        """A model that `is_finished` has weights that no longer change, and may run in another form."""
        features = self.features if self.card.features else None
        model = head_of(model, self.card) if features else model
        model = quickest(model, self.backend) if is_finished else model
        if features:
            return Scorer.of_head(model, self.card, features, "validation", self.backend)
        return self._validator(model)

    def _calibrate(self, batches: Iterable[ScoredBatch], usable: np.ndarray | None) -> None:
        if usable is None:
            self.notes.add("The probabilities are not calibrated, for lack of validation records.")
            decision = without_validation(self.job, self.card.decision)
        else:
            self.calibration, decision = calibrate(self.job, self.card.decision, batches, usable)
            self.notes.add(f"The probabilities are calibrated on {usable.sum():,} validation records.")
        self.card = self.card.model_copy(update={"decision": decision})

    def _fit(self, network: Network, model: keras.Model) -> TrainingState:
        trained = head_of(model, self.card) if self.job.setup.trains_head_alone else model
        criterion = self._criterion(network, trained)
        job, setup, features = self.job, self.job.setup, self.features
        feeding: Feeding | HeadFeeding
        if features and setup.trains_head_alone:
            partitions, feeding = None, HeadFeeding(job, trained, features, setup.schedule.epochs)
            common = feeding.common_shape()
        else:
            partitions = (
                self.start.checkpoint.state.partitions if self.start.checkpoint else partitions_for(job.hosts.count)
            )
            feeding = self._feeding(partitions)
            common = feeding.common_shape(self._first_batch)
        loop = Loop(
            criterion=criterion,
            network=network,
            schedule=setup.schedule,
            backend=self.backend,
            xla=wants_xla(job, self.backend, self.notes),
            steps=feeding.steps,
            batches=feeding.batches,
            common=common,
            metric=job.metric.name,
            best_by=job.best_by,
            save=(lambda checkpoint: None) if job.trial else functools.partial(save_checkpoint, job.claim),
            checkpoint_seconds=self.settings.checkpoint_seconds,
            after_epoch=lambda state: None if job.trial else saving.save_tensorboard(job.claim, state.history),
            state=self._first_state(partitions),
        )
        if (usable := self._held_out()) is not None:
            scorer = self._scorer(model)
            loop.validate = lambda: scorer.predictions(self.calibration).among(usable)
            if isinstance(criterion, OwnCriterion) and criterion.metrics:
                raw = self._validator(criterion.raw)
                loop.more_validation = lambda: criterion.metrics_on(raw.batches(), usable)
        state = loop.run(setup.phases, self.start.checkpoint)
        if self.target.rates_each_class and self.backend.hosts.leads:
            self._calibrate(scorer.batches() if usable is not None else (), usable)
        if loop.xla:
            self.notes.add("XLA compiled the training step.")
        if isinstance(feeding, Feeding):
            self.notes.warn(
                WarningCode.SLOW_INPUT, explain_wait(state, feeding.feeds, self.modality.slow_decoding_remedy)
            )
        return state
