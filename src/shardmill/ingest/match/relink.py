"""Know rows again when many have changed at once, by the columns that did not: an export with `age_days` one higher.

    vanished   17  red  4.2  0.31          A few vanished rows each look for the new row that shares its rarest
    appeared   18  red  4.2  0.31          values. The columns on which such pairs agree are tried as a key for all.
                   ^^^  ^^^  ^^^^

A key counts only if it tells the rows of each side apart, and pairs far more of them than chance would.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.ingest.match.cells import Pieces, as_one_table, cells_of_items, cells_of_records
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.arrays import whole
from shardmill.records.encode import INTEGERS
from shardmill.records.grouping import pair, positions_in
from shardmill.records.hashes import keys_of, mixed
from shardmill.schema.features import Feature
from shardmill.schema.names import is_named_as_id
from shardmill.versions.values import Ticks, coarser_times, cut_to

_FEWEST_ROWS = 8
_PROBES, _KEYS_TRIED, _ROUNDS = 48, 4, 4
_FEWEST_COLUMNS, _MOST_COLUMNS, _MOST_CELLS = 8, 64, 60_000_000
_MOST_TWINS = 0.25
_ROWS_FOR_DECIMALS, _MOST_DECIMALS = 500, 6
_FEWEST_ALIKE, _SHARE_ALIKE, _ABOVE_CHANCE = 3, 0.66, 8
_NOTHING = np.empty(0, int)


def relink(scan: Scan, items: Items, vanished: np.ndarray, appeared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a vanished record of the last version and the appeared item that it has become."""
    left, right = linked(*_sides(scan, items, vanished, appeared))
    return vanished[left], appeared[right]


def near_copies(scan: Scan, items: Items, records: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The `rows` that are one of the `records` but for a few columns, unless the items' `ids` tie them to it.

    A table of few values has such pairs by chance. It then has them among the records too, and none counts.
    """
    old, new, counters = _sides(scan, items, records, rows)
    left, right = linked(old, new, counters)
    telling = (old != old[:, :1]).any(axis=1) & ~counters
    agree = (old[:, left] == new[:, right])[telling]
    key = np.flatnonzero(telling)[agree.sum(axis=1) > len(left) / 2]
    if len(key) < max(_FEWEST_ALIKE, _SHARE_ALIKE * telling.sum()):
        return _NOTHING
    was, now = _joint(old[key]), _joint(new[key])
    twins = 1 - len(np.unique(was)) / len(records)
    found = np.isin(now, was)
    if len(ids):
        found &= ~np.isin(now ^ ids[rows], was ^ scan.old.key[records])
    return rows[found] if found.sum() >= _FEWEST_ROWS + _ABOVE_CHANCE * twins * len(rows) else _NOTHING


def _sides(
    scan: Scan, items: Items, records: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `linked`. They have no columns if there is too little to compare."""
    assert scan.parent
    before = {feature.name: feature for feature in scan.parent.layout.body}
    shared = [one for one in scan.survey.layout.body if one.name in before and not one.repeated and one.type != "bytes"]
    shared = [one for one in shared if _is_text(one) == _is_text(before[one.name]) and not before[one.name].repeated]
    if min(len(records), len(rows)) < _FEWEST_ROWS or not shared:
        return np.empty((0, 0)), np.empty((0, 0)), np.empty(0, bool)
    most = np.clip(_MOST_CELLS // (len(records) + len(rows)), _FEWEST_COLUMNS, _MOST_COLUMNS)
    shared = shared[:most]
    exact = [_has_integers(one, before[one.name]) for one in shared]
    samples = (
        as_one_table(cells_of_records(scan, records[:_ROWS_FOR_DECIMALS])),
        as_one_table(cells_of_items(scan, items, rows[:: len(rows) // _ROWS_FOR_DECIMALS + 1])),
    )
    was, now = map(_decimals, samples)
    decimals = was | {name: min(count, was.get(name, count)) for name, count in now.items()}
    ways = [
        (
            _hashed(_rounded(cells_of_records(scan, records), decimals, ticks), len(records), shared, exact),
            _hashed(_rounded(cells_of_items(scan, items, rows), decimals, ticks), len(rows), shared, exact),
        )
        for ticks in coarser_times(shared, *samples) or [{}]
    ]
    old, new = max(ways, key=lambda way: np.isin(*way).sum()) if len(ways) > 1 else ways[0]
    return old, new, np.array([_may_count_rows(one, scan) for one in shared])


def linked(old: np.ndarray, new: np.ndarray, counters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows that belong together. Each side has a row of hashes for each column.

    A column among the `counters` may merely number the rows of an export, so it proves nothing alone.
    """
    lefts, rights = [_NOTHING], [_NOTHING]
    free, open_rows, usable = np.arange(old.shape[1]), np.arange(new.shape[1]), np.ones(len(old), bool)
    varies = (old != old[:, :1]).any(axis=1)
    for _ in range(_ROUNDS):  # Each round takes the rows that changed in one way.
        if min(len(free), len(open_rows)) < _FEWEST_ROWS or not (usable & varies).any():
            break
        columns = np.flatnonzero(usable & varies)
        some_old, some_new = old[np.ix_(columns, free)], new[np.ix_(columns, open_rows)]
        gains = {key: _gain(some_old, some_new, key, counters[columns]) for key in _likely_keys(some_old, some_new)}
        proven = [key for key, gain in gains.items() if gain]
        if not proven:
            if not (usable & counters).any():
                break
            usable &= ~counters
            continue
        key = list(max(proven, key=lambda key: (gains[key], len(key))))
        left, right = _paired(some_old, some_new, key)
        lefts.append(free[left])
        rights.append(open_rows[right])
        free, open_rows = np.delete(free, left), np.delete(open_rows, right)
    return np.concatenate(lefts), np.concatenate(rights)


def _likely_keys(old: np.ndarray, new: np.ndarray) -> list[tuple[int, ...]]:
    """The commonest sets of columns on which an old row and its likeliest partner agree."""
    agreements: Counter[tuple[int, ...]] = Counter()
    for probe in old[:, np.unique(np.linspace(0, old.shape[1] - 1, _PROBES).astype(int))].T:
        surprise = np.zeros(new.shape[1], np.float32)
        for value, column in zip(probe, new, strict=True):
            equal = column == value
            surprise += equal * np.float32(np.log(len(column) / max(1, int(np.count_nonzero(equal)))))
        agreements[tuple(np.flatnonzero(new[:, surprise.argmax()] == probe).tolist())] += 1
    keys = [key for key, _ in agreements.most_common(_KEYS_TRIED)]
    often = Counter(at for key in agreements.elements() for at in key)
    keys.append(tuple(sorted(at for at, count in often.items() if count >= 0.9 * agreements.total())))
    return [key for key in dict.fromkeys(keys) if key]


def _gain(old: np.ndarray, new: np.ndarray, key: tuple[int, ...], counters: np.ndarray) -> int:
    """How many rows a key pairs, or 0 if chance could explain that.

    Two unrelated rows share a key about as often as two different rows of one side do. A counter may pair any
    rows, and the key's other columns then agree as often as they do in any two.
    """
    sides = [_joint(side[list(key)]) for side in (old, new)]
    # Exact copies are no twins, as long as some other column shows that they are copies.
    distinct = [len(np.unique(_joint(side))) if len(key) < len(side) else side.shape[1] for side in (old, new)]
    twins = max(1 - len(np.unique(keys)) / count for keys, count in zip(sides, distinct, strict=True))
    smaller, larger = sides if len(sides[0]) <= len(sides[1]) else sides[::-1]
    found = int((positions_in(larger, smaller) >= 0).sum())
    by_chance = 3 * twins
    if counters[list(key)].any():
        counts = np.unique(_joint(old[[at for at in key if not counters[at]]]), return_counts=True)[1]
        alike = (counts * (counts - 1.0)).sum() / (old.shape[1] * (old.shape[1] - 1))
        by_chance = max(by_chance, min(3 * alike, (1 + alike) / 2))
    is_proven = twins <= _MOST_TWINS and found >= max(_FEWEST_ROWS, (by_chance + 0.05) * len(smaller))
    return round(found * (1 - twins)) if is_proven else 0


def _paired(old: np.ndarray, new: np.ndarray, key: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Twins are paired in the order of their other values, which a day more or another unit leaves as it is."""
    orders = [np.argsort(np.delete(side, key, axis=0).sum(axis=0), kind="stable") for side in (old, new)]
    left, right = pair(_joint(old[key])[orders[0]], _joint(new[key])[orders[1]])
    return orders[0][left], orders[1][right]


def _joint(columns: np.ndarray) -> np.ndarray:
    hashes = np.zeros(columns.shape[1], np.uint64)
    for column in columns:
        hashes = mixed(hashes ^ column)
    return hashes


def _is_text(feature: Feature) -> bool:
    return feature.type == "string"


def _has_integers(now: Feature, was: Feature) -> bool:
    """Whether to compare all digits. pandas writes 10000100001 as 10000100001.0, and a float32 has too few for it."""
    return (now == was and now.type in INTEGERS) or "int64" in (now.type, was.type)


def _may_count_rows(feature: Feature, scan: Scan) -> bool:
    assert scan.parent
    found = scan.parent.statistics[feature.name]
    span = (found.maximum or 0) - (found.minimum or 0) + 1
    is_dense = feature.type == "int64" and 0.9 * found.values <= span <= 1.1 * found.values
    return is_dense or is_named_as_id(feature.name)


@np.errstate(over="ignore", invalid="ignore")
def _decimals(table: pa.Table) -> dict[str, int]:
    """How many decimals each column of numbers has, if they are few. An export may have rounded them."""
    found = {field.name: 0 for field in table.schema if pa.types.is_integer(field.type)}
    for name in (field.name for field in table.schema if pa.types.is_floating(field.type)):
        values = table[name].drop_null().to_numpy()
        fits = [(values.astype(float).round(n).astype(values.dtype) == values).all() for n in range(_MOST_DECIMALS)]
        if len(values) and any(fits):
            found[name] = fits.index(True)
    return found


def _rounded(pieces: Pieces, decimals: dict[str, int], ticks: Ticks) -> Pieces:
    for places, table in pieces:
        columns = {name: whole(table[name]) for name in table.column_names}
        for name in (name for name in decimals.keys() & columns if pa.types.is_floating(columns[name].type)):
            values = columns[name].cast(pa.float64()).to_numpy(zero_copy_only=False)
            with np.errstate(over="ignore", invalid="ignore"):
                columns[name] = pa.array(values.round(decimals[name]) + 0.0, from_pandas=True)  # No negative zero.
        yield places, cut_to(pa.table(columns), ticks)


def _hashed(pieces: Pieces, count: int, features: Sequence[Feature], exact: Sequence[bool]) -> np.ndarray:
    hashes = np.empty((len(features), count), np.uint32)
    for places, table in pieces:
        for at, feature in enumerate(features):
            bits = _bits(whole(table[feature.name]), feature, exact[at])
            hashes[at, places] = bits ^ (bits >> np.uint64(32))  # Positive numbers keep their order.
    return hashes


def _bits(cells: pa.Array, feature: Feature, exact: bool) -> np.ndarray:
    """What a trip through a spreadsheet leaves of each value: not its case, spacing, leading zeros or last digits."""
    if _is_text(feature):
        coded = pc.dictionary_encode(cells.fill_null(""))
        letters = pc.replace_substring_regex(pc.utf8_lower(coded.dictionary), r"\s+", " ")
        return keys_of(pc.utf8_rtrim(pc.utf8_ltrim(letters, "0 "), " "))[coded.indices.to_numpy()]
    if exact:
        integers = cells.cast(pa.int64(), safe=False).fill_null(np.iinfo(np.int64).min)
        return np.asarray(integers.to_numpy().view(np.uint64))
    with np.errstate(over="ignore"):
        values = cells.cast(pa.float64(), safe=False).fill_null(np.inf).to_numpy().astype(np.float32)
    return np.asarray(values.view(np.uint32).astype(np.uint64))
