"""The models with a backbone, trained through JAX. This process scores them again, through TensorFlow."""

import shutil

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file
from support.annotations import write_scenes
from support.backbones import tiny_dinov2, tiny_resnet
from support.data import write_photos

from shardmill.storage.store import Store
from shardmill.training.scoring.scorer import predictions_of_run

pytestmark = pytest.mark.slow
JAX = {"train__backend": "jax", "train__device": "cpu", "train__batch_size": 8, "train__augment": []}


@pytest.fixture(autouse=True)
def without_export(with_jax, monkeypatch):
    monkeypatch.setattr("shardmill.training.runs.is_installed", lambda backend: False)  # It is most of a run's time.


def losses(mill, result):
    return [epoch["loss"] for epoch in Store(mill.store).dataset("d").run(result["run"]).history]


def assert_tensorflow_scores_alike(mill, result, metric):
    dataset, manifest = Store(mill.store).version("d")
    scores = predictions_of_run(dataset, result["run"], manifest, "test", mill.config()).scores((metric,))
    assert scores[metric] == pytest.approx(result["metrics"]["test"][metric], abs=5e-3)


def test_a_head_learns_from_stored_features(mill, tmp_path):
    photos, backbone = write_photos(tmp_path / "p", range(20), size=(66, 70)), str(tiny_dinov2(tmp_path / "dino"))
    result = mill.run(photos, train__model=backbone, **JAX)
    assert (result["embedded"], result["metrics"]["test"]["accuracy"]) == (40, 1)
    shutil.rmtree(tmp_path / "store/datasets/d/features")
    assert_tensorflow_scores_alike(mill, result, "loss")


def test_a_segmenter_learns(mill, tmp_path):
    source, backbone = write_scenes(tmp_path / "s", "masks", range(40)), str(tiny_resnet(tmp_path / "resnet", 4))
    result = mill.run(source, train__model=backbone, train__image_size=64, train__epochs=10, **JAX)
    assert losses(mill, result)[-1] < losses(mill, result)[0] / 2
    assert_tensorflow_scores_alike(mill, result, "mean_iou")


def test_a_detector_tunes_its_last_convolution_and_a_warm_start_goes_on_from_there(mill, tmp_path):
    source, backbone = write_scenes(tmp_path / "s", "coco", range(40)), tiny_resnet(tmp_path / "resnet", 4)
    settings = JAX | {"train__model": str(backbone), "train__image_size": 64}
    first = mill.retrain(source, train__epochs=20, train__unfreeze=1, retrain__floor=0, **settings)["train"]
    assert_tensorflow_scores_alike(mill, first, "map50")
    published = [
        kernel.transpose(2, 3, 1, 0)
        for kernel in load_file(backbone / "model.safetensors").values()
        if kernel.ndim == 4
    ]
    trained = keras.saving.load_model(first["model"]).get_weights()
    assert sum(not any(np.array_equal(kernel, one) for one in trained) for kernel in published) == 1

    write_scenes(source, "coco", range(48))
    warm = mill.retrain(source, train__epochs=1, retrain__warm_start=True, **settings)["train"]
    assert f"It starts from the weights of {first['run']}." in warm["notes"]
    assert losses(mill, warm)[0] < (losses(mill, first)[0] + losses(mill, first)[-1]) / 2
