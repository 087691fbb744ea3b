"""The target of classification: one class for each record."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.records.grouping import narrowed
from shardmill.reports.sections import Section
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import NUMBER, Batch, Labels, Mistake, RawLabels, TrainableTarget
from shardmill.targets.class_predictions import ClassPredictions

_MOST_ANSWERED = 20


class Classes(TrainableTarget):
    """A record's label is the id of its class: its position in `classes`."""

    task = "classification"
    batch_dtype = "int64"
    objective = "shardmill.models.objectives.classes:CrossEntropy"
    metrics = ("accuracy", "macro_f1", "loss")
    guess = "the commonest class"
    mistakes_title = "The most confident mistakes"

    @classmethod
    def settle(cls, raw: RawLabels, earlier_classes: tuple[str, ...]) -> Labels:
        names, codes, declared = raw.names, raw.values, raw.declared_classes
        if names is None:
            distinct = np.unique(codes)
            names, codes = tuple(map(_spelled, distinct.tolist())), np.searchsorted(distinct, codes)
        if declared:
            names = tuple(_declared(name, declared) for name in names)
        unnamed = all(name.isdecimal() and int(name) < len(declared) for name in earlier_classes)
        if unnamed and set(declared).isdisjoint(earlier_classes):  # The classes have now been given names.
            earlier_classes = tuple(_declared(name, declared) for name in earlier_classes)
        classes = tuple(dict.fromkeys([*earlier_classes, *declared, *_in_order(names)]))
        ids = {name: at for at, name in enumerate(classes)}
        alike = len({name.casefold() for name in classes}) < len(classes)
        notes = ("Some classes differ only in letter case, and are kept apart.",) if alike else ()
        return Labels(cls(classes), narrowed(np.array([ids[name] for name in names]))[codes], notes)

    def index_column(self, values: np.ndarray) -> pa.Array:
        return pa.array(values).cast(pa.int64())

    def strata(self, values: np.ndarray) -> np.ndarray:
        return values

    def class_counts(self, values: np.ndarray) -> tuple[int, ...]:
        return tuple(np.bincount(values, minlength=len(self.classes)).tolist())

    def renumbered(self, values: np.ndarray, ids: Mapping[str, int]) -> np.ndarray:
        return np.array([ids[name] for name in self.classes], np.float64)[values.astype(int)]

    def shown(self, value: Any) -> str | None:
        return None if value is None else self.classes[value]

    def tfds_feature(self) -> dict[str, Any]:
        return {
            "pythonClassName": "tensorflow_datasets.core.features.class_label_feature.ClassLabel",
            "classLabel": {"numClasses": str(len(self.classes))},
        }

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def check_trainable(self, manifest: Manifest, settings: TrainSettings) -> None:
        if len(self.classes) < 2:
            raise DataError(f"{manifest.reference} has the one class {self.classes[0]}, and training needs two.")
        weighed = settings.class_weights if isinstance(settings.class_weights, dict) else {}
        if unknown := [name for name in weighed if name not in self.classes]:
            raise ConfigError(
                f"train.class_weights: there is no class {unknown[0]!r}. There are: {', '.join(self.classes[:50])}."
            )

    def loss_weights(self, manifest: Manifest, settings: TrainSettings) -> np.ndarray | None:
        if not settings.class_weights:
            return None
        if isinstance(settings.class_weights, dict):
            return np.array([settings.class_weights.get(name, 1.0) for name in self.classes])
        counts = np.array(manifest.class_counts["train"])
        return counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)

    def predictions(self, batches: Iterable[Batch], model_classes: tuple[str, ...]) -> ClassPredictions:
        pieces = []
        for labels, outputs in batches:
            known = labels < outputs.shape[1]
            label_probability = outputs[np.arange(len(labels)), labels * known] * known
            pieces.append((labels, outputs.argmax(axis=1), outputs.max(axis=1), label_probability))
        return ClassPredictions(*map(np.concatenate, zip(*pieces, strict=True)))

    def constant_guess(self, labels: np.ndarray, manifest: Manifest, label_mean: float) -> ClassPredictions:
        shares = np.array(manifest.class_counts["train"]) / manifest.count("train")
        return ClassPredictions(
            labels=labels,
            guesses=np.full(len(labels), shares.argmax()),
            confidence=np.full(len(labels), shares.max()),
            label_probability=shares[labels],
        )

    def answer(self, output: np.ndarray) -> dict[str, Any]:
        likeliest = np.argsort(-output, kind="stable")[:_MOST_ANSWERED]
        probabilities = {self.classes[at]: round(float(output[at]), 6) for at in likeliest}
        name = self.classes[likeliest[0]]
        return {"class": name, "probability": probabilities[name], "probabilities": probabilities}

    def report(self, predictions: ClassPredictions, split: str) -> list[Section]:
        from shardmill.targets.class_report import class_sections  # It loads Matplotlib.

        return class_sections(predictions, self.classes, split)

    def mistakes(self, predictions: ClassPredictions, most: int) -> list[Mistake]:
        labels, guesses, confidence = predictions.labels, predictions.guesses, predictions.confidence
        wrong = np.flatnonzero(labels != guesses)
        worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:most]]
        return [
            Mistake(row, self.classes[labels[row]], f"{self.classes[guesses[row]]} ({confidence[row]:.0%})")
            for row in worst.tolist()
        ]


def _spelled(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(value)


def _declared(name: str, classes: tuple[str, ...]) -> str:
    """The class that a label stands for, in a source that lists its classes."""
    if name.isdecimal() and int(name) < len(classes):
        return classes[int(name)]
    if name in classes:
        return name
    raise DataError(f"The source names {len(classes)} classes, but has the label {name}. Check its list of classes.")


def _in_order(names: tuple[str, ...]) -> list[str]:
    """Numbers by value, so that labels from 0 to n-1 are their own ids."""
    return sorted(names, key=lambda name: (float(name), name)) if all(map(NUMBER.fullmatch, names)) else sorted(names)
