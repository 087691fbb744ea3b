"""Which model a run trains, at what size and revision, where the settings leave that open. It imports no Keras.

In this order: what its checkpoint was made with, the backbone of the model in use, and the default for its devices.
"""

import contextlib
import json
from dataclasses import replace
from typing import NamedTuple

from shardmill.errors import MissingError, NoBackboneError
from shardmill.models import encoder_defaults
from shardmill.models.published import at_revision, revision_of
from shardmill.models.recipe import Recipe, choose_recipe
from shardmill.models.registry import spec_named
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.training.checkpoints import TrainingState


class _Architecture(NamedTuple):
    model: str
    note: str
    image_size: int | None = None
    revision: str | None = None

    def within(self, settings: TrainSettings) -> TrainSettings:
        return settings.model_copy(update={"model": self.model, "image_size": settings.image_size or self.image_size})


def opening_recipe(dataset: DatasetStore, manifest: Manifest, settings: TrainSettings) -> Recipe:
    """The recipe as far as it can be told outside the training process, and without fetching a backbone."""
    usual = choose_recipe(manifest, settings)
    kept = _of_photos_in_use(dataset, settings, usual)
    return replace(choose_recipe(manifest, kept.within(settings)), note=kept.note) if kept else usual


def settled_recipe(
    dataset: DatasetStore,
    manifest: Manifest,
    settings: TrainSettings,
    *,
    devices: int = 1,
    on_gpu: bool = False,
    resumed: TrainingState | None = None,
) -> Recipe:
    """The recipe that a run trains by, with the defaults of its backbone's family on its devices.

    The default batch grows with the devices, but a run keeps the one that it began with.
    """
    usual = choose_recipe(manifest, settings, devices)
    if resumed and resumed.model:
        note = f"The model is {resumed.model}, which this run began with."
        chosen = _Architecture(resumed.model, usual.note if resumed.model == usual.model else note)
        chosen = chosen._replace(image_size=resumed.image_size, revision=resumed.revision)
    else:
        chosen = _of_photos_in_use(dataset, settings, usual) or _by_default(dataset, manifest, settings, usual, on_gpu)
    settings = chosen.within(settings)
    if resumed and resumed.batch_size and not choose_recipe(manifest, settings).spec.fits_in_one_call:
        settings = settings.model_copy(update={"batch_size": resumed.batch_size})
    recipe = replace(choose_recipe(manifest, settings, devices, on_gpu), note=chosen.note)
    if not spec_named(chosen.model).stores_features:
        return recipe
    run = dataset.run_in_use()
    pinned = chosen.revision or (run.revision if run and run.model == chosen.model and "@" not in run.model else None)
    return replace(recipe, revision=revision_of(at_revision(chosen.model, pinned)))


def _by_default(
    dataset: DatasetStore, manifest: Manifest, settings: TrainSettings, usual: Recipe, on_gpu: bool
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


def _of_photos_in_use(dataset: DatasetStore, settings: TrainSettings, usual: Recipe) -> _Architecture | None:
    """That of the promoted model, unless the settings name another, or it is no built-in model of images."""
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
