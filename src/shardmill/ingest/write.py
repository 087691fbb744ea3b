"""A worker's second job: gather one shard's bodies, add their labels, and write them to the store."""

import contextlib
from collections.abc import Iterator

import attrs
import numpy as np
import pyarrow as pa

from shardmill.errors import DamageError, MissingError, StaleError
from shardmill.ingest.scratch import from_ipc
from shardmill.records import shards
from shardmill.records.arrays import empty_bytes, flat, offsets_of, slices, strings, whole
from shardmill.records.encode import feature_pieces
from shardmill.records.framing import FramingError, frame_examples
from shardmill.records.hashes import checksum, contents_of
from shardmill.schema.features import Layout
from shardmill.storage.folder import Bytes, Folder, Range
from shardmill.storage.manifest import Shard

_GAP_BYTES = 64 << 10  # Reading through a smaller gap is cheaper than another request.
_READ_BYTES = 4 << 20
_FRAME_BYTES = 2 << 20


@attrs.frozen
class ShardJob:
    """One shard to write. Its plan, a row for each record, is in the scratch folder under its key.

    The plan's `file` counts `spools`, then `donors`: the old shards that bodies are copied from. `new_records` is
    how many come from the spools, and `workers` is `ingest.workers`.
    """

    name: str
    key: str
    folder: Folder
    scratch: Folder
    spools: tuple[str, ...]
    donors: tuple[Shard, ...]
    layout: Layout
    cohort: int
    new_records: int
    workers: int | None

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
    bodies, places = gather_bodies(job, plan)
    tail = job.layout.features[len(job.layout.body) :]
    columns = {"source": whole(plan["source"]), "label": whole(plan["label"])}
    step = max(1, _FRAME_BYTES * len(bodies) // bodies.nbytes)
    chunks, sizes = [], []
    for at in range(0, len(plan), step):
        some = {name: column[at : at + step] for name, column in columns.items()}
        some["source"] = some["source"].dictionary_decode() if job.layout.has_source else None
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
        cohort=job.cohort,
    )
    write_unsynced(job.folder, shard.path, *chunks)
    job.scratch.write(bounds_path(job), offsets_of(np.concatenate(sizes)).data, durable=False)
    return shard


def gather_bodies(job: ShardJob, plan: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """The bodies in the order in which they lie, and each record's place among them."""
    files, starts, lengths, checks = (plan[name].to_numpy() for name in ("file", "at", "body_length", "check"))
    _, first, places = np.unique(files.astype(np.int64) << 32 | starts, return_index=True, return_inverse=True)
    files, starts, lengths, checks = files[first], starts[first].astype(np.int64), lengths[first], checks[first]
    offsets = offsets_of(lengths)
    gathered = empty_bytes(offsets[-1])
    folders = [job.scratch] * len(job.spools) + [job.folder] * len(job.donors)
    paths = [*job.spools, *(shard.path for shard in job.donors)]

    def copy(run: slice) -> None:
        file, begin = files[run.start], starts[run.start]
        ends = starts[run] + lengths[run] - begin
        into = gathered[offsets[run.start] : offsets[run.stop]]
        buffer = into if len(into) == ends[-1] else empty_bytes(ends[-1])
        with _reporting_damage(job, file):
            folders[file].read_into([Range(paths[file], int(begin), len(buffer))], buffer.data)
            if buffer is not into:
                into[:] = flat(slices(buffer, starts[run] - begin, ends))[0]
            if (contents_of(strings(gathered, offsets[run.start : run.stop + 1]))[:, 1] != checks[run]).any():
                raise FramingError("a record in it fails its checksum")

    list(job.scratch.fetch_each(copy, _runs(files, starts, lengths)))
    return strings(gathered, offsets), places


def _runs(files: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Iterator[slice]:
    """Stretches of bodies that one read fetches."""
    apart = (files[1:] != files[:-1]) | (starts[1:] - starts[:-1] - lengths[:-1] > _GAP_BYTES)
    apart |= starts[1:] // _READ_BYTES != starts[:-1] // _READ_BYTES
    edges = [0, *(np.flatnonzero(apart) + 1).tolist(), len(files)]
    return map(slice, edges, edges[1:])


@contextlib.contextmanager
def _reporting_damage(job: ShardJob, file: int) -> Iterator[None]:
    if file >= len(job.spools):
        with shards.reporting_damage(job.folder, job.donors[file - len(job.spools)]):
            yield
        return
    try:
        yield
    except (MissingError, DamageError, FramingError) as error:
        job.scratch.delete([job.spools[file]])  # Its parts are then read again.
        raise StaleError("A working file was cleared or damaged.") from error
