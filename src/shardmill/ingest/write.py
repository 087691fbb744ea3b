"""A worker's second job: write one shard, read it back from the store, and check it."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import DamageError, MissingError, StaleError, TransientError
from shardmill.ingest.scan import from_ipc
from shardmill.modalities.registry import modality_of
from shardmill.records import shards
from shardmill.records.arrays import empty_bytes, flat, offsets_of, slices, strings, whole
from shardmill.records.encode import feature_pieces
from shardmill.records.framing import HEADER, OVERHEAD, FramingError, frame_examples
from shardmill.records.hashes import checksum, contents_of
from shardmill.records.index import index_bytes
from shardmill.records.statistics import measure
from shardmill.schema.features import Layout
from shardmill.storage.folder import Bytes, Folder, Range
from shardmill.storage.manifest import Shard

_GAP_BYTES = 64 << 10  # Reading through a smaller gap is cheaper than another request.
_READ_BYTES = 4 << 20
_FRAME_BYTES = 2 << 20


@dataclass(frozen=True)
class Unit:
    """Its plan is in the scratch folder, under its key. The plan's `file` counts `spools`, then `donors`."""

    key: str
    folder: Folder
    scratch: Folder
    spools: tuple[str, ...]
    donors: tuple[Shard, ...]
    layout: Layout
    cohort: int
    new_records: int

    @property
    def receipt_path(self) -> str:
        return f"work/units/{self.key}.json"


def write_unit(unit: Unit) -> tuple[Shard, int]:
    """The shard, and how many records were converted for it: none, if an earlier run finished it."""
    with contextlib.suppress(MissingError, DamageError, ValueError):
        shard = Shard.model_validate_json(unit.folder.read(unit.receipt_path))
        shards.verify_shard(unit.folder, shard)
        return shard.model_copy(update={"cohort": unit.cohort}), 0
    try:
        plan = from_ipc(unit.scratch.read(f"plans/{unit.key}.bin"))
    except MissingError as error:
        raise StaleError("Another ingest cleared this one's working files.") from error

    shard, bounds = _write_records(unit, plan)
    with ThreadPoolExecutor(1) as disk:  # The disk works while the processor checks.
        synced = disk.submit(unit.folder.sync, [shard.path])
        try:
            shard = _check_and_index(unit, plan, shard, bounds)
        except DamageError as error:
            raise TransientError(f"The store gave back other bytes than were written. {error}") from error
        synced.result()
    unit.folder.sync(shard.paths[1:])
    unit.folder.write(unit.receipt_path, shard.model_dump_json().encode(), durable=False)
    return shard, unit.new_records


def _put(folder: Folder, path: str, *chunks: Bytes) -> None:
    """Syncing can wait until the unit ends, unless the file is already there and may belong to a version."""
    folder.write(path, *chunks, durable=not folder.remote and folder.stat(path) is not None)


def _check_and_index(unit: Unit, plan: pa.Table, shard: Shard, expected: np.ndarray) -> Shard:
    data, bounds = shards.read_shard(unit.folder, shard, expected)
    index = plan.drop_columns(["file", "at"])
    index = index.add_column(0, "length", [np.diff(bounds) - OVERHEAD]).add_column(0, "offset", [bounds[:-1]])
    opaque = modality_of(unit.layout).opaque(unit.layout)
    statistics = measure(data, bounds[:-1] + HEADER, unit.layout.features, opaque)
    encoded = index_bytes(index, statistics)
    shard = shard.model_copy(update={"index_checksum": checksum(encoded)})
    _put(unit.folder, shard.index_path, encoded)
    blocks = shards.block_table(data, bounds, shard.block_records)
    _put(unit.folder, shard.blocks_path, blocks.tobytes())
    shards.check_companions(unit.folder, shard, bounds, blocks)
    return shard


def _write_records(unit: Unit, plan: pa.Table) -> tuple[Shard, np.ndarray]:
    """The shard, and its records' bounds."""
    bodies, places = _gather(unit, plan)
    tail = unit.layout.features[len(unit.layout.body) :]
    columns = {"source": whole(plan["source"]), "label": whole(plan["label"])}
    step = max(1, _FRAME_BYTES * len(bodies) // bodies.nbytes)
    chunks, sizes = [], []
    for at in range(0, len(plan), step):
        some = {name: column[at : at + step] for name, column in columns.items()}
        some["source"] = some["source"].dictionary_decode() if unit.layout.has_source else None
        data, bounds = frame_examples([bodies.take(places[at : at + step]), *feature_pieces(tail, some)])
        chunks.append(data.data)
        sizes.append(np.diff(bounds))
    size = sum(map(len, chunks))
    shard = Shard(
        checksum=checksum(*chunks),
        index_checksum="",
        records=len(plan),
        size=size,
        block_records=shards.records_in_a_block(size, len(plan)),
        cohort=unit.cohort,
    )
    _put(unit.folder, shard.path, *chunks)
    return shard, offsets_of(np.concatenate(sizes))


def _gather(unit: Unit, plan: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """The bodies in the order in which they lie, and each record's place among them."""
    files, starts, lengths, checks = (plan[name].to_numpy() for name in ("file", "at", "body_length", "check"))
    _, first, places = np.unique(files.astype(np.int64) << 32 | starts, return_index=True, return_inverse=True)
    files, starts, lengths, checks = files[first], starts[first].astype(np.int64), lengths[first], checks[first]
    offsets = offsets_of(lengths)
    gathered = empty_bytes(offsets[-1])
    folders = [unit.scratch] * len(unit.spools) + [unit.folder] * len(unit.donors)
    paths = [*unit.spools, *(shard.path for shard in unit.donors)]

    def copy(run: slice) -> None:
        file, begin = files[run.start], starts[run.start]
        ends = starts[run] + lengths[run] - begin
        into = gathered[offsets[run.start] : offsets[run.stop]]
        buffer = into if len(into) == ends[-1] else empty_bytes(ends[-1])
        with _reporting_damage(unit, file):
            folders[file].read_into([Range(paths[file], int(begin), len(buffer))], buffer.data)
            if buffer is not into:
                into[:] = flat(slices(buffer, starts[run] - begin, ends))[0]
            if (contents_of(strings(gathered, offsets[run.start : run.stop + 1]))[:, 1] != checks[run]).any():
                raise FramingError("a record in it fails its checksum")

    list(unit.scratch.fetch_each(copy, _runs(files, starts, lengths)))
    return strings(gathered, offsets), places


def _runs(files: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Iterator[slice]:
    """Stretches of bodies that one read fetches."""
    apart = (files[1:] != files[:-1]) | (starts[1:] - starts[:-1] - lengths[:-1] > _GAP_BYTES)
    apart |= starts[1:] // _READ_BYTES != starts[:-1] // _READ_BYTES
    edges = [0, *(np.flatnonzero(apart) + 1).tolist(), len(files)]
    return map(slice, edges, edges[1:])


@contextlib.contextmanager
def _reporting_damage(unit: Unit, file: int) -> Iterator[None]:
    if file >= len(unit.spools):
        with shards.reporting_damage(unit.folder, unit.donors[file - len(unit.spools)]):
            yield
        return
    try:
        yield
    except (MissingError, DamageError, FramingError) as error:
        unit.scratch.delete([unit.spools[file]])  # Its parts are then read again.
        raise StaleError("A working file was cleared or damaged.") from error
