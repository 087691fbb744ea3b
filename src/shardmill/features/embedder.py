"""The interface between the store of features and the network that computes them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.schema.features import Layout


class Embedder(ABC):
    """Turns records into `width` numbers each, `batch_size` records at a time.

    `key` is a hash of all that decides the numbers, but for the record: the weights, and the preprocessing.
    """

    key: str
    width: int
    batch_size: int

    @abstractmethod
    def inputs(self, records: pa.Table, layout: Layout) -> Any:
        """What the network reads, for a batch of records. It is called on a thread, one batch ahead."""

    @abstractmethod
    def features(self, inputs: Any) -> np.ndarray:
        """float32 `[records, width]`."""
