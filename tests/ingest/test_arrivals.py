"""What arrives is checked on its own: it gives the right data, or stops with the cause, the files and a way on."""

import contextlib
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support.data import encoded, write, write_photos
from support.worlds import as_csv

from shardmill.errors import ChangeError, ConfigError, DataError


def rows(count, seed=0, **changes):
    """`changes` are functions of a row, by the column that they replace."""
    rng = np.random.default_rng(seed)
    made = [
        {
            "amount": round(rng.lognormal(5, 1), 2),
            "kg": round(rng.normal(70, 10), 1),
            "heat": round(rng.normal(10, 4), 1),
            "sex": ["male", "female"][rng.integers(2)],
            "label": ["no", "yes"][int(rng.random() < 0.3)],
        }
        for _ in range(count)
    ]
    return [row | {name: change(row) for name, change in changes.items()} for row in made]


@pytest.fixture
def source(mill, tmp_path):
    write(tmp_path / "t/a.csv", as_csv(rows(3000)))
    mill.ingest(tmp_path / "t")
    return tmp_path / "t"


def renamed(some, old, new):
    return [{new if name == old else name: value for name, value in row.items()} for row in some]


CHANGES = {
    "thousandths": (as_csv(rows(60, 1, amount=lambda row: round(row["amount"] / 1000, 5))), "amount is around 0.0"),
    "a few grams": (as_csv(rows(4, 1, kg=lambda row: round(row["kg"] * 1000))), "kg is around .*unit"),
    "grams from the middle on": (
        as_csv(rows(200, 1) + rows(5, 2, kg=lambda row: round(row["kg"] * 1000))),
        "kg is around",
    ),
    "emptied from the middle on": (as_csv(rows(100, 1) + rows(50, 2, kg=lambda row: "")), "kg is empty"),
    "unfilled but for one": (
        as_csv(rows(200, 1, label=lambda row: "no") + rows(1, 2, label=lambda row: "yes")),
        "200 new rows",
    ),
    "placeholder": (as_csv(rows(30, 1, kg=lambda row: -999)), "kg is -999"),
    "initials of classes": (
        as_csv(rows(9, 2) + rows(90, 1, label=lambda row: row["label"][0].upper())),
        "'Y' .* beside 'yes'",
    ),
    "thousandths that look like thousands": (
        as_csv(rows(40, 1, kg=lambda row: f"{row['kg'] / 60:.3f}")),
        "kg is around 1",
    ),
    "pounds": (as_csv(rows(80, 1, kg=lambda row: round(row["kg"] * 2.2046, 1))), "kg is around .*unit"),
    "fahrenheit": (as_csv(rows(80, 1, heat=lambda row: round(row["heat"] * 1.8 + 32, 1))), "heat is around"),
    "emptied": (as_csv(rows(30, 1, sex=lambda row: "")), "sex is empty"),
    "zeroed": (as_csv(rows(30, 1, kg=lambda row: 0)), "kg is 0"),
    "renamed": (as_csv(renamed(rows(30, 1), "kg", "mass")), "kg is empty.*renamed to mass"),
    "label renamed": (as_csv(renamed(rows(30, 1), "label", "outcome")), "has no column label"),
    "initials": (as_csv(rows(30, 1, sex=lambda row: row["sex"][0].upper())), "sex is spelled another way"),
    "capitals": (
        as_csv(rows(30, 1, label=lambda row: row["label"].title())),
        "'Yes' would be a new class beside 'yes'",
    ),
    "other words": (as_csv(rows(60, 1, label=lambda row: {"no": "nein", "yes": "ja"}[row["label"]])), "new names"),
    "numbers": (as_csv(rows(60, 1, label=lambda row: 140 + 10 * (row["label"] == "no"))), "other classes are words"),
    "cut": (as_csv(rows(30, 1) + rows(1, 2, label=lambda row: "yes"))[:-2], "'ye' .*cut inside 'yes'"),
    "one category in capitals": (
        as_csv(rows(60, 1, sex=lambda row: row["sex"].replace("female", "Female"))),
        "sex is spelled another way.*'Female' for 'female'",
    ),
    "an overlap with a corrected column": (
        as_csv(rows(1000, kg=lambda row: round(row["kg"] + 0.1, 1)) + rows(100, 1)),
        "b.csv repeats rows",
    ),
    "an overlap with fewer digits": (as_csv(rows(400, amount=lambda row: round(row["amount"]))), "b.csv repeats rows"),
    "unfilled": (as_csv(rows(542, 1, label=lambda row: "no")), "542 new rows .* have the label 'no'"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_stops_with_its_cause_and_its_file_until_it_is_accepted(mill, source, case):
    text, cause = CHANGES[case]
    write(source / "fine.csv", as_csv(rows(200, 5)))
    write(source / "b.csv", text)
    with pytest.raises(ChangeError, match=cause) as stop:
        mill.ingest(source)
    assert ("b.csv" in str(stop.value), "fine.csv" in str(stop.value), "--accept" in str(stop.value)) == (
        True,
        False,
        True,
    )
    assert mill.open().version == 1
    accepted = mill.ingest(source, accept=True)
    assert (accepted["version"], bool(re.search(cause, " ".join(accepted["accepted"])))) == (2, True)


def with_cells(some, name, cells):
    return as_csv([row | {name: cells[at % len(cells)]} for at, row in enumerate(some)])


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (["01234", "20095", "80331", "10115"], ["1234", "20095", "80331", "10115"], "'1234' for '01234'"),
        (["1", "2", "3", "X", "Y"], ["1.0", "2.0", "3.0"], "'1.0' for '1'"),
        (
            [f"{day:02}/01/2024" for day in range(1, 32)],
            [f"02/{day:02}/2024" for day in range(1, 11)],
            "changed places",
        ),
        ([f"{day:02}/01/2024" for day in range(1, 32)], [f"{day:02}/02/2024" for day in range(1, 11)], None),
        (["13/01/2023", *(f"01/{n:02}/2023" for n in range(1, 13))], [f"01/{n:02}/2024" for n in range(1, 7)], None),
        (["01234", "20095", "X"], ["01234", "20095", "99999", "1234"], None),
    ],
    ids=["zeros lost", "as floats", "month first", "the next month", "monthly", "a new code"],
)
def test_codes_and_dates_that_another_program_has_respelt_stop(mill, tmp_path, before, after, cause):
    write(tmp_path / "t/a.csv", with_cells(rows(600), "more", before))
    mill.ingest(tmp_path / "t")
    write(tmp_path / "t/b.csv", with_cells(rows(100, 1), "more", after))
    with pytest.raises(ChangeError, match=f"more .*b.csv.*{cause}") if cause else contextlib.nullcontext():
        assert mill.ingest(tmp_path / "t")["version"] == 2


def test_an_export_that_rounds_every_number_keeps_its_splits_or_is_found_to_overlap(mill, tmp_path):
    numbers = np.random.default_rng(0).normal(size=(600, 5)) * 10

    def export(name, digits, count):
        cells = [dict(zip("abcde", row.round(digits), strict=True)) for row in numbers[:count]]
        return write(tmp_path / "t" / name, as_csv(cells)).parent

    mill.ingest(export("a.csv", 7, 600))
    with pytest.raises(ChangeError, match="b.csv repeats rows"):
        mill.ingest(export("b.csv", 2, 300))
    (tmp_path / "t/b.csv").unlink()
    changes = mill.ingest(export("a.csv", 2, 600))["changes"]
    assert (changes["changed"], changes["added"], changes["moved"]) == (600, 0, 0)


def test_an_export_with_more_decimals_keeps_its_splits(mill, tmp_path):
    numbers = np.random.default_rng(0).normal(size=(600, 5)) * 100
    for digits in (0, 2, 5):
        cells = [dict(zip("abcde", (f"{one:.{digits}f}" for one in row), strict=True)) for row in numbers]
        changes = mill.ingest(write(tmp_path / "t.csv", as_csv(cells)))["changes"]
        if digits:  # A number such as 2.50 may have been rounded either way.
            assert changes["changed"] >= 595 and changes["moved"] == 0


@pytest.mark.parametrize("settings", [{}, {"source__id": "k"}])
def test_long_integers_that_pandas_wrote_as_floats_still_tell_the_rows(mill, tmp_path, settings):
    for seed, spelling in enumerate(["{}", "{}.0"]):
        keys = [spelling.format(10**10 + 7 * at) for at in range(400)]
        changes = mill.ingest(write(tmp_path / "t.csv", with_cells(rows(400, seed), "k", keys)), **settings)["changes"]
    assert (changes["added"], changes["removed"], changes["moved"]) == (0, 0, 0)


def test_a_long_group_keeps_its_split_when_it_is_written_as_a_float(mill, tmp_path):
    def held_out_groups(count, spelling):
        groups = [spelling.format(10**10 + at % 50) for at in range(count)]
        mill.ingest(write(tmp_path / "t.csv", with_cells(rows(count, count), "k", groups)), split__group="k")
        return {(int(one["k"]), one["split"]) for one in mill.records() if one["split"] != "train"}

    assert held_out_groups(400, "{}") == held_out_groups(500, "{}.0")


@pytest.mark.parametrize("column", ["id", "days"])
def test_rows_that_miss_an_export_come_back_to_their_splits_with_other_numbers(mill, tmp_path, column):
    def splits_after(some, start):
        mill.ingest(write(tmp_path / "t.csv", with_cells(some, column, range(start, start + len(some)))))
        return {(one["amount"], one["kg"], one["heat"]): one["split"] for one in mill.records()}

    some = rows(900)
    first = splits_after(some, 0)
    splits_after(some[200:], 1)
    assert splits_after(some[200:] + some[:200], 2) == first


def test_a_source_that_reshuffles_its_own_splits_keeps_a_validation_split(mill, tmp_path):
    for seed in range(4):
        some = np.random.default_rng(seed).permutation(rows(1000)).tolist()
        write(tmp_path / "t/test.csv", as_csv(some[:200]))
        mill.ingest(write(tmp_path / "t/train.csv", as_csv(some[200:])).parent)
        assert mill.open().count("validation") == 80


def test_ids_that_start_anew_in_each_file_hide_no_overlap(mill, tmp_path):
    write(tmp_path / "t/a.csv", with_cells(rows(600), "id", range(600)))
    assert mill.ingest(tmp_path / "t")["id"] == "id"
    write(tmp_path / "t/b.csv", with_cells(rows(600)[300:] + rows(300, 1), "id", range(600)))
    with pytest.raises(ChangeError, match="b.csv repeats rows"):
        mill.ingest(tmp_path / "t")


def test_a_table_of_few_values_repeats_rows_by_chance_and_goes_through(mill, tmp_path):
    answers = [dict(zip("abcdefg", row, strict=True)) for row in np.random.default_rng(0).poisson(0.6, (900, 7))]
    for name, some in (("a", answers[:600]), ("b", answers[600:])):
        write(tmp_path / f"t/{name}.csv", as_csv(some))
        assert mill.ingest(tmp_path / "t")["changed"]


def test_exact_copies_and_rows_of_known_groups_may_overlap(mill, tmp_path):
    write(tmp_path / "t/a.csv", as_csv(rows(600)))
    mill.ingest(tmp_path / "t")
    mill.ingest(tmp_path / "t", name="grouped", split__group="amount")
    write(tmp_path / "t/b.csv", as_csv(rows(300) + rows(100, 1)))
    assert mill.ingest(tmp_path / "t")["duplicates"]["count"] == 300
    write(tmp_path / "t/b.csv", as_csv(rows(300, kg=lambda row: row["kg"] + 1)))
    assert mill.ingest(tmp_path / "t", name="grouped")["changes"]["added"] == 300


@pytest.mark.parametrize("at_once", [False, True])
def test_rows_with_one_id_share_a_split(mill, tmp_path, at_once):
    write(tmp_path / "t/a.csv", with_cells(rows(800), "id", range(800)))
    if not at_once:
        mill.ingest(tmp_path / "t", source__id="id")
    write(tmp_path / "t/fixes.csv", with_cells(rows(36, kg=lambda row: row["kg"] + 1), "id", range(36)))
    mill.ingest(tmp_path / "t", source__id="id")
    assert len({(record["id"], record["split"]) for record in mill.records()}) == 800


def test_rows_with_one_id_share_a_split_after_a_transform(mill, tmp_path):
    write(tmp_path / "t/a.csv", with_cells(rows(800), "id", range(800)))
    write(tmp_path / "t/fixes.csv", with_cells(rows(36, kg=lambda row: row["kg"] + 1), "id", range(36)))
    write(tmp_path / "same.py", "def rows(table):\n    return table\n")
    mill.ingest(tmp_path / "t", source__id="id", source__transform="same:rows", code_dir=str(tmp_path))
    assert len({(record["id"], record["split"]) for record in mill.records()}) == 800


def test_monthly_snapshots_are_tied_by_their_ids_and_go_through(mill, tmp_path):
    for month in (1, 2):
        snapshot = [row | {"id": at, "tenure": at % 40 + month} for at, row in enumerate(rows(300))]
        write(tmp_path / f"t/{month}.csv", as_csv(snapshot))
        assert mill.ingest(tmp_path / "t")["version"] == month
    assert len({(record["id"], record["split"]) for record in mill.records()}) == 300


def test_ids_that_start_anew_in_each_file_do_not_chain_the_groups(mill, tmp_path):
    for site in range(4):
        some = [row | {"id": at, "patient": f"{site}-{(at + site) // 5}"} for at, row in enumerate(rows(250, site))]
        write(tmp_path / f"t/site_{site}.csv", as_csv(some))
    splits = mill.ingest(tmp_path / "t", source__id="id", split__group="patient")["splits"]
    assert splits["test"]["records"] == pytest.approx(100, abs=5)


def test_a_test_file_that_counts_its_ids_anew_draws_no_row_to_it(mill, tmp_path):
    write(tmp_path / "t/train.csv", with_cells(rows(200), "id", range(200)))
    write(tmp_path / "t/test.csv", with_cells(rows(200, 1), "id", range(200)))
    splits = mill.ingest(tmp_path / "t", source__id="id")["splits"]
    assert [splits[name]["records"] for name in ("train", "validation", "test")] == [180, 20, 200]


@pytest.mark.parametrize("name", ["feb.json", "feb.txt"])
def test_a_table_under_an_extension_of_notes_is_no_note(mill, source, name):
    write(source / "columns.txt", "name,meaning\n" + "".join(f"{column},as it says\n" for column in rows(1)[0]))
    write(source / "about.json", json.dumps({"title": "Orders", "columns": list(rows(1)[0])}))
    write(source / "example.txt", as_csv(rows(3)))
    assert mill.ingest(source)["skipped"] == 3
    write(source / name, json.dumps(rows(900, 1)) if "json" in name else as_csv(rows(900, 1)).replace(",", "\t"))
    with pytest.raises(DataError, match=f"{name} .fits no entry"):
        mill.ingest(source)


def test_rows_that_are_edited_as_a_column_is_added_count_as_changed(mill, tmp_path):
    table = write(tmp_path / "t.csv", as_csv(rows(600)))
    mill.ingest(table)
    write(table, with_cells(rows(50, kg=lambda row: round(row["kg"] + 1, 1)) + rows(600)[50:], "more", "abc"))
    assert mill.ingest(table)["changes"]["changed"] == mill.cli("diff", "d@1", "d@2")["changed"] == 50


def test_an_acceptance_holds_for_the_change_that_stopped_a_run_and_for_no_other(mill, source):
    in_grams = {"kg": lambda row: round(row["kg"] * 1000)}
    write(source / "b.csv", as_csv(rows(50, 1, **in_grams)))
    assert "--accept" in mill.cli("ingest", source, "--name", "d", "--direct", code=1)["error"]["message"]
    write(source / "c.csv", as_csv(rows(50, 2, sex=lambda row: "", **in_grams)))
    with pytest.raises(ChangeError, match="(?s)further ways.*sex is empty") as stop:
        mill.ingest(source, accept=True)
    assert "kg" not in str(stop.value)
    assert len(mill.cli("ingest", source, "--name", "d", "--direct", "--accept")["accepted"]) == 2

    write(source / "d.csv", as_csv(rows(50, 3, **in_grams)))
    assert mill.ingest(source)["accepted"] == []
    write(source / "e.csv", as_csv(rows(50, 4)))
    with pytest.raises(ChangeError, match="kg is around .* in new rows of e.csv"):
        mill.ingest(source)


def test_a_second_unit_is_a_change_of_its_own_and_rows_may_be_converted_back(mill, source):
    write(source / "b.csv", as_csv(rows(50, 1, kg=lambda row: round(row["kg"] * 1000))))
    with pytest.raises(ChangeError):
        mill.ingest(source)
    write(source / "c.csv", as_csv(rows(50, 2, kg=lambda row: round(row["kg"] / 1000, 4))))
    with pytest.raises(ChangeError, match="(?s)further ways.* c.csv"):
        mill.ingest(source, accept=True)
    (source / "c.csv").unlink()
    mill.ingest(source, accept=True)
    for name, seed in (("b", 1), ("d", 3)):
        write(source / f"{name}.csv", as_csv(rows(50, seed)))
        assert mill.ingest(source)["changed"]


def test_a_blank_column_is_accepted_only_while_it_lasts(mill, source):
    blank = {"kg": lambda row: ""}
    write(source / "b.csv", as_csv(rows(50, 1, **blank)))
    mill.ingest(source, accept=True)
    write(source / "c.csv", as_csv(rows(50, 2, **blank)))
    mill.ingest(source)
    write(source / "a.csv", as_csv(rows(3000, **blank)))
    with pytest.raises(ChangeError, match="kg is empty in new rows of a.csv"):
        mill.ingest(source)
    write(source / "a.csv", as_csv(rows(3050)))
    mill.ingest(source)
    write(source / "d.csv", as_csv(rows(50, 3, **blank)))
    with pytest.raises(ChangeError, match="kg is empty in new rows of d.csv"):
        mill.ingest(source)


@pytest.mark.parametrize("factor", [1000, 1.609])
def test_a_unit_that_changes_in_all_files_stops_too(mill, source, factor):
    write(source / "a.csv", as_csv(rows(3000, amount=lambda row: round(row["amount"] * factor, 2))))
    with pytest.raises(ChangeError, match="amount is around"):
        mill.ingest(source)
    assert mill.ingest(source, accept=True)["changes"] == {
        "added": 0,
        "removed": 0,
        "changed": 3000,
        "relabelled": 0,
        "moved": 0,
    }


def test_the_advice_on_spellings_makes_one_class_of_them(mill, source):
    write(source / "b.csv", CHANGES["capitals"][0])
    with pytest.raises(ChangeError) as stop:
        mill.ingest(source)
    rename = tomllib.loads(re.search(r"source\.(rename=\{.*\})", str(stop.value))[1])["rename"]
    assert mill.ingest(source, source__rename=rename)["classes"] == ["no", "yes"]


def test_seasons_growth_counters_and_a_real_new_class_go_through(mill, tmp_path):
    start = 0
    for month, count in enumerate([40, 40, 400, 5, 60, 2000, 1, 30, 80, 20, 300, 50]):
        season = np.sin(month / 2)
        some = rows(
            count,
            month,
            heat=lambda row, season=season: round(row["heat"] + 14 * season, 1),
            amount=lambda row, season=season: round(row["amount"] * 2**season, 2),
            label=lambda row, month=month: "maybe" if month > 4 and row["kg"] > 82 else row["label"],
        )
        dated = [
            {"n": start + at, "month": (month + 9) % 12 + 1, "day": at % 31 + 1} | row for at, row in enumerate(some)
        ]
        write(tmp_path / f"t/{month}.csv", as_csv(dated))
        result, start = mill.ingest(tmp_path / "t"), start + count
    assert (result["version"], result["classes"]) == (12, ["no", "yes", "maybe"])


def test_a_table_that_is_sorted_by_class_may_grow_by_one_class_at_a_time(mill, tmp_path):
    ordered = sorted(rows(600), key=lambda row: row["label"])
    mill.ingest(write(tmp_path / "t.csv", as_csv(ordered[:480])))
    assert mill.ingest(write(tmp_path / "t.csv", as_csv(ordered)))["changes"]["added"] == 120


def test_a_stray_folder_stops_and_a_new_class_folder_does_not(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(20))
    mill.ingest(source)
    assert mill.ingest(write_photos(source, range(6), ["blue"]))["classes"] == ["green", "red", "blue"]
    for name, count in (("misc", 2), ("plots", 9)):
        with pytest.raises(
            ChangeError, match=f"'{name}' would be a new class, with {count} records, from {name}/0.png"
        ):
            mill.ingest(write_photos(source, range(count), [name]))
    assert not mill.ingest(source, source__exclude=["misc", "plots"])["changed"]


def test_a_batch_of_class_folders_is_no_class(mill, tmp_path):
    write_photos(write_photos(tmp_path / "p", range(20)) / "later", range(20, 23))
    with pytest.raises(ConfigError, match="later/green, later/red lie in one class's folder") as stop:
        mill.ingest(tmp_path / "p")
    draft = tomllib.loads(str(stop.value)[str(stop.value).index("[source]") :])
    assert mill.ingest(tmp_path / "p", source__read=draft["source"]["read"])["classes"] == ["green", "red"]
    assert len(mill.records()) == 46


def test_a_new_photo_does_not_take_the_row_of_its_namesake(mill, tmp_path):
    write_photos(tmp_path / "p/images", range(20), ["2026"])
    write(tmp_path / "p/labels.csv", "id,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(20)))
    mill.ingest(tmp_path / "p")
    write_photos(tmp_path / "p", range(3), ["images"])
    with pytest.raises(ChangeError, match=r"namesakes .3., as images/0.png would that of images/2026/0.png"):
        mill.ingest(tmp_path / "p")


def test_a_folder_of_plots_is_no_class_of_a_first_version(mill, tmp_path):
    source = write_photos(write_photos(tmp_path / "p", range(20)), range(2), ["plots"])
    with pytest.raises(DataError, match=re.escape('set source.exclude=["plots"]')):
        mill.ingest(source)
    assert mill.ingest(source, source__exclude=["plots"])["classes"] == ["green", "red"]


def test_backups_and_half_written_files_are_skipped_and_a_copy_stops(mill, source):
    for name in ("a.csv.bak", "b.csv.part", "b.csv.tmp", "a.csv~", "b.csv.crdownload", "a.csv.orig"):
        write(source / name, as_csv(rows(9, 1)))
    result = mill.ingest(source)
    assert (result["changed"], result["skipped"]) == (False, 6)
    write(source / "a - Copy.csv", (source / "a.csv").read_bytes())
    with pytest.raises(ChangeError, match="a - Copy.csv looks like a copy"):
        mill.ingest(source)


def sums(some, **words):
    return {
        "amount": round(sum(row["amount"] for row in some), 2),
        "kg": "",
        "heat": "",
        "sex": "",
        "label": "",
    } | words


@pytest.mark.parametrize(
    "words",
    [
        {"sex": "Total", "label": "-"},
        {"kg": "TOTAL:", "label": "12"},
        {"label": "all"},
        {"sex": "Total 2024", "label": "no"},
    ],
)
def test_units_and_totals_are_no_records_also_with_rows_appended_below(mill, tmp_path, words):
    def saved(some):
        first = "sex" if "sex" in words else "kg"
        return write(tmp_path / "t.csv", as_csv([{first: row[first]} | row for row in some]))

    units = {"amount": "EUR", "kg": "[kg]", "heat": "°C", "sex": "", "label": "-"}
    table = [units, *rows(12), sums(rows(12), **words)]
    for more in (0, 8):
        result = mill.ingest(saved(table + rows(more, 1)))
        assert [one["source"] for one in result["rejected"]["examples"]] == ["t.csv:2", "t.csv:15"]
        assert (result["classes"], result["features"]["kg"]) == (["no", "yes"], "float")
        assert sorted(record["amount"] for record in mill.records()) == sorted(
            row["amount"] for row in rows(12) + rows(more, 1)
        )


def test_a_company_called_total_is_a_record(mill, tmp_path):
    firms = [{"firm": "Total" if at == 29 else f"Firm {at}"} | row for at, row in enumerate(rows(30))]
    assert mill.ingest(write(tmp_path / "t.csv", as_csv(firms)))["rejected"]["count"] == 0


def numbers(values, spell):
    return "x;label\n" + "".join(f"{spell(value)};{'ab'[at % 2]}\n" for at, value in enumerate(values))


SMALL, LARGE = np.arange(5101, 5121) / 1000, np.arange(5201, 5221)
POINT, COMMA = "{:.3f}".format, lambda value: f"{value:.3f}".replace(".", ",")
MARKS = {
    "point, then comma": [(SMALL, POINT), (SMALL + 1, COMMA)],
    "sure comma, then point": [(SMALL - 0.0005, lambda value: f"{value:.4f}".replace(".", ",")), (SMALL, POINT)],
    "plain, then thousands": [(LARGE, str), (LARGE + 50, "{:,}".format)],
}


@pytest.mark.parametrize(
    ("case", "decimal"), [*((case, None) for case in MARKS), ("point, then comma", "."), ("plain, then thousands", ".")]
)
@pytest.mark.parametrize("at_once", [True, False])
def test_the_decimal_mark_belongs_to_the_file(mill, tmp_path, case, decimal, at_once):
    for at, (values, spell) in enumerate(MARKS[case]):
        write(tmp_path / f"t/{at}.csv", numbers(values, spell))
        if at or not at_once:
            mill.ingest(tmp_path / "t", source__decimal=decimal)
    expected = np.concatenate([values for values, _ in MARKS[case]])
    assert sorted(record["x"] for record in mill.records()) == pytest.approx(sorted(expected))
    assert not mill.ingest(tmp_path / "t")["changed"]


def test_a_range_never_makes_thousands_of_decimals_and_a_setting_does(mill, tmp_path):
    write(tmp_path / "t/0.csv", numbers(LARGE + 0.5, "{:,}".format))
    mill.ingest(tmp_path / "t")
    write(tmp_path / "t/1.csv", numbers(LARGE / 1000, POINT))
    with pytest.raises(ChangeError, match="x is around 5.2"):
        mill.ingest(tmp_path / "t")
    mill.ingest(tmp_path / "t", source__decimal=",")
    assert sorted(record["x"] for record in mill.records()) == pytest.approx(sorted([*LARGE, *LARGE + 0.5]))


def test_many_small_files_each_keep_their_mark_whatever_the_setting(mill, tmp_path):
    for at in range(20):
        write(tmp_path / f"t/{at}.csv", numbers(SMALL + at, [POINT, COMMA][at % 2]))
    mill.ingest(tmp_path / "t", source__decimal=",")
    assert sorted(record["x"] for record in mill.records()) == pytest.approx(
        sorted((SMALL + np.arange(20)[:, None]).flat)
    )


def test_a_rebuild_checks_the_arrivals_too(mill, source):
    write(source / "b.csv", as_csv(rows(60, 1, kg=lambda row: round(row["kg"] * 1000))))
    with pytest.raises(ChangeError, match="kg is around"):
        mill.ingest(source, ingest__rebuild=True)


def test_known_rows_whose_label_has_another_unit_stop(mill, tmp_path):
    write(tmp_path / "t/a.csv", as_csv(rows(300)))
    write(tmp_path / "t/b.csv", as_csv(rows(100, 1)))
    mill.ingest(tmp_path / "t", source__label="heat")
    write(tmp_path / "t/b.csv", as_csv(rows(100, 1, heat=lambda row: round(row["heat"] * 100))))
    with pytest.raises(ChangeError, match=r"The label is around .* 100 known items of b\.csv"):
        mill.ingest(tmp_path / "t")


def test_labels_that_are_mended_or_grow_in_a_few_rows_go_through(mill, tmp_path):
    def ingest(some):
        return mill.ingest(write(tmp_path / "t.csv", as_csv(some)), source__label="amount")

    sound, rng = sorted(rows(600), key=lambda row: row["amount"]), np.random.default_rng(0)
    ingest([row | {"amount": row["amount"] * 100} if at % 60 == 30 else row for at, row in enumerate(sound)])
    assert ingest(sound)["changes"]["relabelled"] == 10
    grown = [row | {"amount": round(row["amount"] * rng.uniform(1.05, 1.4), 2)} for row in sound[:60]]
    assert ingest(grown + sound[60:])["changes"]["relabelled"] == 60


def test_masks_that_are_all_saved_blank_stop(mill, tmp_path):
    mill.ingest(source := annotate(tmp_path / "p", range(30), "masks"))
    with pytest.raises(ChangeError, match="30 of the 30 new or relabelled items have masks of at most one class"):
        mill.ingest(annotate(source, range(30), "masks", lambda number: True))


def test_repeated_rows_stop_also_under_the_ids_of_withdrawn_ones(mill, tmp_path):
    numbered = [{"id": f"k{at}"} | row for at, row in enumerate(rows(1000))]
    for count in (1000, 600):
        mill.ingest(write(tmp_path / "t/a.csv", as_csv(numbered[:count])).parent, source__id="id")
    copies = [row | {"id": f"k{600 + at}", "kg": round(row["kg"])} for at, row in enumerate(numbered[:400])]
    with pytest.raises(ChangeError, match=r"b\.csv repeats rows"):
        mill.ingest(write(tmp_path / "t/b.csv", as_csv(copies)).parent)


def test_a_rebuild_mends_lost_shards_though_a_column_is_gone(mill, source):
    for shard in Path(mill.store).glob("datasets/d/shards/*.tfrecord"):
        shard.unlink()
    write(source / "a.csv", as_csv([{name: row[name] for name in row if name != "heat"} for row in rows(3000)]))
    mill.ingest(source, ingest__rebuild=True, quality__allow_schema_change=True)
    assert len(mill.records()) == 3000


def annotate(folder, numbers, kind, is_blank=lambda number: False):
    """Photos, each with a YOLO file or a mask that has one object, unless it `is_blank`."""
    write(folder / "classes.txt", "ground\ncat\ndog\n")
    for number in numbers:
        write(
            folder / f"images/{number}.png", encoded(np.random.default_rng(number).integers(0, 256, (16, 16, 3), "u1"))
        )
        mask = np.zeros((16, 16), np.uint8)
        mask[4:12, 4:12] = 0 if is_blank(number) else 255 if kind == "white masks" else 1 + number % 2
        if kind != "boxes":
            write(folder / f"masks/{number}.png", encoded(mask))
        elif not is_blank(number):
            write(folder / f"labels/{number}.txt", f"{1 + number % 2} 0.5 0.5 0.5 0.5\n")
    return folder


@pytest.mark.parametrize("kind", ["boxes", "masks", "white masks"])
def test_photos_that_come_without_their_annotations_stop(mill, tmp_path, kind):
    sound = kind.removeprefix("white ")
    mill.ingest(source := annotate(tmp_path / "p", range(60), sound))
    assert mill.ingest(annotate(source, range(60, 100), sound, lambda number: number % 20 == 0))["changed"]
    annotate(source, range(100, 120), kind, lambda number: kind == sound)
    with pytest.raises(ChangeError, match=r"20 of the 20 new .* as 2% had before\. They come from images/100\.png"):
        mill.ingest(source)
    assert mill.ingest(source, accept=True)["changed"]


@pytest.mark.parametrize("kind", ["boxes", "masks"])
def test_blank_photos_go_through_where_they_are_usual(mill, tmp_path, kind):
    mill.ingest(source := annotate(tmp_path / "p", range(60), kind, lambda number: number % 3 == 0))
    assert mill.ingest(annotate(source, range(60, 80), kind, lambda number: True))["changed"]
