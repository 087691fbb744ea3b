"""A sentence encoder of BERT's architecture, from raw texts to one vector of length 1 for each."""

from typing import Any

from keras import layers, ops

from shardmill.models.encoders.tokeniser import tokens_of
from shardmill.models.encoders.weights import Weights, checked_config, frozen, mean_where, with_positions
from shardmill.models.published import not_rebuilt, published_config

_UNUSED = ("cls.", "pooler.", "classifier.", "embeddings.position_ids")
_MOST_TOKENS = 256


def text_features(name: str, texts: Any) -> Any:
    """What the encoder of this Hugging Face id or folder gives. A plain BERT's tokens are averaged."""
    config, pooling = checked_config(name, "bert"), _pooling(name)
    most = published_config(name, "sentence_bert_config.json", optional=True).get("max_seq_length", _MOST_TOKENS)
    weights = Weights(name, "bert.", _UNUSED, config.get("layer_norm_eps", 1e-12))
    words, positions, types = (
        weights.take(f"embeddings.{part}_embeddings.weight") for part in ("word", "position", "token_type")
    )
    ids, is_token = tokens_of(name, texts, min(most, len(positions)))
    x = frozen(layers.Embedding(*words.shape, embeddings_initializer="zeros", name="token_vectors"), [words], ids)
    x = weights.norm(with_positions(x, positions[:most] + types[0]), "embeddings.LayerNorm", "first_norm")
    mask, heads = ops.expand_dims(is_token, 1), config["num_attention_heads"]
    for number in range(config["num_hidden_layers"]):
        key, block = f"encoder.layer.{number}", f"block{number}"
        parts = [f"{key}.attention.{part}" for part in ("self.query", "self.key", "self.value", "output.dense")]
        attended = weights.attention(x, parts, heads, f"{block}_attention", attention_mask=mask)
        x = weights.norm(x + attended, f"{key}.attention.output.LayerNorm", f"{block}_norm1")
        wide = weights.dense(x, f"{key}.intermediate.dense", f"{block}_widen", "gelu")
        narrow = weights.dense(wide, f"{key}.output.dense", f"{block}_narrow")
        x = weights.norm(x + narrow, f"{key}.output.LayerNorm", f"{block}_norm2")
    weights.check_all_taken()
    return layers.UnitNormalization()(x[:, 0] if pooling == "cls_token" else mean_where(x, is_token))


def _pooling(name: str) -> str:
    """How sentence-transformers makes one vector of the tokens."""
    found = "mean_tokens"
    for module in published_config(name, "modules.json", optional=True):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            modes = published_config(name, f"{module['path']}/config.json")
            found = " and ".join(key.removeprefix("pooling_mode_") for key in modes if "mode_" in key and modes[key])
        elif kind not in ("Transformer", "Normalize"):
            raise not_rebuilt(name, f"it has a {kind} module")
    if found not in ("mean_tokens", "cls_token"):
        raise not_rebuilt(name, f"it pools by {found or 'an unknown rule'}")
    return found
