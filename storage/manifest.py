"""The manifest: everything that is known about one version. See docs/store.md."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import ValidationError

from shardmill.errors import ConfigError, DamageError
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import FeatureStatistics, Layout
from shardmill.schema.notice import Notice
from shardmill.schema.reading import Column, Reading
from shardmill.schema.recipe import Recipe
from shardmill.schema.settings import SourceSettings
from shardmill.schema.splits import ALL_SPLITS, SPLITS
from shardmill.schema.stored import Stored
from shardmill.storage.folder import Folder
from shardmill.storage.migration import FORMAT_VERSION, migrated


class Document(Stored):
    """A JSON file in the store."""

    format_version: int = FORMAT_VERSION

    def stated(self, exclude: Iterable[str] = ()) -> dict[str, Any]:
        """What it says, as JSON values."""
        return self.model_dump(mode="json", exclude={*Document.model_fields, *exclude})

    def to_bytes(self) -> bytes:
        """The file's content."""
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, url: str, dataset: Folder | None = None) -> Self:
        """Read the file at `url`, in the folder of `dataset`. A newer format and damage are errors that name it."""
        try:
            fields = migrated(cls.__name__, json.loads(data), url, dataset)
            return cls.model_validate(fields, extra="ignore")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = "a field is missing or wrong" if isinstance(error, ValidationError) else error
            raise DamageError(f"{url} is damaged ({cause}). Restore it from a copy.") from error


def shard_path(checksum: str) -> str:
    """Where the records with this checksum are."""
    return f"shards/{checksum}.tfrecord"


class Shard(Stored):
    """One file of records, which is named by its checksum.

    Shards of one `cohort` were shuffled together, so any run of their records is a fair sample of all.
    """

    checksum: str
    index_checksum: str
    records: int
    size: int
    block_records: int
    cohort: int

    @property
    def path(self) -> str:
        """Its records."""
        return shard_path(self.checksum)

    @property
    def index_path(self) -> str:
        """The path of the shard's index, which has a row for each record."""
        return f"shards/{self.index_checksum}.parquet"

    @property
    def blocks_path(self) -> str:
        """The checksums of its blocks."""
        return f"shards/{self.checksum}.blocks"

    @property
    def paths(self) -> tuple[str, str, str]:
        """All its files."""
        return self.path, self.index_path, self.blocks_path

    @property
    def blocks_size(self) -> int:
        """The bytes at `blocks_path`: an end offset and a hash for each block."""
        return 16 * -(-self.records // self.block_records)

    def is_among(self, sizes: Mapping[str, int]) -> bool:
        """Whether a listing has all its files, at their sizes as far as those are known."""
        found = sizes.get(self.path), sizes.get(self.blocks_path)
        return found == (self.size, self.blocks_size) and self.index_path in sizes


class Reject(Stored):
    """An item that could not be stored."""

    source: str
    reason: str


class Rejects(Stored):
    """A version's rejects: the first few, the commonest reasons, and the `path` of the whole list."""

    count: int = 0
    examples: tuple[Reject, ...] = ()
    reasons: tuple[tuple[str, int], ...] = ()
    path: str | None = None


class Corrections(Stored):
    """How many items the user's corrections relabel and exclude, and the edited rows that matched none.

    `path` is the file from which the next ingest takes the corrections, and `listing` a CSV of them.
    """

    relabelled: int = 0
    excluded: int = 0
    unmatched: Rejects = Rejects()
    path: str | None = None
    listing: str | None = None

    @property
    def paths(self) -> list[str]:
        """The files that there are."""
        return [path for path in (self.path, self.listing, self.unmatched.path) if path]


class Copy(Stored):
    """One of several records with the same content."""

    source: str
    split: str
    label: str | None


class Copies(Stored):
    """Records with the same content."""

    content: str
    finding: Literal["duplicate", "conflict", "leak"]
    copies: tuple[Copy, ...]


class Duplicates(Stored):
    """A version's copies beyond the first, and the contents whose copies differ in split or in label."""

    count: int = 0
    across_splits: int = 0
    label_conflicts: int = 0
    examples: tuple[Copies, ...] = ()


class Changes(Stored):
    """How many records differ from those of the version before, by what happened to them."""

    added: int = 0
    removed: int = 0
    changed: int = 0
    relabelled: int = 0
    moved: int = 0


class Drift(Stored):
    """How far one feature's distribution has moved. See `versions/drift.py`."""

    feature: str
    score: float
    detail: str


class Scale(Stored):
    """The scale of a column's numbers other than 0: the median, the median of their sizes, and a robust deviation."""

    centre: float
    size: float
    spread: float


class Change(Stored):
    """A way in which arrivals are unlike the last version. `subject` is the column or the class, if it is about one.

    `version` is the one in which a person accepted it. It `holds` until arrivals are as they were before it. A change
    of unit has the `scales` before and after.
    """

    kind: Literal["unit", "emptied", "respelled", "one_class", "blank", "schema", "lost", "class", "copy", "unlabelled"]
    subject: str = ""
    message: str = ""
    version: int = 0
    holds: bool = True
    scales: tuple[Scale, Scale] | None = None

    @property
    def alters_meaning(self) -> bool:
        """Whether a model from before it may no longer work."""
        return self.kind in ("unit", "emptied", "respelled", "one_class", "schema")


class HistoryFiles(Stored):
    """Where a version keeps what the dataset's earlier versions did. See `versions/history.py`.

    `schemas` are the columns under which the withdrawn rows of a table were hashed.
    """

    withdrawn: str | None = None
    trained: str | None = None
    groups: str | None = None
    schemas: tuple[tuple[Column, ...], ...] = ()

    @property
    def paths(self) -> list[str]:
        """The files that there are."""
        return [path for path in (self.withdrawn, self.trained, self.groups) if path]


class Manifest(Document):
    """One version of a dataset. Writing this file publishes it."""

    dataset: str
    version: int
    parent: int | None
    created: str
    source: str
    format: str
    layout: Layout
    reading: Reading
    classes: tuple[str, ...]
    settings: ConversionSettings
    shares: dict[str, float]
    splits: dict[str, tuple[Shard, ...]]
    class_counts: dict[str, tuple[int, ...]]
    statistics: dict[str, FeatureStatistics]
    skipped: int
    dropped: int
    rejected: Rejects
    duplicates: Duplicates
    changes: Changes
    drift: tuple[Drift, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[Notice, ...] = ()
    report: str | None = None
    skipped_list: str | None = None
    rejected_annotations: Rejects = Rejects()
    history: HistoryFiles | None = None
    corrections: Corrections = Corrections()
    recipe: Recipe | None = None
    accepted: tuple[Change, ...] = ()
    """The changes that were accepted with this version, and without their messages earlier ones of meaning."""
    former_labels: tuple[str, ...] = ()
    """The features that were the label once, and agreed with its successor far beyond chance. Models leave them out."""

    @property
    def reference(self) -> str:
        """`NAME@3`, as commands take it."""
        return f"{self.dataset}@{self.version}"

    @property
    def shards(self) -> list[Shard]:
        """The shards of all splits, in order."""
        return [shard for split in ALL_SPLITS for shard in self.splits.get(split, ())]

    @property
    def paths(self) -> set[str]:
        """Every file of this version, but for the manifest itself."""
        lists = filter(None, (self.report, self.rejected.path, self.rejected_annotations.path, self.skipped_list))
        history = self.history.paths if self.history else []
        return {*lists, *history, *self.corrections.paths, *(path for shard in self.shards for path in shard.paths)}

    def of_records_alone(self) -> Self:
        """This manifest without what it says of other things: rejects, skipped files, corrections and its past."""
        return self.model_copy(
            update={name: field.default for name, field in Manifest.model_fields.items() if not field.is_required()}
            | {"recipe": self.recipe, "history": HistoryFiles(), "rejected": Rejects(), "duplicates": Duplicates()}
        )

    def known_split(self, split: str) -> str:
        """A split's name as a user gave it, or an error if this version has no such split."""
        if split not in self.splits:
            *others, last = self.splits
            raise ConfigError(f"There is no split {split!r}. The splits are {', '.join(others)} and {last}.")
        return split

    def as_in(self, split: str) -> Self:
        """This manifest, with the layout and classes that a split's records have: unlabelled ones have no label."""
        if split in SPLITS:
            return self
        return self.model_copy(update={"layout": self.layout.in_split(split), "classes": ()})

    def count(self, split: str | None = None) -> int:
        """The records of one split, or of all."""
        return sum(shard.records for shard in (self.splits.get(split, ()) if split else self.shards))


class Stop(Document):
    """The keys of the changes that last stopped an ingest, with `version` the latest. `--accept` takes no others."""

    version: int
    changes: tuple[str, ...]


class Deferral(Document):
    """`since` when, in seconds of Unix time, files that are arriving have put off the next version."""

    since: float


class Amendment(Document):
    """How the source is read now, where that has changed and the records of the latest `version` have not."""

    version: int
    recipe: Recipe
    source: SourceSettings
