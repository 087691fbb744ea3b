"""The interface of a model: what it reads, its defaults and its phases. It imports no TensorFlow."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from shardmill.modalities.base import AudioShape
from shardmill.models.named import NamedInputs
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import TrainableTarget
from shardmill.targets.spatial_task import SpatialTask


class Default(NamedTuple):
    """The model that is trained if none is named, and what to call the data that it is chosen for."""

    model: str
    chosen_for: str


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a model learns. With `anneals`, the rate rises and then falls to 0."""

    epochs: int
    learning_rate: float
    anneals: bool = False
    weight_decay: float = 0
    patience: int = 0


@dataclass(frozen=True)
class Phase:
    """Epochs that share an optimiser. Before them, the trunk's last `unfrozen` layers are made trainable."""

    epochs: range
    learning_rate: float
    unfrozen: int = 0


class ModelSpec(ABC):
    """A family of models. Its methods give the defaults for a version, which the user's settings override."""

    name: ClassVar[str]
    """What `train.model` calls it, or for a family, how an error describes it."""
    reads: ClassVar[str | None]
    """The `subject` of the modalities that it reads, or None for any."""
    channels: ClassVar[int | None] = None
    """How many colour channels it needs, if not the data's own."""
    uses_profile: ClassVar[bool] = True
    """Whether it leaves out the columns that the profile does."""
    stores_features: ClassVar[bool] = False
    """Whether its trunk is frozen and ends in a layer named `features`, whose outputs the store then keeps."""
    fits_in_one_call: ClassVar[bool] = False
    """Whether its Keras side is a `OneCall`, which gets all its rows at once and has no epochs."""
    learns_positions: ClassVar[bool] = False
    """Whether its weights suit only the image size that it was built for."""

    backbone: "ModelSpec | None" = None
    """Of a model that is fitted in one call on stored features, the spec whose trunk gives those."""

    def is_named(self, model: str) -> bool:
        """Whether this value of `train.model` means a model of this family."""
        return model == self.name

    def can_read(self, inputs: NamedInputs) -> bool:
        """Whether it can take these inputs."""
        return self.reads in (None, inputs.subject)

    def learns(self, target: TrainableTarget) -> bool:
        """Whether it can learn such labels. Most models give a record one vector, which cannot say where things are."""
        return not isinstance(target, SpatialTask)

    def default_for(self, manifest: Manifest) -> Default | None:
        """The model to train on a version that it reads, if it is the one to choose unasked."""
        return None

    def of_family(self, model: str, on_gpu: bool) -> "ModelSpec":
        """The spec for one model of this family on a kind of device. It may fetch files, so only training asks."""
        return self

    @abstractmethod
    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        """The usual schedule, for `steps` batches in an epoch."""

    def batch_size(self, manifest: Manifest) -> int:
        """Records in a step, for each device."""
        return 32 if manifest.count("train") < 2000 else 128

    def image_size(self, manifest: Manifest) -> int | None:
        """The side of the images that it sees. None is the feed's own choice."""
        return None

    def audio_shape(self, usual: AudioShape) -> AudioShape:
        """What it hears of each recording, given the data's own rate and length."""
        return usual

    def augment(self, manifest: Manifest) -> tuple[str, ...]:
        """The random changes to make to its inputs."""
        return ()

    def head_schedule(self, schedule: Schedule, settings: TrainSettings) -> Schedule | None:
        """How to fit the head on stored features, if the epochs of `schedule` then go through the trunk."""
        return None

    def phases(self, schedule: Schedule, settings: TrainSettings) -> tuple[Phase, ...]:
        """The stretches of the training, in order."""
        return (Phase(range(schedule.epochs), schedule.learning_rate),)
