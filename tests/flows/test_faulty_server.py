"""A Prefect server that fails, and a terminal that closes, cost no work."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import threading
from urllib.parse import urlsplit

import pytest
from support import servers
from support.data import write, write_photos
from support.servers import ROOT, until

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def through_proxy(api, fault):
    """The environment of a command whose requests `fault` sees. It gives up on each at its first failure.

    The proxy opens Prefect's event stream and then passes nothing on, so the command must end without draining that.
    """
    with servers.proxy(urlsplit(api.url).port, fault) as port:
        yield os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_CLIENT_MAX_RETRIES": "0"}


def published(api, dataset):
    events = api.events("shardmill.version.published")
    return [event for event in events if event["payload"]["dataset"] == dataset]


def test_training_goes_on_while_every_artifact_hangs_and_then_fails(mill, api, tmp_path):
    promotion, held, released = tmp_path / "store/datasets/hung/promotions/000001.json", [], threading.Event()

    def fault(request):
        if "/artifacts" not in request.path:
            return None
        held.append(request.path)
        released.wait()
        return 503

    command = mill.command("run", write_photos(tmp_path / "hung", range(20)), "--model", "softmax")
    with through_proxy(api, fault) as environment:
        environment["PREFECT_API_REQUEST_TIMEOUT"] = "3600"
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        try:
            until(promotion.exists, 400)
        finally:
            released.set()
            output, errors = process.communicate(timeout=300)
    assert (process.returncode, json.loads(output)["train"]["promoted"], bool(held)) == (0, True, True)
    assert "The work is not affected" in errors
    assert (api.named("pipeline hung")[0]["state_type"], len(published(api, "hung"))) == ("COMPLETED", 1)


def test_a_server_that_goes_down_fails_nothing_and_the_next_run_sends_what_is_owed_once(mill, api, tmp_path):
    source, versions = write_photos(tmp_path / "owed", range(5)), tmp_path / "store/datasets/owed/versions"
    with through_proxy(api, lambda request: 503 if any(versions.glob("*.json")) else None) as environment:
        done = subprocess.run(mill.command("ingest", source), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["version"] == 1
    assert "The work is done, but Prefect could not be told so (HTTP 503)" in done.stderr
    assert published(api, "owed") == []

    (note,) = tmp_path.glob("store/datasets/owed/events/versions/*.json")
    saved = note.read_bytes()
    for _ in range(2):  # The second is as after a kill between the sending and the note's removal.
        write(note, saved)
        assert mill.cli("ingest", source)["changed"] is False
        (event,) = published(api, "owed")
        assert not note.exists()
    assert event["payload"] == {"dataset": "owed", "version": 1, "records": 10}
    assert event["resource"]["shardmill.flow"] == "ingest"


@pytest.mark.parametrize("end", ["closed", "killed"])
def test_a_run_by_hand_crashes_when_its_terminal_is_closed_or_it_is_killed(mill, api, tmp_path, end):
    shutil.copy(ROOT / "tests/support/gated.py", tmp_path)
    write(tmp_path / end / "0", "")
    write(tmp_path / "convert.gate", "")
    environment = os.environ | {"GATES": str(tmp_path)}
    if end == "killed":  # It is `ui` that notices, among the runs of its own home.
        environment["PREFECT_HOME"] = str(api.home)
    terminal, its_end = pty.openpty()
    command = ["setsid", "--ctty", *mill.command("ingest", end, "--set", "source.format=gated:Numbers")]
    process = subprocess.Popen(command, env=environment, stdin=its_end, stdout=its_end, stderr=its_end)
    os.close(its_end)
    os.set_blocking(terminal, False)

    def is_converting():
        with contextlib.suppress(BlockingIOError):
            os.read(terminal, 1 << 16)  # A terminal that nobody reads stops its writer.
        return (tmp_path / "convert.pid").exists()

    try:
        until(is_converting, 300)
        (run,) = api.named(f"ingest {end}")
        assert run["state_type"] == "RUNNING"
        if end == "killed":
            process.kill()
        os.close(terminal)
        assert api.ended(run["id"], 100)["state_type"] == "CRASHED"
        process.wait(100)
    finally:
        process.kill()
