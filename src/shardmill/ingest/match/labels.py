"""Settle what the labels are for. The target that this picks then gives them their values."""

from dataclasses import replace

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.arrays import values_in
from shardmill.schema.settings import Config
from shardmill.sources.base import Survey
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import Labels, RawLabels, in_one_spelling
from shardmill.targets.registry import target_named
from shardmill.versions.drift import class_totals
from shardmill.versions.match import Matching

_FEW = 20


def settle_labels(items: Items, labelled: np.ndarray, scan: Scan) -> Labels:
    """The target of the next version, and a label value for each item. One that is not `labelled` gets 0."""
    survey, parent = scan.survey, scan.parent or scan.like
    if survey.layout.task is None:
        return Labels(target_named(None)(), np.zeros(len(items), np.int8))
    if not labelled.any():
        raise DataError(f"No item of {scan.config.source.uri} has a label. Check source.label.")
    given = items.label if labelled.all() else items.label[labelled]
    raw = RawLabels(given, _class_names(items, scan), survey.classes, items.class_lists)
    raw = _renamed(raw, scan.config.source.rename)
    task, notes = survey.layout.task, tuple[str, ...]()
    if raw.lists is None:  # One label to an item may be a class or a number.
        task, notes = _task(raw.numbers, survey, scan.config, None if scan.has_new_recipe else parent)

    earlier = parent.classes if parent and parent.layout.task == task else ()
    if earlier and (scan.has_new_recipe or has_another_label(scan)):
        present = target_named(task).settle(raw, ()).classes
        earlier = earlier if set(earlier) <= set(present) else ()  # Else they are the classes of something else.
    settled = target_named(task).settle(raw, earlier)
    values = np.zeros(len(items), settled.values.dtype)
    values[labelled] = settled.values
    return replace(settled, values=values, notes=notes + settled.notes)


def _class_names(items: Items, scan: Scan) -> tuple[str, ...] | None:
    """The items' `label_names` in one spelling, unless a list of classes, paths or `source.types` have fixed theirs."""
    survey, earlier = scan.survey, scan.parent or scan.like
    is_text = survey.reading.types.get(survey.reading.label or "") == "string"
    if not items.label_names or survey.classes or survey.label_in_paths or is_text:
        return items.label_names
    rename, names = scan.config.source.rename, items.label_names
    spelled = in_one_spelling(names, [*rename, *(earlier.classes if earlier else ())])
    return tuple(name if name in rename else one for name, one in zip(names, spelled, strict=True))


def _renamed(raw: RawLabels, rename: dict[str, str]) -> RawLabels:
    """`source.rename` applied. Two names that become one are then one class."""
    if not rename:
        return raw
    if raw.lists is not None or raw.names is None:
        raise ConfigError("source.rename is for labels that are one text each. Leave it out, or set it to {}.")
    return replace(raw, names=tuple(rename.get(name, name) for name in raw.names))


def has_another_label(scan: Scan) -> bool:
    """Whether the label now comes from another column or array than in the last version."""
    if scan.parent is None:
        return False
    if scan.parent.recipe is None and scan.parent.settings.source.label == scan.config.source.label:
        return False  # The recipe may have given a nameless column a name.
    was = scan.parent.reading.label or scan.parent.settings.source.label
    now = scan.survey.reading.label or scan.config.source.label
    return (was or "").casefold() != (now or "").casefold()


def former_labels(scan: Scan, matching: Matching) -> tuple[str, ...]:
    """`Manifest.former_labels`. The label that a checked one replaces would tell a model most of its answers."""
    if scan.parent is None:
        return ()
    features = {column.name: column.feature.name for column in scan.survey.reading.columns}
    names = [name for name in scan.parent.former_labels if name in features.values()]
    if (was := scan.parent.reading.label or "") in features and has_another_label(scan):
        known, sizes = matching.matched >= 0, np.array([*class_totals(scan.parent).values()], float)
        by_chance = 1 - np.square(sizes / max(sizes.sum(), 1)).sum()  # The share on which unrelated labels differ.
        names += [features[was]] if matching.relabelled[known].sum() < known.sum() * by_chance / 2 else []
    return tuple(dict.fromkeys(names))


def _task(
    numbers: np.ndarray | None, survey: Survey, config: Config, parent: Manifest | None
) -> tuple[str, tuple[str, ...]]:
    """The task, and a note if it is a guess. `numbers` is None unless every label is one."""
    if config.source.task != "auto":
        return config.source.task, ()
    if numbers is None or not survey.numeric_task_open or survey.classes:
        return "classification", ()
    if parent and parent.layout.task and parent.reading.label == survey.reading.label:
        if parent.layout.task == "regression" or (numbers % 1 == 0).all():
            return parent.layout.task, ()
    distinct = values_in(numbers)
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
