"""A schedule keeps a model current while the servers under it are restarted."""

import contextlib
import time
from urllib.parse import urlsplit

import pytest
import requests
from support import servers
from support.data import upload, write
from support.prefect import background, prefect_server
from support.servers import ROOT, until

from shardmill.storage.store import Store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
PATIENCE = 600


class Restartable(contextlib.ExitStack):
    """A server that `start(port)` gives as a context manager, which kills it at its end."""

    def __init__(self, start, port_of):
        super().__init__()
        self._start = start
        self.running = self.enter_context(start(None))
        self._port = port_of(self.running)

    def restart(self, meanwhile):
        self.close()
        meanwhile()
        self.enter_context(self._start(self._port))


def test_two_workers_retrain_on_schedule_through_restarts_of_minio_and_prefect(mill, tmp_path, monkeypatch, needs):
    """One worker ingests and judges, the other trains. Each server is killed while the training is under way."""
    needs(servers.minio_program(), "MinIO")
    gate, source = tmp_path / "train.gate", tmp_path / "rows"
    mill.store = "s3://data/store"
    with contextlib.ExitStack() as running:
        minio = running.enter_context(Restartable(lambda port: servers.minio(tmp_path / "minio", port), int))
        prefect = running.enter_context(
            Restartable(lambda port: prefect_server(tmp_path / "server", port), lambda api: urlsplit(api.url).port)
        )
        api = prefect.running
        for name, value in (servers.s3_environment(minio.running) | {"PREFECT_API_URL": api.url}).items():
            monkeypatch.setenv(name, value)

        def arrive(start):
            rows = "".join(f"{n % 2 + n / 1e4},{'ab'[n % 2]}\n" for n in range(start, start + 100))
            write(source / f"{start}/{start}.csv", f"x,label\n{rows}")
            upload(source / str(start), "s3://data/rows")

        def judged(version):
            ended = [run for run in api.runs("retrain", "rows") if run["state_type"] == "COMPLETED"]
            return any(run["name"].startswith(f"retrain rows@{version}: ") for run in ended)

        arrive(0)
        gate.touch()
        config = f"""
            code_dir = "{ROOT / "tests"}"
            source.uri = "s3://data/rows"
            train = {{ model = "support.gated:model", epochs = 2 }}
            deploy = {{ interval = 30, settle_seconds = 0, pool = "cpu", train_pool = "gpu" }}
        """
        mill.cli("deploy", write(tmp_path / "c.toml", config))
        for pool in ("cpu", "gpu"):
            command = ("prefect", "worker", "start", "--type", "process", "--pool", pool)
            running.enter_context(background(tmp_path / pool, *command, GATES=str(tmp_path)))

        until(gate.with_suffix(".pid").exists, PATIENCE)
        (under_way,) = [run for run in api.runs("retrain", "rows") if run["state_type"] == "RUNNING"]
        prefect.restart(meanwhile=lambda: time.sleep(4))
        # A run whose lease on its place is forgotten is cancelled at the next renewal, minutes later.
        lease = under_way["state"]["state_details"]["deployment_concurrency_lease_id"]
        requests.post(f"{api.url}/v2/concurrency_limits/leases/{lease}/renew", json={}).raise_for_status()
        minio.restart(meanwhile=lambda: (gate.unlink(), time.sleep(4)))
        assert api.ended(under_way["id"], PATIENCE)["name"] == "retrain rows@1: promoted"

        arrive(100)
        until(lambda: judged(2), PATIENCE, pause=1)
        dataset = Store(mill.store).dataset("rows")
        assert [run.version for run in dataset.runs()] == [1, 2]
        assert len(mill.records("rows")) == 200
        assert {"FAILED", "CRASHED"}.isdisjoint(run["state_type"] for run in api.find("flow_runs"))
    assert all(any((tmp_path / pool / "cache").iterdir()) for pool in ("cpu", "gpu"))
