"""Runs that are cancelled, killed or made to wait, under `serve` and under a worker."""

import shutil
import subprocess
import sys

import pytest
from support.data import write
from support.prefect import Gated, background, cancel_in_the_dashboard, is_gone, kill_family
from support.servers import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("how", [Gated.served, Gated.deployed])
def test_cancel_ends_conversion_and_training_within_ten_seconds(api, tmp_path, needs, how):
    needs(shutil.which("chromium"), "Chromium")
    dataset = Gated(tmp_path)
    with how(dataset):
        for step in ("convert", "train"):
            dataset.close(step)
            run = api.start("pipeline", dataset.name)
            process = dataset.held(step)
            cancel_in_the_dashboard(api, run)
            until(lambda process=process: is_gone(process), 10)
            assert api.ended(run, 60)["state_type"] == "CANCELLED"
            dataset.open(step)


def test_a_killed_run_crashes_and_the_next_goes_on_with_its_work(api, tmp_path):
    dataset = Gated(tmp_path)
    dataset.close("train")
    with dataset.served():
        killed = api.start("retrain", dataset.name)
        trainer = dataset.held("train")
        trainer.parent().kill()
        until(lambda: is_gone(trainer), 10)
        assert api.ended(killed, 60)["state_type"] == "CRASHED"
        dataset.open("train")
        assert api.ended(api.start("retrain", dataset.name))["name"] == f"retrain {dataset.name}@1: promoted"


def test_a_run_whose_machine_died_crashes_and_frees_its_place(api, tmp_path):
    dataset = Gated(tmp_path)
    dataset.close("convert")
    with dataset.deployed() as worker:
        lost = api.start("ingest", dataset.name)
        dataset.held("convert")
        kill_family(worker)
    dataset.open("convert")
    state = api.ended(lost, 240)["state"]
    assert (state["type"], "heartbeats stopped" in state["message"]) == ("CRASHED", True)
    with dataset.worker():
        assert api.ended(api.start("ingest", dataset.name), 100)["name"] == f"ingest {dataset.name}@1"


def test_a_datasets_runs_wait_for_each_other_and_other_datasets_do_not(api, tmp_path):
    busy, other = Gated(tmp_path / "busy"), Gated(tmp_path / "other")
    busy.close("convert")
    with busy.served(), other.served():
        first = api.start("ingest", busy.name)
        busy.held("convert")
        busy.add(50)
        second = api.start("pipeline", busy.name)
        assert api.ended(api.start("ingest", other.name))["state_type"] == "COMPLETED"
        assert api.run(second)["state_name"] == "AwaitingConcurrencySlot"
        busy.open("convert")
        first, second = api.ended(first), api.ended(second)
    assert (first["name"], second["state_type"]) == (f"ingest {busy.name}@1", "COMPLETED")
    assert first["end_time"] < second["start_time"]
    assert [run.name.split("-")[1] for run in busy.folder.glob("store/datasets/*/runs/*")] == ["v2"]


def test_a_restart_makes_no_second_deployment_and_no_burst_of_missed_runs(api, tmp_path):
    dataset = Gated(tmp_path, "interval = 5")
    dataset.close("convert")
    with dataset.served():
        dataset.held("convert")
    dataset.open("convert")

    def places():
        deployments = api.find("deployments", deployments={"name": {"any_": [dataset.name]}})
        return [deployment["global_concurrency_limit"]["id"] for deployment in deployments]

    before = places()

    def overdue():
        return {run["id"] for run in api.runs("retrain", dataset.name) if run["state_name"] == "Late"}

    missed = until(lambda: len(overdue()) >= 2 and overdue(), 200, pause=1)
    dataset.config.write_text(dataset.config.read_text().replace("interval = 5", "interval = 3600"))
    with dataset.served():
        runs = api.runs("retrain", dataset.name)
    assert not missed & {run["id"] for run in runs}
    assert [run["state_type"] for run in runs if run["start_time"]] == ["CRASHED"]
    assert places() == before
    assert (len(before), len(set(before))) == (5, 1)


def test_bad_data_fails_at_once_with_its_cause(api, mill, tmp_path):
    mill.cli("ingest", write(tmp_path / "broken.csv", "a,b\n1,x\n2,y\n"), "--label", "c", code=2)
    (run,) = api.find("flow_runs", flow_runs={"name": {"any_": ["ingest broken"]}})
    assert (run["state_type"], "source.label" in run["state"]["message"]) == ("FAILED", True)

    def failed_tasks():
        tasks = api.find("task_runs", flow_runs={"id": {"any_": [run["id"]]}})
        return [task["run_count"] for task in tasks if task["state_type"] == "FAILED"]

    assert until(failed_tasks) == [1]


@pytest.mark.parametrize("how", ["cancelled", "deleted"])
def test_a_run_by_hand_stops_when_it_is_called_off_on_the_server(api, tmp_path, how):
    dataset = Gated(tmp_path)
    dataset.close("convert")
    with background(tmp_path / "home", "shardmill", "ingest", dataset.config, GATES=str(tmp_path)) as command:
        worker = dataset.held("convert")
        (run,) = api.named(f"ingest {dataset.name}")
        verb = {"cancelled": "cancel", "deleted": "delete"}[how]
        subprocess.run([sys.executable, "-m", "prefect", "--no-prompt", "flow-run", verb, run["id"]], check=True)
        assert command.wait(100) == 1
    until(lambda: is_gone(worker), 10)
    assert f"Error: The run was {how} in Prefect." in (tmp_path / "home/log").read_text()
    assert [one["state_type"] for one in api.named(run["name"])] == ["CANCELLED"] * (how == "cancelled")
