"""The public tasks, in flows that users write."""

import subprocess
import sys

import pytest
from support.data import write, write_photos
from support.servers import ROOT, until

pytestmark = pytest.mark.slow


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def test_the_example_puts_its_own_step_between_conversion_and_training(mill, api, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_STORE", mill.store)
    source = write_photos(write_photos(tmp_path / "own", range(30)), range(3), ["blue"])
    refused = python(ROOT / "examples/own_flow.py", source)
    assert "fewer than 10 training records: blue" in refused.stderr
    assert (len(mill.records("own")), mill.cli("show", "own")["runs"]) == (63, [])

    write_photos(source, range(3, 30), ["blue"])
    done = python(ROOT / "examples/own_flow.py", source)
    assert "It is the first model" in done.stdout, done.stderr
    assert mill.cli("show", "own")["promoted"]["version"] == 2

    (run,) = api.find("flow_runs", flow_runs={"state": {"type": {"any_": ["COMPLETED"]}}})
    steps = {"download", "scan", "encode", "plan", "convert", "validate", "publish", "train", "evaluate", "promote"}

    def task_names():
        return {task["name"].split()[0] for task in api.find("task_runs", flow_runs={"id": {"any_": [run["id"]]}})}

    until(lambda: task_names() >= steps)
    until(lambda: any(entry["message"].startswith("Epoch 1/") for entry in api.find("logs")))


CARELESS = """
import sys, prefect, shardmill
from shardmill.tasks import convert, download, encode, plan, publish, scan, validate

def attempt(future):
    print(future.result(raise_on_failure=False))

@prefect.flow
def careless(config):
    found = scan.submit(download.submit(config)).result()
    encoded = encode.map(found.batches)
    attempt(plan.submit(found, encoded[1:]))
    planned = plan.submit(found, encoded).result()
    written = convert.map(planned.shards)
    attempt(publish.submit(planned, written))
    attempt(publish.submit(planned, validate.map(written[1:])))

careless(shardmill.Config(store=sys.argv[1], source={"uri": sys.argv[2]}))
"""


def test_a_flow_that_leaves_out_a_batch_a_shard_or_validation_publishes_nothing(mill, api, tmp_path):
    done = python(write(tmp_path / "careless.py", CARELESS), mill.store, write_photos(tmp_path / "p", range(30)))
    assert [line.split(" needs ")[0] for line in done.stdout.splitlines()] == ["plan", "publish", "publish"], done
    assert not list(tmp_path.glob("store/datasets/p/versions/*"))


UNPROVEN = """
from shardmill.errors import DataError
from shardmill.orchestration.decorators import flow

@flow("unproven")
def unproven(config):
    raise DataError('No role: <b>.\\nPaste this:\\n\\n[[source.read]]\\nfiles = "*_{id}.png"')

unproven({"name": "odd"})
"""


def test_an_error_that_ends_in_a_draft_gets_a_page_to_copy_it_from(api):
    assert "DataError: No role" in python("-c", UNPROVEN).stderr
    (page,) = api.pages("odd-error")
    assert page["data"].endswith('No role: &lt;b&gt;.\n\nPaste this:\n\n    [[source.read]]\n    files = "*_{id}.png"')


def test_a_deployment_never_guesses_again(mill):
    script = "import sys; from shardmill.deployments.register import Config, deployable\n"
    script += "print(deployable(Config.model_validate_json(sys.argv[1])).ingest.guess_again)"
    done = python("-c", script, mill.config("p", ingest__guess_again=True).model_dump_json(exclude_unset=True))
    assert (done.stdout, "obeys the dataset's recipe" in done.stderr) == ("False\n", True), done.stderr
