"""A feed as a `tf.data.Dataset`. TensorFlow takes whole runs from Python, and cuts them up itself.

When the interpreter shuts down, it kills any thread that asks for the GIL. If that is a thread of `tf.data` inside
the generator, its iterator's destructor waits for it for ever. So this dataset has no thread of its own, and those of
a caller's `prefetch` are seen out of Python before the shutdown begins.
"""

import atexit
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.feed.cutting import cut_after, length_of
from shardmill.feed.feed import Feed
from shardmill.feed.tensors import Arrays, Decoded
from shardmill.feed.threads import close_all

_LENGTHS = "\0lengths"
_LOOKED_AT = 4  # Batches.
_QUIET_SECONDS = 0.25
_without_autograph = tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying takes a second.


def dataset_of(feed: Feed) -> tf.data.Dataset:
    """The feed's batches. Lists that differ in length are ragged tensors."""
    request, in_runs = feed.request, not isinstance(feed.tensors, Decoded)
    ragged = {name: spec.dtype for name, spec in feed.specs.items() if spec.ragged}
    rows = request.batch_size if request.drop_remainder and not in_runs else None
    signature = {name + _LENGTHS: tf.TensorSpec([rows], tf.int64) for name in ragged}
    for name, spec in feed.specs.items():
        signature[name] = tf.TensorSpec([rows, *spec.shape], tf.string if spec.dtype == "object" else spec.dtype)

    next_runs = _Resumed(feed).runs if request.start_step else feed.runs

    def runs() -> Iterator[Arrays]:
        with closing(_gate.through(next_runs())) as passed:
            for run in passed:
                for name, dtype in ragged.items():
                    run[name], run[name + _LENGTHS] = _padded(run[name], dtype)
                yield run

    @_without_autograph
    def arranged(tensors: Arrays) -> Any:
        arrays = {name: tensors[name] for name in feed.specs}
        arrays |= {name: tf.RaggedTensor.from_tensor(tensors[name], tensors[name + _LENGTHS]) for name in ragged}
        return feed.arranged(arrays)

    @_without_autograph
    def batches_of(run: Arrays) -> tf.data.Dataset:
        # Ragged tensors cannot be cut. Without them, arranging the whole run spares a call for each batch.
        whole = tf.data.Dataset.from_tensors(run if ragged else arranged(run))
        cut = whole.rebatch(request.batch_size, request.drop_remainder)
        if request.partitions and not request.drop_remainder:  # An empty batch is a step too.
            empty = tf.shape(next(iter(run.values())))[0] == 0
            cut = cut.concatenate(whole.take(tf.cast(empty, tf.int64)))
        return cut.map(arranged) if ragged else cut

    handed = tf.data.Dataset.from_generator(runs, output_signature=signature)
    batches = handed.flat_map(batches_of) if in_runs else handed.map(arranged)
    if not request.start_step:
        batches = batches.apply(tf.data.experimental.assert_cardinality(feed.steps * request.epochs))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread costs more than it finds in so short a pipeline.
    options.experimental_optimization.inject_prefetch = False
    return batches.with_options(options)


def _padded(lists: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Lists as rows of one width, and their lengths."""
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    rows = np.full((len(lists), lengths.max(initial=1)), b"" if dtype == "object" else 0, dtype)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = np.concatenate([np.empty(0, dtype), *lists])
    return rows, lengths


class _Resumed:
    """A feed's iterations, of which a mere look at the first batches is none. It would use up `start_step`.

    Keras takes such a look to build a model, under JAX and PyTorch.
    """

    def __init__(self, feed: Feed) -> None:
        self._feed, self._has_begun = feed, False

    def runs(self) -> Generator[Arrays, None, None]:
        """Those of the next iteration."""
        if not self._has_begun:
            self._feed.rewind()
        size, looked_at = self._feed.request.batch_size, _LOOKED_AT
        with closing(self._feed.runs()) as runs:
            for run in runs:
                for piece in cut_after(run, looked_at * size):
                    self._has_begun |= looked_at <= 0
                    looked_at -= -(-length_of(piece) // size)
                    yield piece
        self._has_begun = True


class _Gate:
    """A count of TensorFlow's open iterators, and of the threads that are inside one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._open = self._inside = 0
        self._shut = False

    def through(self, runs: Generator[Arrays, None, None]) -> Generator[Arrays, None, None]:
        """The runs, until the gate is shut."""
        self._count(opened=1, entered=1)
        try:
            while not self._shut and (run := next(runs, None)):
                self._count(entered=-1)
                try:
                    yield run
                finally:
                    self._count(entered=1)
        finally:
            runs.close()
            self._count(opened=-1, entered=-1)

    def _count(self, opened: int = 0, entered: int = 0) -> None:
        with self._changed:
            self._open += opened
            self._inside += entered
            self._changed.notify_all()

    def shut(self) -> None:
        """Wait until no thread is inside, and none has come or gone for a while: one may be on its way in or out."""
        self._shut = True
        if self._open:
            close_all()  # Whoever waits for a read is let go.
            with self._changed:
                while self._changed.wait(_QUIET_SECONDS) or self._inside:
                    pass


_gate = _Gate()
atexit.register(_gate.shut)
