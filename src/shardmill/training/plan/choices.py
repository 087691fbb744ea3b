"""The model, its size and revision, and the metric of a run, where the settings leave those open.

The model is, in this order: what the checkpoint was made with, the backbone of the model in use, and the default for
the run's devices.
"""

import contextlib
import json
from dataclasses import replace
from typing import NamedTuple

from shardmill.errors import ConfigError, MissingError, NoBackboneError
from shardmill.models import encoder_defaults
from shardmill.models.published import at_revision, revision_of
from shardmill.models.specs.registry import spec_named
from shardmill.models.training_setup import TrainingSetup, choose_setup
from shardmill.schema.settings import RetrainSettings, TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.base import MetricChoice
from shardmill.targets.registry import trainable_target_of
from shardmill.training.files.checkpoints import TrainingState


class _Architecture(NamedTuple):
    model: str
    note: str
    image_size: int | None = None
    revision: str | None = None

    def within(self, settings: TrainSettings) -> TrainSettings:
        return settings.model_copy(update={"model": self.model, "image_size": settings.image_size or self.image_size})


def opening_setup(dataset: DatasetStore, manifest: Manifest, settings: TrainSettings) -> TrainingSetup:
    """The setup as far as it can be told outside the training process, and without fetching a backbone."""
    usual = choose_setup(manifest, settings)
    kept = _of_photos_in_use(dataset, settings, usual)
    return replace(choose_setup(manifest, kept.within(settings)), note=kept.note) if kept else usual


def settled_setup(
    dataset: DatasetStore,
    manifest: Manifest,
    settings: TrainSettings,
    *,
    devices: int = 1,
    on_gpu: bool = False,
    resumed: TrainingState | None = None,
) -> TrainingSetup:
    """The setup that a run trains by, with the defaults of its backbone's family on its devices.

    The default batch grows with the devices, but a run keeps the one that it began with.
    """
    usual = choose_setup(manifest, settings, devices)
    if resumed and resumed.model:
        note = f"The model is {resumed.model}, which this run began with."
        chosen = _Architecture(resumed.model, usual.note if resumed.model == usual.model else note)
        chosen = chosen._replace(image_size=resumed.image_size, revision=resumed.revision)
    else:
        chosen = _of_photos_in_use(dataset, settings, usual) or _by_default(dataset, manifest, settings, usual, on_gpu)
    settings = chosen.within(settings)
    if resumed and resumed.batch_size and not choose_setup(manifest, settings).spec.fits_in_one_call:
        settings = settings.model_copy(update={"batch_size": resumed.batch_size})
    setup = replace(choose_setup(manifest, settings, devices, on_gpu), note=chosen.note)
    if not spec_named(chosen.model).stores_features:
        return setup
    run = dataset.run_in_use()
    pinned = chosen.revision or (run.revision if run and run.model == chosen.model and "@" not in run.model else None)
    return replace(setup, revision=revision_of(at_revision(chosen.model, pinned)))


def _by_default(
    dataset: DatasetStore, manifest: Manifest, settings: TrainSettings, usual: TrainingSetup, on_gpu: bool
) -> _Architecture:
    """Texts and recordings get an encoder. Once the model in use has one, no run goes without it unasked."""
    need = None if settings.model else encoder_defaults.need_of(dataset.folder, manifest, settings, usual)
    if need is None:
        return _Architecture(usual.model, usual.note)
    if (run := dataset.run_in_use()) and run.revision and need.suits(at_revision(run.model, run.revision)):
        return _Architecture(run.model, f"The model is {run.model}, like the one in use. --model picks another.")
    if cause := need.why_too_much(on_gpu):
        return _Architecture(usual.model, f"The model is {usual.model}, {need.without}: {cause}")
    try:
        revision = revision_of(need.encoder)
    except NoBackboneError:
        cause = f"{need.encoder} cannot be downloaded. `shardmill train` tries again, as does a retrain on new data."
        return _Architecture(usual.model, f"The model is {usual.model}, {need.without}: {cause}")
    note = f"The model is {need.encoder}, the default for {need.subject}. --model picks another."
    return _Architecture(need.encoder, note, revision=revision)


def _of_photos_in_use(dataset: DatasetStore, settings: TrainSettings, usual: TrainingSetup) -> _Architecture | None:
    """The promoted model's architecture, unless the settings name another, or it is no built-in model of images."""
    run = dataset.run_in_use() if usual.spec.stores_features and usual.inputs.subject == "images" else None
    if run is None or settings.model not in (None, run.model):
        return None
    if (spec := spec_named(run.model)).reads != "images" and not spec.stores_features:
        return None
    size = None
    with contextlib.suppress(MissingError, ValueError, KeyError):  # The file is for users, who may have changed it.
        size = json.loads(dataset.run_folder(run.run).read("config.json"))["train"]["image_size"]
    note = f"The model is {run.model}, like the one in use. --model {usual.model} picks the default for photos."
    return _Architecture(run.model, usual.note if run.model == usual.model else note, size)


def chosen_metric(manifest: Manifest, settings: RetrainSettings) -> MetricChoice:
    """`retrain.metric`, or else the one that suits the version's labels."""
    target = trainable_target_of(manifest, manifest.reference)
    if settings.metric is None:
        return target.suitable_metric(manifest)
    if settings.metric not in target.metrics:
        raise ConfigError(
            f"retrain.metric: {target.task} is scored by {', '.join(target.metrics)}, not {settings.metric}."
        )
    return MetricChoice(settings.metric, "retrain.metric names it")
