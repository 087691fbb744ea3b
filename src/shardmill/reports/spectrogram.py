"""A recording as a small picture."""

import io

import numpy as np

_WIDTH, _HEIGHT = 112, 112
_WINDOW_SECONDS = 0.025
_RANGE_DB = 70


def spectrogram(signal: np.ndarray, rate: int) -> bytes:
    """A PNG. Time runs to the right, pitch rises to half the rate, and the loudest is the brightest."""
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
