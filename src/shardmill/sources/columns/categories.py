"""Give a category back the spelling that a model learnt it with.

Input is trimmed, and typed training data was not. A spreadsheet makes 7 of the code 007, and pandas 7.0. A typed truth
value is `true`, where a CSV had `True`. A category's *bare* spelling is what none of those changes.
"""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.schema.names import WHOLE_NUMBER

TRUTHS = ("true", "false")
SPACES = " \t\u00a0"


def bare(cells: pa.Array) -> pa.Array:
    """The bare spelling of each cell."""
    plain = pc.replace_substring_regex(pc.utf8_trim(cells, SPACES), WHOLE_NUMBER, r"\1")
    return pc.if_else(pc.is_in(lower := pc.utf8_lower(plain), pa.array(TRUTHS, plain.type)), lower, plain)


def told_apart_when_bare(known: pa.Array) -> pa.Array:
    """Those of the categories that share their bare spelling with no other."""
    spellings = bare(known)
    counts = pc.value_counts(spellings)
    return known.filter(pc.is_in(spellings, counts.field("values").filter(pc.equal(counts.field("counts"), 1))))


def as_known(cells: pa.Array, known: pa.Array) -> pa.Array:
    """The cells, with each one that is not `known` spelt as the one category that it can mean."""
    is_known = pc.or_(pc.is_in(cells, known), cells.is_null())
    if not is_known.false_count:
        return cells
    distinct = told_apart_when_bare(known)
    meant = distinct.take(pc.index_in(bare(cells), bare(distinct)))
    unpadded = known.take(pc.index_in(pc.utf8_trim(cells, SPACES), known))
    return pc.if_else(is_known, cells, pc.coalesce(meant, unpadded, cells))


def have_other_spellings(known: Iterable[str]) -> bool:
    """Whether `as_known` can change a trimmed cell."""
    return any(value != value.strip() or re.match(WHOLE_NUMBER, value) or value.lower() in TRUTHS for value in known)
