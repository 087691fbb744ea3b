import contextlib
import json
import os
import subprocess
import sys
import uuid

import pytest
from hypothesis import settings
from support import servers

import shardmill
from shardmill.config.load import load_config
from shardmill.execution.runner import Runner
from shardmill.ingest.steps import ingest
from shardmill.storage.store import Store
from shardmill.training import jobs
from shardmill.training.runs import pipeline

for _name in [name for name in os.environ if name.startswith(("SHARDMILL_", "PREFECT_", "AWS_"))]:
    del os.environ[_name]
os.environ.update(servers.OFFLINE)
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def require(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed, and could not be had")


class Mill:
    """A store, and Shardmill's steps on it. Settings are written with `__` for the dot."""

    def __init__(self, store, runner):
        self.store, self.runner = str(store), runner

    def config(self, source=None, **settings):
        flags = {key.replace("__", "."): value for key, value in settings.items()}
        return load_config(None, {"store": self.store, "name": "d", "source.uri": source and str(source)} | flags)

    def ingest(self, source, **settings):
        return ingest(self.config(source, **settings), self.runner)

    def run(self, source, **settings):
        return pipeline(self.config(source, **settings), self.runner)["train"]

    def predict(self, *inputs):
        dataset, run = Store(self.store).run("d")
        return self.runner.with_tensorflow(
            "Predict", jobs.predict, dataset, run.run, [*map(str, inputs)], self.config()
        )

    def open(self, name="d"):
        return shardmill.open_dataset(name, self.store)

    def records(self, name="d"):
        data = self.open(name)
        return [
            record | {"split": split} for split in ("train", "validation", "test") for record in data.records(split)
        ]

    def command(self, *arguments):
        return [sys.executable, "-m", "shardmill", *map(str, arguments), "--store", self.store, "--json"]

    def cli(self, *arguments, code=0):
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="session", autouse=True)
def homes(tmp_path_factory):
    os.environ["SHARDMILL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def runner(homes):
    with Runner(shardmill.Config(ingest={"workers": 2})) as shared:
        yield shared


@pytest.fixture
def mill(tmp_path, runner, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Mill(tmp_path / "store", runner)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require(servers.minio_program(), "MinIO (conda-forge's minio-server, through micromamba)")
    with servers.minio(tmp_path_factory.mktemp("minio") / "data") as port:
        yield port


@pytest.fixture
def s3_through(minio, monkeypatch, mill):
    """Makes a Mill whose store is in MinIO, reached at a given port."""
    with contextlib.ExitStack() as stack:

        def make(port):
            for name, value in servers.s3_environment(port).items():
                monkeypatch.setenv(name, value)
            return Mill(f"s3://data/{uuid.uuid4().hex}", stack.enter_context(Runner(shardmill.Config())))

        yield make


@pytest.fixture
def s3_mill(s3_through, minio):
    return s3_through(minio)


@pytest.fixture
def needs():
    return require
