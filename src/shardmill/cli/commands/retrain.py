"""`shardmill retrain`."""

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, accept_option, command


@command("name", "label", "workers", "corrections", "model", "epochs")
@click.argument("source", required=False)
@accept_option
def retrain(options: Options, source: str | None, accept: bool) -> None:
    """Ingest SOURCE, and train if anything is new; promote if no worse.

    It takes the train and retrain settings that were chosen for the model in use, unless flags or the config set them.
    """
    run_flow("retrain", options.config_with_source(source), options, summaries.both, accept=accept)
