"""Spellings and places of a source that few people use."""

import bz2
import json
from datetime import datetime

import numpy as np
import pyarrow as pa
from support.data import write

from shardmill.modalities.raw_image import without_alpha
from shardmill.sources.columns.dates import read_dates

TABLE = "x,label\n" + "".join(f"{at},{'ab'[at % 2]}\n" for at in range(40))


def numbers(mill):
    return sorted(record["x"] for record in mill.records())


def test_a_table_may_be_compressed_with_bzip2(mill, tmp_path):
    mill.ingest(write(tmp_path / "t.csv.bz2", bz2.compress(TABLE.encode())))
    assert numbers(mill) == [*range(40)]


def test_two_stars_span_any_number_of_folders(mill, tmp_path):
    for at, path in enumerate(["rows.csv", "one/rows.csv", "one/two/rows.csv", "one/other.csv"]):
        write(tmp_path / "s" / path, f"x\n{at}\n")
    mill.ingest(tmp_path / "s/**/rows.csv")
    assert numbers(mill) == [0, 1, 2]


def test_times_may_have_a_half_of_the_day():
    cells = ["01/31/2024 12:05 AM", "01/31/2024 12:05 PM", "01/31/2024 1:05 pm"]
    found = read_dates(pa.array(cells, pa.large_string()), "month_first").cast(pa.timestamp("us"))
    assert found.to_pylist() == [datetime(2024, 1, 31, hour, 5) for hour in (0, 12, 13)]


def test_a_row_past_the_limit_is_a_reject_and_the_others_stay(mill, tmp_path):
    rows = [{"x": at, "note": "y" * (3 << 20 if at == 7 else 1), "label": "ab"[at % 2]} for at in range(400)]
    result = mill.ingest(write(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows))), limits__record_mb=1)
    assert [one["source"] for one in result["rejected"]["examples"]] == ["t.jsonl:8"]
    assert numbers(mill) == [at for at in range(400) if at != 7]


def test_a_raw_image_with_alpha_is_laid_on_white():
    pixels = np.array([[[10, 20, 30, 255], [10, 20, 30, 0]]], np.uint8)
    table = pa.Table.from_pylist([{"image_raw": pixels.tobytes(), "height": 1, "width": 2, "depth": 4}])
    (found,) = without_alpha(table).to_pylist()
    assert (list(found["image_raw"]), found["depth"]) == ([10, 20, 30, 255, 255, 255], 3)
