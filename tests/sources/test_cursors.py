"""A cursor goes on from the rows of the latest version, and from no others."""

import contextlib
import sqlite3

import pytest

from shardmill.errors import ChangeError


@pytest.fixture
def run(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as link:
        link.execute("CREATE TABLE t (n integer PRIMARY KEY, seen datetime, kg real, label text)")
        yield link.execute


@pytest.fixture
def ingest(mill, tmp_path):
    """It returns each row's weight, by its number."""

    def ingested(**settings):
        mill.ingest(tmp_path / "a.db", **{"source__cursor": "seen"} | settings)
        records = mill.records()
        assert len({row["n"] for row in records}) == len(records)
        return {row["n"]: row["kg"] for row in records}

    return ingested


def add(run, numbers, unit=1):
    for n in numbers:
        seen = f"2024-01-01 {n // 60:02}:{n % 60:02}:00"
        run("INSERT INTO t VALUES (?, ?, ?, ?)", (n, seen, (60.5 + n % 23) * unit, "ab"[n % 2]))


def table(run):
    return dict(run("SELECT n, kg FROM t"))


@pytest.mark.parametrize("elsewhere", [{"cache__dir": "other-cache"}, {"source__cursor": "n"}])
def test_rows_that_another_ingest_found_deleted_do_not_come_back(run, ingest, elsewhere):
    add(run, range(100))
    ingest()
    run("DELETE FROM t WHERE n < 10")
    assert ingest(**elsewhere) == ingest() == table(run)


def test_a_new_dataset_has_nothing_of_an_earlier_fetch(mill, run, ingest, tmp_path):
    add(run, range(100))
    mill.cli("ingest", tmp_path / "a.db", "--name", "d", "--set", "source.cursor=seen", "--dry-run")
    run("DELETE FROM t WHERE n < 10")
    assert ingest() == table(run)


def test_rows_that_stopped_an_ingest_are_fetched_again_and_earlier_ones_are_not(run, ingest):
    add(run, range(100))
    before = ingest()
    add(run, range(100, 150), unit=1000)
    with pytest.raises(ChangeError, match="kg is around"):
        ingest()
    run("UPDATE t SET kg = kg / 1000 WHERE n >= 100")
    run("UPDATE t SET kg = kg + 1 WHERE n < 10")
    assert ingest() == table(run) | before


def test_a_time_in_the_future_hides_no_row_and_its_own_outlasts_the_mend(run, ingest):
    add(run, range(100))
    run("UPDATE t SET seen = '2204-01-01 00:05:00' WHERE n = 5")
    ingest()
    add(run, range(100, 120))
    assert ingest() == table(run)
    run("UPDATE t SET seen = '2024-01-01 00:05:00' WHERE n = 5")
    assert ingest() == table(run)


def test_an_edited_row_of_a_query_replaces_its_old_self(run, ingest):
    add(run, range(100))
    ingest(source__query="SELECT * FROM t", source__id="n")
    run("UPDATE t SET kg = 70.25, seen = '2024-02-01 00:00:00' WHERE n = 5")
    assert ingest() == table(run)
