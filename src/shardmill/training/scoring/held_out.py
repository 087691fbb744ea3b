"""Which records a model may be scored on: those that neither it nor any model that it started from trained on."""

from dataclasses import dataclass

import numpy as np

from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import trainable_target_of
from shardmill.versions.history import unseen


@dataclass(frozen=True)
class HeldOut:
    """A split, as a mask of the records that can be scored on. If none can, `no_score` says why."""

    split: str
    usable: np.ndarray
    no_score: str | None = None

    @property
    def left_out(self) -> int:
        """How many of the split's records were trained on."""
        return int((~self.usable).sum())


def held_out(dataset: DatasetStore, manifest: Manifest, split: str, since: int) -> HeldOut:
    """A split, for weights that have trained on versions from `since` on."""
    if not manifest.count(split):
        return HeldOut(split, np.zeros(0, bool), f"There is no {split} split")
    usable = unseen(dataset, manifest, split, since)
    if not usable.any():
        cause = "are in the train split too" if since >= manifest.version else "have been in a train split"
        return HeldOut(split, usable, f"All {len(usable):,} {split} records {cause}")
    return HeldOut(split, usable, trainable_target_of(manifest).why_unscorable(manifest, split))
