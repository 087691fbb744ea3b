"""Fit a model in one call, on the feed's batches end to end. Each of its steps is kept, so a killed run goes on."""

from collections.abc import Callable, Iterator

import numpy as np

from shardmill.execution.progress import log
from shardmill.features.batches import FeatureBatches, among, joined
from shardmill.features.store import FeatureStore
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.models.blend.model import Blend
from shardmill.models.card import Card
from shardmill.models.inputs import FEATURES
from shardmill.models.networks.base import Fitted, OneCall, TrainingRows
from shardmill.models.specs.base import ModelSpec
from shardmill.models.specs.tables import BlendModel
from shardmill.records.index import contents_in, read_index
from shardmill.training.files.checkpoints import Checkpoint, save_checkpoint
from shardmill.training.plan.job import Notes, TrainingJob
from shardmill.versions.drift import time_feature
from shardmill.versions.groups import groups_of

ONE_CALL_MODELS: dict[type[ModelSpec], type[OneCall]] = {BlendModel: Blend}
"""The Keras side of each spec that `fits_in_one_call`."""
_MOST_BYTES, _MOST_BYTES_WITH_TEXTS = 256 << 20, 96 << 20
"""Of columns and stored features. A model's own features of them take some times as much, and most so for texts."""
_MOST_VALIDATION = 100_000
_BATCH, _MOST_COPIES = 8192, 10

Columns = dict[str, np.ndarray]


def rows_to_fit(
    job: TrainingJob,
    card: Card,
    source: FeatureStore | Callable[[Request], Feed],
    validation: np.ndarray | None,
    notes: Notes,
) -> TrainingRows:
    """The train rows, or a sample of them, and some of the `validation` rows that are marked as usable."""
    manifest, time = job.manifest, time_feature(job.manifest)
    names = (*(column.name for column in card.profile.inputs), *filter(None, [time]))

    def batches(split: str) -> Iterator[tuple[Columns, np.ndarray]]:
        if isinstance(source, FeatureStore):
            return FeatureBatches(source, split, [FEATURES, *names]).in_order()
        return source(Request(split, _BATCH, columns=names)).batches()

    count = manifest.count("train")
    size = sum(shard.size for shard in manifest.splits["train"]) if not card.inputs.files else 8 * count * len(names)
    share = (_MOST_BYTES_WITH_TEXTS if card.texts else _MOST_BYTES) / max(size, 1)
    if isinstance(source, FeatureStore):
        share = min(share, _MOST_BYTES / (4 * count * source.embedder.width))
    wanted = np.random.default_rng(job.settings.seed).random(count) < share
    if not wanted.all():
        notes.add(f"It learns from a sample of {wanted.sum():,} of the {count:,} train records, to bound its memory.")
    pieces = list(among(batches("train"), wanted))
    train = sum(len(labels) for _, labels in pieces)
    if validation is not None:
        drawn = np.random.default_rng(0).random(len(validation)) < min(_MOST_VALIDATION / len(validation), share)
        pieces += among(batches("validation"), validation & drawn)
    columns, labels = joined(pieces)
    groups = groups_of(job.dataset.folder, manifest, "train")
    groups = _copies(job) if groups is None else groups
    return TrainingRows(
        columns=columns,
        labels=labels,
        train=train,
        groups=None if groups is None else groups[wanted],
        times=columns[time][:train] if time else None,
        settings=job.settings,
        kept=lambda name, step: step(),
    )


def fit_in_one_call(job: TrainingJob, card: Card, data: TrainingRows, checkpoint: Checkpoint) -> Fitted:
    """Fit the job's model, going on from a `checkpoint`, which may have no steps."""
    data = data if job.trial else data._replace(kept=_KeptSteps(job, checkpoint).kept)
    return next(kind for spec, kind in ONE_CALL_MODELS.items() if isinstance(job.setup.spec, spec))(card).fit(data)


def _copies(job: TrainingJob) -> np.ndarray | None:
    """A number for each train record's content, so that no fold is scored on copies of what it has learnt from.

    Where a few kinds of row are all that there is, as in a small survey, new rows are copies too.
    """
    indexes = (read_index(job.dataset.folder, shard, ["content"]) for shard in job.manifest.splits["train"])
    distinct, numbers = np.unique(np.concatenate([contents_in(one)[:, 0] for one in indexes]), return_inverse=True)
    return numbers if len(numbers) / _MOST_COPIES <= len(distinct) < len(numbers) else None


class _KeptSteps:
    """The arrays of the steps so far. A checkpoint has them end to end, and in `optimizer` where each step's end."""

    def __init__(self, job: TrainingJob, checkpoint: Checkpoint) -> None:
        self._job, self._state, self._arrays = job, checkpoint.state, list(checkpoint.model)
        self._names = list(checkpoint.state.kept_steps)
        self._ends: list[int] = checkpoint.optimizer[0].tolist() if self._names else [0]
        if self._names:
            log.info("Resuming at step %s.", checkpoint.state.step)

    def kept(self, name: str, step: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        if name not in self._names:
            self._arrays += step()
            self._names.append(name)
            self._ends.append(len(self._arrays))
            state = self._state.model_copy(update={"step": len(self._names), "kept_steps": tuple(self._names)})
            save_checkpoint(self._job.claim, Checkpoint(state, self._arrays, [np.array(self._ends)], []))
        at = self._names.index(name)
        return self._arrays[self._ends[at] : self._ends[at + 1]]
