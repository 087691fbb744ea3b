"""Logging to a real MLflow server."""

import sys
import zipfile
from pathlib import Path

import pytest
from support.data import write
from support.prefect import background
from support.servers import ROOT, answers, free_port, until

MLFLOW = ROOT / ".tools/mlflow"
ROWS = "x,label\n" + "".join(f"{n % 2 + n * 37 % 80 / 50},{'ab'[n % 2]}\n" for n in range(80))


@pytest.fixture
def client_installed(needs, monkeypatch):
    needs((MLFLOW / "mlflow").exists(), "MLflow")
    monkeypatch.setattr(sys, "path", [*sys.path, str(MLFLOW)])
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture
def mlflow_uri(client_installed, tmp_path):
    port = free_port()
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", "sqlite:///mlflow.db"]
    settings = {"PYTHONPATH": str(MLFLOW), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with background(tmp_path / "mlflow", *command, **settings):
        until(lambda: answers(port, "/health"), 400)
        yield f"http://127.0.0.1:{port}"


@pytest.mark.slow
def test_a_run_is_logged_once_with_its_settings_curves_version_report_and_model(mill, mlflow_uri, tmp_path):
    from mlflow.tracking import MlflowClient

    source, settings = write(tmp_path / "t.csv", ROWS), {"tracking__uri": mlflow_uri, "train__epochs": 3}
    result = mill.run(source, **settings)
    assert "tracking" not in [warning["code"] for warning in result["warnings"]], result["warnings"]
    client = MlflowClient(mlflow_uri)
    experiment = client.get_experiment_by_name("d").experiment_id
    (run,) = client.search_runs([experiment])
    assert (run.info.run_name, run.info.status, run.data.params["train.epochs"]) == (result["run"], "FINISHED", "3")
    assert run.data.metrics["test/accuracy"] == result["metrics"]["test"]["accuracy"]
    assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "validation_loss")) == [1, 2, 3]
    assert run.inputs.dataset_inputs[0].dataset.name == "d@1"
    files = Path(client.download_artifacts(run.info.run_id, "", str(tmp_path / "mlflow")))
    assert (files / "report.html").read_bytes() == Path(result["report"]).read_bytes()
    assert zipfile.is_zipfile(files / "model/model.keras")
    assert (files / "model/saved_model/saved_model.pb").exists()

    judged = mill.retrain(write(source, ROWS + "1.99,b\n"), **settings)
    tags = {run.info.run_name: run.data.tags for run in client.search_runs([experiment])}
    assert tags.keys() == {result["run"], judged["train"]["run"]}
    assert tags[judged["train"]["run"]]["shardmill.verdict"] == judged["reason"]


@pytest.mark.slow
def test_a_server_that_is_down_costs_a_warning_without_its_password(mill, client_installed, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    result = mill.run(write(tmp_path / "t.csv", ROWS), train__epochs=1)
    (warning,) = [warning["message"] for warning in result["warnings"] if warning["code"] == "tracking"]
    assert (result["promoted"], "not in MLflow" in warning, "hunter2" in warning) == (True, True, False)
