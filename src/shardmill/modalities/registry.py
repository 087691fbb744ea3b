"""The registry of modalities: the class for each name in `schema/kinds.py`."""

from shardmill.modalities.audio import Recordings
from shardmill.modalities.base import Modality
from shardmill.modalities.file import WholeFiles
from shardmill.modalities.image import EncodedImages
from shardmill.modalities.raw_image import RawImages
from shardmill.modalities.table import Tables
from shardmill.modalities.text import Texts
from shardmill.schema.features import Layout

MODALITIES: dict[str, type[Modality]] = {
    "raw_image": RawImages,
    "image": EncodedImages,
    "table": Tables,
    "text": Texts,
    "audio": Recordings,
    "file": WholeFiles,
}


def modality_of(layout: Layout) -> Modality:
    """The modality of the records that have this layout."""
    return MODALITIES[layout.kind]()
