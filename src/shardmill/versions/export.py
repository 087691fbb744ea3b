"""Write a version to hand over: conventionally named shards, and what DALI, TFDS and `open_dataset` read them by."""

import gzip
import json
import re
import zlib
from itertools import pairwise
from typing import Any

import numpy as np

from shardmill.errors import ConfigError
from shardmill.execution.parallel import map_on_workers
from shardmill.modalities.registry import modality_of
from shardmill.records.shards import block_table, check_companions, read_shard
from shardmill.schema.features import Feature
from shardmill.schema.splits import SPLITS
from shardmill.storage import exports
from shardmill.storage.folder import Folder
from shardmill.storage.locations import open_folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import target_of
from shardmill.versions import object_detection

_FEATURES = "tensorflow_datasets.core.features"
_DTYPES = {"int64": "int64", "bool": "int64", "timestamp": "int64", "string": "string", "bytes": "string"}


def export(
    dataset: DatasetStore, manifest: Manifest, destination: str, compress: bool, format: str = "tfds"
) -> dict[str, Any]:
    """Write a version's shards and metadata to a new folder. Returns what `export --json` prints."""
    for_detection = format == "object-detection"
    if for_detection:
        object_detection.check_has_boxes(manifest)
    target, suffix = open_folder(destination), ".tfrecord.gz" if compress else ".tfrecord"
    target.check_writable()
    names = {
        split: [f"{split}-{at:05d}-of-{len(shards):05d}{suffix}" for at in range(len(shards))]
        for split, shards in manifest.splits.items()
        if split in SPLITS or not for_detection  # There, a record without labels would be one without objects.
    }
    # What an interrupted export of this version left is written again. Anything else is not ours to replace.
    ours = {name for split in names for name in names[split]} | {"index"}
    ours |= {object_detection.LABEL_MAP} if for_detection else {"features.json", "label.labels.txt"}
    if not for_detection and not target.stat(exports.MANIFEST):  # It is written last, and a copy may lack it.
        ours.add("dataset_info.json")
    if strangers := [name for name in target.names() if name not in ours and not name.startswith(".")]:
        raise ConfigError(f"{target.url()} is not empty: it holds {strangers[0]}. Export to a new folder.")
    jobs = [
        (dataset.folder, shard, target, name, manifest if for_detection else None)
        for split in names
        for name, shard in zip(names[split], manifest.splits[split], strict=True)
    ]
    # Shards of other data have the same names, so only their bytes tell whose they are.
    present = set(target.names())
    again = [job for job in jobs if job[3] in present]
    if not all(map_on_workers("Compare shards", _is_same, again)):
        raise ConfigError(
            f"{target.url()} is not empty: it holds an export of other records than those of {manifest.reference}. "
            "Export to a new folder."
        )
    target.delete([exports.MANIFEST])  # `rm DEST/*` leaves the hidden files of an earlier export, with its values.
    target.delete([entry.path for entry in target.walk(exports.OWN)])
    map_on_workers("Export shards", _copy, jobs)
    if for_detection:
        target.write(object_detection.LABEL_MAP, object_detection.label_map(manifest.classes))
    elif not compress:  # Neither TFDS nor DALI reads compressed shards.
        target.write("features.json", json.dumps(_features(manifest), indent=1).encode())
        if manifest.classes:
            target.write(
                "label.labels.txt", "".join(f"{' '.join(name.split())}\n" for name in manifest.classes).encode()
            )
        target.write("dataset_info.json", json.dumps(_info(manifest), indent=1).encode())
    if not for_detection:
        exported = exports.Exported(**dict(manifest.of_records_alone()), files=names)
        target.write(exports.MANIFEST, exported.to_bytes())
    splits = {
        split: {"records": manifest.count(split), "shards": list(map(target.url, names[split]))} for split in names
    }
    return {"dataset": dataset.name, "version": manifest.version, "destination": target.url(), "splits": splits}


def _records(folder: Folder, shard: Shard, to_convert: Manifest | None) -> tuple[np.ndarray, np.ndarray]:
    return object_detection.converted(folder, shard, to_convert) if to_convert else read_shard(folder, shard)


def _is_same(folder: Folder, shard: Shard, target: Folder, name: str, to_convert: Manifest | None) -> bool:
    there = target.read(name)
    try:
        there = gzip.decompress(there) if name.endswith(".gz") else there
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
    return np.array_equal(np.frombuffer(there, np.uint8), _records(folder, shard, to_convert)[0])


def _copy(folder: Folder, shard: Shard, target: Folder, name: str, to_convert: Manifest | None) -> None:
    data, bounds = _records(folder, shard, to_convert)
    blocks = block_table(data, bounds, shard.block_records)
    if not to_convert:
        check_companions(folder, shard, bounds, blocks)
        for path in (shard.blocks_path, shard.index_path):
            target.write(f"{exports.OWN}/{path}", folder.read(path))
    if name.endswith(".gz"):
        pieces, seeks = exports.compressed(data.data, blocks[:, 0].tolist())
        target.write(name, *pieces)
        if not to_convert:
            target.write(exports.seeks_path(shard), seeks)
        return
    target.write(name, data.data)
    lines = "".join(f"{start} {end - start}\n" for start, end in pairwise(bounds.tolist()))
    target.write(f"index/{name.removesuffix('.tfrecord')}.idx", lines.encode())


def _info(manifest: Manifest) -> dict[str, Any]:
    name = re.sub(r"[^a-z0-9]+", "_", manifest.dataset.lower()).strip("_")
    splits = [
        {
            "name": split,
            "numBytes": str(sum(shard.size for shard in shards)),
            "shardLengths": [str(shard.records) for shard in shards],
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.tfrecord",
        }
        for split, shards in manifest.splits.items()
        if shards and split in SPLITS  # TFDS has one list of features for all splits, and unlabelled has no label.
    ]
    name = name if name[:1].isalpha() else f"dataset_{name}"
    return {"name": name, "version": f"{manifest.version}.0.0", "fileFormat": "tfrecord", "splits": splits}


def _features(manifest: Manifest) -> dict[str, Any]:
    features = {feature.name: _feature(feature, manifest) for feature in manifest.layout.features}
    return {"pythonClassName": f"{_FEATURES}.features_dict.FeaturesDict", "featuresDict": {"features": features}}


def _feature(feature: Feature, manifest: Manifest) -> dict[str, Any]:
    if feature.name == "label":
        special = target_of(manifest).tfds_feature()
    elif feature in manifest.layout.annotation:
        special = target_of(manifest).tfds_annotation(feature.name)
    else:
        special = modality_of(manifest.layout).tfds_feature(feature, manifest)
    # TFDS has no nulls, so such a feature is a list of no value or one.
    varies = feature.repeated or manifest.statistics[feature.name].nulls
    shape = {"dimensions": ["-1"] if varies else []}
    tensor = {"shape": shape, "dtype": _DTYPES.get(feature.type, "float32"), "encoding": "none"}
    return special or {"pythonClassName": f"{_FEATURES}.tensor_feature.Tensor", "tensor": tensor}
