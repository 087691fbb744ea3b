"""Each backbone against its publisher's own library, and the refusal of those that would come out otherwise."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file, save_file
from support.backbones import tiny_dinov2
from support.data import REAL, read_idx, write
from support.servers import ROOT

from shardmill.errors import ConfigError
from shardmill.models.networks.resnet import PretrainedResNet, fetch_backbone
from shardmill.models.networks.vit import PretrainedTransformer, transformer_features
from shardmill.schema.features import Layout


def photos(side):
    """Three real photos, or where those are absent, three images of the bundled sample in false colours."""
    files = sorted((REAL / "flowers").glob("*/*.jpg"))[::200]
    sample = read_idx(ROOT / "src/shardmill/sample/fashion-sample", "t10k")[0][:9].reshape(3, 3, 28, 28)
    images = [*map(Image.open, files)] or [Image.fromarray(planes.transpose(1, 2, 0)) for planes in sample]
    return np.stack([ImageOps.fit(image.convert("RGB"), (side, side)) for image in images])


def rebuilt_features(name, images):
    layout = Layout.model_construct(kind="image", task="classification")
    card = SimpleNamespace(backbone=name, image_shape=images.shape[1:], layout=layout, classes=("a", "b"))
    network = PretrainedResNet if "resne" in os.path.basename(name) else PretrainedTransformer
    return keras.Model(*network(card).trunk()).predict_on_batch(images)


@pytest.mark.slow
def test_each_backbone_gives_its_publishers_features(tmp_path, needs):
    libraries = [ROOT / ".tools/publishers", ROOT / ".tools/torch"]
    needs((libraries[0] / "timm").exists() and (libraries[1] / "torch").exists(), "PyTorch with timm and transformers")
    cases = [
        ("facebook/dinov2-small", 126),
        ("facebook/dinov2-small", 224),
        ("google/vit-base-patch16-224", 224),
        ("google/vit-base-patch16-224", 126),  # No whole number of patches.
        ("timm/resnet18.a1_in1k", 224),
        ("timm/resnet50.a1_in1k", 126),
        # With random weights: the block of DINOv2's giant, with too few positions; and grouped convolutions.
        (str(tmp_path / "swiglu"), 126),
        (str(tmp_path / "resnext50_32x4d"), 126),
    ]
    for side in (126, 224):
        np.save(tmp_path / f"{side}.npy", photos(side))
    done = subprocess.run(
        [sys.executable, "-P", ROOT / "tests/support/publishers.py", tmp_path, *(f"{n}:{side}" for n, side in cases)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for number, (name, side) in enumerate(cases):
        theirs, ours = np.load(tmp_path / f"{number}-features.npy"), rebuilt_features(name, photos(side))
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), err_msg=f"{name} at {side}")


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"architecture": "resnetaa50"}, "resnetaa50"),
        ({"architecture": "resnetblur50"}, "resnetblur50"),
        ({"architecture": "resnet50d"}, "resnet50d"),
        ({"architecture": "resnet50", "model_args": {"act_layer": "silu"}}, "act_layer"),
    ],
)
def test_a_resnet_that_is_not_plain_is_refused_by_name(tmp_path, config, named):
    with pytest.raises(ConfigError, match=f"cannot be rebuilt exactly.*{named}"):
        fetch_backbone(str(write(tmp_path / "m/config.json", json.dumps(config)).parent))


def test_a_transformer_that_would_come_out_otherwise_is_refused(tmp_path):
    def refusal(folder, side=28):
        with pytest.raises(ConfigError) as raised:
            transformer_features(str(folder), keras.Input((side, side, 3), dtype="uint8"))
        return str(raised.value)

    assert "dinov2_with_registers" in refusal(tiny_dinov2(tmp_path / "a", model_type="dinov2_with_registers"))
    assert "hidden_act is relu" in refusal(tiny_dinov2(tmp_path / "b", hidden_act="relu"))
    assert "lacks the weight encoder.layer.2" in refusal(tiny_dinov2(tmp_path / "c", num_hidden_layers=3))
    folder = tiny_dinov2(tmp_path / "d")
    assert "needs 4 pixels" in refusal(folder, side=3)
    file = folder / "model.safetensors"
    save_file(load_file(file) | {"embeddings.register_tokens": np.zeros(4, np.float32)}, file)
    assert "unknown weight embeddings.register_tokens" in refusal(folder)
    bias, file = "encoder.layer.0.attention.attention.query.bias", tiny_dinov2(tmp_path / "e") / "model.safetensors"
    save_file({key: value for key, value in load_file(file).items() if key != bias}, file)
    assert f"lacks the weight {bias}" in refusal(file.parent)
    assert "unknown weight" in refusal(tiny_dinov2(tmp_path / "f", qkv_bias=False))
