"""Find the labels among the arrivals that are no real ones. A stray class would keep its id for good."""

import difflib
import math
from collections.abc import Iterator

import numpy as np

from shardmill.ingest.checks.arrivals.sample import Arrivals, places_by_lot
from shardmill.ingest.checks.classes import bare, is_named_as_no_class, spellings_of
from shardmill.ingest.checks.tag_names import miscut_tags, several_in_one
from shardmill.ingest.match.labels import has_another_label
from shardmill.ingest.read.last_version import NotOnlyAdded
from shardmill.records.arrays import offsets_of
from shardmill.schema.recipe import toml_value
from shardmill.schema.splits import UNLABELLED
from shardmill.sources.parts import some_of
from shardmill.storage.manifest import Change
from shardmill.targets.base import NUMBER
from shardmill.versions.drift import class_totals
from shardmill.versions.relabelling import classes_of

_BY_CHANCE, _FEWEST_ROWS = 1e-6, 20
_FEW, _MANY_BLANK = 5, 0.05


def class_changes(arrivals: Arrivals) -> Iterator[Change]:
    """A change for each new class that looks like a mistake, and one for labels that were never filled in."""
    scan, parent, labels = arrivals.scan, arrivals.parent, arrivals.labels
    yield from _reordered(arrivals)
    if not parent.classes or labels.classes[: len(parent.classes)] != parent.classes or has_another_label(scan):
        return
    earlier = {name: count for name, count in class_totals(parent).items() if count}
    vouched = {*scan.survey.classes, *scan.config.source.rename.values()}
    new = [name for name in labels.classes[len(parent.classes) :] if name not in vouched]
    spellings = spellings_of(earlier)
    respelled = {name: spellings[bare(name)] for name in new if bare(name) in spellings}
    yield from _respelled(respelled, arrivals)
    new = [name for name in new if name not in respelled]
    if finding := miscut_tags(new, labels.classes, scan.survey.reading.tag_separator):
        yield Change(kind="class", subject=new[0], message=finding)
    if labels.lists is not None:
        yield from _blank(arrivals, np.diff(labels.lists.offsets))
        return
    if not earlier:
        return
    counts = dict(zip(labels.classes, labels.class_counts(arrivals.own != UNLABELLED), strict=True)) if new else {}
    are_rows = bool(len(arrivals.rows) and arrivals.items.position[arrivals.rows].all())
    replaces_all = are_rows and len(new) == len(earlier) > 1 and _come_alone(arrivals)
    several = None if several_in_one(parent.classes, parent.classes) else several_in_one(new, labels.classes)
    for name in new:
        cause = _why_stray(name, counts[name], earlier, arrivals)
        if name == several:
            cause = "It looks like several tags."
        if replaces_all and not cause:
            cause = "Its file has hardly any of the old classes. Are these new names for them?"
        if cause:
            rows = _rows_of(name, arrivals)
            records = "1 record" if len(rows) == 1 else f"{len(rows):,} records"
            message = f"{name!r} would be a new class, with {records}, from {arrivals.named(rows)}. {cause}"
            yield Change(kind="class", subject=name, message=message)
    if are_rows:
        yield from _of_one_class(arrivals, earlier)


def _reordered(arrivals: Arrivals) -> Iterator[Change]:
    """Sorting a list of classes, or adding one at its top, gives the ids in the annotations other meanings."""
    labels, matching = arrivals.labels, arrivals.known.matching
    was = {name: at for at, name in enumerate(arrivals.parent.classes)}
    moved = {name for at, name in enumerate(arrivals.scan.survey.classes) if was.get(name, at) != at}
    if not moved or arrivals.scan.has_new_recipe:
        return
    is_moved = np.array([name in moved for name in labels.classes])
    if labels.lists is None:
        has_moved = is_moved[labels.values]
    else:
        has_moved = np.diff(offsets_of(is_moved[labels.lists.ids])[labels.lists.offsets]) > 0
    relabelled = matching.relabelled[has_moved & (matching.matched >= 0) & (arrivals.own != UNLABELLED)]
    if len(relabelled) >= _FEW and relabelled.mean() > 0.5:
        message = (
            f"The classes are listed in another order, and {matching.relabelled.sum():,} known items have other "
            "labels. Was the list changed without the ids in the annotations?"
        )
        yield Change(kind="class", subject="their order", message=message)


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
    """Whether the files that bring new classes bring hardly any row of an old one."""
    parts = arrivals.items.part[arrivals.rows]
    is_new = arrivals.labels.values[arrivals.rows] >= len(arrivals.parent.classes)
    return bool(np.isin(parts[~is_new], parts[is_new]).sum() <= is_new.sum() / 4)


def _why_stray(name: str, count: int, earlier: dict[str, int], arrivals: Arrivals) -> str | None:
    sizes, in_paths = np.array(list(earlier.values())), arrivals.scan.survey.label_in_paths
    if in_paths and count < _FEW and (arrivals.known.matching.matched[_rows_of(name, arrivals)] >= 0).all():
        return None  # Someone has moved known files there.
    longer = next((known for known, size in earlier.items() if known.startswith(name) and size >= _FEW * count), None)
    if longer and count < _FEW and not in_paths and not NUMBER.fullmatch(longer):
        return f"Was the file cut inside {longer!r}?"
    are_numbers = {bool(NUMBER.fullmatch(known)) for known in earlier}
    if bool(NUMBER.fullmatch(name)) not in are_numbers:
        return (
            f"The other classes are {'numbers' if True in are_numbers else 'words'}, such as {some_of(list(earlier))}."
        )
    if in_paths and is_named_as_no_class(name):
        return "Such a folder seldom holds data."
    has_tail = (sizes < _FEW).sum() >= max(2, len(sizes) / 5)
    if count >= _FEW or np.median(sizes) < count * (5 if count <= 2 else 50) or has_tail:
        return None
    if alike := difflib.get_close_matches(name, list(earlier), n=1):
        return f"Is it a slip for {alike[0]!r}?"
    is_among_others = not in_paths and len(earlier) > 2 and not _come_alone(arrivals)  # So a rare class begins.
    return None if is_among_others else f"The others have around {np.median(sizes):,.0f} each."


def _of_one_class(arrivals: Arrivals, earlier: dict[str, int]) -> Iterator[Change]:
    """A label that was never filled in has its default in row after row. A sorted source has such runs anyway."""
    values, classes, matching = arrivals.labels.values, arrivals.labels.classes, arrivals.known.matching
    shares = {name: count / sum(earlier.values()) for name, count in earlier.items()}
    added = arrivals.rows[matching.matched[arrivals.rows] < 0]
    found: dict[str, list[np.ndarray]] = {}
    for places in places_by_lot(arrivals.items.part[added]) if len(added) else ():
        edges = _run_edges(values[added[places]])
        at = np.diff(edges).argmax()
        rows = added[places[edges[at] : edges[at + 1]]]
        name = classes[values[rows[0]]]
        chance = len(rows) * math.log(shares.get(name, 1)) + math.log(len(edges) - 1)
        if len(rows) >= max(_FEWEST_ROWS, len(places) / 4) and chance < math.log(_BY_CHANCE):
            found.setdefault(name, []).append(rows)
    if found and arrivals.scan.last.settled.records:
        raise NotOnlyAdded  # The runs of the old rows decide.
    runs = np.diff(_run_edges(values[matching.matched >= 0])) if found else np.empty(0)
    is_mixed = len(runs) > (1 - sum(share**2 for share in shares.values())) * runs.sum() / 2
    for name, lots in found.items():
        if is_mixed and runs.max() < max(map(len, lots)) * 0.9:
            rows = np.concatenate(lots)
            message = (
                f"{len(rows):,} new rows of {arrivals.named(rows)}, one after another, have the label {name!r}, "
                f"which {shares[name]:.0%} had before. Were their labels filled in?"
            )
            yield Change(kind="one_class", subject=name, message=message)


def _blank(arrivals: Arrivals, lengths: np.ndarray) -> Iterator[Change]:
    """Photos that come before their annotations would teach a model that they show nothing.

    `lengths` counts each item's boxes, tags, or classes in its mask. A mask of one class marks nothing either.
    """
    matching, old, is_mask = arrivals.known.matching, arrivals.scan.old, arrivals.labels.target.task == "segmentation"
    fewest, what = (2, "masks of at most one class") if is_mask else (1, "no annotation that can be used")
    fresh = np.flatnonzero(((matching.matched < 0) | matching.relabelled) & (arrivals.own != UNLABELLED))
    rows = fresh[lengths[fresh] < fewest]
    if len(rows) < _FEW or arrivals.labels.target.task != arrivals.parent.layout.task:
        return
    had = np.bincount(classes_of(arrivals.scan.dataset.folder, old)[0], minlength=len(old))[old.split != UNLABELLED]
    before, blank_before = len(had) or 1, int((had < fewest).sum())
    share, usual = len(rows) / len(fresh), (blank_before + 1) / (before + 2)
    if share < max(_MANY_BLANK, 4 * usual):
        return
    # Chernoff's bound on the chance of so many.
    surprise = share * math.log(share / usual) + (1 - share) * math.log((1 - share) / (1 - usual) or 1)
    if len(fresh) * surprise > -math.log(_BY_CHANCE):
        message = (
            f"{len(rows):,} of the {len(fresh):,} new or relabelled items have {what}, as {blank_before / before:.0%} "
            f"had before. They come from {arrivals.named(rows)}. Were their labels filled in?"
        )
        yield Change(kind="blank", subject="label", message=message)


def _run_edges(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))


def _rows_of(name: str, arrivals: Arrivals) -> np.ndarray:
    labels = arrivals.labels
    return np.flatnonzero((labels.values == labels.classes.index(name)) & (arrivals.own != UNLABELLED))
