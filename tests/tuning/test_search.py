"""Whole searches, on real models."""

import json
import signal
import subprocess

import numpy as np
import psutil
import pytest
from support.backbones import tiny_dinov2
from support.data import write, write_photos
from support.prefect import is_gone
from support.servers import until

from shardmill.cli import summaries
from shardmill.errors import ConfigError, TrainingError
from shardmill.evaluation.run_history import history_sections
from shardmill.storage.gc import collect
from shardmill.storage.store import Store
from shardmill.versions.remainders import spare_models

QUICK = {"train__model": "softmax", "train__epochs": 2, "tune__parallel": 1}
RATES = {"learning_rate": [1e-7, 0.05]}


def dataset(mill):
    return Store(mill.store).dataset("d")


def stored(mill):
    """The trials' files. Each has the time at which it ended, so one that is done again has other bytes."""
    folder = dataset(mill).folder
    return {entry.path: folder.read(entry.path) for entry in folder.walk("searches") if entry.path.endswith(".json")}


def write_rows(path, test_sign=1):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    lines = ["a,b,split,label"]
    for at, (a, b, noise) in enumerate(rows):
        split = "test" if at < 30 else "validation" if at < 60 else "train"
        lines.append(f"{a:.3f},{b:.3f},{split},{(3 * a + b + noise) * (test_sign if split == 'test' else 1):.3f}")
    return write(path, "\n".join(lines))


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "p", range(40))


@pytest.mark.slow
def test_the_winner_is_promoted_and_kept_and_the_same_command_then_does_nothing(mill, tmp_path):
    rows = write_rows(tmp_path / "t.csv")
    first = mill.run(rows, train__model="table", train__epochs=5, train__learning_rate=1e-8)
    result = mill.tune(tune__space=RATES, tune__parallel=1)
    best, *others = result["trials"]
    assert {one["number"]: one["settings"] for one in others}[1] == {"train.learning_rate": 1e-8}
    assert (len(others), best["settings"]) == (2, {"train.learning_rate": 0.05})
    scores = [run["metrics"]["validation"]["rmse"] for run in (result["train"], first)]
    assert best["score"] == pytest.approx(scores[0], rel=1e-5)
    assert best["score"] < others[0]["score"]
    assert (result["verdict"]["against"], dataset(mill).promoted()) == (first["run"], result["run"])
    assert dataset(mill).run_ids() == sorted([first["run"], result["run"]])

    before, again = stored(mill), mill.tune(tune__space=RATES, tune__parallel=1)
    assert (again["trials"], again["run"], again["verdict"]) == (result["trials"], result["run"], None)
    assert (stored(mill), len(dataset(mill).promotions(9))) == (before, 2)

    *_, header, old, new = summaries._runs(mill.cli("show", "d")["runs"])
    assert header.split()[-5:] == ["validation", "result", "settings", "that", "differ"]
    assert old.endswith("  train.learning_rate=1e-08")
    assert (new.split()[8:10], new.split()[13:]) == (["rmse", f"{scores[0]:.4g}"], ["train.learning_rate=0.05"])
    table = history_sections(dataset(mill), lambda location: None)[1].blocks[0]
    column = table.header.index("validation rmse")
    assert [row[column] for row in table.rows] == scores

    retrained = mill.retrain(write(rows, rows.read_text() + "\n1,1,train,4"))["train"]
    assert retrained["settings"] == {"train.model": "table", "train.epochs": 5, "train.learning_rate": 0.05}


@pytest.mark.slow
def test_the_test_labels_cannot_change_the_choice(mill, tmp_path):
    results = []
    for name, sign in (("true", 1), ("false", -1)):
        mill.ingest(write_rows(tmp_path / name / "t.csv", sign), name=name)
        results.append(mill.tune(name=name, train__model="table", train__epochs=4, tune__trials=3, tune__parallel=1))
    true, false = results
    assert true["trials"] == false["trials"]
    assert [one["score"] for one in true["trials"]] == sorted({one["score"] for one in true["trials"]})
    assert {key for one in true["trials"] for key in one["settings"]} == {"train.learning_rate", "train.batch_size"}
    assert true["train"]["metrics"]["test"]["rmse"] < false["train"]["metrics"]["test"]["rmse"]


@pytest.mark.slow
def test_a_failed_trial_is_listed_and_the_search_goes_on(mill, tmp_path):
    mill.ingest(write_rows(tmp_path / "t.csv"))
    settings = {"train__model": "table", "train__epochs": 2, "tune__parallel": 1}
    *good, failed = mill.tune(tune__space={"learning_rate": [1e30, 0.02]}, **settings)["trials"]
    assert (failed["settings"], failed["score"]) == ({"train.learning_rate": 1e30}, None)
    assert "NaN" in failed["error"]
    assert [one["error"] for one in good] == [None, None]

    before = stored(mill)
    with pytest.raises(TrainingError, match="Every trial has failed. The first: .*NaN"):
        mill.tune(train__learning_rate=1e30, tune__trials=2, **settings)
    assert stored(mill) == before


@pytest.mark.slow
def test_a_winner_that_is_worse_than_the_model_in_use_is_refused(mill, tmp_path):
    good = mill.run(write_rows(tmp_path / "t.csv"), train__model="table", train__epochs=5, train__learning_rate=0.05)
    result = mill.tune(train__learning_rate=1e-9, tune__trials=2, tune__parallel=1)
    assert (result["promoted"], result["verdict"]["against"]) == (False, good["run"])
    assert dataset(mill).promoted() == good["run"] != result["run"]


@pytest.mark.slow
def test_a_winner_that_has_learnt_swapped_labels_waits_until_they_are_accepted(mill, photos):
    first = mill.run(photos, train__model="softmax", train__epochs=2)
    write_photos(photos, range(100, 300), ["red"], looks_like="green")
    mill.ingest(write_photos(photos, range(100, 300), ["green"], looks_like="red"), accept=True)
    settings = {"tune__space": {"learning_rate": [0.05]}, **QUICK}
    for _ in range(2):
        assert (mill.tune(**settings)["waits"], dataset(mill).promoted()) == (True, first["run"])
    assert mill.tune(accept=True, **settings)["run"] == dataset(mill).promoted() != first["run"]


@pytest.mark.slow
def test_a_model_of_an_earlier_version_does_not_replace_that_of_a_later_one(mill, photos):
    mill.ingest(photos)
    later = mill.run(write_photos(photos, range(40, 50)), train__model="softmax", train__epochs=1)
    result = mill.tune(name="d@1", tune__space=RATES, **QUICK)
    assert (result["train"]["version"], dataset(mill).promoted()) == (1, later["run"])
    assert "a later version, d@2" in result["reason"]


@pytest.mark.slow
def test_time_ends_a_search_and_a_larger_budget_goes_on_with_it(mill, photos):
    mill.ingest(photos)
    assert [one["number"] for one in mill.tune(tune__minutes=1e-5, **QUICK)["trials"]] == [1]
    before = stored(mill)
    assert len(mill.tune(tune__trials=2, **QUICK)["trials"]) == len(stored(mill)) == 2
    assert before.items() < stored(mill).items()


@pytest.mark.slow
def test_other_settings_or_data_start_a_new_search_and_gc_frees_it_with_its_version(mill, photos):
    mill.ingest(photos)
    mill.tune(tune__trials=1, **QUICK)
    mill.tune(tune__trials=1, train__seed=1, **QUICK)
    mill.ingest(write_photos(photos, range(40, 50)))
    mill.tune(tune__trials=1, **QUICK)
    assert sorted(path[9:15] for path in stored(mill)) == ["000001", "000001", "000002"]
    assert collect(dataset(mill), keep=1, dry_run=False, erase=spare_models).left == ()
    assert [path[9:15] for path in stored(mill)] == ["000002"]


@pytest.mark.slow
def test_a_space_that_has_no_effect_is_warned_of_and_the_present_settings_win(mill, photos, caplog):
    mill.ingest(photos)
    assert mill.tune(tune__space={"leaves": [4]}, **QUICK)["trials"][0]["number"] == 1
    assert "In trial 2, train.leaves has no effect" in caplog.text


def test_what_cannot_be_searched_is_refused_with_its_cause(mill, photos):
    mill.ingest(photos)
    with pytest.raises(ConfigError, match="nothing to try"):
        mill.tune(train__learning_rate=0.1, train__batch_size=8, **QUICK)
    with pytest.raises(ConfigError, match="train.model: blend does not read"):
        mill.tune(train__model="blend")
    with pytest.raises(ConfigError, match="one host"):
        mill.tune(train__hosts=2)
    mill.ingest(photos, split__validation=0, name="bare")
    with pytest.raises(ConfigError, match="no validation records .* the test split may not choose"):
        mill.tune(name="bare", **QUICK)


@pytest.mark.slow
def test_a_blend_of_a_small_table_is_chosen_by_cross_validation_in_s3(s3_mill, tmp_path):
    s3_mill.ingest(write_rows(tmp_path / "t.csv"))
    result = s3_mill.tune(train__leaves=4, tune__trials=2, tune__parallel=1)
    assert (result["chosen_on"], result["records"], result["metric"]) == ("cross-validation", 140, "rmse")
    assert all(0.8 < one["score"] < 1.5 for one in result["trials"])  # The noise has a deviation of 1.
    keys = {key for one in result["trials"] for key in one["settings"]}
    assert keys == {"train.penalty", "train.leaf_records", "train.column_share"}
    before = stored(s3_mill)
    assert s3_mill.tune(train__leaves=4, tune__trials=2, tune__parallel=1)["trials"] == result["trials"]
    assert (len(before), stored(s3_mill)) == (2, before)


@pytest.mark.slow
def test_the_first_trial_fills_the_stored_features_for_all(mill, photos, tmp_path):
    mill.ingest(photos)
    result = mill.tune(train__model=str(tiny_dinov2(tmp_path / "tiny")), tune__trials=3, tune__parallel=1)
    features, first = list(dataset(mill).folder.walk("features")), dataset(mill).folder.stat(min(stored(mill)))
    assert max(entry.modified for entry in features) <= first.modified
    assert (result["train"]["embedded"], len(result["trials"])) == (0, 3)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_search_repeats_no_trial_and_ends_as_an_undisturbed_one(mill, mill_at, photos, tmp_path, stop):
    mill.ingest(photos)
    command = mill.command("tune", "d", "--model", "softmax", "--trials", 8, "--set", "tune.parallel=2", "--direct")
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        until(lambda: len(stored(mill)) >= 2, 200, pause=0.02)
        trainers = [child for child in process.children() if "shardmill.training.trainer" in child.cmdline()]
        process.send_signal(stop)
    until(lambda: all(map(is_gone, trainers)), 20)
    before = stored(mill)
    assert (len(trainers), len(before) < 8) == (2, True)

    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert resumed.stderr.count("\nTrial ") == 8 - len(before)
    assert before.items() < stored(mill).items()
    other = mill_at(tmp_path / "other")
    other.ingest(photos)
    undisturbed = other.tune(train__model="softmax", tune__trials=8, tune__parallel=1)
    assert json.loads(resumed.stdout)["trials"] == undisturbed["trials"]


@pytest.mark.slow
def test_a_trial_whose_process_is_killed_for_its_memory_does_not_end_the_search(mill, photos, tmp_path):
    write(tmp_path / "greedy.py", "import os\n\ndef build(data):\n    os.kill(os.getpid(), 9)\n")
    mill.ingest(photos)
    result = mill.tune(tune__space={"model": ["greedy:build", "softmax"]}, train__epochs=1, tune__parallel=1)
    *good, killed = result["trials"]
    assert (killed["settings"], "lack of memory" in killed["error"]) == ({"train.model": "greedy:build"}, True)
    assert ([one["error"] for one in good], result["promoted"]) == ([None, None], True)
