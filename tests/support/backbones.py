"""A backbone that is small enough for quick tests."""

import json

import numpy as np
from safetensors.numpy import save_file

from support.data import write


def tiny_dinov2(folder, seed=0, **changes):
    """A folder like DINOv2's, with two blocks of random weights and patches of 4 pixels. `changes` go in its config."""
    rng, width = np.random.default_rng(seed), 16
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 17, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, 4, 4),
        "embeddings.patch_embeddings.projection.bias": (width,),
        "layernorm.weight": (width,),
        "layernorm.bias": (width,),
    }
    square = ("attention.attention.query", "attention.attention.key", "attention.attention.value")
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for name in (*square, "attention.output.dense", "mlp.fc1", "mlp.fc2"):
            shapes |= {f"{block}.{name}.weight": (width, width), f"{block}.{name}.bias": (width,)}
        for n in (1, 2):
            names = (f"norm{n}.weight", f"norm{n}.bias", f"layer_scale{n}.lambda1")
            shapes |= {f"{block}.{name}": (width,) for name in names}
    config = {"model_type": "dinov2", "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
    write(folder / "config.json", json.dumps(config | {"image_size": 16} | changes))
    write(folder / "preprocessor_config.json", json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    weights = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder
