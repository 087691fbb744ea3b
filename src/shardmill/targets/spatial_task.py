"""What a model needs of boxes and masks: its answers are moved from its canvas back to each photo, and scored there."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardmill.errors import DataError
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import TrainableTarget
from shardmill.targets.spatial import SpatialTarget


class PhotoOnCanvas(NamedTuple):
    """A photo's own size, and the shares of the canvas's height and width that it covers, from the top left."""

    height: int
    width: int
    covers: tuple[float, float]


class SpatialTask(SpatialTarget, TrainableTarget):
    """A spatial target that can be learnt.

    `predictions` and `answer` are given what `located` makes of a model's outputs. A batch's labels are then its
    records as they are stored, so that a score does not depend on a model's canvas.
    """

    stride: ClassVar[int]
    """The side, in pixels, of the cells that a decoder gives scores for."""
    mistakes_title = "The worst mistakes: the label on the left, the model's answer on the right"

    @abstractmethod
    def located(self, output: np.ndarray, frame: PhotoOnCanvas) -> Any:
        """What a model's output says about the photo itself."""

    @abstractmethod
    def side_by_side(self, predictions: Any, row: int, record: dict[str, Any]) -> list[dict[str, Any]]:
        """A record with its label, and with the model's answer in place of that, as `drawn` takes them."""

    def why_unscorable(self, manifest: Manifest, split: str) -> str | None:
        present, learnt = (np.array(manifest.class_counts[name]) > 0 for name in (split, "train"))
        return None if (present & learnt).any() else f"No {split} record has {self.counted} of a class that train has"

    def ids_of(self, model_classes: Iterable[str], manifest: Manifest) -> np.ndarray:
        """The id here of each of a model's classes, matched by name. It is -1 for one that this version lacks."""
        known = {name: at for at, name in enumerate(self.classes)}
        ids = np.array([known.get(name, -1) for name in model_classes])
        if ids.max() < 0:
            raise DataError(f"It knows none of the classes of {manifest.reference}.")
        return ids
