"""A first version whose files are snapshots of one table is not published unasked."""

import pytest
from support.payments import payments, write_rows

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
