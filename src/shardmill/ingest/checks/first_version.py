"""Doubts about a first version. In a later one, the same findings are changes among the `arrivals`."""

from collections import Counter, defaultdict
from itertools import chain, islice, zip_longest

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest.checks.tag_names import miscut_tags
from shardmill.ingest.match.cells import as_one_table, cells_of_items
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.grouping import positions_in
from shardmill.schema.names import is_row_number
from shardmill.schema.splits import NO_SPLIT, TRAIN
from shardmill.sources.files.paths import folder_of
from shardmill.targets.base import Labels
from shardmill.versions.values import column_bits, combined

_MOST_FILES, _MOST_ROWS, _MOST_BYTES = 16, 20_000, 8 << 20
_FEWEST_ASTRAY, _LEAST_SHARE, _ABOVE_CHANCE, _RELABELLED = 8, 0.1, 8, 0.2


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
    features = [one for one in scan.survey.layout.body if not is_row_number(one.name, one.type)]
    in_one_file = files[1:] == files[:-1]
    varying = (bits for bits in column_bits(table, features) if (bits[1:] != bits[:-1])[in_one_file].any())
    keys = combined(varying, len(rows))
    firsts = positions_in(keys, keys)
    repeats = np.flatnonzero(files[firsts] != files)
    copies, originals = rows[repeats], rows[firsts[repeats]]
    if len(repeats) < _LEAST_SHARE * sizes[1:].sum():
        return None
    [((later, earlier), _)] = Counter(zip(files[repeats], files[firsts[repeats]], strict=True)).most_common(1)
    if (
        np.count_nonzero(splits[copies] != splits[originals]) < _FEWEST_ASTRAY
        or not _meet_beyond_chance(firsts, files, later, earlier)
        or not _agree(labels.values[copies], labels.values[originals])
    ):
        return None
    names = list(heads)
    return (
        f"{names[later]} repeats rows of {names[earlier]}, as a later snapshot does. They would flatter the scores. "
        "Keep one of the files, or name what such rows share in split.group."
    )


def _meet_beyond_chance(kinds: np.ndarray, files: np.ndarray, one: int, other: int) -> bool:
    """Whether rows of `one` file equal rows of the `other` far more often than rows within a file do."""
    within = _equal_pairs(kinds.astype(np.int64) * _MOST_FILES + files)
    chance = (within + 1) / (_equal_pairs(files) + 1)
    ours, theirs = (np.bincount(kinds[files == file], minlength=len(kinds)) for file in (one, other))
    return bool(ours @ theirs >= max(_FEWEST_ASTRAY, _ABOVE_CHANCE * chance * ours.sum() * theirs.sum()))


def _agree(labels: np.ndarray, others: np.ndarray) -> bool:
    """Whether they agree far more often than by chance. A daily grid of sites repeats its rows, with new labels."""
    chance = (2 * _equal_pairs(others) + len(others)) / len(others) ** 2
    return bool(np.mean(labels != others) <= _RELABELLED * (1 - chance))


def _equal_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()) // 2


def _heads(items: Items, own: np.ndarray, scan: Scan) -> dict[str, np.ndarray]:
    """The first rows of a few files, from as many folders as can be. Rows that the source holds out do not count."""
    folders = defaultdict[str, dict[str, int]](dict)
    for part, name in enumerate(scan.survey.parts.names().to_pylist()):
        folders[folder_of(name)].setdefault(name, part)
    in_turn = filter(None, chain.from_iterable(zip_longest(*(files.items() for files in folders.values()))))
    chosen = dict(sorted(islice(in_turn, _MOST_FILES)))
    if len(chosen) < 2 or not len(items):
        return {}
    most = int(min(_MOST_ROWS, _MOST_BYTES / max(1, items.length[:_MOST_ROWS].mean()))) // len(chosen)
    heads = {name: np.flatnonzero(items.part == part)[:most] for name, part in chosen.items()}
    heads = {name: rows[np.isin(own[rows], (NO_SPLIT, TRAIN))] for name, rows in heads.items()}
    return {name: rows for name, rows in heads.items() if len(rows)}
