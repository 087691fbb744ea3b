"""Corrections follow their classes through a change of `source.rename`. Else an old name would live on as a class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest.corrections.marks import label_hash
from shardmill.ingest.corrections.sheet import Row
from shardmill.ingest.corrections.standing import Correction
from shardmill.ingest.read.scan import Scan
from shardmill.schema.splits import UNLABELLED
from shardmill.targets.base import Labels


def under_new_names(
    standing: Sequence[Correction], edited: Sequence[Row], labels: Labels, own: np.ndarray, scan: Scan
) -> tuple[list[Correction], list[Row]]:
    """The standing corrections and the edited rows, with the names that their classes have now."""
    was, now = scan.parent.settings.source.rename if scan.parent else {}, scan.config.source.rename
    if not (was or now) or not labels.classes:
        return list(standing), list(edited)
    counts = labels.class_counts(own != UNLABELLED)
    present = {name for name, count in zip(labels.classes, counts, strict=True) if count}
    moves = {was.get(name, name): now.get(name, name) for name in (*was, *now) if was.get(name) != now.get(name)}
    # A class that merely loses some records, as when a merge is undone, keeps its name.
    moves = {old: new for old, new in moves.items() if old not in present or old in now or old in was}
    for row in edited:
        if row.new_label in moves and row.new_label in present:
            raise DataError(
                f"{row.where}: source.rename gives the name {row.new_label} to another class now, so it is unclear "
                "which one is meant. Ingest the file and the new names one after the other, and then leave the file "
                "out: the dataset keeps its corrections."
            )
    ended = {old: new for old, new in (now | moves).items() if old not in present}  # A file may be of any age.
    return (
        [_moved(one, moves, scan.survey.reading.label) for one in standing],
        [replace(row, new_label=ended.get(row.new_label, row.new_label)) for row in edited],
    )


def _moved(one: Correction, moves: dict[str, str], column: str | None) -> Correction:
    if one.label in moves and one.mark.label == label_hash(one.label, column):
        one = one._replace(label=(label := moves[one.label]), mark=one.mark._replace(label=label_hash(label, column)))
    return one._replace(new_label=moves[one.new_label]) if one.new_label in moves else one
