"""Open a version's stored features outside a training: those of a saved model, or a dataset's usual ones."""

import keras

from shardmill.features.backbone import BackboneEmbedder, embedder_of, trunk_of
from shardmill.features.store import FeatureStore
from shardmill.feed.images import scaling_for
from shardmill.modalities.registry import modality_of
from shardmill.models.archive import Archive
from shardmill.models.card import Card
from shardmill.models.inputs import FEATURES, named_inputs
from shardmill.models.networks.base import Trunk, TrunkAndHead
from shardmill.models.networks.registry import network_of
from shardmill.models.profile import Profile
from shardmill.models.specs import backbones
from shardmill.models.specs.base import ModelSpec
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.classes import Classes
from shardmill.training.backends.base import Backend
from shardmill.training.files.saving import SavedKeras


def features_of_model(saved: SavedKeras, dataset: DatasetStore, manifest: Manifest, backend: Backend) -> FeatureStore:
    """The features of a model whose card names them. Its trunk is slow to load, so only a new record loads it."""
    card, head = saved.card, saved.head
    assert card.features
    width = (named_inputs(head) or {FEATURES: head.input})[FEATURES].shape[-1]
    embedder = BackboneEmbedder(
        card.features, width, card, manifest, lambda: trunk_of(saved.model(None), card), backend
    )
    return FeatureStore(dataset.folder, manifest, embedder)


def features_of_trunk(
    trunk: keras.Model, card: Card, dataset: DatasetStore, manifest: Manifest, backend: Backend
) -> FeatureStore:
    """The features of a trunk that is at hand."""
    return FeatureStore(dataset.folder, manifest, embedder_of(trunk, card, manifest, backend))


def published_trunk(spec: ModelSpec, card: Card) -> Trunk:
    """A backbone as it is published, with no head."""
    network = network_of(spec, card)
    assert isinstance(network, TrunkAndHead)
    return network.whole_trunk()


def usual_features(dataset: DatasetStore, manifest: Manifest, backend: Backend) -> FeatureStore:
    """A version's features, labelled or not: the promoted model's, or else those of a default run on photos."""
    if (promoted := dataset.promoted()) and (saved := SavedKeras(Archive(dataset.run_folder(promoted)))).card.features:
        return features_of_model(saved, dataset, manifest, backend)
    return features_of_backbone(backbones.DEFAULT_BACKBONE, None, dataset, manifest, backend)


def features_of_backbone(
    name: str, side: int | None, dataset: DatasetStore, manifest: Manifest, backend: Backend
) -> FeatureStore:
    """A backbone's features of a version. No head is built, so the card has two classes whatever the target is."""
    spec = backbones.FrozenBackbone().of_family(name, backend.devices.are_gpus)
    card = Card(
        model=name,
        classes=("0", "1"),
        layout=manifest.layout.model_copy(update={"task": Classes.task}),
        image_shape=modality_of(manifest.layout).image_shape(
            manifest, side or spec.image_size(manifest), spec.channels
        ),
        scaling=scaling_for(manifest),
        profile=Profile(),
        format=manifest.format,
        reading=manifest.reading,
        settings=manifest.settings,
    )
    return features_of_trunk(keras.Model(*published_trunk(spec, card)), card, dataset, manifest, backend)
