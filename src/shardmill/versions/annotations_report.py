"""The parts of a version's report that show boxes and masks."""

import io

from shardmill.modalities.image import EncodedImages
from shardmill.reports.sections import Figure, Gallery, Section, Table, Text
from shardmill.schema.splits import SPLITS
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.spatial import SpatialTarget, colour_of
from shardmill.versions.reading import pick_from_split, tables_of

_SAMPLES, _SIDE, _KEYED_CLASSES = 8, 256, 40


def drawn_samples(dataset: DatasetStore, manifest: Manifest, target: SpatialTarget) -> Section:
    """The first few records with their labels drawn on them, and a key to the colours."""
    from PIL import Image, ImageOps

    split = next(split for split in SPLITS if manifest.splits[split])
    figures = []
    for source, record in pick_from_split(dataset.folder, manifest, split, range(_SAMPLES)):
        picture = EncodedImages().picture(record).convert("RGB")
        scale = _SIDE / max(picture.size)
        picture = ImageOps.fit(picture, (max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
        target.drawn(picture, record).save(out := io.BytesIO(), "JPEG", quality=85)
        figures.append(Figure(out.getvalue(), " · ".join(filter(None, [source, target.shown(record.get("label"))]))))
    key = []
    for at, name in enumerate(target.classes[:_KEYED_CLASSES]):
        Image.new("RGB", (_SIDE, 12), colour_of(at)).save(out := io.BytesIO(), "PNG")
        key.append(Figure(out.getvalue(), name))
    return Section("Samples", [Gallery(figures, large=True), Gallery(key, large=True)])


def label_statistics(dataset: DatasetStore, manifest: Manifest, target: SpatialTarget) -> list[Section]:
    """What the target measures on the labelled records, those of train first."""
    shards = (shard for split in SPLITS for shard in manifest.splits[split])
    return target.statistics(table for shard in shards for table in tables_of(dataset.folder, shard, manifest.layout))


def rejected_annotations(dataset: DatasetStore, manifest: Manifest) -> Section:
    """The boxes and pixels that were left out of items that are stored."""
    rejected = manifest.rejected_annotations
    if not rejected.count:
        return Section("Rejected annotations", [])
    where = Text(f"Left out: {rejected.count:,}. All are listed in {dataset.folder.url(rejected.path or '')}.")
    examples = Table(["source", "reason"], [(example.source, example.reason) for example in rejected.examples])
    return Section("Rejected annotations", [where, examples])
