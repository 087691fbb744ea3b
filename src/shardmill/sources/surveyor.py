"""What a reader may use while it surveys a source."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from shardmill.errors import DataError
from shardmill.schema.features import FeatureStatistics
from shardmill.schema.names import column_named
from shardmill.schema.reading import Column, Reading
from shardmill.schema.recipe import Entry
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.sources.parts import Part
from shardmill.storage.manifest import Manifest

T = TypeVar("T")
_MANY_PARTS = 16


class JointLook(ABC):
    """A look that is quicker at many small parts together than at one after another."""

    @abstractmethod
    def together(self, parts: Sequence[Part]) -> list[Any]:
        """What it finds in each part."""


def look_at_each(look: Callable[[Part], T], parts: Sequence[Part]) -> list[T | Problem]:
    """What `look` finds in each part, or the Problem that stopped it."""
    if isinstance(look, JointLook) and len(parts) >= _MANY_PARTS:
        with contextlib.suppress(DataError):  # One by one, it shows which part is at fault.
            return look.together(parts)
    answers: list[T | Problem] = []
    for part in parts:
        try:
            answers.append(look(part))
        except DataError as error:
            answers.append(Problem(part.name, str(error), part.weight))
    return answers


@dataclass(frozen=True, kw_only=True)
class Surveyor:
    """The settings and the history under which a source is read. This one looks at each part in this process."""

    config: Config
    earlier: Manifest | None = None
    """The dataset's last version."""
    earlier_reading: Reading = field(default_factory=Reading)
    """How the columns were read for that version, or for the model whose input this is."""
    known_statistics: Mapping[str, FeatureStatistics] = field(default_factory=dict)
    """Those of that version's features, unless the user has since said that its numbers are spelled another way."""
    former_schemas: tuple[tuple[Column, ...], ...] = ()
    """The columns under which the dataset has known rows, the last version's first."""
    needs_labels: bool = True
    """False when the items are read to be predicted."""
    for_model: bool = False
    """Whether the items are a model's input, labelled or not. `earlier_reading` is then the model's."""
    most_rows: int | None = None
    """How many rows a table that is to be predicted may have."""
    padded: frozenset[str] = frozenset()
    """The columns of such a table that are not to be trimmed."""
    label: str | None = None
    """The label's column, as the recipe or the user names it."""
    settled: bool = False
    """Whether the recipe has been obeyed before. No column then takes a role unasked."""

    def earlier_columns(self, names: Collection[str]) -> dict[str, Column]:
        """How a table's columns were read before. Where a model is scored, its label is among them, by any name."""
        reading = self.earlier_reading
        columns = {column.name: column for column in reading.columns}
        label = column_named(self.config.source.label, names) if self.for_model and self.needs_labels else None
        return columns | ({label: reading.label_column} if label and reading.label_column else {})

    def for_entry(self, entry: Entry) -> Self:
        """This surveyor, with the settings for one entry's files."""
        return replace(self, config=self.config.model_copy(update={"source": self.config.source.of_entry(entry)}))

    def examine(
        self, title: str, look: Callable[[Part], T], kind: Any, parts: Sequence[Part], meanwhile: T | None = None
    ) -> list[T | Problem]:
        """What `look` finds in each part. A DataError becomes a Problem. `kind` is the type of a finding.

        In a provisional survey, `meanwhile` may stand for the finding of a part that has not been looked at yet.
        """
        return look_at_each(look, parts)

    def require(self, title: str, look: Callable[[Part], T], kind: Any, parts: Sequence[Part]) -> list[T]:
        """As `examine`, for files without which no record is right. One that cannot be read is an error."""
        results = []
        for found in self.examine(title, look, kind, parts):
            if isinstance(found, Problem):
                raise DataError(f"{found.reason} Mend the file, or drop it with source.exclude.")
            results.append(found)
        return results
