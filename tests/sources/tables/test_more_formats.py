"""ARFF, LibSVM, fastText, Arrow's files, JSON arrays of arrays, escaped quotes, merged cells, and encodings."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather
from scipy.io import arff
from support.data import write
from support.surveys import lay_out, table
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


@pytest.mark.slow
def test_what_libsvm_leaves_out_is_zero_in_every_file_and_for_a_model(mill, tmp_path):
    rows = [f"{'+-'[n % 2]}1 1:{n}.5 {3 + n % 2}:{n % 7}" for n in range(80)]
    write(tmp_path / "s/train", "# a comment\n" + "\n".join(rows))
    write(tmp_path / "s/test", "+1 2:7 # another\n-1\n+1 1:1e-3\n")
    assert mill.ingest(tmp_path / "s")["classes"] == ["-1", "1"]
    found = sorted([row[f"f{at}"] for at in range(1, 5)] for row in mill.records() if row["split"] == "test")
    assert found == [[0, 0, 0, 0], [0, 7, 0, 0], [pytest.approx(1e-3), 0, 0, 0]]
    mill.train()
    short, full = (mill.predict(write(tmp_path / "new", f"0 1:9.5 3:5{end}\n"))["predictions"] for end in ("", " 4:0"))
    assert short == full and short[0]["class"] == "1"
    with pytest.raises(DataError, match="2,000,000 features"):
        read_table(write(tmp_path / "wide", "1 2000000:1\n0 1:1\n"))


def test_fasttexts_labels_are_tags_and_leave_the_text(tmp_path):
    write(tmp_path / "s/notes.train", "__label__a __label__b two, tags\n__label__a one __label__c more\n")
    write(tmp_path / "s/notes.valid", "__label__b only\tone\n")
    found = read_table(tmp_path / "s")
    assert (found.survey.layout.kind, found.column("text")) == ("text", ["two, tags", "one more", "only\tone"])
    assert (found.labels, found.splits) == ([["a", "b"], ["a", "c"], ["b"]], ["train", "train", "validation"])


def test_one_fasttext_label_on_each_line_is_a_class_unless_a_late_line_has_two(tmp_path):
    lines = "".join(f"__label__{n % 2 + 1} words of line {n}\n" for n in range(5000))
    found = read_table(write(tmp_path / "a.txt", lines))
    assert (found.survey.layout.task, found.labels[:2]) == ("classification", ["1", "2"])
    assert found.column("text")[0] == "words of line 0"
    found = read_table(write(tmp_path / "b.txt", lines + "__label__1 __label__2 both\n"))
    assert (found.survey.layout.task, found.labels[-1]) == ("multilabel", ["1", "2"])


def test_a_model_of_fasttexts_lines_gets_each_line_without_its_label(tmp_path):
    source = write(tmp_path / "notes.txt", "__label__a red thing\n__label__b blue thing\n")
    assert read_table(source).survey.format == "lines"  # Input for the model is read in that format.
    assert read_table(source, needs_labels=False, format="lines").column("text") == ["red thing", "blue thing"]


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


def test_a_saved_folder_has_the_files_of_its_state_and_the_classes_of_its_info(mill, tmp_path):
    def name_classes(*names):
        features = {"label": {"_type": "ClassLabel", "names": names}}
        write(tmp_path / "s/dataset_info.json", json.dumps({"features": features}))

    write(tmp_path / "s/state.json", json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
    for name in ("data-00000-of-00001", "data-00001-of-00002", "cache-3f2870b2f10e0ebd"):
        table = pa.table({"text": [f"{name} {n}" for n in range(20)], "label": [0, 1] * 10})
        with pa.ipc.new_stream(tmp_path / f"s/{name}.arrow", table.schema) as writer:
            writer.write_table(table)
    name_classes("red", "blue")
    assert mill.ingest(tmp_path / "s")["classes"] == ["red", "blue"]
    assert sorted(one["text"] for one in mill.records()) == sorted(f"data-00000-of-00001 {n}" for n in range(20))
    name_classes("red", "blue", "green")
    assert mill.ingest(tmp_path / "s", accept=True)["classes"] == ["red", "blue", "green"]
    (tmp_path / "s/data-00000-of-00001.arrow").unlink()
    with pytest.raises(DataError, match="lists data-00000-of-00001.arrow, which is missing"):
        mill.ingest(tmp_path / "s")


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


@pytest.mark.parametrize("cell", ["unknown", "$10.15", "１２"])
def test_one_odd_cell_in_a_short_column_of_numbers_is_a_warning(tmp_path, cell):
    source = write(tmp_path / "t.csv", f"price,n\n1.5,1\n{cell},2\n2.5,3\n4,4\n")
    assert f"price is text because of cells like {cell!r}" in read_table(source).warnings["text_among_numbers"]
    mended = read_table(source, types={"price": "float"})
    assert (mended.column("price"), list(mended.rejects), mended.warnings) == ([1.5, 2.5, 4], ["t.csv:3"], {})


@pytest.mark.parametrize("of_photos", [False, True])
def test_rows_that_are_not_labelled_yet_become_unlabelled_as_the_error_says(mill, tmp_path, of_photos):
    rows = [(f"{n}.png", "ab"[n % 2] if n < 10 else "") for n in range(30)]
    lay_out(tmp_path / "s", [name for name, _ in rows if of_photos], {"labels.csv": table("file,label", rows)})
    with pytest.raises(DataError, match="move their rows to a second table beside the first"):
        mill.ingest(tmp_path / "s")
    files = {"labels.csv": table("file,label", rows[:10]), "later.csv": table("file,label", rows[10:])}
    mill.ingest(lay_out(tmp_path / "s", files=files))
    assert [one["split"] for one in mill.records()].count("unlabelled") == 20


def test_a_datasets_name_may_have_decomposed_accents(mill, tmp_path):
    assert mill.ingest(write(tmp_path / "cafe\u0301.csv", "x,y\n1,2\n"), name=None)["dataset"] == "café"
    assert len(mill.records("cafe\u0301")) == 1
