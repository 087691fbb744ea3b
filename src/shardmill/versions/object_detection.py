"""Export boxes as the TensorFlow Object Detection API reads them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError
from shardmill.records.arrays import list_lengths, offsets_of, whole
from shardmill.records.encode import feature_pieces
from shardmill.records.framing import frame_examples
from shardmill.records.tables import tables_of
from shardmill.schema.features import Feature
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.targets.boxes import CROWD, DIFFICULT, Boxes, corners_in

LABEL_MAP = "label_map.pbtxt"

_FEATURES = [
    Feature.described_as(f"image/{name}", description)
    for name, description in {
        "encoded": "bytes",
        "format": "string",
        "filename": "string",
        "source_id": "string",
        "height": "int64",
        "width": "int64",
        **{f"object/bbox/{edge}": "list of float32" for edge in ("ymin", "xmin", "ymax", "xmax")},
        "object/class/label": "list of int64",
        "object/class/text": "list of string",
        "object/is_crowd": "list of int64",
        "object/difficult": "list of int64",
    }.items()
]


def check_has_boxes(manifest: Manifest) -> None:
    """Refuse a version of any other task."""
    if manifest.layout.task != Boxes.task:
        raise ConfigError(f"--format object-detection needs boxes, and {manifest.reference} has none. Leave it out.")


def label_map(classes: tuple[str, ...]) -> bytes:
    """The API's `StringIntLabelMap`, as text. Its ids count from 1, since 0 is the background."""
    from google.protobuf.text_encoding import CEscape

    items = (f'item {{\n  id: {at}\n  name: "{CEscape(name, True)}"\n}}\n' for at, name in enumerate(classes, start=1))
    return "".join(items).encode()


def converted(folder: Folder, shard: Shard, manifest: Manifest) -> tuple[np.ndarray, np.ndarray]:
    """A shard's records with the API's features, framed, and their bounds."""
    framed = [_framed(records, manifest.classes) for records in tables_of(folder, shard, manifest.layout)]
    sizes = np.concatenate([np.diff(bounds) for _, bounds in framed])
    return np.concatenate([data for data, _ in framed]), offsets_of(sizes)


def _framed(records: pa.Table, classes: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    images, labels = whole(records["image"]), whole(records["label"])
    ids = labels.flatten().to_numpy()
    of_boxes = [*map(np.ascontiguousarray, corners_in(records).T), ids + 1, pa.array(classes, pa.string()).take(ids)]
    marks = whole(records["crowd"]).flatten().to_numpy()
    of_boxes += [(marks == mark).astype(np.int64) for mark in (CROWD, DIFFICULT)]
    columns = [
        images,
        pc.if_else(pc.equal(pc.binary_slice(images, 1, 4), pa.scalar(b"PNG", images.type)), "png", "jpeg"),
        *(records[name] for name in ("source", "source", "height", "width")),
        *(pa.LargeListArray.from_arrays(offsets_of(list_lengths(labels)), values) for values in of_boxes),
    ]
    return frame_examples(feature_pieces(_FEATURES, {f.name: c for f, c in zip(_FEATURES, columns, strict=True)}))
