"""Turn records into vectors, in the way that suits what their modality holds."""

from collections.abc import Callable

import attrs
import numpy as np
import pyarrow as pa

from shardmill.audit.columns import column_vectors
from shardmill.audit.images import photo_vectors, pixel_vectors, standardised_features
from shardmill.audit.records import VersionRecords, sampled
from shardmill.audit.vectors import Vectors
from shardmill.modalities.registry import modality_of
from shardmill.models.named import inputs_for
from shardmill.models.profile import learn_profile, train_sample
from shardmill.models.specs.images import holds_photos
from shardmill.schema.settings import TrainSettings

_MOST_PROFILED = 200_000


@attrs.frozen
class RowsToMeasure:
    """Some sorted rows of a version. `features` is the key of a backbone's features, if the store has theirs.

    Rows that are `compared` with earlier ones leave dates out, since new records always have new ones.
    """

    records: VersionRecords
    rows: np.ndarray
    settings: TrainSettings
    features: str | None
    compared: bool = False


def vectors_of(wanted: RowsToMeasure) -> Vectors | str:
    """The vectors, or why these records have none."""
    subject = modality_of(wanted.records.manifest.layout).subject
    if subject not in _BY_SUBJECT:
        return f"the audit cannot look into {subject}"
    return _BY_SUBJECT[subject](wanted)


def _of_images(wanted: RowsToMeasure) -> Vectors | str:
    if wanted.features:
        return photo_vectors(wanted.records, wanted.rows, wanted.features)
    if holds_photos(wanted.records.manifest):
        return "this model keeps no features of the photos (`shardmill audit` computes them)"
    return pixel_vectors(wanted.records, wanted.rows)


def _of_columns(wanted: RowsToMeasure) -> Vectors | str:
    records, manifest = wanted.records, wanted.records.manifest
    unseen = [name for name, kind in manifest.reading.files.items() if kind != "text"]
    if unseen and manifest.layout.kind == "table":  # The columns beside such files do not say what a record is like.
        return f"the audit cannot look into the files in {', '.join(unseen)}"
    table = pa.concat_tables(records.bodies(wanted.rows))
    if wanted.compared:  # Among a few rows, a counter does not show as one.
        sample = train_sample(records.folder, manifest, inputs_for(manifest, wanted.settings).columns)
    else:
        sample = table.take(sampled(np.arange(len(table)), _MOST_PROFILED))
        if "label" not in sample.column_names:
            sample = sample.append_column("label", [np.zeros(len(sample))])
    profile = learn_profile(sample, manifest, wanted.settings)
    dates = {feature.name for feature in manifest.layout.body if feature.type == "timestamp" and wanted.compared}
    columns = [column for column in profile.inputs if column.name not in dates]
    if not columns:
        return "there is no column that a model would read"
    has_texts = any(column.role == "words" for column in columns)
    embedded = standardised_features(records, wanted.rows, wanted.features) if wanted.features and has_texts else None
    return column_vectors(table, columns, embedded)


_BY_SUBJECT: dict[str, Callable[[RowsToMeasure], Vectors | str]] = {
    "images": _of_images,
    "tables": _of_columns,
    "texts": _of_columns,
}
