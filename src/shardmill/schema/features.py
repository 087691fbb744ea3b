"""A record's features, the layout that lists them, and what is known of their values."""

from typing import Literal

from shardmill.schema.kinds import TASKS, KindName, TaskName
from shardmill.schema.splits import SPLITS
from shardmill.schema.stored import Stored

ValueType = Literal["int64", "bool", "timestamp", "float", "float32", "float64", "string", "bytes"]


class Feature(Stored):
    """A feature's name and type. `float` is a decimal of up to six digits, which float32 gives back exactly."""

    name: str
    type: ValueType
    repeated: bool = False

    @classmethod
    def described_as(cls, name: str, description: str) -> "Feature":
        """The inverse of `described`."""
        kind = description.removeprefix("list of ")
        return cls.model_validate({"name": name, "type": kind, "repeated": kind != description})

    @property
    def described(self) -> str:
        """The feature's type, as users read it."""
        return f"list of {self.type}" if self.repeated else self.type


class Layout(Stored):
    """What a record holds: its body's features, then `source` if it has one, then those of its target."""

    kind: KindName
    body: tuple[Feature, ...]
    has_source: bool = False
    task: TaskName | None = None

    def in_split(self, split: str) -> "Layout":
        """The layout of one split's records. Unlabelled ones have no label."""
        return self if split in SPLITS else self.model_copy(update={"task": None})

    @property
    def features(self) -> tuple[Feature, ...]:
        """All the features, in their stored order."""
        source = [Feature(name="source", type="string")] if self.has_source else []
        return (*self.body, *source, *self.target_features)

    @property
    def target_features(self) -> tuple[Feature, ...]:
        """The features that hold what is predicted."""
        described = TASKS[self.task] if self.task else {}
        return tuple(Feature.described_as(name, description) for name, description in described.items())

    @property
    def annotation(self) -> tuple[Feature, ...]:
        """The target's features that a source encodes itself, since they hold no class id to be settled."""
        return tuple(feature for feature in self.target_features if feature.name != "label")


class FeatureStatistics(Stored):
    """What is known of one feature's values.

    For text and bytes, the range and mean are of the size in bytes. `lengths` is a list's shortest and longest.
    """

    values: int = 0
    nulls: int = 0
    minimum: int | float | None = None
    maximum: int | float | None = None
    mean: float | None = None
    deviation: float | None = None
    common: tuple[tuple[str, int], ...] = ()
    lengths: tuple[int, int] | None = None
