"""A long column is judged by quicker means than a short one, to the same result."""

import random

import pyarrow as pa
import pytest

from shardmill.sources.columns import evidence
from shardmill.sources.columns.evidence import ALWAYS_NULL, MAYBE_NULL, parse_plain, weigh_text

ODD = [
    *(
        "",
        "-",
        "--",
        ".",
        "?",
        "NA",
        "—",
        "-999",
        "007",
        "-01",
        "00.5",
        "0",
        "-0",
        "0.",
        "-.5",
        "1.",
        "-.",
        "1-2",
        "1/2",
    ),
    *("1.2.3", "1e5", "+4", "1,5", "0x1F", "inf", "1.234", "123456789012345", "1234567890123456.5", "9" * 19, "9" * 20),
]


@pytest.mark.parametrize("usual", ["{:.0f}", "{:.3f}", "{:+.1f}", "word{:.0f}"])
@pytest.mark.parametrize("nulls", [(*ALWAYS_NULL, *MAYBE_NULL), ("-999",)])
def test_one_odd_cell_shows_in_the_evidence_of_a_long_column(monkeypatch, usual, nulls):
    rng = random.Random(0)
    for odd in ODD:
        cells = [usual.format(rng.uniform(rng.choice([-500, 0]), 5000)) for _ in range(80)]
        cells.insert(rng.choice([1, 75, 80]), odd)
        column = pa.array(["cut off", *cells], pa.large_string())[1:]
        with monkeypatch.context() as patch:
            patch.setattr(evidence, "_FEW_CELLS", len(column))
            plain = weigh_text(column, nulls)
        with monkeypatch.context() as patch:
            patch.setattr(evidence, "_MANY_CELLS", 0)
            patch.setattr(evidence, "_FEW_CELLS", 0)
            assert weigh_text(column, nulls) == plain, odd
        assert weigh_text(column, nulls, parsed=parse_plain(column, nulls)) == plain, odd
