"""Whether some items are unlike a model's reference, and in what.

Each measure is cut in two in every way that its bins allow: below an edge or not, empty or not, of a category or not.
A cut shows a drift if the share of items on one side has moved far, and further than chance would move it. Far is
measured by Cohen's h, for which 1% against 10% is about as large a step as 40% against 60%.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.reports.sections import shortened
from shardmill.watch.measures import FEATURES, Measure, Measures, end_to_end
from shardmill.watch.reference import FEWEST_ITEMS, Counts, Reference, is_of_features

FAR = 0.4
"""A column's mean has then moved by about half of its deviation."""

UNLIKE = "The input is unlike what the model learnt from"

_RISK = 0.02
_NAMED, _WAITING_ITEMS = 3, 4096


class LiveDrift(NamedTuple):
    """The largest h that is no chance, 0 if none is, and None if nothing was compared. A far one has a `message`."""

    score: float | None = None
    message: str | None = None
    subjects: tuple[str, ...] = ()
    """What has moved far. Unlike the message, these quote no value."""


class _Shift(NamedTuple):
    size: float
    subject: str
    sentence: str


@dataclass
class BinCounter:
    """Counts items into a reference's bins. That is asked for only once there are enough items to compare."""

    reference: Callable[[], Reference | None]

    def __post_init__(self) -> None:
        self.items = 0
        self._counts: Counts = {}
        self._waiting: list[Measures] = []
        self._counted = 0

    def add(self, measures: Measures, items: int) -> None:
        """Take in the measures of so many more items."""
        self._waiting.append(measures)
        self.items += items
        if self.items - self._counted >= _WAITING_ITEMS:
            self.counts()

    def absorb(self, other: "BinCounter") -> None:
        """Take in all that another has, which may have come from another process."""
        self._counts = summed([self._counts, other._counts])
        self.items, self._counted = self.items + other._counted, self._counted + other._counted
        if other._waiting:
            self.add(end_to_end(other._waiting), other.items - other._counted)

    def __getstate__(self) -> dict[str, object]:
        """It travels without the way to its reference, and so only to be absorbed."""
        return {name: value for name, value in vars(self).items() if name != "reference"}

    def counts(self) -> Counts:
        """The counts of all the items so far."""
        if self._waiting and (reference := self.reference()):
            self._counts = summed([self._counts, reference.counted(end_to_end(self._waiting))])
        self._waiting, self._counted = [], self.items
        return self._counts

    def drift(self) -> LiveDrift:
        """The drift of all the items so far."""
        reference = self.reference() if self.items >= FEWEST_ITEMS else None
        return drift_of(self.counts(), reference) if reference else LiveDrift()


def summed(some: Iterable[Counts]) -> Counts:
    """The counts of all their items."""
    total: Counts = {}
    for counts in some:
        total |= {measure: total.get(measure, 0) + bins for measure, bins in counts.items()}
    return total


def drift_of(counts: Counts, reference: Reference) -> LiveDrift:
    """How far the counts are from the reference.

    The risk of a false alarm is shared among all measures and cuts, so it does not grow with a table's width.
    """
    found = (_shift(measure, bins, reference, _RISK / len(counts)) for measure, bins in counts.items())
    shifts = sorted(filter(None, found), reverse=True)
    far = list(dict.fromkeys(shift.sentence for shift in shifts if shift.size >= FAR))
    score = round(shifts[0].size, 3) if shifts else 0
    if not far:
        return LiveDrift(score)
    more = f"; and {len(far) - _NAMED} more" if len(far) > _NAMED else ""
    details = "; ".join(far[:_NAMED]) + more
    subjects = tuple(dict.fromkeys(shift.subject for shift in shifts if shift.size >= FAR))
    return LiveDrift(score, f"{UNLIKE}, so its answers may be wrong: {details}.", subjects)


def _shift(measure: Measure, bins: np.ndarray, reference: Reference, risk: float) -> _Shift | None:
    """The largest shift of one measure that is no chance."""
    usual = reference.counts[measure]
    items, records = int(bins.sum()), int(usual.sum())
    now, was = (one if measure.categories else np.append(one[:-2].cumsum(), one[-1]) for one in (bins, usual))
    sizes = 2 * np.abs(np.arcsin(np.sqrt(now / items)) - np.arcsin(np.sqrt(was / records)))
    sizes[_evidence(now, items, was, records) < np.log(len(now) / risk)] = 0
    if items < FEWEST_ITEMS or not sizes.any():
        return None
    # To be empty is also to be no longer at most the maximum, and is the better name for it.
    cut = len(sizes) - 1 if not measure.categories and sizes[-1] > 0.99 * sizes.max() else int(sizes.argmax())
    if is_of_features(measure):
        return _Shift(float(sizes[cut]), FEATURES.subject, "the backbone sees other things in them")
    shares, edges = np.array([now[cut] / items, was[cut] / records]), reference.edges[measure]
    if measure.categories:
        state = shortened(measure.categories[cut], 40)
    elif cut == len(edges):
        state = "empty"
    else:
        is_above = cut > 0 and edges[cut] == np.nextafter(edges[cut - 1], np.float32(np.inf))
        words = ("at most", "above") if is_above else ("below", "at least")
        higher = 1 - shares - np.array([bins[-1] / items, usual[-1] / records])
        # The side that grew is named, unless empty cells took much of what the lower side lost.
        has_risen = bool(higher[0] - higher[1] > 0.9 * (shares[1] - shares[0]) > 0)
        state, shares = f"{words[has_risen]} {edges[cut - is_above]:.6g}", higher if has_risen else shares
    now_share, usual_share = (f"{abs(share):.0%}" for share in shares)
    sentence = f"{measure.subject} is {state} for {now_share} of it, against {usual_share}"
    return _Shift(float(sizes[cut]), measure.subject, sentence)


def _evidence(now: np.ndarray, items: int, was: np.ndarray, records: int) -> np.ndarray:
    """The log of the likelihood ratio for two shares against one. Chance gives more than x at most e^-x of the time."""

    def likelihood(some: np.ndarray, of: int) -> np.ndarray:
        return sum(part * np.log(np.maximum(part, 1) / of) for part in (some, of - some))  # type: ignore[return-value]

    return np.asarray(likelihood(now, items) + likelihood(was, records) - likelihood(now + was, items + records))
