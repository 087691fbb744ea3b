"""A run's model.keras as the zip file that it is. Reading it needs no Keras."""

import io
import zipfile

from shardmill.errors import DamageError
from shardmill.models.card import CARD_NAME, Card
from shardmill.storage.folder import Folder


class Archive:
    """A run's `.keras` file: its `data`, checked, and the `card` inside it."""

    def __init__(self, folder: Folder) -> None:
        self.data, self.url = folder.read("model.keras"), folder.url("model.keras")
        self.card = Card.from_bytes(self.read(CARD_NAME, check_all=True), self.url)

    def read(self, name: str, check_all: bool = False) -> bytes:
        """One of the files in it."""
        try:
            with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
                if check_all and archive.testzip():
                    raise zipfile.BadZipFile("it fails its CRC")
                return archive.read(name)
        except (zipfile.BadZipFile, KeyError) as error:
            raise DamageError(f"{self.url} is damaged ({error}). Restore it from a copy, or train again.") from error
