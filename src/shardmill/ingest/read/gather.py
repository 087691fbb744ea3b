"""Fetch many small byte strings from a few files, with few reads, and check each against its hash."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import DamageError, MissingError, StaleError
from shardmill.records.arrays import empty_bytes, flat, offsets_of, slices, strings
from shardmill.records.framing import FramingError
from shardmill.records.grouping import distinct
from shardmill.records.hashes import contents_of
from shardmill.records.shards import reporting_damage
from shardmill.sources.media.raw_images import raw_bodies
from shardmill.sources.slabs import RawImageFile
from shardmill.storage.folder import Folder, Range
from shardmill.storage.manifest import Shard

_GAP_BYTES = 64 << 10  # Reading through a smaller gap is cheaper than another request.
_READ_BYTES = 4 << 20


class Origin(NamedTuple):
    """A file to read from: a scratch file, or else a stored `shard`, or the `slab` that a scratch file names.

    If it is damaged, so may be the scratch files that it was `copied_from`.
    """

    folder: Folder
    path: str
    shard: Shard | None = None
    slab: RawImageFile | None = None
    copied_from: tuple[str, ...] = ()


class Places(NamedTuple):
    """For each byte string: its origin's number, its offset and size there, and the second half of its hash."""

    files: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    checks: np.ndarray


class Gathered(NamedTuple):
    """Byte strings in the order in which they lay, and where among them each wanted one is."""

    values: pa.Array
    positions: np.ndarray

    def take(self, wanted: slice) -> pa.Array:
        """Some of the wanted ones, in the order in which they were wanted."""
        return self.values.take(self.positions[wanted])


class InSlab:
    """Like `Gathered`, for bodies that all lie in one slab. Each is fetched only when it is taken."""

    def __init__(self, slab: RawImageFile, origins: Sequence[Origin], wanted: Places) -> None:
        self._origins, self._wanted = origins, wanted
        with _reporting_damage(*origins):
            self._images = slab.reader(int(wanted.starts.max()) + 1)

    def take(self, wanted: slice) -> pa.Array:
        """Some of the wanted ones, in the order in which they were wanted."""
        bodies = raw_bodies(self._images(self._wanted.starts[wanted]))
        with _reporting_damage(*self._origins):
            _check(bodies, self._wanted.checks[wanted])
        return bodies


def gather(origins: Sequence[Origin], wanted: Places) -> Gathered | InSlab:
    """Read what is wanted. A string that is wanted twice is read once."""
    if (slab := origins[0].slab) and all(origin.slab == slab for origin in origins):
        return InSlab(slab, origins, wanted)
    first, positions = distinct(wanted.files.astype(np.uint64) << np.uint64(32) | wanted.starts.astype(np.uint64))
    files, starts, lengths, checks = (column[first] for column in wanted)
    starts, offsets = starts.astype(np.int64), offsets_of(lengths)
    gathered = empty_bytes(offsets[-1])

    def copy(run: slice) -> None:
        origin, into = origins[files[run.start]], gathered[offsets[run.start] : offsets[run.stop]]
        with _reporting_damage(origin):
            if origin.slab:
                images = origin.slab.reader(int(starts[run][-1]) + 1)(starts[run])
                into[:] = flat(raw_bodies(images))[0]
            else:
                _read(origin, starts[run], lengths[run], into)
            _check(strings(gathered, offsets[run.start : run.stop + 1]), checks[run])

    list(origins[0].folder.fetch_each(copy, _runs(files, starts, lengths)))
    return Gathered(strings(gathered, offsets), positions)


def stretch_of(origin: Origin, start: int, end: int) -> np.ndarray:
    """Some of a file's bytes, unchecked."""
    data = empty_bytes(end - start)
    with _reporting_damage(origin):
        origin.folder.read_into([Range(origin.path, start, len(data))], data.data)
    return data


def _check(values: pa.Array, checks: np.ndarray) -> None:
    if (contents_of(values)[:, 1] != checks).any():
        raise FramingError("a record in it fails its checksum")


def _read(origin: Origin, starts: np.ndarray, lengths: np.ndarray, into: np.ndarray) -> None:
    """Read the strings in one request, and lay them end to end."""
    ends = starts + lengths - starts[0]
    buffer = into if len(into) == ends[-1] else empty_bytes(ends[-1])
    origin.folder.read_into([Range(origin.path, int(starts[0]), len(buffer))], buffer.data)
    if buffer is not into:
        into[:] = flat(slices(buffer, starts - starts[0], ends))[0]


def _runs(files: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Iterator[slice]:
    """Stretches of strings that one read fetches."""
    apart = (files[1:] != files[:-1]) | (starts[1:] - starts[:-1] - lengths[:-1] > _GAP_BYTES)
    apart |= starts[1:] // _READ_BYTES != starts[:-1] // _READ_BYTES
    edges = [0, *(np.flatnonzero(apart) + 1).tolist(), len(files)]
    return map(slice, edges, edges[1:])


@contextlib.contextmanager
def _reporting_damage(origin: Origin, *alike: Origin) -> Iterator[None]:
    if origin.shard:
        with reporting_damage(origin.folder, origin.shard):
            yield
        return
    try:
        yield
    except (MissingError, DamageError, FramingError) as error:
        origin.folder.delete([*(one.path for one in (origin, *alike)), *origin.copied_from])  # To be read again.
        raise StaleError("The source changed." if origin.slab else "A working file was cleared or damaged.") from error
