"""The pretrained encoder that texts and recordings get unasked, and how much of them a machine can put through it."""

from typing import NamedTuple

import pyarrow.compute as pc

from shardmill.config.resolve import usable_cores
from shardmill.models.card import MOST_ENCODED
from shardmill.models.named import NamedInputs
from shardmill.models.profile import learn_profile, train_sample
from shardmill.models.specs.backbones import FrozenBackbone
from shardmill.models.training_setup import TrainingSetup
from shardmill.schema.settings import TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest

TEXT_ENCODER, SOUND_ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
_CHARACTERS_A_SECOND, _SOUND_A_SECOND = 13_000, 50  # On one core.
_MOST_SECONDS, _CORES_OF_A_GPU = 600, 200
_CHARACTERS_READ, _SECONDS_HEARD = 1100, 30


class Need(NamedTuple):
    """The `encoder` for some `inputs`, and the `seconds` that it would take one core. `without` describes the model."""

    subject: str
    inputs: NamedInputs
    encoder: str
    seconds: float
    without: str

    def suits(self, backbone: str) -> bool:
        """Whether another backbone reads the same."""
        return FrozenBackbone().of_family(backbone, False).can_read(self.inputs)

    def why_too_much(self, on_gpu: bool) -> str | None:
        """Why the encoder would take too long. The estimate is fixed, so a busy machine chooses as an idle one does."""
        seconds = self.seconds / (_CORES_OF_A_GPU if on_gpu else usable_cores())
        if seconds <= _MOST_SECONDS:
            return None
        return (
            f"the {self.subject} would take the encoder about {seconds / 60:,.0f} minutes on this machine. "
            f"--model {self.encoder} uses it all the same."
        )


def need_of(folder: Folder, manifest: Manifest, settings: TrainSettings, usual: TrainingSetup) -> Need | None:
    """What an encoder would have to compute for a version, or None if the version has nothing for one."""
    inputs = usual.inputs
    if inputs.subject == "recordings" and usual.audio_shape and usual.audio_shape.seconds <= _SECONDS_HEARD:
        heard = manifest.count() * len(inputs.files) * usual.audio_shape.seconds
        return Need("recordings", inputs, SOUND_ENCODER, heard / _SOUND_A_SECOND, "which learns from scratch")
    strings = [feature for feature in inputs.columns if feature.type == "string"]
    if inputs.files or not strings:
        return None
    sample = train_sample(folder, manifest, strings)
    texts = [column.name for column in learn_profile(sample, manifest, settings).inputs if column.role == "words"]
    if not (sample and texts):
        return None
    lengths = (pc.utf8_length(sample[name].fill_null("")).to_numpy() for name in texts[:MOST_ENCODED])
    characters = manifest.count() * sum(some.clip(max=_CHARACTERS_READ).mean() for some in lengths)
    return Need("texts", inputs, TEXT_ENCODER, characters / _CHARACTERS_A_SECOND, "on n-grams with no encoder")
