"""Which model a run on photos trains, and at what size, where the settings leave that open. It imports no Keras.

In this order: what its checkpoint was made with, what the model in use is, and the default for its devices.
"""

import contextlib
import json
from dataclasses import replace
from typing import NamedTuple

from shardmill.errors import MissingError
from shardmill.models.recipe import Recipe, choose_recipe
from shardmill.models.registry import spec_named
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.training.checkpoints import TrainingState


class _Architecture(NamedTuple):
    model: str
    image_size: int | None
    note: str | None = None

    def within(self, settings: TrainSettings) -> TrainSettings:
        return settings.model_copy(update={"model": self.model, "image_size": settings.image_size or self.image_size})


def opening_recipe(dataset: DatasetStore, manifest: Manifest, settings: TrainSettings) -> Recipe:
    """The recipe as far as it can be told outside the training process, and without fetching a backbone."""
    usual = choose_recipe(manifest, settings)
    kept = _in_use(dataset, settings, usual) if usual.spec.stores_features else None
    return replace(choose_recipe(manifest, kept.within(settings)), note=kept.note or usual.note) if kept else usual


def settled_recipe(
    dataset: DatasetStore,
    manifest: Manifest,
    settings: TrainSettings,
    *,
    devices: int = 1,
    on_gpu: bool = False,
    resumed: TrainingState | None = None,
) -> Recipe:
    """The recipe that a run trains by, with the defaults of its backbone's family on its devices."""
    usual = choose_recipe(manifest, settings, devices)
    if not usual.spec.stores_features:
        return usual
    if resumed and (model := resumed.model):
        chosen = _Architecture(model, resumed.image_size, f"The model is {model}, which this run began with.")
    else:
        chosen = _in_use(dataset, settings, usual) or _Architecture(usual.model, None)
    spec = spec_named(chosen.model).of_family(chosen.model, on_gpu)
    recipe = choose_recipe(manifest, chosen.within(settings), devices, spec)
    return replace(recipe, note=usual.note if chosen.model == usual.model else chosen.note or usual.note)


def _in_use(dataset: DatasetStore, settings: TrainSettings, usual: Recipe) -> _Architecture | None:
    """That of the promoted model, unless the settings name another, or it is no built-in model of images."""
    run = dataset.run_in_use()
    if run is None or settings.model not in (None, run.model) or spec_named(run.model).reads != "images":
        return None
    size = None
    with contextlib.suppress(MissingError, ValueError, KeyError):  # The file is for users, who may have changed it.
        size = json.loads(dataset.run_folder(run.run).read("config.json"))["train"]["image_size"]
    note = f"The model is {run.model}, like the one in use. --model {usual.model} picks the default for photos."
    return _Architecture(run.model, size, None if run.model == usual.model else note)
