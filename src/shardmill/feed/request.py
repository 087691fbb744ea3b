"""The arguments of a feed, checked."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral
from typing import get_args

from shardmill.errors import ConfigError
from shardmill.modalities.base import AudioShape, Scaling
from shardmill.schema.settings import Augmentation


@dataclass(frozen=True)
class Request:
    """What is asked of a feed: the arguments of `Dataset.batches`.

    `depth`, the number of colour channels, and `scaling` are a model's, which may be of another version.
    Photos with boxes or masks are padded whatever `scaling` says.
    """

    split: str
    batch_size: int
    shuffle: bool = False
    seed: int = 0
    epochs: int = 1
    start_step: int = 0
    worker: tuple[int, int] = (0, 1)
    drop_remainder: bool = False
    image_size: int | tuple[int, int] | None = None
    depth: int | None = None
    audio_shape: AudioShape | None = None
    scaling: Scaling = "cover"
    columns: tuple[str, ...] = ()
    augment: tuple[str, ...] = ()
    partitions: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("epochs", 1), ("start_step", 0), ("seed", 0)):
            if not _at_least(getattr(self, name), least):
                raise ConfigError(f"feed: {name} must be a whole number from {least}, not {getattr(self, name)!r}.")
        if not (_is_pair(self.worker, 0) and self.worker[0] < self.worker[1]):
            raise ConfigError(f"feed: worker must be (i, n) with 0 <= i < n, not {self.worker!r}.")
        if not (self.image_size is None or _at_least(self.image_size, 1) or _is_pair(self.image_size, 1)):
            raise ConfigError(f"feed: image_size must be n or (height, width), not {self.image_size!r}.")
        if self.audio_shape is not None:
            if not _is_pair(self.audio_shape, 1):
                raise ConfigError(f"feed: audio_shape must be (sample rate, samples), not {self.audio_shape!r}.")
            object.__setattr__(self, "audio_shape", AudioShape(*self.audio_shape))
        if unknown := [name for name in self.augment if name not in get_args(Augmentation)]:
            raise ConfigError(f"feed: augment takes {', '.join(get_args(Augmentation))}, and not {unknown[0]!r}.")
        if not (self.partitions is None or (_at_least(self.partitions, 1) and self.partitions % self.worker[1] == 0)):
            raise ConfigError(
                f"feed: partitions must be a multiple of the number of workers, {self.worker[1]}, "
                f"not {self.partitions!r}."
            )


def names_in(argument: str, value: object) -> tuple[str, ...]:
    """An argument that is a list of names. One name may stand alone, and None is none."""
    names = (value,) if isinstance(value, str) else () if value is None else value
    if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise ConfigError(f"feed: {argument} must be a list of names, not {value!r}.")
    return tuple(names)


def _at_least(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _is_pair(value: object, least: int) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(_at_least(item, least) for item in value)
