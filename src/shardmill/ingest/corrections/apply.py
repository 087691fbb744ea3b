"""Apply a dataset's standing corrections to the items of an ingest, and on top of them those of an edited file."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest.corrections.marks import Mark, find, label_hash, mark_of
from shardmill.ingest.corrections.renaming import under_new_names
from shardmill.ingest.corrections.sheet import EXCLUDE, UNDO, Row, read_sheet
from shardmill.ingest.corrections.standing import Correction, list_corrections, load_corrections, save_corrections
from shardmill.ingest.match.recognise import lasting_identities
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.left_out import list_rejects, summarise_rejects
from shardmill.ingest.read.scan import Scan
from shardmill.records.index import source_name
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.splits import TRAIN, UNLABELLED
from shardmill.sources.base import Problem
from shardmill.sources.parts import printable, some_of
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Corrections
from shardmill.targets.base import Labels, Target
from shardmill.versions.history import History

_NAMED = 5


@dataclass(frozen=True)
class Corrected:
    """What corrections did to an ingest. `standing` are all that the dataset keeps, which may have `changed`.

    `sheet` has the rows of the edited file, as they were when it was read.
    """

    sheet: Sequence[Row] = ()
    standing: Sequence[Correction] = ()
    changed: bool = False
    relabelled: int = 0
    excluded: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    unmatched: list[Problem] = field(default_factory=list)
    warnings: Sequence[Notice] = ()

    def summary(self) -> Corrections:
        """The counts alone, for a dry run."""
        unmatched = summarise_rejects(self.unmatched)
        return Corrections(relabelled=self.relabelled, excluded=len(self.excluded), unmatched=unmatched)

    def saved(self, folder: Folder) -> Corrections:
        """What a manifest says of them. Their files are written on the way."""
        files: dict[str, object] = {"unmatched": list_rejects(folder, self.unmatched)}
        if self.standing:
            files |= {
                "path": save_corrections(folder, self.standing),
                "listing": list_corrections(folder, self.standing),
            }
        return self.summary().model_copy(update=files)


def correct(
    items: Items, labels: Labels, own: np.ndarray, scan: Scan, history: Callable[[], History]
) -> tuple[Labels, Corrected]:
    """The labels as corrected, and the rest of the outcome. `own` has the splits that the source gives."""
    before, location = load_corrections(scan.dataset.folder, scan.parent), scan.config.ingest.corrections
    rows = read_sheet(location) if location else []
    _refuse_overwritten_labels(rows, labels.target, scan.survey.reading.label)
    edited = [row for row in rows if row.is_edited]
    warnings = []
    if location and not edited:
        message = f"{location} corrects nothing: no row has an action or a new_label."
        warnings.append(Notice(code=WarningCode.UNUSED_SETTING, message=message))
    if not before and not edited:
        return labels, Corrected(sheet=rows, warnings=warnings)

    before, edited = under_new_names(before, edited, labels, own, scan)
    marks = [*(one.mark for one in before), *(row.mark for row in edited if row.mark)]
    known = _MarkedItems(items, labels, own, scan, lasting_identities(items, scan, history), marks)
    found = known.find([one.mark for one in before], [one.new_label is None for one in before], known.marks)
    found = [at if known.admits(one.new_label) else -1 for at, one in zip(found, before, strict=True)]
    landed = {at: one for at, one in zip(found, before, strict=True) if at >= 0}
    idle = [one for at, one in zip(found, before, strict=True) if at < 0]
    idle, unmatched = _take_in(edited, known, landed, idle)

    standing = [
        *(one._replace(applied=True) for one in landed.values()),
        *(one._replace(applied=False) for one in idle),
    ]
    standing.sort(key=lambda one: (one.source, one.mark, one.given_as))
    values, excluded = labels.values.astype(np.result_type(labels.values, np.int32)), []
    for at, one in (known.with_copies(landed) if scan.config.quality.duplicates == "drop" else landed).items():
        if one.new_label is None:
            excluded.append(known.rows[at])
        else:
            values[known.rows[at]] = labels.target.value_of(one.new_label)
    if unmatched:
        what = "Edited rows that match no item, and change nothing"
        if not all(row.mark for row in edited):
            what += " (a row is known by the record that the audit wrote into it)"
        warnings.append(_warning(WarningCode.UNMATCHED_CORRECTIONS, what, [problem.source for problem in unmatched]))
    if lapsed := [one.source for one in idle if one.applied and not known.is_fulfilled(one)]:
        what = "Corrections that no longer apply, since the source has removed, edited or relabelled their items"
        warnings.append(_warning(WarningCode.LAPSED_CORRECTIONS, what, lapsed))
    return replace(labels, values=values), Corrected(
        sheet=rows,
        standing=standing,
        changed=_decisions(standing) != _decisions(before),
        relabelled=int((values != labels.values).sum()),
        excluded=np.array(excluded, int),
        unmatched=unmatched,
        warnings=warnings,
    )


class _MarkedItems:
    """The items whose content some mark names. `rows` are their places among all items."""

    def __init__(
        self, items: Items, labels: Labels, own: np.ndarray, scan: Scan, identities: np.ndarray, marks: Sequence[Mark]
    ) -> None:
        self.rows = np.flatnonzero(np.isin(identities, np.array([mark.identity for mark in marks], np.uint64)))
        self.target, self._column = labels.target, scan.survey.reading.label
        self._own_splits = set(np.unique(own).tolist())
        self.labels = [None if own[row] == UNLABELLED else labels.name(row) for row in self.rows.tolist()]
        parts = np.unique(items.part[self.rows])
        files = {at: printable(part.name) for at, part in zip(parts, scan.survey.parts.take(parts), strict=True)}
        copies = Counter(identities[self.rows].tolist())
        self.sources = [source_name(files[items.part[row]], items.position[row]) for row in self.rows]
        self.marks = [
            mark_of(
                identity=identities[row],
                content=items.content[row, 0],
                label=label_hash(label, self._column),
                file=files[items.part[row]],
                position=items.position[row],
                split=max(own[row], TRAIN),
                copies=copies[identities[row]],
            )
            for row, label in zip(self.rows, self.labels, strict=True)
        ]
        self._labelled = {(mark.identity, mark.label) for mark in self.marks}

    def find(self, marks: Sequence[Mark], any_label: Sequence[bool], among: Sequence[Mark]) -> list[int]:
        """A split that was cut from train says nothing about where in the source an item lies."""
        marks = [mark if mark.split in self._own_splits else mark._replace(split=TRAIN) for mark in marks]
        return list(find(marks, among, any_label).tolist())

    def admits(self, new_label: str | None) -> bool:
        """Whether a label that was once given is still one that the target can have."""
        try:
            return new_label is None or self.target.value_of(new_label) is not None
        except ValueError:
            return False

    def as_corrected(self, at: int, correction: Correction | None) -> Mark:
        """A candidate's mark, as an audit of the corrected dataset gives it."""
        label = correction.new_label if correction else self.labels[at]
        return self.marks[at]._replace(label=label_hash(label, self._column))

    def is_fulfilled(self, correction: Correction) -> bool:
        """Whether the source itself now has the new label."""
        wanted = (correction.mark.identity, label_hash(correction.new_label, self._column))
        return correction.new_label is not None and wanted in self._labelled

    def with_copies(self, landed: dict[int, Correction]) -> dict[int, Correction]:
        """Where duplicates are dropped, a record stands for its copies, and one of those would take its place."""
        by_kind = {(self.marks[at].identity, self.marks[at].label): one for at, one in landed.items()}
        kinds = ((mark.identity, mark.label) for mark in self.marks)
        return {at: by_kind[kind] for at, kind in enumerate(kinds) if kind in by_kind} | landed


def _take_in(
    rows: Sequence[Row], known: _MarkedItems, landed: dict[int, Correction], idle: list[Correction]
) -> tuple[list[Correction], list[Problem]]:
    """Put the edited rows into `landed`. Returns the corrections that stay idle, and the rows that match nothing."""
    asked = _one_for_each_mark(rows, known.target)
    undone = {one.given_as for one in idle} & {mark for mark, row in asked.items() if row.action == UNDO}
    places = _places({mark: row for mark, row in asked.items() if mark not in undone}, known, landed)
    for mark, at in places.items():
        row = asked[mark]
        new_label = _new_label(row, known.target)
        if new_label is not None and known.labels[at] is None:
            raise DataError(f"{row.where}: {row.source} is unlabelled. It can be excluded, but not given a label.")
        if row.action == UNDO or (new_label is not None and new_label == known.labels[at]):
            landed.pop(at, None)
        elif at not in landed or landed[at].new_label != new_label:
            landed[at] = Correction(known.marks[at], mark, known.sources[at], known.labels[at], new_label)

    unmatched = []
    for row in rows:
        if row.mark is None:
            unmatched.append(Problem(row.source or row.where, f"its record is missing or altered: {row.where}"))
        elif row.mark not in places and row.mark not in undone and asked[row.mark] is row:
            wish = Correction(row.mark, row.mark, row.source, row.label, _new_label(row, known.target))
            if not known.is_fulfilled(wish):
                unmatched.append(Problem(row.source or row.where, f"no item has its content and label: {row.where}"))
    return [one for one in idle if one.given_as not in undone and one.given_as not in places], unmatched


def _places(asked: dict[Mark, Row], known: _MarkedItems, landed: dict[int, Correction]) -> dict[Mark, int]:
    """Each row's item: the one that it corrected before, else one as the dataset has it, else as the source does."""
    places = {one.given_as: at for at, one in landed.items() if one.given_as in asked}
    stored = [at for at in range(len(known.marks)) if at not in landed or landed[at].new_label is not None]
    views = ({at: known.as_corrected(at, landed.get(at)) for at in stored}, dict(enumerate(known.marks)))
    for view in views:
        taken = set(places.values())
        free, seeking = [at for at in view if at not in taken], [mark for mark in asked if mark not in places]
        gone = Counter(known.marks[at].identity for at in taken if at in view)
        counted = [mark._replace(copies=max(0, mark.copies - gone[mark.identity])) for mark in seeking]
        found = known.find(counted, [not asked[mark].new_label for mark in seeking], [view[at] for at in free])
        places |= {mark: free[at] for mark, at in zip(seeking, found, strict=True) if at >= 0}
    return places


def _one_for_each_mark(rows: Sequence[Row], target: Target) -> dict[Mark, Row]:
    """An item may be in several findings, and its rows must then agree."""
    asked: dict[Mark, Row] = {}
    for row in rows:
        first = asked.setdefault(row.mark, row) if row.mark else row
        if (first.action, _new_label(first, target)) != (row.action, _new_label(row, target)):
            raise DataError(f"{row.where} and {first.where} ask for different things for {row.source}. Clear one.")
    return asked


def _new_label(row: Row, target: Target) -> str | None:
    """The label that a row asks for, as the dataset spells it."""
    if row.action in (EXCLUDE, UNDO):
        return None
    try:
        return str(target.shown(target.value_of(row.new_label, row.decimal_comma)))
    except ValueError as error:
        raise DataError(f"{row.where}: {error}") from None


def _refuse_overwritten_labels(rows: Sequence[Row], target: Target, column: str | None) -> None:
    """A class that was typed over `label` is meant as a correction, and must not pass for an unedited row."""
    classes = {label_hash(name, column): name for name in target.classes}
    named = {name.casefold() for name in target.classes}
    for row in rows:
        was = classes.get(row.mark.label) if row.mark and not row.is_edited else None
        if was and row.label.casefold() in named and row.label.casefold() != was.casefold():
            raise DataError(
                f"{row.where}: the label of {row.source} was changed from {was} to {row.label}. "
                "Write a correction in the column new_label."
            )


def _decisions(corrections: Sequence[Correction]) -> Counter[Correction]:
    return Counter(one._replace(applied=True) for one in corrections)


def _warning(code: WarningCode, what: str, sources: Sequence[str]) -> Notice:
    return Notice(code=code, message=f"{what}: {len(sources):,} ({some_of(sources, _NAMED)}).")
