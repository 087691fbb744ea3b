"""What `serve`, `deploy` and `ui` do."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runner import Runner
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import Crashed

from shardmill.config.resolve import dataset_name
from shardmill.deployments.job_variables import HEARTBEAT
from shardmill.deployments.pools import needs_worker
from shardmill.deployments.register import deployable, place_name, register, schedule_of
from shardmill.errors import ConfigError
from shardmill.orchestration.abandoned import keep_crashing_abandoned_runs
from shardmill.orchestration.connection import require_server
from shardmill.orchestration.deployment import drop_missed_runs
from shardmill.orchestration.local_server import LocalServer
from shardmill.orchestration.server import configured_api_url
from shardmill.records.checksums import key_of
from shardmill.schema.settings import Config

Announce = Callable[[dict[str, Any]], None]
_POLL_SECONDS = 2


def _configured_dashboard(url: str) -> str:
    require_server(url)
    return get_current_settings().ui_url or url.removesuffix("/api")


def _summary(config: Config, dashboard: str, deployments: dict[UUID, Any]) -> dict[str, Any]:
    names = [f"{deployment.flow_name}/{deployment.name}" for deployment in deployments.values()]
    pools = sorted({deployment.work_pool_name for deployment in deployments.values() if deployment.work_pool_name})
    return {"dataset": dataset_name(config), "dashboard": dashboard, "deployments": names, "pools": pools}


def show_dashboard(host: str, port: int, announce: Announce) -> None:
    """Announce the configured server's dashboard, or else keep this machine's running until it is stopped."""
    if url := configured_api_url():
        announce({"dashboard": _configured_dashboard(url)})
        return
    server = LocalServer(host, port, serves=False)
    keep_crashing_abandoned_runs(server.wait_until_ready())
    announce({"dashboard": server.url})
    server.wait_until_stopped()


def deploy(config: Config) -> dict[str, Any]:
    """Register a dataset's deployments on work pools. Returns what `deploy --json` prints."""
    url = configured_api_url()
    if url is None:
        raise ConfigError(
            "deploy needs the Prefect server that the workers use: set PREFECT_API_URL. "
            "To run all on this machine, use `shardmill serve`."
        )
    config = deployable(config)
    dashboard = _configured_dashboard(url)
    summary = _summary(config, dashboard, register(config, dashboard))
    with get_client(sync_client=True) as client:
        pools = [client.read_work_pool(name) for name in summary["pools"]]
    return summary | {"workers": {pool.name: pool.type for pool in pools if needs_worker(pool)}}


def serve(configs: Sequence[Config], host: str, port: int, announce: Announce) -> None:
    """Register the datasets' deployments, and run them on this machine until it is stopped."""
    configs = [deployable(config) for config in configs]
    names = [dataset_name(config) for config in configs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"Two of the configs are for a dataset named {twice[0]}. Give each a name of its own.")
    public = get_current_settings().ui_url  # Read before the local server's address is set.
    with contextlib.ExitStack() as held:
        for name, config in zip(names, configs, strict=True):
            schedule_of(config.deploy)
            held.enter_context(_only_server_of(name))
        dashboard = held.enter_context(_dashboard(host, port))
        os.environ.update(HEARTBEAT | dict(os.environ))
        runner = Runner(
            f"shardmill-{names[0]}", query_seconds=_POLL_SECONDS, prefetch_seconds=0, pause_on_shutdown=False
        )
        deployments: dict[UUID, Any] = {}
        for name, config in zip(names, configs, strict=True):
            registered = register(config, public or dashboard, runner)
            _clear_earlier_runs(name, list(registered))
            deployments |= registered
        announce(_summary(configs[0], dashboard, deployments) | {"datasets": names})
        asyncio.run(runner.start())


@contextlib.contextmanager
def _only_server_of(dataset: str) -> Iterator[None]:
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(home / f"shardmill-serve-{key_of(dataset, configured_api_url())}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ConfigError(
            f"{dataset} is already being served on this machine. Stop that `shardmill serve` first."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _dashboard(host: str, port: int) -> Iterator[str]:
    if url := configured_api_url():
        dashboard = _configured_dashboard(url)
        keep_crashing_abandoned_runs(url)
        yield dashboard
        return
    server = LocalServer(host, port, serves=True)
    try:
        url = server.wait_until_ready()
        keep_crashing_abandoned_runs(url)
        with temporary_settings({PREFECT_API_URL: url}):
            yield server.url
    finally:
        server.stop()


def _clear_earlier_runs(dataset: str, deployments: list[UUID]) -> None:
    """What an earlier `serve` left unfinished died with it, and the runs that it missed are not made up for."""
    unfinished = FlowRunFilter(
        deployment_id={"any_": deployments}, state={"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    )
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=unfinished):
            client.set_flow_run_state(
                run.id,
                Crashed(message="`shardmill serve` was stopped. The next run goes on with its work."),
                force=True,
            )
        client.update_global_concurrency_limit(place_name(dataset), GlobalConcurrencyLimitUpdate(active_slots=0))
    for identifier in deployments:
        drop_missed_runs(str(identifier))
