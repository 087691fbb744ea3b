"""A pretrained encoder of texts or of recordings, with a new head."""

from typing import Any

from keras import layers

from shardmill.models.encoders.bert import text_features
from shardmill.models.encoders.whisper import sound_features
from shardmill.models.networks.vit import PretrainedTransformer


class SentenceEncoder(PretrainedTransformer):
    """A pretrained transformer for texts. The tokeniser is a part of its trunk."""

    def trunk(self) -> tuple[Any, Any]:
        texts = self.named_input(self.card.trunk_inputs[0])
        return texts, layers.Identity(name="features")(text_features(self.card.backbone, texts))


class SoundEncoder(PretrainedTransformer):
    """A pretrained transformer for recordings. The spectrogram is a part of its trunk."""

    def trunk(self) -> tuple[Any, Any]:
        audio = self.named_input(self.card.trunk_inputs[0])
        return audio, layers.Identity(name="features")(sound_features(self.card.backbone, audio))
