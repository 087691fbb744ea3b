"""What a model said about each record of a split. Each target has its own kind, which knows its metrics."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np

LOWER_IS_BETTER = ("loss", "rmse", "mae")


def lead(metric: str, score: float, other: float) -> float:
    """How much better a score is than another. It is negative if it is worse, and NaN if either is."""
    return other - score if metric in LOWER_IS_BETTER else score - other


class Interval(NamedTuple):
    """Where, with 95% confidence, a score on all records like these would lie."""

    low: float
    high: float


@dataclass(frozen=True)
class Predictions(ABC):
    """A model's answers, in the records' stored order. Every array that it holds has a row for each record.

    `answered` is false where the model gave NaN or infinity. Predictions with such a record have no score.
    """

    labels: np.ndarray
    answered: np.ndarray
    groups: np.ndarray | None = field(default=None, kw_only=True)
    """A number for each record, if `split.group` says that some belong together. Chance then goes by whole groups."""

    def __len__(self) -> int:
        return len(self.labels)

    def among(self, rows: np.ndarray) -> Self:
        """The answers for some of the records."""
        return replace(self, **{name: array[rows] for name, array in self._arrays().items()})

    def followed_by(self, other: Self) -> Self:
        """These answers and then another model's, so that weights can choose between the two for each record."""
        theirs = other._arrays()
        return replace(self, **{name: np.concatenate([ours, theirs[name]]) for name, ours in self._arrays().items()})

    def score(self, metric: str, weights: np.ndarray | None = None) -> float:
        """One metric, with each record counted as often as its weight says. NaN where it is not defined."""
        if not self.answered.all():
            return np.nan
        return float(self._score(metric, np.ones(len(self)) if weights is None else weights))

    def scores(self, metrics: tuple[str, ...]) -> dict[str, float]:
        """Several metrics, by name."""
        return {metric: self.score(metric) for metric in metrics}

    def known_interval(self, metric: str) -> Interval | None:
        """A metric's interval, where a formula gives a better one than resampling does."""
        return None

    def filled_out(self, metric: str, members: np.ndarray, pool: np.ndarray) -> np.ndarray:
        """A mask of some records, with those of `pool` added without which the metric would measure something else."""
        return members

    def within_classes_of(self, other: Self) -> Self:
        """These answers, had the model known only the classes that another does. A new class is no fault of its own."""
        return self

    def class_taken_over(self, other: Self) -> tuple[int, int] | None:
        """A class that another model finds, and a new one that this model answers for much of it, if there are such."""
        return None

    def swapped_classes(self) -> tuple[int, int] | None:
        """Two classes that the model, beyond chance, takes for each other, if there are such."""
        return None

    def worth_of_a_record(self, metric: str) -> float:
        """How far a single record of the rarest kind can move a metric, if that is bounded. Else 0."""
        return 0

    def cost(self, metric: str) -> int:
        """About how many values one `score` goes through."""
        return len(self)

    @abstractmethod
    def _score(self, metric: str, weights: np.ndarray) -> float:
        """`score`, once there are weights and every record is answered."""

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
