"""What a dataset's last ingest learnt of its source, kept in the store for a machine whose cache is empty.

It only saves work: where it is absent, damaged or out of date, the source is read.
"""

import re

from shardmill.errors import DamageError
from shardmill.schema.notice import Notice
from shardmill.schema.stored import Stored
from shardmill.storage.manifest import Corrections, Document, Rejects
from shardmill.storage.store import DatasetStore

INDEX = "fingerprints/index.json"
COPY = re.compile(r"fingerprints/[0-9a-f]{32}\.bin")


class Findings(Stored):
    """The fields of a manifest that an ingest may find otherwise, although no record has changed."""

    rejected: Rejects
    rejected_annotations: Rejects
    skipped: int
    skipped_list: str | None
    dropped: int
    corrections: Corrections
    warnings: tuple[Notice, ...]


class Fingerprints(Document):
    """The index of the scratch files that are copied here. `files` has each one's checksum, by its scratch path.

    `whole` is one hash of the source's listing, the settings and the version that they gave, where the listing alone
    can show that nothing changed. With `around`, it also covers the other files of the source's folder.
    """

    files: dict[str, str]
    whole: str | None
    around: bool
    findings: Findings

    @property
    def paths(self) -> set[str]:
        """Every file that it needs, itself too."""
        found = self.findings
        lists = filter(None, (found.rejected.path, found.rejected_annotations.path, found.skipped_list))
        return {INDEX, *lists, *found.corrections.paths, *map(copy_path, self.files.values())}


def copy_path(checksum: str) -> str:
    """Where the copy of a scratch file lies."""
    return f"fingerprints/{checksum}.bin"


def load_fingerprints(dataset: DatasetStore) -> Fingerprints | None:
    """The dataset's, if it has any that can be read."""
    try:
        return dataset.load(Fingerprints, INDEX)
    except DamageError:
        return None
