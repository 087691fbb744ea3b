"""Label raw input with a run's model."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import keras

from shardmill.errors import ConfigError, DataError
from shardmill.feed.tensors import batcher_of
from shardmill.inference.raw_input import RawInput, RawRecords
from shardmill.modalities.audio import cut_recordings
from shardmill.modalities.registry import modality_of
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.card import Card
from shardmill.models.inputs import fitted_to, named_inputs
from shardmill.schema.notice import Notice
from shardmill.schema.secrets import set_secrets_aside
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.backends.base import Backend, backend_of
from shardmill.training.located import on_photos
from shardmill.training.saving import load_model

_LASTING_WARNINGS = ("no_better_than_guess", "label_leak")


def predict_inputs(
    dataset: DatasetStore, run: str, inputs: Sequence[str], config: Config, threshold: float | None
) -> dict[str, Any]:
    """What `predict --json` prints. One input of several that cannot be read is a reject, and no error."""
    backend = backend_of(config.train)
    predictor = _Predictor(*load_model(dataset.run_folder(run), config.code_dir), config, backend)
    if threshold is not None:
        predictor.target.threshold = threshold
    predictions: list[dict[str, Any]] = []
    problems: list[Problem] = []
    for location in map(set_secrets_aside, inputs):
        try:
            for found in predictor.predict(location):
                if isinstance(found, Problem):
                    problems.append(found)
                else:
                    predictions.append(found)
        except (DataError, ConfigError) as error:
            if len(inputs) == 1:
                raise
            problems.append(Problem(location, str(error)))
    rejected = [{"source": problem.source, "reason": problem.reason} for problem in problems if problem.reason]
    if not predictions:
        cause = "{source}: {reason}".format(**rejected[0]) if rejected else "It holds no items of the model's kind."
        raise DataError(f"Nothing in the input could be predicted. {cause}")
    return {
        "run": run,
        "classes": list(predictor.card.classes),
        "predictions": predictions,
        "rejected": rejected,
        "warnings": [notice.model_dump() for notice in (*predictor.warnings, *_warnings(dataset.run(run), rejected))],
    }


def _warnings(run: Run | None, rejected: list[dict[str, str]]) -> list[Notice]:
    """Those of the run's own that bear on its answers, and what became of the input."""
    notices = [notice for notice in run.warnings if notice.code in _LASTING_WARNINGS] if run else []
    if rejected:
        first = "{source}: {reason}".format(**rejected[0])
        message = f"{len(rejected):,} of the items could not be read, and got no prediction. The first is {first}."
        notices.append(Notice(code="rejected", message=message))
    return notices


class _Predictor:
    """A model, ready for raw input."""

    def __init__(self, model: keras.Model, card: Card, config: Config, backend: Backend) -> None:
        self.card, self._config = card, config
        self._notices: list[Notice] = []
        self._longest_ms = 0
        self.target = trainable_target_of(card)
        self._needed = {name.removesuffix(MISSING_SUFFIX) for name in named_inputs(model) or ()}
        forward = backend.forward(model)
        self._call = lambda batch: forward(fitted_to(model, batch))

    @property
    def warnings(self) -> list[Notice]:
        """The doubts about the input so far."""
        shape = self.card.audio_shape
        return self._notices + (cut_recordings(self._longest_ms, shape) if shape else [])

    def predict(self, location: str) -> Iterator[dict[str, Any] | Problem]:
        """An answer or a problem for each item at a location."""
        raw = RawInput(location, self.card, self._needed, self._config)
        self._notices += [notice for notice in raw.warnings if notice not in self._notices]
        for found in raw.read():
            if isinstance(found, Problem):
                yield found
                continue
            if self.card.audio_shape:
                self._longest_ms = max(self._longest_ms, *found.table["duration_ms"].to_pylist())
            for source, output in zip(found.sources, self._outputs(found), strict=True):
                yield {"source": source} | self.target.answer(output)

    def _outputs(self, records: RawRecords) -> Iterator[Any]:
        # A model of raw images may be given photos, which are then decoded as photos are.
        same_subject = modality_of(records.layout).subject == modality_of(self.card.layout).subject
        batcher = batcher_of(records.layout if same_subject else self.card.layout)
        shape = self.card.image_shape or self.card.audio_shape
        batches = batcher.raw_batches(records.table, records.inputs, shape, self.card.scaling)
        outputs: Iterator[Any] = map(self._call, batches)
        if isinstance(self.target, SpatialTask):
            sizes = records.table.select(["height", "width"]).to_pylist()
            outputs = (batch.outputs for batch in on_photos(self.target, self.card, outputs, sizes))
        return chain.from_iterable(outputs)
