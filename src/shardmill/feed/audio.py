"""Batches of recordings. The feed and `predict` both use this, so a model hears the same from either."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.feed.request import Request
from shardmill.feed.tensors import DECODED_AHEAD, Arrays, Batcher, Tensors, byte_strings, without_autograph
from shardmill.modalities.audio import Recordings, waveform
from shardmill.modalities.base import AudioShape
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest


class AudioBatcher(Batcher[AudioShape]):
    """A batch is float32 `[batch, samples]`: one channel, at one rate, with silence after each recording's end."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        return _Waveforms(request.audio_shape or Recordings().audio_shape(manifest))

    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: AudioShape) -> tf.data.Dataset:
        files = tf.data.Dataset.from_tensor_slices(byte_strings(table["audio"]))
        return files.batch(Recordings.scoring_batch).map(without_autograph(lambda wavs: _decoded(wavs, shape)))


class _Waveforms(Tensors):
    """Recordings are decoded a batch at a time, since a window of short ones may be very large once padded."""

    def __init__(self, shape: AudioShape) -> None:
        self._shape = shape
        self.specs = {"audio": tf.TensorSpec([None], tf.string)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"audio": byte_strings(table["audio"])}

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        decode = without_autograph(lambda wavs, labels: (_decoded(wavs, self._shape), labels))
        return super().batched(windows, size, drop_remainder).map(decode).prefetch(DECODED_AHEAD)


def _decoded(wavs: tf.Tensor, shape: AudioShape) -> tf.Tensor:
    def padded(files: np.ndarray) -> np.ndarray:
        batch = np.zeros((len(files), shape.samples), np.float32)
        for row, wav in zip(batch, files, strict=True):
            signal = waveform(wav, shape)
            row[: len(signal)] = signal
        return batch

    batch = tf.numpy_function(padded, [wavs], tf.float32, stateful=False)
    return tf.ensure_shape(batch, [wavs.shape[0], shape.samples])
