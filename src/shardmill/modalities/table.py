"""The modality of tables: each record is a row."""

from shardmill.modalities.base import Modality
from shardmill.schema.features import Feature, Layout

MISSING_SUFFIX = "/missing"
"""In a batch, the column that marks an integer's nulls has the integer's name and this."""


class Tables(Modality):
    """Rows of a table. Every column is an input, and a batch is a dict of them."""

    subject = "tables"
    single = False

    def inputs(self, layout: Layout) -> tuple[Feature, ...]:
        return layout.body

    def profiled(self, layout: Layout) -> tuple[Feature, ...]:
        return layout.body

    def format_to_predict(self, trained_on: str, detected: str | None) -> str:
        return detected if detected in ("tfrecord", "numpy") else "table"
