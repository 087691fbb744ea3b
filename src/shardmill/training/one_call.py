"""Fit a model in one call, on the feed's batches end to end. Each of its steps is kept, so a killed run goes on."""

import pkgutil
from collections.abc import Callable

import numpy as np

from shardmill.execution.progress import log
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.models.card import Card
from shardmill.models.networks.base import Fitted, Fitting
from shardmill.training.checkpoints import Checkpoint, TrainingState, save_checkpoint
from shardmill.training.jobs import TrainingJob
from shardmill.training.notes import Notes
from shardmill.versions.drift import time_feature
from shardmill.versions.groups import groups_of

MOST_BYTES = 256 << 20
"""Of stored records. A model's features of them take some times as much."""
_MOST_VALIDATION = 100_000
_BATCH = 8192

Columns = dict[str, np.ndarray]


def fit_in_one_call(
    job: TrainingJob,
    card: Card,
    feed: Callable[[Request], Feed],
    validation: np.ndarray | None,
    checkpoint: Checkpoint,
    notes: Notes,
) -> Fitted:
    """`validation` marks the records of that split that may be used. The `checkpoint` may be one with no steps."""
    manifest = job.manifest
    count, size = manifest.count("train"), sum(shard.size for shard in manifest.splits["train"])
    wanted = np.random.default_rng(job.settings.seed).random(count) < MOST_BYTES / size
    if not wanted.all():
        notes.add(f"It learns from a sample of {wanted.sum():,} of the {count:,} train records, to bound its memory.")
    pieces = _read(feed(Request("train", _BATCH, shuffle=False)), wanted)
    train = sum(len(labels) for _, labels in pieces)
    if validation is not None:
        share = min(_MOST_VALIDATION / len(validation), MOST_BYTES / size)
        pieces += _read(
            feed(Request("validation", _BATCH)), validation & (np.random.default_rng(0).random(len(validation)) < share)
        )
    columns = {name: np.concatenate([some[name] for some, _ in pieces]) for name in pieces[0][0]}
    groups, time = groups_of(job.dataset.folder, manifest, "train"), time_feature(manifest)
    data = Fitting(
        columns=columns,
        labels=np.concatenate([labels for _, labels in pieces]),
        train=train,
        groups=None if groups is None else groups[wanted],
        times=columns[time][:train] if time else None,
        settings=job.settings,
        kept=(lambda step: step()) if job.trial else _Steps(job, checkpoint).kept,
    )
    del pieces
    fitted: Fitted = pkgutil.resolve_name(job.recipe.spec.network)(card).fit(data)
    return fitted


def _read(feed: Feed, wanted: np.ndarray) -> list[tuple[Columns, np.ndarray]]:
    pieces, start = [], 0
    for inputs, labels in feed.batches():
        some, start = wanted[start : start + len(labels)], start + len(labels)
        pieces.append(({name: values[some] for name, values in inputs.items()}, labels[some]))
    return pieces


class _Steps:
    """The arrays of the steps so far. A checkpoint has them end to end, and in `optimizer` where each step's end."""

    def __init__(self, job: TrainingJob, checkpoint: Checkpoint) -> None:
        self._job, self._state, self._arrays = job, checkpoint.state, list(checkpoint.model)
        self._ends: list[int] = checkpoint.optimizer[0].tolist() if checkpoint.optimizer else [0]
        self._done = 0
        if checkpoint.optimizer:
            log.info("Resuming at step %s.", checkpoint.state.step)

    def kept(self, step: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        self._done += 1
        if self._done == len(self._ends):
            self._arrays += step()
            self._ends.append(len(self._arrays))
            state: TrainingState = self._state.model_copy(update={"step": self._done})
            save_checkpoint(self._job.claim, Checkpoint(state, self._arrays, [np.array(self._ends)], []))
        return self._arrays[self._ends[self._done - 1] : self._ends[self._done]]
