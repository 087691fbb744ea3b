"""Read what earlier formats wrote as if this one had. No other module knows of them, and nothing is rewritten.

A document's fields pass through a step for each format since its own:

    1 -> 2   a run gets its metric and the oldest version that it has seen; a model's card names its scaling
    2 -> 3   `image.scaler` goes, and a verdict's settings always name their slices, and which were chosen

A manifest before format 3 has no recipe, and gets one at its next ingest. One of format 1 has no tables of history
either, so `ReplayedHistory` works them out when they are asked for. `recovered_choices` does the same for the settings
that were chosen for a run before format 3.
"""

import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import xxhash

from shardmill.errors import DamageError, MissingError, StoreError
from shardmill.schema.reading import Column
from shardmill.schema.settings import ImageSettings
from shardmill.schema.splits import ALL_SPLITS, NO_SPLIT, SPLITS, TRAIN
from shardmill.storage.folder import Folder

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image

FORMAT_VERSION = 3

Fields = dict[str, Any]
_Step = Callable[[Fields, Folder | None], Fields]

_log = logging.getLogger("shardmill")
_WARM_START_NOTE = re.compile(r"It starts from the weights of (.+)\.")


def migrated(kind: str, fields: Fields, url: str, dataset: Folder | None) -> Fields:
    """The fields of the document at `url`, in the current format. `kind` is the name of its class."""
    written = fields["format_version"]
    if written > FORMAT_VERSION:
        raise StoreError(
            f"{url} has format_version {written}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade Shardmill to open it."
        )
    for version in range(written, FORMAT_VERSION):
        if step := _STEPS.get((version, kind)):
            fields = step(fields, dataset)
    return fields | {"format_version": FORMAT_VERSION}


def _with_metric_and_lineage(run: Fields, dataset: Folder | None) -> Fields:
    """A run went by the first of its metrics."""
    scores = run["metrics"].get("test") or run["metrics"].get("validation") or ["loss"]
    return run | {"metric": next(iter(scores)), "trained_since": _trained_since(run, dataset)}


def _trained_since(run: Fields, dataset: Folder | None) -> int:
    """The earliest version that a run's model may have learnt from.

    Only a note tells of a warm start. If the run that it names is gone, that may have seen any version.
    """
    version: int = run["version"]
    warm_start = next(filter(None, map(_WARM_START_NOTE.fullmatch, run["notes"])), None)
    if warm_start is None:
        return version
    try:
        earlier = json.loads(dataset.read(f"runs/{warm_start[1]}/run.json")) if dataset else None
    except (MissingError, ValueError):
        return 1
    is_the_one = earlier and earlier["finished"] < run["finished"]  # An id is used again after `gc`.
    return min(version, _trained_since(earlier, dataset)) if earlier and is_the_one else 1


def _with_scaling(card: Fields, dataset: Folder | None) -> Fields:
    """Every model learnt from pixels that TensorFlow had scaled."""
    return card | {"scaling": "tensorflow"}


class _ShrunkByPillow(ImageSettings):
    """Format 1 knew a table's row only by its image as stored. Ingest makes those bytes again, to recognise it."""

    def resized(self, image: "Image.Image", size: tuple[int, int]) -> "Image.Image":
        """An image scaled by Pillow, in the place of the usual scaler, which rounds differently."""
        from PIL import Image

        return image.resize(size, Image.Resampling.BICUBIC)


def _without_scaler(document: Fields, dataset: Folder | None) -> Fields:
    """Drop a manifest's `scaler`, and mark a table of images that Pillow shrank.

    Format 1 names none, and had only Pillow's. A version of format 2 may still hold its rows.
    """
    image = dict(document["settings"]["image"])
    by_pillow = image.pop("scaler", "pillow") == "pillow" and image["size"] and document["reading"].get("columns")
    return document | {"settings": document["settings"] | {"image": _ShrunkByPillow(**image) if by_pillow else image}}


def _with_slices_and_choices(verdict: Fields, dataset: Folder | None) -> Fields:
    """A refusal under what was then the default tolerance stands under today's."""
    settings = verdict["settings"]
    as_of_today = {"slices": []} | settings | {"tolerance": settings.get("tolerance") or "auto"}
    return verdict | {"settings": as_of_today, "chosen": _dotted("retrain", _not_default(settings))}


_STEPS: dict[tuple[int, str], _Step] = {
    (1, "Run"): _with_metric_and_lineage,
    (1, "Card"): _with_scaling,
    (2, "Manifest"): _without_scaler,
    (2, "Card"): _without_scaler,
    (2, "Verdict"): _with_slices_and_choices,
}
"""By the format that a step starts from, and the kind of document."""

_DEFAULTS: Fields = {
    **dict.fromkeys(("seed", "unfreeze", "tolerance", "min_new_records", "warm_start"), 0),
    "exclude": [],
    "include": [],
    "slices": [],
    "backend": "tensorflow",
}
"""Those of the train and retrain settings in formats 1 and 2, where they were not null."""
_NOT_IN_A_NAME = ("device", "checkpoint_seconds", "hosts", "address")
_FILLED_IN: dict[str, list[Any]] = {
    "model": [],
    "epochs": [10],
    "batch_size": [32, 128],
    "learning_rate": [0.001],
    "patience": [0],
    "image_size": [],
    "augment": [[]],
    "class_weights": ["balanced"],
}
"""The train settings that config.json has whether or not they were chosen, each with what a user's own model got."""


def recovered_choices(dataset: Folder, run: str, version: int) -> Fields:
    """The settings that were chosen for a run that has no record of them, by dotted key.

    Its config.json mixes them with defaults, but its id is a hash of the chosen ones alone. So each subset is tried.
    None fits the id of a user's own model whose code was edited, and there the defaults are known.
    """
    try:
        config = json.loads(dataset.read(f"runs/{run}/config.json"))
        manifest = json.loads(dataset.read(f"versions/{version:06d}.json"))
        train, retrain = _not_default(config["train"]), _not_default(config["retrain"])
        others = [config["feed"]["window"], "cohort-windows-1", config["retrain"]["warm_start"]]
        shards = [shard["checksum"] for split in ALL_SPLITS for shard in manifest["splits"].get(split, ())]
    except (MissingError, ValueError, KeyError):
        _log.warning("The settings of %s are unknown, since its config.json or its version is gone or damaged.", run)
        return {}

    def without(defaulted: Iterable[str]) -> Fields:
        left_out = {*defaulted, *_NOT_IN_A_NAME}
        return {key: value for key, value in train.items() if key not in left_out}

    def gives_the_id(settings: Fields) -> bool:
        facts = json.dumps([shards, manifest["classes"], settings, *others], sort_keys=True)
        return f"-v{version}-{xxhash.xxh3_128_hexdigest(facts.encode())[:8]}" in run

    sizes = range(len(_FILLED_IN), -1, -1)
    subsets = (without(keys) for size in sizes for keys in itertools.combinations(_FILLED_IN, size))
    of_own_model = without(key for key, usual in _FILLED_IN.items() if train.get(key) in usual)
    return _dotted("train", next(filter(gives_the_id, subsets), of_own_model)) | _dotted("retrain", retrain)


def _not_default(settings: Fields) -> Fields:
    return {key: value for key, value in settings.items() if value != _DEFAULTS.get(key)}


def _dotted(section: str, settings: Fields) -> Fields:
    return {f"{section}.{key}": value for key, value in settings.items()}


@dataclass(frozen=True)
class ReplayedHistory:
    """The history of a version of format 1, from its indexes and those of the earlier `versions` that the store has.

    It has the tables of `versions/history.py`, but no groups, which no index records. A record's identity is the first
    half of its content. NumPy and Arrow are imported late, since `show` needs neither.
    """

    dataset: Folder
    version: int
    versions: list[int]

    @property
    def schemas(self) -> tuple[tuple[Column, ...], ...]:
        """The columns of the earlier versions."""
        readings = (manifest["reading"].get("columns", ()) for manifest in self._manifests[1:])
        return tuple(tuple(map(Column.model_validate, columns)) for columns in readings)

    def table(self, name: str) -> "dict[str, np.ndarray]":
        """The columns of one table."""
        return self._tables.get(name, {})

    @cached_property
    def _manifests(self) -> list[Fields]:
        def read(version: int) -> Fields:
            path = f"versions/{version:06d}.json"
            try:
                return dict(json.loads(self.dataset.read(path)))
            except ValueError as error:
                raise DamageError(f"{self.dataset.url(path)} is damaged ({error}). Restore it from a copy.") from error

        earlier = [version for version in reversed(self.versions) if version < self.version]
        return list(self.dataset.fetch_each(read, [self.version, *earlier]))

    @cached_property
    def _tables(self) -> "dict[str, dict[str, np.ndarray]]":
        import numpy as np

        identity, split, version, splits_stand = map(np.concatenate, zip(*self._records(), strict=True))
        is_live, in_train = version == self.version, split == TRAIN
        live_train, live_held_out = identity[is_live & in_train], identity[is_live & ~in_train]
        gone = ~np.isin(identity, identity[is_live])
        trained = in_train & (~np.isin(identity, live_train) | np.isin(identity, live_held_out))
        # The first of each content is in the newest version that has it.
        withdrawn, last = np.unique(identity[gone], return_index=True)
        seen, last_seen = np.unique(identity[trained], return_index=True)
        homes = np.where(splits_stand, split, NO_SPLIT)[gone][last]
        return {
            "withdrawn": {"content": withdrawn, "identity": withdrawn, "split": homes},
            "trained": {"identity": seen, "version": version[trained][last_seen]},
        }

    def _records(self) -> "Iterator[tuple[np.ndarray, ...]]":
        """For each shard, its records' identities, split and last version, and whether the split settings stand."""
        import numpy as np

        placed: dict[tuple[int, str], tuple[int, bool]] = {}
        splits_stand = True
        for manifest in self._manifests:
            splits_stand &= manifest["settings"]["split"] == self._manifests[0]["settings"]["split"]
            for split, name in enumerate(SPLITS):
                for shard in manifest["splits"][name]:
                    placed.setdefault((split, shard["index_checksum"]), (manifest["version"], splits_stand))
        indexes = self.dataset.fetch_each(self._identities, [checksum for _, checksum in placed])
        for ((split, checksum), (version, stand)), identities in zip(placed.items(), indexes, strict=True):
            url = self.dataset.url(f"shards/{checksum}.parquet")
            if identities is not None:
                yield np.broadcast_arrays(identities, np.int8(split), np.int32(version), np.bool_(stand))
            elif version == self.version:
                raise DamageError(
                    f"The index {url} is missing or damaged. "
                    "Restore it from a copy, or ingest the source again with --set ingest.rebuild=true."
                )
            else:
                _log.warning("The index %s is missing or damaged, so the history lacks its records.", url)

    def _identities(self, checksum: str) -> "np.ndarray | None":
        import numpy as np
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            data = self.dataset.read(f"shards/{checksum}.parquet")
        except MissingError:
            return None
        if xxhash.xxh3_128_hexdigest(data) != checksum:
            return None
        index = pq.ParquetFile(pa.BufferReader(data)).read(["content"], use_threads=False)
        contents = index["content"].combine_chunks()
        return np.frombuffer(contents.buffers()[1], "<u8", 2 * len(contents), 16 * contents.offset)[::2].copy()
