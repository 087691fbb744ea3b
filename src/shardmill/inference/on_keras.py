"""A run's model as Keras runs it. Importing this takes seconds, so a model that NumPy can run does without."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import keras

from shardmill.features.backbone import trunk_of
from shardmill.features.store import Embedder, FeatureStore
from shardmill.models.archive import Archive
from shardmill.models.inputs import by_length, fitted_to
from shardmill.models.swaps import Rows
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.training.files.saving import SavedKeras
from shardmill.training.scoring.scorer import Scorer, quickest, scorers_of, scoring_backend
from shardmill.training.scoring.stored_features import features_of_model


class OnKeras:
    """Each part is loaded when first needed, which for the backbone behind stored features may be never."""

    def __init__(self, archive: Archive, config: Config) -> None:
        self.backend, self._saved, self._config = scoring_backend(config), SavedKeras(archive), config
        self._card = archive.card
        self._embedders: dict[str, Embedder] = {}

    @cached_property
    def whole(self) -> keras.Model:
        """The model as it was trained."""
        return self._saved.model(self._config.code_dir)

    @property
    def answering(self) -> keras.Model:
        """What gives the answers: the head, of a model with stored features, and else the whole."""
        return self._saved.head if self._card.features else self.whole

    @cached_property
    def forward(self) -> Callable[[Any], Any]:
        """Runs `answering` on a batch that is fitted to it."""
        return by_length(self.backend.forward(quickest(self.answering, self.backend)), self._card.texts)

    @cached_property
    def embed(self) -> Callable[[Rows], Any]:
        """Runs the backbone on a batch."""
        trunk = trunk_of(self.whole, self._card)
        forward = by_length(self.backend.forward(trunk), self._card.texts)
        return lambda batch: forward(fitted_to(trunk, batch))

    def scorer(self, dataset: DatasetStore, manifest: Manifest, split: str) -> Scorer:
        """Runs the model over a labelled split."""
        return scorers_of(self._saved, dataset, manifest, self._config)(split)

    def stored_features(self, dataset: DatasetStore, manifest: Manifest) -> FeatureStore:
        """The backbone's features for a version, or for some of its shards."""
        if manifest.reference not in self._embedders:
            self._embedders[manifest.reference] = features_of_model(
                self._saved, dataset, manifest, self.backend
            ).embedder
        return FeatureStore(dataset.folder, manifest, self._embedders[manifest.reference])
