"""Fit the blend's members, and learn their weights on rows that they have not seen.

On a small table each member is fitted on every fold. On a large one all first try a sample, and only the trees and
those that help there go on to all the rows.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

from shardmill.execution.progress import advance
from shardmill.models.blend.features import Features
from shardmill.models.blend.folds import Fold
from shardmill.models.blend.members import BlendMember, Fit, Task
from shardmill.models.networks.base import KeptStep

_LEAST_WEIGHT, _PULL = 0.04, 2  # The pull toward equal weights is worth so many rows.
_SAMPLE_ROWS, _LEAST_GAIN = 20_000, 0.001  # The gain is a share of the loss.

Fits = dict[BlendMember, list[Fit]]
HeldScores = Mapping[BlendMember, np.ndarray]


@dataclass(frozen=True)
class Fitter:
    """Fits members to the `rows` for a `task`.

    A model of files `needs_backbone` among its members, so that it takes the same inputs from run to run.
    """

    rows: Features
    task: Task
    kept: KeptStep
    needs_backbone: bool

    def promising(self, members: Sequence[BlendMember], fold: Fold) -> list[BlendMember]:
        """The members that a blend on a sample of the fold would miss. The least missed go first, one at a time."""
        sample = Fold(*(self.task.sample(rows, _SAMPLE_ROWS) for rows in fold))
        scores = held_scores(self.fits("on a sample", dict.fromkeys(members), [sample]))

        def loss_of(some: Iterable[BlendMember]) -> float:
            return self.task.loss(blended(scores, self._best_weights(scores, some, sample.held)), sample.held)

        left, tolerable = list(members), loss_of(members) * (1 + _LEAST_GAIN)
        while len(left) > 1:
            fewer = [[one for one in left if one is not member] for member in left if not member.outgrows_samples]
            losses = [loss_of(some) if self._suffice(some) else np.inf for some in fewer]
            if min(losses, default=np.inf) > tolerable:
                break
            left = fewer[np.argmin(losses)]
        return left

    def fits(self, stage: str, efforts: Mapping[BlendMember, float | None], folds: Sequence[Fold]) -> Fits:
        """Each member's fit on each fold, with the effort given or else the best. A member is one step of the `stage`.

        All run side by side. Each has a core, and those that can use more share the rest.
        """
        members, cores = list(efforts), self.task.threads
        sharers = len(folds) * sum(member.uses_threads for member in members)
        task = replace(self.task, threads=1 + max(0, cores - len(members) * len(folds)) // max(1, sharers))
        begun: dict[BlendMember, list[Future[Fit]]] = {}

        def fitted(at: int) -> list[np.ndarray]:
            """The first step that a run lacks begins the later ones too."""
            for one in () if begun else members[at:]:
                begun[one] = [pool.submit(one.fit, self.rows, task, fold, efforts[one]) for fold in folds]
            done = (future.result() for future in begun[members[at]])
            return [array for fit in done for array in (fit.held_scores, np.array(fit.effort), *fit.arrays)]

        fits = {}
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
            for at, member in enumerate(members):
                advance("Train", at, len(members), f"{member.name} {stage}")
                fits[member] = _unpacked(self.kept(f"{member.name} {stage}", partial(fitted, at)), len(folds))
        return fits

    def weights(self, scores: HeldScores, held: np.ndarray) -> dict[BlendMember, float]:
        """The weights of the members that earn one. They need not add up to 1."""
        weights = self._best_weights(scores, scores, held)
        useful = [member for member, weight in weights.items() if weight >= _LEAST_WEIGHT * sum(weights.values())]
        if not self._suffice(useful):
            useful.append(max((member for member in weights if "embedded" in member.reads), key=weights.__getitem__))
        if len(useful) == len(weights):
            return weights
        return self.weights({member: scores[member] for member in useful}, held)  # Another may now earn none.

    def _suffice(self, members: Sequence[BlendMember]) -> bool:
        return not self.needs_backbone or any("embedded" in member.reads for member in members)

    def _best_weights(
        self, scores: HeldScores, members: Iterable[BlendMember], held: np.ndarray
    ) -> dict[BlendMember, float]:
        """The weights under which the members' scores of the `held` rows have the least loss."""
        task, stacked = self.task, np.array([scores[member] for member in members], np.float64)
        even = np.full(len(stacked), 1 / len(stacked))
        unit = max(1e-9, min(task.loss(one, held) for one in stacked)) * 2 if not task.classes else 1

        def loss(weights: np.ndarray) -> float:
            of_blend = task.loss(np.tensordot(weights, stacked, 1), held) / unit
            return float(of_blend + _PULL * np.sum((weights - even) ** 2) / len(held))

        found = optimize.minimize(loss, even, bounds=[(0, 2)] * len(even))
        return dict(zip(members, found.x.tolist(), strict=True))


def held_scores(fits: Fits) -> HeldScores:
    """Each member's scores of the held rows, fold after fold."""
    return {member: np.concatenate([fit.held_scores for fit in some]) for member, some in fits.items()}


def blended(scores: HeldScores, weights: Mapping[BlendMember, float]) -> np.ndarray:
    """The blend's scores of the same rows."""
    return np.asarray(np.sum([scores[member] * weight for member, weight in weights.items()], 0, np.float32))


def _unpacked(arrays: list[np.ndarray], folds: int) -> list[Fit]:
    size = len(arrays) // folds
    return [Fit(arrays[at], float(arrays[at + 1]), arrays[at + 2 : at + size]) for at in range(0, len(arrays), size)]
