import csv
import io
import shutil
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from support.data import write, write_photos

import shardmill
from shardmill.errors import ConfigError, DamageError, DataError

MISFILED = "green/wrong.png"


def audited(mill):
    with open(shardmill.flows.audit(mill.config())["csv"], encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved(rows, path="fixes.csv", encoding="utf-8", above="", **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return str(write(Path(path).absolute(), (above + out.getvalue()).encode(encoding)))


def edited(rows, source, **cells):
    assert any(row["source"] == source for row in rows)
    return [row | cells if row["source"] == source else row for row in rows]


def labels(mill):
    classes = mill.open().classes
    return {record["source"]: classes[record["label"]] for record in mill.records()}


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


@pytest.fixture
def photos(mill, tmp_path):
    """One red photo lies among the green, and one is there twice."""
    folder = write_photos(tmp_path / "p", range(21))
    (folder / "red/20.png").rename(folder / MISFILED)
    shutil.copy(folder / "red/0.png", folder / "red/copy.png")
    mill.ingest(folder)
    return folder


def test_an_unedited_csv_changes_nothing(mill, photos):
    result = mill.ingest(photos, ingest__corrections=saved(audited(mill)))
    assert (result["changed"], result["version"]) == (False, 1)
    assert "unused_setting" in codes(result)


def test_corrections_convert_nothing_and_outlast_their_file_moves_and_gc(mill, photos):
    rows = edited(edited(audited(mill), MISFILED, action="Accept"), "red/copy.png", action="exclude")
    before, files = labels(mill), sorted(photos.rglob("*"))
    result = mill.cli("ingest", photos, "--name", "d", "--corrections", saved(rows), "--direct")
    del before["red/copy.png"]
    assert labels(mill) == before | {MISFILED: "red"}
    assert (result["converted"], result["dropped"], result["changes"]["relabelled"]) == (0, 1, 1)
    assert (result["corrections"]["relabelled"], result["corrections"]["excluded"]) == (1, 1)
    assert sorted(photos.rglob("*")) == files
    assert not mill.ingest(photos, ingest__corrections=saved(rows))["changed"]

    Path("fixes.csv").unlink()
    mill.cli("gc", "--keep", 1)
    assert not mill.ingest(photos)["changed"]
    (photos / MISFILED).rename(photos / "green/moved.png")
    (photos / "green/3.png").rename(photos / MISFILED)
    assert codes(mill.ingest(photos, ingest__rebuild=True)) == []
    now = labels(mill)
    assert (now["green/moved.png"], now[MISFILED], "red/copy.png" in now) == ("red", "green", False)


def test_a_file_that_took_the_name_of_a_corrected_one_is_left_alone(mill, photos):
    fixes = saved(edited(audited(mill), MISFILED, new_label="red"))
    (photos / "green/3.png").replace(photos / MISFILED)
    result = mill.ingest(photos, ingest__corrections=fixes)
    assert labels(mill)[MISFILED] == "green"
    assert result["corrections"]["unmatched"]["count"] == 1
    assert MISFILED in Path(result["corrections"]["unmatched"]["file"]).read_text()
    assert "unmatched_corrections" in codes(result)


def test_an_exclusion_does_not_pass_to_the_copy_that_remains(mill, photos):
    fixes = saved(edited(audited(mill), "red/copy.png", action="exclude"))
    mill.ingest(photos, ingest__corrections=fixes)
    (photos / "red/copy.png").unlink()
    assert codes(mill.ingest(photos)) == ["lapsed_corrections"]
    assert mill.ingest(photos, ingest__corrections=fixes)["dropped"] == 0
    assert "red/0.png" in labels(mill)


def test_a_label_that_the_source_changes_wins_and_is_warned_of_unless_it_agrees(mill, photos):
    mill.ingest(photos, ingest__corrections=saved(edited(audited(mill), MISFILED, action="accept")))
    (photos / MISFILED).rename(photos / "red/wrong.png")
    assert "lapsed_corrections" not in codes(mill.ingest(photos))
    (photos / "red/wrong.png").rename(photos / MISFILED)
    mill.ingest(photos)
    assert labels(mill)[MISFILED] == "red"
    write(photos / "blue/wrong.png", (photos / MISFILED).read_bytes())
    (photos / MISFILED).unlink()
    assert "lapsed_corrections" in codes(mill.ingest(photos))
    assert "lapsed_corrections" not in codes(mill.ingest(photos))
    assert labels(mill)["blue/wrong.png"] == "blue"


def test_the_list_of_corrections_undoes_them(mill, photos):
    before = mill.records()
    rows = edited(edited(audited(mill), MISFILED, action="accept"), "red/copy.png", action="exclude")
    listing = mill.ingest(photos, ingest__corrections=saved(rows))["corrections"]["file"]
    assert not mill.ingest(photos, ingest__corrections=listing)["changed"]
    with open(listing, encoding="utf-8-sig", newline="") as file:
        undone = [row | {"action": "undo"} for row in csv.DictReader(file)]
    assert mill.ingest(photos, ingest__corrections=saved(undone))["corrections"]["file"] is None
    assert sorted(mill.records(), key=lambda one: one["source"]) == sorted(before, key=lambda one: one["source"])


def test_a_record_that_stands_for_dropped_copies_takes_them_with_it(mill, photos):
    shutil.copy(photos / MISFILED, photos / "green/again.png")
    mill.ingest(photos, quality__duplicates="drop")
    rows = audited(mill)
    mill.ingest(photos, ingest__corrections=saved(edited(rows, rows[0]["source"], action="exclude")))
    assert not {MISFILED, "green/again.png"} & labels(mill).keys()


def test_lost_corrections_stop_an_ingest(mill, photos):
    mill.ingest(photos, ingest__corrections=saved(edited(audited(mill), MISFILED, action="accept")))
    for file in Path(mill.store).glob("datasets/d/history/*"):
        file.unlink()
    with pytest.raises(DamageError, match="corrections"):
        mill.ingest(photos)


def test_a_csv_is_read_as_spreadsheets_save_it(mill, photos):
    rows = edited(audited(mill), MISFILED, new_label=" RED ")
    book = openpyxl.Workbook()
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(cells)
    book.save("fixes.xlsx")
    for file in (
        saved(rows, "a.csv", "cp1252", "sep=;\nGeprüft\n\n", delimiter=";"),
        saved([dict(reversed(row.items())) for row in reversed(rows)], "b.txt", "utf-16", delimiter="\t"),
        saved([{key.title(): cell for key, cell in row.items()} for row in rows], "c.csv", quoting=csv.QUOTE_ALL),
        "fixes.xlsx",
    ):
        result = mill.ingest(photos, ingest__corrections=file)
        assert (result["version"], result["corrections"]["relabelled"]) == (2, 1)
        assert "unused_setting" not in codes(result) and not result["corrections"]["unmatched"]["count"]


def test_what_could_be_misread_is_refused_by_its_row(mill, photos):
    rows = audited(mill)
    for cells, message in (
        ({"new_label": "rde"}, "row 2: there is no class 'rde'"),
        ({"action": "delete"}, "row 2: the action 'delete' is unknown"),
        ({"action": "exclude", "new_label": "red"}, "row 2 has both"),
        ({"label": "red"}, "row 2: the label of green/wrong.png was changed"),
    ):
        with pytest.raises(DataError, match=message):
            mill.ingest(photos, ingest__corrections=saved(edited(rows, MISFILED, **cells)))
    with pytest.raises(DataError, match="different things"):
        twice = [rows[0] | {"action": "accept"}, rows[0] | {"action": "exclude"}]
        mill.ingest(photos, ingest__corrections=saved(twice))
    with pytest.raises(DataError, match="lacks the columns"):
        mill.ingest(photos, ingest__corrections=saved([{"file": MISFILED, "label": "red"}]))
    with pytest.raises(ConfigError, match="no file"):
        mill.ingest(photos, ingest__corrections="absent.csv")
    altered = edited(rows, MISFILED, action="accept", record=rows[0]["record"][:-3] + "777")
    result = mill.ingest(photos, ingest__corrections=saved(altered))
    assert (result["changed"], result["corrections"]["unmatched"]["count"]) == (False, 1)


def table(path, rows, header="x,y,label"):
    return write(path, "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)]))


def test_corrections_follow_rows_that_move_and_gain_columns(mill, tmp_path):
    rows = [(at + 0.5, at * 7 % 5, "007" if at < 40 else "big") for at in range(80)]
    rows[10], rows[70] = (10.5, 0, "big"), (70.5, 0, "007")
    source = table(tmp_path / "t.csv", rows)
    mill.ingest(source, source__label="label")
    fixes = edited(edited(audited(mill), "t.csv:12", new_label="7"), "t.csv:72", action="exclude")
    table(source, rows[::-1])
    assert mill.ingest(source, ingest__corrections=saved(fixes))["converted"] == 0
    for more in (1, 2):
        header = ",".join(["x,y,label", *(f"more{at}" for at in range(more))])
        table(source, [(*row, *["a"] * more) for row in rows[5:] + rows[:5]], header)
        mill.ingest(source)
        stored = {record["x"]: mill.open().classes[record["label"]] for record in mill.records()}
        assert stored == {at + 0.5: "007" if at < 40 else "big" for at in range(80) if at != 70}


def test_of_equal_rows_in_two_files_only_the_named_one_goes(mill, tmp_path):
    rows = [(at + 0.5, at % 3, "ab"[at < 20]) for at in range(40)]
    table(tmp_path / "s/train.csv", rows)
    table(tmp_path / "s/test.csv", [rows[7], (99.5, 1, "a")])
    mill.ingest(tmp_path / "s", source__label="label", split__validation=0)
    fixes = saved(edited(audited(mill), "train.csv:9", action="exclude"))
    table(tmp_path / "s/train.csv", rows[::-1])
    for _ in range(2):
        mill.ingest(tmp_path / "s", ingest__corrections=fixes)
        assert Counter(record["split"] for record in mill.records() if record["x"] == 7.5) == {"test": 1}


def test_a_number_is_corrected_with_a_decimal_comma_unless_that_is_ambiguous(mill, tmp_path):
    rows = [(at + 0.5, at % 3, 9000.5 if at == 30 else at * 2 + 0.25) for at in range(80)]
    source = table(tmp_path / "t.csv", rows)
    mill.ingest(source, source__label="label")
    found = audited(mill)
    with pytest.raises(DataError, match="thousands or decimals"):
        mill.ingest(source, ingest__corrections=saved(edited(found, "t.csv:32", new_label="60,250"), delimiter=";"))
    mill.ingest(source, ingest__corrections=saved(edited(found, "t.csv:32", new_label="60,25"), delimiter=";"))
    assert all(record["label"] == record["x"] * 2 - 0.75 for record in mill.records())


@pytest.mark.parametrize("keeps_file", [False, True])
@pytest.mark.parametrize("renames", [[{"red": "rot"}, {"red": "rouge"}], [{"green": "vert"}, {}]])
def test_corrections_follow_their_classes_to_new_names(mill, photos, renames, keeps_file):
    given = {"ingest__corrections": saved(edited(audited(mill), MISFILED, action="accept"))}
    mill.ingest(photos, **given)
    before = labels(mill)
    for rename in renames:
        result = mill.ingest(photos, source__rename=rename, **given if keeps_file else {})
        assert labels(mill) == {source: rename.get(name, name) for source, name in before.items()}
        assert (before[MISFILED], "lapsed_corrections" in codes(result)) == ("red", False)


def test_corrections_follow_a_swap_of_two_classes_and_its_end(mill, photos):
    fixes = saved(edited(audited(mill), MISFILED, action="accept"))
    mill.ingest(photos, ingest__corrections=fixes)
    for rename, label in (({"red": "green", "green": "red"}, "green"), ({}, "red")):
        with pytest.raises(DataError, match="gives the name red to another class"):
            mill.ingest(photos, source__rename=rename, ingest__corrections=fixes)
        mill.ingest(photos, source__rename=rename)
        assert labels(mill)[MISFILED] == labels(mill)["red/0.png"] == label
