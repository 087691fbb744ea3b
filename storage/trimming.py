"""Free what has long lain unused in this machine's cache, and can be made or fetched again.

blocks/NAME         a block from S3
unpacked/KEY/       a source's archives, unpacked
downloads/KEY/      a source's files. One with a folder inside is a database's snapshot, which stays: with a cursor,
                    it has rows that the database no longer does
scratch/KEY/        an ingest's working files, beside KEY.lock. Its links/ stay, since links die
predictions/NAME/   what a killed `predict` left
"""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from shardmill.storage.folder import temporary_name
from shardmill.storage.local import explained

UNUSED_DAYS = 30
_DAY = 86_400


@dataclass(frozen=True)
class Trimmed:
    """What was freed. Nothing is while the cache is `busy` with an ingest."""

    files: int = 0
    bytes: int = 0
    busy: bool = False


def mark_used(folder: Path) -> None:
    """Keep one of the cache's KEY folders from being trimmed. Call it before looking at what the folder holds."""
    with explained("write", str(folder)):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _turn(folder.parents[1]), contextlib.suppress(FileNotFoundError):
            os.utime(folder)


def _turn(cache: Path) -> FileLock:
    return FileLock(cache / "trim.lock")


def trim_cache(cache: Path, days: int, needed: Callable[[], Container[str]], dry_run: bool) -> Trimmed:
    """Free what has not been used for so many days, but for the downloads whose folders' names are `needed`."""
    if not cache.is_dir():
        return Trimmed()
    trash = cache / "trash"
    with explained("delete from", str(cache)):
        with _turn(cache):  # Only while things are moved aside, so that an ingest that starts now hardly waits.
            if any(map(_is_held, cache.glob("scratch/*.lock"))):
                return Trimmed(busy=True)
            unused = list(_unused(cache, days, needed))
            sizes = [size for path in unused for size in _sizes(path)]
            if dry_run:
                return Trimmed(len(sizes), sum(sizes))
            for path in unused:  # Each goes whole, so that a kill leaves no archive half unpacked.
                trash.mkdir(exist_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    path.rename(trash / temporary_name())
            if unused:
                (cache / "blocks.size").unlink(missing_ok=True)  # The next reader counts afresh.
        shutil.rmtree(trash, ignore_errors=True)
    return Trimmed(len(sizes), sum(sizes))


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


def _unused(cache: Path, days: int, needed: Callable[[], Container[str]]) -> Iterator[Path]:
    yield from _older(cache / "blocks", days)
    yield from filter(Path.is_dir, _older(cache / "unpacked", days))
    yield from _older(cache / "predictions", max(days, UNUSED_DAYS))  # No lock tells of one that is running.
    for scratch in filter(Path.is_dir, _older(cache / "scratch", days)):
        yield from (inner for inner in scratch.iterdir() if inner.name != "links")
    for download in filter(Path.is_dir, _older(cache / "downloads", days)):
        if not any(map(Path.is_dir, download.iterdir())) and download.name not in needed():
            yield download


def _older(folder: Path, days: int) -> Iterator[Path]:
    for path in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):  # A reader may evict a block at any time.
            if not path.is_symlink() and time.time() - path.stat().st_mtime > days * _DAY:
                yield path


def _sizes(path: Path) -> Iterator[int]:
    for file in path.rglob("*") if path.is_dir() else [path]:
        with contextlib.suppress(FileNotFoundError):
            if file.is_file():
                yield file.stat().st_size
