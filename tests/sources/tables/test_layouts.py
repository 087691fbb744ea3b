"""Tables as other tools write them: JSON documents, aligned columns, plain TSVs and workbooks."""

import csv
import datetime
import gzip
import io
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data import write
from support.surveys import drafted, read
from support.tables import read_table

from shardmill.errors import ConfigError, DataError

ROWS = [{"town": "Zürich", "size": 1.5}, {"town": "New York", "size": None}]
JSON = {
    "array": json.dumps(ROWS),
    "indented": json.dumps(ROWS, indent=2),
    "one on each line": "[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]",
    "under a key": json.dumps({"version": 2, "tags": ["a"], "data": ROWS}),
    "under two keys": json.dumps({"result": {"total": 2, "records": ROWS}}, indent=1),
    "UTF-16": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "gzip": gzip.compress(json.dumps(ROWS).encode()),
    "pandas columns": '{"town":{"0":"Zürich","1":"New York"},"size":{"0":1.5,"1":null}}',
    "pandas split": '{"columns":["town","size"],"index":[0,1],"data":[["Zürich",1.5],["New York",null]]}',
    "pandas index": json.dumps(dict(enumerate(ROWS))),
    "pandas table": json.dumps({"schema": {"fields": [{"name": "town"}]}, "data": ROWS}),
}


@pytest.mark.parametrize("layout", JSON)
def test_a_json_document_gives_its_rows(tmp_path, layout):
    read = read_table(write(tmp_path / "t.json", JSON[layout]))
    assert (read.rows, read.sources) == (ROWS, ["t.json:1", "t.json:2"])


def test_several_arrays_are_splits_or_a_question(tmp_path):
    read = read_table(write(tmp_path / "t.json", json.dumps({"train": [{"x": 1, "label": "a"}], "test": [{"x": 2}]})))
    assert (read.splits, read.sources) == (["train", "unlabelled"], ["t.json:1", "t.json:2"])
    path = write(tmp_path / "t.json", json.dumps({"towns": ROWS, "rivers": [{"x": 1}]}))
    with pytest.raises(ConfigError, match="towns, rivers.*source.sheet"):
        read_table(path)
    assert read_table(path, sheet="Rivers").rows == [{"x": 1}]


def test_a_broken_document_names_the_place_and_a_broken_row_is_a_reject(tmp_path):
    with pytest.raises(DataError, match="t.json is not valid JSON.*line 4"):
        read_table(write(tmp_path / "t.json", JSON["indented"].replace("1.5", "1.5.5")))
    with pytest.raises(DataError, match="t.json is not valid JSON.*line 1"):
        read_table(write(tmp_path / "t.json", "// exported today\n" + JSON["indented"]))
    assert read_table(write(tmp_path / "t.json", '[{"x": 1}, 5]')).rejects == {"t.json:2": "not a JSON object"}


def test_json_lines_with_arrays_inside_stay_one_row_each(tmp_path):
    line = json.dumps({"label": "a", "turns": [{"say": "hi"}, {"say": "bye"}]}) + "\n"
    assert len(read_table(write(tmp_path / "t.json", line * 3)).rows) == 3
    assert read_table(write(tmp_path / "t.json", line)).labels == ["a"]


def test_a_json_file_beside_a_csv_needs_a_decision_but_not_beside_a_submission(tmp_path):
    write(tmp_path / "train.json", json.dumps(ROWS))
    write(tmp_path / "sample_submission.csv", "id,y\n1,0\n")
    assert read_table(tmp_path).rows == ROWS
    write(tmp_path / "t.csv", "x,y\n1,2\n")
    with pytest.raises(ConfigError, match="train.json may hold records"):
        read_table(tmp_path)


NUMBERS = np.array([[0, -1.5, 10], [12.25, 3, 200], [7, 44.5, 3], [-8, 0.5, 4]])


@pytest.mark.parametrize("style", [{}, {"fmt": "%8.2f"}, {"fmt": "%-7g"}, {"fmt": "%g"}, {"newline": " \r\n"}])
def test_numbers_parted_by_spaces_are_columns(tmp_path, style):
    np.savetxt(tmp_path / "t.txt", NUMBERS, **style)
    assert [list(row.values()) for row in read_table(tmp_path / "t.txt", header=False).rows] == NUMBERS.tolist()
    np.savetxt(tmp_path / "t.txt", NUMBERS, header="a b c", **style)
    assert read_table(tmp_path / "t.txt").column("c") == [10, 200, 3, 4]


@pytest.mark.parametrize(
    "text",
    [
        "town      size  n\n--------  ----  --\nNew York  1.5   10\nOslo      22    7\nSão Luís  3     8\n",
        "    town  size   n\nNew York   1.5  10\n    Oslo    22   7\nSão Luís     3   8\n",
        'size  n\ttown\n1.5   10\t"New York"\n22    7\t"Oslo"\n3     8\t"São Luís"\n',
    ],
)
def test_aligned_cells_may_hold_a_space(tmp_path, text):
    read = read_table(write(tmp_path / "t.data", text))
    assert (read.column("town"), read.column("size")) == (["New York", "Oslo", "São Luís"], [1.5, 22, 3])


@pytest.mark.parametrize("line", ["plain words {}", "line {}", "It rained.  Day {} of it."])
def test_lines_of_text_are_not_taken_for_columns(tmp_path, line):
    lines = [line.format(10**n) + "!" * n for n in range(6)]
    lines = lines if "  " not in line else ["So " * n + text for n, text in enumerate(lines)]
    assert read_table(write(tmp_path / "t.txt", "\n".join(lines))).column("text") == lines


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_cells_of_numbers_and_spaces_stay_cells(tmp_path, delimiter):
    text = "pixels,y\n0 1 2 3,1\n4 5 6 7,0\n8 9 1 2,1\n".replace(",", delimiter)
    assert read_table(write(tmp_path / "t.csv", text)).column("pixels")[0] == "0 1 2 3"
    assert read_table(write(tmp_path / "t.csv", "pixels\n0 1 2\n3 4 5\n6 7 8\n")).column("pixels")[0] == "0 1 2"


def test_a_tsv_whose_numbers_are_padded_stays_a_tsv(tmp_path):
    path = write(tmp_path / "t.data", "petal size\tn\n" + "  1.5\t   10\n" * 30 + "\t    7\n")
    assert read_table(path).rows[-1] == {"petal size": None, "n": 7}


@pytest.mark.parametrize(
    ("name", "content", "kind"), [("1.txt", "1 2\n3 4\n", "text"), ("1.json", JSON["array"], "file")]
)
def test_in_class_folders_each_such_file_stays_one_item(tmp_path, name, content, kind):
    for label in "ab":
        write(tmp_path / label / name, content)
    found = drafted(tmp_path, "no known format") if kind == "file" else read(tmp_path)
    assert (found.survey.layout.kind, list(found.labels.values())) == (kind, ["a", "b"])


@pytest.mark.parametrize(
    "texts",
    [
        ['"it opens', "plain", 'it is 12"'],
        ['"Whole."', 'a 5" nail', "plain"],
        ['"Well," she said', '"never closed', "plain"],
    ],
)
def test_in_a_tsv_that_nothing_quoted_a_quote_is_a_character(tmp_path, texts):
    path = write(tmp_path / "t.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert read_table(path).column("text") == texts


# A cell with both a line end and a tab can spell two whole rows, and is then read as those.
CELLS = (st.text('a"\n', max_size=5) | st.text('a"\t', max_size=5)).map("<{}>".format)


@given(st.lists(CELLS, min_size=1, max_size=8), st.booleans())
def test_a_tsv_from_a_spreadsheet_keeps_its_quoted_cells(tmp_path_factory, texts, quote_all):
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    rows = [("n", "text"), *enumerate(texts)]
    csv.writer(out := io.StringIO(), delimiter="\t", quoting=quoting).writerows(rows)
    path = write(tmp_path_factory.getbasetemp() / "quoted.tsv", out.getvalue())
    assert read_table(path).column("text") == texts


def test_quotes_can_be_turned_off_for_a_csv(tmp_path):
    path = write(tmp_path / "t.csv", 'text,n\n"one,1\ntwo",2\n')
    assert read_table(path, quotes=False).column("text") == ['"one', 'two"']


@pytest.mark.parametrize(("first", "label"), [("Call me when you can", None), ("Ok, fine", "0")])
def test_a_first_row_of_words_is_not_taken_for_the_header(tmp_path, first, label):
    path = write(tmp_path / "t.tsv", f"ham\t{first}\nspam\tYou have won a prize\nham\tSee you at noon then\n")
    with pytest.raises(ConfigError, match="source.header"):
        read_table(path, label=label)
    assert read_table(path, header=False, label="0").labels == ["ham", "spam", "ham"]


@pytest.mark.parametrize("label", ["spam", "1", None])
def test_a_column_may_be_named_for_one_of_its_values(tmp_path, label):
    path = write(tmp_path / "t.csv", "text,spam\nYou have won a prize,spam\nSee you at noon then,ham\n")
    assert len(read_table(path, label=label).rows) == 2


def test_a_point_among_both_decimal_marks_is_warned_of_and_either_remedy_works(tmp_path):
    path = write(tmp_path / "t.csv", "length;mass;ratio\n30,5;3.125;8.25\n31,5;4.125;8.5\n")
    assert "source.decimal" in read_table(path).warnings["decimal_mark"]
    for settings, mass in (({"decimal": ","}, 3125), ({"types": {"mass": "float"}}, 3.125)):
        read = read_table(path, **settings)
        assert (read.rows[0], read.warnings) == ({"length": 30.5, "mass": mass, "ratio": 8.25}, {})


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("town,size,n\n,kg,pieces\nOslo,1.5,2\nRio,2,3\nBern,3,4\n", "t.csv:2"),
        ("Place,Values,\ntown,size,n\nOslo,1.5,2\nRio,2,3\nBern,3,4\n", "t.csv:2"),
        ("town,size,n\nOslo,1.5,2\nRio,2,3\nTOTAL:,3.5,5\n\n", "t.csv:4"),
        ("town,size,n\nOslo,NA,?\nTotal,1.5,2\nRio,2,3\nTotal,3,4\n", None),
    ],
)
def test_a_row_of_units_names_or_sums_is_rejected(tmp_path, text, line):
    assert list(read_table(write(tmp_path / "t.csv", text)).rejects) == [line] * bool(line)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_keeps_its_cells_types(tmp_path):
    rows = [
        [],
        [None, "Orders of 1970"],
        [None, "zip", "n", "mass", "typed", "day", "paid", "huge"],
        [None, "007", 3, 1.375, "1,5", datetime.date(1970, 1, 2), True, 1e20],
        [],
        [None, "010", "NA", 2.125, "2,5", datetime.datetime(1970, 1, 1, 0, 0, 1), False, 0.5],
    ]
    read = read_table(write_workbook(tmp_path / "t.xlsx", orders=rows))
    assert [list(row.values()) for row in read.rows] == [
        ["007", 3, 1.375, 1.5, 86400_000000, 1, 1e20],
        ["010", None, 2.125, 2.5, 1_000000, 0, 0.5],
    ]
    assert read.sources == ["t.xlsx:4", "t.xlsx:6"]
    with_commas = read_table(tmp_path / "t.xlsx", decimal=",")
    assert (with_commas.column("mass"), with_commas.column("typed")) == ([1.375, 2.125], [1.5, 2.5])


def test_several_sheets_are_splits_or_a_question(tmp_path):
    one, two = [["x", "label"], [1, "a"]], [["x", "label"], [2, "b"]]
    assert read_table(write_workbook(tmp_path / "t.xlsx", Train=one, Test=two)).splits == ["train", "test"]
    path = write_workbook(tmp_path / "t.xlsx", old=one, new=two)
    with pytest.raises(ConfigError, match="old, new.*source.sheet"):
        read_table(path)
    assert read_table(path, sheet="new").labels == ["b"]
    with pytest.raises(ConfigError, match="source.sheet is set"):
        read_table(write(tmp_path / "t.csv", "x,y\n1,2\n"), sheet="new")


def test_a_workbook_that_is_cut_short_is_named(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", a=[["x"], [1]])
    with pytest.raises(DataError, match="t.xlsx is not a sound workbook"):
        read_table(write(path, path.read_bytes()[:-200]))
