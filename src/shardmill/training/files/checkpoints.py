"""Checkpoints in the store. One is named by its step and checksum, so a damaged one is never used."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from shardmill.errors import MissingError
from shardmill.execution.progress import log
from shardmill.feed import order, partitions
from shardmill.records.checksums import checksum
from shardmill.storage.folder import Folder
from shardmill.storage.gc import CHECKPOINT
from shardmill.training.files.claims import Claim

Weights = list[np.ndarray]


class TrainingState(BaseModel):
    """Where training stands. `sums` adds up those of the criterion, over the epoch under way.

    `warm_start` is the run whose weights it began with, and `trained_since` the oldest version that they have seen.
    `batch_size` and `partitions` fix the order, so a run keeps them on other devices, as it does its `model`,
    `revision` and `image_size`. `features` is the key of the stored features that its head has learnt from.
    A model that is fitted in one call has the names of its `kept_steps`.
    """

    order: str = order.ALGORITHM
    step: int = 0
    sums: list[float] = Field(default_factory=lambda: [0.0, 0.0, 0.0])
    history: list[dict[str, float]] = Field(default_factory=list)
    best_epoch: int = 0
    seconds: float = 0
    waited: float = 0
    warm_start: str | None = None
    trained_since: int | None = None
    batch_size: int | None = None
    partitions: int | None = None
    model: str | None = None
    revision: str | None = None
    image_size: int | None = None
    features: str | None = None
    kept_steps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on: the variables of its model and optimiser, and those of its best epoch."""

    state: TrainingState
    model: Weights
    optimizer: Weights
    best: Weights


def order_of(count: int | None) -> str:
    """The name of the order that records come in, with so many partitions."""
    return partitions.ALGORITHM if count else order.ALGORITHM


def _paths(folder: Folder) -> list[str]:
    paths = (f"checkpoints/{name}" for name in folder.names("checkpoints"))
    return sorted(filter(CHECKPOINT.fullmatch, paths), reverse=True)


def save_checkpoint(claim: Claim, checkpoint: Checkpoint) -> None:
    """Write a checkpoint, and delete all older ones but the last."""
    groups: Mapping[str, Sequence[np.ndarray]] = {
        name: getattr(checkpoint, name) for name in ("model", "optimizer", "best")
    }
    arrays = {f"{name}-{at}": array for name, group in groups.items() for at, array in enumerate(group)}
    out = io.BytesIO()
    np.savez(out, allow_pickle=False, standing=np.array(checkpoint.state.model_dump_json()), **arrays)
    path = f"checkpoints/{checkpoint.state.step:012d}-{checksum(out.getbuffer())}.npz"
    claim.write(path, out.getbuffer())
    claim.folder.delete(
        [other for other in _paths(claim.folder) if other < path][1:]
    )  # The one before stays as a spare.


def load_checkpoint(folder: Folder) -> Checkpoint | None:
    """The latest sound checkpoint that says what its run began with, unless it has another order of records."""
    for path in _paths(folder):
        try:
            data = folder.read(path)
        except MissingError:
            continue
        if f"-{checksum(data)}." not in path:
            log.warning("%s is damaged, and is not used.", folder.url(path))
            continue
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            state = TrainingState.model_validate_json(str(arrays["standing"]))
            if not (state.model and state.batch_size and state.trained_since):
                log.warning("%s does not say what its run began with, and is not used.", folder.url(path))
                continue
            groups = (
                [arrays[key] for key in arrays if key.startswith(f"{name}-")] for name in ("model", "optimizer", "best")
            )
            return Checkpoint(state, *groups) if state.order == order_of(state.partitions) else None
    return None


def clear_checkpoints(folder: Folder) -> None:
    """Delete a finished run's checkpoints."""
    folder.delete(_paths(folder))
