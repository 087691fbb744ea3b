"""A store that release 0.1.0 wrote opens, predicts and grows, with an empty cache and sources that have moved.

`record.py` made it under /data. It holds photos with a promoted model and a killed run, a table with two versions that
`retrain` judged, and a Parquet file's images. store.json is what that release then gave.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from pins import cases, inputs

RELEASED = cases.released("store")


@pytest.fixture(autouse=True)
def released_store(mill, tmp_path, monkeypatch):
    shutil.copytree(cases.FIXTURES / "store", mill.store)
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("version", RELEASED["versions"])
def test_every_version_opens_and_verifies(mill, version):
    data, released = mill.open(version), RELEASED["versions"][version]
    assert data.classes == released["classes"]
    assert cases.STORED[data.name].members(data) == released["members"]
    assert mill.cli("verify", version)["records"] == sum(map(len, released["members"].values()))


@pytest.mark.parametrize("name", ["photos", "scans"])
def test_every_image_is_its_source_file_with_its_label(mill, name):
    classes = mill.open(name).classes
    found = {cases.png_number(record): (classes[record["label"]], record["image"]) for record in mill.records(name)}
    colours = ["red", "green"] * (cases.STORED[name].counts[0] // 2)
    assert found == {number: (colour, inputs.png(colour, number)) for number, colour in enumerate(colours)}


def test_the_column_beside_the_images_is_kept(mill):
    credits = {cases.png_number(record): record["credit"] for record in mill.records("scans")}
    assert credits == {number: f"studio {number % 3}" for number in range(30)}


@pytest.mark.parametrize("name", cases.STORED)
def test_show_says_what_the_release_said(mill, name):
    released = json.loads(json.dumps(RELEASED["shown"][name]).replace("/data/store", mill.store))
    assert cases.cut_to(released, mill.cli("show", name)) == released


@pytest.mark.parametrize("name", cases.TRAINED)
def test_the_promoted_model_gives_the_released_probabilities(mill, tmp_path, name):
    predictions = mill.cli("predict", name, *cases.unseen(name, tmp_path))["predictions"]
    for found, released in zip(predictions, RELEASED["predictions"][name], strict=True):
        assert found["class"] == released["class"]
        assert found["probabilities"] == pytest.approx(released["probabilities"], abs=1e-4)


@pytest.mark.parametrize("name", cases.TRAINED)
def test_a_retrain_with_the_same_settings_has_nothing_to_do(mill, tmp_path, name):
    case = cases.STORED[name]
    result = mill.cli("retrain", *case.arguments(tmp_path, case.counts[-1]), *cases.TRAINED[name])
    assert (result["ingest"]["changed"], result["train"], result["promoted"]) == (False, None, False)


@pytest.mark.parametrize("name", cases.STORED)
def test_an_unchanged_source_publishes_nothing(mill, tmp_path, name):
    case = cases.STORED[name]
    result = mill.cli("ingest", *case.arguments(tmp_path, case.counts[-1]))
    assert (result["changed"], result["converted"], result["version"]) == (False, 0, len(case.counts))


@pytest.mark.parametrize("name", cases.STORED)
def test_new_data_is_added_without_converting_the_old_again(mill, tmp_path, name):
    case, before = cases.STORED[name], mill.open(name)
    count = case.counts[-1] + 20
    result = mill.cli("ingest", *case.arguments(tmp_path, count))
    assert (result["converted"], result["version"]) == (20, before.version + 1)

    after = mill.open(name)
    old, members = RELEASED["versions"][f"{name}@{before.version}"], case.members(after)
    assert after.classes[:2] == old["classes"]
    for split in cases.SPLITS:
        assert set(before.shards(split)) <= set(after.shards(split))
        assert set(old["members"][split]) <= set(members[split])
    assert len(set().union(*members.values())) == mill.cli("verify", name)["records"] == count


@pytest.mark.slow
def test_the_killed_run_starts_afresh_under_its_name(mill):
    done = subprocess.run(mill.command(*cases.KILLED), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ("Resuming" in done.stderr, "Epoch 1/8" in done.stderr) == (False, True)
    result = json.loads(done.stdout)
    assert result["run"] == RELEASED["resumed"]["result"]["run"]
    assert not list(Path(result["model"]).parent.glob("checkpoints/*"))


@pytest.mark.slow
def test_a_retrain_on_new_data_is_judged_against_the_released_model(mill, tmp_path):
    result = mill.cli("retrain", *cases.STORED["visits"].arguments(tmp_path, 200), *cases.TRAINED["visits"])
    assert result["train"]["version"] == 3
    assert result["verdict"]["against"] == RELEASED["shown"]["visits"]["promoted"]["run"]
    assert result["verdict"]["scores"]["test"]["promoted"] > 0.7  # It had 0.875 on its own version.


def test_a_released_model_keeps_its_scaling(mill):
    from shardmill.feed.request import Request
    from shardmill.storage.store import Store
    from shardmill.training.scoring.scorer import feed_for, load_for_scoring

    dataset, run = Store(mill.store).run("photos")
    card = load_for_scoring(dataset, run.run, mill.config())[1]
    feed = feed_for(card, dataset.folder, dataset.latest(), Request("train", 8), mill.config())
    assert card.scaling == feed.request.scaling == "tensorflow"
    assert next(feed.batches())[0].shape == (8, *card.image_shape)
