"""A model's answers on a split, and the metrics of them."""

from dataclasses import dataclass

import numpy as np

LOWER_IS_BETTER = ("loss", "rmse", "mae")
METRICS = {"classification": ("accuracy", "macro_f1", "loss"), "regression": ("rmse", "mae", "r2", "loss")}


@dataclass(frozen=True)
class Predictions:
    """In the records' stored order. The probabilities, of the guess and of the label, are empty for regression."""

    labels: np.ndarray
    guesses: np.ndarray
    confidence: np.ndarray
    label_probability: np.ndarray

    @property
    def classifies(self) -> bool:
        return len(self.confidence) > 0

    def among(self, rows: np.ndarray) -> "Predictions":
        columns = (self.labels, self.guesses, self.confidence, self.label_probability)
        return Predictions(*(column[rows] if len(column) else column for column in columns))

    def by_class(self, classes: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each class's precision, recall and number of records."""
        size = max(classes, self.labels.max() + 1, self.guesses.max() + 1)
        right, guessed, present = (
            np.bincount(some, minlength=size)
            for some in (self.labels[self.labels == self.guesses], self.guesses, self.labels)
        )
        return right / np.maximum(guessed, 1), right / np.maximum(present, 1), present

    def metrics(self) -> dict[str, float]:
        if not self.classifies:
            errors = self.guesses.astype(np.float64) - self.labels
            squared, spread = float(np.mean(errors**2)), float(self.labels.var(dtype=np.float64))
            r2 = 1 - squared / spread if spread else float(squared == 0)
            return {"rmse": squared**0.5, "mae": float(np.abs(errors).mean()), "r2": r2, "loss": squared}
        precision, recall, present = self.by_class()
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        return {
            "accuracy": float(np.mean(self.labels == self.guesses)),
            "macro_f1": float(f1[present > 0].mean()),
            "loss": float(-np.log(np.maximum(self.label_probability, 1e-7), dtype=np.float64).mean()),
        }
