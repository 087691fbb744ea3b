"""Find the labels among the arrivals that are no real ones. A stray class would keep its id for good."""

import math
import re
from collections.abc import Iterator

import numpy as np

from shardmill.ingest.arrivals.sample import Arrivals, places_by_lot
from shardmill.ingest.class_checks import bare
from shardmill.ingest.labels import has_another_label
from shardmill.schema.recipe import toml_value
from shardmill.schema.splits import UNLABELLED
from shardmill.sources.parts import some_of
from shardmill.storage.manifest import Change
from shardmill.targets.base import NUMBER
from shardmill.versions.drift import class_totals

_BY_CHANCE, _FEWEST_ROWS = 1e-6, 20
_FEW = 5
_NO_CLASS = re.compile(
    r"(?i)plots?|fig(ure)?s|charts|results?|outputs?|thumb(nail)?s|previews?|te?mp|backups?|old|logs|checkpoints"
    r"|unsorted|unlabell?ed|new folder.*|untitled folder.*|.* (copy|\(\d\))"
)


def class_changes(arrivals: Arrivals) -> Iterator[Change]:
    """A change for each new class that looks like a mistake, and one for rows that all have the same class."""
    scan, parent, labels = arrivals.scan, arrivals.parent, arrivals.labels
    if not parent.classes or labels.classes[: len(parent.classes)] != parent.classes or has_another_label(scan):
        return
    earlier = {name: count for name, count in class_totals(parent).items() if count}
    vouched = {*scan.survey.classes, *scan.config.source.rename.values()}
    new = [name for name in labels.classes[len(parent.classes) :] if name not in vouched]
    spellings = {bare(name): name for name in earlier}
    if len(spellings) == len(earlier):  # Else the dataset tells such classes apart, as one of letters does.
        respelled = {name: spellings[bare(name)] for name in new if bare(name) in spellings}
        yield from _respelled(respelled, arrivals)
        new = [name for name in new if name not in respelled]
    if labels.lists is not None or not earlier:
        return
    counts = dict(zip(labels.classes, labels.class_counts(arrivals.own != UNLABELLED), strict=True)) if new else {}
    are_rows = bool(len(arrivals.rows) and arrivals.items.position[arrivals.rows].all())
    replaces_all = are_rows and len(new) == len(earlier) > 1 and _come_alone(arrivals)
    for name in new:
        in_paths = bool(scan.survey.label_in_paths)
        is_moved = (
            in_paths and counts[name] < _FEW and (arrivals.known.matching.matched[_rows_of(name, arrivals)] >= 0).all()
        )
        cause = None if is_moved else _why_stray(name, counts[name], earlier, in_paths)
        if replaces_all and not cause:
            cause = "The new rows have none of the old classes. Are these new names for them?"
        if cause:
            rows = _rows_of(name, arrivals)
            records = "1 record" if len(rows) == 1 else f"{len(rows):,} records"
            message = f"{name!r} would be a new class, with {records}, from {arrivals.named(rows)}. {cause}"
            yield Change(kind="class", subject=name, message=message)
    if are_rows:
        yield from _of_one_class(arrivals, earlier)


def _respelled(names: dict[str, str], arrivals: Arrivals) -> Iterator[Change]:
    rename = toml_value(arrivals.scan.config.source.rename | names)
    can_rename = arrivals.labels.lists is None and arrivals.items.label_names is not None
    for at, (name, known) in enumerate(names.items(), start=1):
        where = "" if arrivals.labels.lists else f", from {arrivals.named(_rows_of(name, arrivals))}"
        advice = f" To make them one, set source.rename={rename}." if can_rename and at == len(names) else ""
        yield Change(
            kind="class", subject=name, message=f"{name!r} would be a new class beside {known!r}{where}.{advice}"
        )


def _come_alone(arrivals: Arrivals) -> bool:
    """Whether the files that bring new classes bring no row of an old one."""
    parts = arrivals.items.part[arrivals.rows]
    is_new = arrivals.labels.values[arrivals.rows] >= len(arrivals.parent.classes)
    return not np.isin(parts[~is_new], parts[is_new]).any()


def _why_stray(name: str, count: int, earlier: dict[str, int], in_paths: bool) -> str | None:
    sizes = np.array(list(earlier.values()))
    longer = next((known for known, size in earlier.items() if known.startswith(name) and size >= _FEW * count), None)
    if longer and count < _FEW and not in_paths and not NUMBER.fullmatch(longer):
        return f"Was the file cut inside {longer!r}?"
    are_numbers = {bool(NUMBER.fullmatch(known)) for known in earlier}
    if bool(NUMBER.fullmatch(name)) not in are_numbers:
        return (
            f"The other classes are {'numbers' if True in are_numbers else 'words'}, such as {some_of(list(earlier))}."
        )
    if in_paths and _NO_CLASS.fullmatch(name):
        return "Such a folder seldom holds data."
    has_tail = (sizes < _FEW).sum() >= max(2, len(sizes) / 5)
    if count < _FEW and np.median(sizes) >= count * (5 if count <= 2 else 50) and not has_tail:
        return f"The others have around {np.median(sizes):,.0f} each."
    return None


def _of_one_class(arrivals: Arrivals, earlier: dict[str, int]) -> Iterator[Change]:
    """A label that was never filled in has its default in every row. A sorted source brings one class at a time."""
    values, classes, matching = arrivals.labels.values, arrivals.labels.classes, arrivals.known.matching
    shares = {name: count / sum(earlier.values()) for name, count in earlier.items()}
    added = arrivals.rows[matching.matched[arrivals.rows] < 0]
    found: dict[str, list[np.ndarray]] = {}
    for places in places_by_lot(arrivals.items.part[added]) if len(added) else ():
        rows, name = added[places], classes[values[added[places[0]]]]
        is_unlikely = len(rows) >= _FEWEST_ROWS and len(rows) * math.log(shares.get(name, 1)) < math.log(_BY_CHANCE)
        if is_unlikely and (values[rows] == values[rows[0]]).all():
            found.setdefault(name, []).append(rows)
    if not found:
        return
    before = values[matching.matched >= 0]
    longest = np.diff(np.flatnonzero(np.concatenate([[True], before[1:] != before[:-1], [True]]))).max()
    changes, expected = (before[1:] != before[:-1]).sum(), (1 - sum(one**2 for one in shares.values())) * len(before)
    for name, lots in found.items():
        if changes >= expected / 2 and longest < max(map(len, lots)) * 0.9:
            rows = np.concatenate(lots)
            message = (
                f"All {len(rows):,} new rows of {arrivals.named(rows)} have the label {name!r}, which "
                f"{shares[name]:.0%} had before. Were their labels filled in?"
            )
            yield Change(kind="one_class", subject=name, message=message)


def _rows_of(name: str, arrivals: Arrivals) -> np.ndarray:
    labels = arrivals.labels
    return np.flatnonzero((labels.values == labels.classes.index(name)) & (arrivals.own != UNLABELLED))
