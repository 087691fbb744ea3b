"""Cut a split into slices, by the columns that `retrain.slices` names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError
from shardmill.records.arrays import whole
from shardmill.records.index import read_index
from shardmill.records.tables import tables_in
from shardmill.reports.values import shown
from shardmill.schema.features import Feature
from shardmill.schema.names import find_column
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import trainable_target_of

_MOST_NUMBERS, _MOST_TEXTS = 20, 100
_FOR_THE_LABEL = ("label", "class", "classes")
_CLASSES_OF_A_MASK = Feature(name="label", type="int64", repeated=True)  # The index lists them.


@dataclass(frozen=True)
class Slice:
    """The records that share a value of a column, as a mask over the split, and the metric to score them by."""

    column: str
    value: str
    members: np.ndarray
    metric: str


def sliced_features(manifest: Manifest, names: Sequence[str]) -> list[Feature]:
    """The features that the names mean, or an error for one that cannot be sliced by."""
    layout = manifest.layout
    usable = {f.name: f for f in layout.body if f.type != "bytes" and not f.repeated}
    label = next((feature for feature in reversed(layout.features) if feature.name == "label"), _CLASSES_OF_A_MASK)
    for alias in filter(None, (manifest.reading.label, *_FOR_THE_LABEL)):
        usable.setdefault(alias, label)
    found = (usable[find_column(name, list(usable), "retrain.slices", manifest.reference)] for name in names)
    features = list(dict.fromkeys(found))
    if label in features and not trainable_target_of(manifest).class_metric:
        raise ConfigError(f"retrain.slices: the label of {manifest.reference} has no classes to slice by.")
    return features


def slices_of(folder: Folder, manifest: Manifest, split: str, names: Sequence[str], metric: str) -> list[Slice]:
    """A slice for each value of each named column. Numbers with many values are cut into quarters."""
    features, target = sliced_features(manifest, names), trainable_target_of(manifest)
    if not features:
        return []
    shards, stored = manifest.splits[split], [f.name for f in features if f is not _CLASSES_OF_A_MASK]
    tables = list(tables_in(folder, manifest, split, stored)) if stored else []
    slices = []
    for feature in features:
        if feature is _CLASSES_OF_A_MASK:
            column = whole(pa.concat_tables(read_index(folder, shard, ["classes"]) for shard in shards)["classes"])
        else:
            column = whole(pa.concat_tables(tables)[feature.name])
        if feature.name == "label" and target.class_metric:
            slices += [Slice("class", target.classes[at], has, target.class_metric) for at, has in _by_class(column)]
        else:
            slices += [Slice(feature.name, value, members, metric) for value, members in _by_value(column, feature)]
    return [found for found in slices if found.members.any()]


def _by_class(column: pa.Array) -> Iterator[tuple[int, np.ndarray]]:
    """Each class's id, and which records have it. A record with a list of classes is in the slice of each."""
    listed = pa.types.is_nested(column.type)
    ids = (column.flatten() if listed else column).to_numpy()
    rows = pc.list_parent_indices(column).to_numpy() if listed else np.arange(len(column))
    for at in np.unique(ids).tolist():
        yield at, np.bincount(rows[ids == at], minlength=len(column)) > 0


def _by_value(column: pa.Array, feature: Feature) -> Iterator[tuple[str, np.ndarray]]:
    missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    values, counts = pc.value_counts(column.filter(~missing)).flatten()
    if feature.type != "string" and len(values) > _MOST_NUMBERS:
        yield from _quarters(column, feature, missing)
    else:
        kept = values.take(np.argsort(-counts.to_numpy(), kind="stable")[:_MOST_TEXTS]).sort()
        places = pc.index_in(column, kept).fill_null(-1).to_numpy()
        yield from ((shown(value, feature), places == at) for at, value in enumerate(kept.to_pylist()))
        yield "(all rarer values)", (places < 0) & ~missing
    yield "(missing)", missing


def _quarters(column: pa.Array, feature: Feature, missing: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    numbers = column.fill_null(0).to_numpy()
    quarters = np.searchsorted(np.quantile(numbers[~missing], [0.25, 0.5, 0.75], method="lower"), numbers)
    for quarter in np.unique(quarters[~missing]):
        members = (quarters == quarter) & ~missing
        lowest, highest = (shown(edge.item(), feature) for edge in (numbers[members].min(), numbers[members].max()))
        yield f"{lowest} to {highest}", members
