"""Walk a folder on a disk in lots, level by level, so that workers can share a large one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from shardmill.storage.folder import FileEntry
from shardmill.storage.local import LocalFolder

T = TypeVar("T")

Spread = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], list[Any]]
"""Calls a function with each tuple of arguments, and gives the results in order."""

_FILES_IN_A_LOT, _MOST_FOLDERS, _FEWEST_LOTS = 4096, 256, 64


class _Lot(NamedTuple):
    """Files to look at, or folders to look into, each with the real paths of those above it."""

    files: Sequence[str] = ()
    folders: Sequence[tuple[str, tuple[str, ...]]] = ()


def in_turn(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """A `Spread` that stays in this process."""
    return [function(*arguments) for arguments in calls]


def walk_in_lots(folder: LocalFolder, take: Callable[[Iterable[FileEntry]], T], spread: Spread) -> list[T]:
    """What `take` makes of each lot of the folder's files. Only once they prove to be many are the lots `spread`."""
    taken, lots, seen = [], [_Lot(folders=[("", ())])], 0
    while lots:
        results = []
        while lots and seen < _FILES_IN_A_LOT:
            results.append(_walk(folder, take, lots.pop()))
            seen += results[-1][1]
        results += spread(_walk, [(folder, take, lot) for lot in lots])
        taken += [result[0] for result in results]
        files = [path for _, _, left in results for path in left.files]
        folders = [one for _, _, left in results for one in left.folders]
        step = min(_MOST_FOLDERS, len(folders) // _FEWEST_LOTS + 1)
        lots = [_Lot(files=files[at : at + _FILES_IN_A_LOT]) for at in range(0, len(files), _FILES_IN_A_LOT)]
        lots += [_Lot(folders=folders[at : at + step]) for at in range(0, len(folders), step)]
    return taken


def _walk(folder: LocalFolder, take: Callable[[Iterable[FileEntry]], T], lot: _Lot) -> tuple[T, int, _Lot]:
    """What is made of the lot's first files, how many it has in all, and what is left for further lots."""
    files, folders = list(lot.files), []
    for path, above in lot.folders:
        own, inner, real = folder.contents(path, above)
        files += own
        folders += [(name, (*above, real)) for name in inner]
    return take(folder.entries(files[:_FILES_IN_A_LOT])), len(files), _Lot(files[_FILES_IN_A_LOT:], folders)
