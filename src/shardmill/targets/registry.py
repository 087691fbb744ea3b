"""The registry of targets: the class for each name in `schema/kinds.py`."""

import pkgutil
from typing import Protocol

from shardmill.errors import DataError
from shardmill.schema.features import Layout
from shardmill.targets.base import NoTarget, Target, TrainableTarget

TARGETS = {
    "classification": "shardmill.targets.classes:Classes",
    "regression": "shardmill.targets.number:Number",
    "multilabel": "shardmill.targets.tags:Tags",
    "detection": "shardmill.targets.detection:Detection",
    "segmentation": "shardmill.targets.segmentation:Segmentation",
}
"""They are named, not imported, so that a command starts with only the one that it needs."""


class HasClasses(Protocol):
    """A version's manifest, or a model's card."""

    @property
    def layout(self) -> Layout: ...

    @property
    def classes(self) -> tuple[str, ...]: ...


def target_named(task: str | None) -> type[Target]:
    """The class that stands for a task."""
    return pkgutil.resolve_name(TARGETS[task]) if task else NoTarget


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
