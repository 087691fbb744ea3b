"""What a model's categories were called, so that the same value is the same in a CSV, in Parquet and in Python."""

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.models.card import Card
from shardmill.records.arrays import whole
from shardmill.sources.columns.arrow_types import TEXT, is_text
from shardmill.sources.tables.layout.header import trimmed


def as_learnt(table: pa.Table, card: Card) -> pa.Table:
    """Input is trimmed, and typed training data was not. So a category gets back the spaces that it was learnt with."""
    for learnt in card.profile.inputs:
        if learnt.role != "category" or learnt.name not in table.column_names or not is_text(table[learnt.name].type):
            continue
        known = pa.array(learnt.vocabulary, TEXT)
        if (bare := trimmed(known)) != known:
            cells = whole(table[learnt.name]).cast(TEXT)
            spelled = pc.coalesce(known.take(pc.index_in(cells, bare)), cells)
            table = table.set_column(table.column_names.index(learnt.name), learnt.name, spelled)
    return table
