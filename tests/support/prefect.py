"""A real Prefect server on loopback, the processes that talk to it, and a browser to look at it."""

import contextlib
import os
import shutil
import sys
import time

import psutil
import requests
from requests.adapters import HTTPAdapter, Retry

from support.servers import answers, free_port, until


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
def prefect_server(folder):
    port = free_port()
    settings = {
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_API_URL": "/api",
    }
    with background(folder, "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, **settings):
        until(lambda: answers(port, "/api/health"), 200)
        yield Api(f"http://127.0.0.1:{port}")


class Api:
    def __init__(self, dashboard, auth=None):
        self.dashboard, self.url, self._auth = dashboard, f"{dashboard}/api", auth
        # The server answers 503 while its SQLite file is locked, and Prefect's own client tries again too.
        self._retry = HTTPAdapter(
            max_retries=Retry(8, status_forcelist=[503], allowed_methods=None, backoff_factor=0.2)
        )

    def post(self, path, **body):
        with requests.Session() as session:
            session.mount("http://", self._retry)
            reply = session.post(f"{self.url}/{path}", json=body, auth=self._auth, timeout=60)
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

    def events(self, prefix):
        return self.post("events/filter", filter={"event": {"prefix": [prefix]}})["events"]


def click_until(page, button, done):
    """The dashboard does not try again when the server is busy, so this does, as a user would."""
    from playwright.sync_api import TimeoutError

    def clicked():
        with contextlib.suppress(TimeoutError):
            page.get_by_role("button", name=button).click(timeout=5000)
        deadline = time.monotonic() + 5
        while not done() and time.monotonic() < deadline:
            page.wait_for_timeout(200)
        return done()

    return until(clicked, 120)


@contextlib.contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(90_000)
        try:
            yield page
        except Exception:
            print(page.locator("body").aria_snapshot())
            raise
