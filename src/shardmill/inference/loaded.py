"""A run's model in this process, and the ways to put items through it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import keras
import numpy as np

from shardmill.errors import ConfigError, MissingError
from shardmill.evaluation.guess import NO_BETTER_THAN_GUESS
from shardmill.features.backbone import head_of, trunk_of
from shardmill.inference.items import Items
from shardmill.inference.reasons import Explainer, usual_records
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.batches import raw_batches
from shardmill.models.inputs import FEATURES, by_length, fitted_to, named_inputs
from shardmill.models.leaks import is_of_read_column
from shardmill.models.swaps import Rows
from shardmill.schema.settings import Config
from shardmill.storage.store import DatasetStore
from shardmill.training.saving import SavedKeras
from shardmill.training.scorer import scoring_backend


class LoadedRun:
    """A run's model. Its network is loaded when first needed, which for stored features may be never."""

    def __init__(self, dataset: DatasetStore, run: str, config: Config) -> None:
        self.dataset, self.run, self.config = dataset, run, config
        self.backend, self.saved = scoring_backend(config), SavedKeras(dataset.run_folder(run))
        self.card = self.saved.card
        finished = dataset.run(run)
        if finished is None:
            raise MissingError(f"{dataset.run_folder(run).url()} is gone.")
        self.version = dataset.manifest(finished.version)
        self._importance = finished.importance
        self.warnings = [one for one in finished.warnings if one.code == NO_BETTER_THAN_GUESS or is_of_read_column(one)]

    @cached_property
    def network(self) -> keras.Model:
        """The whole model, as it was trained."""
        return self.saved.model(self.config.code_dir)

    @cached_property
    def features(self) -> frozenset[str]:
        """The columns and further files that it reads."""
        card = self.card
        if card.inputs.is_single:
            return frozenset()
        names = [*(named_inputs(self.saved.head if card.features else self.network) or ()), *card.beside]
        return frozenset(name.removesuffix(MISSING_SUFFIX) for name in [*names, *card.trunk_inputs])

    @cached_property
    def _forward(self) -> Callable[[Any], Any]:
        return by_length(self.backend.forward(self.network), self.card.texts)

    def batches(self, items: Items) -> Iterator[dict[str, Any]]:
        """The items as the model's inputs."""
        names = {*self.card.inputs.files, *(feature.name for feature in items.columns)}
        layout = items.layout.model_copy(update={"body": items.columns})
        return raw_batches(self.card, self.version, items.table, layout, names)

    def outputs(self, items: Items) -> Iterator[Any]:
        """What the network gives for each batch of the items."""
        return (self._forward(fitted_to(self.network, batch)) for batch in self.batches(items))

    @cached_property
    def explainer(self) -> Explainer:
        """It asks the head alone, where there is one, so that no file or text is embedded many times."""
        card = self.card
        if card.inputs.is_single or (card.inputs.files and not card.features):
            raise ConfigError(
                f"--explain is for models of tables, and of columns beside a frozen backbone. {self.run} is neither."
            )
        records = usual_records(self.dataset.folder, self.version)
        batches = raw_batches(card, self.version, records, card.layout, {*self.features, *card.inputs.files})
        forward = by_length(self.backend.forward(self._explained), card.texts)
        return Explainer(card, forward, self.as_explained(batches), self._importance)

    def as_explained(self, batches: Iterable[Rows]) -> Rows:
        """Some batches end to end, as the explainer takes them."""
        parts = [batch | {FEATURES: self._embed(batch)} if self.card.features else batch for batch in batches]
        names = named_inputs(self._explained)
        fitted = [fitted_to(self._explained, part) for part in parts] if names else parts
        return {name: np.concatenate([part[name] for part in fitted]) for name in names or [FEATURES]}

    @cached_property
    def _explained(self) -> keras.Model:
        return head_of(self.network, self.card) if self.card.features else self.network

    @cached_property
    def _embed(self) -> Callable[[Rows], Any]:
        trunk = trunk_of(self.network, self.card)
        forward = by_length(self.backend.forward(trunk), self.card.texts)
        return lambda batch: forward(fitted_to(trunk, batch))
