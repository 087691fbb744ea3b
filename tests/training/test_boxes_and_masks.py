"""Boxes and masks, from their files to a trained model and its answers on raw photos."""

import base64
import csv
import io
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support.annotations import CLASSES, scene, write_scenes
from support.data import REAL, write

from shardmill.errors import ConfigError
from shardmill.inference.mask_files import check_mask_folder, write_masks
from shardmill.inference.run_diff import diff_runs
from shardmill.storage.store import Store
from shardmill.targets.segmentation import Segmentation

SMALL_MODEL = """
import keras

def build(description):
    x = keras.layers.Rescaling(1 / 255)(description.inputs)
    for stride in (2, 2, 1, 1, 1) if description.task == "detection" else (1,):
        x = keras.layers.Conv2D(16, 3, stride, padding="same")(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.8)(x))
    return keras.Model(description.inputs, keras.layers.Conv2D(description.outputs, 1)(x))

def flat(description):
    x = keras.layers.Flatten()(keras.layers.Rescaling(1)(description.inputs))
    return keras.Model(description.inputs, keras.layers.Dense(description.outputs)(x))
"""
OWN = {"train__model": "small:build", "train__batch_size": 8, "train__learning_rate": 0.01, "train__image_size": 64}


@pytest.fixture
def own(tmp_path):
    write(tmp_path / "small.py", SMALL_MODEL)
    return OWN | {"code_dir": str(tmp_path)}


@pytest.fixture
def photo(tmp_path):
    """A scene that no model has seen, five times as large as those that it has, and stored on its side."""
    picture, mask, boxes = scene(999, size=(96, 64))
    large, turn = picture.resize((480, 320), Image.Resampling.NEAREST), Image.Exif()
    turn[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "new.jpg", quality=95, subsampling=0, exif=turn)
    return tmp_path / "new.jpg", np.asarray(mask).repeat(5, 0).repeat(5, 1), boxes


def served(result, canvases):
    import tensorflow as tf

    model = tf.saved_model.load(str(Path(result["model"]).with_name("saved_model")))
    return {name: value.numpy() for name, value in model.signatures["serving_default"](image=canvases).items()}


def from_bytes(result, path):
    import tensorflow as tf

    answer = tf.saved_model.load(result["saved_model"]).signatures["from_bytes"](image=tf.constant([path.read_bytes()]))
    return {name: value.numpy() for name, value in answer.items()}


@pytest.mark.slow
def test_a_detector_finds_boxes_in_the_pixels_of_a_large_turned_photo(mill, tmp_path, own, photo):
    source = write_scenes(tmp_path / "scenes", "coco", range(120))
    result = mill.run(source, image__size=56, train__epochs=25, retrain__slices=["class"], **own)
    assert result["metrics"]["test"]["map50"] > 0.9 > 0.3 > result["metrics"]["baseline"]["map50"]
    low, high = result["intervals"]["test"]["map"]
    assert low < result["metrics"]["test"]["map"] < high
    assert "Scores by slice" in Path(result["report"]).read_text()

    path, _, boxes = photo
    (found,) = mill.predict(path)["predictions"]
    assert (found["width"], found["height"]) == (480, 320)
    for name, *edges in boxes:
        box = next(box for box in found["boxes"] if box["label"] == name)
        assert [box[key] / 5 for key in ("xmin", "ymin", "xmax", "ymax")] == pytest.approx(edges, abs=4)

    answer = from_bytes(result, path)
    for box in found["boxes"]:
        corners = answer["boxes"][0, answer["class_names"][0] == box["label"].encode()] * [320, 480, 320, 480]
        assert np.abs(corners - [box[key] for key in ("ymin", "xmin", "ymax", "xmax")]).max(axis=1).min() < 3

    command = [*mill.command("predict", "d", path, "--threshold", 1, "--format", "csv")[:-1]]
    rows = list(csv.reader(subprocess.run(command, capture_output=True, text=True).stdout.splitlines()))
    assert rows == [
        ["source", "label", "probability", "xmin", "ymin", "xmax", "ymax", "id"],
        [str(path), *[""] * 6, "new"],
    ]

    import keras

    shape = keras.saving.load_model(result["model"]).input_shape[1:3]
    canvases, labels = next(mill.open().feed("test", 1, image_size=shape).as_numpy_iterator())
    answer = served(result, canvases)
    for corners, label in zip(labels["boxes"][0], labels["labels"][0], strict=True):
        place = answer["class_names"][0].tolist().index(CLASSES[label].encode())
        assert answer["boxes"][0, place] == pytest.approx(corners, abs=0.06)


@pytest.mark.slow
def test_a_segmenter_answers_at_the_size_of_a_large_turned_photo(mill, tmp_path, own, photo):
    source = write_scenes(tmp_path / "scenes", "masks", range(60))
    settings = own | {"image__size": 56, "retrain__slices": ["class"]}
    first = mill.retrain(source, train__epochs=10, **settings)
    assert first["promoted"]
    assert first["train"]["metrics"]["test"]["mean_iou"] > 0.7 > 0.3 > first["train"]["metrics"]["baseline"]["mean_iou"]

    path, mask, _ = photo
    (found,) = mill.cli("predict", "d", path, "--masks", tmp_path / "out")["predictions"]
    assert found["mask_file"] == str(tmp_path / "out/new.png")
    given = np.asarray(Image.open(found["mask_file"]))
    assert given.shape == mask.shape
    assert min((given[mask == at] == at).mean() for at in range(4)) > 0.8
    [png] = from_bytes(first["train"], path)["mask_bytes"]
    assert (np.asarray(Image.open(io.BytesIO(png))) == given).mean() > 0.98

    untrained = settings | {"train__epochs": 1, "train__learning_rate": 1e-6, "train__image_size": 96}
    write_scenes(source, "masks", range(60, 64))
    second = mill.retrain(source, **untrained)
    assert not second["promoted"]
    assert "Worse on the test records: mean_iou" in second["reason"]
    assert {found["value"] for found in second["verdict"]["slices"]} == {"0", "1", "2", "3"}
    store = Store(mill.store)
    found = diff_runs(store.run("d"), store.run(second["train"]["run"]), mill.config(**own))
    assert found["disagreements"]["count"] == found["disagreements"]["records"]


@pytest.mark.parametrize(("format", "task"), [("yolo", "detection"), ("masks", "segmentation")])
def test_a_model_that_cannot_say_where_is_refused(mill, tmp_path, own, format, task):
    mill.ingest(write_scenes(tmp_path / "scenes", format, range(10)))
    with pytest.raises(ConfigError, match=f"cnn cannot learn {task}.*a ResNet such as"):
        mill.train(train__model="cnn")
    with pytest.raises(ConfigError, match=r"small:flat gives outputs of shape \(\d,\), and needs"):
        mill.train(**own | {"train__model": "small:flat"})


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_channel_that_is_enlarged_last_goes_through_one_sigmoid(activation):
    import keras

    from shardmill.models.objectives.masks import PixelCrossEntropy

    card = SimpleNamespace(layout=SimpleNamespace(task="segmentation"), classes=("a", "b"), image_shape=(4, 4, 1))
    scores = keras.layers.Conv2D(1, 1, 2, activation=activation, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((4, 4, 1)), scores, keras.layers.UpSampling2D()])
    images = np.full((1, 4, 4, 1), -np.log(3), np.float32)
    adapted = PixelCrossEntropy(card).adapted(model, np.asarray(model(images)))
    assert np.asarray(adapted(images))[0, 0, 0] == pytest.approx([0.75, 0.25])


def test_masks_are_named_as_their_photos_and_replace_nothing(tmp_path):
    sources = ["/in/a/x.jpg", "/in/b/x.jpg", "/in/b/y.jpg", "/in/b/y.png", "/in/../t.parquet:7", "/in/a/x.jpg"]
    predictions = [{"source": source, "mask": base64.b64encode(source.encode()).decode()} for source in sources]
    predictions = list(write_masks(predictions, str(tmp_path)))
    names = [Path(found["mask_file"]).relative_to(tmp_path).as_posix() for found in predictions]
    assert names == ["a/x.jpg.png", "b/x.png", "b/y.jpg.png", "b/y.png.png", "t.parquet:7.png", "a/x.jpg_2.png"]
    assert [Path(found["mask_file"]).read_text() for found in predictions] == sources
    with pytest.raises(ConfigError, match="no empty folder"):
        check_mask_folder(str(tmp_path), Segmentation(), "a-run")


@pytest.mark.slow
@pytest.mark.skipif(not REAL.exists(), reason="the real datasets are not here")
@pytest.mark.parametrize(
    ("folder", "epochs", "split", "metric", "floor"),
    [("blood-cells", 8, "test", "map50", 0.70), ("streets", 6, "validation", "mean_iou", 0.45)],
)
def test_the_default_models_reach_their_floors_in_a_third_of_their_epochs(mill, folder, epochs, split, metric, floor):
    assert mill.run(REAL / folder, train__epochs=epochs)["metrics"][split][metric] >= floor
