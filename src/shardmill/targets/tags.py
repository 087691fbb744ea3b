"""The target of several labels: any number of tags for each record."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.records.arrays import list_lengths, whole
from shardmill.reports.sections import Section, Table, Text
from shardmill.schema.settings import TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.annotated import AnnotatedTarget
from shardmill.targets.base import Mistake, ScoredBatch, TrainableTarget
from shardmill.targets.tag_predictions import THRESHOLD, TagPredictions

_MOST_ANSWERED = 20
_NONE = "no tags"


class Tags(AnnotatedTarget, TrainableTarget):
    """The target of several classes to a record.

    A record's label is a list of class ids, possibly empty. A batch has it as a row of 0 and 1.
    """

    task = "multilabel"
    batch_dtype = "float32"
    rates_each_class = True
    column_types: ClassVar = {"tags": pa.list_(pa.string()), "probabilities": pa.list_(pa.float64())}
    metrics = ("average_precision", "macro_f1", "loss")
    class_metric = "macro_f1"
    guess = "each tag's share of the train records"
    mistakes_title = "The worst mistakes"
    threshold: float = THRESHOLD

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    def batch_labels(self, table: pa.Table) -> np.ndarray:
        lists = whole(table["label"])
        labels = np.zeros((len(lists), len(self.classes)), np.float32)
        labels[np.repeat(np.arange(len(lists)), list_lengths(lists)), lists.flatten().to_numpy()] = 1
        return labels

    def shown(self, value: Any) -> str | None:
        return _NONE if value is not None and not len(value) else super().shown(value)

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def check_trainable(self, manifest: Manifest, settings: TrainSettings) -> None:
        if not any(manifest.class_counts["train"]):
            raise DataError(f"No train record of {manifest.reference} has a tag. Check source.label.")

    def why_unscorable(self, manifest: Manifest, split: str) -> str | None:
        present, learnt = (np.array(manifest.class_counts[name]) > 0 for name in (split, "train"))
        return None if (present & learnt).any() else f"No {split} record has a tag that a train record has"

    def predictions(
        self, batches: Iterable[ScoredBatch], manifest: Manifest, model_classes: tuple[str, ...]
    ) -> TagPredictions:
        """A model's outputs as predictions. Tags are matched by name. One that the model lacks gets no probability."""
        columns = {name: at for at, name in enumerate(model_classes)}
        shared = [at for at, name in enumerate(self.classes) if name in columns]
        if not shared:
            raise DataError(f"It knows none of the tags of {manifest.reference}.")
        labels, outputs = map(np.concatenate, zip(*batches, strict=True))
        probabilities = np.zeros(labels.shape, np.float32)
        probabilities[:, shared] = outputs[:, [columns[self.classes[at]] for at in shared]]
        return TagPredictions.of(labels, probabilities)

    def constant_guess(self, labels: np.ndarray, folder: Folder, manifest: Manifest) -> TagPredictions:
        shares = np.array(manifest.class_counts["train"], np.float32) / manifest.count("train")
        return TagPredictions.of(labels, np.broadcast_to(shares, labels.shape))

    def answer(self, output: np.ndarray) -> dict[str, Any]:
        given = int((output > self.threshold).sum())
        likeliest = np.argsort(-output, kind="stable")[: max(given, _MOST_ANSWERED)]
        probabilities = {self.classes[at]: round(float(output[at]), 6) for at in likeliest}
        return {"tags": list(probabilities)[:given], "probabilities": probabilities}

    def rows(self, answer: dict[str, Any]) -> list[dict[str, Any]]:
        """Tags share a cell, and so do their probabilities."""
        return [{"tags": answer["tags"], "probabilities": [answer["probabilities"][tag] for tag in answer["tags"]]}]

    def watched(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        given = (outputs > self.threshold).sum(axis=1, dtype=float)
        return {"the likeliest tag": outputs.argmax(axis=1), "the number of tags": given}

    def in_brief(self, answer: dict[str, Any]) -> str:
        return ", ".join(sorted(answer["tags"])) or _NONE

    def disagreement(self, one: dict[str, Any], other: dict[str, Any], manifest: Manifest) -> float:
        return len(set(one["tags"]) ^ set(other["tags"]))

    def report(self, predictions: TagPredictions, split: str) -> list[Section]:
        counts = predictions.by_tag()
        precision, recall, f1 = counts.precision.tolist(), counts.recall.tolist(), counts.f1.tolist()
        areas = {at: predictions.average_precision_of(at) for at in np.flatnonzero(counts.records).tolist()}
        rows = [
            (self.classes[at], areas[at], precision[at], recall[at], f1[at], int(counts.records[at]))
            for at in sorted(areas, key=lambda at: areas[at])
        ]
        exact = (predictions.labels == predictions.given).all(axis=1).mean()
        blocks = (
            Text(f"A tag is given above a probability of {THRESHOLD}. {exact:.0%} of the records get exactly theirs."),
            Table(["tag", "average precision", "precision", "recall", "F1", "records"], rows),
        )
        return [Section(f"Scores by tag on the {split} split, worst first", blocks)]

    def mistakes(self, predictions: TagPredictions, most: int) -> list[Mistake]:
        def named(marks: np.ndarray) -> str:
            return self.shown(np.flatnonzero(marks).tolist()) or _NONE

        wrong = np.flatnonzero((predictions.labels != predictions.given).any(axis=1))
        worst = wrong[np.argsort(-predictions.losses[wrong], kind="stable")[:most]]
        return [Mistake(row, named(predictions.labels[row]), named(predictions.given[row])) for row in worst.tolist()]
