"""Find the columns whose arrivals mean something else than before: another unit, no values, or another spelling."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.ingest.arrivals.sample import Arrivals, Sample, places_by_lot
from shardmill.ingest.arrivals.units import distance, has_other_unit, is_converted, scale_of
from shardmill.ingest.class_checks import bare
from shardmill.records.arrays import whole
from shardmill.records.encode import FLOATS
from shardmill.schema.names import is_named_as_id
from shardmill.sources.parts import some_of
from shardmill.storage.manifest import Change, Scale
from shardmill.versions.drift import time_feature

_BY_CHANCE = 1e-4
_FEWEST_EMPTY, _FEWEST_ZEROS, _MOST_CATEGORIES = 3, 10, 50
_CALENDAR = re.compile(r"(?i)day|week|month|quarter|hour|minute|season|^(doy|dow|mnth|hr)$")
_DAYS = 366


def column_changes(arrivals: Arrivals) -> Iterator[Change]:
    """At most one change for each column of a table, and for a label that is a number."""
    scan, parent = arrivals.scan, arrivals.parent
    has_columns = parent.layout.kind == "table" or parent.layout.task == "regression"
    comparable = parent.layout.kind == scan.survey.layout.kind and not scan.config.ingest.rebuild
    old = arrivals.old_sample() if len(arrivals.rows) and has_columns and comparable else None
    if old is None:
        return
    both = _Samples(arrivals, old, arrivals.new_sample())
    kinds = {feature.name: feature.type for feature in scan.survey.layout.body if not feature.repeated}
    if parent.reading.label == scan.survey.reading.label:
        kinds["label"] = "float"
    new_names = set(both.new.table.column_names)
    for name in (name for name in old.table.column_names if name in kinds and name in new_names):
        change = both.emptied(name)
        if kinds[name] in ("int64", *FLOATS) and _is_numeric(old.table[name].type):
            change = change or both.other_unit(name)
        elif kinds[name] == "string" and not _is_numeric(old.table[name].type):
            change = change or both.respelled(name)
        if change:
            yield change


@dataclass(frozen=True)
class _Samples:
    """Both samples, and the checks on one column of them."""

    arrivals: Arrivals
    old: Sample
    new: Sample

    @cached_property
    def _old_lots(self) -> list[np.ndarray]:
        return places_by_lot(self.old.lot)

    @cached_property
    def _new_lots(self) -> list[np.ndarray]:
        return places_by_lot(self.new.lot)

    @cached_property
    def _edits(self) -> tuple[np.ndarray, pa.Table] | None:
        """The places of the edited rows among the new ones, and the values that they had."""
        matched = self.arrivals.known.matching.matched[self.new.rows]
        places = np.flatnonzero(matched >= 0)
        return (places, self.arrivals.values_of_records(matched[places])) if len(places) else None

    def emptied(self, name: str) -> Change | None:
        """Blank or 0 throughout, where it seldom was."""
        if self._accepted("emptied", name):
            return None
        was, now = (whole(sample.table[name]) for sample in (self.old, self.new))
        if now.null_count and (found := self._throughout(_nulls(was), _nulls(now), 0.5, _FEWEST_EMPTY)) is not None:
            message = f"{name} is empty in {self._where(found)}, and was filled before.{self._renamed_to(found)}"
            return Change(kind="emptied", subject=name, message=message)
        if not (_is_numeric(was.type) and _is_numeric(now.type)):
            return None
        if (found := self._throughout(_numbers(was) == 0, _numbers(now) == 0, 0.05, _FEWEST_ZEROS)) is not None:
            message = f"{self._title(name)} is 0 in {self._where(found)}, and seldom was before."
            return Change(kind="emptied", subject=name, message=message)
        return None

    def other_unit(self, name: str) -> Change | None:
        """Kilograms have become grams, in new files or in all."""
        before, after = (_numbers(sample.table[name]) for sample in (self.old, self.new))
        was = scale_of(before)
        if was is None or self._is_no_measure(name, before, after):
            return None
        accepted = self._accepted("unit", name)
        former, usual = accepted.scales if accepted and accepted.scales else (None, was)

        def others() -> Iterator[Scale]:
            for scale in filter(None, [was, *(scale_of(before[lot]) for lot in self._old_lots)]):
                if former is None or distance(scale, usual) < distance(scale, former):
                    yield scale

        found = self._among_lots(
            lambda lot: bool((now := scale_of(after[lot])) and has_other_unit(after[lot], now, usual, others()))
        )
        if found is None and self._edits and is_converted(_numbers(self._edits[1][name]), after[self._edits[0]]):
            found = self._edits[0]
        if found is None or (now := scale_of(after[found])) is None:
            return None
        message = (
            f"{self._title(name)} is around {now.centre:.4g} in {self._where(found)}, and was around "
            f"{usual.centre:.4g}. Has its unit changed?"
        )
        return Change(kind="unit", subject=name, message=message, scales=(usual, now))

    def respelled(self, name: str) -> Change | None:
        """Most values are new, and are known ones in other letters, or cut to their first: M for male."""
        known = self.old.table[name].drop_null().unique()
        if not 1 < len(known) <= _MOST_CATEGORIES or self._accepted("respelled", name):
            return None
        usual = {bare(value): value for value in known.to_pylist()}
        if len(usual) < len(known):
            return None
        initials = {key[:1]: value for key, value in usual.items()}
        usual = (initials if len(initials) == len(usual) else {}) | usual
        coded = whole(self.new.table[name]).fill_null("").dictionary_encode()
        values, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        differs = np.array([bool(value) and usual.get(bare(value), value) != value for value in values])[codes]
        found = self._among_lots(lambda lot: len(lot) >= _FEWEST_EMPTY and differs[lot].mean() >= 0.8)
        if found is None:
            return None
        example = values[codes[found[differs[found]][0]]]
        message = (
            f"{name} is spelled another way in {self._where(found)}, such as {example!r} for {usual[bare(example)]!r}."
        )
        return Change(kind="respelled", subject=name, message=message)

    def _throughout(self, before: np.ndarray, after: np.ndarray, most: float, fewest: int) -> np.ndarray | None:
        """The new rows of the lots in which a mask is all true, if neither chance nor an earlier file explains it."""
        if not after.any() or (share := (before.sum() + 1) / (len(before) + 2)) > most:
            return None
        if any(len(lot) >= fewest and before[lot].all() for lot in self._old_lots):
            return None
        return self._among_lots(
            lambda lot: len(lot) >= fewest and after[lot].mean() >= 0.98 and share ** len(lot) < _BY_CHANCE
        )

    def _among_lots(self, is_changed: Callable[[np.ndarray], bool]) -> np.ndarray | None:
        """The new rows of the lots that have changed. Lots too small to tell may show it together."""
        found = [lot for lot in self._new_lots if is_changed(lot)]
        if not found and len(self._new_lots) > 1 and is_changed(np.arange(len(self.new.rows))):
            found = self._new_lots
        return np.concatenate(found) if found else None

    def _is_no_measure(self, name: str, before: np.ndarray, after: np.ndarray) -> bool:
        """Ids, counters, times and the parts of a date move on, and have no unit."""
        parent = self.arrivals.parent
        roles = (parent.settings.source.id, parent.settings.split.group, time_feature(parent))
        if is_named_as_id(name) or name.casefold() in [role.casefold() for role in roles if role]:
            return True
        before, after = before[np.isfinite(before)], after[np.isfinite(after)]
        if not len(after) or (before % 1).any() or (after % 1).any():
            return False
        if len(np.unique(before)) > 0.95 * len(before) and np.ptp(before) < 3 * parent.count():
            return True
        within = before.min() <= after.min() and after.max() <= before.max()
        return bool(max(before.max(), after.max()) <= _DAYS and (within or _CALENDAR.search(name)))

    def _accepted(self, kind: str, name: str) -> Change | None:
        return next((one for one in self.arrivals.parent.accepted if (one.kind, one.subject) == (kind, name)), None)

    def _renamed_to(self, places: np.ndarray) -> str:
        before = set(self.old.table.column_names)
        added = [name for name in self.new.table.column_names if name not in before]
        filled = [name for name in added if self.new.table[name].take(places).null_count < len(places)]
        return f" Was it renamed to {some_of(filled)}? Give it one name in all files." if filled else ""

    def _title(self, name: str) -> str:
        return f"The label {self.arrivals.parent.reading.label or ''}".strip() if name == "label" else name

    def _where(self, places: np.ndarray) -> str:
        return f"the new rows of {self.arrivals.named(self.new.rows[places])}"


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)


def _nulls(column: pa.Array) -> np.ndarray:
    return np.asarray(column.is_null().to_numpy(zero_copy_only=False))
