"""Many small files are read together, and a large one a chunk at a time. Neither changes the result."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.data import write

from shardmill import tasks
from shardmill.errors import StaleError
from shardmill.sources import surveyor
from shardmill.sources.files import text_chunks
from shardmill.sources.tables import bundles


def as_csv(rows):
    return "\n".join(",".join("" if cell is None else str(cell) for cell in row) for row in [("x", "label"), *rows])


def as_json_lines(rows):
    return "\n".join(json.dumps({"x": x, "label": label}) for x, label in rows)


def outcome(result):
    shards = [shard.rpartition("/")[2] for split in result["splits"].values() for shard in split["shards"]]
    return shards, result["rejected"]["count"], result["features"]


def one_by_one(mill, monkeypatch):
    monkeypatch.setattr(bundles, "_SMALL_ROWS", 0)
    monkeypatch.setattr(bundles, "_SMALL_BYTES", 0)
    monkeypatch.setattr(surveyor, "_MANY_PARTS", 10**9)
    mill.store += "-other"


@pytest.mark.parametrize(("suffix", "text_of"), [("csv", as_csv), ("jsonl", as_json_lines)])
def test_small_files_give_the_same_together_as_one_by_one(mill, tmp_path, monkeypatch, in_process, suffix, text_of):
    files = [[(0, "a"), (0, "a"), (number, "ab"[number % 2]), (number + 100, "b")] for number in range(40)]
    files[3] = [(300, None), (301, None)]
    files[5][2] = (5, None)
    files[7][3] = (0.5, "b")
    for number, rows in enumerate(files):
        write(tmp_path / "rows" / f"{number:02}.{suffix}", text_of(rows))
    together = mill.ingest(tmp_path / "rows")

    records = mill.records()
    assert sorted(record["x"] for record in records if record["split"] == "unlabelled") == [300, 301]
    assert sorted(record["x"] for record in records) == sorted(
        x for rows in files for x, label in rows if label or x >= 300
    )
    assert [reject["source"] for reject in together["rejected"]["examples"]] == [f"05.{suffix}:{3 + (suffix == 'csv')}"]

    one_by_one(mill, monkeypatch)
    assert outcome(mill.ingest(tmp_path / "rows")) == outcome(together)


ODD_FILES = {
    "plain": {},
    "a cell of two lines": {4: 'x,text,label\n1,"one\ntwo",a\n2,three,b\n'},
    "a quote that the next file would close": {4: 'x,text,label\n1,"open,a\n', 5: 'x,text,label\n2,shut",b\n3,c,a\n'},
    "blank lines": {4: "x,text,label\n\n1,one,a\n\n2,two,b\n\n"},
    "a blank row": {4: "x,text,label\n,,\n1,one,a\n"},
    "no rows": {4: "x,text,label\n"},
    "no last line end": {4: "x,text,label\n1,one,a"},
    "Windows line ends": {4: "x,text,label\r\n1,one,a\r\n2,two,b\r\n"},
    "a repeated header": {4: "x,text,label\n1,one,a\nx,text,label\n2,two,b\n"},
    "a short row": {4: "x,text,label\n1,one,a\n2,two\n3,three,b\n"},
    "another order": {4: "text,x,label\none,1,a\ntwo,2,b\n"},
}


@pytest.mark.parametrize("odd", ODD_FILES)
def test_no_row_takes_a_cell_or_a_line_from_the_next_file(mill, tmp_path, monkeypatch, in_process, odd):
    for number in range(40):
        usual = "x,text,label\n" + "".join(f"{number}{row},word {row},{'ab'[row % 2]}\n" for row in range(9))
        write(tmp_path / "rows" / f"{number:02}.csv", ODD_FILES[odd].get(number, usual).encode())

    def read():
        result = mill.ingest(tmp_path / "rows")
        indexes = sorted(Path(mill.store).glob("datasets/d/shards/*.parquet"))
        places = pq.read_table(indexes, columns=["source", "position"]).to_pylist()
        return outcome(result), result["rejected"]["examples"], places

    together = read()
    assert {"source": "39.csv", "position": 10} in together[2]
    one_by_one(mill, monkeypatch)
    assert read() == together


def unread_lines(mill, source):
    batches = tasks.scan(tasks.download(mill.config(source))).batches
    return [part.first for batch in batches for part in batch.parts]


def test_only_the_chunks_that_changed_are_read_again(mill, tmp_path, monkeypatch, in_process):
    monkeypatch.setattr(text_chunks, "CHUNK_BYTES", 70)
    rows = [(1000 + number, "ab"[number % 2]) for number in range(100)]  # Ten to a chunk, and eight in the first.
    source = write(tmp_path / "rows.csv", as_csv(rows) + "\n")
    mill.ingest(source)

    rows[30] = (7777, "a")
    rows += [(2000, "a"), (2001, "b")]
    source.write_text(as_csv(rows) + "\n")
    assert unread_lines(mill, source) == [30, 100]
    assert mill.ingest(source)["converted"] == 3
    assert sorted(record["x"] for record in mill.records()) == sorted(x for x, _ in rows)


def test_a_file_of_many_chunks_is_named_once_in_a_shards_index(mill, tmp_path, monkeypatch, in_process):
    """Given a name twice, the Parquet writer stores bytes that differ from run to run."""
    monkeypatch.setattr(text_chunks, "CHUNK_BYTES", 70)
    source = write(tmp_path / "rows.csv", as_csv((1000 + number, "ab"[number % 2]) for number in range(100)))
    found = tasks.scan(tasks.download(mill.config(source)))
    plan = tasks.plan(found, [tasks.encode(batch) for batch in found.batches])
    assert {tuple(job.plan()["source"].chunk(0).dictionary.to_pylist()) for job in plan.shards} == {("rows.csv",)}


def test_a_chunk_is_held_to_the_bytes_that_it_was_cut_from(mill, tmp_path, monkeypatch, in_process):
    monkeypatch.setattr(text_chunks, "CHUNK_BYTES", 70)
    source = write(tmp_path / "rows.csv", as_csv((1000 + number, "ab"[number % 2]) for number in range(100)))
    survey = tasks.scan(tasks.download(mill.config(source))).survey
    source.write_text(source.read_text().replace("1001", "9001"))
    with pytest.raises(StaleError, match="rows.csv changed"):
        list(survey.reader.format.frames(next(iter(survey.parts))))
