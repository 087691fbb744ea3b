"""The interface of a model's Keras side."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
from keras import layers

from shardmill.models.card import Card
from shardmill.models.layers.column_features import column_features
from shardmill.models.layers.columns import input_named, inputs_of
from shardmill.models.objectives.registry import objective_of
from shardmill.schema.settings import TrainSettings
from shardmill.targets.base import ScoredBatch

KeptStep = Callable[[str, Callable[[], list[np.ndarray]]], list[np.ndarray]]
"""Runs a step of some name, unless a killed run has, and keeps its arrays for a resume."""


class Compiled(NamedTuple):
    """A user's compiled `model`, and `raw`, which gives its outputs before the target's last layer is added."""

    model: keras.Model
    raw: keras.Model


class Trunk(NamedTuple):
    """Some of a model's inputs by name, and the features that they give."""

    inputs: dict[str, Any]
    features: Any


class TrainingRows(NamedTuple):
    """What a model that is fitted in one call learns from: the feed's batches, end to end.

    The first `train` rows are of the train split, and any others of validation. `groups` and `times` are the train
    rows', if the splits go by such.
    With a `trunk`, the columns have its stored features too, under the name `FEATURES`.
    """

    columns: dict[str, np.ndarray]
    labels: np.ndarray
    train: int
    groups: np.ndarray | None
    times: np.ndarray | None
    settings: TrainSettings
    kept: KeptStep
    trunk: Trunk | None = None


class Fitted(NamedTuple):
    """A finished model, and what to tell the user of it, and what its folds said of the rows that they held out."""

    model: keras.Model
    note: str
    cross_validated: ScoredBatch | None = None


class OneCall(ABC):
    """The Keras side of a model that needs no training loop."""

    def __init__(self, card: Card) -> None:
        self.card, self.objective = card, objective_of(card)

    @abstractmethod
    def fit(self, data: TrainingRows) -> Fitted:
        """Learn, and make a model that takes the feed's batches."""


class Network(ABC):
    """Builds the Keras model that a card describes. Make it after the seed and the dtype policy are set."""

    output_layers: ClassVar[int] = 1
    """How many of the model's last layers with weights have a column for each output."""
    compiled: Compiled | None = None
    """Set by `build`, for a model that brings its own loss, optimiser and metrics."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.objective = objective_of(card)
        self.outputs = self.objective.target.outputs

    @abstractmethod
    def build(self, first_batch: Callable[[], Any], code_dir: str | None) -> keras.Model:
        """A new model. `first_batch` reads a batch of its inputs, and `code_dir` is where the user's modules are."""

    def unfreeze(self, model: keras.Model, count: int) -> None:
        """Make the last `count` frozen layers trainable, for a phase that asks for it."""
        raise NotImplementedError(f"{type(self).__name__} has no frozen layers.")


class TrunkAndHead(Network):
    """A trunk turns inputs into features, a head turns those into scores, and the target's objective ends it."""

    name: ClassVar[str]

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self._has_read: set[str] = set()

    @abstractmethod
    def trunk(self) -> tuple[Any, Any]:
        """One `keras.Input` and its features. Or a dict of columns' inputs, which nothing else then reads."""

    def head(self, features: Any) -> Any:
        """A score for each output."""
        return layers.Dense(self.outputs)(features)

    def whole_trunk(self) -> Trunk:
        """The trunk on each input that goes through it. They share its weights."""
        first, features = self.trunk()
        if isinstance(first, dict):
            self._has_read.update(first)
            return Trunk(first, features)
        if len(names := self.card.trunk_inputs) == 1:
            return Trunk({names[0]: first}, features)
        shared, inputs = (
            keras.Model(first, features, name="shared_trunk"),
            {one: self.named_input(one) for one in names},
        )
        return Trunk(inputs, layers.Concatenate(name="features")([shared(one) for one in inputs.values()]))

    def build(self, first_batch: Callable[[], Any], code_dir: str | None) -> keras.Model:
        inputs, features = self.whole_trunk()
        scores = self.head(features)
        if columns := [column for column in self.card.profile.inputs if column.name not in self._has_read]:
            inputs = inputs | inputs_of(columns) | inputs
            scores = layers.Add()([scores, self._from_columns(column_features(columns, inputs))])
        return keras.Model(as_taken(self.card, inputs), self.objective.last_layer(scores), name=self.name)

    def _from_columns(self, columns: Any) -> Any:
        """What the columns add to the head's scores."""
        hidden = layers.Dropout(0.1)(layers.Dense(128, activation="relu")(columns))
        return layers.Dense(self.outputs, kernel_initializer="zeros")(layers.Concatenate()([columns, hidden]))

    def named_input(self, name: str) -> Any:
        """The input for one of the card's files or texts."""
        card = self.card
        if (subject := card.inputs.files.get(name)) == "images":
            return input_named(name, "uint8", card.image_shape or (), f"file_{card.trunk_inputs.index(name)}")
        if subject == "recordings" and card.audio_shape:
            return input_named(name, "float32", [card.audio_shape.samples], f"file_{card.trunk_inputs.index(name)}")
        return input_named(name, "string", (), f"text_{card.texts.index(name)}")

    def image_input(self) -> Any:
        """The input of a model that reads the feed's images."""
        return keras.Input(tuple(self.card.image_shape or ()), dtype="uint8", name="image")


def as_taken(card: Card, inputs: dict[str, Any]) -> Any:
    """A model's inputs as its batches come: a single one as it is, and else as a dict."""
    return next(iter(inputs.values())) if card.inputs.is_single else inputs
