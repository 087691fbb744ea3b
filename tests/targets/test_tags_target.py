import csv
import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from sklearn import metrics
from support.data import encoded, write

from shardmill.cli.entry import shardmill as program
from shardmill.errors import ConfigError
from shardmill.targets.base import ScoredBatch
from shardmill.targets.tag_predictions import TagPredictions
from shardmill.targets.tags import Tags

WORDS = ["boat", "gull", "sea"]


def tags_of(n):
    return [word for at, word in enumerate(WORDS) if n >> at & 1]


def write_notes(path, count, more=()):
    rows = [{"note": f"we saw {' and '.join(tags_of(n))} on day {n}", "seen": tags_of(n)} for n in range(count)]
    return write(path, "\n".join(map(json.dumps, [*rows, *more])))


@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    labels = random.random((60, 5)) < [0.5, 0.3, 0.1, 0.8, 0]
    probabilities = (0.05 + 0.3 * labels + 0.6 * random.random(labels.shape)).round(1).clip(0.1, 0.9)  # With ties.
    weights, present = random.integers(1, 4, 60), labels.any(axis=0)
    found = {name: TagPredictions.of(labels, probabilities).score(name, weights) for name in Tags.metrics}
    true, scores = labels[:, present], probabilities[:, present]
    assert found == pytest.approx(
        {
            "average_precision": metrics.average_precision_score(true, scores, sample_weight=weights),
            "macro_f1": metrics.f1_score(true, scores > 0.5, average="macro", sample_weight=weights),
            "loss": metrics.log_loss(labels.ravel(), probabilities.ravel(), sample_weight=weights.repeat(5)),
        }
    )


def test_another_models_tags_are_matched_by_name():
    batch = ScoredBatch(np.array([[1, 0, 1]]), np.array([[0.2, 0.6, 0.9]]))
    found = Tags(WORDS).predictions([batch], SimpleNamespace(reference="d@2"), ("gull", "whale", "boat"))
    assert found.probabilities[0].tolist() == pytest.approx([0.9, 0.2, 0])


@pytest.mark.slow
def test_a_table_goes_from_lists_to_predicted_tags_and_a_verdict(mill, tmp_path, in_process):
    settings = {"train__epochs": 12, "retrain__slices": ["class"], "retrain__tolerance": "auto"}
    result = mill.run(write_notes(tmp_path / "t.jsonl", 160), source__label="seen", **settings)
    assert result["metrics"]["test"]["average_precision"] == result["metrics"]["test"]["macro_f1"] == 1
    inputs, labels = next(iter(mill.open().feed("test")))
    assert labels.dtype == tf.float32
    assert labels.numpy().tolist() == [[word.encode() in note for word in WORDS] for note in inputs["note"].numpy()]
    assert result["metrics"]["baseline"]["average_precision"] == pytest.approx(labels.numpy().mean())
    assert "Scores by tag" in Path(result["report"]).read_text()

    new = write_notes(tmp_path / "new.jsonl", 8)
    assert [sorted(one["tags"]) for one in mill.predict(new)["predictions"]] == [tags_of(n) for n in range(8)]
    printed = CliRunner().invoke(program, ["predict", "d", str(new), "--format", "csv", "--store", mill.store]).stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["tags"] for row in rows[:3]] == ["", "boat", "gull"]
    assert float(rows[1]["probabilities"]) > 0.5
    assert "no tags" in CliRunner().invoke(program, ["head", "d", "-n", "99", "--store", mill.store]).stdout
    served = tf.saved_model.load(result["saved_model"]).signatures["serving_default"]
    assert served(note=tf.constant(["we saw boat and sea on day"]))["tags"].numpy().tolist() == [[b"boat", b"", b"sea"]]

    whales = [{"note": f"we saw a whale on day {n}", "seen": ["a whale"]} for n in range(30)]
    assert mill.retrain(write_notes(tmp_path / "t.jsonl", 160, whales), **settings)["train"]["promoted"]


OWN = """
import keras

def ending(activation):
    def build(about):
        colours = keras.layers.GlobalAveragePooling2D()(keras.layers.Rescaling(1 / 32, -4)(about.inputs))
        return keras.Model(about.inputs, keras.layers.Dense(about.outputs, activation)(colours))
    return build

logits, sigmoid, softmax = map(ending, [None, "sigmoid", "softmax"])
"""


@pytest.fixture
def colours(tmp_path):
    """Images in which each tag is a colour channel."""
    for n in range(64):
        pixels = np.random.default_rng(n).integers(0, 50, (8, 8, 3)) + [200 * (n >> at & 1) for at in range(3)]
        write(tmp_path / f"s/pic{n}.png", encoded(pixels.astype(np.uint8)))
    write(tmp_path / "s/tags.csv", "image,tags\n" + "".join(f"pic{n}.png,{' '.join(tags_of(n))}\n" for n in range(64)))
    write(tmp_path / "own_tagger.py", OWN)
    return tmp_path / "s"


@pytest.mark.slow
@pytest.mark.parametrize("model", ["softmax", "own_tagger:logits", "own_tagger:sigmoid"])
def test_image_models_learn_tags(mill, colours, in_process, model):
    training = {"train__epochs": 5, "train__batch_size": 4, "train__learning_rate": 0.05, "retrain__metric": "loss"}
    mill.run(colours, source__task="multilabel", train__model=model, **training)
    [found] = mill.predict(colours / "pic5.png")["predictions"]
    assert sorted(found["tags"]) == ["boat", "sea"]
    assert found["probabilities"]["gull"] < 0.3 < 0.75 < found["probabilities"]["sea"] <= 1


def test_a_softmax_cannot_give_tags(mill, colours, in_process):
    with pytest.raises(ConfigError, match="ends in a softmax"):
        mill.run(colours, source__task="multilabel", train__model="own_tagger:softmax")
