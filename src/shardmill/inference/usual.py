"""A run's reference, which is measured on its own records by the very steps that new items take."""

import contextlib
import threading
import zipfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardmill.errors import DamageError, MissingError, StoreError
from shardmill.execution.progress import log
from shardmill.inference.loaded import LoadedRun, Scored
from shardmill.storage.manifest import Shard
from shardmill.watch.measures import Measures, end_to_end
from shardmill.watch.reference import Reference

_FILE = "reference.npz"
_MOST_RECORDS, _MOST_DECODED, _MOST_SHARDS = 5000, 256, 32


class Usual:
    """Called, it gives a run's reference: from the run's folder, where the first to need it has left it.

    It gives None, and says why in `trouble`, if the run's records are gone.
    """

    def __init__(self, loaded: LoadedRun) -> None:
        self._loaded, self._lock = loaded, threading.Lock()
        self._reference: Reference | None = None
        self.trouble: str | None = None

    def __call__(self) -> Reference | None:
        with self._lock:
            if not (self._reference or self.trouble):
                try:
                    self._reference = self._kept()
                except (MissingError, DamageError) as error:
                    self.trouble = f"The input is not compared with what the model learnt from: {error}"
        return self._reference

    def _kept(self) -> Reference:
        folder = self._loaded.dataset.run_folder(self._loaded.run)
        with contextlib.suppress(MissingError, zipfile.BadZipFile, EOFError, ValueError):  # It can be made again.
            return Reference.from_bytes(folder.read(_FILE))
        log.info("Measuring what %s learnt from, once.", self._loaded.run)
        reference = Reference.of(self._sample("train"), self._sample("validation", "test"))
        with contextlib.suppress(StoreError):  # A reader may have no right to write.
            folder.write(_FILE, reference.to_bytes())
        return reference

    def _sample(self, *splits: str) -> Measures:
        """The start of each shard, or of some. Shards are shuffled, so that is fair."""
        loaded, version = self._loaded, self._loaded.version
        shards = [shard for split in splits for shard in version.splits.get(split, ())]
        most = _MOST_DECODED if loaded.card.inputs.files and not loaded.card.features else _MOST_RECORDS
        found: list[Measures] = []
        for shard, count in _shares(shards, most):
            alone = version.model_copy(update={"splits": {splits[0]: (shard,)}})
            found += _first(loaded.scored_split(alone, splits[0], loaded.needs), count)
        return end_to_end(found)


def _shares(shards: Sequence[Shard], most: int) -> list[tuple[Shard, int]]:
    """How many records to take from which shards, so that old and new records have their shares of the sample."""
    ends = np.cumsum([0, *(shard.records for shard in shards)])
    if len(shards) <= _MOST_SHARDS:
        return [(shard, round(shard.records * min(1, most / ends[-1]))) for shard in shards]
    places = np.searchsorted(ends, (np.arange(_MOST_SHARDS) + 0.5) * ends[-1] / _MOST_SHARDS) - 1
    return [(shards[at], times * most // _MOST_SHARDS) for at, times in enumerate(np.bincount(places)) if times]


def _first(batches: Iterable[Scored], count: int) -> Iterator[Measures]:
    for scored in batches if count else ():
        yield scored[0:count].measures
        if (count := count - len(scored.items)) <= 0:
            return
