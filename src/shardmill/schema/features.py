"""A record's features, and the layout that lists them."""

from typing import Literal

from shardmill.schema.kinds import Kind, Task
from shardmill.schema.splits import SPLITS
from shardmill.schema.stored import Stored

ValueType = Literal["int64", "bool", "timestamp", "float", "float32", "float64", "string", "bytes"]


class Feature(Stored):
    """`float` is a decimal of up to six digits, which float32 gives back exactly."""

    name: str
    type: ValueType
    repeated: bool = False

    @property
    def described(self) -> str:
        """Its type, as users read it."""
        return f"list of {self.type}" if self.repeated else self.type


class Layout(Stored):
    """What a record holds: its body's features, then `source` if it has one, then `label` if there is a task."""

    kind: Kind
    body: tuple[Feature, ...]
    has_source: bool = False
    task: Task | None = None

    def in_split(self, split: str) -> "Layout":
        """The layout of one split's records. Unlabelled ones have no label."""
        return self if split in SPLITS else self.model_copy(update={"task": None})

    @property
    def features(self) -> tuple[Feature, ...]:
        """All the features, in their stored order."""
        source = [Feature(name="source", type="string")] if self.has_source else []
        label = Feature(name="label", type="float32" if self.task == "regression" else "int64")
        return (*self.body, *source, *([label] if self.task else []))
