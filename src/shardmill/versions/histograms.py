"""How each numeric column is distributed in each split, from a sample of the records."""

import numpy as np
import pyarrow as pa

from shardmill.records.stretches import on_each_file
from shardmill.reports.sections import Histogram, Section, Table, Text, cell_text
from shardmill.reports.values import shown
from shardmill.schema.features import Feature
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.reading import checked_index, records_at

_NUMBERS = ("int64", "float", "float32", "float64", "timestamp")
_BINS, _MOST_FEATURES = 16, 100
_STRETCHES, _MOST_RECORDS, _MOST_BYTES = 8, 2000, 8 << 20


def histograms(folder: Folder, manifest: Manifest) -> Section:
    """A row for each number among a table's columns and the label, with a histogram for each split."""
    numbers = _numbers(manifest)
    features = numbers[:_MOST_FEATURES]
    splits = [split for split in manifest.splits if manifest.count(split)] if features else []
    samples = [_sample(folder, manifest, split) for split in splits]
    rows = [row for feature in features if (row := _row(feature, samples))]
    if not rows:
        return Section("Numbers by split", [])
    sizes = ", ".join(f"{len(sample):,} of {split}" for split, sample in zip(splits, samples, strict=True))
    about = f"From these records: {sizes}. A row's histograms share their bins, and outliers count in the end ones."
    if len(numbers) > len(features):
        about += f" These are the first {len(features)} of {len(numbers):,} numbers."
    return Section("Numbers by split", [Text(about), Table(["feature", *splits, "bins from, to"], rows)])


def _numbers(manifest: Manifest) -> list[Feature]:
    """The columns of numbers, less a photo's width and height: reading photos for those would slow every ingest."""
    columns = {column.feature.name for column in manifest.reading.columns}
    label = [] if manifest.classes else [one for one in manifest.layout.target_features if one.name == "label"]
    features = [*label, *(feature for feature in manifest.layout.body if feature.name in columns)]
    return [feature for feature in features if feature.type in _NUMBERS and not feature.repeated]


def _sample(folder: Folder, manifest: Manifest, split: str) -> pa.Table:
    """Stretches from all over the split, since each version's additions lie in shards of their own."""
    shards, total = manifest.splits[split], manifest.count(split)
    affordable = _MOST_BYTES * total // sum(shard.size for shard in shards)
    wanted = max(1, min(total, _MOST_RECORDS, affordable))
    stretch = np.arange(wanted) * _STRETCHES // wanted
    rows = np.arange(wanted) + stretch * (total - wanted) // (_STRETCHES - 1)
    firsts = np.cumsum([0, *(shard.records for shard in shards)])
    homes = np.searchsorted(firsts, rows, side="right") - 1

    def read(at: int) -> pa.Table:
        index = checked_index(folder, shards[at], ["offset", "length"]).take(rows[homes == at] - firsts[at])
        return records_at(folder, shards[at], manifest.layout.in_split(split), index)

    return pa.concat_tables(on_each_file(folder, read, np.unique(homes).tolist(), total))


def _row(feature: Feature, samples: list[pa.Table]) -> list[object] | None:
    by_split = [_values(sample, feature) for sample in samples]
    pooled = np.concatenate(by_split)
    if not len(pooled) or pooled.min() == pooled.max():
        return None
    low, high = np.quantile(pooled, [0.005, 0.995], method="nearest").tolist()
    if low == high:
        low, high = float(pooled.min()), float(pooled.max())
    whole = bool((pooled % 1 == 0).all())
    # Whole numbers get bins of a whole width, or else some bins would hold more of them than others.
    span = high / 2 - low / 2  # Halved, since the ends of float64 are too far apart for it.
    width = float(np.ceil((span + 0.5) / _BINS * 2)) if whole else span / _BINS * 2
    bins = min(_BINS, int(span / width * 2) + 1) if whole else _BINS
    cells = []
    for values in by_split:
        places = np.minimum((np.clip(values, low, high) / 2 - low / 2) / width * 2, bins - 1).astype(int)
        cells.append(Histogram(np.bincount(places, minlength=bins).tolist()) if len(values) else None)
    ends = [shown(int(end), feature) if feature.type == "timestamp" else cell_text(end) for end in (low, high)]
    return [feature.name, *cells, " to ".join(ends)]


def _values(sample: pa.Table, feature: Feature) -> np.ndarray:
    if sample.schema.get_field_index(feature.name) < 0:
        return np.empty(0)
    values = sample[feature.name].drop_null().to_numpy().astype(np.float64)
    return values[np.isfinite(values)]
