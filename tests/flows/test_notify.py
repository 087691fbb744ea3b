"""`deploy.notify`, with a real server and a webhook on loopback."""

import json
import queue
import subprocess
import sys
from uuid import uuid4

import pytest
from support import servers
from support.data import write
from support.prefect import Gated
from support.servers import until

pytestmark = pytest.mark.slow


class Chat:
    """The messages that a webhook has got. They come in order, so one too many is taken for the next."""

    def __init__(self):
        self.messages = queue.Queue()

    def next(self):
        message = self.messages.get(timeout=200)
        return message["title"].partition(": ")[2], message["message"]


@pytest.fixture
def chat():
    chat = Chat()

    class Hook(servers.Handler):
        def do_POST(self):
            chat.messages.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.reply(200)

    with servers.serving(Hook) as chat.port:
        yield chat


def save(**blocks):
    script = "from prefect.blocks.system import *; from prefect.blocks.notifications import *\n"
    script += "\n".join(f"{block}.save({name.rstrip('_')!r})" for name, block in blocks.items())
    subprocess.run([sys.executable, "-c", script], check=True)


def emit(event, dataset, **payload):
    script = f"from shardmill.orchestration.events import announce; announce({event!r}, {dataset!r}, {payload!r})"
    subprocess.run([sys.executable, "-c", script], check=True)


def automations(api, dataset):
    return {one["id"] for one in api.find("automations") if one["name"].startswith(f"{dataset}: tell")}


def test_a_kill_and_a_lost_source_are_told_once_and_again_when_they_clear(api, chat, tmp_path):
    save(apprise=f"Secret(value='json://127.0.0.1:{chat.port}/hook-with-a-secret')")
    dataset = Gated(tmp_path, 'notify = "apprise"')
    dataset.close("train")
    with dataset.served():
        killed = api.start("retrain", dataset.name)
        dataset.held("train").parent().kill()
        subject, body = chat.next()
        assert (subject, "-9" in body) == ("retrain crashed", True)
        assert body.endswith(f"{api.dashboard}/v2/runs/flow-run/{killed}")

        dataset.open("train")
        (tmp_path / "source").rename(tmp_path / "away")
        checks = [api.ended(api.start("retrain", dataset.name)) for _ in range(3)]
        failed = [run["id"] for run in api.runs("retrain", dataset.name) if run["state_type"] == "FAILED"]
        assert failed == [checks[0]["id"], checks[2]["id"]]  # Those between would bury the other runs.
        subject, body = chat.next()
        assert (subject, str(tmp_path / "source") in body, checks[0]["id"] in body) == ("retrain failed", True, True)

        (tmp_path / "away").rename(tmp_path / "source")
        api.ended(api.start("retrain", dataset.name))
        told = dict([chat.next(), chat.next()])
    assert told.keys() == {"a model was promoted", "retrain works again"}
    assert f"{dataset.name}-v1-" in told["a model was promoted"]
    assert told["a model was promoted"].endswith(f"/v2/artifacts/key/{dataset.name}-models")
    assert (chat.messages.empty(), api.events("prefect.automation.action.failed")) == (True, [])
    stored = [api.find(what) for what in ("automations", "deployments", "flow_runs", "logs")]
    assert "with-a-secret" not in json.dumps(stored) + (tmp_path / "home/log").read_text()


def test_misses_drift_verdicts_and_runs_by_hand_are_told(api, chat, mill, tmp_path):
    """There is no worker. The test gives runs their states, as one would."""

    def end(flow, kind, name, message):
        run = api.start(flow, "t ä")
        for state in ({"type": "RUNNING"}, {"type": kind, "name": name, "message": message}):
            api.post(f"flow_runs/{run}/set_state", state=state, force=True)

    body = {"title": "{{subject}}", "message": "{{body}}"}
    save(hook=f"CustomWebhookNotificationBlock(name='h', url='http://127.0.0.1:{chat.port}', json_data={body})")
    write(tmp_path / "t.csv", "a,b\n1,x\n2,y\n")
    config = write(tmp_path / "c.toml", 'name = "t ä"\nsource.uri = "t.csv"\ndeploy.retrain_on_drift = true')
    mill.cli("deploy", config, "--set", "deploy.notify=hook")

    for _ in range(2):
        emit("shardmill.drift.detected", "t ä", run="r", message="amount has {{ shrunk }}")
    subject, body = chat.next()
    assert (subject, body.splitlines()[0]) == ("drift detected", "amount has {{ shrunk }}")
    until(lambda: len(api.runs("retrain", "t ä")) == 2)
    assert chat.next()[0] == "retrain was missed"
    for event in ("cleared", "detected"):
        emit(f"shardmill.drift.{event}", "t ä", run="r", message="amount")
        assert chat.next()[0] == f"drift {event}"
    for run in api.runs("retrain", "t ä"):
        api.post(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLED"}, force=True)

    end("retrain", "FAILED", "WaitsForYou", "The labels look wrong.")
    assert {chat.next()[0], chat.next()[0]} == {"retrain starts again", "retrain waits for you"}
    before = automations(api, "t ä")
    end("retrain", "COMPLETED", "NothingNew", "A model waits for you. Its labels look wrong.")
    end("retrain", "FAILED", "WaitsForYou", "The labels still look wrong.")
    mill.cli("ingest", config, "--label", "c", code=2)
    subject, body = chat.next()
    assert (subject, "source.label" in body) == ("ingest failed", True)

    mill.cli("deploy", config, "--set", "deploy.notify=custom-webhook/hook")
    assert automations(api, "t ä") == before
    end("retrain", "COMPLETED", "NotPromoted", "It is worse.")  # That does not mend the ingest.
    assert {chat.next()[0], chat.next()[0]} == {"retrain no longer waits", "a new model was not promoted"}
    mill.cli("deploy", config)
    assert (automations(api, "t ä"), chat.messages.empty()) == (set(), True)


def test_a_block_that_cannot_send_is_refused_before_anything_is_registered(api, mill, tmp_path):
    name = f"d{uuid4().hex[:8]}"
    save(words="Secret(value='nothing://open-sesame')", twice="Secret(value='x')", twice_="SlackWebhook(url='x')")
    config = write(tmp_path / "c.toml", f'name = "{name}"\nsource.uri = "."')
    causes = {"absent": "no notification block", "words": "Apprise", "twice": "secret/twice or slack-webhook/twice"}
    for block, cause in causes.items():
        done = subprocess.run(mill.command("deploy", config, "--set", f"deploy.notify={block}"), capture_output=True)
        assert (done.returncode, cause.encode() in done.stderr) == (2, True), done.stderr
        assert b"sesame" not in done.stdout + done.stderr
    assert api.deployment("retrain", name) is None
