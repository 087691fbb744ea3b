import os
import shutil
from collections import Counter

import pytest
from support.data import write, write_photos

from shardmill.errors import ConfigError, DataError


def shards(result):
    return {shard for split in result["splits"].values() for shard in split["shards"]}


def splits(mill, key, name="d"):
    return {record[key]: record["split"] for record in mill.records(name)}


def table(path, numbers, row=lambda n: f"{n},{n % 7},{'ab'[n % 2]}", header="n,m,label"):
    return write(path, "\n".join([header, *map(row, numbers)]) + "\n")


def test_the_same_content_publishes_nothing_wherever_it_lies(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(20))
    mill.ingest(source)
    os.utime(source / "red/1.png", (1, 1))
    for again in (source, source, shutil.copytree(source, tmp_path / "copy")):
        result = mill.ingest(again)
        assert (result["version"], result["changed"], result["converted"]) == (1, False, 0)


def test_only_what_changed_is_converted_and_ids_and_splits_stand(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(50))
    first, before = mill.ingest(source), splits(mill, "image")
    assert Counter((r["split"], r["label"]) for r in mill.records())[("test", 0)] == 5
    second = mill.ingest(write_photos(source, range(10), ["azure"]))
    assert (second["converted"], second["classes"]) == (10, ["green", "red", "azure"])
    assert shards(first) < shards(second)
    (source / "red/3.png").rename(source / "green/was red.png")
    third = mill.ingest(source)
    assert (third["converted"], len(shards(second) - shards(third))) == (0, 1)
    assert before.items() <= splits(mill, "image").items()
    (source / "red/4.png").unlink()
    shutil.copy(write_photos(tmp_path / "q", [99]) / "red/99.png", source / "red/5.png")
    assert mill.ingest(source)["converted"] == 1
    diff = mill.cli("diff", "d@1", "d@4")
    assert [diff[key] for key in ("added", "removed", "relabelled", "changed")] == [10, 1, 1, 1]
    assert diff["classes"]["added"] == ["azure"]
    smaller = mill.ingest(source, image__size=6)
    assert smaller["converted"] == 109
    assert "image.size changed from None to 6" in " ".join(smaller["notes"])
    assert not mill.ingest(source)["changed"]  # The last version's settings hold.


def test_rows_keep_their_split_through_edits_and_a_wider_schema(mill, tmp_path):
    first, before = mill.ingest(table(tmp_path / "t.csv", range(200))), splits(mill, "n")
    second = mill.ingest(table(tmp_path / "t.csv", range(209, -1, -1)))
    assert second["converted"] == 10
    assert shards(first) < shards(second)
    wider = mill.ingest(
        table(
            tmp_path / "t.csv", range(211), lambda n: f"{n},{n % 7 + (n == 210) / 2},{'ab'[n % 2]},x", "n,m,label,new"
        )
    )
    assert "m was int64 and is now float" in " ".join(wider["notes"])
    assert before.items() <= splits(mill, "n").items()
    with pytest.raises(DataError, match="m was float and is now string"):
        mill.ingest(table(tmp_path / "t.csv", range(211), lambda n: f"{n},m{n},a,x", "n,m,label,new"))


@pytest.mark.slow
def test_small_additions_are_merged(mill, tmp_path):
    for count in range(100, 140):
        result = mill.ingest(table(tmp_path / "t.csv", range(count)))
    assert len(result["splits"]["train"]["shards"]) <= 17
    assert sorted(splits(mill, "n")) == list(range(139))
    assert result["splits"]["test"]["records"] == 14


def test_groups_and_copies_stay_in_one_split(mill, tmp_path):
    result = mill.ingest(
        table(tmp_path / "t.csv", [*range(300), 5, 5], lambda n: f"{n},{n // 6},{'ab'[n % 2]}"), split__group="M"
    )
    assert len({(record["m"], record["split"]) for record in mill.records()}) == 50
    assert (result["splits"]["test"]["records"], result["duplicates"]["count"]) in [(30, 2), (26, 2)]


@pytest.mark.parametrize(("setting", "dropped"), [("duplicates", 2), ("conflicts", 2), ("leaks", 1)])
def test_copies_warn_fail_or_are_dropped(mill, tmp_path, setting, dropped):
    source = write_photos(tmp_path / "p/train", range(10)).parent
    for old, new in (("red/0", "test/red/0"), ("red/1", "train/green/x"), ("red/2", "train/red/y")):
        write(source / f"{new}.png", (source / f"train/{old}.png").read_bytes())
    with pytest.raises(DataError, match=f"quality.{setting}"):
        mill.ingest(source, **{f"quality__{setting}": "fail"})
    result = mill.ingest(source)
    assert result["duplicates"] == {"count": 3, "across_splits": 1, "label_conflicts": 1}
    assert "test/red/0.png" in (tmp_path / result["report"]).read_text()
    assert mill.ingest(source, **{f"quality__{setting}": "drop"})["dropped"] == dropped


def test_losses_drift_and_strangers_are_refused(mill, tmp_path):
    mill.ingest(table(tmp_path / "d.csv", range(100)))
    with pytest.raises(DataError, match="quality.max_lost"):
        mill.ingest(table(tmp_path / "d.csv", range(40)))
    with pytest.raises(DataError, match="drifted"):
        mill.ingest(table(tmp_path / "d.csv", range(300)), quality__drift="fail")
    with pytest.raises(ConfigError, match="--name"):
        mill.ingest(table(tmp_path / "other/d.csv", range(500, 600)), name=None)
    assert mill.ingest(tmp_path / "d.csv")["drift"][0]["feature"] == "n"


def test_a_row_with_an_id_keeps_its_split_when_it_is_edited(mill, tmp_path):
    first, before = mill.ingest(table(tmp_path / "t.csv", range(200)), source__id="n"), splits(mill, "n")
    second = mill.ingest(table(tmp_path / "t.csv", range(200), lambda n: f"{n},{n % 7 + (n == 9)},{'ab'[n % 2]}"))
    assert (second["converted"], second["changes"]["changed"], len(shards(first) - shards(second))) == (1, 1, 1)
    assert splits(mill, "n") == before


def test_rejects_are_listed_in_the_order_of_their_lines_whatever_their_cause(mill, tmp_path):
    rows = [f"{n},{n % 7},{'ab'[n % 2]}" for n in range(400)]
    rows[7], rows[8], rows[98], rows[120] = "7,0,", "8,x,a", "98,0,a,too,many", "120,1,"
    table = write(tmp_path / "t.csv", "\n".join(["n,m,label", *rows]))
    rejects = mill.ingest(table, source__types={"m": "int"})["rejected"]["examples"]
    assert [one["source"] for one in rejects] == [f"t.csv:{line}" for line in (9, 10, 100, 122)]


def test_a_source_is_not_made_its_own_dataset(mill, tmp_path):
    source = write_photos(tmp_path / "store/datasets/d", range(5))
    with pytest.raises(ConfigError, match="where the store keeps this dataset"):
        mill.ingest(source)
    assert {file.name for file in source.iterdir()} == {"red", "green"}
