import pytest
from support.data import write_photos
from support.prefect import background
from support.servers import until

pytestmark = pytest.mark.slow


def test_a_served_search_runs_its_trials_side_by_side_and_shows_them(mill, api, tmp_path):
    photos = write_photos(tmp_path / "p", range(40))
    mill.ingest(photos)
    (config := tmp_path / "shardmill.toml").write_text(f"name = 'd'\nstore = '{mill.store}'\nsource.uri = '{photos}'")
    form = {"model": "softmax", "settings": ["tune.parallel=2", "tune.space.batch_size=[8, 16]"]}
    with background(tmp_path / "serve", "shardmill", "serve", config):
        until(lambda: "The dashboard is at" in (tmp_path / "serve/log").read_text(), 200)
        started = api.post(f"deployments/{api.deployment('tune', 'd')['id']}/create_flow_run", parameters=form)
        run = api.ended(started["id"], 400)
    assert (run["name"], run["state_name"]) == ("tune d@1: promoted", "Completed")

    def tasks():
        return {task["name"]: task for task in api.find("task_runs") if task["state_type"] == "COMPLETED"}

    until(lambda: "promote" in tasks(), 60)
    first, *others = (tasks()[f"trial {number}"] for number in (1, 2, 3))
    starts, ends = ([task[key] for task in others] for key in ("start_time", "end_time"))
    assert first["end_time"] <= min(starts) <= max(starts) < min(ends)
    (trials,), (models,) = api.pages("d-trials"), api.pages("d-models")
    assert all(words in trials["data"] for words in ("batch", "default", "of the validation split"))
    assert "validation accuracy" in models["data"]
