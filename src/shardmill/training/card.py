"""The model's card: what is needed to use it on raw input. It is stored inside the `.keras` file."""

from typing import Any

from shardmill.storage.manifest import Document, Layout
from shardmill.training.profile import Profile

CARD_NAME = "shardmill.json"


class Card(Document):
    model: str
    classes: tuple[str, ...]
    layout: Layout
    image_shape: tuple[int, int, int] | None
    profile: Profile
    format: str
    reading: dict[str, Any]
    settings: dict[str, dict[str, Any]]

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1
