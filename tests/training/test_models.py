import csv
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import load_file
from support.backbones import tiny_resnet
from support.data import numbered_images, write, write_idx, write_photos
from support.servers import ROOT

from shardmill.errors import DataError, TrainingError


@pytest.mark.whole_runs
def test_a_run_keeps_its_files_and_predict_gives_its_test_accuracy(mill, tmp_path):
    write_photos(tmp_path / "p/train", range(30))
    write_photos(write_photos(tmp_path / "p/test", range(30, 34)), [40], ["red"], looks_like="green")
    result = mill.run(tmp_path / "p", train__epochs=12)
    assert (result["architecture"], result["promoted"]) == ("cnn", True)
    folder = Path(result["model"]).parent
    assert json.loads((folder / "config.json").read_text())["train"]["augment"] == ["crop"]
    assert len(list(folder.glob("tensorboard/*/events.out.tfevents.*"))) == 2
    report = Path(result["report"]).read_text()
    assert all(words in report for words in ("Learning curves", "Confusion matrix", "Class counts", "test/red/40.png"))
    found = mill.predict(tmp_path / "p/test", write(tmp_path / "bad.jpg", "no"))
    right = [Path(one["source"]).parent.name == one["class"] for one in found["predictions"]]
    assert np.mean(right) == result["metrics"]["test"]["accuracy"] == 8 / 9
    assert found["rejected"] == [{"source": str(tmp_path / "bad.jpg"), "reason": "not a known image format"}]
    served = tf.saved_model.load(result["saved_model"]).signatures["serving_default"]
    images = np.stack([Image.open(tmp_path / f"p/test/{name}/30.png") for name in ("red", "green")])
    assert served(image=tf.constant(images))["class_name"].numpy().tolist() == [b"red", b"green"]


@pytest.mark.slow
def test_a_table_model_leaves_out_ids_and_loads_without_shardmill(mill, tmp_path):
    rows = [
        f"{n + 1000},{n * 37 % 101 if n % 9 else ''},{'uv'[n % 2]},{n * 37 % 101 + 500 * (n % 2) + 0.5}"
        for n in range(300)
    ]
    result = mill.run(
        write(tmp_path / "t.csv", "\n".join(["id,size (m/s),kind,y", *rows])), source__label="y", train__epochs=20
    )
    assert result["metrics"]["test"]["rmse"] < result["metrics"]["baseline"]["rmse"] / 5
    assert "id (an id)" in " ".join(result["notes"])
    values = [
        one["value"]
        for one in mill.predict(write(tmp_path / "n.csv", "Kind;size (m/s)\nv;50,0\nunseen;\n"))["predictions"]
    ]
    assert abs(values[0] - 550) < 50
    assert np.isfinite(values[1])
    with pytest.raises(DataError, match="missing.*kind"):
        mill.predict(write(tmp_path / "m.csv", "size (m/s),z\n1,a\n"))
    script = (
        "import sys; sys.modules['shardmill'] = None; import keras, tensorflow as tf; row = {'size (m/s)': [50.0], "
        "'size (m/s)/missing': [False], 'kind': ['v']}; "
        f"model = keras.saving.load_model({result['model']!r}); "
        f"print(float(model({{k: tf.constant(v) for k, v in row.items()}})[0, 0]))"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(values[0], abs=0.01)


@pytest.mark.slow
def test_texts_train_with_fewer_records_than_a_batch_and_no_other_split(mill, tmp_path):
    for number in range(6):
        write(tmp_path / f"t/good/{number}.txt", f"A fine, lovely film {number}")
        write(tmp_path / f"t/bad/{number}.txt", f"A dull, awful film {number}")
    result = mill.run(tmp_path / "t", split__validation=0, split__test=0)
    assert result["metrics"] == {}
    assert "no test split" in " ".join(result["notes"])
    assert mill.predict(write(tmp_path / "new.txt", "Simply LOVELY and fine!"))["predictions"][0]["class"] == "good"


@pytest.mark.slow
def test_a_users_model_trains_in_mixed_precision_under_xla(mill, tmp_path):
    source = write_idx(tmp_path / "i", *numbered_images(400, 2))
    options = {"train__mixed_precision": True, "train__xla": True, "train__class_weights": "balanced"}
    result = mill.run(source, train__model="wide_model:build", code_dir=str(ROOT / "examples"), **options)
    assert result["metrics"]["test"]["accuracy"] > 0.9
    assert {"It trains in mixed_bfloat16.", "XLA compiled the training step."} <= set(result["notes"])


def test_failures_are_explained_and_publish_no_model(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(10))
    with pytest.raises(TrainingError, match="NaN"):
        mill.run(source, train__learning_rate=1e38)
    with pytest.raises(TrainingError, match="cannot be had.*--model cnn"):
        mill.run(source, train__model=str(source))
    assert not list(tmp_path.rglob("*.keras"))


@pytest.mark.slow
def test_only_the_layers_that_the_user_unfreezes_are_tuned(mill, tmp_path):
    folder = tiny_resnet(tmp_path / "resnet")
    stored = load_file(folder / "model.safetensors")
    names = ["conv1", "layer1.0.conv1", "layer1.0.conv2", "layer2.0.conv1", "layer2.0.conv2", "layer2.0.downsample.0"]
    pretrained = [stored[f"{name}.weight"].transpose(2, 3, 1, 0) for name in names]
    source = write_photos(tmp_path / "p", range(20))
    result = mill.run(source, train__model=str(folder), train__unfreeze=2, train__epochs=4, split__validation=0)
    model = keras.saving.load_model(result["model"]).layers[-1]  # Behind the layers that scale.
    kernels = [layer.kernel.numpy() for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
    kept = [any(np.array_equal(kernel, given) for kernel in kernels) for given in pretrained]
    assert (kept[:4], kept[4:]) == ([True] * 4, [False] * 2)


def test_early_stopping_keeps_the_best_epoch(mill, tmp_path):
    rng = np.random.default_rng(0)  # Labels that cannot be learnt, so that validation only gets worse.
    source = write_idx(tmp_path / "i", rng.integers(0, 256, (200, 16, 16)), rng.integers(0, 2, 200))
    settings = {"train__model": "softmax", "train__learning_rate": 0.05, "split__validation": 0.3}
    result = mill.run(source, train__epochs=60, train__patience=3, **settings)
    history = json.loads(Path(result["model"]).with_name("run.json").read_text())["history"]
    assert result["best_epoch"] < result["epochs"] < 60
    losses = [epoch["validation_loss"] for epoch in history]
    assert (result["best_epoch"], result["metrics"]["validation"]["loss"] <= min(losses)) == (
        1 + np.argmin(losses),
        True,
    )


@pytest.mark.slow
def test_class_weights_move_the_guesses(mill, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal():.3f},{'rare' if number % 10 == 0 else 'common'}" for number in range(300)]
    source = write(tmp_path / "t.csv", "\n".join(["x,y", *rows]))
    result = mill.run(source, source__label="y", train__class_weights={"rare": 100}, split__validation=0)
    assert result["metrics"]["test"]["accuracy"] < 0.3 < result["metrics"]["baseline"]["accuracy"]


@pytest.mark.slow
def test_a_report_stays_readable_with_a_thousand_classes(mill, tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", images=rng.integers(0, 256, (3000, 4, 4), np.uint8), labels=np.arange(3000) % 1000)
    result = mill.run(tmp_path / "a.npz", train__model="softmax", train__epochs=1, split__test=0.33)
    report = Path(result["report"]).read_text()
    assert "The 25 most confused of 1,000 classes." in report
    assert "worst first" in report
    assert len(report) < 1_000_000


@pytest.mark.slow
def test_predictions_in_csv_keep_formulas_as_text(mill, tmp_path):
    rows = [f"{number % 2 + number / 1000},{['=1+1', '@SUM(A1)'][number % 2]}" for number in range(100)]
    mill.run(write(tmp_path / "t.csv", "\n".join(["x,y", *rows])), source__label="y")
    mill.cli("predict", "d", write(tmp_path / "n.csv", "x\n0.01\n1.01\n"), "--output", "out.csv")
    with open("out.csv", newline="") as file:
        assert [row["class"] for row in csv.DictReader(file)] == ["'=1+1", "'@SUM(A1)"]
