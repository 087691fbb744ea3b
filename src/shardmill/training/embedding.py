"""Open a version's stored features outside a training: those of a saved model, or a dataset's usual ones."""

import functools

import keras

from shardmill.features.backbone import BackboneEmbedder, embedder_of, trunk_of
from shardmill.features.store import FeatureStore
from shardmill.models import frozen
from shardmill.models.networks.vit import transformer_features
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.training.backends.base import Backend
from shardmill.training.saving import SavedKeras


def features_of_model(saved: SavedKeras, dataset: DatasetStore, manifest: Manifest, backend: Backend) -> FeatureStore:
    """For a model whose card names its `features`. Its trunk is slow to load, so only a new record loads it."""
    card = saved.card
    assert card.features and card.image_shape
    trunk = functools.cache(lambda: backend.forward(trunk_of(saved.model(None))))
    embedder = BackboneEmbedder(
        key=card.features,
        width=saved.head.input.shape[-1],
        shape=card.image_shape,
        scaling=card.scaling,
        forward=lambda images: trunk()(images),
        on_gpu=backend.devices.are_gpus,
    )
    return FeatureStore(dataset.folder, manifest, embedder)


def usual_features(dataset: DatasetStore, manifest: Manifest, backend: Backend) -> FeatureStore:
    """For a version of images, labelled or not: the promoted model's features, or else those of a default run."""
    if (promoted := dataset.promoted()) and (saved := SavedKeras(dataset.run_folder(promoted))).card.features:
        return features_of_model(saved, dataset, manifest, backend)
    on_gpu = backend.devices.are_gpus
    side = frozen.FrozenBackbone().of_family(frozen.DEFAULT_BACKBONE, on_gpu).image_size(manifest)
    image = keras.Input((side, side, 3), dtype="uint8")
    trunk = keras.Model(image, transformer_features(frozen.DEFAULT_BACKBONE, image))
    return FeatureStore(dataset.folder, manifest, embedder_of(trunk, backend.forward(trunk), "cover", on_gpu))
