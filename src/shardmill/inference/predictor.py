"""Put items through a run's model."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np

from shardmill.errors import ConfigError, DataError, MissingError
from shardmill.evaluation.guess import NO_BETTER_THAN_GUESS
from shardmill.execution.progress import advance
from shardmill.feed.columns import raw_columns
from shardmill.inference.answers import Answers, Columns, Prediction
from shardmill.inference.items import Items, Needs, in_fuller_batches
from shardmill.inference.raw_input import RawInput, names_of
from shardmill.inference.stored_input import split_named, stored_items
from shardmill.inference.unseen import UnseenValues
from shardmill.modalities.audio import cut_recordings
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.batches import raw_batches
from shardmill.models.inputs import FEATURES, by_length, fitted_to, named_inputs
from shardmill.models.leaks import is_of_read_column
from shardmill.schema.decision import Decision
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.sources.parts import printable
from shardmill.storage.local import explained
from shardmill.storage.store import DatasetStore
from shardmill.targets.decisions import positive_class
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.embedding import features_of_model
from shardmill.training.located import on_photos
from shardmill.training.saving import SavedKeras
from shardmill.training.scorer import scoring_backend

_NO_ITEMS = "It holds no items of the model's kind."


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


class Predictor:
    """One use of a model. It gathers the rejects and the doubts as its predictions are drawn."""

    def __init__(
        self, loaded: LoadedRun, threshold: float | None, probabilities: bool, id_column: str | None = None
    ) -> None:
        self._loaded, self._card, self._probabilities = loaded, loaded.card, probabilities
        self._needs = Needs(loaded.card, loaded.version, loaded.features, id_column)
        self._target = trainable_target_of(loaded.card)
        if threshold is not None:
            positive = loaded.card.decision.positive
            positive = positive_class(loaded.version) if positive is None else positive
            self._target.threshold, self._target.decision = threshold, Decision(positive=positive, threshold=threshold)
        self._unseen, self._notices = UnseenValues(loaded.card.profile), list[Notice]()
        self._id_name: str | None = None
        self._labelled, self._longest_ms = False, 0
        self.count, self.rejected = 0, list[dict[str, str]]()
        self.total: int | None = None  # Where it is known before the items are read.

    @property
    def columns(self) -> Columns:
        """Those of the predictions so far."""
        return Columns(self._target, self._id_name, self._labelled, self._probabilities)

    @property
    def warnings(self) -> list[Notice]:
        """The doubts about the input so far, and those about the run that bear on its answers."""
        shape = self._card.audio_shape
        notices = [*self._notices, *self._unseen.warnings, *self._loaded.warnings]
        notices += cut_recordings(self._longest_ms, shape) if shape else []
        if rejected := self.rejected:
            first = "{source}: {reason}".format(**rejected[0])
            message = f"{len(rejected):,} of the items could not be read, and got no prediction. The first is {first}."
            notices.append(Notice(code="rejected", message=message))
        return notices

    def of_locations(self, locations: Sequence[str]) -> Iterator[Prediction]:
        """For files, folders, globs and URLs. One of several that cannot be read is a reject, and no error."""
        return self.of_items(in_fuller_batches(self._read(locations)))

    def of_split(self, reference: str) -> Iterator[Prediction]:
        """For a split of the run's dataset. A head reads the stored features, and adds those that are lacking."""
        loaded = self._loaded
        manifest, split = split_named(loaded.dataset, reference)
        self.total = manifest.count(split)
        found = stored_items(loaded.dataset, manifest, split, self._needs)
        if not self._card.features:
            return self.of_items(found)
        store = features_of_model(loaded.saved, loaded.dataset, manifest, loaded.backend)
        head, features = loaded.saved.head, chain.from_iterable(store.stream(split))
        forward = by_length(loaded.backend.forward(head), self._card.texts)

        def outputs(items: Items) -> Any:
            columns = raw_columns(items.table, items.columns) if named_inputs(head) else {}
            return forward(fitted_to(head, {FEATURES: np.array(list(islice(features, len(items.sources)))), **columns}))

        return self.of_items(found, outputs)

    def of_items(
        self, found: Iterable[Items | Problem], outputs: Callable[[Items], Iterable[Any]] | None = None
    ) -> Iterator[Prediction]:
        """A prediction for each item. It is an error if there is none at all."""
        for items in found:
            if isinstance(items, Problem):
                self._reject(items)
                continue
            self._note(items)
            for at, output in enumerate((outputs or self._outputs)(items)):
                if isinstance(output, np.ndarray) and not np.isfinite(output).all():
                    self._reject(Problem(items.sources[at], "the model answers NaN or infinity for it"))
                    continue
                self.count += 1
                yield self._prediction(items, at, output)
        if not self.count:
            rejected = self.rejected
            cause = "{source}: {reason}".format(**rejected[0]) if rejected else _NO_ITEMS
            raise DataError(f"Nothing in the input could be predicted. {cause}")

    def _read(self, locations: Sequence[str]) -> Iterator[Items | Problem]:
        for location, name in zip(locations, names_of(locations), strict=True):
            try:
                raw = RawInput(location, name, self._needs, self._loaded.config)
                self._notices += [notice for notice in raw.warnings if notice not in self._notices]
                self.total = raw.files if len(locations) == 1 else None
                is_empty = True
                for found in raw.read():
                    is_empty &= isinstance(found, Problem) and not found.reason
                    yield found
                if is_empty and len(locations) > 1:  # A folder's other files are skipped, but this one was asked for.
                    raise DataError(_NO_ITEMS)
            except (DataError, ConfigError) as error:
                if len(locations) == 1:
                    raise
                yield Problem(printable(name), str(error))

    def _reject(self, problem: Problem) -> None:
        if problem.reason:
            self.rejected.append({"source": problem.source, "reason": problem.reason})

    def _note(self, items: Items) -> None:
        self._id_name = self._id_name or items.id_name
        self._labelled = items.labels is not None
        self._unseen.add(items.table)
        if self._card.audio_shape and "duration_ms" in items.table.column_names:
            self._longest_ms = max(self._longest_ms, *items.table["duration_ms"].to_pylist())

    def _outputs(self, items: Items) -> Iterator[Any]:
        batches = self._loaded.outputs(items)
        if isinstance(self._target, SpatialTask):
            sizes = items.table.select(["height", "width"]).to_pylist()
            batches = (batch.outputs for batch in on_photos(self._target, self._card, batches, sizes))
        return chain.from_iterable(batches)

    def _prediction(self, items: Items, at: int, output: Any) -> Prediction:
        prediction = {"source": items.sources[at]} | self._target.answer(output)
        if self._probabilities:
            likeliest = np.argsort(-output, kind="stable").tolist()
            prediction["probabilities"] = {self._target.classes[of]: round(float(output[of]), 6) for of in likeliest}
        if items.id_name:
            prediction["id"] = items.ids[at]
        if items.labels is not None:
            prediction["label"] = items.labels[at]
        return prediction


def predict_into(file: Path, dataset: DatasetStore, run: str, config: Config, id_column: str | None) -> Answers:
    """Write a line of JSON for each item of what `config.predict` names."""
    settings, loaded = config.predict, LoadedRun(dataset, run, config)
    predictor = Predictor(loaded, settings.threshold, settings.probabilities, id_column)
    predictions = predictor.of_split(settings.split) if settings.split else predictor.of_locations(settings.inputs)
    with explained("write", str(file)), file.open("w") as lines:
        for prediction in predictions:
            print(json.dumps(prediction), file=lines)
            if predictor.count != predictor.total:
                advance("Predict", predictor.count, predictor.total)
    advance("Predict", predictor.count, predictor.count)
    return Answers(
        run=run,
        file=file,
        count=predictor.count,
        columns=predictor.columns,
        rejected=tuple(predictor.rejected),
        warnings=tuple(predictor.warnings),
        tag_separator=loaded.card.reading.tag_separator,
    )
