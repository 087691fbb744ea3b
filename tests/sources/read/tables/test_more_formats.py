"""ARFF, Arrow's files, JSON arrays of arrays, escaped quotes, merged cells, and encodings beyond the Latin ones."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather
from scipy.io import arff
from support.data import write
from support.tables import read_table

from shardmill.errors import DataError

WEATHER = """% A comment, with a ' in it.
@RELATION 'the weather'

@attribute outlook {sunny, wet}
@ATTRIBUTE 'air temperature' REAL
@attribute floor {1,2}
@attribute play {yes,no}
@data
sunny,85.5,1,no
wet,?,2,yes
"""


def test_arff_is_read_as_scipy_reads_it(tmp_path):
    found, (theirs, _) = read_table(write(tmp_path / "w.arff", WEATHER)), arff.loadarff(io.StringIO(WEATHER))
    assert found.labels == [one.decode() for one in theirs["play"]]
    assert found.column("floor") == [one.decode() for one in theirs["floor"]]
    assert (found.column("air temperature"), found.column("outlook")) == ([theirs[0][1], None], ["sunny", "wet"])


def test_arff_has_sparse_rows_strings_weights_and_bad_rows(tmp_path):
    head = "@relation r\n@attribute note string\n@attribute n numeric\n@attribute class {a,b}\n@data\n"
    rows = ["'it\\'s, 5%\\n',1,a % a comment", "{2 b}", "'?',2,b,{5}", "{0 x, 1 3}", "x,1,c", "x,1", "'x,1,a", "{9 1}"]
    found = read_table(write(tmp_path / "s.arff", head + "\r\n".join(rows)))
    assert (found.column("n"), found.labels) == ([1, 0, 2, 3], list("abba"))
    assert found.column("note")[::2] == ["it's, 5%\n", "?"]
    assert list(found.rejects) == [f"s.arff:{line}" for line in range(10, 14)]
    with pytest.raises(DataError, match="line 2.*relational"):
        read_table(write(tmp_path / "r.arff", "@relation r\n@attribute bag relational\n@data\n"))


def test_feather_and_hugging_faces_saved_folders(tmp_path):
    table = pa.table({"text": ["a", "b", "c"], "label": [1, 0, 1]})
    feather.write_feather(table, tmp_path / "t.feather")
    assert read_table(tmp_path / "t.feather").column("text") == ["a", "b", "c"]
    features = {"label": {"_type": "ClassLabel", "names": ["red", "blue"]}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    for split in ("train", "test"):
        write(tmp_path / "saved" / split / "state.json", json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
        with pa.ipc.new_stream(tmp_path / "saved" / split / "data-0.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    found = read_table(tmp_path / "saved")
    assert (found.survey.classes, sorted(set(found.splits)), len(found.rows)) == (("red", "blue"), ["test", "train"], 6)
    with pytest.raises(DataError, match="lacks its end"):
        read_table(write(tmp_path / "cut.arrow", (tmp_path / "saved/test/data-0.arrow").read_bytes()[:-8]))


def test_json_arrays_of_arrays_are_rows(tmp_path):
    document = {"train": [["one", "a"], ["two", "b"], ["short"]], "test": [["three", "a"]]}
    found = read_table(write(tmp_path / "d.json", json.dumps(document)), label="1")
    assert (found.column("column_0"), found.labels) == (["one", "two", "three"], list("aba"))
    assert (found.splits, list(found.rejects)) == (["train", "train", "test"], ["d.json:3"])


@pytest.mark.parametrize("style", [{"doublequote": False, "escapechar": "\\"}, {}])
def test_quotes_may_be_escaped_by_backslashes(tmp_path, style):
    texts = ['he said "no", twice', "C:\\temp\\", 'a \\"b\\" c', "plain"] * 9000
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_ALL, **style).writerows([("text", "n"), *((text, 1) for text in texts)])
    assert read_table(write(tmp_path / "t.csv", out.getvalue())).column("text") == texts


def test_a_cell_that_spans_rows_is_the_value_of_each(tmp_path):
    book = openpyxl.Workbook()
    for row in [(), (None, "site", "n"), *((None, {0: "north", 3: "south"}.get(at), at) for at in range(6))]:
        book.active.append(row)
    book.active.merge_cells("B3:B5")
    book.active.merge_cells("B6:B7")
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").column("site") == ["north"] * 3 + ["south"] * 2 + [None]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "今天天气很好，我们去公园散步"),
        ("cp1251", "Сегодня хорошая погода и мы идём гулять"),
        ("shift_jis", "今日は天気がいいので公園を散歩します"),
        ("cp1252", "Grüße aus München für schöne Bäume"),
    ],
)
def test_an_encoding_is_found_and_shown_however_late_it_tells(tmp_path, encoding, text):
    lines = "text,n\n" + "plain words,1\n" * 30_000 + f"{text},2\n" * 5
    found = read_table(write(tmp_path / "t.csv", lines.encode(encoding)))
    assert found.column("text")[-1] == text == text.encode(encoding).decode(found.survey.detected["encoding"])


def test_na_may_be_a_class(mill, tmp_path):
    source = write(
        tmp_path / "t.csv", "n,label\n" + "".join(f"{n},{['NA', 'person', 'place'][n % 3]}\n" for n in range(30))
    )
    with pytest.raises(DataError, match=r"source.nulls=\[\]"):
        mill.ingest(source)
    assert mill.ingest(source, source__nulls=[])["classes"] == ["NA", "person", "place"]


def test_a_datasets_name_may_have_decomposed_accents(mill, tmp_path):
    assert mill.ingest(write(tmp_path / "cafe\u0301.csv", "x,y\n1,2\n"), name=None)["dataset"] == "café"
    assert len(mill.records("cafe\u0301")) == 1
