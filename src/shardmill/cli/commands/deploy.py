"""`shardmill deploy`."""

import click

from shardmill.cli.flow_command import quieten_prefect
from shardmill.cli.options import Options, command
from shardmill.cli.summaries import deployed
from shardmill.cli.terminal import on_terminal


@command("name", "label", "model", "epochs")
@click.argument("config", required=False)
def deploy(options: Options, config: str | None) -> None:
    """Schedule CONFIG's flows on Prefect work pools, for other machines."""
    settings = options.config_with_source(config)
    quieten_prefect()
    from shardmill.deployments import serve as serving

    with on_terminal():
        options.print(serving.deploy(settings), deployed)
