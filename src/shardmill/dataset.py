"""The public Python interface to a stored version."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from shardmill.config.load import changed
from shardmill.config.resolve import store_location
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore, Store

if TYPE_CHECKING:
    import tensorflow as tf

    from shardmill.feed.feed import Batches, Feed


def open_dataset(dataset: str, store: "str | os.PathLike[str] | None" = None) -> "Dataset":
    """Open `NAME` (its latest version) or `NAME@3`. The store defaults to SHARDMILL_STORE, else ./shardmill-store."""
    return Dataset(*Store(store_location(store)).version(dataset))


class Dataset:
    """One version of a dataset. It never changes. Get one from `open_dataset`."""

    def __init__(self, dataset: DatasetStore, manifest: Manifest) -> None:
        self._dataset, self._manifest = dataset, manifest

    def __repr__(self) -> str:
        counts = ", ".join(f"{split} {self.count(split):,}" for split in self._manifest.splits)
        return f"<Dataset {self._manifest.reference}: {counts}>"

    @property
    def name(self) -> str:
        """The dataset's name."""
        return self._dataset.name

    @property
    def version(self) -> int:
        """The version's number, from 1."""
        return self._manifest.version

    @property
    def classes(self) -> list[str]:
        """The class names. A record's label is an index into them."""
        return list(self._manifest.classes)

    def count(self, split: str) -> int:
        """How many records a split has."""
        return self._manifest.count(self._manifest.known_split(split))

    def shards(self, split: str) -> list[str]:
        """Absolute paths or s3:// URLs of plain TFRecord files."""
        return [
            self._dataset.folder.url(shard.path) for shard in self._manifest.splits[self._manifest.known_split(split)]
        ]

    def records(self, split: str) -> Iterator[dict[str, Any]]:
        """Each record as Python values by feature name, checked, in the stored order. A null is None."""
        from shardmill.versions.reading import read_records

        return read_records(self._dataset.folder, self._manifest, self._manifest.known_split(split))

    def batches(
        self,
        split: str = "train",
        batch_size: int = 128,
        shuffle: bool | None = None,
        seed: int = 0,
        epochs: int = 1,
        start_step: int = 0,
        worker: tuple[int, int] = (0, 1),
        drop_remainder: bool = False,
        image_size: int | tuple[int, int] | None = None,
        *,
        columns: Sequence[str] = (),
        augment: Sequence[str] = (),
        partitions: int | None = None,
        threads: int | None = None,
        window: int | None = None,
        queue: int | None = None,
        cache_mb: float | None = None,
    ) -> "Batches":
        """Batches of (inputs, labels) as NumPy arrays. Each new iteration goes on with the next epochs.

        `shuffle` defaults to true for the train split alone. `start_step` leaves out the first batches of the
        first iteration. `worker=(i, n)` gives one of n disjoint parts; with `partitions`, the workers' batches of a
        step hold the same records for every n that divides it. `columns` adds features, and makes the inputs a dict.
        `augment` takes the names that train.augment does. The last four arguments are the settings feed.threads,
        feed.window, feed.queue and cache.blocks_mb.
        """
        return self._feed(**_arguments(locals())).iterable()

    def feed(
        self,
        split: str = "train",
        batch_size: int = 128,
        shuffle: bool | None = None,
        seed: int = 0,
        epochs: int = 1,
        start_step: int = 0,
        worker: tuple[int, int] = (0, 1),
        drop_remainder: bool = False,
        image_size: int | tuple[int, int] | None = None,
        *,
        columns: Sequence[str] = (),
        augment: Sequence[str] = (),
        partitions: int | None = None,
        threads: int | None = None,
        window: int | None = None,
        queue: int | None = None,
        cache_mb: float | None = None,
    ) -> "tf.data.Dataset":
        """The batches of `batches`, for TensorFlow's `model.fit`."""
        return self._feed(**_arguments(locals())).dataset()

    def _feed(
        self,
        split: str,
        shuffle: bool | None,
        columns: Sequence[str],
        augment: Sequence[str],
        threads: int | None,
        window: int | None,
        queue: int | None,
        cache_mb: float | None,
        **others: Any,
    ) -> "Feed":
        from shardmill.feed.feed import Feed
        from shardmill.feed.images import scaling_for
        from shardmill.feed.request import Request, names_in

        settings = {"feed.threads": threads, "feed.window": window, "feed.queue": queue, "cache.blocks_mb": cache_mb}
        config = changed(Config(), {key: value for key, value in settings.items() if value is not None})
        request = Request(
            split=self._manifest.known_split(split),
            shuffle=split == "train" if shuffle is None else shuffle,
            scaling=scaling_for(self._manifest),
            columns=names_in("columns", columns),
            augment=names_in("augment", augment),
            **others,
        )
        return Feed(self._dataset.folder, self._manifest.as_in(split), request, config)


def _arguments(names: dict[str, Any]) -> dict[str, Any]:
    """A method's arguments, from its `locals()`."""
    return {name: value for name, value in names.items() if name != "self"}
