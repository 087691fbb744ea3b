"""Put items through a run's model."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.execution.progress import advance
from shardmill.feed.columns import raw_columns
from shardmill.inference.answers import Answers, Columns, Prediction
from shardmill.inference.items import Items, Needs, in_fuller_batches
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.raw_input import RawInput, names_of
from shardmill.inference.stored_input import split_named, stored_items
from shardmill.inference.unseen import UnseenValues
from shardmill.modalities.audio import cut_recordings
from shardmill.models.inputs import FEATURES, by_length, fitted_to, named_inputs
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

_NO_ITEMS = "It holds no items of the model's kind."


class Predictor:
    """One use of a model. It gathers the rejects and the doubts as its predictions are drawn."""

    def __init__(
        self,
        loaded: LoadedRun,
        threshold: float | None,
        probabilities: bool,
        id_column: str | None = None,
        explain: bool = False,
    ) -> None:
        self._explainer = loaded.explainer if explain else None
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
        return Columns(self._target, self._id_name, self._labelled, self._probabilities, bool(self._explainer))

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
            effects = self._effects(items)
            for at, output in enumerate((outputs or self._outputs)(items)):
                effect = next(effects, None)
                if isinstance(output, np.ndarray) and not np.isfinite(output).all():
                    self._reject(Problem(items.sources[at], "the model answers NaN or infinity for it"))
                    continue
                self.count += 1
                prediction = self._prediction(items, at, output)
                if self._explainer and effect is not None:
                    on_answer = effect[:, self._target.answered_output(output)]
                    prediction["reasons"] = self._explainer.reasons(on_answer, items.table, at)
                yield prediction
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

    def _effects(self, items: Items) -> Iterator[np.ndarray]:
        if self._explainer:
            for batch in self._loaded.batches(items):
                yield from self._explainer.effects(self._loaded.as_explained([batch]))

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
    predictor = Predictor(loaded, settings.threshold, settings.probabilities, id_column, settings.explain)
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
