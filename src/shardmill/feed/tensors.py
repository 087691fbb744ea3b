"""From parsed records to a batch's arrays: the feed's side of a modality.

A reader thread calls `Tensors.arrays` on a whole window, and the feed cuts those arrays into batches. What is too
large or too slow to do for a window, such as decoding photos, is left to `Decoded.begin`, a batch at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from shardmill.feed.request import Request
from shardmill.modalities.base import Scaling
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

Shape = TypeVar("Shape")
Arrays = dict[str, Any]
"""NumPy arrays with a row for each record. Until a batch is decoded, one may be an Arrow table."""
LABEL = "\0"
"""The names of a batch's label arrays begin with this, which no feature's does."""


class Spec(NamedTuple):
    """The type of one of a batch's arrays, and its shape for one record, in which None differs by batch.

    Text and bytes have the type "object". A `ragged` array holds objects too: an array of `dtype` for each record.
    """

    dtype: str
    shape: tuple[int | None, ...] = ()
    ragged: bool = False

    def empty(self) -> np.ndarray:
        """The array of a batch with no records."""
        if self.ragged:
            return np.empty(0, object)
        return np.empty((0, *(1 if side is None else side for side in self.shape)), self.dtype)


class PendingBatch(NamedTuple):
    """A batch in the making. The jobs may run at once; each fills a part of `arrays`, or adds to them."""

    arrays: Arrays
    jobs: Sequence[Callable[[], object]]


class Tensors(ABC):
    """One way to turn a version's windows into a model's inputs."""

    specs: dict[str, Spec]
    """Of a batch's inputs, by name, and then of any labels that are made along with them."""
    named = False
    """Whether a model gets them as a dict. Otherwise there is only one, which it gets as it is."""
    augmenting = 0.0
    """The seconds of its jobs that have gone into augmentation."""

    @abstractmethod
    def arrays(self, table: pa.Table) -> Arrays:
        """What the batches need of a window's records."""


class Decoded(Tensors):
    """Inputs that are decoded a batch at a time, on all cores."""

    @abstractmethod
    def begin(self, arrays: Arrays, keys: np.ndarray) -> PendingBatch:
        """From a batch of what `arrays` gave to what `specs` describes. `keys` has a random number for each record."""


class Batcher(ABC, Generic[Shape]):
    """Makes a modality's batches, from a version or from raw input. Both ways give a model the same values."""

    @abstractmethod
    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        """The quickest way to feed this version as requested."""

    @abstractmethod
    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: Shape, scaling: Scaling) -> Iterator[Any]:
        """Batches of records that are in no version, for `predict`. `shape` and `scaling` are the model's."""
