"""The batches of a training run, on their way from the feed to the devices."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import keras
import numpy as np

from shardmill.training.backends.base import Backend
from shardmill.training.backends.criterion import Criterion

LabelledBatch = tuple[Any, Any]

_AHEAD = 2
_NARROWEST, _WIDER = 8, 4


class CommonShape(NamedTuple):
    """What every host fills its batches up to, since none sees the others'. `spare` fills a batch with no records."""

    rows: int
    longest_list: int
    spare: LabelledBatch


def on_devices(
    batches: Iterable[LabelledBatch], criterion: Criterion, backend: Backend, common: CommonShape | None = None
) -> Generator[Any, None, None]:
    """NumPy batches, ready for a step: the inputs, the labels, and which rows are records. Images travel as uint8."""
    devices = backend.devices.count // backend.hosts.count
    yield from _ahead(backend.placed(_filled(batch, criterion, devices, common)) for batch in batches)


def _filled(
    batch: LabelledBatch, criterion: Criterion, devices: int, common: CommonShape | None
) -> tuple[Any, Any, Any]:
    """The batch, with records repeated at no weight until every device has as many."""
    records = _rows(batch)
    inputs, labels = common.spare if common and not records else batch
    inputs = criterion.arrays(inputs)
    if isinstance(labels, dict):
        labels = {name: _widened(lists, common.longest_list if common else 0) for name, lists in labels.items()}
    least = common.rows if common else records
    rows = np.arange(least + -least % devices)
    if len(rows) != records:
        inputs, labels = keras.tree.map_structure(lambda column: column[rows % len(column)], (inputs, labels))
    return inputs, labels, (rows < records).astype(np.float32)


def _rows(batch: LabelledBatch) -> int:
    return len(keras.tree.flatten(batch[1])[0])


def _widened(lists: np.ndarray, longest: int) -> np.ndarray:
    """Pad lists of labels to one of a few widths, since XLA compiles the step anew for each."""
    width = _NARROWEST
    while width < max(lists.shape[1], longest):
        width *= _WIDER
    return np.pad(lists, [(0, 0), (0, width - lists.shape[1]), *[(0, 0)] * (lists.ndim - 2)], constant_values=-1)


def _ahead(batches: Generator[Any, None, None]) -> Iterator[Any]:
    """The batches, of which a thread fetches the next few, so that their copying overlaps the steps."""
    thread = ThreadPoolExecutor(1, "shardmill-batches")
    try:
        coming = [thread.submit(next, batches, None) for _ in range(_AHEAD)]
        while (batch := coming.pop(0).result()) is not None:
            coming.append(thread.submit(next, batches, None))
            yield batch
    finally:
        thread.submit(batches.close)
        thread.shutdown(wait=False)
