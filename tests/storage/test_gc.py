"""gc on a full disk, what it says of the rest, and erasing a person's records."""

import errno
import os
import zipfile
from pathlib import Path

import pytest
from support.data import write, write_photos
from support.runs import run_on
from support.traces import files_that_name

from shardmill.cli import summaries
from shardmill.errors import ConfigError, StoreError
from shardmill.ingest.erasure import erase_past
from shardmill.schema.recipe import Entry, Recipe
from shardmill.schema.settings import SourceSettings
from shardmill.storage import local
from shardmill.storage.gc import collect
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Amendment
from shardmill.storage.store import Store
from shardmill.versions.remainders import spare_models

PERSON = "zelindaquovax"


def rows(count, extra=""):
    return (
        "size,name,label\n" + "".join(f"{n},{['ann', 'bo', 'cy'][n % 3]},{'ab'[n % 2]}\n" for n in range(count)) + extra
    )


def three_versions(mill, tmp_path):
    for count in (60, 50, 40):
        mill.ingest(write(tmp_path / "t.csv", rows(count)))
    return Store(mill.store).dataset("d")


def size_of(dataset):
    return sum(entry.size for entry in dataset.folder.walk())


@pytest.mark.parametrize("lacking", [1, 5_000, 10**9], ids=["just full", "fuller", "full whatever is freed"])
def test_gc_frees_a_full_disk(mill, tmp_path, monkeypatch, lacking):
    dataset = three_versions(mill, tmp_path)
    before, planned = size_of(dataset), collect(dataset, 1, dry_run=True)

    def open_if_there_is_room(path, mode="r", **options):
        if "x" in mode and size_of(dataset) > before - lacking:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open(path, mode, **options)

    monkeypatch.setattr(local, "open", open_if_there_is_room, raising=False)
    with pytest.raises(StoreError, match="No space left"):
        dataset.folder.write("probe", b"")
    assert collect(dataset, 1, dry_run=False) == planned
    assert (dataset.versions(), size_of(dataset)) == ([3], before - planned.bytes)
    assert len(mill.records()) == 40


def test_gc_says_what_keeps_each_byte(mill, tmp_path):
    dataset = three_versions(mill, tmp_path)
    dataset.folder.write("notes.txt", bytes(70_000))
    latest = sum(dataset.folder.stat(path).size for path in [*dataset.latest().paths, "versions/000003.json"])
    result = mill.cli("gc")
    assert {kept["reason"]: kept["bytes"] for kept in result["datasets"][0]["kept"]} == {
        "the latest version, 3": latest,
        "other earlier versions (see --keep)": size_of(dataset) - latest - 70_000,
        "other files": 70_000,
    }
    assert "       0.1 MB  other files" in summaries.sweeps(result)


def test_a_lease_on_a_run_keeps_it_and_its_version_from_every_gc(mill, in_process, tmp_path):
    dataset = three_versions(mill, tmp_path)
    served, other, latest = (run_on(dataset, version) for version in (1, 2, 3))
    dataset.promote(latest, None, "the best")
    for run in (served, other):
        dataset.run_folder(run).write("reference.npz", b"numbers")
        dataset.run_folder(run).write("evaluations/2026-01-01-0a1b2c3d.html", b"a report")
    with leased(dataset, "read", run=served):
        assert [collect(dataset, keep, dry_run=False).runs for keep in (None, 1)] == [(), (other,)]
        with pytest.raises(StoreError, match="in use"):
            erase_past(mill.config(), dataset, dry_run=False)
    assert [entry.path for entry in dataset.run_folder(other).walk()] == []
    assert dataset.run_folder(served).names() == ["evaluations", "reference.npz", "run.json"]
    assert len(mill.records("d@1")) == 60
    assert collect(dataset, 1, dry_run=False).runs == (served,)


def test_daily_summaries_are_neither_freed_nor_foreign(mill, in_process, tmp_path):
    dataset = three_versions(mill, tmp_path)
    paths = ["watch/2026-01-01/a.json", f"watch/d-v1-{'0' * 8}/b.json"]
    for path in paths:
        dataset.folder.write(path, b"{}")
    assert "other files" not in [kept.reason for kept in collect(dataset, 1, dry_run=False).kept]
    assert erase_past(mill.config(), dataset, dry_run=False).left == ()
    assert sorted(entry.path for entry in dataset.folder.walk("watch")) == paths


@pytest.mark.parametrize(("version", "outlives_erasure"), [(3, True), (2, False)])
def test_gc_keeps_an_amended_recipe_and_an_erasure_frees_it_with_its_version(mill, tmp_path, version, outlives_erasure):
    dataset = three_versions(mill, tmp_path)
    recipe = Recipe(read=(Entry.of("table", "t.csv"),))
    dataset.amend(Amendment(version=version, recipe=recipe, source=SourceSettings(exclude=[PERSON])))
    assert "the recipe" in [kept.reason for kept in collect(dataset, 1, dry_run=False).kept]
    assert collect(dataset, 1, dry_run=False, erase=spare_models).left == ()
    assert bool(dataset.folder.stat("recipe.json")) == outlives_erasure


@pytest.mark.slow
def test_an_erased_person_is_nowhere_in_the_store_or_the_cache(s3_mill, tmp_path):
    """The person is a value in a zipped table, and so in shards, statistics, reports, blocks and the vocabulary."""
    mill, cache = s3_mill, str(tmp_path / "cache")
    settings = {"cache__dir": cache, "train__epochs": 1, "retrain__warm_start": True}

    def source(text):
        with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("t.csv", text)
        return tmp_path / "t.zip"

    theirs = "".join(f"{n},{PERSON},a\n" for n in range(12)) + f"{PERSON},a broken row\n"
    first = mill.retrain(source(rows(120, theirs)), **settings)["train"]["run"]
    dataset, config = Store(mill.store).dataset("d"), mill.config(**settings)
    for leftover in (f"runs/d-v1-{'0' * 8}/checkpoints/{'0' * 12}-{'0' * 32}.npz", f"audits/000001-{'0' * 32}.csv"):
        dataset.folder.write(leftover, PERSON.encode())
    warm = mill.retrain(source(rows(120)), **settings)["train"]["run"]
    dataset.promote(warm, first, "whatever its verdict")
    collect(dataset, 1, dry_run=False)
    found = files_that_name(PERSON, mill.store, cache)
    assert {Path(path).name for path in found} >= {"model.keras"}, "--keep 1 is not enough"
    assert any(path.startswith("blocks/") for path in found)
    with pytest.raises(ConfigError, match=f"the model in use, {warm}, may have learnt from items that d@2 no"):
        erase_past(config, dataset, dry_run=False)

    fresh = mill.train(**settings)["run"]
    mill.cli("promote", fresh)
    with leased(dataset, "read"), pytest.raises(StoreError, match="in use"):
        erase_past(config, dataset, dry_run=False)
    (swept,) = mill.cli("gc", "d", "--erase", "--set", f"cache.dir={cache}")["datasets"]
    assert files_that_name(PERSON, mill.store, cache) == []
    assert (dataset.run_ids(), dataset.versions(), swept["left"]) == ([fresh], [2], [])
    assert not mill.ingest(source(rows(120)), **settings)["changed"]


def test_an_erasure_takes_file_names_and_features_and_says_what_it_must_leave(mill, tmp_path):
    for number in range(30):
        write(tmp_path / f"texts/{'ab'[number % 2]}/{number}.txt", f"text number {number}")
    theirs = [write(tmp_path / f"texts/a/{PERSON}.txt", "hello"), write(tmp_path / "texts/rare/x.txt", "alone")]
    cache = str(tmp_path / "cache")
    mill.ingest(tmp_path / "texts", cache__dir=cache)
    dataset = Store(mill.store).dataset("d")
    for shard in dataset.latest().shards:
        holds = PERSON.encode() in dataset.folder.read(shard.path)
        dataset.folder.write(f"features/{'0' * 32}/{shard.checksum}-000000.bin", PERSON.encode() * holds)
    dataset.folder.write("notes.txt", b"mine")
    for file in theirs:
        file.unlink()
    mill.ingest(tmp_path / "texts", cache__dir=cache)
    config, before = mill.config(cache__dir=cache), files_that_name(PERSON, mill.store, cache)
    erase_past(config, dataset, dry_run=True)
    assert files_that_name(PERSON, mill.store, cache) == before != []
    left = erase_past(config, dataset, dry_run=False).left
    assert files_that_name(PERSON, mill.store, cache) == []
    assert [left[0].split("/")[-1], left[1]] == [
        "notes.txt is not Shardmill's to delete.",
        "d@2 still names classes that have no records: rare.",
    ]


def test_an_erasure_says_that_the_latest_version_names_a_file_that_never_became_a_record(mill, in_process, tmp_path):
    photos = write_photos(tmp_path / "p", range(15))
    theirs = [write(photos / f"red/{PERSON}.png", "broken"), write(photos / f"red/.{PERSON}", "hidden")]
    mill.ingest(photos)
    for file in theirs:
        file.unlink()
    assert not mill.ingest(photos)["changed"]
    dataset = Store(mill.store).dataset("d")
    left = erase_past(mill.config(), dataset, dry_run=False).left
    lists = [dataset.latest().rejected.path, dataset.latest().skipped_list]
    assert set(files_that_name(PERSON, dataset.folder.url())) >= set(lists)
    assert [[dataset.folder.url(path) in line for path in lists] for line in left] == [[True, False], [False, True]]
