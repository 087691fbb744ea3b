"""Batches of recordings. The feed and `predict` both use this, so a model hears the same from either."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.feed.decoding import decoded_table, parts
from shardmill.feed.request import Request
from shardmill.feed.tensors import Arrays, Batcher, Decoded, PendingBatch, Spec, Tensors
from shardmill.modalities.audio import Recordings, waveform
from shardmill.modalities.base import AudioShape, Scaling
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

_JOB_SAMPLES = 1 << 20


class AudioBatcher(Batcher[AudioShape]):
    """Batches of recordings, as float32 `[batch, samples]`: one channel, at one rate, padded with silence."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        return _Waveforms(request.audio_shape or Recordings().audio_shape(manifest))

    def raw_batches(
        self, table: pa.Table, inputs: Sequence[Feature], shape: AudioShape, scaling: Scaling
    ) -> Iterator[np.ndarray]:
        return decoded_table(_Waveforms(shape), table, Recordings.scoring_batch)


class _Waveforms(Decoded):
    """Recordings, decoded a batch at a time, since a window of short ones may be very large once padded."""

    def __init__(self, shape: AudioShape) -> None:
        self._shape = shape
        self.specs = {"audio": Spec("float32", (shape.samples,))}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"audio": table.select(["audio"])}

    def begin(self, arrays: Arrays, keys: np.ndarray) -> PendingBatch:
        files = arrays["audio"]["audio"]
        batch = np.zeros((len(files), self._shape.samples), np.float32)
        stretches = parts(len(files), _JOB_SAMPLES // max(self._shape.samples, 1))
        return PendingBatch({"audio": batch}, [partial(self._fill, batch[rows], files[rows]) for rows in stretches])

    def _fill(self, rows: np.ndarray, files: pa.ChunkedArray) -> None:
        for row, wav in zip(rows, files.to_pylist(), strict=True):
            signal = waveform(wav, self._shape)
            row[: len(signal)] = signal
