"""The target of a dataset that has no labels."""

from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.targets.base import Labels, RawLabels, Target


class NoTarget(Target):
    """The target of a dataset with no labels. Such a dataset can be stored and fed, but not trained on."""

    task = None
    batch_dtype = None

    @classmethod
    def settle(cls, raw: RawLabels, earlier_classes: tuple[str, ...]) -> Labels:
        return Labels(cls(), np.zeros(len(raw.values), np.int8))

    def index_column(self, values: np.ndarray) -> pa.Array:
        return pa.nulls(len(values), pa.int64())

    def shown(self, value: Any) -> None:
        return None
