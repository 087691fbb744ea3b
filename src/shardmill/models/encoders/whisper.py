"""Whisper's encoder, from a waveform at 16 kHz to one vector. It hears only as much as it is given, and not 30 s."""

import math
from typing import Any

import numpy as np
from keras import layers, ops

from shardmill.errors import ConfigError
from shardmill.models.encoders.weights import Weights, checked_config, frozen, mean_where, with_positions
from shardmill.models.published import not_rebuilt, published_config

_WINDOW, _HOP = 400, 160
_RANGE = 8  # In powers of ten, below a recording's loudest band.


def sound_features(name: str, audio: Any) -> Any:
    """The mean of each block's outputs, up to the last sound. Early blocks know of timbre, and late ones of words."""
    blocks = encoder_states(name, audio)
    loudness = ops.max(ops.abs(layers.Reshape((-1, 2 * _HOP))(audio)), axis=2)
    sounds_later = ops.flip(ops.cumsum(ops.flip(ops.cast(ops.greater(loudness, 0), "float32"), 1), axis=1), 1)
    return mean_where(ops.concatenate(blocks, axis=2), ops.greater(sounds_later, 0))


def encoder_states(name: str, audio: Any) -> list[Any]:
    """What each block gives for each 20 ms. The last is the encoder's own output."""
    config = checked_config(name, "whisper")
    weights = Weights(name, "model.encoder.", ("model.decoder.", "proj_out."), 1e-5)
    x = _log_mel(name, audio)
    for key, stride in (("conv1", 1), ("conv2", 2)):
        kernel, bias = weights.take(f"{key}.weight"), weights.take(f"{key}.bias")
        convolution = layers.Conv1D(len(bias), 3, stride, activation="gelu", kernel_initializer="zeros")
        x = frozen(convolution, [kernel.T, bias], layers.ZeroPadding1D(1)(x))
    positions = weights.take("embed_positions.weight")
    if x.shape[1] > len(positions):
        raise ConfigError(f"train.audio_seconds: Whisper hears {len(positions) / 50:g} s at most. Use --model audio.")
    x, states = with_positions(x, positions[: x.shape[1]]), []
    for number in range(config["encoder_layers"]):
        key, block = f"layers.{number}", f"block{number}"
        parts = [f"{key}.self_attn.{part}_proj" for part in ("q", "k", "v", "out")]
        normed = weights.norm(x, f"{key}.self_attn_layer_norm", f"{block}_norm1")
        heads, unbiased = config["encoder_attention_heads"], [f"{key}.self_attn.k_proj"]
        x = x + weights.attention(normed, parts, heads, f"{block}_attention", unbiased)
        normed = weights.norm(x, f"{key}.final_layer_norm", f"{block}_norm2")
        x = x + weights.dense(
            weights.dense(normed, f"{key}.fc1", f"{block}_widen", "gelu"), f"{key}.fc2", f"{block}_narrow"
        )
        states.append(x)
    states[-1] = weights.norm(x, "layer_norm", "last_norm")
    weights.check_all_taken()
    return states


def _log_mel(name: str, audio: Any) -> Any:
    """Whisper's own spectrogram, always in float32. The Fourier transform is a convolution."""
    filters = published_config(name, "preprocessor_config.json").get("mel_filters")
    if filters is None:
        raise not_rebuilt(name, "its preprocessor_config.json lacks mel_filters")
    steps = np.arange(_WINDOW)
    waves = np.exp(-2j * np.pi * np.outer(steps, steps[: _WINDOW // 2 + 1]) / _WINDOW)
    waves *= np.hanning(_WINDOW + 1)[:-1, None]
    mirrored = ops.expand_dims(ops.pad(audio, [[0, 0], [_WINDOW // 2] * 2], mode="reflect"), 2)
    plain = {"use_bias": False, "kernel_initializer": "zeros", "dtype": "float32"}
    transform = layers.Conv1D(2 * waves.shape[1], _WINDOW, _HOP, **plain)
    parts = frozen(transform, [np.hstack([waves.real, waves.imag])[:, None]], mirrored)[:, :-1]
    bands = frozen(layers.Dense(len(filters), **plain), [np.tile(filters, 2).T], ops.square(parts))
    levels = ops.log(ops.maximum(bands, 1e-10)) / math.log(10)
    return (ops.maximum(levels, ops.max(levels, axis=(1, 2), keepdims=True) - _RANGE) + 4) / 4
