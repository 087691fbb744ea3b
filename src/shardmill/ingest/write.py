"""A worker's second job: gather one shard's bodies, add their labels, and write them to the store."""

import contextlib
from typing import NamedTuple

import attrs
import numpy as np
import pyarrow as pa

from shardmill.errors import MissingError, StaleError
from shardmill.ingest.gather import Gathered, InSlab, Origin, Places, gather
from shardmill.ingest.items import Spool
from shardmill.ingest.scratch import from_ipc
from shardmill.records import shards
from shardmill.records.arrays import offsets_of, whole
from shardmill.records.encode import feature_pieces
from shardmill.records.framing import OVERHEAD, frame_examples
from shardmill.records.hashes import checksum
from shardmill.schema.features import Layout
from shardmill.storage.folder import Bytes, Folder
from shardmill.storage.manifest import Shard

_FRAME_BYTES = 2 << 20


class Tiles(NamedTuple):
    """The files to which a shard's spools were copied: each spool's `tile`, and how far its offsets `shift` there."""

    paths: tuple[str, ...]
    tile: np.ndarray
    shift: np.ndarray


@attrs.frozen
class ShardJob:
    """One shard to write. Its plan, a row for each record, is in the scratch folder under its key.

    The plan's `file` counts `spools`, then `donors`: the old shards that bodies are copied from. `new_records` is
    how many come from the spools, and `workers` is `ingest.workers`. With very many spools, `stretches` has the start
    and the end of the bodies in each, until `ingest/regroup.py` has copied them to `tiles`.
    """

    name: str
    key: str
    folder: Folder
    scratch: Folder
    spools: tuple[Spool, ...]
    donors: tuple[Shard, ...]
    annotation_files: tuple[str, ...]
    layout: Layout
    cohort: int
    new_records: int
    workers: int | None
    stretches: np.ndarray | None = attrs.field(default=None, eq=False)
    tiles: Tiles | None = attrs.field(default=None, eq=False)

    @property
    def receipt_path(self) -> str:
        """Where the store notes that this shard is written and valid, for a run that goes on after a kill."""
        return f"work/units/{self.key}.json"

    def plan(self) -> pa.Table:
        """The shard's records, in order."""
        try:
            return from_ipc(self.scratch.read(f"plans/{self.key}.bin"))
        except MissingError as error:
            raise StaleError("Another ingest cleared this one's working files.") from error

    def bodies(self, plan: pa.Table) -> Gathered | InSlab:
        """The records' bodies, from the spools and the old shards."""
        files, starts, lengths, checks = (plan[name].to_numpy() for name in ("file", "at", "body_length", "check"))
        origins = [Origin(self.scratch, spool.path, slab=spool.slab) for spool in self.spools]
        if self.tiles:
            paths, tile, shift = self.tiles
            spools = np.array([spool.path for spool in self.spools], object)
            origins = [
                Origin(self.scratch, path, copied_from=tuple(spools[tile == at])) for at, path in enumerate(paths)
            ]
            starts = starts + np.pad(shift, (0, len(self.donors)))[files]
            files = np.append(tile, len(paths) + np.arange(len(self.donors)))[files]
        origins += [Origin(self.folder, shard.path, shard) for shard in self.donors]
        return gather(origins, Places(files, starts, lengths, checks))

    def annotations(self, plan: pa.Table) -> Gathered | InSlab | None:
        """The records' annotations, if their layout has any."""
        if not self.annotation_files:
            return None
        places = Places(*(plan[f"annotation_{name}"].to_numpy() for name in ("file", "offset", "length", "check")))
        return gather([Origin(self.scratch, path) for path in self.annotation_files], places)

    def index_rows(self) -> pa.Table:
        """The plan, less where things lay: what the shard's index keeps of it."""
        plan = self.plan()
        return plan.drop_columns([name for name in plan.column_names if name in ("file", "at") or "annotation" in name])


@attrs.frozen
class WrittenShard:
    """A shard that is in the store, but not yet checked. It is `resumed` if an earlier run wrote it."""

    job: ShardJob
    shard: Shard
    resumed: bool = False


def write_shard(job: ShardJob) -> WrittenShard:
    """Write the job's shard, unless an earlier run finished it."""
    with contextlib.suppress(MissingError, ValueError):
        finished = Shard.model_validate_json(job.folder.read(job.receipt_path))
        return WrittenShard(job, finished.model_copy(update={"cohort": job.cohort}), resumed=True)
    return WrittenShard(job, write_records(job))


def write_unsynced(folder: Folder, path: str, *chunks: Bytes) -> None:
    """Syncing can wait until the shard is checked, unless the file is already there and may belong to a version."""
    folder.write(path, *chunks, durable=not folder.remote and folder.stat(path) is not None)


def bounds_path(job: ShardJob) -> str:
    """Where the scratch folder has the offsets of the records as they were written. Checking beats finding them."""
    return f"plans/{job.key}-0.bin"


def write_records(job: ShardJob) -> Shard:
    """Frame the job's records and write them. The shard that is returned has no index yet."""
    plan = job.plan()
    layout, bodies, annotations = job.layout, job.bodies(plan), job.annotations(plan)
    source = [feature for feature in layout.features[len(layout.body) :] if feature.name == "source"]
    label = [feature for feature in layout.target_features if feature.name == "label"]
    sources, labels = whole(plan["source"]), whole(plan["classes" if "classes" in plan.column_names else "label"])
    step = max(1, _FRAME_BYTES // (int(plan["body_length"].to_numpy().mean()) + OVERHEAD))
    chunks, sizes = [], []
    for at in range(0, len(plan), step):
        rows = slice(at, at + step)
        pieces = [bodies.take(rows)]
        pieces += feature_pieces(source, {"source": sources[rows].dictionary_decode()}) if source else []
        pieces += [annotations.take(rows)] if annotations else []
        pieces += feature_pieces(label, {"label": labels[rows]})
        data, bounds = frame_examples(pieces)
        chunks.append(data.data)
        sizes.append(np.diff(bounds))
    size = sum(map(len, chunks))
    shard = Shard(
        checksum=checksum(*chunks),
        index_checksum="",
        records=len(plan),
        size=size,
        block_records=shards.records_in_a_block(size, len(plan)),
        cohort=job.cohort,
    )
    write_unsynced(job.folder, shard.path, *chunks)
    job.scratch.write(bounds_path(job), offsets_of(np.concatenate(sizes)).data, durable=False)
    return shard
