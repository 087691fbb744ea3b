"""The encoders of texts and recordings against their publishers' libraries, and as the defaults."""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from support import servers
from support.backbones import tiny_bert, tiny_dinov2, tiny_whisper
from support.data import REAL, write, write_table
from support.sounds import tone, write_tones
from tokenizers import Tokenizer

import shardmill
from shardmill.errors import ConfigError, TrainingError
from shardmill.modalities.audio import waveform
from shardmill.modalities.base import AudioShape
from shardmill.models import encoder_defaults, published
from shardmill.models.blend.ngrams import Ngrams
from shardmill.models.encoders.bert import text_features
from shardmill.models.encoders.tokeniser import tokens_of
from shardmill.models.encoders.whisper import encoder_states
from shardmill.training.fit import one_call

MINI_LM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = [
    "",
    " \t\r\n",
    "Why hasn't my card (Visa®) arrived?!  I've waited 3½ weeks…",
    "Grüße aus İstanbul, naïve façade. ΣΟΦΟΣ",
    "Съешь же ещё этих мягких французских булок",
    "我昨天在北京的一家小饭馆里吃了一顿非常好吃的晚饭，然后走回了酒店，一路上看到了很多有意思的东西。한국어 😀😀 x😀y",
    "zero\u200bwidth\u00a0and ｆｕｌｌ width " + "unbroken" * 20 + " end",
    "A very long review, which goes on. " * 60,
]


def on_texts(build):
    texts = keras.Input((), dtype="string")
    return keras.Model(texts, build(texts))


@pytest.mark.slow
@pytest.mark.parametrize("name", [MINI_LM, MULTILINGUAL])
def test_the_tokeniser_gives_the_publishers_ids(name):
    model = on_texts(lambda texts: tokens_of(name, texts, 64))
    theirs = Tokenizer.from_str(json.dumps(published.published_config(name, "tokenizer.json")))
    theirs.no_padding()
    theirs.enable_truncation(64)

    def check(texts):
        ids, is_token = map(np.asarray, model(tf.constant(texts)))
        assert [row[kept].tolist() for row, kept in zip(ids, is_token, strict=True)] == [
            theirs.encode(text).ids for text in texts
        ]

    check(TEXTS)
    words = st.sampled_from(" ".join(TEXTS[2:6]).split() + list(" \n.,'-é中"))
    given(st.lists(st.lists(words, max_size=12).map(" ".join), min_size=1, max_size=4))(check)()


@pytest.mark.slow
def test_each_encoder_gives_its_publishers_features(tmp_path, needs):
    libraries = [servers.ROOT / ".tools/publishers", servers.ROOT / ".tools/torch"]
    needs((libraries[0] / "timm").exists() and (libraries[1] / "torch").exists(), "PyTorch with timm and transformers")
    sound = np.zeros((1, 480_000), np.float32)
    spoken = next(REAL.glob("spoken-digits/7/*.wav"), None)
    signal = waveform(spoken.read_bytes(), AudioShape(16_000, 32_000)) if spoken else tone(440, 16_000)
    sound[0, : len(signal)] = signal
    np.save(tmp_path / "sound.npy", sound)
    np.save(tmp_path / "texts.npy", TEXTS)
    cases = [f"{MINI_LM}:texts", f"{MULTILINGUAL}:texts", f"{WHISPER}:sound"]
    done = subprocess.run(
        [sys.executable, "-P", servers.ROOT / "tests/support/publishers.py", tmp_path, *cases],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    audio = keras.Input((480_000,))
    found = [
        on_texts(lambda texts, name=name: text_features(name, texts))(tf.constant(TEXTS))
        for name in (MINI_LM, MULTILINGUAL)
    ]
    found.append(keras.Model(audio, encoder_states(WHISPER, audio)[-1])(sound))
    for number, ours in enumerate(found):
        theirs = np.load(tmp_path / f"{number}-features.npy")
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max(), err_msg=cases[number])


def test_an_encoder_that_would_come_out_otherwise_is_refused(tmp_path):
    def refusal(folder):
        with pytest.raises(ConfigError) as raised:
            on_texts(lambda texts: text_features(str(folder), texts))
        return str(raised.value)

    assert "relative_key" in refusal(tiny_bert(tmp_path / "a", position_embedding_type="relative_key"))
    assert "model_type is mpnet" in refusal(tiny_bert(tmp_path / "b", model_type="mpnet"))
    write(tiny_bert(tmp_path / "c") / "modules.json", json.dumps([{"type": "models.Dense", "path": "2_Dense"}]))
    assert "Dense module" in refusal(tmp_path / "c")


def test_the_ngrams_are_scikit_learns_tf_idf():
    texts = ["The cat sat", "the CAT and the cat", "a dog sat down", "Ärger", "ärger and a dog", ""]
    rows = {"t": np.array([text.encode() for text in texts], object)}
    ours = Ngrams({"t": keras.Input((), dtype="string")}, rows, 2).matrix(rows)
    words = TfidfVectorizer(
        token_pattern=r"\S+", ngram_range=(1, 2), binary=True, preprocessor=lambda t: t.encode().lower().decode()
    )
    runs = TfidfVectorizer(analyzer="char", ngram_range=(1, 5), binary=True, min_df=2)
    parts = words.fit_transform(texts), runs.fit_transform([f" {text}" for text in texts])
    np.testing.assert_allclose((ours @ ours.T).toarray(), sum((one @ one.T).toarray() for one in parts) / 2, atol=1e-5)


@pytest.fixture
def encoder(tmp_path, monkeypatch, in_process):
    """A tiny one stands in for the default."""
    monkeypatch.setattr(encoder_defaults, "TEXT_ENCODER", str(tiny_bert(tmp_path / "bert")))
    return encoder_defaults.TEXT_ENCODER


def reviews(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(["bad", "good"], count).tolist()
    moods = {"bad": ["awful", "dreadful", "poor"], "good": ["lovely", "superb", "fine"]}
    filler = rng.choice(["the", "film", "was", "plot", "and", "very", "cast"], (count, 6))
    return [f"{' '.join(words)} {rng.choice(moods[one])}" for words, one in zip(filler, labels, strict=True)], labels


def as_folders(folder, count, seed=0):
    for at, (text, label) in enumerate(zip(*reviews(count, seed), strict=True)):
        write(folder / label / f"{seed}-{at}.txt", text)
    return folder


def as_csv(folder, count, seed=0):
    texts, labels = reviews(count, seed)
    return write_table(folder / f"{seed}.csv", text=texts, label=labels).parent


@pytest.mark.slow
@pytest.mark.parametrize("written", [as_folders, as_csv])
def test_texts_are_embedded_once_and_the_model_runs_without_shardmill(mill, tmp_path, encoder, written):
    first = mill.run(written(tmp_path / "s", 200))
    assert (first["architecture"], first["embedded"], first["metrics"]["test"]["accuracy"]) == (encoder, 200, 1)
    assert first["revision"] and "n-grams" in " ".join(first["notes"])
    assert mill.retrain(written(tmp_path / "s", 30, seed=1))["train"]["embedded"] == 30
    assert mill.audit()["embedded"] == 0

    asked = ["the cast was SUPERB", "", "very dreadful plot " * 500]
    answers = mill.predict(write_table(tmp_path / "new.csv", id=[1, 2, 3], text=asked), model=first["run"])
    ours = [[one["probabilities"][name] for name in ("bad", "good")] for one in answers["predictions"]]
    assert ours[0][1] > 0.9 < ours[2][0]
    program = (
        "import sys, json, keras, tensorflow as tf; sys.modules['shardmill'] = sys.modules['tokenizers'] = None;"
        "texts = tf.constant(sys.argv[3:]); model = keras.saving.load_model(sys.argv[1]);"
        "given = {'text': texts} if isinstance(model.input, dict) else texts;"
        "served = tf.saved_model.load(sys.argv[2]).signatures['serving_default'](text=texts)['probabilities'];"
        "print(json.dumps([model(given).numpy().tolist(), served.numpy().tolist()]))"
    )
    command = [sys.executable, "-c", program, first["model"], first["saved_model"], *asked]
    for theirs in json.loads(subprocess.run(command, capture_output=True, check=True).stdout):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.slow
def test_without_an_encoder_the_ngrams_learn_alone_and_the_run_says_why(mill, tmp_path, encoder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(encoder_defaults, "_MOST_SECONDS", 0)
        result = mill.run(as_folders(tmp_path / "s", 150))
    assert (result["architecture"], result["embedded"], result["metrics"]["test"]["accuracy"]) == ("blend", 0, 1)
    assert "no encoder: the texts would take the encoder about" in result["notes"][0]
    with monkeypatch.context() as patch:
        patch.setattr(encoder_defaults, "TEXT_ENCODER", "nobody/nothing")
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert "nobody/nothing cannot be downloaded" in mill.train()["notes"][0]


@pytest.mark.slow
def test_once_the_model_in_use_has_an_encoder_no_run_goes_without_it(mill, tmp_path, encoder, monkeypatch):
    mill.run(as_folders(tmp_path / "s", 40))
    monkeypatch.setattr(encoder_defaults, "_MOST_SECONDS", 0)
    assert mill.train()["architecture"] == encoder
    Path(encoder, "model.safetensors").unlink()
    with pytest.raises(TrainingError, match="cannot be had"):
        mill.train()


@pytest.mark.slow
def test_a_dataset_keeps_its_backbones_revision(mill, tmp_path, in_process, monkeypatch):
    cache = tmp_path / "hub" / "models--some--bert"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(commit, seed):
        tiny_bert(cache / "snapshots" / commit, seed)
        write(cache / "refs" / "main", commit)
        for absent in ("modules.json", "sentence_bert_config.json"):
            write(cache / ".no_exist" / commit / absent, "")

    publish("a" * 40, 0)
    assert mill.run(as_folders(tmp_path / "s", 40), train__model="some/bert")["revision"] == "a" * 40
    publish("b" * 40, 1)
    kept, latest = mill.train(), mill.train(train__model="some/bert@main")
    assert [(one["revision"], one["embedded"]) for one in (kept, latest)] == [("a" * 40, 0), ("b" * 40, 40)]


@pytest.mark.slow
def test_a_killed_blend_of_texts_ends_as_an_undisturbed_one(mill, tmp_path, encoder, monkeypatch):
    whole = mill.run(as_csv(tmp_path / "s", 150))
    save = one_call.save_checkpoint

    def save_and_die(claim, checkpoint):
        save(claim, checkpoint)
        if checkpoint.state.step == 3:
            raise TrainingError("Killed.")

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="Killed"):
        patch.setattr(one_call, "save_checkpoint", save_and_die)
        mill.train()
    assert mill.train()["metrics"] == whole["metrics"]


@pytest.mark.slow
def test_tags_and_numbers_are_learnt_from_several_columns_of_text(mill, tmp_path, encoder):
    (titles, first), (bodies, second) = reviews(300), reviews(300, seed=1)
    stars = [1.5 + 2 * (one == "good") + (other == "good") for one, other in zip(first, second, strict=True)]
    source = write_table(tmp_path / "n.csv", title=titles, body=bodies, label=stars)
    result = mill.run(source, source__task="regression")
    assert result["metrics"]["test"]["rmse"] < 0.3
    assert [one["column"] for one in result["importance"]] == ["title", "body"]
    tags = [f"{one} title|{other} body" for one, other in zip(first, second, strict=True)]
    source = write_table(tmp_path / "t.csv", title=titles, body=bodies, label=tags)
    result = mill.run(source, name="e", source__task="multilabel")
    assert result["architecture"] == encoder and result["metrics"]["test"]["average_precision"] > 0.95


@pytest.mark.slow
def test_an_encoder_that_earns_no_weight_is_left_out(mill, tmp_path, encoder):
    size = np.random.default_rng(0).normal(size=400).round(3)
    labels = np.abs(size) + np.random.default_rng(1).normal(0, 0.01, 400)
    result = mill.run(write_table(tmp_path / "t.csv", note=reviews(400)[0], size=size, label=labels))
    assert not any(layer.name == "features" for layer in keras.saving.load_model(result["model"]).layers)
    [answer] = mill.predict(write_table(tmp_path / "new.csv", note=["fine"], size=[-1.5]), explain=True)["predictions"]
    assert answer["value"] == pytest.approx(1.5, abs=0.1)
    assert [(one["column"], one["effect"] == 0) for one in answer["reasons"]] == [("size", False), ("note", True)]


@pytest.mark.slow
def test_tune_neither_scores_on_copies_nor_presents_another_model_as_its_winner(mill, tmp_path, encoder, monkeypatch):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(500, size=8)) for _ in range(100)]
    source = write_table(tmp_path / "t.csv", text=texts * 2, label=rng.choice(["a", "b"], 100).tolist() * 2)
    with monkeypatch.context() as patch:
        patch.setattr(encoder_defaults, "_MOST_SECONDS", 0)
        mill.ingest(source)
        without = shardmill.flows.tune(mill.config(tune__trials=2))
    assert without["chosen_on"] == "cross-validation" and without["trials"][0]["score"] < 0.7
    assert {key for trial in without["trials"] for key in trial["settings"]} == {"train.penalty"}
    result = shardmill.flows.tune(mill.config(tune__trials=1))
    assert (without["train"]["architecture"], result["train"]["architecture"], len(result["trials"])) == (
        "blend",
        encoder,
        1,
    )


def test_a_backbone_of_another_subject_is_refused(mill, tmp_path, encoder):
    with pytest.raises(ConfigError, match="does not read texts"):
        mill.run(as_folders(tmp_path / "s", 20), train__model=str(tiny_dinov2(tmp_path / "dino")))
    numbers = write_table(tmp_path / "n.csv", x=np.arange(200) % 7, label=["a", "b"] * 100)
    with pytest.raises(ConfigError, match="reads texts.*no column of them"):
        mill.run(numbers, name="e", train__model=encoder)


@pytest.mark.slow
def test_recordings_go_through_stored_features(mill, tmp_path, in_process, monkeypatch):
    monkeypatch.setattr(encoder_defaults, "SOUND_ENCODER", str(tiny_whisper(tmp_path / "whisper")))
    first = mill.run(write_tones(tmp_path / "s", range(30)))
    assert (first["embedded"], first["metrics"]["test"]["accuracy"]) == (60, 1)
    assert mill.retrain(write_tones(tmp_path / "s", range(30, 33)))["train"]["embedded"] == 6
    answers = mill.predict(write_tones(tmp_path / "new", [40]))["predictions"]
    assert [one["class"] for one in answers] == ["high", "low"]
    feed = mill.open("d@1").feed("test", audio_shape=(16_000, 16_000))
    guesses = keras.saving.load_model(first["model"]).predict(feed, verbose=0).argmax(axis=1)
    assert guesses.tolist() == [record["label"] for record in mill.open("d@1").records("test")]
