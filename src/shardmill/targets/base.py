"""The interface of a target: `Target` for ingest and versions, and `TrainableTarget` for models too."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.reports.sections import Section
from shardmill.schema.settings import TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.class_lists import ClassLists
from shardmill.targets.decisions import Decision
from shardmill.targets.predictions import Predictions

NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", re.ASCII)
_WHOLE_OR_TRUTH = re.compile(r"(-?\d+|true|false)(\.00?)?", re.IGNORECASE)  # 1.000 may be a thousand.


@dataclass(frozen=True)
class RawLabels:
    """The items' labels as a source gave them: positions in `names`, or numbers if there are no names."""

    values: np.ndarray
    names: tuple[str, ...] | None
    declared_classes: tuple[str, ...] = ()
    lists: ClassLists | None = None
    """If each item has a list of classes: those, as positions in `names`. `values` are then hashes of whole labels."""

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """Each item's label as a number, or None if some label is no number."""
        if self.names is None:
            return self.values
        if all(map(NUMBER.fullmatch, self.names)):
            return np.array([float(name) for name in self.names])[self.values]
        return None


@dataclass(frozen=True)
class Labels:
    """The items' labels as they are stored, such as class ids. `notes` say what a user may not expect."""

    target: "Target"
    values: np.ndarray
    notes: tuple[str, ...] = ()
    lists: ClassLists | None = None
    """If each item has a list of classes: their ids. `values` are then hashes of whole labels."""

    def take(self, rows: np.ndarray) -> "Labels":
        """The labels of some items."""
        return replace(self, values=self.values[rows], lists=self.lists and self.lists.take(rows))

    def strata(self) -> np.ndarray:
        """A small whole number for each item. Every split gets its share of each."""
        return self.lists.rarest(len(self.classes)) if self.lists else self.target.strata(self.values)

    def class_counts(self, among: np.ndarray) -> tuple[int, ...]:
        """How much each class has of the items that a mask picks."""
        if self.lists:
            return self.lists.take(np.flatnonzero(among)).totals(len(self.classes))
        return self.target.class_counts(self.values, among)

    def index_columns(self, rows: np.ndarray) -> dict[str, pa.Array]:
        """What a shard's index says of these items' labels."""
        columns = {"label": self.target.index_column(self.values[rows])}
        return columns | ({"classes": self.lists.take(rows).as_column()} if self.lists else {})

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of their ids."""
        return self.target.classes

    def name(self, item: int) -> str | None:
        """One item's label, as text."""
        label = self.target.shown(self.lists.of(item) if self.lists else self.values[item])
        return None if label is None else str(label)


class Target(ABC):
    """What a dataset's labels are. `classes` is empty for a target that has none."""

    task: ClassVar[str | None]
    """Its name in `schema/kinds.py`."""
    batch_dtype: ClassVar[str | None]
    """The type of a batch's labels, or None if the feed gives inputs alone."""

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self.classes = tuple(classes)

    @classmethod
    @abstractmethod
    def settle(cls, raw: RawLabels, earlier_classes: tuple[str, ...]) -> Labels:
        """Turn a source's labels into stored values. The last version's classes keep their ids."""

    @abstractmethod
    def index_column(self, values: np.ndarray) -> pa.Array:
        """Stored values as the `label` column of a shard's index."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of one record's label in a batch."""
        return ()

    def batch_labels(self, table: pa.Table) -> np.ndarray:
        """The labels of some decoded records, as a batch has them."""
        return np.asarray(table["label"].to_numpy())

    def strata(self, values: np.ndarray) -> np.ndarray:
        """A small whole number for each label. Every split gets its share of each."""
        return np.zeros(len(values), np.int8)

    def class_counts(self, values: np.ndarray, among: np.ndarray) -> tuple[int, ...]:
        """How many of the labels that a mask picks each class has."""
        return ()

    def renumbered(self, values: np.ndarray, ids: Mapping[str, int]) -> np.ndarray:
        """The same labels where classes have these `ids`, so that those of two versions can be compared."""
        return values

    def shown(self, value: Any) -> str | float | None:
        """One stored value, as a user knows it."""
        return value

    def value_of(self, text: str, decimal_comma: bool = False) -> float:
        """The inverse of `shown`, for a label that was typed into a spreadsheet. A ValueError says why it is none."""
        raise ValueError("such labels cannot be corrected in a cell. Exclude the item, or mend it in the source.")

    def tfds_feature(self) -> dict[str, Any] | None:
        """TensorFlow Datasets' description of the label, or None if it is a plain tensor."""
        return None

    def tfds_annotation(self, name: str) -> dict[str, Any] | None:
        """The same for one of its other features."""
        return None


class NoTarget(Target):
    """The target of a dataset with no labels. Such a dataset can be stored and fed, but not trained on."""

    task = None
    batch_dtype = None

    @classmethod
    def settle(cls, raw: RawLabels, earlier_classes: tuple[str, ...]) -> Labels:
        return Labels(cls(), np.zeros(len(raw.values), np.int8))

    def index_column(self, values: np.ndarray) -> pa.Array:
        return pa.nulls(len(values), pa.int64())

    def shown(self, value: Any) -> None:
        return None


class ScoredBatch(NamedTuple):
    """A batch's labels, and what a model gave for it."""

    labels: Any
    outputs: Any


class Mistake(NamedTuple):
    """A record that a model got wrong: its row among the predictions, its label, and the model's answer."""

    row: int
    true: str | float
    predicted: str | float


class MetricChoice(NamedTuple):
    """A metric, and why it is chosen if it is not the target's usual one."""

    name: str
    because: str | None = None


class TrainableTarget(Target):
    """A target that a model can learn, be scored on, and answer with."""

    metrics: ClassVar[tuple[str, ...]]
    """What its predictions are scored by. The first is the usual one."""
    guess: ClassVar[str]
    """What a constant guess answers, in words."""
    mistakes_title: ClassVar[str]
    class_metric: ClassVar[str | None] = None
    """The metric for the records of a single class, if its labels are classes."""
    threshold: float | None = None
    """The probability from which `answer` gives a tag or a box, if it has such a choice to make."""
    decision: Decision = Decision()
    """How the model whose outputs it is given chooses among classes."""
    epoch_metric: ClassVar[str | None] = None
    """What picks the best epoch, unless the user names a metric, if that is not the usual one."""
    rates_each_class: ClassVar[bool] = False
    """Whether a model's output for a record is a probability for each class."""
    answers_in_columns: ClassVar[bool] = False
    """Whether each answer is one row of plain cells, so that a table of them needs no Python object for each."""
    column_types: ClassVar[dict[str, pa.DataType]] = {}
    """The types of those columns of `rows` that may be empty, so that a cell does not tell."""
    scales_labels: ClassVar[bool] = False
    """Whether a model needs the mean and deviation of the train split's labels."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many values a model gives for a record."""

    def check_trainable(self, manifest: Manifest, settings: TrainSettings) -> None:
        """Raise an error if these labels cannot be learnt with these settings."""

    def loss_weights(self, manifest: Manifest, settings: TrainSettings) -> np.ndarray | None:
        """How much each class counts in the loss, or None if all records count alike."""
        return None

    def suitable_metric(self, manifest: Manifest) -> MetricChoice:
        """The metric to go by on this version, unless the user names one."""
        return MetricChoice(self.metrics[0])

    def why_no_best_epoch(self, manifest: Manifest) -> str | None:
        """Why the validation split would favour the wrong epoch, if it would."""
        return None

    def why_unscorable(self, manifest: Manifest, split: str) -> str | None:
        """Why a model that learnt from the train split can have no score on this one, if it cannot."""
        return None

    def is_given_away(self, ranks: np.ndarray, labels: np.ndarray, nearly: bool = False) -> bool:
        """Whether a column alone tells these labels, or `nearly` does. Equal values share one of its `ranks`."""
        return False

    def is_restated(self, ranks: np.ndarray, labels: np.ndarray) -> bool:
        """Whether a column is the label once more, in other words or on another scale."""
        return False

    def remedies(self, predictions: Any, manifest: Manifest) -> list[str]:
        """What to try, for `predictions` that are no better than a constant guess."""
        return []

    @abstractmethod
    def predictions(
        self, batches: Iterable[ScoredBatch], manifest: Manifest, model_classes: tuple[str, ...]
    ) -> Predictions:
        """Gather what a model gave on a split of a version. The model may have other classes, or other ids for them."""

    @abstractmethod
    def constant_guess(self, labels: np.ndarray, folder: Folder, manifest: Manifest) -> Predictions:
        """The predictions of the best model that never looks at a record."""

    @abstractmethod
    def answer(self, output: Any) -> dict[str, Any]:
        """What `predict` says about a record, from the model's output for it."""

    def answer_columns(self, outputs: np.ndarray) -> dict[str, pa.Array]:
        """The `rows` of many answers at once, for a target that `answers_in_columns`."""
        raise NotImplementedError

    def rows(self, answer: dict[str, Any]) -> list[dict[str, Any]]:
        """An answer as the rows of a table."""
        return [{key: value for key, value in answer.items() if key != "probabilities"}]

    @abstractmethod
    def watched(self, outputs: Any) -> dict[str, np.ndarray]:
        """Figures of each answer that a drift would move, by what they are called. Integers are ids of classes."""

    def chances_of_being_right(self, outputs: Any) -> np.ndarray | None:
        """The probability of each answer, if an answer is either right or wrong."""
        return None

    def answered_output(self, output: np.ndarray) -> int:
        """Which of a record's outputs its answer is about."""
        return int(np.argmax(output))

    def in_brief(self, answer: dict[str, Any]) -> Any:
        """An answer as one cell. Here and below, it may have a `source` and other keys beside its own."""
        return next(value for key, value in answer.items() if key != "source")

    def disagreement(self, one: dict[str, Any], other: dict[str, Any], manifest: Manifest) -> float:
        """How far apart two models' answers for a record of a version are. It is 0 if they say much the same."""
        return float(self.in_brief(one) != self.in_brief(other))

    @abstractmethod
    def report(self, predictions: Any, split: str) -> list[Section]:
        """The plots and tables that show how its `predictions` fare."""

    @abstractmethod
    def mistakes(self, predictions: Any, most: int) -> list[Mistake]:
        """The worst of its `predictions`, worst first."""


def in_one_spelling(names: Sequence[str], known: Iterable[str]) -> tuple[str, ...]:
    """Where all class names are whole numbers or truth values, 1.0 is 1 and TRUE is True.

    pandas writes the first once a cell is empty, and Excel the second. A spelling that is `known` goes first, and then
    the shortest.
    """
    if not all(map(_WHOLE_OR_TRUTH.fullmatch, names)):
        return tuple(names)
    candidates = [*known, *sorted(names, key=lambda name: (len(name), name))]
    values = {name: match[1].lower() for name in candidates if (match := _WHOLE_OR_TRUTH.fullmatch(name))}
    spellings = {value: name for name, value in reversed(values.items())}
    return tuple(spellings[values[name]] for name in names)


def classes_in_order(names: tuple[str, ...]) -> list[str]:
    """Class names, sorted. Numbers go by value, so that labels from 0 to n-1 are their own ids."""
    return sorted(names, key=lambda name: (float(name), name)) if all(map(NUMBER.fullmatch, names)) else sorted(names)
