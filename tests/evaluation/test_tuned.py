"""What was chosen for the model in use holds for later retrains."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pins import cases

from shardmill.config.tuned import from_model_in_use
from shardmill.errors import ConfigError
from shardmill.schema.conversion import ConversionSettings
from shardmill.storage.store import Store

TUNED = {"train.epochs": 2, "train.exclude": ["x"], "retrain.metric": "loss"}
LENIENT = {"retrain.tolerance": 100}


@pytest.fixture
def add_rows(tmp_path):
    def add(names=("a", "b", "x")):
        folder = tmp_path / "rows"
        folder.mkdir(exist_ok=True)
        number = len(list(folder.iterdir()))
        rows = np.random.default_rng(number).normal(size=(300, len(names))).round(4)
        lines = [",".join([*map(str, row), "yes" if row[0] + row[1] > 0 else "no"]) for row in rows]
        (folder / f"{number}.csv").write_text("\n".join([",".join([*names, "label"]), *lines, ""]))
        return folder

    return add


def used(run):
    return json.loads(Path(run["config"]).read_text())


def printed(mill, *arguments):
    return subprocess.run(mill.command(*arguments)[:-1], capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_a_plain_retrain_keeps_what_was_chosen_and_says_so(mill, add_rows):
    first = mill.run(rows := add_rows(), **TUNED, train__device="cpu", train__xla=False, train__seed=0)
    assert mill.retrain(rows)["train"] is None
    result = mill.retrain(add_rows())
    assert result["inherited"] == {"run": first["run"], "settings": TUNED}
    assert (result["train"]["settings"], result["verdict"]["metric"]) == (TUNED, "loss")
    assert [used(result["train"])["train"][key] for key in ("exclude", "device", "xla")] == [["x"], "auto", None]
    again = printed(mill, "retrain", rows, "--name", "d", "--direct")
    assert ': train.epochs=2, train.exclude=["x"], retrain.metric=loss.\nNothing to train.' in again
    assert '  Settings   train.epochs=2\n             train.exclude=["x"]\n' in printed(mill, "show", first["run"])


@pytest.mark.slow
def test_what_is_given_wins_a_default_drops_and_a_rollback_brings_back(mill, add_rows):
    first = mill.run(rows := add_rows(), **TUNED)
    assert from_model_in_use(mill.config(train__include=["x"])).settings["train.exclude"] == []
    second = mill.retrain(add_rows(), train__epochs=20, train__exclude=[], **LENIENT)
    assert (second["promoted"], second["inherited"]["settings"]) == (True, {"retrain.metric": "loss"})
    assert from_model_in_use(mill.config()).settings == {"train.epochs": 20, "retrain.metric": "loss", **LENIENT}
    third = mill.retrain(add_rows(), train__epochs=21)
    assert third["promoted"]
    mill.cli("promote", first["run"], "--direct")
    after = mill.retrain(rows)
    assert (after["train"], after["inherited"]["settings"]) == (None, TUNED)


@pytest.mark.slow
def test_the_terms_that_stay_are_those_that_the_model_won_by(mill, add_rows):
    rows = add_rows()
    assert not mill.retrain(rows, **TUNED, retrain__floor=0)["promoted"]
    assert from_model_in_use(mill.config()).describe() is None
    assert mill.retrain(rows, **TUNED, retrain__floor=10, **LENIENT)["promoted"]
    assert from_model_in_use(mill.config()).settings == TUNED | LENIENT | {"retrain.floor": 10}


@pytest.mark.slow
def test_a_warm_start_that_was_chosen_for_the_first_run_waits_for_new_data(mill, add_rows):
    first = mill.run(rows := add_rows(), train__epochs=1, retrain__warm_start=True)
    assert mill.retrain(rows)["train"] is None
    assert f"It starts from the weights of {first['run']}." in mill.retrain(add_rows())["train"]["notes"]


@pytest.mark.slow
def test_a_setting_that_no_longer_fits_is_traced_to_its_run(mill, add_rows):
    first = mill.run(rows := add_rows(), **TUNED)
    shutil.rmtree(rows)
    mill.ingest(add_rows(("a", "b")), quality__allow_schema_change=True, quality__max_lost=1)
    with pytest.raises(ConfigError, match=rf"no column 'x'.*from {first['run']}. --set 'train.exclude=\[\]' drops it"):
        mill.retrain(rows)
    assert mill.retrain(rows, train__exclude=[])["train"]


@pytest.mark.slow
def test_train_like_a_run_goes_over_the_config_file_and_under_other_flags(mill, add_rows, tmp_path):
    first = mill.run(add_rows(), **TUNED, train__seed=3)
    (tmp_path / "shardmill.toml").write_text("train.epochs = 9\ntrain.batch_size = 16")
    result = mill.cli("train", "--like", first["run"], "--set", "train.seed=4", "--direct")
    assert result["inherited"] == {"run": first["run"], "settings": TUNED}
    assert result["settings"] == TUNED | {"train.seed": 4, "train.batch_size": 16}
    assert "no finished run" in str(mill.cli("train", "--like", "d-v1-00000000", "--direct", code=2))


@pytest.mark.parametrize(
    ("fixtures", "name", "typed"),
    [
        (cases.FIXTURES, "photos", {"train.model": "softmax", "train.batch_size": 8}),
        (cases.FIXTURES, "visits", {"train.epochs": 12}),
        (cases.FORMAT_2, "photos", {"train.model": "softmax", "train.batch_size": 8}),
        (cases.FORMAT_2, "visits", {"train.epochs": 12, "retrain.warm_start": True, "retrain.floor": 0.5}),
    ],
)
def test_a_released_run_hands_on_what_was_typed_and_no_default(mill, fixtures, name, typed):
    shutil.copytree(fixtures / "store", mill.store)
    assert from_model_in_use(mill.config(name=name)).settings == typed


def test_a_released_run_without_its_config_hands_on_nothing(mill):
    shutil.copytree(cases.FORMAT_2 / "store", mill.store)
    dataset, run = Store(mill.store).run("photos")
    dataset.run_folder(run.run).delete(["config.json"])
    assert from_model_in_use(mill.config(name="photos")).describe() is None


@pytest.mark.slow
def test_the_form_says_what_stays():
    code = "import json, shardmill; print(json.dumps(shardmill.flows.retrain.parameters.properties))"
    fields = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert all("stay" in field["description"] for field in fields.values())
    assert all(
        section in fields["settings"]["description"] for section in ConversionSettings.model_fields.keys() - {"quality"}
    )
