"""A split as batches of NumPy arrays."""

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from shardmill.errors import ConfigError, ShardmillError
from shardmill.feed.columns import ColumnTensors, features_named
from shardmill.feed.cutting import batches_of, length_of, runs_of
from shardmill.feed.decoding import Decoders
from shardmill.feed.named_files import with_named_files
from shardmill.feed.order import Order, Window
from shardmill.feed.partitions import PartitionedOrder
from shardmill.feed.registry import batcher_of
from shardmill.feed.request import Request
from shardmill.feed.tensors import LABEL, Arrays, Decoded, PendingBatch, Spec
from shardmill.feed.windows import WindowReader
from shardmill.modalities.registry import modality_of
from shardmill.records.decode import decode_records
from shardmill.records.hashes import mixed
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import target_of

_KEYS = "\0\0keys"
_SMALL_RECORD = 512  # Bytes.


class Feed:
    """The batches of one split of a version. An epoch has `steps` of them.

    `decoders` is the number of threads that decode photos and recordings: one for each core, if it is not given.
    """

    def __init__(
        self, folder: Folder, manifest: Manifest, request: Request, config: Config, decoders: int | None = None
    ) -> None:
        self.manifest, self.request = manifest, request
        self.modality = modality_of(manifest.layout)
        if request.augment and self.modality.image_shape(manifest) is None:
            raise ConfigError(f"feed: augment is for images, and {manifest.reference} holds {self.modality.subject}.")
        self._target = target_of(manifest)
        shards = manifest.splits[request.split]
        ordering = (shards, request.shuffle, request.seed, config.feed.window, request.worker)
        partitions = request.partitions or 1
        self._order = PartitionedOrder(*ordering, partitions) if partitions > 1 else Order(*ordering)
        self.reader = WindowReader(folder, shards, config)
        self.decoders = Decoders(decoders)
        usual = batcher_of(manifest.layout).tensors(manifest, request)
        self.tensors = with_named_files(usual, folder, manifest, request)
        self._columns = ColumnTensors(features_named(request.columns, manifest, self.tensors.specs), manifest)
        self.specs = self.tensors.specs | self._columns.specs
        """Of a batch's arrays, by name."""
        if self._target.batch_dtype:
            self.specs[LABEL] = Spec(self._target.batch_dtype, self._target.batch_shape)
        self._labels = [name for name in self.specs if name.startswith(LABEL)]
        self._named = self.tensors.named or bool(request.columns)
        self._input = next(iter(self.specs))
        self.error: ShardmillError | None = None
        """What stopped the feed. TensorFlow passes on only its message."""
        self.steps, self.most_steps = self._steps()
        self._iterations = 0

    def _steps(self) -> tuple[int, int]:
        """An epoch's batches for this worker, and for the one that has the most."""
        request = self.request
        records, total_batch = self.manifest.count(request.split), request.batch_size * request.worker[1]
        if request.drop_remainder:
            return records // total_batch, records // total_batch
        most = -(-records // total_batch)
        own = most if request.partitions else -(-self._order.count // request.batch_size)
        return own, max(own, most)

    @property
    def next_steps(self) -> int:
        """How many batches the next iteration has."""
        return max(0, self.steps * self.request.epochs - self._next_start)

    @property
    def _next_start(self) -> int:
        """What the earlier iterations have left of `start_step`."""
        return max(0, self.request.start_step - self._iterations * self.steps * self.request.epochs)

    def rewind(self) -> None:
        """Make the next iteration the first again."""
        self._iterations = 0

    def batches(self) -> Generator[Any, None, None]:
        """The next iteration's batches: (inputs, labels), or inputs alone if there are no labels."""
        return self.batches_in(self.runs())

    def runs(self) -> Generator[Arrays, None, None]:
        """The next iteration, as runs of batches. Each iteration goes on with the next epochs."""
        iteration, epochs = self._iterations, self.request.epochs
        skipped, step = divmod(self._next_start, max(self.steps, 1))
        self._iterations += 1
        first = iteration * epochs
        numbers = range(skipped, epochs if self.steps else 0)
        return self.runs_in((first + at, range(step if at == skipped else 0, self.steps)) for at in numbers)

    def runs_in(self, epochs: Iterable[tuple[int, range]]) -> Generator[Arrays, None, None]:
        """Some consecutive steps of each of some epochs, as runs. A decoded run is always a single batch."""
        try:
            with closing(self._cut(epochs)) as runs:
                if isinstance(tensors := self.tensors, Decoded):
                    batches = (batch for run in runs for batch in batches_of(run, self.request.batch_size))
                    yield from self.decoders.finished(self._begun(tensors, batch) for batch in batches)
                else:
                    yield from runs
        except ShardmillError as error:
            self.error = error
            raise

    def batches_in(self, runs: Generator[Arrays, None, None]) -> Generator[Any, None, None]:
        """The batches of some runs."""
        with closing(runs):
            for run in runs:
                yield from map(self.arranged, batches_of(run, self.request.batch_size))

    def arranged(self, arrays: Arrays) -> Any:
        """A batch's arrays, which it takes over, as a model gets them."""
        if len(self._labels) == 1:
            labels = arrays.pop(self._labels[0])
        else:
            labels = {name.removeprefix(LABEL): arrays.pop(name) for name in self._labels}
        inputs = arrays if self._named else arrays[self._input]
        return (inputs, labels) if self._labels else inputs

    def _cut(self, epochs: Iterable[tuple[int, range]]) -> Generator[Arrays, None, None]:
        """The epochs' batches. Each epoch is cut by itself, so that no batch spans two."""
        size = self.request.batch_size
        for epoch, steps in epochs:
            if steps:
                windows = self._order.windows(epoch, steps.start * size)
                with closing(self.reader.read(windows, partial(self._parse, epoch))) as read:
                    yield from runs_of(read, size, len(steps) * size)
                if steps[-1] * size >= self._order.count:  # With partitions, others have a record more, and a step.
                    yield {name: spec.empty() for name, spec in self.specs.items()}

    def _parse(self, epoch: int, window: Window, data: np.ndarray, starts: np.ndarray) -> Arrays:
        order = window.permutation()
        features = self.manifest.layout.features
        if len(data) < _SMALL_RECORD * len(starts):  # Parsing in the stored order is quicker, at the price of a copy.
            table = decode_records(data, starts, features).take(order)
        else:
            table = decode_records(data, starts[order], features)
        arrays = self.tensors.arrays(table) | self._columns.arrays(table)
        if self._target.batch_dtype:
            arrays[LABEL] = self._target.batch_labels(table).astype(self._target.batch_dtype)
        if isinstance(self.tensors, Decoded):
            # By its place in the split, a record is augmented alike whichever worker and batch it falls to.
            arrays[_KEYS] = mixed(window.places()[order], self._order.salt(epoch, "augment"))
        return arrays

    def _begun(self, tensors: Decoded, batch: Arrays) -> PendingBatch:
        if not length_of(batch):
            return PendingBatch(batch, [])
        work = tensors.begin(batch, batch[_KEYS])
        work.arrays.update({name: batch[name] for name in self.specs if name not in tensors.specs})
        return work


class Batches:
    """Batches of NumPy arrays. Each new iteration goes on with the next epochs, and `len` is that of the next one."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __iter__(self) -> Generator[Any, None, None]:
        return self._feed.batches()

    def __len__(self) -> int:
        return self._feed.next_steps
