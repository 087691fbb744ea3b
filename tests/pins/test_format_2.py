"""A store of format 2 opens, predicts, resumes and grows, with an empty cache and sources that have moved.

`record.py` made it under /data, from `cases.STORED_2`. store-2.json is what that release then gave.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from pins import cases
from shardmill.storage.store import Store

RELEASED = cases.released("store-2", cases.FORMAT_2)
UNSHRUNK = [name for name in cases.STORED_2 if name not in cases.SHRUNK_BY_PILLOW]


@pytest.fixture(autouse=True)
def released_store(mill, tmp_path, monkeypatch):
    """No test may change a file of it, but for the disposable ones."""
    shutil.copytree(cases.FORMAT_2 / "store", mill.store)
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    disposable = {"fingerprints", "checkpoints", "tensorboard"}
    files = [path for path in Path(mill.store).rglob("*") if path.is_file() and not disposable & set(path.parts)]
    before = {path: path.read_bytes() for path in files}
    yield
    assert [path for path in files if path.read_bytes() != before[path]] == []


def latest_members(name):
    return RELEASED["versions"][f"{name}@{len(cases.STORED_2[name].counts)}"]["members"]


@pytest.mark.parametrize("version", RELEASED["versions"])
def test_every_version_opens_and_verifies(mill, version):
    data, released = mill.open(version), RELEASED["versions"][version]
    assert data.classes == released["classes"]
    assert cases.STORED_2[data.name].members(data) == released["members"]
    assert mill.cli("verify", version)["records"] == sum(map(len, released["members"].values()))
    assert Store(mill.store).version(version)[1].recipe is None


@pytest.mark.parametrize("name", cases.STORED_2)
def test_show_says_what_the_release_said(mill, name):
    released = json.loads(json.dumps(RELEASED["shown"][name]).replace("/data/store", mill.store))
    assert cases.cut_to(released, mill.cli("show", name)) == released


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.TRAINED_2)
def test_the_promoted_model_gives_the_released_probabilities(mill, tmp_path, name):
    rounding = 0.01 if name in cases.SHRUNK_BY_PILLOW else 1e-4  # Its inputs are shrunk by today's scaler.
    predictions = mill.cli("predict", name, *cases.unseen(name, tmp_path))["predictions"]
    for found, released in zip(predictions, RELEASED["predictions"][name], strict=True):
        assert found["class"] == released["class"]
        assert found["probabilities"] == pytest.approx(released["probabilities"], abs=rounding)


@pytest.mark.parametrize("name", UNSHRUNK)
def test_an_unchanged_source_publishes_nothing(mill, tmp_path, name):
    case = cases.STORED_2[name]
    for _ in range(2):  # The first guesses a recipe, and the second obeys it.
        result = mill.cli("ingest", *case.arguments(tmp_path, case.counts[-1]))
        assert (result["changed"], result["converted"], result["version"]) == (False, 0, len(case.counts))
    assert case.members(mill.open(name)) == latest_members(name)


@pytest.mark.parametrize("name", cases.SHRUNK_BY_PILLOW)
def test_images_that_pillow_shrank_keep_their_splits(mill, tmp_path, name):
    case = cases.STORED_2[name]
    result = mill.cli("ingest", *case.arguments(tmp_path, case.counts[-1]))
    assert case.members(mill.open(name)) == latest_members(name)
    again = mill.cli("ingest", *case.arguments(tmp_path, case.counts[-1]))
    assert (again["changed"], again["version"]) == (False, result["version"])


@pytest.mark.parametrize("name", ["photos", "visits"])
def test_a_retrain_with_the_same_settings_has_nothing_to_do(mill, tmp_path, name):
    case = cases.STORED_2[name]
    result = mill.cli("retrain", *case.arguments(tmp_path, case.counts[-1]), *cases.TRAINED_2[name])
    assert (result["ingest"]["changed"], result["train"], result["promoted"]) == (False, None, False)


@pytest.mark.parametrize("name", UNSHRUNK)
def test_new_data_is_added_without_converting_the_old_again(mill, tmp_path, name):
    case = cases.STORED_2[name]
    result = mill.cli("ingest", *case.arguments(tmp_path, case.counts[-1] + 20))
    assert (result["converted"], result["version"]) == (20, len(case.counts) + 1)
    members = case.members(mill.open(name))
    for version in range(1, result["version"]):  # The rows that `visits` withdrew are back where they were.
        for split, old in RELEASED["versions"][f"{name}@{version}"]["members"].items():
            assert set(old) <= set(members[split])


@pytest.mark.slow
def test_the_stored_features_are_used_again(mill, tmp_path):
    case = cases.STORED_2["listed"]
    backbone = shutil.copytree(cases.FORMAT_2 / "backbone", tmp_path / "backbone")
    result = mill.cli("run", *case.arguments(tmp_path, case.counts[-1] + 2), "--model", backbone, "--epochs", 1)
    assert result["train"]["embedded"] == 2


@pytest.mark.slow
def test_the_killed_run_resumes_and_ends_with_the_released_scores(mill):
    done = subprocess.run(mill.command(*cases.KILLED), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"Resuming at step {RELEASED['resumed']['step']}," in done.stderr
    result, released = json.loads(done.stdout), RELEASED["resumed"]["result"]
    assert (result["run"], result["best_epoch"]) == (released["run"], released["best_epoch"])
    assert result["metrics"]["test"]["accuracy"] == released["metrics"]["test"]["accuracy"]
    last = Store(mill.store).dataset("photos").run(result["run"]).history[-1]  # Its loss is from before calibration.
    assert last["validation_loss"] == pytest.approx(released["metrics"]["validation"]["loss"], abs=1e-4)
