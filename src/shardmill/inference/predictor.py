"""Put items through a run's model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shardmill.errors import DataError
from shardmill.execution.progress import advance
from shardmill.inference.answers import Answers, Batch, Columns, Outputs, write_batches
from shardmill.inference.items import Items, in_fuller_batches
from shardmill.inference.loaded import LoadedRun, Scored
from shardmill.inference.overlap import ahead
from shardmill.inference.raw_input import NO_ITEMS, RawInput, read_each
from shardmill.inference.stored_input import split_named
from shardmill.inference.usual import Usual
from shardmill.modalities.audio import cut_recordings
from shardmill.schema.decision import Decision
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.sources.listing import Listing
from shardmill.storage.store import DatasetStore
from shardmill.targets.decisions import positive_class
from shardmill.targets.registry import trainable_target_of
from shardmill.watch.drift import Tally
from shardmill.watch.summaries import Work


class Predictor:
    """One use of a model. It gathers the rejects and the doubts as its predictions are drawn."""

    def __init__(
        self,
        loaded: LoadedRun,
        usual: Usual,
        threshold: float | None,
        probabilities: bool,
        id_column: str | None = None,
        explain: bool = False,
    ) -> None:
        self._explainer = loaded.explainer if explain else None
        self._loaded, self._card, self._probabilities = loaded, loaded.card, probabilities
        self._needs = replace(loaded.needs, id_column=id_column)
        self._target = trainable_target_of(loaded.card)
        if threshold is not None:
            positive = loaded.card.decision.positive
            positive = positive_class(loaded.version) if positive is None else positive
            self._target.threshold, self._target.decision = threshold, Decision(positive=positive, threshold=threshold)
        self._unseen, self.notices = loaded.unseen.afresh(), list[Notice]()
        self._usual, self._tally, self._chances = usual, Tally(usual), list[float]()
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
        notices = [*self.notices, *self._unseen.warnings, *self._loaded.warnings]
        if message := self._tally.drift().message:
            notices.append(Notice(code=WarningCode.DRIFT, message=message))
        if self._usual.trouble:
            notices.append(Notice(code=WarningCode.NOT_WATCHED, message=self._usual.trouble))
        notices += cut_recordings(self._longest_ms, shape) if shape else []
        if rejected := self.rejected:
            first = "{source}: {reason}".format(**rejected[0]).rstrip(".")
            message = f"{len(rejected):,} of the items could not be read, and got no prediction. The first is {first}."
            notices.append(Notice(code=WarningCode.REJECTED, message=message))
        return notices

    @property
    def work(self) -> Work:
        """What is kept of this use."""
        right = sum(self._chances) if self._chances else None
        return Work(items=self.count, rejected=len(self.rejected), right=right).with_drift(self._tally.drift())

    def of_inputs(self, inputs: Sequence[str | Listing]) -> Iterator[Batch]:
        """For files, folders, globs and URLs, and files in memory."""

        def opened(raw: RawInput) -> None:
            self.notices += [notice for notice in raw.warnings if notice not in self.notices]
            self.total = raw.files if len(inputs) == 1 else None

        return self.of_items(ahead(in_fuller_batches(read_each(inputs, self._needs, self._loaded.config, opened))))

    def of_split(self, reference: str) -> Iterator[Batch]:
        """For a split of the run's dataset."""
        manifest, split = split_named(self._loaded.dataset, reference)
        self.total = manifest.count(split)
        return self.of_scored(self._loaded.scored_split(manifest, split, self._needs), split == "train")

    def of_items(self, found: Iterable[Items | Problem]) -> Iterator[Batch]:
        """For items that have been read."""
        batches = ([one] if isinstance(one, Problem) else self._loaded.scored(one) for one in found)
        return self.of_scored(one for some in batches for one in some)

    def of_scored(self, found: Iterable[Scored | Problem], are_learnt: bool = False) -> Iterator[Batch]:
        """A prediction for each item. It is an error if there is none at all."""
        for scored in found:
            if isinstance(scored, Problem):
                self._reject(scored)
                continue
            items = scored.items
            if not are_learnt:
                self._tally.add(scored.measures, len(items))
            if (chances := self._loaded.target.chances_of_being_right(scored.outputs)) is not None:
                self._chances.append(float(np.nansum(chances)))
            self._note(items)
            if len(sound := self._sound_rows(scored)):
                self.count += len(sound)
                yield self._batch_of(scored, sound)
        if not self.count:
            rejected = self.rejected
            cause = "{source}: {reason}".format(**rejected[0]) if rejected else NO_ITEMS
            raise DataError(f"Nothing in the input could be predicted. {cause}")

    def _sound_rows(self, scored: Scored) -> np.ndarray:
        """An item for which the model gave no number is a reject."""
        outputs, sources = scored.outputs, scored.items.sources
        is_sound = np.isfinite(outputs).all(axis=1) if isinstance(outputs, np.ndarray) else np.ones(len(sources), bool)
        for at in np.flatnonzero(~is_sound):
            self._reject(Problem(sources[at], "the model answers NaN or infinity for it"))
        return np.flatnonzero(is_sound)

    def _batch_of(self, scored: Scored, rows: np.ndarray) -> Batch:
        items = scored.items
        batch = Outputs(items.sources, scored.outputs, items.ids if items.id_name else None, items.labels)
        batch = batch if len(rows) == len(items) else batch.among(rows)
        if self._explainer is None:
            return batch if self._target.answers_in_columns else self.columns.predictions(batch)
        predictions, effects = self.columns.predictions(batch), list(self._effects(items))
        for prediction, output, at in zip(predictions, batch.outputs, rows.tolist(), strict=True):
            on_answer = effects[at][:, self._target.answered_output(output)]
            prediction["reasons"] = self._explainer.reasons(on_answer, items.table, at)
        return predictions

    def _reject(self, problem: Problem) -> None:
        if problem.reason:
            self.rejected.append({"source": problem.source, "reason": problem.reason})

    def _note(self, items: Items) -> None:
        self._id_name = self._id_name or items.id_name
        self._labelled = items.labels is not None
        self._unseen.add(items.table)
        if self._card.audio_shape and "duration_ms" in items.table.column_names:
            self._longest_ms = max(self._longest_ms, *items.table["duration_ms"].to_pylist())

    def _effects(self, items: Items) -> Iterator[np.ndarray]:
        if self._explainer:
            for batch in self._loaded.batches(items):
                yield from self._explainer.effects(self._loaded.as_explained([batch]))


def predict_into(file: Path, dataset: DatasetStore, run: str, config: Config, id_column: str | None) -> Answers:
    """Write the predictions for what `config.predict` names."""
    settings, loaded = config.predict, LoadedRun(dataset, run, config)
    predictor = Predictor(
        loaded, Usual(loaded), settings.threshold, settings.probabilities, id_column, settings.explain
    )

    def with_progress(batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            if predictor.count != predictor.total:
                advance("Predict", predictor.count, predictor.total)

    batches = predictor.of_split(settings.split) if settings.split else predictor.of_inputs(settings.inputs)
    write_batches(with_progress(batches), file)
    advance("Predict", predictor.count, predictor.count)
    return Answers(
        run=run,
        file=file,
        count=predictor.count,
        columns=predictor.columns,
        rejected=tuple(predictor.rejected),
        warnings=tuple(predictor.warnings),
        work=predictor.work,
        tag_separator=loaded.card.reading.tag_separator,
    )
