"""The commands that look after a store, and that run it unattended."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import click

from shardmill.cli import summaries
from shardmill.cli.looking import store_of
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.cli.working import quieten_prefect, with_source


@command()
@click.argument("run")
def promote(options: Options, run: str) -> None:
    """Make RUN its dataset's model in use. An earlier run rolls back."""
    from shardmill.storage.leases import leased

    dataset, found = store_of(options).run(run)
    with leased(dataset, "read", found.version, found.run):
        store_of(options).run(found.run)  # gc may have been at work until now.
        while (replaced := dataset.promoted()) != found.run and not dataset.promote(
            found.run, replaced, "promoted by hand"
        ):
            pass
    result = {"dataset": dataset.name, "run": found.run, "version": found.version, "replaced": replaced}
    if replaced != found.run and not options.direct:
        quieten_prefect()
        from shardmill.orchestration.events import announce_to_configured_server

        announce_to_configured_server("shardmill.model.promoted", dataset.name, result)
    options.print(result, lambda _: [f"{found.run} is now the model in use for {dataset.name}."])


@command("workers")
@click.argument("reference", metavar="DATASET")
@click.argument("destination", metavar="DEST")
@click.option("--gzip", "compress", is_flag=True, help="Compress the shards. TFDS and DALI cannot read those.")
def export(options: Options, reference: str, destination: str, compress: bool) -> None:
    """Write DATASET to DEST for other tools, such as TFDS and DALI."""
    from shardmill.execution.runner import Runner
    from shardmill.versions import export as exporting

    dataset, manifest = store_of(options).version(reference)
    with on_terminal(), Runner(options.config()) as runner:
        result = exporting.export(dataset, manifest, destination, compress, runner)
    options.print(
        result, lambda _: [f"Exported {manifest.count():,} records of {manifest.reference} to {result['destination']}."]
    )


@command()
@click.argument("reference", metavar="[DATASET]", required=False)
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Keep only the latest N versions and runs. [all]")
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
def gc(options: Options, reference: str | None, keep: int | None, dry_run: bool) -> None:
    """Free what no kept version or run needs.

    The promoted model, and the version that any kept run was trained on, always stay.
    """
    from shardmill.ingest.scratch import clear_scratch
    from shardmill.storage.gc import collect

    store = store_of(options)
    datasets = [store.dataset(reference)] if reference else store.datasets()
    if reference and not datasets[0].folder.names():
        store.version(reference)  # Raises, and names the datasets that there are.
    sweeps = [dataclasses.asdict(collect(dataset, keep, dry_run)) for dataset in datasets if dataset.folder.names()]
    for dataset in [] if dry_run else datasets:
        clear_scratch(options.config(), dataset)
    totals = {key: sum(sweep[key] for sweep in sweeps) for key in ("files", "bytes")}
    options.print({"dry_run": dry_run, **totals, "datasets": sweeps}, summaries.sweeps)


@command("name", "label")
@click.argument("source", required=False)
@click.option("--force", is_flag=True, help="Replace an existing shardmill.toml.")
def init(options: Options, source: str | None, force: bool) -> None:
    """Write a commented shardmill.toml with what is detected in SOURCE."""
    from shardmill.ingest.starter import write_starter

    with on_terminal():
        result = write_starter(options.config(source), options.flags["store"], force)
    options.print(result, lambda _: [f"Wrote {result['config']}. `shardmill run` in this folder now uses it."])


def _address(function: Callable[..., None]) -> Callable[..., None]:
    function = click.option("--port", type=click.IntRange(0, 65535), default=4200, show_default=True)(function)
    return click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")(function)


def _deployed(result: dict[str, Any]) -> list[str]:
    lines = [f"Registered {', '.join(result['deployments'])}."] if "deployments" in result else []
    lines += [
        f"Start a worker with: prefect worker start --pool {pool} --type process" for pool in result.get("pools", [])
    ]
    return [*lines, f"The dashboard is at {result['dashboard']}"]


@command()
@_address
def ui(options: Options, host: str, port: int) -> None:
    """Start the Prefect dashboard, which shows the earlier local runs."""
    quieten_prefect()
    from shardmill.deployments.serve import show_dashboard

    show_dashboard(host, port, lambda result: options.print(result, _deployed))


@command("name", "label", "model", "epochs")
@click.argument("config", required=False)
@_address
def serve(options: Options, config: str | None, host: str, port: int) -> None:
    """Register CONFIG's deployments, and run them here until stopped."""
    settings = with_source(options, config)
    os.environ.setdefault("DO_NOT_TRACK", "1")
    from shardmill.deployments import serve as serving

    def announce(result: dict[str, Any]) -> None:
        options.print(result, _deployed)
        os.dup2(2, 1)  # From here on there are only the runs' logs.

    with on_terminal():
        serving.serve(settings, host, port, announce)


@command("name", "label", "model", "epochs")
@click.argument("config", required=False)
def deploy(options: Options, config: str | None) -> None:
    """Register CONFIG's deployments on Prefect work pools."""
    settings = with_source(options, config)
    quieten_prefect()
    from shardmill.deployments import serve as serving

    with on_terminal():
        options.print(serving.deploy(settings), _deployed)


COMMANDS = (promote, export, gc, init, ui, serve, deploy)
