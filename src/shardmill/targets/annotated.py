"""What the targets with several classes to a record share: tags, boxes and masks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.targets.base import Labels, RawLabels, Target, classes_in_order
from shardmill.targets.classes import Classes

_MOST_SHOWN = 6


class AnnotatedTarget(Target):
    """A target whose record has a list of classes, and perhaps features that say where each is.

    The planner knows such a label by its hash, which covers the classes' names and those features.
    """

    @classmethod
    def settle(cls, raw: RawLabels, earlier_classes: tuple[str, ...]) -> Labels:
        if raw.lists is None:
            raise DataError(f"source.task is {cls.task}, but the source has one label for each item. Unset it.")
        names = raw.names or ()
        classes = cls.settle_classes(names, raw.declared_classes, earlier_classes)
        ids = {name: at for at, name in enumerate(classes)}
        lists = raw.lists.renumbered(np.array([ids[name] for name in names], np.int32))
        return Labels(cls(classes), raw.values, lists=lists)

    @classmethod
    def settle_classes(cls, found: Sequence[str], declared: Sequence[str], earlier: Sequence[str]) -> tuple[str, ...]:
        """The classes in the order of their ids: the last version's, those that the source lists, and the rest."""
        return tuple(dict.fromkeys([*earlier, *declared, *classes_in_order(tuple(found))]))

    def index_column(self, values: np.ndarray) -> pa.Array:
        return pa.array(values).cast(pa.int64())

    def shown(self, value: Any) -> str | None:
        """A list of class ids, as "cat, 2 dog"."""
        if value is None:
            return None
        counts = Counter(value)
        named = [f"{count} {self.classes[at]}" if count > 1 else self.classes[at] for at, count in counts.items()]
        return ", ".join(named[:_MOST_SHOWN]) + (", …" if len(named) > _MOST_SHOWN else "")

    def tfds_feature(self) -> dict[str, Any]:
        return {
            "pythonClassName": "tensorflow_datasets.core.features.sequence_feature.Sequence",
            "sequence": {"feature": Classes(self.classes).tfds_feature(), "length": "-1"},
        }
