"""The registry of batchers: the feed's side of each modality."""

from typing import Any

from shardmill.feed.audio import AudioBatcher
from shardmill.feed.columns import SingleColumnBatcher, TableBatcher
from shardmill.feed.images import PhotoBatcher, RawImageBatcher
from shardmill.feed.tensors import Batcher
from shardmill.schema.features import Layout

BATCHERS: dict[str, type[Batcher[Any]]] = {
    "raw_image": RawImageBatcher,
    "image": PhotoBatcher,
    "table": TableBatcher,
    "text": SingleColumnBatcher,
    "audio": AudioBatcher,
    "file": SingleColumnBatcher,
}


def batcher_of(layout: Layout) -> Batcher[Any]:
    """The feed's side of a layout's modality."""
    return BATCHERS[layout.kind]()
