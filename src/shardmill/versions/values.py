"""Hashes of some columns' values, by which records are compared across schemas."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import whole
from shardmill.records.hashes import keys_of, mixed, row_hashes, with_plain_line_ends
from shardmill.records.tables import tables_in
from shardmill.schema.features import Feature
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest

Ticks = Mapping[str, tuple[int, str]]
"""For some columns of times, the microseconds to which they are rounded before they are compared, and how."""
_TICKS = (86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000, 100_000, 10_000, 1000)


def value_hashes(
    folder: Folder, manifest: Manifest, split: str, names: Sequence[str], ticks: Ticks | None = None
) -> np.ndarray:
    """One hash of the named features for each record of a split, in the stored order."""
    features = {feature.name: feature for feature in manifest.layout.body}
    tables = (cut_to(table, ticks or {}) for table in tables_in(folder, manifest, split))
    found = [combined(column_bits(table, [features[name] for name in names]), len(table)) for table in tables]
    return np.concatenate([np.empty(0, np.uint64), *found])


def column_bits(table: pa.Table, features: Iterable[Feature]) -> Iterator[np.ndarray]:
    """For each feature, 64 bits a row that are equal where its values are."""
    return (_bits(whole(table[feature.name]), feature) for feature in features)


def combined(columns: Iterable[np.ndarray], count: int) -> np.ndarray:
    """One hash of some `column_bits` for each of `count` rows."""
    hashes = np.zeros(count, np.uint64)
    for bits in columns:
        hashes = mixed(hashes ^ bits)
    return hashes


def coarser_times(features: Iterable[Feature], one: pa.Table, other: pa.Table) -> list[Ticks]:
    """The ways in which an export may have coarsened the times in one of two samples: pandas cuts, and SQL rounds.

    A column's tick is the coarsest that most of its times lie on, in just one of the samples.
    """
    ticks: dict[str, int] = {}
    for name in (feature.name for feature in features if feature.type == "timestamp" and not feature.repeated):
        sides = [table[name].drop_null().to_numpy() for table in (one, other)]
        if all(len(times) and times.dtype == np.int64 for times in sides):
            apart = [tick for tick in _TICKS if np.ptp([np.mean(times % tick == 0) for times in sides]) > 0.5]
            ticks |= {name: max(apart)} if apart else {}
    return [{name: (tick, mode) for name, tick in ticks.items()} for mode in ("down", "half_up") if ticks]


def cut_to(table: pa.Table, ticks: Ticks) -> pa.Table:
    """The table with its times rounded."""
    for name, (tick, mode) in ticks.items():
        if name in table.column_names and pa.types.is_int64(table[name].type):
            times = pc.round_to_multiple(table[name], tick, round_mode=mode)
            table = table.set_column(table.column_names.index(name), name, times)
    return table


def _bits(column: pa.Array, feature: Feature) -> np.ndarray:
    """The same for 2 and 2.0, 0 and -0, a decimal that has been through a float32, and a text that was saved anew."""
    if feature.repeated or feature.type == "bytes":
        return row_hashes([feature], {feature.name: column})
    if feature.type == "string":
        return keys_of(pc.ascii_trim_whitespace(with_plain_line_ends(column)))
    numbers = column.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy() + 0.0
    rounded = numbers.clip(-3e38, 3e38).astype(np.float32)
    return np.asarray(np.where(numbers == np.floor(numbers), numbers, rounded).view(np.uint64))
