"""`shardmill tune`."""

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, accept_option, command


@command("model", "epochs", "trials", "minutes")
@click.argument("dataset", required=False)
@accept_option
def tune(options: Options, dataset: str | None, accept: bool) -> None:
    """Try settings on DATASET; promote the best model if no worse.

    What flags or the config set is held fixed. The same command goes on from the trials that have ended.
    """
    config = options.config(dataset=dataset)
    run_flow("tune", config, options, summaries.tune, accept=accept)
