"""The model's card: what is needed to use it on raw input. It is stored inside the `.keras` file."""

from shardmill.modalities.base import ImageShape
from shardmill.models.profile import Profile
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Layout
from shardmill.schema.reading import Reading
from shardmill.storage.manifest import Document

CARD_NAME = "shardmill.json"


class Card(Document):
    """What a model is, what it was trained on, and how that was read."""

    model: str
    classes: tuple[str, ...]
    layout: Layout
    image_shape: ImageShape | None
    profile: Profile
    format: str
    reading: Reading
    settings: ConversionSettings
