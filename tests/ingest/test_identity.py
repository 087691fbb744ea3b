"""Content keeps its split, and a class its id, over a dataset's whole life."""

import json
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import encoded, write, write_photos
from support.servers import ROOT

from shardmill.errors import DamageError, DataError
from shardmill.sources.tables.encode.image_rows import ImageColumns
from shardmill.storage.gc import collect
from shardmill.storage.store import Store
from shardmill.versions.diff import diff
from shardmill.versions.history import unseen
from shardmill.versions.verify import verify


def splits(mill, key, name="d"):
    return {record[key]: record["split"] for record in mill.records(name)}


def table(path, numbers, row=lambda n: f"{n},{n % 7},{'ab'[n % 2]}", header="n,m,label"):
    return write(path, "\n".join([header, *map(row, numbers)]) + "\n")


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


def changes(result):
    return {kind: count for kind, count in result["changes"].items() if count}


def difference(mill, one, other):
    store = Store(mill.store)
    found = diff(store.version(f"d@{one}"), store.version(f"d@{other}"))
    return {kind: found[kind] for kind in ("added", "removed", "changed", "relabelled", "moved") if found[kind]}


def scored(mill, key, since, name="d"):
    """The test records that a model may be scored on, if its weights began on version `since`."""
    allowed = unseen(*Store(mill.store).version(name), "test", since)
    return {record[key] for record, ok in zip(mill.open(name).records("test"), allowed, strict=True) if ok}


def picture(number):
    return encoded(np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8))


def test_renumbered_photos_are_still_themselves(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(40))
    mill.ingest(source)
    before = splits(mill, "image")
    for number in range(1, 40):
        (source / f"red/{number}.png").replace(source / f"red/{number - 1}.png")
    result = mill.ingest(source)
    assert changes(result) == difference(mill, 1, 2) == {"removed": 1, "moved": 39}
    assert (result["converted"], splits(mill, "image").items() < before.items()) == (0, True)


def test_withdrawn_rows_come_back_to_their_split_after_gc_and_a_new_column(mill, tmp_path):
    mill.ingest(table(tmp_path / "t.csv", range(400)))
    before = splits(mill, "n")
    withdrawn = [n for n, split in before.items() if split == "train"][:100]
    rest = [n for n in range(400) if n not in withdrawn]
    mill.ingest(table(tmp_path / "t.csv", rest))
    wider = {"row": lambda n: f"{n},{n % 7},{'ab'[n % 2]},x{n % 3}", "header": "n,m,label,new"}
    mill.ingest(table(tmp_path / "t.csv", rest, **wider))
    assert collect(Store(mill.store).dataset("d"), 1, dry_run=False).versions == (1, 2)
    mill.ingest(table(tmp_path / "t.csv", range(400), **wider))
    assert splits(mill, "n") == before


def test_the_history_holds_hashes_alone_and_its_damage_is_found(mill, tmp_path):
    secret = {"row": lambda n: f"patient-{n},ward-{n // 4},{'ab'[n % 2]}"}
    mill.ingest(table(tmp_path / "t.csv", range(100), **secret), split__group="m")
    mill.ingest(table(tmp_path / "t.csv", range(80), **secret))
    dataset, manifest = Store(mill.store).version("d")
    files = [Path(dataset.folder.url(path)) for path in manifest.history.paths]
    assert len(files) == 3
    assert all(pa.types.is_integer(kind) for file in files for kind in pq.read_schema(file).types)

    files[0].write_bytes(files[0].read_bytes()[:-1] + b"?")
    for command in (
        lambda: verify(dataset, manifest),
        lambda: mill.ingest(table(tmp_path / "t.csv", range(90), **secret)),
    ):
        with pytest.raises(DamageError, match=files[0].name):
            command()
    mill.ingest(table(tmp_path / "t.csv", range(80), **secret), ingest__rebuild=True)
    assert verify(*Store(mill.store).version("d"))["ok"]


def test_rows_are_recognised_when_columns_come_and_go(mill, tmp_path):
    mill.ingest(table(tmp_path / "t.csv", range(200)))
    before = splits(mill, "n")
    added = mill.ingest(
        table(tmp_path / "t.csv", range(500), lambda n: f"{n},{n % 7},{'ab'[n % 2]},1", "n,m,label,new")
    )
    assert changes(added) == difference(mill, 1, 2) == {"added": 300}
    narrower = table(tmp_path / "t.csv", range(500), lambda n: f"{n},{'ab'[n % 2]},1", "n,label,new")
    assert changes(mill.ingest(narrower, quality__allow_schema_change=True)) == {}
    assert difference(mill, 1, 3) == {"added": 300}
    assert before.items() <= splits(mill, "n").items()


def test_classes_whose_names_are_numbers_keep_their_ids(mill, tmp_path):
    source = write(tmp_path / "a/classes.txt", "1\n2\n3\n").parent
    np.save(source / "x.npy", np.random.default_rng(0).integers(0, 256, (30, 4, 4), np.uint8))
    np.save(source / "y.npy", np.arange(30) % 3)
    assert {(found["version"], *found["classes"]) for found in map(mill.ingest, [source] * 3)} == {(1, "1", "2", "3")}


def test_copies_of_an_image_share_a_split_whatever_stands_beside_them(mill, tmp_path):
    rows = {"image": [picture(n % 50) for n in range(100)], "name": [f"{n}.png" for n in range(100)]}
    pq.write_table(pa.table(rows | {"label": [n % 2 for n in range(100)]}), tmp_path / "t.parquet")
    result = mill.ingest(tmp_path / "t.parquet")
    assert result["duplicates"] == {"count": 50, "across_splits": 0, "label_conflicts": 0}
    assert len({(record["image"], record["split"]) for record in mill.records()}) == 50
    assert codes(result) == ["duplicates"]


def test_a_tables_images_from_the_first_release_keep_their_splits_at_another_size(mill, tmp_path, in_process):
    images = [encoded(np.random.default_rng(n).integers(0, 256, (40, 40, 3), np.uint8)) for n in range(60)]
    pq.write_table(pa.table({"image": images, "n": range(60), "label": ["a", "b"] * 30}), tmp_path / "t.parquet")
    with mock.patch.object(ImageColumns, "inputs", return_value=None):  # It kept no hash of the source's image.
        mill.ingest(tmp_path / "t.parquet")
    before = splits(mill, "n")
    for version, size in enumerate((32, 16), start=1):
        result = mill.ingest(tmp_path / "t.parquet", image__size=size)
        assert changes(result) == difference(mill, version, version + 1) == {"changed": 60}
        assert splits(mill, "n") == before
    assert not mill.ingest(tmp_path / "t.parquet")["changed"]


def test_copies_that_the_first_release_missed_get_one_version_that_says_why(mill, tmp_path, in_process):
    rows = pa.table({"image": [picture(n % 50) for n in range(100)], "n": range(100), "label": ["a", "b"] * 50})
    pq.write_table(rows, tmp_path / "t.parquet")
    with mock.patch.object(ImageColumns, "inputs", return_value=None):
        mill.ingest(tmp_path / "t.parquet")
    before = splits(mill, "n")
    pq.write_table(rows, tmp_path / "t.parquet", compression="none")  # So that it is read again.
    assert [mill.ingest(tmp_path / "t.parquet")["version"] for _ in range(2)] == [2, 2]
    assert "d@1 missed copies" in " ".join(Store(mill.store).version("d")[1].notes)
    assert splits(mill, "n") == before
    assert scored(mill, "n", 1) == {n for n in before if before[n] == "test" and before[(n + 50) % 100] != "train"}


def test_rows_that_are_read_otherwise_keep_their_splits_and_count_as_changed(mill, tmp_path):
    source = table(tmp_path / "t.csv", range(10, 80))
    mill.ingest(source)
    before = splits(mill, "n")
    assert changes(mill.ingest(source, source__nulls=["6"])) == difference(mill, 1, 2) == {"changed": 10}
    assert splits(mill, "n") == before


def test_a_corrected_group_that_is_now_in_two_splits_is_a_leak(mill, tmp_path):
    def patients(moved=None, to=None):
        return table(tmp_path / "t.csv", range(200), lambda n: f"{n},{to if n == moved else n // 4},{'ab'[n % 2]}")

    assert codes(mill.ingest(patients(), source__id="n", split__group="m")) == []
    one = {split: n for n, split in splits(mill, "n").items()}
    with pytest.raises(DataError, match=r"Groups that are in two splits: 1, .*quality.leaks"):
        mill.ingest(patients(one["test"], one["train"] // 4), quality__leaks="fail")
    assert codes(mill.ingest(tmp_path / "t.csv")) == ["group_leak"]


def test_a_group_that_left_keeps_its_split_for_its_new_members(mill, tmp_path):
    grouped = {"row": lambda n: f"{n},{n % 100},{'ab'[n % 2]}"}
    mill.ingest(table(tmp_path / "t.csv", range(200), **grouped), split__group="m")
    before = splits(mill, "m")
    mill.ingest(table(tmp_path / "t.csv", [n for n in range(200) if n % 100 >= 40], **grouped))
    mill.ingest(table(tmp_path / "t.csv", range(200, 400), **grouped))
    assert splits(mill, "m") == before


def test_another_label_has_only_its_own_classes(mill, tmp_path):
    source = table(tmp_path / "t.csv", range(100), lambda n: f"{n},{'uvw'[n % 3]},{'ab'[n % 2]}", "n,one,other")
    mill.ingest(source, source__label="one")
    before = splits(mill, "n")
    result = mill.ingest(source, source__label="other", quality__drift="fail")
    assert (result["classes"], splits(mill, "n")) == (["a", "b"], before)


def test_a_new_seed_leaves_only_records_that_were_never_trained_on_for_an_older_model(mill, tmp_path):
    mill.ingest(table(tmp_path / "t.csv", range(600)))
    trained = {n for n, split in splits(mill, "n").items() if split == "train"}
    mill.ingest(tmp_path / "t.csv", split__seed=1)
    collect(Store(mill.store).dataset("d"), 1, dry_run=False)
    test = {n for n, split in splits(mill, "n").items() if split == "test"}
    assert test & trained
    assert (scored(mill, "n", since=1), scored(mill, "n", since=2)) == (test - trained, test)


def test_the_sources_own_leaks_are_never_scored_on(mill, tmp_path):
    table(tmp_path / "t/train.csv", range(50))
    table(tmp_path / "t/test.csv", range(45, 60))
    assert "leaks" in codes(mill.ingest(tmp_path / "t"))
    assert scored(mill, "n", since=1) == set(range(50, 60))


def test_a_store_of_format_1_gets_its_history_from_the_versions_that_it_has(mill, tmp_path):
    """Its second version is made to look like one that withdrew rows, by swapping the two."""
    shutil.copytree(ROOT / "tests/fixtures/format-1/store", mill.store)
    before = splits(mill, "n", "rows")
    one, two = sorted((tmp_path / "store/datasets/rows/versions").iterdir())
    first, second = json.loads(one.read_text()), json.loads(two.read_text())
    second["splits"]["train"], second["splits"]["test"] = second["splits"]["test"], second["splits"]["train"]
    one.write_text(json.dumps(second | {"version": 1, "parent": None}))
    two.write_text(json.dumps(first | {"version": 2, "parent": 1}))
    was, now = splits(mill, "n", "rows@1"), splits(mill, "n", "rows@2")
    assert Counter(was[n] for n in was.keys() - now.keys()) == {"test": 2} != Counter(before[n] for n in (10, 11))
    assert (scored(mill, "n", 1, "rows"), len(scored(mill, "n", 2, "rows"))) == (set(), 1)

    mill.ingest(ROOT / "tests/fixtures/format-1/rows.csv", name="rows")
    assert splits(mill, "n", "rows") == was | now


def test_a_withdrawn_row_that_comes_back_edited_is_known_by_its_id(mill, tmp_path):
    mill.ingest(table(tmp_path / "t.csv", range(400)), source__id="n")
    before = splits(mill, "n")
    mill.ingest(table(tmp_path / "t.csv", range(200)))
    mill.ingest(table(tmp_path / "t.csv", range(400), lambda n: f"{n},{(n + n // 200) % 7},{'ab'[n % 2]}"))
    assert splits(mill, "n") == before


@pytest.mark.parametrize(("label", "former"), [("checked", ("first",)), ("unrelated", ())])
def test_an_earlier_label_is_marked_only_if_it_agrees_beyond_chance(mill, tmp_path, label, former):
    def row(n):
        return f"{n},{int(n % 10 == 0)},{int(n % 10 == 0 and n % 70 > 0)},{int(n % 11 == 3)}"

    mill.ingest(table(tmp_path / "t.csv", range(600), row, "n,first,checked,unrelated"), source__label="first")
    mill.ingest(tmp_path / "t.csv", source__label=label)
    assert Store(mill.store).version("d")[1].former_labels == former
