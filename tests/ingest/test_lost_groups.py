"""New items must not slip out of their groups unseen."""

import pytest
from support.data import write

from shardmill.errors import ChangeError


def notes(folder, name, visit):
    for patient in range(30):
        write(folder / f"{'ab'[patient % 2]}/{name}{patient}_{visit}.txt", f"visit {visit} of {patient}")
    return folder


def test_paths_that_the_pattern_misses_stop_an_ingest_and_are_warned_of_in_a_first(mill, tmp_path):
    grouped = {"split__group": r"patient(\d+)"}
    mill.ingest(source := notes(tmp_path / "s", "patient", 0), **grouped)
    with pytest.raises(ChangeError, match="finds no group for 30 new items"):
        mill.ingest(notes(source, "patient-", 1))
    (warning,) = mill.ingest(source, name="e", **grouped)["warnings"]
    assert warning["message"].startswith("30 items, such as a/patient-0_1.txt, have no group")


def test_many_groups_in_another_spelling_stop_an_ingest(mill, tmp_path):
    def export(number, letters):
        rows = (f"{letters}{n:04},{(n * 7 + number) % 90 + 0.5},{'ab'[n % 2]}\n" for n in range(1500))
        return write(tmp_path / f"s/{number}.csv", "patient,kg,label\n" + "".join(rows)).parent

    mill.ingest(export(1, "ab"), split__group="patient")
    with pytest.raises(ChangeError, match="patient is spelled another way"):
        mill.ingest(export(2, "AB"))
