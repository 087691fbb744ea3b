"""Backbones that are small enough for quick tests."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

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


def _save(folder, config, shapes, norms, seed):
    rng = np.random.default_rng(seed)
    shapes |= {key.replace(".weight", ".bias"): shape[:1] for key, shape in shapes.items() if "embed" not in key}
    weights = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    weights.pop("layers.0.self_attn.k_proj.bias", None)  # Whisper has none.
    for name in norms:
        weights |= {f"{name}.weight": np.ones(16, np.float32), f"{name}.bias": np.zeros(16, np.float32)}
    write(folder / "config.json", json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    return folder


def tiny_bert(folder, seed=0, **changes):
    """A folder like a BERT's, with one block of random weights, and a token for each letter."""
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    write(folder / "tokenizer.json", BertWordPieceTokenizer({one: at for at, one in enumerate(tokens)}).to_str())
    sizes, block = {"word": len(tokens), "position": 64, "token_type": 2}, "encoder.layer.0"
    shapes = {f"embeddings.{part}_embeddings.weight": (size, 16) for part, size in sizes.items()}
    parts = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    shapes |= {f"{block}.{part}.weight": (16, 16) for part in (*parts, "intermediate.dense", "output.dense")}
    norms = [f"{part}.LayerNorm" for part in ("embeddings", f"{block}.attention.output", f"{block}.output")]
    config = {"model_type": "bert", "num_hidden_layers": 1, "num_attention_heads": 2}
    return _save(folder, config | changes, shapes, norms, seed)


def tiny_whisper(folder):
    """A folder like Whisper's, with one block of random weights and ten bands."""
    write(folder / "preprocessor_config.json", json.dumps({"mel_filters": np.eye(10).repeat(21, 1)[:, :201].tolist()}))
    shapes = {"conv1.weight": (16, 10, 3), "conv2.weight": (16, 16, 3), "embed_positions.weight": (1500, 16)}
    parts = ["fc1", "fc2", *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out"))]
    shapes |= {f"layers.0.{part}.weight": (16, 16) for part in parts}
    norms = ["layer_norm", "layers.0.self_attn_layer_norm", "layers.0.final_layer_norm"]
    return _save(folder, {"model_type": "whisper", "encoder_layers": 1, "encoder_attention_heads": 2}, shapes, norms, 0)


def tiny_resnet(folder, stages=2):
    """A folder like a timm model's: a stem and a block for each stage, with random weights."""
    rng, weights = np.random.default_rng(0), {}
    shapes = {"": {"conv1": (8, 3, 7)}, "layer1.0.": {"conv1": (8, 8, 3), "conv2": (8, 8, 3)}}
    for stage in range(2, stages + 1):
        width = 8 if stage == 2 else 16
        shapes[f"layer{stage}.0."] = {"conv1": (16, width, 3), "conv2": (16, 16, 3), "downsample.0": (16, width, 1)}
    for block, convolutions in shapes.items():
        for name, (filters, inputs, side) in convolutions.items():
            weights[f"{block}{name}.weight"] = rng.normal(0, 0.1, (filters, inputs, side, side)).astype(np.float32)
            norm = block + name.replace("conv", "bn").replace(".0", ".1")
            for part, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
                weights[f"{norm}.{part}"] = np.full(filters, value, np.float32)
    config = {"architecture": "resnet10", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    write(folder / "config.json", json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    return folder
