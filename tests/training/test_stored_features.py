"""Runs on photos, whose heads learn from stored features."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from support.backbones import tiny_dinov2, tiny_resnet
from support.data import write, write_photos

from shardmill.errors import TrainingError
from shardmill.features.backbone import BackboneEmbedder
from shardmill.feed.feed import Feed
from shardmill.models.networks.vit import transformer_features
from shardmill.models.specs import backbones
from shardmill.storage.gc import collect
from shardmill.storage.store import Store
from shardmill.training import trainer
from shardmill.training.backends.registry import backend_of
from shardmill.training.files.saving import SavedKeras
from shardmill.training.plan import choices
from shardmill.training.scoring.stored_features import usual_features

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def default(tmp_path, monkeypatch):
    """A tiny backbone stands in for the default one."""
    monkeypatch.setattr(backbones, "DEFAULT_BACKBONE", str(tiny_dinov2(tmp_path / "dino")))
    return backbones.DEFAULT_BACKBONE


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "p", range(20), size=(66, 70))


def used(result):
    return json.loads(Path(result["config"]).read_text())["train"]


def weights(result):
    return keras.saving.load_model(result["model"]).get_weights()


def killed(mill, monkeypatch, step, **settings):
    """Leave a run with a checkpoint at that step."""
    save = trainer.save_checkpoint

    def save_and_die(claim, checkpoint):
        if checkpoint.state.step == step:
            save(claim, checkpoint)
            raise TrainingError("Killed.")

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="Killed"):
        patch.setattr(trainer, "save_checkpoint", save_and_die)
        mill.train(**settings)


@pytest.mark.slow
def test_the_whole_network_is_published_and_a_retrain_embeds_only_new_photos(mill, photos, default, monkeypatch):
    write_photos(photos, range(30, 40), ["red"], looks_like="green", size=(66, 70))
    first = mill.run(photos)
    assert (first["architecture"], first["embedded"], used(first)["image_size"]) == (default, 50, 36)
    assert first["metrics"]["test"]["accuracy"] >= 0.6
    ((images, labels),) = mill.open().batches("test", image_size=36)
    np.save("images.npy", images)
    script = (
        "import sys; sys.modules['shardmill'] = None; import keras, numpy as np; "
        f"np.save('found.npy', keras.saving.load_model({first['model']!r})(np.load('images.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    loss = -np.log(np.load("found.npy")[np.arange(len(labels)), labels]).mean()
    assert first["metrics"]["test"]["loss"] == pytest.approx(loss, abs=1e-4)

    write_photos(photos, [50], size=(66, 70))
    (photos / "red/30.png").rename(photos / "green/30.png")
    seen, embed = [], BackboneEmbedder.features
    monkeypatch.setattr(BackboneEmbedder, "features", lambda self, x: seen.append(len(x)) or embed(self, x))
    monkeypatch.delattr(Feed, "batches")  # No photo goes through a whole network, for the verdict either.
    again = mill.retrain(photos)
    assert (again["train"]["embedded"], again["verdict"]["against"]) == (2, first["run"])
    assert sum(seen) == 2


@pytest.mark.slow
def test_a_stored_split_is_labelled_from_its_features_as_its_files_are(mill, photos, default, monkeypatch):
    mill.run(photos, train__epochs=1)
    of_files = {found["source"]: found["probabilities"] for found in mill.predict(photos)["predictions"]}
    monkeypatch.delattr(SavedKeras, "model")
    stored = mill.predict(split="train")["predictions"]
    assert len(stored) == 32
    for found in stored:
        assert found["probabilities"] == pytest.approx(of_files[str(photos / found["source"])], abs=1e-4)


@pytest.mark.slow
def test_features_go_by_weights_and_size_and_gc_keeps_those_of_kept_runs(mill, tmp_path, photos, default):
    mill.run(photos, train__epochs=1)
    copy = shutil.copytree(default, tmp_path / "copy")
    assert mill.train(train__model=str(copy), train__epochs=1)["embedded"] == 0
    assert mill.train(train__model=str(tiny_dinov2(copy, seed=1)), train__epochs=1)["embedded"] == 40
    warm = mill.retrain(photos, train__image_size=20, train__epochs=1, retrain__warm_start=True, retrain__floor=2)
    assert warm["train"]["embedded"] == 40
    assert "positions of another image size" in " ".join(warm["train"]["notes"])
    collect(Store(mill.store).dataset("d"), 1, dry_run=False)
    assert len({file.parent for file in Path(mill.store).glob("datasets/d/features/*/*")}) == 2
    assert mill.train(train__epochs=1)["embedded"] == 0


@pytest.mark.slow
def test_a_datasets_usual_features_are_shared_with_its_runs(mill, photos, default):
    def usual():
        dataset, manifest = Store(mill.store).version("d")
        store = usual_features(dataset, manifest, backend_of(mill.config().train))
        found = [rows for split in manifest.splits for rows in store.stream(split)]
        return store.embedded, np.concatenate(found)

    mill.ingest(photos)
    assert (usual()[0], mill.train(train__epochs=1)["embedded"]) == (40, 0)
    mill.ingest(write_photos(photos, [50], size=(66, 70)))
    count, by_the_promoted_model = usual()
    shutil.rmtree(Path(mill.store) / "datasets/d/features")
    shutil.rmtree(Path(mill.store) / "datasets/d/promotions")
    assert count == 2
    np.testing.assert_allclose(by_the_promoted_model, usual()[1], atol=1e-5)


@pytest.mark.slow
def test_a_dataset_keeps_the_architecture_and_size_of_its_promoted_model(mill, tmp_path, photos, default):
    resnet = str(tiny_resnet(tmp_path / "resnet"))
    mill.run(photos, train__model=resnet, train__image_size=32, train__epochs=1)
    result = mill.retrain(write_photos(photos, [50], size=(66, 70)), train__epochs=1)
    kept = result["train"]
    assert (kept["architecture"], used(kept)["image_size"], kept["embedded"]) == (resnet, 32, 2)
    assert result["inherited"]["settings"]["train.model"] == resnet
    changed = mill.train(train__model=default, train__epochs=1)
    assert (changed["architecture"], used(changed)["image_size"]) == (default, 36)


def test_a_gpu_gets_larger_images_but_a_resumed_run_keeps_its_own(mill, photos, default):
    mill.ingest(photos)
    arguments = (*Store(mill.store).version("d"), mill.config().train)
    begun = trainer.TrainingState(model=default, image_size=36)
    assert choices.settled_setup(*arguments, on_gpu=True).image_size == 224
    assert choices.settled_setup(*arguments, on_gpu=True, resumed=begun).image_size == 36


@pytest.mark.parametrize("settings", [{}, {"train__unfreeze": 1}], ids=["head", "unfrozen"])
@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_an_undisturbed_one(mill, photos, default, monkeypatch, caplog, settings):
    settings = settings | {"train__epochs": 2, "train__checkpoint_seconds": 0}
    mill.ingest(photos, split__validation=0)
    killed(mill, monkeypatch, 3, **settings)
    with caplog.at_level("INFO", "shardmill"):
        resumed = mill.train(**settings)
    assert (resumed["embedded"], "Resuming at step 3" in caplog.text) == (0, True)
    np.testing.assert_equal(weights(resumed), weights(mill.train(**settings)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "tuned"),
    [
        ({"train__augment": ["flip"]}, set()),
        ({"train__unfreeze": 1, "train__mixed_precision": True}, {"norm1", "attention", "norm2", "widen", "narrow"}),
    ],
    ids=["augmented", "unfrozen"],
)
def test_epochs_through_the_backbone_start_from_the_fitted_head(mill, photos, default, settings, tuned):
    result = mill.run(photos, train__epochs=1, train__learning_rate=0.02, **settings)
    assert Store(mill.store).run("d")[1].history[0]["loss"] < 0.1  # A new head starts at 0.69.
    model = keras.saving.load_model(result["model"]).layers[-1]  # Behind the layers that scale.
    image = keras.Input((36, 36, 3), dtype="uint8")
    published = keras.Model(image, transformer_features(default, image))
    changed = {
        layer.name
        for layer in published.layers
        if layer.weights
        and not all(map(np.array_equal, layer.get_weights(), model.get_layer(layer.name).get_weights()))
    }
    assert changed == {f"block1_{name}" for name in tuned}
    ((images, labels),) = mill.open().batches("test", image_size=36)
    loss = -np.log(np.asarray(model(images))[np.arange(len(labels)), labels]).mean()
    assert result["metrics"]["test"]["loss"] == pytest.approx(loss, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "red", "green"), [("regression", 100.5, 200.5), ("multilabel", "a|b", "c")])
def test_numbers_and_tags_are_learnt_too(mill, photos, default, task, red, green):
    rows = [f"{name}/{number}.png,{label}" for name, label in (("red", red), ("green", green)) for number in range(20)]
    write(photos / "labels.csv", "\n".join(["file,label", *rows]))
    result = mill.run(
        photos, source__task=task, source__labels="labels.csv", train__learning_rate=0.02, train__mixed_precision=True
    )
    assert result["metrics"]["test"]["loss"] < result["metrics"]["baseline"]["loss"] / 4
    assert "train.mixed_precision has no effect" in " ".join(result["notes"])
