import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data import write

from shardmill.errors import ConfigError, DataError
from shardmill.schema.settings import LimitSettings, SourceSettings
from shardmill.sources.files import text_chunks
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.delimited import Delimited
from shardmill.storage.local import LocalFolder

CLEAN = "town,size,count,day,kind\nZürich,1.5,1200,2024-01-13,a\nOslo,,7,2024-02-01,b\nRio,22.25,,2024-03-02,a\n"
SEMI = CLEAN.replace(",", ";")
ROWS = [
    {"town": "Oslo", "size": None, "count": 7, "day": 1706745600_000000, "label": 1, "split": "train"},
    {"town": "Rio", "size": 22.25, "count": None, "day": 1709337600_000000, "label": 0, "split": "train"},
    {"town": "Zürich", "size": 1.5, "count": 1200, "day": 1705104000_000000, "label": 0, "split": "train"},
]


def dated(*days):
    return CLEAN.replace("2024-01-13", days[0]).replace("2024-02-01", days[1]).replace("2024-03-02", days[2])


def typed():
    return pa.csv.read_csv(io.BytesIO(CLEAN.encode()))


def parquet():
    pq.write_table(typed(), out := io.BytesIO())
    return out.getvalue()


SAVED = {
    "clean": CLEAN,
    "tab": CLEAN.replace(",", "\t"),
    "decimal commas": SEMI.replace(".", ","),
    "grouped": SEMI.replace(".", ",").replace("1200", "1.200"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "bare returns": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "spaces": CLEAN.replace(",", ", ").replace(" a\n", ' "a"\n'),
    "title": "Towns of note,,,,\nSaved today\n\n" + CLEAN,
    "hint": "sep=;\n" + SEMI,
    "blank rows": CLEAN.replace("\nOslo", "\n\n,,,,\nOslo") + "\n\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "nulls": CLEAN.replace(",,7", ",NA,7").replace(",,", ",#N/A,"),
    "day first": dated("13/01/2024", "01/02/2024", "02/03/2024"),
    "month first": dated("1/13/24", "2/1/24", "3/2/24"),
    "month names": dated("13-Jan-2024", '"Feb 1, 2024"', "02.03.2024"),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": "".join(json.dumps(row, default=str) + "\n" for row in typed().to_pylist()),
    "Parquet": parquet(),
}


def read(mill, data, name="t.csv", **settings):
    result = mill.ingest(write(Path(name), data), split__validation=0, split__test=0, **settings)
    return result, sorted(mill.records(), key=lambda record: str(next(iter(record.values()))))


@pytest.mark.parametrize("saved", SAVED)
def test_a_file_gives_the_same_records_however_it_was_saved(mill, saved):
    result, records = read(mill, SAVED[saved], "t.dat", source__label=" KIND ")
    assert (records, result["classes"], result["rejected"]["count"]) == (ROWS, ["a", "b"], 0)


def test_no_value_is_damaged(mill):
    text = "zip,hex,id,big,time,huge,country,n\n"
    text += "00123,0x1F,12345678901234567890,9007199254740993,1700000001.5,1e39,NA,NA\n1,2,3,,0.1,1,DE,4\n"
    result, (first, second) = read(mill, text)
    assert list(first.values())[:-1] == [
        "00123",
        "0x1F",
        "12345678901234567890",
        9007199254740993,
        1700000001.5,
        1e39,
        "NA",
        None,
    ]
    assert (second["big"], second["time"], second["n"]) == (None, 0.1, 4)
    assert "float32 would round time, huge" in " ".join(result["notes"])


def test_types_come_from_the_whole_column_across_chunks(mill):
    rows = "".join(f"{number},{'x' * 400}\n" for number in range(25_000))
    _, records = read(mill, f"n,text\n{rows}0.5,last\n")
    assert sorted(record["n"] for record in records) == [0, 0.5, *range(1, 25_000)]


def test_a_bad_row_is_a_reject_with_its_line(mill):
    data = b'n,note,label\n1,"two\nlines",a\n2,short\nx,,a\n3,\xc3\xa9\xc3\xa9,b\n4,\xff,b\n5,"open,a\n6,ok,\n7,ok,a\n'
    with pytest.raises(DataError, match="commonest.*quality.max_rejected"):
        read(mill, data, source__types={"n": "int"}, source__encoding="utf-8")
    result, records = read(mill, data, source__types={"n": "int"}, source__encoding="utf-8", quality__max_rejected=0.9)
    assert [(record["n"], record["note"]) for record in records] == [(1, "two\nlines"), (3, "éé"), (7, "ok")]
    with open(result["rejected"]["file"]) as file:
        assert sorted(row["source"] for row in csv.DictReader(file)) == [f"t.csv:{line}" for line in (4, 5, 7, 8, 9)]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("a,b\n01/02/2024,x\n", {}, "source.day_first"),
        ("a,b\n13/02/2024,x\n02/13/2024,y\n", {}, "day first.*source.types.a"),
        ("a,b\n13/02/2024,x\n02/13/2024,y\n", {"source__types": {"a": "date"}}, "day first.*source.types.a"),
        ('a,b\n"1,234",x\n', {}, "source.decimal"),
        ("1.5,2,x\n2.5,3,y\n", {}, "source.header"),
        (CLEAN, {"source__label": "sort"}, "town, size, count, day, kind"),
    ],
)
def test_an_open_question_names_its_setting(mill, text, settings, message):
    with pytest.raises(ConfigError, match=message):
        read(mill, text, **settings)


def test_files_that_disagree_on_day_and_month_stop_unless_they_are_text(mill):
    write(Path("d/1.csv"), "when,label\n13/01/2024,a\n01/02/2024,b\n")
    write(Path("d/2.csv"), "when,label\n01/14/2024,a\n03/02/2024,b\n")
    with pytest.raises(ConfigError, match="dates of when have the day first"):
        mill.ingest(Path("d"))
    assert mill.ingest(Path("d"), source__types={"when": "string"})["version"] == 1


@pytest.mark.parametrize("spelling", ["2024-01-{}", "{}/01/2024", "{} Jan 2024", "January {} 2024"])
def test_a_word_among_dates_is_told_of(mill, spelling):
    days = [*(spelling.format(day) for day in range(10, 30)), "soon"]
    text = "when,label\n" + "".join(f"{day},{'ab'[at % 2]}\n" for at, day in enumerate(days))
    [message] = [one["message"] for one in read(mill, text)[0]["warnings"] if one["code"] == "text_among_numbers"]
    assert "'soon'" in message
    assert 'source.types.when="date"' in message


def with_days(days):
    return "when,label\n" + "".join(f"{day},{'ab'[at % 2]}\n" for at, day in enumerate(days))


@pytest.mark.parametrize(
    ("first", "step", "spelling", "settings", "message"),
    [
        ("2021-01-01", 11, "%y/%m/%d", {}, "begin with the year"),
        ("2021-01-01", 11, "%y.%m.%d", {}, "begin with the year"),
        ("2021-01-01", 11, "%y.%m.%d", {"source__day_first": False}, "begin with the year"),
        ("2021-01-01", 11, "%y-%b-%d", {}, "begin with the year"),
        ("2005-01-01", 67, "%y/%m/%d", {}, "begin with the year"),
        ("1940-01-01", 233, "%m/%d/%y", {}, "1968 or 2068"),
        ("1963-01-01", 3, "%d-%b-%y", {}, "1963 or 2063"),
        ("2021-01-01", 11, "%m.01.%Y", {"source__day_first": False}, "dots are read with the day first"),
        ("2021-01-01", 11, "%d/%m/%y", {}, None),
        ("2001-01-01", 113, "%d.%m.%y", {}, None),
        ("2001-01-01", 113, "%m/%d/%y", {}, None),
        ("1975-01-01", 173, "%d-%b-%y", {}, None),
    ],
)
def test_short_dates_are_read_right_or_stop(mill, first, step, spelling, settings, message):
    days = np.datetime64(first, "us") + np.arange(100) * np.timedelta64(step, "D")
    text = with_days(day.item().strftime(spelling) for day in days)
    if message:
        with pytest.raises(ConfigError, match=message):
            read(mill, text, **settings)
    else:
        assert sorted(record["when"] for record in read(mill, text)[1]) == days.astype(int).tolist()


def test_a_short_year_is_doubted_wherever_it_stands(mill):
    with pytest.raises(ConfigError, match="1960 or 2060"):
        read(mill, with_days(["2020-01-01"] * 100 + ["01-Jan-60"]))


@pytest.mark.parametrize("spelling", ["1970-01-01 00:00:0{}.1234567", "1970-01-01T00:00:0{}.123456789Z"])
def test_a_time_finer_than_a_microsecond_is_cut(mill, spelling):
    result, records = read(mill, with_days(map(spelling.format, range(2))))
    assert sorted(record["when"] for record in records) == [123456, 1123456]
    assert "when is cut to whole microseconds" in " ".join(result["notes"])


def test_without_a_header_the_label_is_a_position_and_a_clash_is_renamed(mill):
    _, records = read(mill, "1.5,x\n2.5,y\n", source__header=False, source__label="1")
    assert [(record["column_0"], record["label"]) for record in records] == [(1.5, 0), (2.5, 1)]
    result = mill.ingest(write(Path("c.csv"), "label,y\nq,0.5\nr,1.25\n"), name="c", source__label="y")
    assert (result["task"], list(result["features"])) == ("regression", ["label_2", "label"])


@given(
    st.lists(st.tuples(*[st.text('ab",\n\r é', max_size=9).map(lambda cell: f"<{cell}>")] * 2), min_size=1, max_size=40)
)
def test_quoted_cells_survive_any_chunk_edge(tmp_path_factory, rows):
    csv.writer(out := io.StringIO()).writerows([("x", "y"), *rows])
    folder, data = LocalFolder(str(tmp_path_factory.getbasetemp())), out.getvalue().encode()
    folder.write("edges.csv", data, durable=False)
    format = Delimited(folder, SourceSettings(delimiter=",", skip_lines=0, header=True), LimitSettings())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_chunks, "CHUNK_BYTES", 64)
        frames = [frame for part in format.cut(Part("edges.csv", len(data), "")) for frame in format.frames(part)]
    assert [
        row for frame in frames for row in zip(*(c.to_pylist() for c in frame.columns.values()), strict=True)
    ] == rows
