"""Notice when much of a column is unlike what a model learnt from: M and F for male and female, or grams for kilograms.

A model answers all the same, and its answers look as sound as any.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.models.profile import Input, Profile, words_in
from shardmill.records.arrays import whole
from shardmill.reports.sections import shortened
from shardmill.schema.notice import Notice, WarningCode

_MUCH, _NEARLY_ALL = 0.3, 0.8
_FEW_CATEGORIES = 50
"""A column with more, like one of words, has new values in any new rows. It takes nearly all of them to be a sign."""
_FAR = 10
"""In standard deviations. At most 1% of any distribution lies so far from its mean."""
_LEAST_WORDS, _EXAMPLES = 20, 3


@dataclass
class _Tally:
    """How many values one column has had so far, and how many of them the model does not know."""

    learnt: Input
    known: pa.Array
    is_date: bool
    values: int = 0
    unknown: int = 0
    examples: dict[str, None] = field(default_factory=dict)

    def add(self, column: pa.Array) -> None:
        if self.learnt.role == "number":
            values, unknown = column, self._far_numbers(column)
        elif pa.types.is_large_string(column.type) or pa.types.is_string(column.type):
            values = words_in(column)[0] if self.learnt.role == "words" else column
            values = values.fill_null("") if values.null_count else values
            is_known = pc.is_in(values, self.known)
            unknown = values.filter(pc.invert(is_known)) if is_known.false_count else None
        else:
            return
        self.values += len(values)
        if unknown is not None:
            self.unknown += len(unknown)
            if len(self.examples) < _EXAMPLES:
                shown = _day if self.is_date else _shown
                self.examples |= dict.fromkeys(map(shown, unknown.unique()[:_EXAMPLES].to_pylist()))

    def _far_numbers(self, column: pa.Array) -> pa.Array | None:
        if self.learnt.width or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return None
        numbers = column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        distances, limit = np.abs(numbers - self.learnt.mean[0]), _FAR * self.learnt.deviation[0]
        far = distances > limit if self.learnt.has_nulls else ~(distances <= limit)
        return column.filter(far) if far.any() else None

    def notice(self) -> Notice | None:
        learnt = self.learnt
        is_open = learnt.role == "words" or len(learnt.vocabulary) > _FEW_CATEGORIES
        too_few = self.values < (_LEAST_WORDS if is_open else 1)
        if too_few or self.unknown < (_NEARLY_ALL if is_open else _MUCH) * self.values:
            return None
        if self.is_date:
            known = f"dates around {_day(learnt.mean[0])}"
        elif learnt.role == "number":
            known = f"numbers around {learnt.mean[0]:.4g}, with a deviation of {learnt.deviation[0]:.4g}"
        else:
            first = [value for value in learnt.vocabulary if value][: _EXAMPLES + 1]
            known = ", ".join(map(_shown, first[:_EXAMPLES])) + " and others" * (len(first) > _EXAMPLES)
        message = (
            f"{self.unknown / self.values:.0%} of the {'words' if learnt.role == 'words' else 'values'} in "
            f"{learnt.name} are unknown to the model, such as {', '.join(list(self.examples)[:_EXAMPLES])}. "
            f"It learnt {known}, so its answers may be wrong."
        )
        return Notice(code=WarningCode.UNSEEN_VALUES, message=message)


class UnseenValues:
    """Counts, over all of a model's input, the values of each column that it does not know."""

    def __init__(self, profile: Profile, dates: Collection[str] = ()) -> None:
        watched = (learnt for learnt in profile.inputs if not learnt.only_calendar)
        self._tallies = [_Tally(one, pa.array(one.vocabulary, pa.large_string()), one.name in dates) for one in watched]

    def afresh(self) -> Self:
        """Another that has counted nothing. It is quicker to make, which matters for a request of one row."""
        other = copy.copy(self)
        other._tallies = [_Tally(one.learnt, one.known, one.is_date) for one in self._tallies]
        return other

    def add(self, table: pa.Table) -> None:
        """Count some more rows."""
        names = set(table.column_names)
        for tally in self._tallies:
            if tally.learnt.name in names:
                tally.add(whole(table[tally.learnt.name]))

    def absorb(self, later: "UnseenValues") -> None:
        """Add another's counts."""
        for own, other in zip(self._tallies, later._tallies, strict=True):
            own.values, own.unknown = own.values + other.values, own.unknown + other.unknown
            own.examples |= other.examples if len(own.examples) < _EXAMPLES else {}

    @property
    def warnings(self) -> list[Notice]:
        """One for each column of which much is unknown."""
        return list(filter(None, (tally.notice() for tally in self._tallies)))


def _day(microseconds: float | None) -> str:
    return _shown(None) if microseconds is None else str(np.datetime64(int(microseconds), "us").astype("M8[D]"))


def _shown(value: str | float | None) -> str:
    if value is None or value == "":
        return "an empty cell"
    return repr(shortened(value, 40)) if isinstance(value, str) else f"{value:.6g}"
