"""The target of regression: one number for each record."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.records.index import read_index
from shardmill.reports.plots import panel, png
from shardmill.reports.sections import Section
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import NUMBER, Labels, Mistake, RawLabels, ScoredBatch, TrainableTarget
from shardmill.targets.predictions import Predictions

_MOST_CHECKED, _MOST_PLOTTED = 100_000, 5000
_MUCH_THE_SAME = 0.1  # Of the labels' standard deviation.
_NEARLY_GIVEN_AWAY, _GIVEN_AWAY, _RESTATED = 0.98, 0.999, 0.99995


@dataclass(frozen=True)
class NumberPredictions(Predictions):
    """The number guessed for each record."""

    guesses: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Each guess less its label."""
        return self.guesses.astype(np.float64) - self.labels

    def _score(self, metric: str, weights: np.ndarray) -> float:
        if metric == "mae":
            return float(np.average(np.abs(self.errors), weights=weights))
        squared = float(np.average(self.errors**2, weights=weights))
        if metric != "r2":
            return {"loss": squared, "rmse": squared**0.5}[metric]
        labels = self.labels.astype(np.float64)
        spread = float(np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights))
        return 1 - squared / spread if spread else float(squared == 0)


class Number(TrainableTarget):
    """The target of regression. A record's label is a float32. The shard's index keeps it as a float64."""

    task = "regression"
    batch_dtype = "float32"
    metrics = ("rmse", "mae", "r2", "loss")
    guess = "the mean"
    mistakes_title = "The largest errors"
    scales_labels = answers_in_columns = True

    @classmethod
    def settle(cls, raw: RawLabels, earlier_classes: tuple[str, ...]) -> Labels:
        if raw.numbers is None:
            example = next(name for name in raw.names or () if not NUMBER.fullmatch(name))
            raise ConfigError(f"source.task is {cls.task}, but the label {example!r} is not a number.")
        numbers = raw.numbers.astype(np.float64)
        if np.abs(numbers).max() > np.finfo(np.float32).max:
            raise DataError("A label is beyond the range of float32. Scale the labels down.")
        some = numbers[:_MOST_CHECKED]
        rounded = (some.astype(np.float32).astype(str).astype(float) != some).any()
        note = "The label is rounded to float32 in the records. The shards' indexes keep its exact values."
        return Labels(cls(), numbers, (note,) if rounded else ())

    def index_column(self, values: np.ndarray) -> pa.Array:
        return pa.array(values).cast(pa.float64())

    def value_of(self, text: str, decimal_comma: bool = False) -> float:
        if decimal_comma and re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text):
            raise ValueError(f"{text} may have thousands or decimals. Leave out the mark, or add a decimal place.")
        plain = text.replace(",", ".") if decimal_comma else text
        if not NUMBER.fullmatch(plain) or abs(float(plain)) > float(np.finfo(np.float32).max):
            raise ValueError(f"{text!r} is no number that a label can be. Write it like 1234.5.")
        return float(plain)

    @property
    def outputs(self) -> int:
        return 1

    def is_given_away(self, ranks: np.ndarray, labels: np.ndarray, nearly: bool = False) -> bool:
        return _likeness_of_orders(ranks, labels) >= (_NEARLY_GIVEN_AWAY if nearly else _GIVEN_AWAY)

    def is_restated(self, ranks: np.ndarray, labels: np.ndarray) -> bool:
        return _likeness_of_orders(ranks, labels) >= _RESTATED

    def predictions(
        self, batches: Iterable[ScoredBatch], manifest: Manifest, model_classes: tuple[str, ...]
    ) -> NumberPredictions:
        labels, outputs = map(np.concatenate, zip(*batches, strict=True))
        return NumberPredictions(labels, answered=np.isfinite(outputs[:, 0]), guesses=outputs[:, 0])

    def constant_guess(self, labels: np.ndarray, folder: Folder, manifest: Manifest) -> NumberPredictions:
        sums = folder.fetch_each(
            lambda shard: read_index(folder, shard, ["label"])["label"].to_numpy().sum(), manifest.splits["train"]
        )
        mean = sum(sums) / manifest.count("train")
        return NumberPredictions(labels, answered=np.ones(len(labels), bool), guesses=np.full(len(labels), mean))

    def answer(self, output: np.ndarray) -> dict[str, Any]:
        return {"value": float(str(output[0]))}  # By way of text, so that it has no more digits than a float32.

    def answer_columns(self, outputs: np.ndarray) -> dict[str, pa.Array]:
        return {"value": pa.array(outputs[:, 0]).cast(pa.string()).cast(pa.float64())}

    def watched(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {"the answer": outputs[:, 0]}

    def disagreement(self, one: dict[str, Any], other: dict[str, Any], manifest: Manifest) -> float:
        gap = float(abs(one["value"] - other["value"]))
        return gap if gap > _MUCH_THE_SAME * (manifest.statistics["label"].deviation or 0) else 0

    def report(self, predictions: NumberPredictions, split: str) -> list[Section]:
        (scatter_canvas, scatter), (histogram_canvas, histogram) = panel(3.8), panel(3.8)
        labels, guesses = predictions.labels[:_MOST_PLOTTED], predictions.guesses[:_MOST_PLOTTED]
        scatter.scatter(labels, guesses, s=12, alpha=0.6)
        scatter.axline((float(labels.mean()),) * 2, slope=1, color="grey", linestyle=":")
        scatter.set(xlabel="true", ylabel="predicted", title="Predicted against true")
        histogram.hist(predictions.errors, bins=30)
        histogram.set(xlabel="predicted − true", ylabel="records", title="Errors")
        for axes in (scatter, histogram):
            axes.locator_params(axis="x", nbins=4)  # Long numbers would run into each other.
        pictures = [png(scatter_canvas, "Predicted against true"), png(histogram_canvas, "Errors")]
        return [Section(f"Errors on the {split} split", pictures)]

    def mistakes(self, predictions: NumberPredictions, most: int) -> list[Mistake]:
        sizes = np.abs(predictions.errors)
        worst = np.argsort(-sizes, kind="stable")[:most].tolist()
        return [
            Mistake(row, float(predictions.labels[row]), float(predictions.guesses[row])) for row in worst if sizes[row]
        ]


def _likeness_of_orders(ranks: np.ndarray, labels: np.ndarray) -> float:
    """How alike a column and the label order the records, which a change of unit or scale leaves as it is."""
    _, label_ranks = np.unique(labels, return_inverse=True)
    return float(abs(np.corrcoef(ranks, label_ranks)[0, 1])) if ranks.std() and label_ranks.std() else 0
