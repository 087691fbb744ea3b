"""How each measure is spread over some of a run's own records. New items are counted into the same bins."""

import io
from dataclasses import dataclass

import numpy as np

from shardmill.watch.measures import FEATURES, Measure, Measures

FEWEST_ITEMS = 20
"""Fewer are not compared, whether they are new or the reference's own."""

_QUANTILES = [0, 0.01, *np.arange(1, 20) / 20, 0.99, 1]
_DIRECTIONS = 8

Counts = dict[Measure, np.ndarray]


@dataclass(frozen=True)
class Reference:
    """How a model's train records are spread, for its inputs to be compared with.

    A number's bins lie between its `edges`, and its last bin is for NaN. Each category has a bin of its own.
    Features are compared along the `axes` in which the train records differ most, and by their distance from those.
    """

    edges: dict[Measure, np.ndarray]
    counts: Counts
    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, train: Measures, held_out: Measures) -> "Reference":
        """A measure that the model has learnt to flatter comes from the held-out records, and any other from train."""
        features = train.get(FEATURES, np.zeros((1, 0), np.float32))
        centre = features.mean(axis=0)
        axes = np.linalg.svd(features - centre, full_matrices=False)[2][:_DIRECTIONS]
        own = {measure: values for measure, values in train.items() if not measure.is_learnt}
        own |= {measure: values for measure, values in held_out.items() if measure.is_learnt}
        own = {measure: values for measure, values in own.items() if len(values) >= FEWEST_ITEMS}
        edges = {measure: _edges(values) for measure, values in _projected(own, centre, axes).items()}
        return cls(edges, cls(edges, {}, centre, axes).counted(own), centre, axes)

    def counted(self, measures: Measures) -> Counts:
        """How many of some items fall into each bin."""
        counts = {}
        for measure, values in _projected(measures, self.centre, self.axes).items():
            if measure not in self.edges:
                continue
            if measure.categories:
                counts[measure] = np.bincount(values, minlength=len(measure.categories))
            else:
                edges = self.edges[measure]
                bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values.astype("f4"), "right"))
                counts[measure] = np.bincount(bins, minlength=len(edges) + 2)
        return counts

    def to_bytes(self) -> bytes:
        """The reference as NumPy's archive, with three arrays for each measure."""
        arrays = {"centre": self.centre, "axes": self.axes, "learnt": np.array([one.is_learnt for one in self.edges])}
        for at, measure in enumerate(self.edges):
            arrays[f"names_{at}"] = np.array([measure.subject, *measure.categories])
            arrays[f"edges_{at}"], arrays[f"counts_{at}"] = self.edges[measure], self.counts[measure]
        np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Reference":
        """The inverse of `to_bytes`."""
        edges, counts = {}, {}
        with np.load(io.BytesIO(data)) as arrays:
            for at, is_learnt in enumerate(arrays["learnt"].tolist()):
                subject, *categories = arrays[f"names_{at}"].tolist()
                measure = Measure(subject, tuple(categories), is_learnt)
                edges[measure], counts[measure] = arrays[f"edges_{at}"], arrays[f"counts_{at}"]
            return cls(edges, counts, arrays["centre"], arrays["axes"])


def is_of_features(measure: Measure) -> bool:
    """Whether it is one of the figures that stand for `FEATURES`. Their values mean nothing to a person."""
    return measure.is_learnt and measure.subject.startswith(f"{FEATURES.subject}, ")


def _projected(measures: Measures, centre: np.ndarray, axes: np.ndarray) -> Measures:
    figures = {measure: values for measure, values in measures.items() if measure != FEATURES}
    if FEATURES in measures and len(centre):
        offsets = measures[FEATURES] - centre
        along = offsets @ axes.T
        columns = [*along.T, np.linalg.norm(offsets - along @ axes, axis=1)]
        figures |= {FEATURES._replace(subject=f"{FEATURES.subject}, {at}"): one for at, one in enumerate(columns)}
    return figures


def _edges(values: np.ndarray) -> np.ndarray:
    """The bins' edges: just below and just above each quantile, so that a common value, such as 0, has its own bin."""
    numbers = values[np.isfinite(values)].astype(np.float32)
    quantiles = np.quantile(numbers, _QUANTILES, method="lower") if len(numbers) else numbers
    return np.unique([quantiles, np.nextafter(quantiles, np.float32(np.inf))])
