"""The registry of objectives: the Keras side of each target."""

import numpy as np

from shardmill.models.card import Card
from shardmill.models.objectives.base import Objective
from shardmill.models.objectives.boxes import GridOfBoxes
from shardmill.models.objectives.classes import CrossEntropy
from shardmill.models.objectives.masks import PixelCrossEntropy
from shardmill.models.objectives.number import SquaredError
from shardmill.models.objectives.tags import BinaryCrossEntropy
from shardmill.targets.base import TrainableTarget
from shardmill.targets.classes import Classes
from shardmill.targets.detection import Detection
from shardmill.targets.number import Number
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.segmentation import Segmentation
from shardmill.targets.tags import Tags

OBJECTIVES: dict[type[TrainableTarget], type[Objective]] = {
    Classes: CrossEntropy,
    Number: SquaredError,
    Tags: BinaryCrossEntropy,
    Detection: GridOfBoxes,
    Segmentation: PixelCrossEntropy,
}


def objective_of(card: Card, class_weights: np.ndarray | None = None) -> Objective:
    """The Keras side of a model's target."""
    return OBJECTIVES[type(trainable_target_of(card))](card, class_weights)
