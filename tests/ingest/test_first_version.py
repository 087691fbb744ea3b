"""A first version whose files are snapshots of one table is not published unasked."""

import numpy as np
import pytest
from support.payments import payments, write_rows
from support.tables import write_parquet

from shardmill.errors import DataError


def export(path, rows, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_rows(path, [{name: cell for name, cell in row.items() if name != "id"} | more for row in rows])


@pytest.mark.parametrize("hive", [False, True])
def test_snapshots_stop_until_they_are_accepted(mill, tmp_path, hive):
    rows = payments(400)
    for day, count in (("2024-04-01", 300), ("2024-04-02", 400)):
        name, more = (f"as_of={day}/0.csv", {}) if hive else (f"{day}.csv", {"as_of": day})
        export(tmp_path / "t" / name, rows[:count], **more)
    with pytest.raises(DataError, match="2024-04-02.* repeats rows of .*2024-04-01.*split.group"):
        mill.ingest(tmp_path / "t")
    mill.ingest(tmp_path / "t", accept=True)
    assert len(mill.records()) == 700


@pytest.mark.parametrize("coarse", [False, True])
def test_files_of_other_rows_pass_even_if_many_are_equal_by_chance(mill, tmp_path, coarse):
    for day in range(3):
        rows = [row | ({"amount": row["amount"] > 200, "day": "x"} if coarse else {}) for row in payments(300, day)]
        export(tmp_path / f"t/{day}.csv", rows, as_of=f"2024-04-0{day + 1}")
    mill.ingest(tmp_path / "t")
    assert len(mill.records()) == 900


@pytest.mark.parametrize("folders", [["train"] * 2, ["2023", "2024", "2024"], [""] * 12])
def test_snapshots_stop_in_any_folder_and_with_copies_of_their_own(mill, tmp_path, folders):
    for at, folder in enumerate(folders):
        rows = payments(200, seed=int(folder == "2023"))
        export(tmp_path / "t" / folder / f"{at:02}.csv", rows + rows[::20], as_of=f"2024-04-{at + 1:02}")
    with pytest.raises(DataError, match="as a later snapshot does"):
        mill.ingest(tmp_path / "t")


def test_a_small_first_file_does_not_make_chance_look_like_a_snapshot(mill, tmp_path):
    rng = np.random.default_rng(0)
    for day, count in enumerate([12, 1000, 1000]):
        columns = {"site": rng.integers(30, size=count), "hour": rng.integers(24, size=count)}
        write_parquet(tmp_path / f"t/day={day}/0.parquet", columns | {"label": rng.random(count) < 0.03})
    mill.ingest(tmp_path / "t")
    assert len(mill.records()) == 2012


def test_a_daily_grid_with_a_rare_label_is_no_snapshot(mill, tmp_path):
    rng, grid = np.random.default_rng(0), {"site": np.arange(288) // 24, "hour": np.arange(288) % 24}
    for day in range(5):
        write_parquet(tmp_path / f"t/day={day}/0.parquet", grid | {"label": rng.random(288) < 0.04})
    mill.ingest(tmp_path / "t")
    assert len(mill.records()) == 1440


@pytest.mark.parametrize(
    ("name", "spelling", "count", "dates"),
    [("as_of", "2024-04-{:02}", 300, 2), ("month", "2024{:02}", 60, 12), ("snapshot", "s{}", 11_000, 2)],
)
def test_snapshots_in_one_file_stop_until_their_rows_are_grouped(mill, tmp_path, name, spelling, count, dates):
    rows = [{"customer_id": row.pop("id")} | row for row in payments(count)]
    rows = [row | {name: spelling.format(at + 1)} for row in rows for at in range(dates)]
    export(tmp_path / "t.csv", [{"row_id": number} | row for number, row in enumerate(rows)])
    with pytest.raises(DataError, match=f"Each {name} repeats rows of another.*split.group=customer_id"):
        mill.ingest(tmp_path / "t.csv")
    assert mill.ingest(tmp_path / "t.csv", split__group="customer_id")["version"] == 1


def test_few_kinds_of_rows_that_recur_on_all_dates_are_no_snapshots(mill, tmp_path):
    site, day = np.random.default_rng(0).integers(20, size=(2, 2000))
    write_parquet(tmp_path / "t.parquet", {"site": site, "day": day, "label": site % 2})
    assert mill.ingest(tmp_path / "t.parquet")["version"] == 1
