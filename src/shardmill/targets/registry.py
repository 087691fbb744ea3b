"""The registry of targets: the class for each name in `schema/kinds.py`."""

from typing import Protocol

from shardmill.errors import DataError
from shardmill.schema.features import Layout
from shardmill.targets.base import NoTarget, Target, TrainableTarget
from shardmill.targets.classes import Classes
from shardmill.targets.detection import Detection
from shardmill.targets.number import Number
from shardmill.targets.segmentation import Segmentation
from shardmill.targets.tags import Tags

TARGETS: dict[str, type[Target]] = {
    "classification": Classes,
    "regression": Number,
    "multilabel": Tags,
    "detection": Detection,
    "segmentation": Segmentation,
}


class HasClasses(Protocol):
    """A version's manifest, or a model's card."""

    @property
    def layout(self) -> Layout: ...

    @property
    def classes(self) -> tuple[str, ...]: ...


def target_named(task: str | None) -> type[Target]:
    """The class that stands for a task."""
    return TARGETS[task] if task else NoTarget


def target_of(subject: HasClasses) -> Target:
    """The target of a version or a model, with its classes."""
    return target_named(subject.layout.task)(subject.classes)


def trainable_target_of(subject: HasClasses, name: str = "The dataset") -> TrainableTarget:
    """`target_of`, for code that trains or scores. `name` is what the error calls a subject with no labels."""
    target = target_of(subject)
    if not isinstance(target, TrainableTarget):
        raise DataError(f"{name} has no labels to train on. Ingest it with --label COLUMN, or in class folders.")
    target.decision = getattr(subject, "decision", target.decision)  # A model's card has one.
    return target
