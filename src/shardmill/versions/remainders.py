"""Which models outlive an erasure, and what is left of the versions that they were trained on.

An item of an earlier version is erased unless the latest has it with the same content, name and label. A model has seen
the train and validation items of its version, and of those that its warm starts go back to. One that saw no erased item
stays. It still needs its version, to read raw input and to be compared with the next candidate, and gets a *remainder*:

    version 1   train ████████  validation ██  test █░█      ░ is erased
    remainder   train ████████  validation ██  test ██       only that one shard is written again
"""

import shlex
from functools import cache

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError
from shardmill.modalities.registry import modality_of
from shardmill.records.arrays import offsets_of
from shardmill.records.checksums import checksum
from shardmill.records.index import index_bytes, read_index, read_statistics
from shardmill.records.shards import block_table, read_shard
from shardmill.records.statistics import measure, merge
from shardmill.reports.html import render_html
from shardmill.schema.features import Layout
from shardmill.schema.splits import ALL_SPLITS, TRAIN, VALIDATION
from shardmill.storage.folder import Folder
from shardmill.storage.gc import Spared, first_waits
from shardmill.storage.manifest import Manifest, Shard
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore, remainder_path
from shardmill.versions.diff import compare_versions
from shardmill.versions.history import load_history

_ERASED = "The details were erased, since they could show records that have been withdrawn."


def spare_models(dataset: DatasetStore, dry_run: bool) -> Spared:
    """Find the runs that saw no erased item, and leave them what they need. Only under the lease of `gc`."""
    latest = dataset.manifest(dataset.versions()[-1])
    known = set(dataset.comparable_versions())  # Of a version that was freed, nobody can tell what it held.

    @cache
    def erased(version: int) -> dict[str, np.ndarray]:
        return _erased(dataset, dataset.manifest_or_remainder(version), latest)

    def is_clean(version: int) -> bool:
        return version == latest.version or (
            version in known and not any(erased(version)[ALL_SPLITS[seen]].any() for seen in (TRAIN, VALIDATION))
        )

    finished = dataset.runs()
    runs = [run for run in finished if all(map(is_clean, run.versions_seen))]
    clean = [run.run for run in runs]
    _refuse_to_erase_model_in_use(dataset, clean, latest)
    _refuse_to_erase_a_wait(dataset, [run.run for run in finished], clean)
    earlier = sorted({version for run in runs for version in run.versions_seen} - {latest.version})
    remainders = [
        _remainder(dataset, dataset.manifest_or_remainder(version), erased(version), dry_run) for version in earlier
    ]
    for run in [] if dry_run else runs:
        folder = dataset.run_folder(run.run)
        folder.delete([entry.path for entry in folder.walk("evaluations")])  # Their input may have had any item.
        if run.version != latest.version:
            _erase_details(dataset, run)
    return Spared(latest.version, frozenset(clean), tuple(remainders))


def _refuse_to_erase_model_in_use(dataset: DatasetStore, clean: list[str], latest: Manifest) -> None:
    if (promoted := dataset.promoted()) and promoted not in clean:
        promote = f"`shardmill promote {shlex.quote(clean[-1] if clean else 'RUN')}`"
        first = "" if clean else f"`shardmill train {shlex.quote(dataset.name)}`, which starts afresh, and then "
        raise ConfigError(
            f"Nothing is erased: the model in use, {promoted}, may have learnt from items that "
            f"{latest.reference} no longer has. Run {first}{promote}."
        )


def _refuse_to_erase_a_wait(dataset: DatasetStore, finished: list[str], clean: list[str]) -> None:
    """Without the run at which a wait began, later records would drown out the labels that it doubted."""
    last = next(filter(None, map(dataset.verdict, reversed(finished))), None)
    waits = list(first_waits(dataset, finished))
    if last and last.waits and waits and waits[-1] not in clean:
        raise ConfigError(
            f"Nothing is erased: the verdict on {waits[-1]} waits for you, and would be forgotten. Mend the labels and "
            f"retrain, or pass --accept to retrain, or run `shardmill promote {shlex.quote(last.run)}`."
        )


def _erased(dataset: DatasetStore, manifest: Manifest, latest: Manifest) -> dict[str, np.ndarray]:
    """For each split, a mask of its records in their stored order."""
    both = compare_versions((dataset, manifest), (dataset, latest))
    rows = np.flatnonzero((both.matched >= 0) & ~both.relabelled & ~both.renamed)
    # A row is still itself when a column goes, but what that column said of it is erased.
    rows = rows[(both.old.content[both.matched[rows]] == both.new.content[rows]).all(axis=1)]
    gone = np.ones(len(both.old), bool)
    gone[both.matched[rows]] = False
    return {split: gone[both.old.split == at] for at, split in enumerate(ALL_SPLITS)}


def _remainder(dataset: DatasetStore, manifest: Manifest, erased: dict[str, np.ndarray], dry_run: bool) -> Manifest:
    """A version less the erased records. A dry run writes nothing, so it has only the shards that stay unchanged."""
    folder = dataset.folder
    splits: dict[str, list[Shard]] = {split: [] for split in manifest.splits}
    for split, shards in manifest.splits.items():
        masks = np.split(erased[split], np.cumsum([shard.records for shard in shards], dtype=int))
        for shard, gone in zip(shards, masks, strict=False):
            if not gone.any():
                splits[split].append(shard)
            elif not (dry_run or gone.all()):
                splits[split].append(_without(folder, shard, gone, manifest.layout.in_split(split)))
    update = {"splits": {split: tuple(shards) for split, shards in splits.items()}, "history": manifest.history}
    remainder = manifest.of_records_alone().model_copy(update=update)
    if dry_run:
        return remainder
    measured = merge(read_statistics(folder, shard) for shard in remainder.shards)
    # A model's inputs were shaped by whether a feature has nulls, and by the lengths of its lists.
    statistics = {
        name: measured[name].model_copy(update={"nulls": was.nulls, "lengths": was.lengths})
        for name, was in manifest.statistics.items()
    }
    history = manifest.history or load_history(dataset, manifest).save(folder)
    remainder = remainder.model_copy(update={"statistics": statistics, "history": history})
    folder.write(remainder_path(manifest.version), remainder.to_bytes())
    return remainder


def _without(folder: Folder, shard: Shard, gone: np.ndarray, layout: Layout) -> Shard:
    """Write a shard again without some of its records."""
    data, bounds = read_shard(folder, shard)
    sizes = np.diff(bounds)
    data, bounds = data[np.repeat(~gone, sizes)], offsets_of(sizes[~gone])
    index = read_index(folder, shard).filter(~gone)
    # A dictionary would go on holding the names of the files that have gone.
    for name, column in {"offset": bounds[:-1], "source": index["source"].cast(pa.string())}.items():
        index = index.set_column(index.column_names.index(name), name, pa.array(column))
    opaque = modality_of(layout).opaque(layout) | {one.name for one in layout.annotation if one.type == "bytes"}
    encoded = index_bytes(index, measure([(data, bounds)], len(index), layout.features, opaque))
    shard = shard.model_copy(
        update={
            "checksum": checksum(data),
            "index_checksum": checksum(encoded),
            "records": len(index),
            "size": len(data),
        }
    )
    folder.write(shard.path, data.data)
    folder.write(shard.index_path, encoded)
    folder.write(shard.blocks_path, block_table(data, bounds, shard.block_records).tobytes())
    return shard


def _erase_details(dataset: DatasetStore, run: Run) -> None:
    """Erase what a run's files show of single records.

    A report shows test records, and a verdict names slices and suspects. The reference can be measured again.
    """
    folder = dataset.run_folder(run.run)
    if run.chosen is None:  # They are worked out from the version's manifest.
        folder.write("run.json", run.model_copy(update={"chosen": dataset.chosen_for(run)}).to_bytes())
    folder.write("report.html", render_html(f"{run.run}: {_ERASED}", []))
    folder.delete(["sections.json", "reference.npz", "review.json", "pending-verdict.json"])
    if verdict := dataset.verdict(run.run):
        reason = verdict.reason if verdict.promoted else _ERASED
        folder.write("verdict.json", verdict.model_copy(update={"slices": (), "reason": reason}).to_bytes())
