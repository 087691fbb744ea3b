"""The commands that run a flow, through Prefect or directly."""

import importlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.errors import ConfigError

if TYPE_CHECKING:
    from shardmill.schema.settings import Config

_STEPS = {
    "ingest": "ingest.steps",
    "train": "training.runs",
    "pipeline": "training.runs",
    "retrain": "evaluation.retrain",
}


def quieten_prefect() -> None:
    """Must come before Prefect is imported."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    if not os.environ.get("SHARDMILL_DEBUG"):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def _execute(flow: str, config: "Config", direct: bool) -> dict[str, Any]:
    """Children and the embedded server start first, and import their libraries while this process imports its own."""
    from shardmill.execution.head_start import check_early, head_start
    from shardmill.execution.runner import Runner

    if direct and config.ingest.cluster and flow != "train":
        raise ConfigError("ingest.cluster works through Prefect. Leave out --direct, or unset it.")
    first_version = check_early(config, ingests=flow != "train")
    with on_terminal(), head_start(config, converts=first_version, trains=flow in ("train", "pipeline")):
        if direct:
            steps = getattr(importlib.import_module(f"shardmill.{_STEPS[flow]}"), flow)
            with Runner(config) as runner:
                return dict(steps(config, runner))
        quieten_prefect()
        from shardmill.execution.progress import log
        from shardmill.orchestration.server import configured_api_url, embedded_server

        if not configured_api_url():
            log.info("Starting Prefect's embedded server (--direct runs without it).")
            embedded_server()
        return dict(getattr(importlib.import_module("shardmill.flows"), flow)(config))


def _run(flow: str, config: "Config", options: Options, summary: Callable[[dict[str, Any]], list[str]]) -> None:
    program = "shardmill" if shutil.which("shardmill") == os.path.abspath(sys.argv[0]) else shlex.quote(sys.argv[0])
    program = f"{shlex.quote(sys.executable)} -m shardmill" if program.endswith("__main__.py") else program
    dashboard = [] if options.direct else [f"To open the dashboard: {program} ui"]
    options.print(_execute(flow, config, options.direct), lambda result: summary(result) + dashboard)


def with_source(options: Options, source: str | None) -> "Config":
    config = options.config(source)
    if not config.source.uri:
        raise click.UsageError("Give a SOURCE, or set source.uri in the config.")
    return config


@command("name", "label", "workers", "model", "epochs")
@click.argument("source", required=False)
def run(options: Options, source: str | None) -> None:
    """Ingest SOURCE, then train on it.

    SOURCE is a path, a glob, an http(s):// or s3:// URL, a catalog name or a .toml config.
    With none given or configured, it is a bundled sample of Fashion-MNIST.
    """
    _run("pipeline", options.config(source), options, summaries.both)


@command("name", "label", "workers")
@click.argument("source", required=False)
def ingest(options: Options, source: str | None) -> None:
    """Convert SOURCE and publish a version, unless nothing changed."""
    _run("ingest", with_source(options, source), options, summaries.version)


@command("model", "epochs")
@click.argument("dataset", required=False)
def train(options: Options, dataset: str | None) -> None:
    """Train on DATASET (NAME or NAME@3), evaluate and report."""
    config = options.config(dataset=dataset)
    if not (config.name or config.source.uri):
        raise click.UsageError("Give a DATASET. `shardmill show` lists them.")
    _run("train", config, options, summaries.run)


@command("name", "label", "workers", "model", "epochs")
@click.argument("source", required=False)
def retrain(options: Options, source: str | None) -> None:
    """Ingest; if there is something new, train, and promote if no worse."""
    _run("retrain", with_source(options, source), options, summaries.both)


COMMANDS = (run, ingest, train, retrain)
