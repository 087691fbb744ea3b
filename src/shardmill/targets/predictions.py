"""What a model said about each record of a split. Each target has its own kind, which knows its metrics."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

LOWER_IS_BETTER = ("loss", "rmse", "mae")


@dataclass(frozen=True)
class Predictions(ABC):
    """A model's answers, in the records' stored order. Every array that it holds has a row for each record."""

    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def among(self, rows: np.ndarray) -> Self:
        """The answers for some of the records."""
        return replace(self, **{name: array[rows] for name, array in self._arrays().items()})

    @abstractmethod
    def score(self, metric: str, weights: np.ndarray | None = None) -> float:
        """One metric, with each record counted as often as its weight says. NaN where it is not defined."""

    def scores(self, metrics: tuple[str, ...]) -> dict[str, float]:
        """Several metrics, by name."""
        return {metric: self.score(metric) for metric in metrics}
