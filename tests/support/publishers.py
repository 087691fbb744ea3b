"""Compute features with the backbones' own libraries. It is a program, and runs with those on its path.

It reads the inputs in FOLDER/NAME.npy for each MODEL:NAME, and writes FOLDER/NUMBER-features.npy. A model whose path is
in FOLDER is first made there, with random weights, by the library that publishes its kind.
"""

import json
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from transformers import AutoModel, BitImageProcessorPil, ViTImageProcessorPil

# timm imports torchvision, which has no build for this PyTorch. Its ResNets use none of it.
for _part in ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional"):
    sys.modules[f"torchvision{_part}"] = MagicMock(FrozenBatchNorm2d=type("Unused", (torch.nn.Module,), {}))

import timm  # noqa: E402


def randomised(model):
    """Fresh biases, scales and statistics are 0 or 1, which would hide a mix-up among them."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and (tensor.ndim == 1 or "token" in name):
            tensor.copy_(tensor.mean() + (torch.rand_like(tensor) - 0.3) / 2)
    return model


def make(folder):
    if folder.name == "swiglu":
        sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 56}
        config = transformers.Dinov2Config(use_swiglu_ffn=True, initializer_range=0.2, **sizes)
        randomised(transformers.Dinov2Model(config)).save_pretrained(folder)
        BitImageProcessorPil().save_pretrained(folder)
    else:
        model = randomised(timm.create_model(folder.name))
        folder.mkdir()
        (folder / "config.json").write_text(
            json.dumps({"architecture": folder.name, "pretrained_cfg": model.pretrained_cfg})
        )
        save_file(model.state_dict(), folder / "model.safetensors")


def resnet_features(name, images):
    model = timm.create_model(f"local-dir:{name}" if os.path.isdir(name) else f"hf-hub:{name}", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    pixels = (torch.tensor(images) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    return model.forward_head(model.forward_features(pixels.permute(0, 3, 1, 2)), pre_logits=True)


def transformer_features(name, images):
    model = AutoModel.from_pretrained(name).eval()
    is_vit = model.config.model_type == "vit"
    processor = (ViTImageProcessorPil if is_vit else BitImageProcessorPil).from_pretrained(name)
    pixels = processor(list(images), do_resize=False, do_center_crop=False, return_tensors="pt")
    tokens = model(**pixels, **({"interpolate_pos_encoding": True} if is_vit else {})).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)


def text_features(name, texts):
    """As the models' cards say: the mean of the tokens, with their own limit on those."""
    most = json.loads(Path(hf_hub_download(name, "sentence_bert_config.json")).read_text())["max_seq_length"]
    tokeniser = transformers.PreTrainedTokenizerFast(tokenizer_file=hf_hub_download(name, "tokenizer.json"))
    model = AutoModel.from_pretrained(name).eval()
    ids = (tokeniser(text, truncation=True, max_length=most)["input_ids"] for text in texts.tolist())
    means = torch.cat([model(torch.tensor([one])).last_hidden_state.mean(dim=1) for one in ids])
    return torch.nn.functional.normalize(means)


def sound_features(name, sounds):
    bands = transformers.WhisperFeatureExtractor.from_pretrained(name)(
        sounds, sampling_rate=16_000, return_tensors="pt"
    )
    return AutoModel.from_pretrained(name).eval().encoder(bands["input_features"]).last_hidden_state


if __name__ == "__main__":
    work = Path(sys.argv[1])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for number, case in enumerate(sys.argv[2:]):
        name, _, side = case.rpartition(":")
        if Path(name).parent == work:
            make(Path(name))
        compute = resnet_features if "resne" in Path(name).name else transformer_features
        compute = {"texts": text_features, "sound": sound_features}.get(side, compute)
        np.save(work / f"{number}-features.npy", compute(name, np.load(work / f"{side}.npy")).numpy())
