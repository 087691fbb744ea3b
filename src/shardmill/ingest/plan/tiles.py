"""Bound the shuffle's reads, where there are very many spools, by copying them once more.

Each shard needs a stretch of every spool, so the reads would grow with the square of the size. A *tile* holds what a
band of neighbouring shards needs of a group of spools, shard by shard:

    spool 1   a1 b1 | c1 d1              tile   a1 a2 b1 b2        tile   c1 c2 d1 d2
    spool 2   a2 b2 | c2 d2       →
    spool 3   a3 b3 | c3 d3              tile   a3 a4 b3 b4        tile   c3 c4 d3 d4
    spool 4   a4 b4 | c4 d4

A tile is made with one read of each of its spools, and a shard with one of each of its tiles. Either is about the
square root of the number of spools.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from shardmill.ingest.plan.planner import Plan
from shardmill.ingest.plan.shard_job import ShardJob, Tiles
from shardmill.ingest.read.gather import Origin, stretch_of
from shardmill.records.arrays import offsets_of
from shardmill.records.checksums import key_of
from shardmill.storage.folder import Folder

_TILE_BYTES = 128 << 20


@attrs.frozen
class TileJob:
    """One tile to write. `stretches` has the start and the end of what each shard needs of each of the `spools`."""

    name: str
    scratch: Folder
    path: str
    spools: tuple[str, ...]
    stretches: np.ndarray
    workers: int | None


def write_tile(job: TileJob) -> None:
    """Copy the stretches. Each body is checked against its hash when its shard is written."""
    starts, ends = job.stretches[..., 0], job.stretches[..., 1]
    lasts = ends.max(axis=0)
    firsts = np.where(ends > starts, starts, lasts).min(axis=0)

    def read(at: int) -> np.ndarray:
        return stretch_of(Origin(job.scratch, job.spools[at]), int(firsts[at]), int(lasts[at]))

    data = list(job.scratch.fetch_each(read, range(len(job.spools))))
    pieces = (
        data[at][starts[shard, at] - firsts[at] : ends[shard, at] - firsts[at]].data
        for shard, at in np.argwhere(ends > starts)
    )
    job.scratch.write(job.path, *pieces, durable=False)


def regrouped(plan: Plan, write: Callable[[list[TileJob]], object]) -> Plan:
    """The plan, whose shards that would need many reads take their bodies from tiles. `write` has those written."""
    tiles: list[TileJob] = []
    tiled: dict[str, ShardJob] = {}
    for entries in (plan.splits or {}).values():
        scattered = [job for job in entries if isinstance(job, ShardJob) and job.stretches is not None]
        for band in _bands(scattered):
            tiled |= {job.key: job for job in _tiled(band, tiles)}
    if not tiles:
        return plan
    write([attrs.evolve(tile, name=f"{number}/{len(tiles)}") for number, tile in enumerate(tiles, start=1)])
    splits = {
        split: [tiled.get(entry.key, entry) if isinstance(entry, ShardJob) else entry for entry in entries]
        for split, entries in (plan.splits or {}).items()
    }
    return attrs.evolve(plan, splits=splits)


def _bands(jobs: Sequence[ShardJob]) -> Iterator[list[ShardJob]]:
    """Runs of shards whose stretches fill one tile for each group of spools."""
    band, size = [], 0.0
    for job in jobs:
        assert job.stretches is not None
        band.append(job)
        size += np.diff(job.stretches).sum() / math.sqrt(len(job.stretches))
        if size >= _TILE_BYTES or job is jobs[-1]:
            yield band
            band, size = [], 0.0


def _tiled(band: list[ShardJob], tiles: list[TileJob]) -> Iterator[ShardJob]:
    """The band's jobs, reading from tiles, which are added to `tiles`."""
    paths = list(dict.fromkeys(spool.path for job in band for spool in job.spools))
    numbers = {path: number for number, path in enumerate(paths)}
    own = [np.array([numbers[spool.path] for spool in job.spools]) for job in band]
    stretches = np.zeros((len(band), len(paths), 2), np.int64)
    for at, job in enumerate(band):
        stretches[at, own[at]] = np.asarray(job.stretches)

    width, shifts, made = math.isqrt(len(paths)), np.zeros((len(band), len(paths)), np.int64), []
    for first in range(0, len(paths), width):
        group = slice(first, first + width)
        some, path = stretches[:, group], f"plans/{key_of(band[0].key, first)}.bin"
        places = offsets_of(np.diff(some).reshape(-1))[:-1].reshape(len(band), -1)
        shifts[:, group] = places - some[..., 0]
        made.append(path)
        tiles.append(TileJob("", band[0].scratch, path, tuple(paths[group]), some.astype(np.uint32), band[0].workers))
    for at, job in enumerate(band):
        yield attrs.evolve(job, stretches=None, tiles=Tiles(tuple(made), own[at] // width, shifts[at, own[at]]))
