"""The public Python interface to a stored version."""

import os
import warnings
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from shardmill.config.load import changed
from shardmill.config.resolve import store_location
from shardmill.errors import ConfigError
from shardmill.schema.settings import Config
from shardmill.storage import exports
from shardmill.storage.folder import Folder
from shardmill.storage.holds import Hold, held_version
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore, Store

if TYPE_CHECKING:
    import tensorflow as tf

    from shardmill.feed.feed import Batches
    from shardmill.feed.pytorch import TorchBatches
    from shardmill.feed.request import Request


def open_dataset(dataset: "str | os.PathLike[str]", store: "str | os.PathLike[str] | None" = None) -> "Dataset":
    """Open `NAME` (its latest version), `NAME@3`, or the path or URL of what `export` wrote.

    The store defaults to SHARDMILL_STORE, else ./shardmill-store.
    """
    reference = os.fspath(dataset)
    if isinstance(dataset, str) and "/" not in reference:
        try:
            stored, manifest, hold = held_version(Store(store_location(store)), reference)
            return Dataset(stored, manifest, hold)
        except ConfigError:
            if store or not os.path.exists(os.path.join(reference, exports.MANIFEST)):
                raise
    folder, manifest = exports.open_export(reference)
    return Dataset(DatasetStore(manifest.dataset, folder), manifest, None)


class Dataset:
    """One version of a dataset. It never changes. Get one from `open_dataset`.

    `gc` keeps the version for as long as this, or any iterator or feed that it gave, is in use.
    """

    def __init__(self, dataset: DatasetStore, manifest: Manifest, hold: Hold | None) -> None:
        self._dataset, self._manifest, self._hold = dataset, manifest, hold

    def __getstate__(self) -> tuple[DatasetStore, Manifest, bool]:
        return self._dataset, self._manifest, self._hold is not None

    def __setstate__(self, state: tuple[DatasetStore, Manifest, bool]) -> None:
        """A copy may outlive this process, so it takes a lease of its own."""
        self._dataset, self._manifest, is_held = state
        self._hold = Hold(self._dataset, self.version) if is_held else None

    def close(self) -> None:
        """Let `gc` have the version now, and not only once nothing refers to this any more."""
        if self._hold:
            self._hold.release()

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

    def record(self, split: str, position: int) -> dict[str, Any]:
        """The record that `records` gives at a position, from 0. A negative position counts from the end."""
        from shardmill.versions.reading import pick_from_split

        count = self.count(split)
        if not (isinstance(position, Integral) and -count <= position < count):
            raise ConfigError(
                f"The {split} split of {self._manifest.reference} has {count:,} records, and none at {position!r}."
            )
        [(_, record)] = pick_from_split(self._dataset.folder, self._manifest, split, [int(position) % count])
        return record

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
        audio_shape: tuple[int, int] | None = None,
        columns: Sequence[str] = (),
        augment: Sequence[str] = (),
        partitions: int | None = None,
        threads: int | None = None,
        window: int | None = None,
        queue: int | None = None,
        cache_mb: float | None = None,
    ) -> "Batches":
        """Batches of (inputs, labels) as NumPy arrays. Each new iteration goes on with the next epochs.

        `shuffle` defaults to true for the train split alone. `start_step` leaves out so many first batches, counted
        over all iterations. `worker=(i, n)` gives one of n disjoint parts; with `partitions`, the workers' batches of a
        step hold the same records for every n that divides it. `columns` adds features, and makes the inputs a dict; a
        record's further images, masks and recordings come decoded. `augment` takes the names that train.augment does.
        `audio_shape` is the rate and the number of samples that each recording is brought to.
        The last four arguments are the settings feed.threads, feed.window, feed.queue and cache.blocks_mb.
        """
        asked = self._asked(**_arguments(locals()))
        from shardmill.feed.feed import Batches, Feed

        return Batches(Feed(*asked))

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
        audio_shape: tuple[int, int] | None = None,
        columns: Sequence[str] = (),
        augment: Sequence[str] = (),
        partitions: int | None = None,
        threads: int | None = None,
        window: int | None = None,
        queue: int | None = None,
        cache_mb: float | None = None,
    ) -> "tf.data.Dataset":
        """The batches of `batches`, for TensorFlow's `model.fit`."""
        asked = self._asked(**_arguments(locals()))
        from shardmill.feed.feed import Feed
        from shardmill.feed.tf_data import dataset_of

        return dataset_of(Feed(*asked))

    def torch(
        self,
        split: str = "train",
        batch_size: int = 128,
        shuffle: bool | None = None,
        seed: int = 0,
        *,
        worker: tuple[int, int] | None = None,
        drop_remainder: bool | None = None,
        image_size: int | tuple[int, int] | None = None,
        audio_shape: tuple[int, int] | None = None,
        columns: Sequence[str] = (),
        augment: Sequence[str] = (),
        partitions: int | None = None,
        threads: int | None = None,
        window: int | None = None,
        queue: int | None = None,
        cache_mb: float | None = None,
    ) -> "TorchBatches":
        """The batches of `batches`, as a PyTorch `IterableDataset`. Each iteration is the next epoch.

        Iterate over it, or give it to a `DataLoader` with `batch_size=None`. `worker` defaults to the rank and size of
        the process group, and `drop_remainder` to true where several ranks shuffle.
        """
        arguments: dict[str, Any] = _arguments(locals()) | {"worker": worker or (0, 1), "drop_remainder": False}
        from shardmill.feed.pytorch import TorchBatches

        return TorchBatches(*self._asked(**arguments), worker, drop_remainder)

    def _asked(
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
    ) -> tuple[Folder, Manifest, "Request", Config]:
        """What a `Feed` is made from."""
        from shardmill.feed.images import large_batches, scaling_for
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
        if not request.image_size and (warning := large_batches(self._manifest, request.batch_size, "image_size")):
            warnings.warn(warning, stacklevel=3)
        return self._dataset.folder, self._manifest.as_in(split), request, config


def _arguments(names: dict[str, Any]) -> dict[str, Any]:
    """A method's arguments, from its `locals()`."""
    return {name: value for name, value in names.items() if name != "self"}
