"""Settle what the labels are for, and give classes their ids. A class keeps its id for good."""

import re
from dataclasses import dataclass

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.ingest.items import Items
from shardmill.records.grouping import narrowed
from shardmill.schema.features import Task
from shardmill.schema.settings import Config
from shardmill.sources.base import Survey
from shardmill.storage.manifest import Manifest

_FEW = 20
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", re.ASCII)


@dataclass(frozen=True)
class Labels:
    """`values` holds a class id or a number for each item, and zeros if there is no task."""

    task: Task | None
    classes: tuple[str, ...]
    values: np.ndarray
    notes: tuple[str, ...] = ()

    def name(self, item: int) -> str | None:
        value = self.values[item]
        return self.classes[value] if self.task == "classification" else str(value) if self.task else None


def settle_labels(items: Items, survey: Survey, config: Config, parent: Manifest | None) -> Labels:
    if survey.layout.task is None:
        return Labels(None, (), np.zeros(len(items), np.int8))
    names, numbers = items.label_names, None
    if names is None:
        numbers = items.label
    elif all(map(_NUMBER.fullmatch, names)):
        numbers = np.array([float(name) for name in names])[items.label]
    task, notes = _task(numbers, survey, config, parent)
    if task == "regression":
        if numbers is None:
            example = next(name for name in names or () if not _NUMBER.fullmatch(name))
            raise ConfigError(f"source.task is regression, but the label {example!r} is not a number.")
        numbers = numbers.astype(np.float64)
        if np.abs(numbers).max() > np.finfo(np.float32).max:
            raise DataError("A label is beyond the range of float32. Scale the labels down.")
        if (np.abs(numbers[:100_000].astype(np.float32).astype(str).astype(float) - numbers[:100_000]) > 0).any():
            notes += ("The label is rounded to float32 in the records. The shards' indexes keep its exact values.",)
        return Labels(task, (), numbers, notes)

    codes = items.label
    if names is None:
        distinct = np.unique(codes)
        names, codes = tuple(_spelled(value) for value in distinct.tolist()), np.searchsorted(distinct, codes)
    if survey.classes:
        names = tuple(_declared(name, survey.classes) for name in names)
    earlier = parent.classes if parent and parent.layout.task == task else ()
    if survey.classes and earlier and all(map(str.isdecimal, earlier)):  # The classes have now been given names.
        earlier = tuple(_declared(name, survey.classes) for name in earlier)
    classes = tuple(dict.fromkeys([*earlier, *survey.classes, *_in_order(names)]))
    ids = {name: at for at, name in enumerate(classes)}
    if len({name.casefold() for name in classes}) < len(classes):
        notes += ("Some classes differ only in letter case, and are kept apart.",)
    return Labels(task, classes, narrowed(np.array([ids[name] for name in names]))[codes], notes)


def _task(
    numbers: np.ndarray | None, survey: Survey, config: Config, parent: Manifest | None
) -> tuple[Task, tuple[str, ...]]:
    if config.source.task != "auto":
        return config.source.task, ()
    if numbers is None or not survey.numeric_task_open or survey.classes:
        return "classification", ()
    if parent and parent.layout.task and parent.reading.label == survey.reading.label:
        if parent.layout.task == "regression" or (numbers % 1 == 0).all():
            return parent.layout.task, ()
    distinct = np.unique(numbers)
    counted = distinct[0] in (0, 1) and float(distinct[-1]) - float(distinct[0]) + 1 <= len(distinct) * 1.05
    repeated = len(distinct) <= max(2, len(numbers) / 2) or (counted and len(distinct) <= _FEW)
    like_classes = repeated and (len(distinct) <= _FEW or counted or survey.layout.kind != "table")
    if like_classes and (distinct % 1 == 0).all():
        return "classification", (
            f"The label has {len(distinct)} whole values, so the task is classification (source.task).",
        )
    return "regression", (
        f"The label has {len(distinct):,} different numbers, so the task is regression (source.task).",
    )


def _spelled(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(value)


def _declared(name: str, classes: tuple[str, ...]) -> str:
    if name.isdecimal() and int(name) < len(classes):
        return classes[int(name)]
    if name in classes:
        return name
    raise DataError(f"The source names {len(classes)} classes, but has the label {name}. Check its list of classes.")


def _in_order(names: tuple[str, ...]) -> list[str]:
    """Numbers by value, so that labels from 0 to n-1 are their own ids."""
    return sorted(names, key=lambda name: (float(name), name)) if all(map(_NUMBER.fullmatch, names)) else sorted(names)
