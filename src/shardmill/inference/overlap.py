"""Keep the cores busy while predicting. Arrow, the decoders and the back ends all work outside Python's lock."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np

from shardmill.config.resolve import usable_cores

T = TypeVar("T")

_ROWS_IN_A_PIECE = 512


def ahead(values: Iterator[T]) -> Iterator[T]:
    """The same values, of which none may be None. Another thread makes the next while this one is in use."""
    context = copy_context()

    def following() -> T | None:
        return context.run(lambda: next(values, None))

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(following)
        while (value := coming.result()) is not None:
            coming = thread.submit(following)
            yield value


def in_pieces(forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The same function of a batch of columns, computed on all cores. A model of many small steps uses only one."""

    def side_by_side(batch: Any) -> Any:
        if not isinstance(batch, dict) or (count := len(next(iter(batch.values())))) <= _ROWS_IN_A_PIECE:
            return forward(batch)
        pieces = (slice(start, start + _ROWS_IN_A_PIECE) for start in range(0, count, _ROWS_IN_A_PIECE))
        with ThreadPoolExecutor(usable_cores()) as threads:
            outputs = threads.map(lambda rows: forward({name: cells[rows] for name, cells in batch.items()}), pieces)
            return np.concatenate(list(outputs))

    return side_by_side
