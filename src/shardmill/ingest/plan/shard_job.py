"""The job that writes one shard: which records it holds, and where their bodies lie."""

from typing import NamedTuple

import attrs
import numpy as np
import pyarrow as pa

from shardmill.errors import MissingError, StaleError
from shardmill.ingest.read.gather import Gathered, InSlab, Origin, Places, gather
from shardmill.ingest.read.items import Spool
from shardmill.records.arrays import from_ipc
from shardmill.schema.features import Layout
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Shard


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
    and the end of the bodies in each, until `ingest/plan/tiles.py` has copied them to `tiles`.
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

    @property
    def plan_path(self) -> str:
        """Where the scratch folder has its plan."""
        return f"plans/{self.key}.bin"

    def plan(self) -> pa.Table:
        """The shard's records, in order: what its index keeps of them, and then where they lie."""
        file = self._plan_file()
        tables = from_ipc(file), from_ipc(file)
        return pa.table({name: table[name] for table in tables for name in table.column_names})

    def index_rows(self) -> pa.Table:
        """The first half of the plan."""
        return from_ipc(self._plan_file())

    def _plan_file(self) -> pa.BufferReader:
        try:
            return pa.BufferReader(self.scratch.read(self.plan_path))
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
