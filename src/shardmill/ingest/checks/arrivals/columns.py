"""Find the columns whose arrivals mean something else than before: another unit, no values, or another spelling."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.ingest.checks.arrivals.sample import Arrivals, Sample, places_by_lot
from shardmill.ingest.checks.arrivals.units import distance, far_off, has_other_unit, is_converted, magnitude, scale_of
from shardmill.ingest.checks.classes import bare, spellings_of
from shardmill.ingest.match.labels import has_another_label
from shardmill.records.arrays import whole
from shardmill.records.encode import FLOATS
from shardmill.schema.names import is_named_as_id
from shardmill.schema.splits import UNLABELLED
from shardmill.sources.parts import some_of
from shardmill.storage.manifest import Change, Scale
from shardmill.versions.drift import time_feature

_BY_CHANCE = 1e-4
_FEWEST_EMPTY, _FEWEST_IN_A_RUN, _MOST_CATEGORIES = 3, 10, 1000
_PLACEHOLDERS = (0, -1, -9, -99, -999, -9999, 999, 9999, 99999)
_CALENDAR = re.compile(r"(?i)day|week|month|quarter|hour|minute|season|^(doy|dow|mnth|hr)$")
_DAYS = 366


def column_changes(arrivals: Arrivals) -> Iterator[Change]:
    """The changes to the columns of a table, and to a label that is a number."""
    scan, parent = arrivals.scan, arrivals.parent
    yield from _converted_labels(arrivals)
    has_columns = parent.layout.kind == "table" or parent.layout.task == "regression"
    comparable = parent.layout.kind == scan.survey.layout.kind
    old = arrivals.old_sample() if len(arrivals.rows) and has_columns and comparable else None
    if old is None:
        return
    both = _Samples(arrivals, old, arrivals.new_sample())
    kinds = {feature.name: feature.type for feature in scan.survey.layout.body if not feature.repeated}
    if parent.reading.label == scan.survey.reading.label:
        kinds["label"] = "float"
    columns = scan.survey.reading.columns
    in_either_order = {one.feature.name for one in columns if one.style in ("day_first", "month_first")}
    new_names = set(both.new.table.column_names)
    for name in (name for name in old.table.column_names if name in kinds and name in new_names):
        if emptied := both.emptied(name):
            yield emptied
        elif kinds[name] in ("int64", *FLOATS) and _is_numeric(old.table[name].type):
            yield from both.other_units(name)
        elif kinds[name] == "string" and not _is_numeric(old.table[name].type):
            yield from filter(None, [both.respelled(name)])
        elif name in in_either_order and _is_numeric(old.table[name].type):
            yield from filter(None, [both.swapped(name)])


def _converted_labels(arrivals: Arrivals) -> Iterator[Change]:
    """Known items whose labels have all been stretched by one factor, and not toward the others, as a mend does."""
    scan, parent, matching = arrivals.scan, arrivals.parent, arrivals.known.matching
    are_numbers = parent.layout.task == arrivals.labels.target.task == "regression"
    is_accepted = any((one.kind, one.subject) == ("unit", "label") and one.holds for one in parent.accepted)
    if not (are_numbers and matching.relabelled.any()) or is_accepted:
        return
    if arrivals.is_read_anew or has_another_label(scan):
        return
    rows = np.setdiff1d(np.flatnonzero(matching.relabelled & (arrivals.own != UNLABELLED)), arrivals.rows)
    before, after = scan.old.label[matching.matched[rows]], arrivals.labels.values[rows]
    if not is_converted(before, after):
        return
    was, now, usual = map(scale_of, (before, after, scan.old.label[scan.old.split != UNLABELLED]))
    if was and now and usual and distance(now, usual) > distance(was, usual):
        message = (
            f"The label is around {now.centre:.5g} in {len(rows):,} known items of {arrivals.named(rows)}, which had "
            f"around {was.centre:.5g}. Has its unit changed?"
        )
        yield Change(kind="unit", subject="label", message=message, scales=(was, now))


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
        """Blank, or a placeholder such as 0, where it seldom was."""
        was, now = (whole(sample.table[name]) for sample in (self.old, self.new))
        masks = {"empty": (_nulls(was), _nulls(now), 0.5)}
        if _is_numeric(was.type) and _is_numeric(now.type):
            before, after = _numbers(was), _numbers(now)
            present = np.intersect1d(after, _PLACEHOLDERS)
            masks |= {f"{value:g}": (before == value, after == value, 0.05) for value in present}
        accepted = self._accepted("emptied", name)
        if accepted and len(now) >= _FEWEST_EMPTY and all(mask.mean() < 0.5 for _, mask, _ in masks.values()):
            self.arrivals.ended.append(accepted)
        for what, (before, after, most) in masks.items():
            if len(found := self._throughout(before, after, most, accepted)):
                more = self._renamed_to(found) if what == "empty" else ""
                message = f"{self._title(name)} is {what} in {self._where(found)}, and seldom was before.{more}"
                return Change(kind="emptied", subject=name, message=message)
        return None

    def other_units(self, name: str) -> Iterator[Change]:
        """Kilograms have become grams, in new files or in all. Each new unit is a change of its own."""
        before, after = (_numbers(sample.table[name]) for sample in (self.old, self.new))
        was = scale_of(before)
        if was is None or self._is_no_measure(name, before, after):
            return
        accepted = self._accepted("unit", name)
        former, usual = accepted.scales if accepted and accepted.holds and accepted.scales else (None, was)
        if accepted and former and self._is_converted_back(before, after, former, usual):
            self.arrivals.ended.append(accepted)
            return

        def others() -> Iterator[Scale]:
            for scale in filter(None, [was, *(scale_of(before[lot]) for lot in self._old_lots)]):
                if former is None or distance(scale, usual) < distance(scale, former):
                    yield scale

        lots = self._changed_lots(
            lambda lot: bool((now := scale_of(after[lot])) and has_other_unit(after[lot], now, usual, others()))
        )
        if not lots and self._edits and is_converted(_numbers(self._edits[1][name]), after[self._edits[0]]):
            lots = [self._edits[0]]
        if not lots and former is None and (is_far := far_off(before, after, was)).any():
            lots = [np.flatnonzero(is_far)]
        by_magnitude: dict[int, list[np.ndarray]] = {}
        for lot in lots:
            by_magnitude.setdefault(magnitude(usual, scale_of(after[lot], fewest=1) or usual), []).append(lot)
        for found in map(np.concatenate, by_magnitude.values()):
            now = scale_of(after[found], fewest=1) or usual
            message = (
                f"{self._title(name)} is around {now.centre:.5g} in {self._where(found)}, and was around "
                f"{usual.centre:.5g}. Has its unit changed?"
            )
            yield Change(kind="unit", subject=name, message=message, scales=(usual, now))

    def respelled(self, name: str) -> Change | None:
        """Known values come only in other letters or with other zeros, or most are cut to their first: M for male."""
        known = self.old.table[name].drop_null().unique().to_pylist()
        is_group = name.casefold() == (self.arrivals.parent.settings.split.group or "").casefold()
        if len(known) < 2 or (len(known) > _MOST_CATEGORIES and not is_group) or self._accepted("respelled", name):
            return None
        usual = spellings_of(known)
        now = np.array(self.new.table[name].fill_null("").to_pylist(), object)
        meant_by = {value: usual.get(bare(value), value) if value else value for value in set(now)}
        meant = np.array([meant_by[value] for value in now], object)
        differs = now != meant

        def is_changed(lot: np.ndarray) -> bool:
            others = lot[differs[lot]]
            present = set(now[lot])
            replaced = sum(meant[at] not in present and bare(meant[at]) == bare(now[at]) for at in others)
            return len(others) >= max(_FEWEST_EMPTY, 0.8 * len(lot)) or replaced >= max(_FEWEST_EMPTY, 0.02 * len(lot))

        if not (lots := self._changed_lots(is_changed)):
            return None
        found = np.concatenate(lots)
        first = found[differs[found]][0]
        message = f"{name} is spelled another way in {self._where(found)}, such as {now[first]!r} for {meant[first]!r}."
        return Change(kind="respelled", subject=name, message=message)

    def swapped(self, name: str) -> Change | None:
        """The first days of February, read in the other order, are the second of each month."""
        (_, before), (months, days) = (_months_and_days(sample.table[name]) for sample in (self.old, self.new))

        def is_changed(lot: np.ndarray) -> bool:
            filled = lot[days[lot] > 0]
            count = len(np.unique(months[filled]))
            if count < _FEWEST_EMPTY or np.ptp(days[filled]) or (day := days[filled[0]]) > 12:
                return False
            return bool(np.mean(before[before > 0] == day) < 0.1) if before.any() else False

        if not self._accepted("respelled", name) and (lots := self._changed_lots(is_changed)):
            message = (
                f"{name} is on day {days[lots[0]].max()} of each month in {self._where(np.concatenate(lots))}, and "
                "seldom was before. Have day and month changed places? Write such dates as 2024-02-01."
            )
            return Change(kind="respelled", subject=name, message=message)
        return None

    def _throughout(self, before: np.ndarray, after: np.ndarray, most: float, accepted: Change | None) -> np.ndarray:
        """The new rows in which a mask is true, all through a lot or up to its end, where nothing explains that."""
        share = (before.sum() + 1) / (len(before) + 2)
        if not after.any() or share > most:
            return np.empty(0, int)
        is_usual = any(len(lot) >= _FEWEST_EMPTY and before[lot].all() for lot in self._old_lots)
        may_be_added = accepted.holds if accepted else is_usual
        fewest = _FEWEST_EMPTY if most > 0.05 else _FEWEST_IN_A_RUN

        def is_changed(lot: np.ndarray) -> bool:
            if may_be_added and (self.arrivals.known.matching.matched[self.new.rows[lot]] < 0).any():
                return False
            if share < 0.02 and len(lot) >= _FEWEST_IN_A_RUN and after[lot[-_FEWEST_IN_A_RUN:]].all():
                return True
            return bool(len(lot) >= fewest and after[lot].mean() >= 0.98 and share ** len(lot) < _BY_CHANCE)

        found = np.concatenate([np.empty(0, int), *self._changed_lots(is_changed)])
        return np.asarray(found[after[found]])

    def _changed_lots(self, is_changed: Callable[[np.ndarray], bool]) -> list[np.ndarray]:
        """The places of the new rows, for each lot that has changed. Lots too small to tell may show it together."""
        found, together = [lot for lot in self._new_lots if is_changed(lot)], np.arange(len(self.new.rows))
        return [together] if not found and len(self._new_lots) > 1 and is_changed(together) else found

    def _is_converted_back(self, before: np.ndarray, after: np.ndarray, former: Scale, accepted: Scale) -> bool:
        """Whether the rows in an accepted unit are gone, and those that stay and come have the former one."""
        stays = np.isin(self.old.rows, np.delete(self.arrivals.known.matching.matched, self.arrivals.rows))
        near = distance(former, accepted) / 3
        scales = [scale_of(after), *(scale_of(before[lot[stays[lot]]]) for lot in self._old_lots)]
        return bool(stays.any()) and all(distance(one, former) < near for one in scales if one)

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
        return f"new rows of {self.arrivals.named(self.new.rows[places])}"


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)


def _months_and_days(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Those of stored dates. An empty cell has 0 for both."""
    dates = column.cast(pa.int64()).cast(pa.timestamp("us"))
    return pc.month(dates).fill_null(0).to_numpy(), pc.day(dates).fill_null(0).to_numpy()


def _nulls(column: pa.Array) -> np.ndarray:
    return np.asarray(column.is_null().to_numpy(zero_copy_only=False))
