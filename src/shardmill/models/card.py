"""The model's card: what is needed to use it on raw input. It is stored inside the `.keras` file."""

from shardmill.models.profile import Profile
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Layout
from shardmill.schema.reading import Reading
from shardmill.storage.manifest import Document

CARD_NAME = "shardmill.json"


class Card(Document):
    model: str
    classes: tuple[str, ...]
    layout: Layout
    image_shape: tuple[int, int, int] | None
    profile: Profile
    format: str
    reading: Reading
    settings: ConversionSettings

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1
