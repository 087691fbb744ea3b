"""What a run keeps of the audit of its new records, so that later pages can say it."""

from shardmill.schema.notice import Notice
from shardmill.storage.manifest import Document
from shardmill.storage.store import DatasetStore

_FILE = "review.json"


class NewRecordsCheck(Document):
    """How many `records` came after the version `since`, and how many are `suspects`, if labels were checked.

    `report` is the path of the audit's page in the dataset's folder.
    """

    since: int
    records: int
    suspects: int | None
    report: str
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        found = "not checked" if self.suspects is None else f"{self.suspects:,}"
        return f"New records since version {self.since}: {self.records:,}. Suspect labels among them: {found}."

    def keep(self, dataset: DatasetStore, run: str) -> None:
        """Store it with the run."""
        dataset.run_folder(run).write(_FILE, self.to_bytes())


def new_records_check(dataset: DatasetStore, run: str) -> NewRecordsCheck | None:
    """A run's check of its new records, if one was made."""
    return dataset.load(NewRecordsCheck, f"runs/{run}/{_FILE}")
