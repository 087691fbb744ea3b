import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.data import write_photos

from shardmill.errors import TrainingError
from shardmill.storage.store import DatasetStore, Store


@pytest.fixture
def again(mill, tmp_path):
    def call(**settings):
        return mill.retrain(tmp_path / "p", train__model="softmax", train__batch_size=8, **settings)

    write_photos(tmp_path / "p", range(30))
    return call


def test_retrain_promotes_a_new_class_and_refuses_wrong_labels(again, mill, tmp_path):
    first = again()
    assert (first["promoted"], again()["train"]) == (True, None)
    write_photos(tmp_path / "p", range(30), ["blue"])
    assert again(retrain__min_new_records=31)["train"] is None
    second = again(retrain__warm_start=True)
    assert (second["promoted"], second["verdict"]["scores"]["test"]["promoted"]) == (True, 6 / 9)
    write_photos(tmp_path / "p", range(100, 250), ["red"], looks_like="green")
    third = again()
    assert (third["promoted"], third["waits"]) == (False, True)
    mill.cli("promote", first["train"]["run"], "--direct")
    assert mill.cli("show", "d")["promoted"] == {
        "run": first["train"]["run"],
        "version": 1,
        "source": str(tmp_path / "p"),
    }


@pytest.mark.slow
def test_a_retrain_takes_up_where_an_earlier_one_died(again, mill, tmp_path):
    again()
    write_photos(tmp_path / "p", range(30), ["blue"])
    mill.ingest(tmp_path / "p")  # As if it had died after publishing.
    trained = mill.run(tmp_path / "p", train__model="softmax", train__batch_size=8)  # And then before the verdict.
    assert not trained["promoted"]
    result = again()
    assert (result["train"]["run"], result["promoted"]) == (trained["run"], True)
    assert len(Store(mill.store).dataset("d").run_ids()) == 2


@pytest.mark.slow
def test_a_retrain_that_dies_just_after_its_promotion_keeps_its_verdict(again, mill, tmp_path, monkeypatch):
    first, promote = again()["train"]["run"], DatasetStore.promote

    def promote_and_die(*arguments):
        promote(*arguments)
        raise TrainingError("Killed.")

    write_photos(tmp_path / "p", range(30), ["blue"])
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="Killed"):
        patch.setattr(DatasetStore, "promote", promote_and_die)
        again()
    result = again()
    folder = Path(result["train"]["model"]).parent
    assert (result["promoted"], json.loads((folder / "verdict.json").read_text())["against"]) == (True, first)
    assert "Verdict: promoted" in (folder / "report.html").read_text()
    assert [path.name for path in folder.glob("*verdict*")] == ["verdict.json"]
    assert len(Store(mill.store).dataset("d").promotions(last=5)) == 2
    assert again()["train"] is None


def test_a_candidate_below_the_floor_is_kept_and_not_promoted(again, mill):
    result = again(retrain__metric="loss", retrain__floor=0)
    assert (result["promoted"], "retrain.floor" in result["reason"]) == (False, True)
    assert [run["run"] for run in mill.cli("show", "d")["runs"]] == [result["train"]["run"]]
    assert again(retrain__metric="loss", retrain__floor=10)["promoted"]


@pytest.mark.slow
def test_a_retrain_that_finds_nothing_new_never_imports_tensorflow(again, mill, tmp_path, monkeypatch):
    again()
    trap = tmp_path / "trap"
    trap.mkdir()
    (trap / "tensorflow.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", str(trap))  # The children get it too.
    flags = ("--name", "d", "--direct", "--model", "softmax", "--set", "train.batch_size=8")
    assert mill.cli("retrain", "p", *flags)["train"] is None
    assert not (tmp_path / "imported").exists()
    subprocess.run([sys.executable, "-c", "import tensorflow"], check=True)
    assert (tmp_path / "imported").exists()
