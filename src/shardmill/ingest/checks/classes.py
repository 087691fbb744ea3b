"""Stop at classes that show a misread source, and warn of those that a split merely lacks."""

import glob
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest.checks.tag_names import several_in_one
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.reports.sections import shortened
from shardmill.schema.names import WHOLE_NUMBER, plain
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.recipe import toml_value
from shardmill.schema.splits import SPLITS, TEST, TRAIN, VALIDATION
from shardmill.sources.files.paths import SPLIT_WORDS
from shardmill.targets.base import Labels

_LEAST_CLASSES, _LEAST_RECORDS, _NAMED = 10, 10, 5
_HELD_OUT = ("test", "testing", "val", "validation")
_NO_CLASS = re.compile(
    r"(?i)plots?|fig(ure)?s|charts|results?|outputs?|thumb(nail)?s|previews?|te?mp|backups?|logs|checkpoints"
    r"|unsorted|new folder.*|untitled folder.*|.* (copy|\(\d\))"
)
_AS_THEY_ARE = 'If they are classes just as they stand, set source.task="classification".'


def check_classes(labels: Labels, counts: np.ndarray, own: np.ndarray, items: Items, scan: Scan) -> Iterator[Notice]:
    """Labels that look like ids, other spellings or placeholders are errors, unless `source.task` vouches for them.

    `counts` has a row for each split, and a column for each class.
    """
    if not labels.classes:
        return
    source = scan.config.source
    vouched = source.task == "classification" or labels.lists is not None
    if not vouched:
        _refuse_ids(labels.classes, counts.sum(axis=0))
        if not (scan.parent or scan.like or scan.survey.classes or scan.survey.label_in_paths):
            _refuse_tags(labels.classes)
        if scan.parent is None and not scan.survey.classes and not scan.survey.label_in_paths:
            _refuse_padded(labels.classes, source.rename)
        if scan.survey.label_in_paths and scan.parent is None:  # Later, it is a change to accept.
            _refuse_strays(labels.classes, counts.sum(axis=0))
        if source.splits is not False:
            _refuse_splits(labels.classes, scan)
    for split in (VALIDATION, TEST):
        untrained = np.flatnonzero((counts[split] > 0) & (counts[TRAIN] == 0))
        brought = bool((own == split).any())
        if brought and labels.lists is None and items.label_names and counts[TRAIN].any():
            _refuse_spellings(labels.classes, untrained, counts[TRAIN], SPLITS[split], source.rename)
        if brought and not vouched and counts[split].sum() >= _LEAST_RECORDS and counts[TRAIN].any():
            _refuse_other_classes(labels.classes, untrained, counts[split], counts[TRAIN], SPLITS[split])
        untested = np.flatnonzero((counts[split] == 0) & (counts[TRAIN] > 0) & brought)
        findings = [
            f"{text}: {_named(labels.classes, ids)}."
            for text, ids in (
                (f"No model can get these classes of the {SPLITS[split]} split right until train has some", untrained),
                (f"The score on the source's {SPLITS[split]} split says nothing of classes that it lacks", untested),
            )
            if len(ids)
        ]
        if findings:
            yield Notice(code=WarningCode.MISSING_CLASSES, message=" ".join(findings))


def bare(name: str) -> str:
    """What is left of a class's name whatever its letter case, its quotes, a full stop at its end and idle zeros."""
    name = re.sub(r"[\s._\"']+$|^[\s\"']+", "", plain(name).casefold()).replace("_", " ")
    return re.sub(WHOLE_NUMBER, r"\1", name)


def spellings_of(names: Collection[str]) -> dict[str, str]:
    """The name that each `bare` spelling means, initials too. There are none if some names differ in case alone."""
    known = {bare(name): name for name in names}
    initials = {key[:1]: name for key, name in known.items() if len(key) > 1 and key[0].isalpha()}
    return ((initials if len(initials) == len(known) else {}) | known) if len(known) == len(names) else {}


def is_named_as_no_class(folder: str) -> bool:
    """Whether a folder has a name such as `plots`, which gathers beside any data."""
    return bool(_NO_CLASS.fullmatch(folder))


def _refuse_strays(classes: Sequence[str], totals: np.ndarray) -> None:
    for name, count in zip(classes, totals.tolist(), strict=True):
        if is_named_as_no_class(name) and 0 < count <= totals.max() / 5 and count < _LEAST_RECORDS:
            raise DataError(
                f"The folder {name!r} would be a class of {count}, and seldom holds data, so nothing is published. "
                f"To leave it out, set source.exclude={toml_value([glob.escape(name)])}. {_AS_THEY_ARE}"
            )


def _refuse_ids(classes: Sequence[str], totals: np.ndarray) -> None:
    alone = np.flatnonzero(totals == 1)
    if len(alone) >= _LEAST_CLASSES and len(alone) > totals.sum() / 2:
        raise DataError(
            f"{totals.sum():,} records have {np.count_nonzero(totals):,} classes, such as "
            f"{_named(classes, alone[:3])}. The labels look like ids, captions or sets of tags, so nothing is "
            "published. Name the right column with --label, or say in "
            f"source.task that they are numbers or tags. {_AS_THEY_ARE}"
        )


def _refuse_tags(classes: Sequence[str]) -> None:
    if name := several_in_one(classes, classes):
        raise DataError(
            f"The class {shortened(name, 40)!r} looks like several tags, so nothing is published. To learn each "
            f'tag, set source.task="multilabel". {_AS_THEY_ARE}'
        )


def _refuse_padded(classes: Sequence[str], rename: dict[str, str]) -> None:
    """One annotator's 01 is another's 1, once a spreadsheet has saved it."""
    longest = {re.sub(WHOLE_NUMBER, r"\1", name): name for name in sorted(classes, key=len)}
    meant = {name: longest[re.sub(WHOLE_NUMBER, r"\1", name)] for name in classes}
    if found := {name: other for name, other in meant.items() if name != other}:
        raise DataError(
            f"The classes {' and '.join(next(iter(found.items())))} differ only in their zeros, so nothing is "
            f"published. To make them one, set source.rename={toml_value(rename | found)}. {_AS_THEY_ARE}"
        )


def _refuse_splits(classes: Sequence[str], scan: Scan) -> None:
    """A folder `test` that arrives beside the class folders fits their pattern."""
    new = [name for name in classes if not (scan.parent and name in scan.parent.classes)]
    held_out = [name for name in new if name.lower() in _HELD_OUT]
    if held_out and (scan.survey.label_in_paths or all(name.lower() in SPLIT_WORDS for name in classes)):
        raise DataError(
            f"{held_out[0]!r} would be a class, and looks like a split, so nothing is published. Give its files a "
            f"pattern of their own in the recipe, or move them out of the source. {_AS_THEY_ARE}"
        )


def _refuse_spellings(
    classes: Sequence[str], untrained: np.ndarray, train: np.ndarray, split: str, rename: dict[str, str]
) -> None:
    """A held-out file may end its labels with a full stop, or write them in capitals."""
    trained = {bare(classes[at]): classes[at] for at in np.flatnonzero(train).tolist()}
    others = (classes[at] for at in untrained.tolist() if classes[at] not in rename)
    if found := {name: trained[bare(name)] for name in others if bare(name) in trained}:
        name = next(iter(found))
        raise DataError(
            f"The {split} split spells classes another way than train does, such as {name!r} for {found[name]!r}. "
            f"Nothing is published. To make them one, set source.rename={toml_value(rename | found)}."
        )


def _refuse_other_classes(
    classes: Sequence[str], untrained: np.ndarray, held_out: np.ndarray, train: np.ndarray, split: str
) -> None:
    if held_out[untrained].sum() > held_out.sum() / 2:
        finding = f"Most of the {split} split is of classes that train lacks: {_named(classes, untrained)}."
    elif np.count_nonzero(held_out) == 1 and np.count_nonzero(train) > 1:
        finding = f"All of the {split} split is of the class {_named(classes, np.flatnonzero(held_out))}."
    else:
        return
    raise DataError(
        f"{finding} Such labels may be placeholders, or be numbered or spelled another way, so nothing is published. "
        f"Mend them, or leave that split's files out of the source. {_AS_THEY_ARE}"
    )


def _named(classes: Sequence[str], ids: np.ndarray) -> str:
    names = ", ".join(repr(shortened(classes[at], 40)) for at in ids[:_NAMED].tolist())
    return names + (f" and {len(ids) - _NAMED:,} more" if len(ids) > _NAMED else "")
