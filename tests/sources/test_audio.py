import io
import wave

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from support.data import write
from support.sounds import pitch_of, sound_file, tone, write_tones
from support.surveys import write_tar

from shardmill.modalities.audio import waveform
from shardmill.modalities.base import AudioShape
from shardmill.schema.settings import AudioSettings, LimitSettings
from shardmill.sources.media.audio import prepare_recording
from shardmill.sources.media.pictures import BadItem


def prepared(data, sample_rate=None, **limits):
    return prepare_recording(data, AudioSettings(sample_rate=sample_rate), LimitSettings(**limits))


def levels_and_rate(wav):
    with wave.open(io.BytesIO(wav)) as file:
        assert file.getsampwidth() == 2
        return np.frombuffer(file.readframes(-1), "<i2").reshape(-1, file.getnchannels()), file.getframerate()


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_lossless_samples_are_stored_exactly(format):
    levels = np.random.default_rng(0).integers(-32768, 32768, (800, 2)).astype(np.int16)
    levels[0] = -32768, 32767
    wav, *facts = prepared(sound_file(levels, 16000, format))
    assert facts == [16000, 800, 2, 50]
    assert (levels_and_rate(wav)[0] == levels).all()


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_resampling_keeps_pitch_and_duration(format):
    recording = prepared(sound_file(tone(440, 44100, 1), 44100, format), sample_rate=16000)
    levels, rate = levels_and_rate(recording.audio)
    assert (rate, len(levels), recording.duration_ms, pitch_of(levels[:, 0], rate)) == (16000, 16000, 1000, 440)


@pytest.mark.parametrize(
    ("gains", "heard"), [((1, -0.9), 1), ((1, 0), 0.5), ((1, 0.5), 0.75), ((1, *[0] * 15), 1 / 16)]
)
def test_channels_are_mixed_unless_they_cancel_out(gains, heard):
    signal = np.sin(np.arange(800) / 5) / 2
    soundfile.write(wav := io.BytesIO(), np.outer(signal, gains), 8000, format="WAV")
    assert waveform(wav.getvalue(), AudioShape(8000, 800)) == pytest.approx(signal * heard, abs=1e-3)


def test_floats_beyond_full_scale_are_turned_down_and_not_clipped():
    levels, _ = levels_and_rate(prepared(sound_file(tone(500, loudness=900), subtype="FLOAT")).audio)
    assert np.allclose(levels[:, 0] / 32768, tone(500, loudness=1), atol=1e-4)


@pytest.mark.parametrize("format", ["WAV", "RF64", "FLAC", "OGG", "MP3"])
def test_a_file_that_is_cut_short_is_a_reject(format):
    data = sound_file(np.random.default_rng(0).uniform(-0.5, 0.5, 80_000), 16000, format)
    with pytest.raises(BadItem, match="cut short|cannot be decoded"):
        prepared(data[: len(data) * 2 // 3])


NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 80_000)


@pytest.mark.parametrize("format", ["WAV", "OGG", "MP3"])
def test_audio_past_the_stated_end_is_a_reject_and_tags_are_none(format):
    data, short = sound_file(NOISE, 16000, format), sound_file(NOISE[:4000], 16000, format)
    with pytest.raises(BadItem, match="goes on past the end"):
        prepared(short[:44] + data[44:] if format == "WAV" else data + data)
    cover = np.random.default_rng(1).bytes(50_000)
    tags = {"WAV": b"id3 " + len(cover).to_bytes(4, "little") + cover, "OGG": b"", "MP3": cover + b"APETAGEX"}
    assert prepared(data + tags[format]).samples == len(NOISE)


def test_a_flac_that_was_written_to_a_pipe_is_read_to_its_end():
    levels = np.random.default_rng(0).integers(-9999, 9999, (600_000, 1)).astype(np.int16)
    data = bytearray(sound_file(levels, 16000, "FLAC"))
    data[21] &= 0xF0  # STREAMINFO ends with 36 bits that count the samples, and their checksum. 0 is "unknown".
    data[22:42] = bytes(20)
    assert np.array_equal(levels_and_rate(prepared(bytes(data)).audio)[0], levels)
    with pytest.raises(BadItem, match="larger than limits.record_mb"):
        prepared(bytes(data), record_mb=1)
    with pytest.raises(BadItem, match="cannot be decoded"):
        prepared(bytes(data[: len(data) * 2 // 3]))


def test_a_wav_that_was_written_to_a_pipe_is_whole():
    data = sound_file(tone(440))
    assert prepared(data[:40] + b"\xff" * 4 + data[44:]).samples == 2000


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "cannot be decoded"),
        (sound_file(np.zeros(0)), "no samples"),
        (sound_file(np.array([0, np.nan]), subtype="FLOAT"), "no numbers"),
        (sound_file(np.zeros(600_000), format="FLAC"), "record_mb"),
    ],
    ids=["empty", "page", "no samples", "NaN", "too long"],
)
def test_what_is_no_recording_is_a_reject(data, reason):
    with pytest.raises(BadItem, match=reason):
        prepared(data, record_mb=1)


def test_class_folders_are_detected_and_a_new_rate_converts_them_again(mill, tmp_path):
    source = write_tones(tmp_path / "s", range(12))
    write(source / "low/bad.mp3", "no sound")
    result = mill.ingest(source)
    assert (result["format"], result["classes"], result["rejected"]["count"]) == ("audio", ["high", "low"], 1)
    assert {(r["sample_rate"], r["duration_ms"]) for r in mill.records()} == {(8000, 200), (8000, 225), (8000, 250)}
    assert mill.ingest(source, audio__sample_rate=16000)["converted"] == 24
    assert {levels_and_rate(record["audio"])[1] for record in mill.records()} == {16000}
    assert not mill.ingest(source)["changed"]


def test_a_table_labels_recordings_of_several_formats(mill, tmp_path):
    names = [f"{n}.{['wav', 'flac', 'ogg', 'mp3'][n % 4]}" for n in range(8)]
    for n, name in enumerate(names):
        write(tmp_path / "s/clips" / name, sound_file(tone(300 + n), format=name[2:].upper()))
    write(
        tmp_path / "s/meta.csv", "file,label,fold\n" + "".join(f"{x},{'ab'[n % 2]},{n}\n" for n, x in enumerate(names))
    )
    assert mill.ingest(tmp_path / "s")["classes"] == ["a", "b"]
    found = {(r["fold"], r["label"], pitch_of(levels_and_rate(r["audio"])[0][:, 0], 8000)) for r in mill.records()}
    assert found == {(n, n % 2, 300 + n) for n in range(8)}


@pytest.mark.parametrize("format", ["files", "list"])
def test_a_dataset_of_whole_files_stays_one(mill, tmp_path, format):
    def tones(numbers):
        folder = write_tones(tmp_path / "s", numbers)
        lines = [f"{path.relative_to(folder)} {path.parent.name}\n" for path in sorted(folder.glob("*/*"))]
        return write(folder / "list.txt", "".join(lines)) if format == "list" else folder

    listed = [{"files": "*", "as": "lines", "line": "{file} {label}"}, {"as": "file"}]
    first = {"source__read": listed} if format == "list" else {"source__format": "files"}
    assert mill.ingest(tones(range(4)), **first)["format"] == format
    assert mill.ingest(tones([4]))["format"] == format
    assert {record["data"] for record in mill.records()} == {path.read_bytes() for path in tmp_path.glob("s/*/*")}


def packed_tones(folder, packing, count):
    """Recordings of several formats, as Hugging Face's Audio feature or in WebDataset's tars. The last is no sound."""
    kinds = [["wav", "flac", "ogg", "mp3"][n % 4] for n in range(count)]
    files = [sound_file(tone(300 + n), format=kind.upper()) for n, kind in enumerate(kinds[:-1])] + [b"no sound"]
    folder.mkdir(exist_ok=True)
    if packing == "table":
        clips = [{"bytes": data, "path": f"{n}.{kinds[n]}"} for n, data in enumerate(files)]
        pq.write_table(pa.table({"audio": clips, "label": ["ab"[n % 2] for n in range(count)]}), folder / "0.parquet")
    for shard in range(2) if packing == "webdataset" else ():
        members = {}
        for n in range(shard, count, 2):
            members |= {f"{n}.{kinds[n]}": files[n], f"{n}.cls": "ab"[n % 2]}
        write_tar(folder / f"shard-00{shard}.tar", members)
    return folder


@pytest.mark.parametrize("packing", ["table", "webdataset"])
def test_recordings_inside_parquet_and_tars_are_audio(mill, tmp_path, packing, in_process):
    source = packed_tones(tmp_path / "s", packing, 21)
    result = mill.ingest(source)
    assert (result["format"], result["classes"], result["rejected"]["count"]) == (packing, ["a", "b"], 1)
    assert not mill.ingest(source)["changed"]

    def heard(rate):
        return {(pitch_of(levels_and_rate(r["audio"])[0][:, 0], rate), r["label"], r["split"]) for r in mill.records()}

    before = heard(8000)
    assert {found[:2] for found in before} == {(300 + n, n % 2) for n in range(20)}
    mill.ingest(source, audio__sample_rate=16000)
    assert heard(16000) == before
    assert next(iter(mill.open().feed("train", batch_size=4)))[0].shape == (4, 4000)


def test_a_table_that_stores_recordings_as_bytes_goes_on_doing_so(mill, tmp_path, monkeypatch, in_process):
    with monkeypatch.context() as before_audio:
        before_audio.setattr("shardmill.sources.columns.evidence.is_recording", lambda head: False)
        mill.ingest(packed_tones(tmp_path / "s", "table", 4))
    assert "audio.bytes" in mill.ingest(packed_tones(tmp_path / "s", "table", 6))["features"]
