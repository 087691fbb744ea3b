"""A folder that `export` wrote, read as if it were a dataset's part of a store.

    train-00000-of-00004.tfrecord[.gz]   a shard, under the name that other tools expect
    .shardmill/shards/CHECKSUM.blocks    its block table, and beside that its index, as in a store
    .shardmill/shards/CHECKSUM.seeks     for a compressed shard, where each block ends before and after compression
    .shardmill/manifest.json             written last

The folder is hidden, so that whatever takes all of the export's files for data does not meet it.
"""

import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import BinaryIO, Self

from shardmill.errors import ConfigError, DamageError, MissingError
from shardmill.storage.folder import FileEntry, Folder, ListedFolder, Range
from shardmill.storage.locations import open_folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.storage.ranged_stream import open_ranged

OWN = ".shardmill"
MANIFEST = f"{OWN}/manifest.json"
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_SEEK = struct.Struct("<QQ")


class Exported(Manifest):
    """An export's manifest. `files` has the name of each of a split's shards."""

    files: dict[str, tuple[str, ...]]


def seeks_path(shard: Shard) -> str:
    """Where an export keeps the places of a compressed shard's blocks."""
    return f"{OWN}/shards/{shard.checksum}.seeks"


def compressed(data: memoryview, block_ends: Sequence[int]) -> tuple[list[bytes], bytes]:
    """A plain gzip file, in pieces, and its seeks. A flush after each block lets that be read alone."""
    packer = zlib.compressobj(6, wbits=-zlib.MAX_WBITS)
    edges = [0, *block_ends]
    pieces = [_GZIP_HEADER]
    pieces += [packer.compress(data[start:end]) + packer.flush(zlib.Z_FULL_FLUSH) for start, end in pairwise(edges)]
    seeks = b"".join(map(_SEEK.pack, edges, accumulate(map(len, pieces))))
    return [*pieces, packer.flush(), struct.pack("<II", zlib.crc32(data), len(data) % 2**32)], seeks


def open_export(location: str) -> tuple[Folder, Manifest]:
    """The version that was exported to a path or an s3:// URL."""
    folder = open_folder(location)
    try:
        manifest = Exported.from_bytes(folder.read(MANIFEST), folder.url(MANIFEST))
    except MissingError:
        raise ConfigError(
            f"{folder.url()} has no {MANIFEST}, which `shardmill export DATASET DEST` writes last, for every format "
            "but object-detection. Run that again, with the same DEST. To open a store, give its location as `store`."
        ) from None
    return ExportFolder(folder, manifest), manifest


class ExportFolder(ListedFolder):
    """An export's files, by the paths that they have in a store."""

    def __init__(self, folder: Folder, manifest: Exported) -> None:
        super().__init__(folder.location, manifest.paths)
        self._folder, self._manifest, self.remote = folder, manifest, folder.remote
        self._shards = {shard.path: shard for shard in manifest.shards}
        self._names = {
            shard.path: name
            for split, names in manifest.files.items()
            for shard, name in zip(manifest.splits[split], names, strict=True)
        }
        self._seeks: dict[str, list[tuple[int, int]]] = {}

    def at(self, location: str) -> Self:
        return type(self)(self._folder.at(location), self._manifest)

    def _name(self, path: str) -> str:
        return self._names.get(path) or (path and f"{OWN}/{path}")

    def url(self, path: str = "") -> str:
        return self._folder.url(self._name(path))

    def read(self, path: str) -> bytes:
        return self._folder.read(self._name(path))

    def open(self, path: str) -> BinaryIO:
        return open_ranged(self, path)

    def stat(self, path: str) -> FileEntry | None:
        found = self._folder.stat(self._name(path))
        return found and found._replace(path=path, size=self._shards[path].size if path in self._shards else found.size)

    def read_into(self, ranges: Sequence[Range], out: memoryview) -> None:
        if any(self._name(wanted.path).endswith(".gz") for wanted in ranges):
            out[:] = b"".join(map(self._decompressed, ranges))
        else:
            self._folder.read_into([wanted._replace(path=self._name(wanted.path)) for wanted in ranges], out)

    def _decompressed(self, wanted: Range) -> bytes:
        path, offset, size = wanted
        try:
            if path not in self._seeks:
                self._seeks[path] = list(_SEEK.iter_unpack(self._folder.read(seeks_path(self._shards[path]))))
            seeks = self._seeks[path]
            begin, start = seeks[bisect_right(seeks, offset, key=lambda seek: seek[0]) - 1]
            _, stop = seeks[bisect_left(seeks, offset + size, key=lambda seek: seek[0])]
            packed = memoryview(bytearray(stop - start))
            self._folder.read_into([Range(self._name(path), start, len(packed))], packed)
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed)[offset - begin :][:size]
        except (zlib.error, struct.error, IndexError):
            data = b""
        if len(data) != size:
            raise DamageError(f"{self.url(path)} cannot be decompressed at byte {offset:,}.")
        return data
