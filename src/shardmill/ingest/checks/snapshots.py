"""Find snapshots of one table: the same rows again, but for columns such as the day of the export.

Such rows are no copies, so they would be split apart, and the model would be tested on what it has learnt.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from shardmill.ingest.match.cells import as_one_table, cells_of_items
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.grouping import positions_in
from shardmill.schema.features import Feature
from shardmill.schema.names import is_named_as_id, is_row_number
from shardmill.schema.splits import NO_SPLIT, TRAIN
from shardmill.sources.files.paths import folder_of, words_in
from shardmill.versions.values import column_bits, combined

_MOST_FILES, _MOST_COLUMNS, _MOST_ROWS, _MOST_BYTES = 16, 4, 20_000, 8 << 20
_FEWEST_ASTRAY, _LEAST_SHARE, _ABOVE_CHANCE, _RELABELLED = 8, 0.1, 8, 0.2
_PERIODS = {"date", "day", "week", "month", "quarter", "year", "period", "snapshot", "asof", "export"}


class _Sample(NamedTuple):
    """Some items, the `column_bits` of their features, and the number of the snapshot that each would be in.

    `share` is the chance that a row's repeat is in the sample too.
    """

    rows: np.ndarray
    columns: dict[str, np.ndarray]
    snapshots: np.ndarray
    share: float = 1

    def varying(self) -> dict[str, np.ndarray]:
        """The columns that have several values within a snapshot."""
        firsts = positions_in(self.snapshots, self.snapshots)
        return {name: bits for name, bits in self.columns.items() if (bits != bits[firsts]).any()}


def find_snapshots(items: Items, labels: np.ndarray, own: np.ndarray, splits: np.ndarray, scan: Scan) -> str | None:
    """A finding, if the files or the dates of a table are snapshots. Rows that the source holds out do not count."""
    if scan.survey.layout.kind != "table" or scan.config.split.group or scan.config.split.time or not len(items):
        return None
    most = int(min(_MOST_ROWS, _MOST_BYTES / max(1, items.length[:_MOST_ROWS].mean())))
    if len(heads := _heads(items, own, scan, most)) > 1:
        rows, names = np.concatenate([*heads.values()]), list(heads)
        files = np.repeat(np.arange(len(heads), dtype=np.uint64), [*map(len, heads.values())])
        sample = _Sample(rows, _columns(items, rows, scan), files)
        if pair := _repeating(sample, labels, splits, pooled=False):
            what = f"{names[pair[0]]} repeats rows of {names[pair[1]]}"
            return _finding(what, "Keep one of the files", sample)
    for name, sample in _by_date(items, own, scan, most):
        if _repeating(sample, labels, splits, pooled=True):
            return _finding(f"Each {name} repeats rows of another", f"Keep the rows of one {name}", sample)
    return None


def _finding(what: str, remedy: str, sample: _Sample) -> str:
    ids = [name for name in sample.varying() if is_named_as_id(name)]
    group = f"set split.group={ids[0]}" if len(ids) == 1 else "name what such rows share in split.group"
    return f"{what}, as a later snapshot does. They would flatter the scores. {remedy}, or {group}."


def _repeating(sample: _Sample, labels: np.ndarray, splits: np.ndarray, pooled: bool) -> tuple[int, int] | None:
    """The two snapshots that share most rows, if so many are shared, labels and all, that it is not by chance.

    Chance is judged on those two, or if `pooled` on all: a sample of many dates has few rows of each.
    """
    rows, snapshots = sample.rows, np.unique(sample.snapshots, return_inverse=True)[1]
    keys = combined(sample.varying().values(), len(rows))
    kinds = positions_in(keys, keys).astype(np.int64)
    repeats = np.flatnonzero(snapshots[kinds] != snapshots)
    copies, originals = rows[repeats], rows[kinds[repeats]]
    if (
        len(repeats) < _LEAST_SHARE * sample.share * np.count_nonzero(snapshots != snapshots[0])
        or np.count_nonzero(splits[copies] != splits[originals]) < _FEWEST_ASTRAY
        or not _agree(labels[copies], labels[originals])
    ):
        return None
    [(pair, _)] = Counter(zip(snapshots[repeats], snapshots[kinds[repeats]], strict=True)).most_common(1)
    equal, possible = _pairs_within(kinds, snapshots)
    chance = (equal + 1) / (possible + 1)
    judged = np.ones(len(rows), bool) if pooled else np.isin(snapshots, pair)
    kinds, snapshots = kinds[judged], snapshots[judged]
    equal, possible = np.subtract(_pairs_within(kinds, 0 * snapshots), _pairs_within(kinds, snapshots))
    return pair if equal >= max(_FEWEST_ASTRAY, _ABOVE_CHANCE * chance * possible) else None


def _pairs_within(kinds: np.ndarray, snapshots: np.ndarray) -> tuple[int, int]:
    """How many pairs of rows in one snapshot are of one kind, and how many there are."""
    return _equal_pairs(kinds * _MOST_ROWS + snapshots), _equal_pairs(snapshots)


def _agree(labels: np.ndarray, others: np.ndarray) -> bool:
    """Whether they agree far more often than by chance. A daily grid of sites repeats its rows, with new labels."""
    chance = (2 * _equal_pairs(others) + len(others)) / len(others) ** 2
    return bool(np.mean(labels != others) <= _RELABELLED * (1 - chance))


def _equal_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()) // 2


def _columns(items: Items, rows: np.ndarray, scan: Scan) -> dict[str, np.ndarray]:
    """The features' bits. An id that each row has to itself would hide the repeats."""
    features = [one for one in scan.survey.layout.body if not is_row_number(one.name, one.type)]
    table = as_one_table(cells_of_items(scan, items, rows))
    columns = zip((one.name for one in features), column_bits(table, features), strict=True)
    return {name: bits for name, bits in columns if not is_named_as_id(name) or _equal_pairs(bits)}


def _heads(items: Items, own: np.ndarray, scan: Scan, most: int) -> dict[str, np.ndarray]:
    """The first rows of a few files, from as many folders as can be."""
    folders = defaultdict[str, dict[str, int]](dict)
    for part, name in enumerate(scan.survey.parts.names().to_pylist()):
        folders[folder_of(name)].setdefault(name, part)
    in_turn = filter(None, chain.from_iterable(zip_longest(*(files.items() for files in folders.values()))))
    chosen = dict(sorted(islice(in_turn, _MOST_FILES)))
    if len(chosen) < 2:
        return {}
    starts = np.searchsorted(items.part, np.array([*chosen.values()], items.part.dtype))
    heads = {}
    for (name, part), start in zip(chosen.items(), starts.tolist(), strict=True):
        rows = np.arange(start, min(start + most // len(chosen), len(items)))
        heads[name] = rows[(items.part[rows] == part) & np.isin(own[rows], (NO_SPLIT, TRAIN))]
    return {name: rows for name, rows in heads.items() if len(rows)}


def _by_date(items: Items, own: np.ndarray, scan: Scan, most: int) -> Iterator[tuple[str, _Sample]]:
    """A random sample, divided by each of the coarsest columns of dates. A spool begins with its lowest ranks."""
    dates = [one.name for one in scan.survey.layout.body if _is_date(one)]
    if not dates:
        return
    share = min(1, most / len(items))
    rows = np.flatnonzero(items.rank <= np.uint64(int(share * 2**53) * 2**11 - 1))
    if not len(rows := rows[np.isin(own[rows], (NO_SPLIT, TRAIN))][:_MOST_ROWS]):
        return
    columns = _columns(items, rows, scan)
    counts = {name: len(np.unique(columns[name])) for name in dates if name in columns}
    coarse = sorted((name for name in counts if 1 < counts[name] <= len(rows) / _FEWEST_ASTRAY), key=counts.__getitem__)
    yield from ((name, _Sample(rows, columns, columns[name], share)) for name in coarse[:_MOST_COLUMNS])


def _is_date(feature: Feature) -> bool:
    words = words_in(feature.name)
    return not feature.repeated and (feature.type == "timestamp" or not _PERIODS.isdisjoint([*words, "".join(words)]))
