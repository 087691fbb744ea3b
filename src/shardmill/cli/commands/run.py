"""`shardmill run`."""

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, accept_option, command


@command("name", "label", "workers", "corrections", "model", "epochs")
@click.argument("source", required=False)
@accept_option
def run(options: Options, source: str | None, accept: bool) -> None:
    """Ingest SOURCE and train; promote only a dataset's first model.

    SOURCE is a path, a glob, a URL (http, s3, gs, az, hf), a catalog name or a .toml config.
    With none given or configured, it is a bundled sample of Fashion-MNIST.

    To promote a model is to put it into use. To replace the model in use, see `retrain` and `promote`.
    """
    run_flow("pipeline", options.config(source), options, summaries.both, accept=accept)
