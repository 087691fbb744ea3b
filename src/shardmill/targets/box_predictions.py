"""A detector's answers, and their mean average precision as COCO defines it.

Each record's boxes are matched with its objects once, at ten least overlaps. Scoring then only sorts and sums, so
that it can be done again with other weights.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from shardmill.targets.boxes import CROWD
from shardmill.targets.class_predictions import ByClass, share_interval
from shardmill.targets.detections import SURE, Detections, overlaps
from shardmill.targets.predictions import Interval, Predictions

LEAST_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100  # In one record. COCO scores no more.
HIT, FALSE, IGNORED = 1, 0, -1


@dataclass(frozen=True)
class Objects:
    """A record's true boxes. `crowd` is 0 for those that count, and else CROWD or DIFFICULT."""

    corners: np.ndarray
    classes: np.ndarray
    crowd: np.ndarray

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self:
        """The boxes of a stored record."""
        corners = np.reshape(record["boxes"], (-1, 4))
        return cls(corners, np.array(record["label"], np.int64), np.array(record["crowd"], np.int8))

    @property
    def ignored(self) -> np.ndarray:
        """Which boxes need not be found."""
        return np.asarray(self.crowd != 0)


def outcomes_of(found: Detections, objects: Objects) -> np.ndarray:
    """What became of each box, as `[boxes, overlaps]`.

    The likeliest box first, each hits the free object of its class that it overlaps most. A box that hits none is
    false, unless it lies in a crowd, or overlaps a difficult object as a hit would.
    """
    return _matched(found, objects)[0]


def missed_by(found: Detections, objects: Objects) -> np.ndarray:
    """For each object, whether it counts and no box hits it at half overlap."""
    missed = ~objects.ignored
    missed[~objects.ignored] = _matched(found, objects)[1][0]
    return missed


def _matched(found: Detections, objects: Objects) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes, and `[overlaps, objects that count]` for those that stay free."""
    alike = found.classes[:, None] == objects.classes
    overlap = overlaps(found.corners, objects.corners, objects.crowd == CROWD) * alike
    in_crowd = overlap[:, objects.ignored].max(axis=1, initial=0)[:, None] >= LEAST_OVERLAPS
    outcomes = np.where(in_crowd, IGNORED, FALSE).astype(np.int8)
    single = overlap[:, ~objects.ignored][:, ::-1]  # Of two equal overlaps, COCO takes the later object.
    free = np.ones((len(LEAST_OVERLAPS), single.shape[1]), bool)
    for box in np.flatnonzero(single.max(axis=1, initial=0) >= LEAST_OVERLAPS[0]):
        offered = single[box] * free
        hits = offered.max(axis=1) >= LEAST_OVERLAPS
        outcomes[box, hits] = HIT
        free[hits, offered.argmax(axis=1)[hits]] = False
    return outcomes, free[:, ::-1]


class _Ranked(NamedTuple):
    """All the boxes of a class that count, the likeliest first: their records, and their outcomes."""

    records: np.ndarray
    outcomes: np.ndarray


@dataclass(frozen=True)
class BoxPredictions(Predictions):
    """A detector's answers.

    For each record, `labels` has its `Objects`, `found` its `Detections`, and `outcomes` what became of those.
    `objects` is `[records, classes]`, without the ignored. Metrics are means over the classes that have objects.
    """

    found: np.ndarray
    outcomes: np.ndarray
    objects: np.ndarray

    @classmethod
    def of(cls, labels: Sequence[Objects], found: Sequence[Detections], classes: int) -> Self:
        """Match each record's boxes with its objects."""
        return cls(
            labels=_one_each(labels),
            answered=np.array([boxes.sound for boxes in found]),
            found=_one_each(found),
            outcomes=_one_each(map(outcomes_of, found, labels)),
            objects=np.array([np.bincount(label.classes[~label.ignored], minlength=classes) for label in labels]),
        )

    def average_precisions(self, weights: np.ndarray, overlaps: int = len(LEAST_OVERLAPS)) -> dict[int, np.ndarray]:
        """For each class that has objects, its average precision at each of the first least `overlaps`."""
        objects, areas = weights @ self.objects, {}
        for at in np.flatnonzero(objects).tolist():
            records, outcomes = self._ranked[at]
            counted = weights[records]
            areas[at] = np.array([_area(some, counted, objects[at]) for some in outcomes[:overlaps]])
        return areas

    def sure_counts(self, row: int) -> ByClass:
        """A record's objects of each class, the boxes that `predict` would give, and those that hit at half overlap."""
        found, outcomes = self.found[row], self.outcomes[row][:, 0]
        given = (found.probabilities >= SURE) & (outcomes != IGNORED)
        picks = (given, given & (outcomes == HIT))
        return ByClass(
            self.objects[row], *(np.bincount(found.classes[pick], minlength=self._classes) for pick in picks)
        )

    def followed_by(self, other: Self) -> Self:
        """One model's 0.3 may mean what another's 0.9 does, so probabilities are mixed as ranks."""
        return Predictions.followed_by(self._with_ranks(), other._with_ranks())

    def known_interval(self, metric: str) -> Interval | None:
        """Resampling cannot tell how sure a score of 0 or 1 is."""
        if (score := self.score(metric)) in (0, 1):
            return share_interval(score, self._present().min())
        return None

    def worth_of_a_record(self, metric: str) -> float:
        present = self._present()
        return float(1 / present.min() / len(present)) if len(present) else 0

    def cost(self, metric: str) -> int:
        overlaps = 1 if metric == "map50" else len(LEAST_OVERLAPS)
        return (sum(map(len, self.outcomes)) + self._classes * len(_RECALLS)) * overlaps

    def _score(self, metric: str, weights: np.ndarray) -> float:
        areas = self.average_precisions(weights, 1) if metric == "map50" else self.average_precisions(weights)
        return float(np.mean(list(areas.values()))) if areas else np.nan

    @property
    def _classes(self) -> int:
        return int(self.objects.shape[1])

    def _present(self) -> np.ndarray:
        """The objects of each class that has any."""
        objects = self.objects.sum(axis=0)
        return np.asarray(objects[objects > 0])

    def _all(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(found, name) for found in self.found])

    @cached_property
    def _ranked(self) -> list[_Ranked]:
        records = np.repeat(np.arange(len(self)), [len(outcomes) for outcomes in self.outcomes])
        classes, probabilities, outcomes = (
            self._all("classes"),
            self._all("probabilities"),
            np.vstack(list(self.outcomes)),
        )
        ranked = []
        for at in range(self._classes):
            boxes = np.flatnonzero(classes == at)
            place_in_record = np.arange(len(boxes)) - np.searchsorted(records[boxes], records[boxes])
            boxes = boxes[place_in_record < _MOST_OF_A_CLASS]
            boxes = boxes[np.argsort(-probabilities[boxes], kind="stable")]
            ranked.append(_Ranked(records[boxes], outcomes[boxes].T.copy()))
        return ranked

    def _with_ranks(self) -> Self:
        """These predictions, with each box's rank in place of its probability.

        Ranks count down from the likeliest box of a class, as two models give different numbers of boxes.
        """
        classes, probabilities = self._all("classes"), self._all("probabilities")
        ranks = np.zeros(len(classes))
        for at in np.unique(classes):
            doubts = -probabilities[classes == at]
            ranks[classes == at] = -np.searchsorted(np.sort(doubts), doubts)
        by_record = np.split(ranks, np.cumsum([len(outcomes) for outcomes in self.outcomes])[:-1])
        found = (replace(boxes, probabilities=some) for boxes, some in zip(self.found, by_record, strict=True))
        return replace(self, found=_one_each(found))


def _area(outcomes: np.ndarray, weights: np.ndarray, objects: float) -> float:
    """The mean, over 101 recalls, of the best precision at that recall or beyond."""
    hits, false = np.cumsum(weights * (outcomes == HIT)), np.cumsum(weights * (outcomes == FALSE))
    precisions = np.append(hits / (hits + false).clip(1e-12), 0)
    best = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(best[np.searchsorted(hits / objects, _RECALLS)].mean())


def _one_each(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, object)
