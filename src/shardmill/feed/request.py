"""The arguments of a feed, checked."""

from dataclasses import dataclass
from numbers import Integral

from shardmill.errors import ConfigError
from shardmill.modalities.base import AudioShape


@dataclass(frozen=True)
class Request:
    """What is asked of a feed: the arguments of `Dataset.feed`.

    `depth`, the number of colour channels, and `audio_shape` are a model's, which may be of another version.
    With `pad`, photos without labels are padded as those with boxes or masks are.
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
    pad: bool = False

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("epochs", 1), ("start_step", 0), ("seed", 0)):
            if not _at_least(getattr(self, name), least):
                raise ConfigError(f"feed: {name} must be a whole number from {least}, not {getattr(self, name)!r}.")
        if not (_is_pair(self.worker, 0) and self.worker[0] < self.worker[1]):
            raise ConfigError(f"feed: worker must be (i, n) with 0 <= i < n, not {self.worker!r}.")
        if not (self.image_size is None or _at_least(self.image_size, 1) or _is_pair(self.image_size, 1)):
            raise ConfigError(f"feed: image_size must be n or (height, width), not {self.image_size!r}.")


def _at_least(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _is_pair(value: object, least: int) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(_at_least(item, least) for item in value)
