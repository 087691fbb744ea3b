"""What spreadsheets and pandas do to a table on the way to a file."""

from datetime import datetime, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import write

from shardmill.errors import DataError
from shardmill.models.profile import learn_profile, train_sample
from shardmill.schema.settings import TrainSettings
from shardmill.storage.store import Store


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_a_typed_number_among_codes_has_its_shortest_spelling(mill, tmp_path):
    rows = [[n, [1.234, "V10", 3.5][n % 3], 1.125, "ab"[n % 2]] for n in range(30)]
    mill.ingest(workbook(tmp_path / "t.xlsx", [["n", "code", "size", "label"], *rows]))
    assert {(row["code"], row["size"]) for row in mill.records()} == {(code, 1.125) for code in ("1.234", "V10", "3.5")}


@pytest.mark.parametrize("files", [1, 3])
def test_a_last_row_of_bare_sums_is_a_reject(mill, tmp_path, files):
    for file in range(files):
        rows = [[30 + (n * 7 + file) % 90, 100.5 + n] for n in range(40)]
        rows.append([sum(column) for column in zip(*rows, strict=True)])
        write(tmp_path / f"s/{file}.csv", "area,y\n" + "".join(f"{area},{y}\n" for area, y in rows))
    assert mill.ingest(tmp_path / "s", source__label="y")["rejected"]["count"] == files
    assert max(row["area"] for row in mill.records()) < 120


def test_dates_of_which_a_spreadsheet_has_swapped_half_are_refused(mill, tmp_path):
    days = [datetime(2024, 1, 1) + timedelta(n) for n in range(90)]

    def saved(cells):
        return workbook(tmp_path / "t.xlsx", [["day", "label"], *([day, "ab"[n % 2]] for n, day in enumerate(cells))])

    with pytest.raises(DataError, match="the dates of day are text just where"):
        mill.ingest(saved(datetime(2024, day.day, day.month) if day.day <= 12 else f"{day:%d/%m/%Y}" for day in days))
    assert mill.ingest(saved(day if day.month == 1 else f"{day:%d/%m/%Y}" for day in days))["converted"] == 90


def test_pandas_index_hides_no_copy_and_is_no_input(mill, tmp_path):
    numbers = [*range(300), *range(200)]
    columns = {"x": [n + 0.5 for n in numbers], "label": ["ab"[n % 2] for n in numbers]}
    pq.write_table(pa.table(columns | {"__index_level_0__": [7 * (n % 260) for n in range(500)]}), tmp_path / "t.pq")
    mill.ingest(tmp_path / "t.pq")
    assert len({(row["x"], row["split"]) for row in mill.records()}) == 300
    dataset, manifest = Store(mill.store).version("d")
    profile = learn_profile(train_sample(dataset.folder, manifest, manifest.layout.body), manifest, TrainSettings())
    assert profile.left_out == {"__index_level_0__": "an id"}
