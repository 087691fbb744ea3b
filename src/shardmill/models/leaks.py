"""Find the columns that give the label away, and say which of them a model must not read.

One that only restates the label is left out. So is a new one that nearly tells it: the model in use has done without,
and a column that is filled in after the fact looks just like that. Any other may be a true cause, and gets a warning.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.models.profile import Profile
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.recipe import toml_value
from shardmill.storage.runs import Run
from shardmill.targets.base import TrainableTarget

_FEWEST_RECORDS, _BY_CHANCE = 30, 1e-5
_IS_READ = " alone gives the label away. "


class Leak(NamedTuple):
    """A column that gives the label away. A `new` one did not for the model in use, and waits for a person."""

    column: str
    left_out: bool
    new: bool

    @property
    def notice(self) -> Notice:
        """The warning."""
        back = f"If it is known at the time of a prediction, train.include={toml_value([self.column])} brings it back"
        if not self.left_out:
            message = (
                f"{_IS_READ}If it is not known at the time of a prediction, the scores are too good to be true: "
                "leave it out with train.exclude."
            )
        elif self.new:
            message = f" has come to give the label away, so it is left out. {back}, as does retrain --accept."
        else:
            message = f" only restates the label, so it is left out. {back}."
        return Notice(code=WarningCode.LABEL_LEAK, message=f"The column {self.column}{message}")


def is_of_read_column(notice: Notice) -> bool:
    """Whether a warning says that its model reads a column that gives the label away."""
    return notice.code == WarningCode.LABEL_LEAK and _IS_READ in notice.message


def label_leaks(
    sample: pa.Table | None,
    profile: Profile,
    target: TrainableTarget,
    included: Collection[str],
    in_use: tuple[Run, Collection[str]] | None,
) -> list[Leak]:
    """The leaks among a profile's columns. `in_use` is the model in use, with the features of its version."""
    if sample is None or len(sample) < _FEWEST_RECORDS or pa.types.is_nested(sample["label"].type):
        return []
    run, known = in_use or (None, sample.column_names)
    leaks = []
    for name in (column.name for column in profile.inputs if column.role != "words" and column.width is None):
        views = list(_views(sample[name], sample["label"].to_numpy()))
        restates = any(target.is_restated(*view) for view in views)
        is_new = name not in known
        waits = bool(run and name in run.new_leaks and name not in included)
        tells = any(target.is_given_away(*view, nearly=is_new) for view in views[: 1 + is_new])
        if not (waits or restates or tells or (is_new and _is_filled_for_one_class(sample[name], sample["label"]))):
            continue
        warnings = [notice for notice in (run.warnings if run else ()) if notice.code == WarningCode.LABEL_LEAK]
        warnings = [notice for notice in warnings if notice.message.startswith(f"The column {name} ")]
        is_kept = name in included or (any(map(is_of_read_column, warnings)) and not waits)
        is_new |= waits or bool(run and restates and not warnings)
        leaks.append(Leak(name, (is_new or restates) and not is_kept, is_new and not is_kept))
    if sum(leak.left_out for leak in leaks) == len(profile.inputs):  # There would be nothing to learn from.
        return [leak._replace(left_out=False) for leak in leaks]
    return leaks


def without(profile: Profile, leaks: Collection[Leak]) -> Profile:
    """The profile of a model that does not read the columns that are left out."""
    names = {leak.column: WarningCode.LABEL_LEAK.value for leak in leaks if leak.left_out}
    inputs = tuple(column for column in profile.inputs if column.name not in names)
    return profile.model_copy(update={"inputs": inputs, "left_out": profile.left_out | names})


def _is_filled_for_one_class(column: pa.ChunkedArray, labels: pa.ChunkedArray) -> bool:
    """Whether nearly all of a column's filled cells are of one class, beyond what that class's share explains.

    Old records lack a new column whatever their class, so that only its filled cells can show this.
    """
    filled = labels.filter(column.is_valid()).to_numpy()
    if not len(filled) or not pa.types.is_integer(labels.type):
        return False
    counts = np.bincount(filled)
    share = np.mean(labels.to_numpy() == counts.argmax())
    return bool(counts.max() >= 0.98 * len(filled) and share < 0.9 and share ** counts.max() < _BY_CHANCE)


def _views(column: pa.ChunkedArray, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The column's ranks with the labels: of all records, and of those that have it, as only new files may."""
    ranks = pc.rank(column, tiebreaker="dense").to_numpy().astype(np.int64)
    yield ranks, labels
    filled = column.is_valid().to_numpy()
    if _FEWEST_RECORDS <= filled.sum() < len(filled):
        yield ranks[filled], labels[filled]
