"""A row keeps its split when an export changes many rows at once."""

import numpy as np
import pytest
from support.data import write
from support.tables import write_parquet
from support.worlds import as_csv

from shardmill.ingest.match.relink import linked


def tickets(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "age_days": int(rng.integers(300)),
            "zip": f"{rng.integers(3000):05}",
            "words": int(rng.integers(400)),
            "team": "abcdef"[rng.integers(6)],
            "score": round(rng.normal(), 4),
            "label": ["no", "yes"][rng.integers(2)],
        }
        for _ in range(count)
    ]


EXPORTS = {
    "older": lambda at, row: {"age_days": row["age_days"] + 1},
    "some older, some moved": lambda at, row: {
        "age_days": row["age_days"] + at % 2,
        "team": row["team"] if at % 5 else "a",
    },
    "no zeros": lambda at, row: {"zip": row["zip"].lstrip("0") or "0"},
    "emptied": lambda at, row: {"words": ""},
    "renumbered": lambda at, row: {"id": at, "age_days": row["age_days"] + 1},
}


@pytest.mark.parametrize("export", EXPORTS)
def test_rows_are_known_by_the_columns_that_did_not_change(mill, tmp_path, export):
    def splits():
        return {(record["score"], int(record["zip"])): record["split"] for record in mill.records()}

    first = [{"id": at} | row if export == "renumbered" else row for at, row in enumerate(tickets(1200))]
    mill.ingest(write(tmp_path / "t.csv", as_csv(first)))
    before, rows = splits(), first[100:] + tickets(200, 1)
    for _ in range(2):
        rows = [row | EXPORTS[export](at, row) for at, row in enumerate(rows)]
        mill.ingest(write(tmp_path / "t.csv", as_csv(rows)), accept=export in ("emptied", "no zeros"))
        kept = {key: split for key, split in splits().items() if key in before}
        assert (len(kept), kept) == (1100, {key: before[key] for key in kept})
    difference = mill.cli("diff", "d@1", "d")
    assert (difference["added"] - difference["removed"], difference["moved"] if export != "renumbered" else 0) == (
        100,
        0,
    )


@pytest.mark.parametrize(("unit", "nudge"), [("ms", 0), ("10ms", 0), ("s", 0), ("s", 500_000), ("h", 0), ("D", 0)])
def test_rows_whose_times_an_export_has_cut_keep_their_splits(mill, tmp_path, unit, nudge):
    rng = np.random.default_rng(0)
    times = (
        np.datetime64("2020-01-01", "us") + rng.permutation(2000)[:400] * 86_400 * 10**6 + rng.integers(8e10, size=400)
    )
    others = {"team": rng.choice([*"ab"], 400), "label": rng.choice(["no", "yes"], 400)}
    splits = []
    for cut in (times, (times + nudge).astype(f"datetime64[{unit}]").astype(times.dtype)):
        mill.ingest(write_parquet(tmp_path / "t.parquet", {"at": cut} | others))
        splits.append({record["at"] // (86_400 * 10**6): record["split"] for record in mill.records()})
    assert (len(splits[0]), splits[1]) == (400, splits[0])


def test_an_id_is_pinned_by_the_first_ingest_alone(mill, tmp_path):
    rows = [{"customer_id": at // 2, "ticket_id": f"T{at}"} | row for at, row in enumerate(tickets(50))]
    assert mill.ingest(write(tmp_path / "t.csv", as_csv(rows)))["id"] == "ticket_id"
    rows[3] |= {"score": 9, "team": "z"}
    edited = mill.ingest(write(tmp_path / "t.csv", as_csv([{"id": at} | row for at, row in enumerate(rows)])))
    assert (edited["id"], edited["changes"]["added"]) == ("ticket_id", 0)
    assert mill.ingest(tmp_path / "t.csv", source__id="")["id"] is None


def test_files_that_each_count_from_one_have_no_id(mill, tmp_path):
    for day in range(2):
        write(tmp_path / f"t/{day}.csv", as_csv([{"id": at} | row for at, row in enumerate(tickets(20, day))]))
    assert mill.ingest(tmp_path / "t")["id"] is None


@pytest.mark.parametrize("sizes", [(2, 3, 5), (4, 6, 50, 300), (10, 10, 10, 10, 10), (1000, 1000), (100_000,)])
@pytest.mark.parametrize("counts", [(20, 2000), (500, 500), (2000, 30)])
def test_unrelated_rows_are_not_linked(sizes, counts):
    rng = np.random.default_rng(0)
    old, new = (np.array([rng.integers(size, size=count) for size in sizes], np.uint32) for count in counts)
    assert len(linked(old, new, np.zeros(len(sizes), bool))[0]) == 0


@pytest.mark.parametrize("kinds", [2, 3, 6])
def test_a_counter_and_a_column_of_few_values_link_rows_only_beyond_chance(kinds):
    rng, counters = np.random.default_rng(0), np.array([True, False, False])
    old, new = (np.array([range(600), rng.integers(kinds, size=600), rng.integers(10**6, size=600)]) for _ in range(2))
    assert len(linked(old.astype(np.uint32), new.astype(np.uint32), counters)[0]) == 0
    new[1] = old[1]
    assert len(linked(old.astype(np.uint32), new.astype(np.uint32), counters)[0]) == 600
