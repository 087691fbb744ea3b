"""Input is read as the recipe read the training data. The stored split, which ingest read, has the right answers."""

import json
import warnings
from datetime import UTC, datetime
from itertools import product

import numpy as np
import pytest
from support.data import write, write_photos

import shardmill
from shardmill.errors import ChangeError, ConfigError, DataError

SPELT = ("small", "large", "any", "other")
QUICK = {"train__model": "table", "train__epochs": 1, "source__label": "y", "source__task": "regression"}
TENTHS = """
import pathlib, pyarrow.compute, pyarrow.csv, shardmill

class Tenths(shardmill.Source):
    def parts(self):
        return [(file.name, file.stat().st_mtime_ns) for file in pathlib.Path(self.location).glob("*.csv")]

    def read(self, part):
        table = pyarrow.csv.read_csv(pathlib.Path(self.location, part))
        yield table.set_column(1, "a", pyarrow.compute.divide(table["a"], float(self.options["by"])))
"""


@pytest.fixture
def rows():
    """An id, two numbers of which every third first one is -999.0, and a label."""
    numbers = np.random.default_rng(0).normal(5, 1, (90, 3)).round(2)
    numbers[::3, 0] = -999
    return [[f"r{at}", *map(str, row)] for at, row in enumerate(numbers)]


def as_csv(path, rows):
    return write(path, "".join(",".join(row) + "\n" for row in rows))


def values(mill, *inputs, **settings):
    result = shardmill.flows.predict(mill.config(predict__inputs=[*map(str, inputs)], **settings))
    assert not result["rejected"]
    return {one["id"]: one["value"] for one in result["predictions"]}


def assert_as_stored(mill, *inputs, **settings):
    stored, found = values(mill, predict__split="train"), values(mill, *inputs, **settings)
    assert {id: found[id] for id in stored} == pytest.approx(stored, abs=1e-4)


def test_an_entrys_column_names_and_nulls_hold_for_the_input(mill, tmp_path, rows):
    rows[1][2] = "unknown"
    entry = {"files": "old.csv", "as": "table", "columns": ["id", "a", "b", "y"], "nulls": ["-999", "unknown"]}
    mill.run(as_csv(tmp_path / "s/old.csv", rows).parent, source__read=[entry], **QUICK)
    assert {record["id"] for record in mill.records() if record["a"] is None} == {row[0] for row in rows[::3]}
    assert_as_stored(mill, as_csv(tmp_path / "new.csv", rows))
    assert_as_stored(mill, as_csv(tmp_path / "headed.csv", [["b", "a", "id"], *(row[2::-1] for row in rows)]))
    with pytest.raises(DataError, match="missing"):
        mill.predict(as_csv(tmp_path / "renamed.csv", [["id", "b", "c", "y"], *rows]))


def test_a_number_is_a_null_only_in_the_joined_table_that_says_so(mill, tmp_path, rows):
    rows = [[id, a, "-999" if at % 4 == 0 else b, y] for at, (id, a, b, y) in enumerate(rows)]
    as_csv(tmp_path / "s/main.csv", [["id", "b", "y"], *([id, b, y] for id, _, b, y in rows)])
    as_csv(tmp_path / "s/more.csv", [["id", "a"], *(row[:2] for row in rows)])
    read = [{"files": "main.csv", "as": "table"}, {"files": "more.csv", "as": "table", "on": "id", "nulls": ["-999"]}]
    mill.run(tmp_path / "s", source__read=read, source__id="id", **QUICK)
    assert_as_stored(mill, as_csv(tmp_path / "new.csv", [["id", "a", "b", "y"], *rows]))


def test_a_table_goes_through_the_users_class_or_not_as_the_user_says(mill, tmp_path, rows):
    header, code_dir = ["id", "a", "b", "y"], str(write(tmp_path / "tenths.py", TENTHS).parent)
    source = as_csv(tmp_path / "s/a.csv", [header, *rows]).parent
    mill.run(source, source__format="tenths:Tenths", source__options={"by": 10}, code_dir=code_dir, **QUICK)
    with pytest.raises(ConfigError, match="--set source.format=tenths:Tenths"):
        mill.predict(source)
    assert_as_stored(mill, source, source__format="tenths:Tenths", code_dir=code_dir)
    given = as_csv(tmp_path / "given.csv", [header, *([id, str(float(a) / 10), b, y] for id, a, b, y in rows)])
    assert_as_stored(mill, given, source__format="table")


def in_german(number):
    return f'"{number:,.3f}"'.translate(str.maketrans(".,", ",."))


@pytest.fixture(scope="module")
def spelt(mill_at, tmp_path_factory):
    """The models `en` and `de`, of one table in two spellings. `small` is below 3, and `large` above 1,000."""
    folder, rng = tmp_path_factory.mktemp("spelt"), np.random.default_rng(0)
    mill, numbers = mill_at(folder / "store"), rng.uniform((0, 1000, -3000, 0), (3, 3000, 3000, 3), (90, 4))
    for name, cell in (("en", "{:.3f}".format), ("de", in_german)):
        rows = [[f"r{at}", *map(cell, (*row, row @ (1, 0.001, 0.001, 1)))] for at, row in enumerate(numbers)]
        mill.run(as_csv(folder / f"{name}.csv", [["id", *SPELT, "y"], *rows]), name=name, **QUICK)
    return mill


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "row", "meant"),
    [
        ("en", "1.234 2000 7 1,5", [1.234, 2000, 7, 1.5]),
        ("en", "2 1.234 7 1,5", None),
        ("en", "2 2000 1.234 1.5", [2, 2000, 1.234, 1.5]),
        ("en", "2 2000 1.234 1,5", None),
        ("de", "1,234 2000 7 1.5", [1.234, 2000, 7, 1.5]),
        ("de", "2 1,234 7 1.5", None),
        ("de", "2 1.234 7 1.5", [2, 1234, 7, 1.5]),
        ("de", "2 2000 1.234 1,5", [2, 2000, 1234, 1.5]),
        ("de", "2 2000 1.234 1.5", None),
    ],
)
def test_another_columns_decimal_mark_never_overrules_the_training_data_alone(spelt, tmp_path, model, row, meant):
    new = as_csv(tmp_path / "new.csv", [["id", *SPELT, "y"], ["n", *(f'"{cell}"' for cell in row.split()), "0"]])
    config = spelt.config(name=model, predict__inputs=[str(new)])
    if meant is None:
        for flow in (shardmill.flows.predict, shardmill.flows.evaluate):
            with pytest.raises(ConfigError, match=r"new.csv, \w+ has numbers like 1.234.*source.decimal"):
                flow(config)
        thousands = "." if row[-2] == "," else ","
        meant = [float(cell.replace(thousands, "").replace(",", ".")) for cell in row.split()]
        config = spelt.config(name=model, predict__inputs=[str(new)], source__decimal=row[-2])
    typed = [dict(zip(SPELT, map(float, meant), strict=True))]
    (expected,) = shardmill.load_model(model, spelt.store).predict(typed)["value"].to_pylist()
    assert shardmill.flows.predict(config)["predictions"][0]["value"] == pytest.approx(expected)
    assert shardmill.flows.evaluate(config)["metrics"]["rmse"] == pytest.approx(abs(expected), 1e-4)


def read_by(model, rows):
    """The answers for rows of `SPELT`, or None if the model asks for the decimal mark."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return model.predict([dict(zip(SPELT, row, strict=True)) for row in rows], skip_rejected=True)["value"]
    except ConfigError as error:
        assert "source.decimal" in str(error)
        return None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["en", "de"])
def test_a_stray_word_does_not_change_how_the_other_cells_are_read(spelt, name):
    model, outcomes = shardmill.load_model(name, spelt.store), set()
    for at, cell, other in product(range(3), ("1.234", "1,234", "1.234,50", "1,5"), ("1.5", "1,5", "3", 3)):
        row, stray = (["2", "2000", "7", other] for _ in range(2))
        row[at], stray[at] = cell, "k.A."
        alone = read_by(model, [row])
        assert read_by(model, [row, stray]) == alone, row
        outcomes.add(alone is None)
    assert outcomes == {False, True}


@pytest.mark.slow
def test_only_the_training_data_makes_thousands(spelt, tmp_path):
    en, de = (shardmill.load_model(name, spelt.store) for name in ("en", "de"))
    rows = [["1.234", 2000, 7, 3], ["1,5", 2000, 7, 3]]
    assert read_by(en, rows) is None
    assert read_by(de, rows) == read_by(de, [[1234.0, 2000, 7, 3], [1.5, 2000, 7, 3]])
    assert read_by(de, [[2, "1.234", 7, 1.5]]) == read_by(de, [[2, 1234, 7, 1.5]])
    for file, row in (("a", "2 2000 1.234 3"), ("b", "2 2000 7 1.5")):
        write(tmp_path / f"new/{file}.csv", f"{';'.join(SPELT)}\n{row.replace(' ', ';')}\n")
    with pytest.raises(ConfigError, match="a.csv, any has numbers like 1.234"):
        de.predict(tmp_path / "new")


def test_a_number_among_words_is_never_taken_for_thousands(mill, tmp_path):
    trained = [[f"r{at}", f'"{at % 3}.{at + 100},5"'.replace('"0.', '"'), str(at % 3 + at / 100)] for at in range(90)]
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "a", "y"], *trained]), **QUICK)
    model = shardmill.load_model("d", mill.store)
    assert model.predict({"a": [1.234, "NA"]})["value"] == model.predict({"a": [1.234, None]})["value"]


def test_another_columns_dates_never_overrule_the_order_that_was_learnt(mill, tmp_path):
    days = [[f"r{at}", f"{at % 12 + 1}/{at % 28 + 1}/2024", str(at % 12 + at / 100)] for at in range(90)]
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "day", "y"], *days]), **QUICK)
    expected = values(mill, as_csv(tmp_path / "iso.csv", [["id", "day"], ["n", "2024-01-11"]]))
    assert values(mill, as_csv(tmp_path / "alone.csv", [["id", "day"], ["n", "01/11/2024"]])) == expected
    rows = [["id", "day", "sent"], ["n", "11/01/2024", "31/01/2024"]]
    for more in ([], [["m", "unknown", "31/01/2024"]]):
        with pytest.raises(ConfigError, match="source.day_first"):
            values(mill, as_csv(tmp_path / "beside.csv", rows + more))
    assert values(mill, as_csv(tmp_path / "beside.csv", rows), source__day_first=True) == expected
    for stray in ("unknown", "04/31/2024"):
        result = mill.predict(as_csv(tmp_path / "stray.csv", [["id", "day"], ["n", "01/11/2024"], ["m", stray]]))
        assert [one["source"] for one in result["rejected"]] == [f"{tmp_path}/stray.csv:3"]
        assert result["predictions"][0]["value"] == pytest.approx(expected["n"], abs=1e-5)


def test_one_date_never_turns_round_the_others_of_its_column(mill, tmp_path):
    days = [[f"r{at}", f"{at % 12 + 1}/{at % 28 + 1}/2024", str(at % 12 + at / 100)] for at in range(90)]
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "day", "y"], *days]), **QUICK)
    expected = values(mill, as_csv(tmp_path / "iso.csv", [["id", "day"], ["a", "2024-02-01"], ["b", "2024-01-13"]]))
    either, sure = ["a", "01/02/2024"], ["b", "13/01/2024"]
    as_csv(tmp_path / "new/a.csv", [["id", "day"], either])
    alone = as_csv(tmp_path / "new/b.csv", [["id", "day"], sure])
    assert values(mill, alone) == {"b": pytest.approx(expected["b"], abs=1e-5)}
    for both in (alone.parent, as_csv(tmp_path / "both.csv", [["id", "day"], either, sure])):
        with pytest.raises(ConfigError, match="some dates have day and month in another order"):
            values(mill, both)
        assert values(mill, both, source__day_first=True) == pytest.approx(expected, abs=1e-5)
    as_csv(tmp_path / "new/c.csv", [["id", "day"], ["c", "01/13/2024"]])
    with pytest.raises(ConfigError, match="some dates have day and month in another order"):
        values(mill, alone.parent)
    told = shardmill.flows.predict(mill.config(predict__inputs=[str(alone.parent)], source__day_first=False))
    assert [one["source"] for one in told["rejected"]] == [f"{alone}:2"]
    rows = [dict(zip(("id", "day", "y"), (*row, 1.5), strict=True)) for row in (either, sure)]
    as_lines = write(tmp_path / "labelled.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    for labelled in (as_lines, as_csv(tmp_path / "l.csv", [["id", "day", "y"], [*either, "1.5"], [*sure, "2.5"]])):
        with pytest.raises(ConfigError, match="some dates have day and month in another order"):
            scores(mill, labelled)


def scores(mill, labelled, **settings):
    return shardmill.flows.evaluate(mill.config(predict__inputs=[str(labelled)], **settings))["metrics"]


def scores_once_asked(mill, labelled, mark, **settings):
    with pytest.raises(ConfigError, match="Set source.decimal"):
        scores(mill, labelled, **settings)
    return scores(mill, labelled, source__decimal=mark, **settings)


def test_no_other_column_makes_thousands_of_the_labels_to_score_on(mill, tmp_path, rows):
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "a", "b", "y"], *rows]), **QUICK)
    new = [["id", "a", "b", "y", "note"], ["n", "4", "6", "5.123", '"1,5"'], ["m", "5", "4", "4.567", '"2,5"']]
    expected = scores(mill, as_csv(tmp_path / "plain.csv", [row[:-1] for row in new]))
    assert scores(mill, as_csv(tmp_path / "noted.csv", new)) == expected


def test_labels_that_had_points_between_their_thousands_are_not_silently_scored_as_decimals(mill, tmp_path):
    def table(name, labels):
        return in_semicolons(tmp_path / name, "ay", ([at % 7, label] for at, label in enumerate(labels)))

    mill.run(table("s/old.csv", [f"1.{100 + at},5" for at in range(120)]), **QUICK)
    expected = scores(mill, table("plain.csv", [1100, 1102]))
    assert scores_once_asked(mill, table("grouped.csv", ["1.100", "1.102"]), ",") == expected


def test_nor_are_the_labels_in_a_table_beside_files(mill, tmp_path):
    def listed(folder, first, labels):
        write_photos(folder, range(first, first + len(labels)), ["red"])
        rows = "".join(f"red/{at}.png;{label}\n" for at, label in enumerate(labels, first))
        return write(folder / "labels.csv", f"file;y\n{rows}").parent

    mill.run(listed(tmp_path / "s", 0, [f"1.{100 + at},5" for at in range(40)]), **QUICK | {"train__model": "softmax"})
    expected = scores(mill, listed(tmp_path / "plain", 40, [1100, 1102]))
    assert scores_once_asked(mill, listed(tmp_path / "grouped", 40, ["1.100", "1.102"]), ",") == expected


def in_semicolons(path, header, rows):
    return write(path, "".join(";".join(map(str, row)) + "\n" for row in [header, *rows]))


def assert_right_or_asked(mill, expected, labelled, **settings):
    """A score may be refused for a doubt about the mark, if the remedy then gives the right one."""

    try:
        assert scores(mill, labelled, **settings) == pytest.approx(expected)
    except ConfigError as error:
        assert "source.decimal" in str(error)
        assert scores(mill, labelled, source__decimal=".", **settings) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["alone", "joined", "transformed", "beside photos"])
@pytest.mark.parametrize(
    ("learnt", "written", "meant"),
    [("8,{}", "8.986", 8.986), ("8.{}5,50", '"8,986"', 8986), ("1.2{},5", "2.125", 2.125)],
    ids=["decimals", "thousands", "small"],
)
def test_labels_with_points_are_never_read_with_the_commas_of_the_training_data(
    mill, tmp_path, way, learnt, written, meant
):
    settings = {"code_dir": str(tmp_path)}
    write(tmp_path / "same.py", "def made(table):\n    return table\n")
    if way == "joined":
        settings["source__read"] = [{"files": f"{name}.*", "as": "table"} for name in ("rows", "labels")]

    def laid_out(name, labels, delimiter, first=100):
        folder, numbers = tmp_path / name, range(first, first + len(labels))
        keys = [f"red/{at}.png" for at in numbers]
        columns = {"file": keys, "a": [at % 7 for at in numbers], "y": labels}
        if way == "joined":
            as_csv(folder / "rows.csv", [["file", "a"], *zip(keys, map(str, columns.pop("a")), strict=True)])
        elif way == "beside photos":
            write_photos(folder, numbers, ["red"])
        else:
            del columns["file"]
        rows = list(zip(*columns.values(), strict=True))
        if delimiter:
            write(folder / "labels.csv", "".join(delimiter.join(map(str, row)) + "\n" for row in [columns, *rows]))
        else:
            write(
                folder / "labels.jsonl",
                "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows),
            )
        return folder

    training = {"transformed": {"source__transform": "same:made"}, "beside photos": {"train__model": "softmax"}}
    old = laid_out("old", [learnt.format(at + 10) for at in range(60)], ";", first=0)
    mill.run(old, **QUICK | settings | training.get(way, {}))
    clean = laid_out("clean", [f"{meant:.4f}"] * 2, ",")
    expected = scores(mill, clean, **settings)
    for at, delimiter in enumerate(",;\t"):
        assert_right_or_asked(mill, expected, laid_out(f"points{at}", [written] * 2, delimiter), **settings)
    if way == "beside photos":
        for file in clean.glob("*.csv"):
            file.unlink()
        laid_out("clean", [meant] * 2, None)
        assert_right_or_asked(mill, expected, clean, **settings)


def test_the_labels_keep_their_reading_under_another_name_and_as_text_in_json(mill, tmp_path):
    def lines(name, label):
        return write(tmp_path / name, f'{{"a": 1, "y": "{label}"}}\n{{"a": 2, "y": "{label}"}}\n')

    mill.run(in_semicolons(tmp_path / "s/old.csv", "ay", ([at % 7, f"8.{100 + at},5"] for at in range(60))), **QUICK)
    expected = scores(mill, in_semicolons(tmp_path / "plain.csv", "ay", [[1, 8986], [2, 8986]]))
    rows = [[1, "8.986"], [2, "8.986"]]
    assert scores_once_asked(mill, in_semicolons(tmp_path / "upper.csv", "aY", rows), ",") == expected
    assert scores_once_asked(mill, lines("text.jsonl", "8.986"), ",") == expected
    renamed = in_semicolons(tmp_path / "renamed.csv", ["a", "truth"], rows)
    assert scores_once_asked(mill, renamed, ",", source__label="truth") == expected

    mill.run(in_semicolons(tmp_path / "e/old.csv", "ay", ([at % 7, f"8,{at}"] for at in range(60))), name="e", **QUICK)
    expected = scores(mill, write(tmp_path / "typed.jsonl", '{"a": 1, "y": 8.986}\n{"a": 2, "y": 8.986}\n'), name="e")
    assert scores_once_asked(mill, lines("text.jsonl", "8.986"), ".", name="e") == expected


@pytest.mark.parametrize("classes", [("007", "010", "x"), ("None", "Mild", "Severe"), ("1.10", "1.1", "beta")])
def test_classes_to_score_on_are_spelt_as_they_were_learnt_though_only_some_occur(mill, tmp_path, classes):
    rows = [[f"{at % 3 + at / 1000:.3f}", classes[at % 3]] for at in range(150)]
    mill.run(as_csv(tmp_path / "s/old.csv", [["a", "y"], *rows]), **QUICK | {"source__task": "auto"})
    for some in (classes[:1], classes[:2]):
        labelled = as_csv(tmp_path / "new.csv", [["a", "y"], *([f"{a}01", y] for a, y in rows if y in some)])
        found = shardmill.flows.evaluate(mill.config(predict__inputs=[str(labelled)], quality__max_rejected=0))
        assert found["count"] == 50 * len(some)
        assert "missing_classes" not in {warning["code"] for warning in found["warnings"]}


def test_a_position_in_the_types_means_the_column_that_it_meant_in_the_training_data(mill, tmp_path, rows):
    table = [["id", "a", "b", "y"], *([name, a, str(at % 3), y] for at, (name, a, _, y) in enumerate(rows))]
    mill.run(as_csv(tmp_path / "s/old.csv", table), source__types={"1": "float", "2": "string"}, **QUICK)
    turned = as_csv(tmp_path / "turned.csv", [[name, b, y, a] for name, a, b, y in table])
    assert scores(mill, turned) == scores(mill, tmp_path / "s/old.csv")
    words_second = as_csv(tmp_path / "words_second.csv", [[a, name, b, y] for name, a, b, y in table])
    assert scores(mill, words_second) == scores(mill, tmp_path / "s/old.csv")


def test_a_type_that_is_newly_given_by_position_is_meant_and_one_that_strays_to_another_column_is_not(mill, tmp_path):
    table = as_csv(
        tmp_path / "t.csv", [["n", "zip", "y"], *([str(at), str(at + 100), "ab"[at % 2]] for at in range(40))]
    )
    mill.ingest(table, source__label="y")
    assert mill.ingest(table, source__types={"1": "string"})["features"]["zip"] == "string"
    write(table, table.read_text().replace("n,zip", "zip,n"))
    with pytest.raises(ChangeError, match="The schema differs"):
        mill.ingest(table)


def test_a_joined_feature_that_never_had_thousands_is_asked_about_by_its_own_name(mill, tmp_path):
    def joined(name, cells):
        in_semicolons(tmp_path / name / "features.csv", ["id", "a"], enumerate(cells))
        return in_semicolons(
            tmp_path / name / "more.csv", ["id", "b", "y"], ([at, at % 5, at % 9] for at in range(len(cells)))
        ).parent

    entries = [{"files": f"{name}.csv", "as": "table"} for name in ("features", "more")]
    mill.run(joined("old", [f"8,{at}" for at in range(60)]), source__read=entries, **QUICK)
    points = joined("points", ["8.986", "8.125"])
    with pytest.raises(ConfigError, match="a has numbers like 1.234"):
        values(mill, points)
    assert values(mill, points, source__decimal=".") == values(mill, joined("commas", ["8,9860", "8,1250"]))


def test_a_transforms_columns_may_be_named_as_positions_are(mill, tmp_path, rows):
    write(tmp_path / "numbered.py", "def made(table):\n    return table.rename_columns({'a': '1', 'b': '0'})\n")
    settings = {"source__transform": "numbered:made", "code_dir": str(tmp_path)}
    table = as_csv(tmp_path / "s/old.csv", [["id", "a", "b", "y"], *rows])
    mill.run(table, **settings, **QUICK)
    assert len(values(mill, table, code_dir=str(tmp_path))) == len(rows)


def test_a_position_that_means_no_one_feature_is_refused(mill, tmp_path):
    write(tmp_path / "s/a.csv", "n,zip,y\n1.5,100,a\n")
    write(tmp_path / "s/b.csv", "zip,n,y\n200,2.5,b\n")
    with pytest.raises(ConfigError, match="b.csv has its columns in another order"):
        mill.ingest(tmp_path / "s", source__label="y", source__types={"0": "float"})
    tagged = write(tmp_path / "t.csv", "n,red,green\n1,0,1\n2,1,1\n")
    with pytest.raises(ConfigError, match="gives a type to red, which holds tags"):
        mill.ingest(tagged, source__label="red,green", source__types={"1": "string"})


def test_doubts_about_a_column_that_the_model_never_saw_stop_nothing(mill, tmp_path, rows):
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "a", "b", "y"], *rows]), **QUICK)
    expected = values(mill, as_csv(tmp_path / "plain.csv", [["id", "a", "b"], ["n", "4", "6"]]))
    more = [["id", "a", "b", "sent", "fee"], ["n", "4", "6", "01/02/2024", '"1,234"']]
    assert values(mill, as_csv(tmp_path / "more.csv", more)) == expected
    labelled = as_csv(tmp_path / "labelled.csv", [["id", "a", "b", "y"], ["n", "4", "6", '"765,432"']])
    with pytest.raises(ConfigError, match="y has numbers like 1,234"):
        scores(mill, labelled)


@pytest.mark.parametrize("key", ["net weight", " Net  Weight", "1", "-2"])
def test_a_type_counts_the_same_however_its_column_is_named(mill, tmp_path, key):
    cells = ["1.102", *(f"{at},5" for at in range(40)), "k.A."]
    rows = "".join(f"{n};{cell};{n % 2}\n" for n, cell in enumerate(cells))
    mill.ingest(write(tmp_path / "t.csv", "n;net weight;y\n" + rows), source__label="y", source__types={key: "float"})
    assert sorted(record["net weight"] for record in mill.records()) == [*(at + 0.5 for at in range(40)), 1102]


def test_a_stray_word_in_a_column_whose_type_is_given_is_its_only_reject(mill, tmp_path):
    rows = [["a", "day", "y"], *([f'"1.{at + 100},5"', f"{at % 28 + 1}/02/2024", str(at % 2)] for at in range(90))]
    table = as_csv(tmp_path / "t.csv", [*rows, ["k.A.", "01/02/2024", "0"], ["1", "unknown", "0"]])
    mill.ingest(table, source__label="y", source__types={"a": "float", "day": "date"})
    records = mill.records()
    assert sorted(record["a"] for record in records) == [1100.5 + at for at in range(90)]
    assert {datetime.fromtimestamp(record["day"] / 1e6, UTC).month for record in records} == {2}
