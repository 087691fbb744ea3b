"""Read a shard and check it. A block is a run of neighbouring records with a checksum of its own."""

import contextlib
import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import xxhash

from shardmill.errors import DamageError, MissingError
from shardmill.records.arrays import empty_bytes
from shardmill.records.checksums import running_checksum
from shardmill.records.framing import OVERHEAD, FramingError, check_crcs, record_bounds
from shardmill.records.index import read_index
from shardmill.storage.folder import Folder, Range
from shardmill.storage.manifest import Shard

_BLOCK_BYTES, _BLOCK_RECORDS = 1 << 20, 1024
_RUN_BYTES = 2 << 20
_REMEDY = "Restore it from a copy, or ingest the source again with --set ingest.rebuild=true."


@contextlib.contextmanager
def reporting_damage(folder: Folder, shard: Shard) -> Iterator[None]:
    """Name the shard in every error about its bytes."""
    try:
        yield
    except FramingError as error:
        raise DamageError(f"The shard {folder.url(shard.path)} is damaged: {error}. {_REMEDY}") from None
    except (MissingError, DamageError) as error:
        named = "" if shard.path in str(error) else f" It belongs to {shard.path}."
        raise DamageError(f"{error}{named} {_REMEDY}") from None


def records_in_a_block(size: int, records: int) -> int:
    """Large enough for one S3 request to be worth its latency, small enough to shuffle well."""
    share = max(records // 32, min(256, records // 8))  # A small shard has 8 blocks, and a larger one 32 or more.
    return max(1, min(_BLOCK_RECORDS, _BLOCK_BYTES * records // size, share))


def block_table(data: np.ndarray, bounds: np.ndarray, block_records: int) -> np.ndarray:
    """Each block's end offset and XXH3-64."""
    edges = np.append(bounds[:-1:block_records], bounds[-1]).tolist()
    return np.array([(end, xxhash.xxh3_64_intdigest(data[start:end].data)) for start, end in pairwise(edges)], "<u8")


def read_block_table(folder: Folder, shard: Shard) -> np.ndarray:
    """A shard's `block_table` from the store, checked against the shard's size."""
    data = folder.read(shard.blocks_path)
    if len(data) == shard.blocks_size:
        table = np.frombuffer(data, "<u8").reshape(-1, 2)
        if table[-1, 0] == shard.size and (table[1:, 0] > table[:-1, 0]).all():
            return table
    raise DamageError(f"{folder.url(shard.blocks_path)} is damaged.")


def block_start(table: np.ndarray, block: int) -> int:
    """The offset of a block's first byte."""
    return int(table[block - 1, 0]) if block else 0


def read_blocks(folder: Folder, shard: Shard, table: np.ndarray, blocks: range) -> np.ndarray:
    """Neighbouring blocks, in one read, checked."""
    begin = block_start(table, blocks.start)
    data = empty_bytes(block_start(table, blocks.stop) - begin)
    with reporting_damage(folder, shard):
        folder.read_into([Range(shard.path, begin, len(data))], data.data)
        for block in blocks:
            if not is_sound(data[block_start(table, block) - begin : int(table[block, 0]) - begin].data, table, block):
                raise FramingError(f"the block at byte {block_start(table, block):,} fails its checksum")
    return data


def is_sound(data: bytes | memoryview, table: np.ndarray, block: int) -> bool:
    """Whether these are the bytes of a block."""
    return xxhash.xxh3_64_intdigest(data) == int(table[block, 1])


def read_shard(folder: Folder, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """A shard's bytes and its records' bounds, once its size, framing, CRCs, count and checksum are right."""
    (whole,) = checked_runs(folder, shard)
    return whole


def checked_runs(
    folder: Folder, shard: Shard, expected: np.ndarray | None = None, fewest: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`read_shard` in runs of whole blocks, of at least `fewest` records. The last checks come after the last run.

    Short runs stay in the processor's cache. It takes a disk, and the `expected` bounds, to have more than one.
    """
    runs: list[tuple[int, int, np.ndarray | None]] = [(0, shard.size, expected)]
    if expected is not None and not folder.remote:
        blocks = math.ceil(max(fewest, _RUN_BYTES * shard.records / shard.size) / shard.block_records)
        step = blocks * shard.block_records
        each = (expected[at : at + step + 1] for at in range(0, shard.records, step))
        runs = [(int(bounds[0]), int(bounds[-1] - bounds[0]), bounds - bounds[0]) for bounds in each]
    digest, records = running_checksum(), 0
    with reporting_damage(folder, shard):
        entry = folder.stat(shard.path)
        if entry and entry.size != shard.size:
            raise FramingError(f"it has {entry.size:,} bytes and should have {shard.size:,}")
        for start, size, likely in runs:
            data = empty_bytes(size)
            folder.read_into([Range(shard.path, start, size)], data.data)
            bounds = record_bounds(data, likely, records)
            check_crcs(data, bounds, records)
            digest.update(data.data)
            records += len(bounds) - 1
            yield data, bounds
        if records != shard.records:
            raise FramingError(f"it has {records:,} records and should have {shard.records:,}")
        if digest.hexdigest() != shard.checksum:
            raise FramingError("it fails its checksum")


def check_companions(folder: Folder, shard: Shard, bounds: np.ndarray, blocks: np.ndarray) -> None:
    """Check the stored index and block table against the bounds and blocks of the sound shard."""
    with reporting_damage(folder, shard):
        index = read_index(folder, shard, ["offset", "length"])
        if not (
            np.array_equal(index["offset"].to_numpy(), bounds[:-1])
            and np.array_equal(index["length"].to_numpy(), np.diff(bounds) - OVERHEAD)
        ):
            raise DamageError(f"{folder.url(shard.index_path)} does not describe its shard.")
        if not np.array_equal(read_block_table(folder, shard), blocks):
            raise DamageError(f"{folder.url(shard.blocks_path)} is damaged.")


def verify_shard(folder: Folder, shard: Shard) -> None:
    """Raise DamageError unless a shard, its index and its block table are all as they were written."""
    data, bounds = read_shard(folder, shard)
    check_companions(folder, shard, bounds, block_table(data, bounds, shard.block_records))
