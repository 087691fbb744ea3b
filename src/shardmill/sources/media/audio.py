"""Recordings: check a WAV, FLAC, OGG or MP3 file by decoding all of it, and make it a 16-bit WAV."""

import io
import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shardmill.schema.features import Feature
from shardmill.schema.settings import AudioSettings, LimitSettings
from shardmill.sources.media.pictures import BadItem

if TYPE_CHECKING:
    from soundfile import SoundFile

_MAGIC = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|FORM....AIF[FC]", re.DOTALL)
_SHORT_DATA = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_SHORT_RF64 = re.compile(r"frame count (\d+) does not match value from 'ds64' chunk of (\d+)")
_UNKNOWN_SIZE = 0x7FFF0000  # A program that writes a WAV to a pipe puts this, or more, for the size of its data.
_MP3_HEADER, _MP3_FRAME = re.compile(rb"(Xing|Info)\0\0\0"), 1152
_MP3_STARTS, _FEWEST_FRAMES = [bytes([0xFF, second]) for second in b"\xe2\xe3\xf2\xf3\xfa\xfb"], 4
_CHUNK = re.compile(rb"\0?[\w ]{4}|\0?ID3")
_STRAY_BYTES = 2048  # More than a frame and a short tag.
_FULL_SCALE = 32768
_UNKNOWN_LENGTH = 2**63 - 1  # What libsndfile gives for a FLAC that was written to a pipe.
_BLOCK = 1 << 16


class Recording(NamedTuple):
    """The values of a recording's features. `samples` counts those of one channel."""

    audio: bytes
    sample_rate: int
    samples: int
    channels: int
    duration_ms: int


AUDIO_BODY = tuple(Feature(name=name, type="bytes" if name == "audio" else "int64") for name in Recording._fields)


def is_recording(head: bytes) -> bool:
    """Whether a file's first bytes are those of a recording."""
    return bool(_MAGIC.match(head))


def prepare_recording(data: bytes, settings: AudioSettings, limits: LimitSettings) -> Recording:
    """A file as it is stored. Raises BadItem."""
    import soundfile
    import soxr

    if not data:
        raise BadItem("empty file")
    try:
        with soundfile.SoundFile(stream := io.BytesIO(data)) as file:
            own_rate, rate = file.samplerate, settings.sample_rate or file.samplerate
            _check_whole(file)
            if file.format == "FLAC" and file.frames == _UNKNOWN_LENGTH:
                signal = _read_to_end(file, rate, limits)
            else:
                _check_size(file, file.frames, rate, limits)
                signal = file.read(file.frames, dtype="float32", always_2d=True)
                # Only an MP3 with such a header states its length. That of any other is an estimate.
                if len(signal) + _MP3_FRAME < file.frames and (file.format != "MP3" or _MP3_HEADER.search(data)):
                    raise BadItem("audio that is cut short")
                _check_nothing_follows(file, data, stream.tell())
    except soundfile.LibsndfileError as error:
        raise BadItem(f"audio that cannot be decoded: {error.error_string.rstrip('.')}") from None
    if not np.isfinite(signal).all():
        raise BadItem("audio with samples that are no numbers")
    if rate != own_rate and len(signal):
        signal = soxr.resample(signal, own_rate, rate)
    if not len(signal):
        raise BadItem("audio with no samples")

    # Floats, lossy codecs and resampling can pass full scale. Clipping would distort, so the whole is turned down.
    gain = _FULL_SCALE / max(1, float(np.abs(signal).max()))
    levels = np.rint(signal * gain).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
    wav = io.BytesIO()
    soundfile.write(wav, levels, rate, format="WAV", subtype="PCM_16")
    samples, channels = levels.shape
    return Recording(wav.getvalue(), rate, samples, channels, round(1000 * samples / rate))


def _read_to_end(file: "SoundFile", rate: int, limits: LimitSettings) -> np.ndarray:
    """A recording of unknown length, which is given up as soon as it passes the limit."""
    file.seekable = lambda: False  # Else soundfile seeks after each read, which fails at the end of such a file.
    blocks = [np.empty((0, file.channels), np.float32)]
    while len(block := file.read(_BLOCK, dtype="float32", always_2d=True)):
        blocks.append(block)
        _check_size(file, sum(map(len, blocks)), rate, limits)
    return np.concatenate(blocks)


def _check_whole(file: "SoundFile") -> None:
    # libsndfile reads a file that was cut short as a shorter recording, and says so only in its log.
    stated = _SHORT_DATA.search(file.extra_info)
    short = stated and int(stated[2]) + 1 < int(stated[1]) < _UNKNOWN_SIZE
    if counted := _SHORT_RF64.search(file.extra_info):
        short = int(counted[1]) + 1 < int(counted[2])
    if short or "lacks an end-of-stream bit" in file.extra_info:
        raise BadItem("audio that is cut short")


def _check_nothing_follows(file: "SoundFile", data: bytes, read: int) -> None:
    """libsndfile stops at the length that a header states or suggests, also where two files were joined."""
    if file.format == "OGG":
        goes_on = data.rfind(b"OggS\0\2") > data.find(b"OggS\0\0") > 0  # A page that begins a stream, after others.
    elif file.format == "MP3":  # Tags and pictures may follow, and seldom have what starts each frame.
        frames = max(data.count(start, read) for start in _MP3_STARTS)
        goes_on = frames >= max(_FEWEST_FRAMES, (len(data) - read) / _STRAY_BYTES)
    else:
        is_plain_wav = file.format in ("WAV", "WAVEX") and file.subtype.startswith(("PCM", "FLOAT"))
        goes_on = is_plain_wav and not _CHUNK.match(data, read) and len(data[read:].strip(b"\0")) > _STRAY_BYTES
    if goes_on:
        raise BadItem("audio that goes on past the end which its header gives (convert it with ffmpeg or sox)")


def _check_size(file: "SoundFile", frames: int, rate: int, limits: LimitSettings) -> None:
    samples = frames * max(1, rate / file.samplerate)
    if 2 * samples * file.channels > limits.record_mb * 2**20:
        raise BadItem("larger than limits.record_mb once decoded")
