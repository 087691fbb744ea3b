import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support.data import FASHION, REAL, numbered_images, write, write_idx, write_photos
from support.servers import ROOT

from shardmill.errors import DataError, TrainingError
from shardmill.runs import jobs
from shardmill.runs.retrain import retrain
from shardmill.runs.train import pipeline
from shardmill.storage.store import Store
from shardmill.training.augment import augmented
from shardmill.training.devices import has_nvidia_card


def run(mill, source, **settings):
    return pipeline(mill.config(source, **settings), mill.runner)["train"]


def predict(mill, *inputs):
    shelf, found = Store(mill.store).run("d")
    return mill.runner.with_tensorflow("Predict", jobs.predict, shelf, found.run, list(map(str, inputs)), mill.config())


def test_a_run_keeps_its_files_and_predict_gives_its_test_accuracy(mill, tmp_path):
    write_photos(tmp_path / "p/train", range(30))
    write_photos(write_photos(tmp_path / "p/test", range(30, 34)), [40], ["red"], looks_like="green")
    result = run(mill, tmp_path / "p", train__epochs=12)
    assert (result["architecture"], result["promoted"]) == ("cnn", True)
    folder = Path(result["model"]).parent
    assert json.loads((folder / "config.json").read_text())["train"]["augment"] == ["crop"]
    assert len(list(folder.glob("tensorboard/*/events.out.tfevents.*"))) == 2
    report = Path(result["report"]).read_text()
    assert all(words in report for words in ("Learning curves", "Confusion matrix", "Class counts", "test/red/40.png"))
    found = predict(mill, tmp_path / "p/test", write(tmp_path / "bad.jpg", "no"))
    right = [Path(one["source"]).parent.name == one["class"] for one in found["predictions"]]
    assert np.mean(right) == result["metrics"]["test"]["accuracy"] == 8 / 9
    assert found["rejected"] == [{"source": str(tmp_path / "bad.jpg"), "reason": "not a known image format"}]
    served = tf.saved_model.load(result["saved_model"]).signatures["serving_default"]
    images = np.stack([Image.open(tmp_path / f"p/test/{name}/30.png") for name in ("red", "green")])
    assert served(image=tf.constant(images))["class_name"].numpy().tolist() == [b"red", b"green"]


def test_a_table_model_leaves_out_ids_and_loads_without_shardmill(mill, tmp_path):
    rows = [
        f"{n + 1000},{n * 37 % 101 if n % 9 else ''},{'uv'[n % 2]},{n * 37 % 101 + 500 * (n % 2) + 0.5}"
        for n in range(300)
    ]
    result = run(
        mill, write(tmp_path / "t.csv", "\n".join(["id,size (m/s),kind,y", *rows])), source__label="y", train__epochs=20
    )
    assert result["metrics"]["test"]["rmse"] < result["metrics"]["baseline"]["rmse"] / 5
    assert "id (an id)" in " ".join(result["notes"])
    values = [
        one["value"]
        for one in predict(mill, write(tmp_path / "n.csv", "Kind;size (m/s)\nv;50,0\nunseen;\n"))["predictions"]
    ]
    assert abs(values[0] - 550) < 50
    assert np.isfinite(values[1])
    with pytest.raises(DataError, match="missing.*kind"):
        predict(mill, write(tmp_path / "m.csv", "size (m/s),z\n1,a\n"))
    script = (
        "import sys; sys.modules['shardmill'] = None; import keras, tensorflow as tf; row = {'size (m/s)': [50.0], "
        "'size (m/s)/missing': [False], 'kind': ['v']}; "
        f"model = keras.saving.load_model({result['model']!r}); "
        f"print(float(model({{k: tf.constant(v) for k, v in row.items()}})[0, 0]))"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(values[0], abs=0.01)


def test_texts_train_with_fewer_records_than_a_batch_and_no_other_split(mill, tmp_path):
    for number in range(6):
        write(tmp_path / f"t/good/{number}.txt", f"A fine, lovely film {number}")
        write(tmp_path / f"t/bad/{number}.txt", f"A dull, awful film {number}")
    result = run(mill, tmp_path / "t", split__validation=0, split__test=0)
    assert result["metrics"] == {}
    assert "no test split" in " ".join(result["notes"])
    assert predict(mill, write(tmp_path / "new.txt", "Simply LOVELY and fine!"))["predictions"][0]["class"] == "good"


def test_a_users_model_trains_in_mixed_precision_under_xla(mill, tmp_path):
    source = write_idx(tmp_path / "i", *numbered_images(400, 2))
    options = {"train__mixed_precision": True, "train__xla": True, "train__class_weights": "balanced"}
    result = run(mill, source, train__model="wide_model:build", code_dir=str(ROOT / "examples"), **options)
    assert result["metrics"]["test"]["accuracy"] > 0.9
    assert {"It trains in mixed_bfloat16.", "XLA compiled the training step."} <= set(result["notes"])


def test_failures_are_explained_and_publish_no_model(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(10))
    with pytest.raises(TrainingError, match="NaN"):
        run(mill, source, train__learning_rate=1e38)
    with pytest.raises(TrainingError, match="cannot be had.*--model cnn"):
        run(mill, source, train__model=str(source))
    assert not list(tmp_path.rglob("*.keras"))


@pytest.mark.gpu
def test_a_gpu_trains_where_there_is_one_and_else_nothing_is_converted(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(30))
    if tf.config.list_physical_devices("GPU"):
        assert "GPU" in run(mill, source, train__device="gpu")["device"]
        return
    with pytest.raises(TrainingError, match="gpu extra"):
        run(mill, source, train__device="gpu")
    assert not (tmp_path / "store").exists()
    write(tmp_path / "pci/0/vendor", "0x10de\n")
    assert has_nvidia_card(write(tmp_path / "pci/0/class", "0x030200\n").parents[1])


def test_augmentation_follows_the_seed_and_the_step():
    images = tf.constant(np.random.default_rng(0).integers(0, 256, (16, 20, 20, 3), dtype=np.uint8))
    one, same, other = (
        augmented(images, ["crop", "flip", "colour"], 1, tf.constant(step)).numpy() for step in (5, 5, 6)
    )
    assert (one == same).all()
    assert (one != other).any()


def test_retrain_promotes_a_new_class_and_refuses_wrong_labels(mill, tmp_path):
    def again(**settings):
        return retrain(
            mill.config(tmp_path / "p", train__model="softmax", train__batch_size=8, **settings), mill.runner
        )

    write_photos(tmp_path / "p", range(30))
    first = again()
    assert (first["promoted"], again()["train"]) == (True, None)
    write_photos(tmp_path / "p", range(30), ["blue"])
    assert again(retrain__min_new_records=31)["train"] is None
    second = again(retrain__warm_start=True)
    assert (second["promoted"], second["verdict"]["scores"]["test"]["promoted"]) == (True, 6 / 9)
    write_photos(tmp_path / "p", range(100, 250), ["red"], looks_like="green")
    third = again()
    assert (third["promoted"], "earlier test" in third["reason"]) == (False, True)
    mill.cli("promote", first["train"]["run"], "--direct")
    assert mill.cli("show", "d")["promoted"] == {
        "run": first["train"]["run"],
        "version": 1,
        "source": str(tmp_path / "p"),
    }


@pytest.mark.slow
def test_softmax_reaches_083_on_fashion_mnist(mill, needs):
    needs(FASHION.exists(), "Debian's dataset-fashion-mnist")
    assert run(mill, FASHION, train__model="softmax")["metrics"]["test"]["accuracy"] >= 0.83


@pytest.mark.slow
@pytest.mark.skipif(not REAL.exists(), reason="the real datasets are not here")
def test_fine_tuning_reaches_080_on_the_flowers(mill):
    assert run(mill, REAL / "flowers")["metrics"]["test"]["accuracy"] >= 0.8
