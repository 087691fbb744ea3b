import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support.data import REAL, write
from support.sounds import pitch_of, sound_file, tone, write_tones


def test_the_feed_brings_all_recordings_to_the_commonest_rate(mill, tmp_path, in_process):
    write(tmp_path / "s/a/1.wav", sound_file(tone(500, seconds=0.5)))
    write(tmp_path / "s/b/2.wav", sound_file(np.stack([tone(700), np.zeros(2000)], axis=1)))
    write(tmp_path / "s/c/3.flac", sound_file(tone(900, 22050), 22050, "FLAC"))
    mill.ingest(tmp_path / "s", split__validation=0, split__test=0)
    [(batch, labels)] = mill.open().feed("train").as_numpy_iterator()
    plain, stereo, faster = batch[np.argsort(labels)]
    assert batch.dtype == np.float32
    assert np.allclose(plain[:4000], tone(500, seconds=0.5), atol=1e-4)
    assert np.allclose(stereo[:2000], tone(700) / 2, atol=1e-4)
    assert pitch_of(faster, 8000) == 900
    assert not stereo[2000:].any()
    assert not faster[2001:].any()


@pytest.mark.slow
def test_the_model_audio_predicts_on_files_of_another_rate(mill, tmp_path, in_process):
    result = mill.run(
        write_tones(tmp_path / "s", range(20)), train__model="audio", train__epochs=10, train__batch_size=8
    )
    assert result["metrics"]["test"]["accuracy"] == 1
    assert re.search(
        r"image/png[^>]*>(</\w+>)?\s*<figcaption>(low|high) · 0\.2\d s", Path(result["report"]).read_text()
    )

    # Taken for 8,000 samples a second, the high tone would be the low one.
    new = write_tones(tmp_path / "new", [5], rate=32000)
    write(new / "high/long.ogg", sound_file(tone(1600, seconds=2), format="OGG"))
    found = mill.predict(new, write(tmp_path / "bad.wav", "no"))
    assert [one["class"] for one in found["predictions"]] == ["high", "high", "low"]
    assert [warning["code"] for warning in found["warnings"]] == ["cut_recordings", "rejected"]
    served = tf.saved_model.load(result["saved_model"]).signatures["serving_default"]
    assert served(audio=tf.constant([tone(400), tone(1600)], tf.float32))["class_name"].numpy().tolist() == [
        b"low",
        b"high",
    ]


@pytest.mark.slow
def test_a_model_may_hear_less_than_one_window_and_train_in_half_precision(mill, tmp_path, in_process):
    settings = {"train__audio_seconds": 0.01, "train__mixed_precision": True, "train__epochs": 1}
    result = mill.run(write_tones(tmp_path / "s", range(10)), train__model="audio", **settings)
    assert np.isfinite(result["metrics"]["test"]["loss"])
    assert "cut_recordings" in [warning["code"] for warning in result["warnings"]]
    assert "The model hears 0.01 s of each recording, at 8,000 Hz." in result["notes"]


@pytest.mark.slow
def test_spoken_digits_are_learnt_by_a_model_that_loads_without_shardmill(mill):
    if not (REAL / "spoken-digits").exists():
        pytest.skip("the Free Spoken Digit Dataset is not here")
    result = mill.run(REAL / "spoken-digits")
    assert result["metrics"]["test"]["accuracy"] >= 0.92
    script = (
        "import sys; sys.modules['shardmill'] = None; import keras, numpy, soundfile, soxr; "
        f"model = keras.saving.load_model({result['model']!r}); "
        f"sound, _ = soundfile.read({str(REAL / 'spoken-digits/7/7_george_0.wav')!r}); "
        "sound = soxr.resample(sound, 8000, 16000); "
        "print(numpy.argmax(model(numpy.pad(sound, (0, model.input_shape[1] - len(sound)))[None])))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "7"
