"""A version of made-up photos, written without ingest, which needs more libraries than a reader has."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image

from shardmill import Config
from shardmill.records.checksums import checksum
from shardmill.records.encode import feature_pieces
from shardmill.records.framing import frame_examples
from shardmill.records.shards import block_table, records_in_a_block
from shardmill.records.statistics import measure, merge
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Feature, Layout
from shardmill.storage.manifest import Manifest, Shard

HEIGHT, WIDTH, CLASSES = 375, 500, 1000  # The commonest size in ImageNet.
_KINDS, _SHARD_RECORDS = 64, 1024
_LAYOUT = Layout(
    kind="image",
    body=(
        Feature(name="image", type="bytes"),
        *(Feature(name=name, type="int64") for name in ("height", "width", "depth")),
    ),
    has_source=False,
    task="classification",
)


def _photo(rng):
    """Noise at several scales, which takes as many bytes as a photo does."""
    layers = (rng.normal(128, 64, (HEIGHT // scale, WIDTH // scale, 3)).clip(0, 255) for scale in (2, 8, 32))
    scaled = [np.asarray(Image.fromarray(layer.astype(np.uint8)).resize((WIDTH, HEIGHT))) for layer in layers]
    out = io.BytesIO()
    Image.fromarray(np.mean(scaled, axis=0).astype(np.uint8)).save(out, "JPEG", quality=90)
    return out.getvalue()


def write_version(folder, count):
    """Write the shards of a train split, and return their manifest."""
    rng = np.random.default_rng(0)
    photos, shards, statistics = [_photo(rng) for _ in range(_KINDS)], [], []
    for start in range(0, count, _SHARD_RECORDS):
        numbers = np.arange(start, min(count, start + _SHARD_RECORDS))
        columns = {"image": [photos[number % _KINDS] for number in numbers], "label": numbers % CLASSES}
        columns |= {name: [side] * len(numbers) for name, side in (("height", HEIGHT), ("width", WIDTH), ("depth", 3))}
        data, bounds = frame_examples(feature_pieces(_LAYOUT.features, pa.table(columns)))
        block_records = records_in_a_block(len(data), len(numbers))
        sizes = {"records": len(numbers), "size": len(data), "block_records": block_records}
        shards.append(Shard(checksum=checksum(data), index_checksum="", cohort=1, **sizes))
        folder.write(shards[-1].path, data.data, durable=False)
        folder.write(shards[-1].blocks_path, block_table(data, bounds, block_records).tobytes(), durable=False)
        statistics.append(measure([(data, bounds)], len(bounds) - 1, _LAYOUT.features, {"image"}))
    return Manifest(
        dataset="bench",
        version=1,
        parent=None,
        created="",
        source="made up",
        format="images",
        layout=_LAYOUT,
        reading={},
        classes=[str(number) for number in range(CLASSES)],
        settings=ConversionSettings.of(Config()),
        shares={},
        splits={"train": shards},
        class_counts={},
        statistics=merge(statistics),
        skipped=0,
        dropped=0,
        rejected={},
        duplicates={},
        changes={},
    )
