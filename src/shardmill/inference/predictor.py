"""Put items through a run's model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from shardmill.errors import DataError
from shardmill.inference.answers import Batch, Columns, Outputs
from shardmill.inference.items import InputItems, in_fuller_batches
from shardmill.inference.loaded import LoadedRun, Scored
from shardmill.inference.observed import Observed, of_rejects
from shardmill.inference.overlap import ahead
from shardmill.inference.pieces import NO_ITEMS
from shardmill.inference.raw_input import read_each
from shardmill.inference.usual import Usual
from shardmill.modalities.audio import cut_recordings
from shardmill.schema.notice import Notice, WarningCode
from shardmill.sources.base import Problem
from shardmill.sources.files.listing import Listing
from shardmill.storage.manifest import Manifest
from shardmill.targets.decisions import Decision, positive_class
from shardmill.targets.registry import trainable_target_of
from shardmill.watch.drift import BinCounter
from shardmill.watch.summaries import AnsweredItems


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
        self.loaded, self._card, self._probabilities = loaded, loaded.card, probabilities
        self.needs = replace(loaded.needs, id_column=id_column)
        self._target = trainable_target_of(loaded.card)
        if threshold is not None:
            positive = loaded.card.decision.positive
            positive = positive_class(loaded.version) if positive is None else positive
            self._target.threshold, self._target.decision = threshold, Decision(positive=positive, threshold=threshold)
        self._usual, self.observed = usual, Observed(loaded.unseen.afresh(), BinCounter(usual))

    @property
    def columns(self) -> Columns:
        """Those of the predictions so far."""
        observed = self.observed
        return Columns(self._target, observed.id_name, observed.labelled, self._probabilities, bool(self._explainer))

    @property
    def warnings(self) -> list[Notice]:
        """The doubts about the input so far, and those about the run that bear on its answers."""
        shape, observed = self._card.audio_shape, self.observed
        notices = [*observed.notices, *observed.unseen.warnings, *self.loaded.warnings]
        if message := observed.tally.drift().message:
            notices.append(Notice(code=WarningCode.DRIFT, message=message))
        if self._usual.trouble:
            notices.append(Notice(code=WarningCode.NOT_WATCHED, message=self._usual.trouble))
        notices += cut_recordings(observed.longest_ms, shape) if shape else []
        return notices + of_rejects(observed.rejected, "got no prediction")

    @property
    def work(self) -> AnsweredItems:
        """What is kept of this use."""
        seen = self.observed
        return AnsweredItems(items=seen.count, rejected=len(seen.rejected), right=seen.right).with_drift(
            seen.tally.drift()
        )

    def of_inputs(self, inputs: Sequence[str | Listing]) -> Iterator[Batch]:
        """For files, folders, globs and URLs, and files in memory."""
        found = read_each(inputs, self.needs, self.loaded.config, self.observed.note)
        return self.of_items(ahead(in_fuller_batches(found)))

    def of_split(self, manifest: Manifest, split: str) -> Iterator[Batch]:
        """For a split of the run's dataset."""
        return self.of_scored(self.loaded.scored_split(manifest, split, self.needs), split == "train")

    def of_items(self, found: Iterable[InputItems | Problem]) -> Iterator[Batch]:
        """For items that have been read."""
        batches = ([one] if isinstance(one, Problem) else self.loaded.scored(one) for one in found)
        return self.of_scored(one for some in batches for one in some)

    def of_scored(self, found: Iterable[Scored | Problem], are_learnt: bool = False) -> Iterator[Batch]:
        """A prediction for each item."""
        observed = self.observed
        for scored in found:
            if isinstance(scored, Problem):
                self.reject([scored])
                continue
            items = scored.items
            if not are_learnt:
                observed.tally.add(scored.measures, len(items))
            if (chances := self.loaded.target.chances_of_being_right(scored.outputs)) is not None:
                observed.right = (observed.right or 0) + float(np.nansum(chances))
            self._note(items)
            if len(sound := self._sound_rows(scored)):
                observed.count += len(sound)
                yield self._batch_of(scored, sound)

    def reject(self, problems: Iterable[Problem]) -> None:
        """Take note of those that have a reason. The others are skipped files."""
        self.observed.rejected += [{"source": one.source, "reason": one.reason} for one in problems if one.reason]

    def require_answers(self) -> None:
        """Refuse an input of which nothing at all could be predicted."""
        if not self.observed.count:
            rejected = self.observed.rejected
            cause = "{source}: {reason}".format(**rejected[0]) if rejected else NO_ITEMS
            raise DataError(f"Nothing in the input could be predicted. {cause}")

    def _sound_rows(self, scored: Scored) -> np.ndarray:
        """An item for which the model gave no number is a reject."""
        outputs, sources = scored.outputs, scored.items.sources
        is_sound = np.isfinite(outputs).all(axis=1) if isinstance(outputs, np.ndarray) else np.ones(len(sources), bool)
        unsound = (sources[at].as_py() for at in np.flatnonzero(~is_sound))
        self.reject(Problem(source, "the model answers NaN or infinity for it") for source in unsound)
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

    def _note(self, items: InputItems) -> None:
        observed = self.observed
        observed.id_name, observed.labelled = observed.id_name or items.id_name, items.labels is not None
        observed.unseen.add(items.table)
        if self._card.audio_shape and "duration_ms" in items.table.column_names:
            observed.longest_ms = max(observed.longest_ms, *items.table["duration_ms"].to_pylist())

    def _effects(self, items: InputItems) -> Iterator[np.ndarray]:
        if self._explainer:
            for batch in self.loaded.batches(items):
                yield from self._explainer.effects(self.loaded.as_explained([batch]))
