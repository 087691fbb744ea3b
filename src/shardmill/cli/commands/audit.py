"""`shardmill audit`."""

import os
from pathlib import Path
from typing import Any

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, command
from shardmill.errors import ConfigError


@command()
@click.argument("dataset", required=False)
@click.option("-o", "--output", metavar="FILE", help="Copy the CSV here, to edit it and give it to --corrections.")
def audit(options: Options, dataset: str | None, output: str | None) -> None:
    """Find suspect labels, near-duplicates and outliers in DATASET."""
    config = options.config(dataset=dataset)
    if output and os.path.lexists(output):
        raise ConfigError(f"{output} exists, and may hold your corrections. Give another name, or remove it.")
    run_flow("audit", config, options, summaries.audit, then=lambda result: _copied(result, output))


def _copied(result: dict[str, Any], output: str | None) -> dict[str, Any]:
    from shardmill.storage.locations import open_folder

    if not output:
        return result
    folder, _, name = result["csv"].rpartition("/")
    try:
        Path(output).write_bytes(open_folder(folder).read(name))
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}. The CSV is {result['csv']}.") from None
    return result | {"csv": os.path.abspath(output)}
