"""A run's model in this process, and the ways to put items through it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import keras
import numpy as np

from shardmill.errors import ConfigError, DataError, MissingError
from shardmill.features.backbone import trunk_of
from shardmill.feed.columns import raw_columns
from shardmill.inference.items import Items, Needs
from shardmill.inference.overlap import in_pieces
from shardmill.inference.reasons import Explainer, usual_records
from shardmill.inference.stored_input import stored_items
from shardmill.inference.unseen import UnseenValues
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.batches import raw_batches
from shardmill.models.inputs import FEATURES, by_length, fitted_to, named_inputs
from shardmill.models.leaks import is_of_read_column
from shardmill.models.swaps import Rows
from shardmill.schema.notice import WarningCode
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.files.saving import SavedKeras
from shardmill.training.scoring.photo_coordinates import on_photos
from shardmill.training.scoring.scorer import quickest, scoring_backend
from shardmill.training.scoring.stored_features import features_of_model
from shardmill.watch import measures
from shardmill.watch.measures import Measurer, Measures

_MOST_ROWS, _MOST_OUTPUTS = 16_384, 4_000_000


@dataclass(frozen=True)
class Scored:
    """A batch of items, with the model's output for each, and the measures that are watched."""

    items: Items
    outputs: Any
    measures: Measures

    def __getitem__(self, rows: slice) -> "Scored":
        some = {measure: values[rows] for measure, values in self.measures.items()}
        return Scored(self.items[rows], self.outputs[rows], some)


class LoadedRun:
    """A run's model. Its network is loaded when first needed, which for stored features may be never."""

    def __init__(self, dataset: DatasetStore, run: str, config: Config) -> None:
        self.dataset, self.run, self.config = dataset, run, config
        self.backend, self.saved = scoring_backend(config), SavedKeras(dataset.run_folder(run))
        self.card = self.saved.card
        finished = dataset.run(run)
        if finished is None:
            raise MissingError(f"{dataset.run_folder(run).url()} is gone.")
        self.version = dataset.manifest_or_remainder(finished.version)
        self.finished = finished
        self.unseen = UnseenValues(self.card.profile)
        self.target, self.measurer = trainable_target_of(self.card), Measurer(self.card)
        self.warnings = [
            one for one in finished.warnings if one.code == WarningCode.NO_BETTER_THAN_GUESS or is_of_read_column(one)
        ]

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
        return in_pieces(by_length(self.backend.forward(quickest(self.network, self.backend)), self.card.texts))

    def batches(self, items: Items, rows: int | None = None) -> Iterator[dict[str, Any]]:
        """The items as the model's inputs."""
        names = {*self.card.inputs.files, *(feature.name for feature in items.columns)}
        layout = items.layout.model_copy(update={"body": items.columns})
        return raw_batches(self.card, self.version, items.table, layout, names, rows)

    @cached_property
    def needs(self) -> Needs:
        """What it takes from an input."""
        return Needs(self.card, self.version, self.features)

    def scored(self, items: Items) -> Iterator[Scored]:
        """The items, a batch at a time."""
        start, rows = 0, None if self.card.features else min(_MOST_ROWS, _MOST_OUTPUTS // self.target.outputs)
        for batch in self.batches(items, rows):
            some = items[start : (start := start + len(next(iter(batch.values()))))]
            self._check_lists(batch)
            if self.card.features:
                yield self._by_head(some, self._embed(batch), batch)
                continue
            outputs = self._forward(fitted_to(self.network, batch))
            if isinstance(self.target, SpatialTask):
                sizes = some.table.select(["height", "width"]).to_pylist()
                outputs = next(on_photos(self.target, self.card, [outputs], sizes)).outputs
            yield Scored(some, outputs, self.measurer.of_inputs(some.table, batch) | self.measurer.of_answers(outputs))

    def scored_split(self, manifest: Manifest, split: str, needs: Needs) -> Iterator[Scored]:
        """A stored split. A head reads the stored features, and adds those that are lacking."""
        found = stored_items(self.dataset, manifest, split, needs)
        if not self.card.features:
            yield from chain.from_iterable(map(self.scored, found))
            return
        features = chain.from_iterable(
            features_of_model(self.saved, self.dataset, manifest, self.backend).stream(split)
        )
        for items in found:
            columns = raw_columns(items.table, items.columns) if named_inputs(self.saved.head) else {}
            yield self._by_head(items, np.array(list(islice(features, len(items)))), columns)

    def _by_head(self, items: Items, features: np.ndarray, batch: Rows) -> Scored:
        columns = batch if named_inputs(self.saved.head) else {}
        outputs = self._head(fitted_to(self.saved.head, {FEATURES: features, **columns}))
        found = self.measurer.of_inputs(items.table, {}) | self.measurer.of_answers(outputs)
        return Scored(items, outputs, found | {measures.FEATURES: features})

    @cached_property
    def _head(self) -> Callable[[Any], Any]:
        return by_length(self.backend.forward(quickest(self.saved.head, self.backend)), self.card.texts)

    def _check_lists(self, batch: Rows) -> None:
        for one in self.card.profile.inputs:
            if one.name in batch and batch[one.name].shape[1:] != (one.width,) * bool(one.width):
                wanted = f"lists of {one.width} numbers" if one.width else "single values"
                raise DataError(f"The model needs the column {one.name} as {wanted}.")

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
        forward = self._head if card.features else self._forward
        return Explainer(card, forward, self.as_explained(batches), self.finished.importance)

    def as_explained(self, batches: Iterable[Rows]) -> Rows:
        """Some batches end to end, as the explainer takes them."""
        parts = [batch | {FEATURES: self._embed(batch)} if self.card.features else batch for batch in batches]
        names = named_inputs(self._explained)
        fitted = [fitted_to(self._explained, part) for part in parts] if names else parts
        return {name: np.concatenate([part[name] for part in fitted]) for name in names or [FEATURES]}

    @cached_property
    def _explained(self) -> keras.Model:
        return self.saved.head if self.card.features else self.network

    @cached_property
    def _embed(self) -> Callable[[Rows], Any]:
        trunk = trunk_of(self.network, self.card)
        forward = by_length(self.backend.forward(trunk), self.card.texts)
        return lambda batch: forward(fitted_to(trunk, batch))
