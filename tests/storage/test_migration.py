"""Documents of earlier formats open as those of today. tests/pins has whole stores."""

import json
import shutil
from pathlib import Path

import pytest
from pins import cases, inputs
from support.servers import ROOT

from shardmill.errors import DamageError
from shardmill.evaluation.retrain import work_left
from shardmill.storage.gc import collect
from shardmill.storage.store import Store
from shardmill.versions.history import load_history
from shardmill.versions.remainders import spare_models

FIRST, SECOND = "visits-v1-9d4a55e2", "visits-v2-8ca5a8e8"


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def visits(mill):
    """A dataset of format 1, with a run on each of its two versions."""
    shutil.copytree(cases.FIXTURES / "store", mill.store)
    return Store(mill.store).dataset("visits")


def file_of(dataset, path):
    return Path(dataset.folder.url(path))


def test_a_run_of_format_1_went_by_its_first_metric_and_saw_only_its_own_version(visits):
    assert [(run.metric, run.trained_since) for run in visits.runs()] == [("accuracy", 1), ("accuracy", 2)]


def test_a_warm_run_of_format_1_has_seen_what_its_start_saw_or_else_anything(visits):
    first, second = (file_of(visits, f"runs/{run}/run.json") for run in (FIRST, SECOND))
    edit(first, version=2)
    edit(second, version=3, notes=[f"It starts from the weights of {FIRST}."])
    assert visits.run(SECOND).trained_since == 2
    edit(first, finished="2999-01-01T00:00:00.000+00:00")  # Another run has taken the id.
    assert visits.run(SECOND).trained_since == 1
    first.unlink()
    assert visits.run(SECOND).trained_since == 1


def test_an_erasure_keeps_what_is_known_of_a_run_of_format_1(visits):
    def known():
        history = load_history(visits, visits.manifest_or_remainder(1))
        return [(run.run, run.trained_since, visits.chosen_for(run)) for run in visits.runs()], history.trained.tolist()

    before = known()
    assert collect(visits, 1, dry_run=False, erase=spare_models).versions == (1,)
    assert (known(), visits.remainders()) == (before, [1])


@pytest.mark.parametrize(
    ("store", "settings"),
    [(cases.FIXTURES, {}), (cases.FORMAT_2, {"retrain__warm_start": True, "retrain__floor": 0.5})],
    ids=["format 1", "format 2"],
)
def test_a_refusal_stands_until_the_settings_change(mill, store, settings):
    shutil.copytree(store / "store", mill.store)
    dataset = Store(mill.store).dataset("visits")
    edit(file_of(dataset, f"runs/{dataset.promoted()}/verdict.json"), promoted=False)
    file_of(dataset, "promotions/000002.json").unlink()
    settings = settings | {"name": "visits", "train__epochs": 12}
    assert work_left(mill.config(**settings)).idle
    assert work_left(mill.config(**settings, retrain__slices=["ward"])).unjudged


def test_the_history_of_format_1_needs_the_indexes_of_its_own_version_alone(visits, caplog):
    one, two = (file_of(visits, f"versions/00000{version}.json") for version in (1, 2))
    added = set(visits.manifest(2).shards) - set(visits.manifest(1).shards)
    first, second = (json.loads(path.read_text())["splits"] for path in (one, two))
    edit(one, splits=second)  # So the second version withdraws 40 rows.
    edit(two, splits=first)
    assert len(load_history(visits, visits.manifest(2)).withdrawn) == 40

    lost = added.pop()
    visits.folder.write(lost.index_path, b"damaged")
    assert len(load_history(visits, visits.manifest(2)).withdrawn) == 40 - lost.records
    assert lost.index_checksum in caplog.text
    with pytest.raises(DamageError, match=lost.index_checksum):
        load_history(visits, visits.manifest(1))


def test_a_tables_images_that_format_1_shrank_keep_their_splits(mill, tmp_path):
    """Commit e053199 made the store with image.size=8, and knew a row only by its bytes as Pillow had shrunk them."""
    shutil.copytree(ROOT / "tests/fixtures/format-1/shrunk", mill.store)
    case = cases.STORED_2["scans"]
    before = case.members(mill.open("scans"))
    changes = mill.ingest(inputs.numbered_scans(tmp_path / "scans.parquet", 30), name="scans")["changes"]
    assert (changes["added"], changes["removed"], changes["moved"]) == (0, 0, 0)
    assert case.members(mill.open("scans")) == before
    assert not mill.ingest(tmp_path / "scans.parquet", name="scans")["changed"]


@pytest.mark.parametrize("fields", [{"settings": None}, {"settings": {"image": []}}, {"format_version": "1"}])
def test_a_damaged_document_of_an_earlier_format_is_named(visits, fields):
    edit(file_of(visits, "versions/000001.json"), **fields)
    with pytest.raises(DamageError, match=r"000001\.json is damaged"):
        visits.manifest(1)
