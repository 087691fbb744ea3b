"""The target of classification: one class for each record."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.records.arrays import values_in
from shardmill.records.grouping import narrowed
from shardmill.records.stretches import computed, counted, index_type
from shardmill.reports.sections import Section
from shardmill.schema.settings import TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import (
    Labels,
    MetricChoice,
    Mistake,
    RawLabels,
    ScoredBatch,
    TrainableTarget,
    classes_in_order,
)
from shardmill.targets.class_predictions import ClassPredictions
from shardmill.targets.class_report import class_sections
from shardmill.targets.decisions import chosen_classes, positive_class
from shardmill.targets.probability_report import probability_sections

_MOST_ANSWERED = 20
_MOST_PROBABILITIES = 10_000_000  # Of a split. Beyond this, they are not kept, and the metrics of ranks are left out.
_UNBALANCED = 5  # From this ratio of the largest class to the smallest, accuracy hides the smallest.
_FEW_RECORDS = 10
_NEARLY_GIVEN_AWAY, _GIVEN_AWAY = 0.95, 0.99


class Classes(TrainableTarget):
    """The target of classification. A record's label is the id of its class: its position in `classes`."""

    task = "classification"
    batch_dtype = "int64"
    rates_each_class = answers_in_columns = True
    metrics = ("accuracy", "macro_f1", "loss", "balanced_accuracy", "roc_auc", "average_precision")
    class_metric = "accuracy"
    epoch_metric = "loss"
    guess = "the commonest class"
    mistakes_title = "The most confident mistakes"

    @classmethod
    def settle(cls, raw: RawLabels, earlier_classes: tuple[str, ...]) -> Labels:
        names, codes, declared = raw.names, raw.values, raw.declared_classes
        if names is None:
            distinct = values_in(raw.values)
            names = tuple(map(_spelled, distinct.tolist()))
            codes = computed(len(codes), index_type(len(names)), lambda some: distinct.searchsorted(raw.values[some]))
        if declared:
            names = tuple(_declared(name, declared) for name in names)
        unnamed = all(name.isdecimal() and int(name) < len(declared) for name in earlier_classes)
        if unnamed and set(declared).isdisjoint(earlier_classes):  # The classes have now been given names.
            earlier_classes = tuple(_declared(name, declared) for name in earlier_classes)
        classes = tuple(dict.fromkeys([*earlier_classes, *declared, *classes_in_order(names)]))
        ids = {name: at for at, name in enumerate(classes)}
        alike = len({name.casefold() for name in classes}) < len(classes)
        notes = ("Some classes differ only in letter case, and are kept apart.",) if alike else ()
        return Labels(cls(classes), narrowed(np.array([ids[name] for name in names]))[codes], notes)

    def index_column(self, values: np.ndarray) -> pa.Array:
        return pa.array(values).cast(pa.int64())

    def strata(self, values: np.ndarray) -> np.ndarray:
        return values

    def class_counts(self, values: np.ndarray, among: np.ndarray) -> tuple[int, ...]:
        return tuple(counted(values, among, len(self.classes)).tolist())

    def renumbered(self, values: np.ndarray, ids: Mapping[str, int]) -> np.ndarray:
        return narrowed(np.array([ids[name] for name in self.classes], int))[values.astype(int)]

    def shown(self, value: Any) -> str | None:
        return None if value is None else self.classes[value]

    def value_of(self, text: str, decimal_comma: bool = False) -> int:
        """A spreadsheet makes TRUE of true and 7 of 007, so those do too, where they can mean only one class."""
        if text in self.classes:
            return self.classes.index(text)
        typed = _loosely(text.replace(",", ".") if decimal_comma and re.fullmatch(r"-?\d+,\d+", text) else text)
        alike = [at for at, name in enumerate(self.classes) if _loosely(name) == typed]
        if len(alike) != 1:
            raise ValueError(f"there is no class {text!r}. There are: {', '.join(self.classes[:50])}.")
        return alike[0]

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
        return balancing_weights(manifest)

    def suitable_metric(self, manifest: Manifest) -> MetricChoice:
        """A few stray records among many large classes do not count as a rare class."""
        counts = sorted(filter(None, manifest.class_counts["train"]), reverse=True)
        sizeable = [*counts[:2], *(count for count in counts[2:] if count >= _FEW_RECORDS)]
        if not sizeable or sizeable[0] < _UNBALANCED * sizeable[-1]:
            return super().suitable_metric(manifest)
        sizes = f"{sizeable[0]:,} train records in one, {sizeable[-1]:,} in another"
        can_rank = (manifest.count() - manifest.count("train")) * len(self.classes) <= _MOST_PROBABILITIES
        return MetricChoice(
            "average_precision" if can_rank else "macro_f1", f"the classes are far from balanced ({sizes})"
        )

    def why_no_best_epoch(self, manifest: Manifest) -> str | None:
        """Why validation cannot choose an epoch, if it cannot.

        Without a rare class to find, the epoch that never answers one scores best.
        """
        present = np.flatnonzero(manifest.class_counts["validation"])
        if len(present) == 1 and self.suitable_metric(manifest).because:
            return f"All validation records are of the class {self.classes[present[0]]}"
        return None

    def why_unscorable(self, manifest: Manifest, split: str) -> str | None:
        present, learnt = (np.array(manifest.class_counts[name]) > 0 for name in (split, "train"))
        if (present & learnt).any():
            return None
        example = self.classes[int(present.argmax())]
        return f"No class of the {split} split, such as {example}, has a train record"

    def is_given_away(self, ranks: np.ndarray, labels: np.ndarray, nearly: bool = False) -> bool:
        """Whether a column gives the class away.

        If the column tells the class, then sorted by it, nearly every record lies beside one of its own class.
        """
        ties = np.random.default_rng(0).random(len(ranks))  # In stored order, a class that came later lies together.
        ordered = labels[np.lexsort((ties, ranks))]
        alike = ordered[1:] == ordered[:-1]
        beside_its_like = np.append(alike, False) | np.append(False, alike)
        records = np.bincount(ordered)
        shares = np.bincount(ordered, beside_its_like)[records > 1] / records[records > 1]
        return bool(len(shares) > 1 and shares.mean() >= (_NEARLY_GIVEN_AWAY if nearly else _GIVEN_AWAY))

    def is_restated(self, ranks: np.ndarray, labels: np.ndarray) -> bool:
        """Each class has one value of its own. Of two, one may have any others, as with the date of a cancellation."""
        classes, labels = np.unique(labels, return_inverse=True)
        if len(classes) == 2:
            ranks = ranks == np.bincount(ranks).argmax()
        pairs, counts = np.unique(labels * (int(ranks.max()) + 1) + ranks, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        of_class, values = np.divmod(pairs[order], int(ranks.max()) + 1)
        commonest = np.unique(of_class, return_index=True)[1]
        shares = counts[order][commonest] / np.bincount(labels)
        return bool(len(set(values[commonest])) == len(classes) > 1 and shares.mean() >= _GIVEN_AWAY)

    def remedies(self, predictions: ClassPredictions, manifest: Manifest) -> list[str]:
        if len(np.unique(predictions.labels)) == 1:
            return ["These records are all of one class, so no model could show more. Hold out more (split.test)."]
        return []

    def predictions(
        self, batches: Iterable[ScoredBatch], manifest: Manifest, model_classes: tuple[str, ...]
    ) -> ClassPredictions:
        """A model's outputs as predictions.

        Classes are matched by name. One that the model lacks gets no probability.
        """
        ids = {name: at for at, name in enumerate(dict.fromkeys([*self.classes, *model_classes]))}
        columns = [ids[name] for name in model_classes]
        if min(columns) >= len(self.classes):
            raise DataError(f"It knows none of the classes of {manifest.reference}.")
        pieces, kept, values = [], [], 0
        for labels, outputs in batches:
            probabilities = np.zeros((len(labels), len(ids)), np.float32)
            probabilities[:, columns] = outputs
            chosen = chosen_classes(outputs, self.decision)
            guesses, confidence = np.array(columns)[chosen], outputs[np.arange(len(labels)), chosen]
            of_label = probabilities[np.arange(len(labels)), labels]
            pieces.append((labels, np.isfinite(outputs).all(axis=1), guesses, confidence, of_label))
            values += len(labels) * len(self.classes)
            if values <= _MOST_PROBABILITIES:
                kept.append(probabilities[:, : len(self.classes)])
        labels, answered, guesses, confidence, label_probability = map(np.concatenate, zip(*pieces, strict=True))
        return ClassPredictions(
            labels=labels,
            answered=answered,
            guesses=guesses,
            confidence=confidence,
            label_probability=label_probability,
            probabilities=np.concatenate(kept) if values <= _MOST_PROBABILITIES else None,
            sought=_sought(manifest),
        )

    def constant_guess(self, labels: np.ndarray, folder: Folder, manifest: Manifest) -> ClassPredictions:
        shares = np.array(manifest.class_counts["train"]) / manifest.count("train")
        shape = (len(labels), len(shares))
        return ClassPredictions(
            labels=labels,
            answered=np.ones(len(labels), bool),
            guesses=np.full(len(labels), shares.argmax()),
            confidence=np.full(len(labels), shares.max()),
            label_probability=shares[labels],
            probabilities=np.broadcast_to(shares, shape) if np.prod(shape) <= _MOST_PROBABILITIES else None,
            sought=_sought(manifest),
        )

    def answer(self, output: np.ndarray) -> dict[str, Any]:
        likeliest = np.argsort(-output, kind="stable")[:_MOST_ANSWERED]
        probabilities = {self.classes[at]: round(float(output[at]), 6) for at in likeliest}
        chosen = self.answered_output(output)
        probability = round(float(output[chosen]), 6)
        return {"class": self.classes[chosen], "probability": probability, "probabilities": probabilities}

    def answer_columns(self, outputs: np.ndarray) -> dict[str, pa.Array]:
        classes = pa.array(self.classes, pa.string()).take(chosen_classes(outputs, self.decision))
        return {"class": classes, "probability": pa.array(self.chances_of_being_right(outputs).astype(float).round(6))}

    def watched(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        chosen = chosen_classes(outputs, self.decision)
        return {"the answer": chosen, "the answer's probability": outputs[np.arange(len(outputs)), chosen]}

    def chances_of_being_right(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs[np.arange(len(outputs)), chosen_classes(outputs, self.decision)])

    def answered_output(self, output: np.ndarray) -> int:
        return int(chosen_classes(output[None], self.decision)[0])

    def disagreement(self, one: dict[str, Any], other: dict[str, Any], manifest: Manifest) -> float:
        return 0 if one["class"] == other["class"] else float(one["probability"] + other["probability"])

    def report(self, predictions: ClassPredictions, split: str) -> list[Section]:
        return [
            *class_sections(predictions, self.classes, split),
            *probability_sections(predictions, self.classes, self.decision),
        ]

    def mistakes(self, predictions: ClassPredictions, most: int) -> list[Mistake]:
        labels, guesses, confidence = predictions.labels, predictions.guesses, predictions.confidence
        wrong = np.flatnonzero(labels != guesses)
        worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:most]]
        return [
            Mistake(row, self.classes[labels[row]], f"{self.classes[guesses[row]]} ({confidence[row]:.0%})")
            for row in worst.tolist()
        ]


def balancing_weights(manifest: Manifest) -> np.ndarray:
    """The weights under which every class of the train split counts the same."""
    counts = np.array(manifest.class_counts["train"])
    return np.where(counts > 0, counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1), 1)


def _sought(manifest: Manifest) -> int | None:
    """Of two classes, the positive one, or the one that train lacks. Classes that have no records do not count."""
    in_train = manifest.class_counts["train"]
    used = [
        at for at, counts in enumerate(zip(*filter(None, manifest.class_counts.values()), strict=True)) if any(counts)
    ]
    if len(used) != 2:
        return None
    positive = positive_class(manifest)
    return min(reversed(used), key=lambda at: in_train[at]) if positive is None else positive


def _loosely(name: str) -> str | Decimal:
    name = unicodedata.normalize("NFC", name).removeprefix("'").strip().casefold()
    return Decimal(name) if re.fullmatch(r"[-+]?\d+(\.\d+)?", name) else name


def _spelled(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(value)


def _declared(name: str, classes: tuple[str, ...]) -> str:
    """The class that a label stands for, in a source that lists its classes."""
    if name.isdecimal() and int(name) < len(classes):
        return classes[int(name)]
    if name in classes:
        return name
    raise DataError(f"The source names {len(classes)} classes, but has the label {name}. Check its list of classes.")
