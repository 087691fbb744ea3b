"""The modality of recordings: sound that is stored as 16-bit WAV."""

import io
import math
from collections.abc import Sequence

import numpy as np

from shardmill.modalities.base import AudioShape, Exhibit, Modality
from shardmill.reports.sections import Block, Figure, Gallery, cell_text
from shardmill.schema.features import Layout
from shardmill.schema.notice import Notice, WarningCode
from shardmill.storage.manifest import Manifest

_SHOWN_SECONDS = 30
_WIDTH, _HEIGHT = 112, 112
_WINDOW_SECONDS = 0.025
_RANGE_DB = 70
_CANCELLED = 0.1


class Recordings(Modality):
    """Sound: a record's `audio` is a WAV of any rate, length and number of channels. A batch has one of each."""

    subject = "recordings"
    conversion_sections = ("audio",)
    samples = 16
    pictured = True
    scoring_batch = 32
    features_title = "Features and durations"
    slow_decoding_remedy = "Ingest with audio.sample_rate set, so that no recording is resampled on the way."

    def audio_shape(self, manifest: Manifest, most_seconds: float | None = None) -> AudioShape:
        """The commonest rate, and the length of the longest recording."""
        rates, statistics = manifest.statistics["sample_rate"], manifest.statistics
        rate = max((count, int(value)) for value, count in rates.common)[1]
        if rates.minimum == rates.maximum:
            longest = int(statistics["samples"].maximum or 1)
        else:
            longest = math.ceil(((statistics["duration_ms"].maximum or 0) + 0.5) * rate / 1000)
        return AudioShape(rate, min(longest, math.ceil(most_seconds * rate)) if most_seconds else longest)

    def show(self, layout: Layout, header: Sequence[str], exhibits: Sequence[Exhibit]) -> Block:
        figures = []
        for exhibit in exhibits:
            record = exhibit.record
            rate = record["sample_rate"]
            signal = waveform(record["audio"], AudioShape(rate, _SHOWN_SECONDS * rate))
            caption = [*map(cell_text, exhibit.caption), f"{record['duration_ms'] / 1000:.2f} s"]
            figures.append(Figure(_spectrogram(signal, rate), " · ".join(filter(None, caption))))
        return Gallery(figures)

    def format_to_predict(self, trained_on: str, detected: str | None) -> str:
        return detected if detected in ("list", "table", "webdataset") else "audio"


def waveform(wav: bytes, shape: AudioShape) -> np.ndarray:
    """The start of a recording, from -1 to 1: one channel, at the shape's rate and no longer than it."""
    import soundfile
    import soxr

    with soundfile.SoundFile(io.BytesIO(wav)) as file:
        rate = file.samplerate
        signal = file.read(math.ceil(shape.seconds * rate) + 1, dtype="float32", always_2d=True)
    signal = _mono(signal)
    if rate != shape.sample_rate:
        signal = soxr.resample(signal, rate, shape.sample_rate)
    return np.asarray(signal[: shape.samples])


def _mono(channels: np.ndarray) -> np.ndarray:
    """The mean of the channels, or the loudest if they cancel out, as where one was wired the wrong way round."""
    mean = channels.mean(axis=1)
    if (count := channels.shape[1]) == 1:
        return mean
    energies = np.square(channels).sum(axis=0)
    if_unrelated = energies.sum() / count**2
    return channels[:, energies.argmax()] if np.square(mean).sum() < _CANCELLED * if_unrelated else mean


def cut_recordings(longest_ms: float, shape: AudioShape) -> list[Notice]:
    """A warning, if the longest of some recordings is more than a model of this shape hears."""
    if longest_ms <= 1000 * shape.seconds + 1:
        return []
    message = (
        f"The model hears the first {shape.seconds:.3g} s of a recording, and the longest has "
        f"{longest_ms / 1000:.3g} s. Cut long recordings into pieces, or train with a higher train.audio_seconds."
    )
    return [Notice(code=WarningCode.CUT_RECORDINGS, message=message)]


def _spectrogram(signal: np.ndarray, rate: int) -> bytes:
    """A recording as a small PNG. Time runs to the right, pitch rises to half the rate, and loud is bright."""
    from matplotlib import colormaps
    from PIL import Image

    window = max(16, round(rate * _WINDOW_SECONDS))
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(signal, window // 2 + 1), window)[:: window // 4]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(window))) + 1e-9)
    brightness = (1 + (decibels - max(decibels.max(), -_RANGE_DB)) / _RANGE_DB).clip(0, 1)
    pixels = colormaps["magma"](brightness.T[::-1], bytes=True)[..., :3]
    out = io.BytesIO()
    Image.fromarray(pixels).resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR).save(out, "PNG")
    return out.getvalue()
