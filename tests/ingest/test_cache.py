"""What the cache says of earlier ingests saves reading. It never decides what a version holds."""

import pytest
from support.data import write

from shardmill import tasks
from shardmill.records import stretches


def table(path, numbers):
    return write(path, "x,label\n" + "".join(f"{number},{'ab'[number % 2]}\n" for number in numbers))


def numbers(mill):
    return sorted(record["x"] for record in mill.records())


@pytest.mark.parametrize("note", [None, b"", b"odd", bytes(16)], ids=["whole", "empty", "cut", "zeros"])
def test_a_stored_file_is_not_read_again_whatever_became_of_the_note(mill, tmp_path, in_process, note):
    source = table(tmp_path / "rows" / "a.csv", range(40)).parent
    mill.ingest(source, cache__dir=str(tmp_path / "cache"))
    (path,) = tmp_path.glob("cache/**/stored/*.bin")
    if note is not None:
        path.write_bytes(note)
    table(source / "b.csv", range(40, 50))
    found = tasks.scan(tasks.download(mill.config(source, cache__dir=str(tmp_path / "cache"))))
    assert [part.name for batch in found.batches for part in batch.parts] == ["b.csv"]
    assert mill.ingest(source, cache__dir=str(tmp_path / "cache"))["converted"] == 10
    assert numbers(mill) == list(range(50))


def test_rows_that_another_machine_took_out_are_read_again(mill, tmp_path, in_process):
    source = table(tmp_path / "rows.csv", range(40))
    mill.ingest(source)
    mill.ingest(table(tmp_path / "fewer.csv", range(36)), cache__dir=str(tmp_path / "elsewhere"))
    assert mill.ingest(source)["converted"] == 4
    assert numbers(mill) == list(range(40))


def test_rows_that_were_dropped_come_back_when_the_rule_goes(mill, tmp_path, in_process):
    source = table(tmp_path / "rows.csv", range(40))
    source.write_text(source.read_text() + "0,b\n")
    mill.ingest(source, quality__conflicts="drop")
    assert numbers(mill) == list(range(1, 40))
    mill.ingest(source, quality__conflicts="warn")
    assert numbers(mill) == [0, *range(40)]


def test_the_versions_are_the_same_however_the_planner_divides_its_work(mill, tmp_path, monkeypatch, in_process):
    def history():
        results = []
        for rows in ([*range(200), 5, 5, 6], [*range(30, 260), 40, 5], [*range(260, 0, -1), 6, 6]):
            results.append(mill.ingest(table(tmp_path / "rows.csv", rows), shards__target_mb=0.002))
            assert numbers(mill) == sorted(rows)
        shards = [shard for result in results for split in result["splits"].values() for shard in split["shards"]]
        return [shard.rpartition("/")[2] for shard in shards], [result["changes"] for result in results]

    at_once = history()
    monkeypatch.setattr(stretches, "_STRETCH", 7)
    monkeypatch.setattr(stretches, "_FEWEST_ROWS", 0)
    mill.store += "-other"
    assert history() == at_once
