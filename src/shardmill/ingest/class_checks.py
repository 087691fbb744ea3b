"""Warn of classes that suggest a misread source."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.reports.sections import shortened
from shardmill.schema.notice import Notice
from shardmill.schema.splits import SPLITS, TEST, TRAIN, VALIDATION
from shardmill.targets.base import Labels

_LEAST_CLASSES, _NAMED = 10, 5


def check_classes(labels: Labels, splits: np.ndarray, own: np.ndarray) -> Iterator[Notice]:
    """The warnings `too_many_classes` and `split_classes`. The first explains the second, which it then replaces."""
    if not labels.classes:
        return
    counts = np.array([labels.class_counts(splits == split) for split in range(len(SPLITS))])
    totals = counts.sum(axis=0)
    alone = np.flatnonzero(totals == 1)
    if not labels.lists and len(alone) >= _LEAST_CLASSES and len(alone) > totals.sum() / 2:
        yield Notice(
            code="too_many_classes",
            message=f"{totals.sum():,} records have {np.count_nonzero(totals):,} classes, such as "
            f"{_named(labels.classes, alone[:3])}. The labels look like ids, captions or sets of tags. Name the right "
            'column with --label, or set source.task to "regression" for numbers or "multilabel" for tags.',
        )
        return
    for split in (VALIDATION, TEST):
        brought = bool((own == split).any())
        untrained = np.flatnonzero((counts[split] > 0) & (counts[TRAIN] == 0))
        untested = np.flatnonzero((counts[split] == 0) & (counts[TRAIN] > 0) & brought)
        if len(untrained) or len(untested):
            findings = _findings(labels, SPLITS[split], untrained, untested)
            suspect = len(untrained) > 0 or np.count_nonzero(counts[split]) == 1
            yield Notice(code="split_classes", message=f"{findings} {_remedy(SPLITS[split], brought, suspect)}")


def _findings(labels: Labels, split: str, untrained: np.ndarray, untested: np.ndarray) -> str:
    findings = []
    if len(untrained):
        findings.append(f"The {split} split has classes with no train record: {_named(labels.classes, untrained)}.")
    if len(untested):
        findings.append(f"The source's {split} split lacks classes of train: {_named(labels.classes, untested)}.")
    return " ".join(findings)


def _remedy(split: str, brought: bool, suspect: bool) -> str:
    """Labels that are `suspect` must not be mixed into train."""
    if not brought:
        return "No model can get those right until train has some. Check split.time and split.group."
    if suspect:
        return (
            f"Its labels may be spelled another way, or be placeholders. Mend them, or drop the {split} files with "
            "source.exclude, so that the split is cut from train."
        )
    return "Its score says nothing of those. source.splits=false cuts new splits from all the records."


def _named(classes: Sequence[str], ids: np.ndarray) -> str:
    names = ", ".join(repr(shortened(classes[at], 40)) for at in ids[:_NAMED].tolist())
    return names + (f" and {len(ids) - _NAMED:,} more" if len(ids) > _NAMED else "")
