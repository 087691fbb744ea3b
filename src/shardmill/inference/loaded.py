"""A run's model in this process, and the ways to put items through it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.errors import ConfigError, DataError, MissingError
from shardmill.feed.columns import raw_columns
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.inference.items import InputItems, Needs
from shardmill.inference.overlap import in_pieces
from shardmill.inference.reasons import Explainer, usual_records
from shardmill.inference.stored_input import stored_items
from shardmill.inference.unseen import UnseenValues
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.archive import Archive
from shardmill.models.batches import raw_batches
from shardmill.models.in_numpy.graph import in_numpy
from shardmill.models.inputs import FEATURES, fitted_to, named_inputs
from shardmill.models.leaks import is_of_read_column
from shardmill.models.swaps import Rows
from shardmill.schema.notice import WarningCode
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.base import ScoredBatch
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.scoring.photo_coordinates import on_photos
from shardmill.versions.groups import groups_of
from shardmill.watch import measures
from shardmill.watch.measures import Measurer, Measures

if TYPE_CHECKING:
    from shardmill.inference.on_keras import OnKeras

_MOST_ROWS, _MOST_OUTPUTS = 16_384, 4_000_000
_LABELLED_ROWS = 1024


@dataclass(frozen=True)
class Scored:
    """A batch of items, with the model's output for each, and the measures that are watched."""

    items: InputItems
    outputs: Any
    measures: Measures

    def __getitem__(self, rows: slice) -> "Scored":
        some = {measure: values[rows] for measure, values in self.measures.items()}
        return Scored(self.items[rows], self.outputs[rows], some)


class LoadedRun:
    """A run's model: `in_numpy` if that can run it, and else `on_keras`."""

    def __init__(self, dataset: DatasetStore, run: str, config: Config) -> None:
        self.dataset, self.run, self.config = dataset, run, config
        self.archive = Archive(dataset.run_folder(run))
        self.card, self.in_numpy = self.archive.card, in_numpy(self.archive)
        finished = dataset.run(run)
        if finished is None:
            raise MissingError(f"{dataset.run_folder(run).url()} is gone.")
        self.version = dataset.manifest_or_remainder(finished.version)
        self.finished = finished
        dates = {one.name for one in self.card.layout.body if one.type == "timestamp" and not one.repeated}
        self.unseen = UnseenValues(self.card.profile, dates)
        self.target, self.measurer = trainable_target_of(self.card), Measurer(self.card)
        self.warnings = [
            one for one in finished.warnings if one.code == WarningCode.NO_BETTER_THAN_GUESS or is_of_read_column(one)
        ]

    @cached_property
    def on_keras(self) -> "OnKeras":
        """The model in Keras, which this imports."""
        from shardmill.inference.on_keras import OnKeras

        return OnKeras(self.archive, self.config)

    def load(self, with_backbone: bool) -> None:
        """Do now what would be done at the first item, so that several threads need not."""
        _ = self._forward, self.needs, with_backbone and self.card.features and self.on_keras.embed

    @property
    def _answering(self) -> Any:
        """The model, or its head if it has stored features."""
        return self.in_numpy or self.on_keras.answering

    @cached_property
    def features(self) -> frozenset[str]:
        """The columns and further files that it reads."""
        card = self.card
        if card.inputs.is_single:
            return frozenset()
        names = [*(named_inputs(self._answering) or ()), *card.beside]
        return frozenset(name.removesuffix(MISSING_SUFFIX) for name in [*names, *card.trunk_inputs])

    @cached_property
    def _forward(self) -> Callable[[Any], Any]:
        return self.in_numpy or in_pieces(self.on_keras.forward)

    def batches(self, items: InputItems, rows: int | None = None) -> Iterator[dict[str, Any]]:
        """The items as the model's inputs."""
        names = {*self.card.inputs.files, *(feature.name for feature in items.columns)}
        layout = items.layout.model_copy(update={"body": items.columns})
        return raw_batches(self.card, self.version, items.table, layout, names, rows)

    @cached_property
    def needs(self) -> Needs:
        """What it takes from an input."""
        return Needs(self.card, self.version, self.features)

    def scored(self, items: InputItems) -> Iterator[Scored]:
        """The items, a batch at a time."""
        start, rows = 0, None if self.card.features else min(_MOST_ROWS, _MOST_OUTPUTS // self.target.outputs)
        for batch in self.batches(items, rows):
            some = items[start : (start := start + len(next(iter(batch.values()))))]
            if self.card.features:
                self._check_lists(batch)
                yield self._by_head(some, self.on_keras.embed(batch), batch)
                continue
            outputs = self._outputs(batch)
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
        features = chain.from_iterable(self.on_keras.stored_features(self.dataset, manifest).stream(split))
        for items in found:
            columns = raw_columns(items.table, items.columns) if named_inputs(self._answering) else {}
            yield self._by_head(items, np.array(list(islice(features, len(items)))), columns)

    def predictions(self, holder: DatasetStore, manifest: Manifest, split: str) -> Predictions:
        """Its answers beside the labels and the groups of a split, which may be of any dataset."""
        if self.in_numpy:
            target = trainable_target_of(manifest)
            target.decision = self.card.decision
            feed = Feed(holder.folder, manifest, Request(split, _LABELLED_ROWS), self.config)
            batches = (ScoredBatch(labels, self._outputs(inputs)) for inputs, labels in feed.batches())
            found = target.predictions(batches, manifest, self.card.classes_as_in(manifest))
        else:
            found = self.on_keras.scorer(holder, manifest, split).predictions()
        return replace(found, groups=groups_of(holder.folder, manifest, split))

    def _outputs(self, batch: Rows) -> Any:
        self._check_lists(batch)
        return self._forward(fitted_to(self._answering, batch))

    def _by_head(self, items: InputItems, features: np.ndarray, batch: Rows) -> Scored:
        columns = batch if named_inputs(self._answering) else {}
        outputs = self.on_keras.forward(fitted_to(self._answering, {FEATURES: features, **columns}))
        found = self.measurer.of_inputs(items.table, {}) | self.measurer.of_answers(outputs)
        return Scored(items, outputs, found | {measures.FEATURES: features})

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
        return Explainer(card, self._forward, self.as_explained(batches), self.finished.importance)

    def as_explained(self, batches: Iterable[Rows]) -> Rows:
        """Some batches end to end, as the explainer takes them."""
        parts = [batch | {FEATURES: self.on_keras.embed(batch)} if self.card.features else batch for batch in batches]
        names = named_inputs(self._answering)
        fitted = [fitted_to(self._answering, part) for part in parts] if names else parts
        return {name: np.concatenate([part[name] for part in fitted]) for name in names or [FEATURES]}
