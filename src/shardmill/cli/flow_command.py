"""Run a flow from the command line, through Prefect or directly.

The children and the embedded server start first, and import their libraries while this process imports its own.
Without Prefect, the workers need the same libraries as this process, and are forked from it once it has them.
"""

import glob
import importlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from shardmill.cli.options import Options
from shardmill.cli.summaries import with_hint
from shardmill.cli.terminal import on_terminal
from shardmill.errors import ConfigError
from shardmill.execution.progress import log
from shardmill.orchestration.mode import run_without_prefect

if TYPE_CHECKING:
    from shardmill.schema.settings import Config

_EARLY_WORKERS = 4


def run_flow(
    name: str,
    config: "Config",
    options: Options,
    summary: Callable[[dict[str, Any]], list[str]],
    then: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    accept: bool = False,
) -> None:
    """Run the flow of that name, and print what `then` makes of its result."""
    from shardmill.execution.forked import can_fork
    from shardmill.execution.pools import child_processes

    ingests, trains = name not in ("train", "tune", "audit"), name in ("train", "tune", "pipeline")
    if options.direct and config.ingest.cluster and ingests:
        raise ConfigError("ingest.cluster works through Prefect. Leave out --direct, or unset it.")
    first_version = _check_early(config, ingests)
    if name == "ingest" and options.direct and not (first_version or config.deploy.credentials_block):
        from shardmill.ingest.publish.unchanged import unchanged_on_disk

        if version := unchanged_on_disk(config):  # It takes less time than the flow's imports.
            options.print(then(version.describe()), summary)
            return
    with on_terminal(), child_processes(config.ingest.workers) as pools:
        early = not config.deploy.credentials_block  # Else the children need an environment that only the flow has.
        forks = early and ingests and options.direct and can_fork()
        if early:
            pools.workers.start(_EARLY_WORKERS if first_version and not (forks or config.ingest.cluster) else 0)
            pools.trainers[config.train.backend].start(1 if trains and config.train.hosts == 1 else 0)
        if options.direct:
            run_without_prefect()
        else:
            _start_prefect()
        flow = getattr(importlib.import_module("shardmill.flows"), name)
        if forks:
            pools.workers.start(pools.workers.size if first_version else _EARLY_WORKERS, fork=True)
        result = flow(config, accept=True) if accept else flow(config)
    hint = f"To open the dashboard: {_this_program()} ui"
    options.print(then(result), summary if options.direct else lambda result: with_hint(summary(result), hint))


def quieten_prefect() -> None:
    """Keep Prefect from printing its own logs, and from sending analytics. It must come before Prefect is imported."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    if not os.environ.get("SHARDMILL_DEBUG"):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def _start_prefect() -> None:
    quieten_prefect()
    from shardmill.orchestration.local_server import served_api_url
    from shardmill.orchestration.server import configured_api_url, embedded_server

    if not (configured_api_url() or served_api_url()):
        log.info("Starting Prefect's embedded server (--direct runs without it).")
        embedded_server()


def _check_early(config: "Config", ingests: bool) -> bool:
    """Refuse a wrong call before the heavy imports. Returns whether a first version is to be made."""
    from shardmill.config.catalog import CATALOG
    from shardmill.config.resolve import dataset_name, missing_source, open_store
    from shardmill.schema.settings import is_code_reference
    from shardmill.storage.locations import is_url

    store, uri = open_store(config), config.source.uri
    if not ingests:
        if not (config.name or uri):
            raise click.UsageError("Give a DATASET. `shardmill show` lists them.")
        store.version(dataset_name(config))
        return False
    is_path = uri and not (is_url(uri) or uri in CATALOG or is_code_reference(config.source.format or ""))
    if uri and is_path and not os.path.exists(uri) and not glob.has_magic(uri):
        raise missing_source(uri)
    if config.deploy.credentials_block:  # The store cannot be reached until the flow has loaded them.
        return False
    dataset = store.dataset(dataset_name(config))
    dataset.folder.check_writable()
    return not dataset.versions()


def _this_program() -> str:
    """The words that start Shardmill in the user's shell."""
    if shutil.which("shardmill") == os.path.abspath(sys.argv[0]):
        return "shardmill"
    if sys.argv[0].endswith("__main__.py"):
        return f"{shlex.quote(sys.executable)} -m shardmill"
    return shlex.quote(sys.argv[0])
