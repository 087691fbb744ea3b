"""The manifest: everything that is known about one version. See docs/store.md."""

import json
from typing import Literal, Self

from pydantic import ValidationError

from shardmill.errors import DamageError, StoreError
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Layout
from shardmill.schema.notice import Notice
from shardmill.schema.reading import Reading
from shardmill.schema.splits import SPLITS
from shardmill.schema.statistics import FeatureStatistics
from shardmill.schema.stored import Stored

FORMAT_VERSION = 1


class Document(Stored):
    """A JSON file in the store."""

    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, url: str) -> Self:
        try:
            fields = json.loads(data)
            if fields["format_version"] > FORMAT_VERSION:
                raise StoreError(
                    f"{url} has format_version {fields['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade Shardmill to open it."
                )
            return cls.model_validate(fields, extra="ignore")
        except (ValueError, KeyError, TypeError) as error:
            cause = "a field is missing or wrong" if isinstance(error, ValidationError) else error
            raise DamageError(f"{url} is damaged ({cause}). Restore it from a copy.") from error


class Shard(Stored):
    """Shards of one `cohort` were shuffled together, so any run of their records is a fair sample of all."""

    checksum: str
    index_checksum: str
    records: int
    size: int
    block_records: int
    cohort: int

    @property
    def path(self) -> str:
        return f"shards/{self.checksum}.tfrecord"

    @property
    def index_path(self) -> str:
        return f"shards/{self.index_checksum}.parquet"

    @property
    def blocks_path(self) -> str:
        return f"shards/{self.checksum}.blocks"

    @property
    def paths(self) -> tuple[str, str, str]:
        return self.path, self.index_path, self.blocks_path


class Reject(Stored):
    source: str
    reason: str


class Rejects(Stored):
    count: int = 0
    examples: tuple[Reject, ...] = ()
    reasons: tuple[tuple[str, int], ...] = ()
    path: str | None = None


class Copy(Stored):
    source: str
    split: str
    label: str | None


class Copies(Stored):
    """Records with the same content."""

    content: str
    finding: Literal["duplicate", "conflict", "leak"]
    copies: tuple[Copy, ...]


class Duplicates(Stored):
    count: int = 0
    across_splits: int = 0
    label_conflicts: int = 0
    examples: tuple[Copies, ...] = ()


class Changes(Stored):
    added: int = 0
    removed: int = 0
    changed: int = 0
    relabelled: int = 0
    moved: int = 0


class Drift(Stored):
    feature: str
    score: float
    detail: str


class Manifest(Document):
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

    @property
    def reference(self) -> str:
        return f"{self.dataset}@{self.version}"

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in SPLITS for shard in self.splits[split]]

    def count(self, split: str | None = None) -> int:
        return sum(shard.records for shard in (self.splits[split] if split else self.shards))
