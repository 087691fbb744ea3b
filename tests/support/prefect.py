"""A real Prefect server on loopback, the processes that talk to it, and a browser to look at it."""

import contextlib
import os
import shutil
import subprocess
import sys
from uuid import uuid4

import psutil
import requests

from support.data import write
from support.servers import ROOT, answers, free_port, until


@contextlib.contextmanager
def background(folder, *command, **environment):
    """`python -m COMMAND`, with a home, a cache and a log of its own in `folder`."""
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"PREFECT_HOME": str(folder), "SHARDMILL_CACHE": str(folder / "cache")} | environment
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            [sys.executable, "-m", *map(str, command)], cwd=folder, env=environment, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        kill_family(process)
        process.wait()


def kill_family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def prefect_server(folder, port=None):
    """That of `shardmill ui`. `prefect server start` answers some writes with 503, which only retries would hide."""
    port = port or free_port()
    with background(folder, "shardmill", "ui", "--port", port, PREFECT_API_URL=""):
        until(lambda: answers(port, "/api/health"), 200)
        yield Api(f"http://127.0.0.1:{port}", home=folder)


class Api:
    def __init__(self, dashboard, auth=None, home=None):
        self.dashboard, self.url, self._auth, self.home = dashboard, f"{dashboard}/api", auth, home

    def post(self, path, **body):
        reply = requests.post(f"{self.url}/{path}", json=body, auth=self._auth, timeout=120)
        assert reply.ok, reply.text
        return reply.content and reply.json()

    def find(self, what, **filters):
        return self.post(f"{what}/filter", **filters)

    def deployment(self, flow, dataset):
        found = self.find("deployments", flows={"name": {"any_": [flow]}}, deployments={"name": {"any_": [dataset]}})
        return found[0] if found else None

    def start(self, flow, dataset, **settings):
        """As `prefect deployment run` does. `settings` replace sections of the deployment's config."""
        deployment = self.deployment(flow, dataset)
        parameters = {"config": deployment["parameters"]["config"] | settings}
        return self.post(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)["id"]

    def run(self, identifier):
        return self.find("flow_runs", flow_runs={"id": {"any_": [identifier]}})[0]

    def runs(self, flow, dataset):
        deployments = {"id": {"any_": [self.deployment(flow, dataset)["id"]]}}
        return self.find("flow_runs", deployments=deployments, sort="EXPECTED_START_TIME_ASC")

    def ended(self, identifier, seconds=200):
        final = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        until(lambda: self.run(identifier)["state_type"] in final, seconds, pause=0.5)
        return self.run(identifier)

    def named(self, name):
        return self.find("flow_runs", flow_runs={"name": {"any_": [name]}})

    def pages(self, key):
        """The editions of an artifact, the latest first."""
        return self.find("artifacts", artifacts={"key": {"any_": [key]}}, sort="CREATED_DESC")

    def events(self, prefix):
        return self.post("events/filter", filter={"event": {"prefix": [prefix]}})["events"]


class Gated:
    """A dataset whose runs can be held at their conversion or their training."""

    def __init__(self, folder, deploy=""):
        self.name, self.folder = f"d{uuid4().hex[:8]}", folder
        self.add(0)
        shutil.copy(ROOT / "tests/support/gated.py", folder)
        self.config = write(
            folder / "c.toml",
            f'name = "{self.name}"\nstore = "store"\n[source]\nuri = "source"\nformat = "gated:Numbers"\n'
            f'[train]\nmodel = "gated:model"\nepochs = 1\n[deploy]\nsettle_seconds = 0\n{deploy}',
        )

    def add(self, number):
        write(self.folder / f"source/{number}", "")

    def close(self, step):
        write(self.folder / f"{step}.gate", "")

    def open(self, step):
        (self.folder / f"{step}.gate").unlink()
        (self.folder / f"{step}.pid").unlink()

    def held(self, step):
        until((self.folder / f"{step}.pid").exists, 200)
        return psutil.Process(int((self.folder / f"{step}.pid").read_text()))

    @contextlib.contextmanager
    def served(self):
        home = self.folder / "home"
        with background(home, "shardmill", "serve", self.config, GATES=str(self.folder)) as process:
            until(lambda: "The dashboard is at" in (home / "log").read_text() or is_gone(process), 200)
            assert not is_gone(process), (home / "log").read_text()
            yield process

    def worker(self):
        command = ("prefect", "worker", "start", "--type", "process", "--pool", self.name)
        return background(self.folder / "home", *command, GATES=str(self.folder), PREFECT_WORKER_QUERY_SECONDS="1")

    def deployed(self):
        flags = ["--set", f"deploy.pool={self.name}"]
        subprocess.run([sys.executable, "-m", "shardmill", "deploy", self.config, *flags], check=True)
        return self.worker()


@contextlib.contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(90_000)
        try:
            yield page
        except Exception:
            print(page.locator("body").aria_snapshot())
            raise


def cancel_in_the_dashboard(api, run):
    with browser_page() as page:
        page.goto(f"{api.dashboard}/v2/runs/flow-run/{run}")
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Cancel").click()
        with page.expect_response("**/set_state") as reply:
            page.get_by_role("button", name="Cancel Flow Run").click()
        assert reply.value.ok
