"""The defaults that the models for images share."""

from shardmill.modalities.pictures import DEFAULT_SIDE, stored_shape
from shardmill.modalities.registry import modality_of
from shardmill.storage.manifest import Manifest

_SMALL_SIDE = 64


def usual_side(manifest: Manifest) -> float:
    """The mean height or the mean width of a version's images, whichever is less. Further files count as photos."""
    if modality_of(manifest.layout).subject != "images":
        return DEFAULT_SIDE
    return min(manifest.statistics[name].mean or 0 for name in ("height", "width"))


def holds_photos(manifest: Manifest) -> bool:
    """Whether a version's images are too large to learn from scratch."""
    return usual_side(manifest) > _SMALL_SIDE


def small_size(manifest: Manifest) -> int | None:
    """The side to scale to for a model that learns from scratch. None if the images can stay as they are."""
    if not holds_photos(manifest) and stored_shape(manifest):
        return None
    return min(_SMALL_SIDE, round(usual_side(manifest)))


def safe_augmentation(manifest: Manifest) -> tuple[str, ...]:
    """Changes that keep an image's label. Small or grey images may be digits or letters, which a mirror changes."""
    in_colour = manifest.statistics["depth"].maximum != 1
    return ("crop", "flip") if holds_photos(manifest) and in_colour else ("crop",)
