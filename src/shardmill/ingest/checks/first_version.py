"""Doubts about a first version. In a later one, the same findings are changes among the `arrivals`."""

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest.checks.tag_names import miscut_tags
from shardmill.ingest.match.cells import as_one_table, cells_of_items
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.grouping import positions_in
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.paths import folder_of
from shardmill.targets.base import Labels
from shardmill.versions.values import hashes_of

_MOST_FILES, _MOST_ROWS, _MOST_BYTES = 16, 20_000, 8 << 20
_FEWEST_ASTRAY, _LEAST_SHARE, _ABOVE_CHANCE, _SAME_LABEL = 8, 0.1, 8, 0.9


def check_first_version(items: Items, labels: Labels, own: np.ndarray, splits: np.ndarray, scan: Scan) -> None:
    """Refuse what --accept would let through. `own` has the splits that the source gives."""
    finding = miscut_tags(labels.classes, labels.classes, scan.survey.reading.tag_separator)
    if finding := finding or _snapshots(items, labels, own, splits, scan):
        raise DataError(f"Nothing is published. {finding} If it is right as it is, pass --accept.")


def _snapshots(items: Items, labels: Labels, own: np.ndarray, splits: np.ndarray, scan: Scan) -> str | None:
    """Files with the same rows, but for columns that have one value in each, such as the day of the export."""
    if scan.survey.layout.kind != "table" or scan.config.split.group or scan.config.split.time:
        return None
    heads = _heads(items, own, scan)
    if len(heads) < 2:
        return None
    rows, sizes = np.concatenate([*heads.values()]), np.array([*map(len, heads.values())])
    files, table = np.repeat(np.arange(len(heads)), sizes), as_one_table(cells_of_items(scan, items, rows))
    columns = {one: hashes_of(table, [one]) for one in scan.survey.layout.body}
    varying = [one for one, hashes in columns.items() if (hashes[1:] != hashes[:-1])[files[1:] == files[:-1]].any()]
    keys = hashes_of(table, varying)
    firsts = positions_in(keys, keys)
    repeats = np.flatnonzero(files[firsts] != files)
    twins = np.mean((firsts != np.arange(len(rows)))[files == 0])  # As often as that, rows are equal by chance.
    copies, originals = rows[repeats], rows[firsts[repeats]]
    if (
        len(varying) < 2
        or len(repeats) < (_LEAST_SHARE + _ABOVE_CHANCE * twins * len(rows) / sizes[0]) * sizes[1:].sum()
        or np.count_nonzero(splits[copies] != splits[originals]) < _FEWEST_ASTRAY
        or np.mean(labels.values[copies] == labels.values[originals]) < _SAME_LABEL
    ):
        return None
    later, earlier = (list(heads)[files[row]] for row in (repeats[0], firsts[repeats[0]]))
    return (
        f"{later} repeats rows of {earlier}, as a later snapshot does. They would flatter the scores. "
        "Keep one of the files, or name what such rows share in split.group."
    )


def _heads(items: Items, own: np.ndarray, scan: Scan) -> dict[str, np.ndarray]:
    """The first rows of a few files, each from a folder of its own if there are several."""
    names = scan.survey.parts.names().to_pylist()
    in_folders = len(set(map(folder_of, names))) > 1
    parts = dict[str, int]()
    for part, name in enumerate(names):
        parts.setdefault(folder_of(name) if in_folders else name, part)
    chosen = list(parts.values())[:_MOST_FILES]
    if len(chosen) < 2 or not len(items):
        return {}
    most = int(min(_MOST_ROWS, _MOST_BYTES / max(1, items.length[:_MOST_ROWS].mean()))) // len(chosen)
    heads = {names[part]: np.flatnonzero(items.part == part)[:most] for part in chosen}
    return {name: rows[own[rows] == NO_SPLIT] for name, rows in heads.items() if (own[rows] == NO_SPLIT).any()}
