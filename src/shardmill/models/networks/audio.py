"""The network of the model `audio`. Making the spectrogram is a layer of it."""

from typing import Any

from keras import layers, ops

from shardmill.models.networks.base import TrunkAndHead

_WINDOW_SECONDS, _HOP_SECONDS = 0.025, 0.010
_BANDS, _HIGHEST_HZ = 40, 8000
_SILENCE = 1e-6


class MelCnn(TrunkAndHead):
    """Convolutions along time, with the mel bands as channels. Each feature's peak counts, wherever it comes."""

    name = "audio_model"

    def trunk(self) -> tuple[Any, Any]:
        assert self.card.audio_shape
        audio, rate = self.named_input(self.card.trunk_inputs[0]), self.card.audio_shape.sample_rate
        x = layers.BatchNormalization(momentum=0.9)(_log_mel(audio, rate))
        for filters, width in ((64, 5), (96, 3), (128, 3), (128, 3)):
            x = layers.MaxPooling1D(padding="same")(layers.Conv1D(filters, width, padding="same", use_bias=False)(x))
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        return audio, layers.Dropout(0.25)(layers.GlobalMaxPooling1D()(x))


def _log_mel(audio: Any, rate: int) -> Any:
    """`[batch, time, bands]`, always in float32."""
    window = round(rate * _WINDOW_SECONDS)
    length = 1 << (window - 1).bit_length()
    if (missing := length - audio.shape[1]) > 0:  # The layer mirrors half a window at each end.
        audio = ops.pad(audio, [[0, 0], [0, missing]])
    power = layers.MelSpectrogram(
        fft_length=length,
        sequence_length=window,
        sequence_stride=round(rate * _HOP_SECONDS),
        sampling_rate=rate,
        num_mel_bins=_BANDS,
        max_freq=min(_HIGHEST_HZ, rate / 2),
        power_to_db=False,  # Its decibels have a floor that depends on the loudest recording of the batch.
        dtype="float32",
    )(audio)
    return ops.transpose(ops.log(power + _SILENCE), (0, 2, 1))
