"""Recordings of pure tones."""

import io

import numpy as np
import soundfile

from support.data import write

PITCHES = {"low": 400, "high": 1600}


def tone(hertz, rate=8000, seconds=0.25, loudness=0.5):
    return loudness * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def sound_file(signal, rate=8000, format="WAV", subtype=None):
    out = io.BytesIO()
    soundfile.write(out, signal, rate, format=format, subtype=subtype)
    return out.getvalue()


def write_tones(folder, numbers, rate=8000):
    """Class folders of WAV files, each different, whose pitch tells their class."""
    for name, hertz in PITCHES.items():
        for number in numbers:
            signal = tone(hertz + number, rate, 0.2 + number % 3 / 40)
            write(folder / name / f"{number}.wav", sound_file(signal, rate))
    return folder


def pitch_of(signal, rate):
    return np.abs(np.fft.rfft(signal, rate)).argmax()
