"""The parts of a version's report that show boxes and masks."""

import io
from collections.abc import Sequence
from typing import Any

from shardmill.modalities.image import EncodedImages
from shardmill.records.tables import tables_in
from shardmill.reports.sections import Figure, Gallery, Section, Table, Text
from shardmill.schema.splits import SPLITS
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.spatial import SpatialTarget, colour_of
from shardmill.versions.reading import pick_from_split

_SAMPLES, _SIDE, _GAP, _KEYED_CLASSES = 8, 256, 6, 40


def drawn_samples(dataset: DatasetStore, manifest: Manifest, target: SpatialTarget) -> Section:
    """The first few records with their labels drawn on them, and a key to the colours."""
    split = next(split for split in SPLITS if manifest.splits[split])
    figures = [
        drawn_figure(target, [record], " · ".join(filter(None, [source, target.shown(record.get("label"))])))
        for source, record in pick_from_split(dataset.folder, manifest, split, range(_SAMPLES))
    ]
    return Section("Samples", [Gallery(figures, width="large"), colour_key(target)])


def drawn_figure(target: SpatialTarget, records: Sequence[dict[str, Any]], caption: str) -> Figure:
    """One photo, side by side with each record's label drawn on it."""
    from PIL import Image

    picture = EncodedImages().picture(records[0]).convert("RGB")
    width, height = (max(1, round(side * _SIDE / max(picture.size))) for side in picture.size)
    picture = picture.resize((width, height))
    sheet = Image.new("RGB", ((width + _GAP) * len(records) - _GAP, height), "white")
    for at, record in enumerate(records):
        sheet.paste(target.drawn(picture.copy(), record), (at * (width + _GAP), 0))
    sheet.save(out := io.BytesIO(), "JPEG", quality=85)
    return Figure(out.getvalue(), caption)


def colour_key(target: SpatialTarget) -> Gallery:
    """The colour of each class."""
    from PIL import Image

    key = []
    for at, name in enumerate(target.classes[:_KEYED_CLASSES]):
        Image.new("RGB", (_SIDE, 12), colour_of(at)).save(out := io.BytesIO(), "PNG")
        key.append(Figure(out.getvalue(), name))
    return Gallery(key, width="large")


def label_statistics(dataset: DatasetStore, manifest: Manifest, target: SpatialTarget) -> list[Section]:
    """What the target measures on the labelled records, those of train first."""
    return target.statistics(table for split in SPLITS for table in tables_in(dataset.folder, manifest, split))


def rejected_annotations(dataset: DatasetStore, manifest: Manifest) -> Section:
    """The boxes and pixels that were left out of items that are stored."""
    rejected = manifest.rejected_annotations
    if not rejected.count:
        return Section("Rejected annotations", [])
    where = Text(f"Left out: {rejected.count:,}. All are listed in {dataset.folder.url(rejected.path or '')}.")
    examples = Table(["source", "reason"], [(example.source, example.reason) for example in rejected.examples])
    return Section("Rejected annotations", [where, examples])
