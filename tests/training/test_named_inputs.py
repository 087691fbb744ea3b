"""Models that read columns and further files beside a photo, a recording or a text."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.backbones import tiny_bert, tiny_dinov2, tiny_whisper
from support.data import encoded, write, write_table
from support.sounds import sound_file, tone

from shardmill.errors import ConfigError, DataError
from shardmill.models import encoder_defaults
from shardmill.models.specs import backbones

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def tiny_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(backbones, "DEFAULT_BACKBONE", str(tiny_dinov2(tmp_path / "dino")))
    monkeypatch.setattr(encoder_defaults, "TEXT_ENCODER", str(tiny_bert(tmp_path / "bert")))
    monkeypatch.setattr(encoder_defaults, "SOUND_ENCODER", str(tiny_whisper(tmp_path / "whisper")))


def picture(rng, colour=None):
    pixels = rng.integers(0, 120, (66, 66, 3), np.uint8)
    if colour is not None:
        pixels[..., colour] += 130
    return encoded(pixels)


FILES = {
    "png": picture,
    "wav": lambda rng: sound_file(tone(rng.uniform(300, 2000))),
    "txt": lambda rng: " ".join(rng.choice(["one", "two", "red", "cat", "sun", "fog"], 12)),
}


def files_with_columns(folder, count, extension="png", seed=0, labelled=True):
    """The files say nothing. `dose` decides the label, and `shelf` is noise."""
    rng = np.random.default_rng(seed)
    names = [f"{seed}-{at}.{extension}" for at in range(count)]
    for name in names:
        write(folder / "files" / name, FILES[extension](rng))
    dose = (rng.uniform(1, 4, count) * rng.choice([-1, 1], count)).round(2)
    labels = np.where((dose > 0) ^ (np.arange(count) % 50 == 49), "high", "low")
    columns = {"file": [f"files/{name}" for name in names], "dose": dose, "shelf": rng.choice(["a", "b", "c"], count)}
    write_table(folder / "rows.csv", **columns, **({"label": labels} if labelled else {}))
    return folder, dict(zip(names, labels.tolist(), strict=True))


def share_right(answers, labels):
    return np.mean([labels[Path(one["source"]).name] == one["class"] for one in answers["predictions"]])


@pytest.mark.slow
@pytest.mark.parametrize("extension", FILES)
def test_a_column_that_decides_the_label_is_named_and_can_be_included(mill, tmp_path, extension):
    source, _ = files_with_columns(tmp_path / "s", 330, extension)
    [hint] = [one["message"] for one in mill.run(source)["warnings"] if one["code"] == "helpful_columns"]
    assert """'train.include=["dose"]'""" in hint

    result = mill.train(train__include=["Dose", "shelf"])
    assert result["metrics"]["test"]["accuracy"] > 0.9 and result["embedded"] == 0
    assert result["importance"][0]["column"] == "dose"
    assert "helpful_columns" not in str(result["warnings"])
    fresh, labels = files_with_columns(tmp_path / "new", 40, extension, seed=1, labelled=False)
    answers = mill.predict(fresh, model=result["run"], explain=True)
    assert share_right(answers, labels) > 0.95
    assert {one["reasons"][0]["column"] for one in answers["predictions"]} == {"dose"}
    assert share_right(mill.predict(fresh / "rows.csv", model=result["run"]), labels) > 0.95
    stored = mill.predict(model=result["run"], split="test")["predictions"]
    assert np.mean([one["class"] == one["label"] for one in stored]) == result["metrics"]["test"]["accuracy"]
    with pytest.raises(DataError, match="needs a column.*dose"):
        mill.predict(fresh / "files", model=result["run"])


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"train__model": "cnn", "train__image_size": 8}, {"train__epochs": 12}])
def test_a_network_reads_the_columns_too_and_is_served_with_them(mill, tmp_path, settings):
    result = mill.run(files_with_columns(tmp_path / "s", 200)[0], train__include=["dose"], **settings)
    fresh, labels = files_with_columns(tmp_path / "new", 40, seed=1, labelled=False)
    assert result["epochs"] and share_right(mill.predict(fresh), labels) > 0.9
    side = json.loads(Path(result["config"]).read_text())["train"]["image_size"]
    served = tf.saved_model.load(result["saved_model"]).signatures["from_cells"]
    answers = served(image=tf.fill([2, side, side, 3], np.uint8(60)), dose=tf.constant(["3.5", "-3.5"]))
    assert answers["class_name"].numpy().tolist() == [b"high", b"low"]


def pairs(folder, count, seed=0, labelled=True):
    rng = np.random.default_rng(seed)
    colours = rng.integers(2, size=(count, 2))
    columns = {side: [f"{side}/{seed}-{at}.png" for at in range(count)] for side in ("left", "right")}
    for names, of_side in zip(columns.values(), colours.T, strict=True):
        for name, colour in zip(names, of_side, strict=True):
            write(folder / name, picture(rng, colour))
    labels = np.where(colours[:, 0] == colours[:, 1], "same", "other").tolist()
    write_table(folder / "pairs.csv", **columns, **({"label": labels} if labelled else {}))
    return folder, labels


PAIRS = [{"files": "pairs.csv", "as": "table"}, {"as": "image", "name": "left"}, {"as": "image", "name": "right"}]


@pytest.mark.slow
def test_pairs_of_photos_share_one_backbone(mill, tmp_path):
    result = mill.run(pairs(tmp_path / "s", 160)[0], source__read=PAIRS)
    fresh, labels = pairs(tmp_path / "new", 30, seed=1, labelled=False)
    assert [one["class"] for one in mill.predict(fresh)["predictions"]] == labels
    assert set(keras.saving.load_model(result["model"]).input) == {"left", "right"}
    assert mill.train()["embedded"] == 0


OWN = """
import keras

def build(data):
    assert sorted(data.inputs) == {names}, data.inputs
    parts = [keras.layers.Flatten()(keras.ops.cast(one, "float32")) / 255 for one in data.inputs.values()]
    return keras.Model(data.inputs, keras.layers.Dense(data.outputs)(keras.layers.Concatenate()(parts)))
"""


@pytest.mark.slow
def test_a_users_function_gets_every_named_input(mill, tmp_path):
    write(tmp_path / "of_pairs.py", OWN.format(names=["left", "right"]))
    write(tmp_path / "of_doses.py", OWN.format(names=["dose", "image"]))
    quick = {"train__epochs": 1, "train__image_size": 8, "code_dir": str(tmp_path)}
    result = mill.run(pairs(tmp_path / "s", 30)[0], source__read=PAIRS, train__model="of_pairs:build", **quick)
    assert keras.saving.load_model(result["model"]).input["left"].shape == (None, 8, 8, 3)
    assert mill.predict(pairs(tmp_path / "new", 5, 1, labelled=False)[0])["count"] == 5
    source, _ = files_with_columns(tmp_path / "t", 30)
    result = mill.run(source, name="e", train__model="of_doses:build", train__include=["dose"], **quick)
    assert mill.predict(source, model="e")["count"] == 30


def test_a_column_that_is_not_there_is_refused_by_name(mill, tmp_path):
    with pytest.raises(ConfigError, match="train.include.*no column 'does'.*dose, shelf"):
        mill.run(files_with_columns(tmp_path / "s", 20)[0], train__include=["does"])


@pytest.mark.slow
def test_a_column_of_the_paths_is_found_in_input_that_has_no_class_folders(mill, tmp_path):
    rng = np.random.default_rng(0)
    for at in range(150):
        site = ["north", "south", "east"][at % 3]
        write(tmp_path / "s" / site / ("ill" if (site == "east") ^ (at < 3) else "well") / f"{at}.png", picture(rng))
    mill.run(tmp_path / "s", source__read=[{"files": "{site}/{label}/*.png", "as": "image"}], train__include=["site"])
    for site in ("east", "north"):
        write(tmp_path / "new" / site / "x.png", picture(rng))
    assert [one["class"] for one in mill.predict(tmp_path / "new")["predictions"]] == ["ill", "well"]


@pytest.mark.slow
def test_no_file_is_passed_over_and_no_name_of_a_file_is_read_as_a_text(mill, tmp_path):
    source, _ = files_with_columns(tmp_path / "s", 40, "txt")
    plain = mill.run(source, train__model="text")["run"]
    with_dose = mill.train(train__model="text", train__include=["dose"])["run"]
    fresh, _ = files_with_columns(tmp_path / "new", 6, "txt", seed=1, labelled=False)
    write(fresh / "files" / "unlisted.txt", "one two")
    assert "unlisted.txt" in str(mill.predict(fresh, model=plain)["predictions"])
    [reject] = mill.predict(fresh, model=with_dose)["rejected"]
    assert reject["source"].endswith("unlisted.txt") and "in no row" in reject["reason"]
    assert all(Path(one["source"]).exists() for one in mill.predict(fresh / "rows.csv", model=plain)["predictions"])
    elsewhere = write(tmp_path / "elsewhere" / "rows.csv", (fresh / "rows.csv").read_text())
    for run in (plain, with_dose):
        with pytest.raises(DataError, match="file in .* holds names of files"):
            mill.predict(elsewhere, model=run)
