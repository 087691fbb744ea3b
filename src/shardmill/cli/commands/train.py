"""`shardmill train`."""

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, command


@command("model", "epochs")
@click.argument("dataset", required=False)
def train(options: Options, dataset: str | None) -> None:
    """Train on DATASET (NAME or NAME@3), evaluate and report."""
    config = options.config(dataset=dataset)
    if not (config.name or config.source.uri):
        raise click.UsageError("Give a DATASET. `shardmill show` lists them.")
    run_flow("train", config, options, summaries.run)
